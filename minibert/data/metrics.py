"""Each task's usual measures, as fractions of 1."""

import re
import string
from collections import Counter
from collections.abc import Hashable, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from minibert.data.squad import Question

Metrics = dict[str, float]

NOTHING = "(none)"  # stands across from a label or an entity that was missed, or made up


def paired(right: dict[Any, str], predicted: dict[Any, str]) -> Sequence[tuple[str, str]]:
    """The outcomes for a row that has any number of classes, each under a key such as its span."""
    return [(right.get(key, NOTHING), predicted.get(key, NOTHING)) for key in right | predicted]


def f1(found: Sequence[Hashable], right: Sequence[Hashable]) -> float:
    """The harmonic mean of precision and recall. It is 0 if there is nothing to find."""
    shared = (Counter(found) & Counter(right)).total()
    return 2 * shared / max(len(found) + len(right), 1)


def class_metrics(
    found: Sequence[set[str]], right: Sequence[set[str]], named: Sequence[str] = ()
) -> Metrics:
    """Rows whose labels are all right, the mean of each label's F1, and the F1 of some `named`."""
    rows_of: dict[str, tuple[list[int], list[int]]] = {}
    for side, rows in enumerate((found, right)):
        for number, labels in enumerate(rows):
            for label in labels:
                rows_of.setdefault(label, ([], []))[side].append(number)
    scores = {label: f1(*rows) for label, rows in rows_of.items()}
    return {
        "accuracy": fmean(a == b for a, b in zip(found, right, strict=True)),
        "f1": fmean(scores.values() or [0.0]),
    } | {f"f1_{label}": scores.get(label, 0.0) for label in named}


def regression_metrics(found: Sequence[float], right: Sequence[float]) -> Metrics:
    error = fmean((a - b) ** 2 for a, b in zip(found, right, strict=True))
    return correlations(found, right) | {"mean_squared_error": error}


def correlations(found: Sequence[float], right: Sequence[float]) -> Metrics:
    def ranks(values: Sequence[float]) -> list[float]:  # ties share their mean rank
        _, group, sizes = np.unique(values, return_inverse=True, return_counts=True)
        return (sizes.cumsum() - sizes / 2)[group].tolist()

    def correlation(a: Sequence[float], b: Sequence[float]) -> float:
        return float(np.corrcoef(a, b)[0, 1]) if len(set(a)) > 1 and len(set(b)) > 1 else 0.0

    return {
        "pearson": correlation(found, right),
        "spearman": correlation(ranks(found), ranks(right)),
    }


def entity_metrics(outcomes: Sequence[tuple[str, str]]) -> Metrics:
    """From the right and the predicted type of each span: both ends of an entity must be right."""
    shared = sum(right == found for right, found in outcomes)
    right, found = (sum(pair[side] != NOTHING for pair in outcomes) for side in (0, 1))
    return {
        "precision": shared / max(found, 1),
        "recall": shared / max(right, 1),
        "f1": 2 * shared / max(found + right, 1),
    }


def answer_metrics(answers: Sequence[str], questions: Sequence[Question]) -> Metrics:
    """SQuAD's: against the closest right answer, ignoring case, punctuation and articles.

    An empty string stands for "no answer".
    """

    def words(text: str) -> list[str]:
        bare = text.lower().translate(str.maketrans("", "", string.punctuation))
        return re.sub(r"\b(a|an|the)\b", " ", bare).split()

    exact, overlap = [], []
    for answer, question in zip(answers, questions, strict=True):
        found = words(answer)
        golds = (words(question.context[start:end]) for start, end in question.answers)
        right = list(filter(None, golds)) or [[]]  # one such as "." has no words, and is dropped
        exact.append(found in right)
        overlap.append(max(f1(found, each) if each else not found for each in right))
    return {"exact_match": fmean(exact), "f1": fmean(overlap)}
