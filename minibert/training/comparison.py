"""A student against its teacher: size, speed, and how alike they answer."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Any

import torch

from minibert.base.terminal import table
from minibert.data import metrics
from minibert.data.texts import Row
from minibert.speed import optimize
from minibert.tasks.answers import QuestionAnswerer
from minibert.tasks.embedder import Embedder
from minibert.tasks.entities import EntityTagger
from minibert.tasks.runner import Runner
from minibert.training.run import Epoch
from minibert.training.start import running

TIMINGS = 5
TIMED_ROWS = 256


@dataclass(frozen=True)
class Distillation:
    """Print it for a summary."""

    parameters: int
    teacher_parameters: int
    speedup: float  # of the task's call on the held-out texts, with both models in float32
    agreement: float  # with the teacher, on those texts
    measure: str  # what `agreement` is
    held_out: int  # how many texts those are
    history: list[Epoch]

    def __str__(self) -> str:
        ours, theirs = (
            f"{x / 1e6:.1f} million" for x in (self.parameters, self.teacher_parameters)
        )
        return table(
            [
                ("size", f"{ours} parameters; the teacher has {theirs}"),
                ("speed", f"{self.speedup:.2f}× the teacher's, both in float32"),
                (
                    "agreement",
                    f"{self.agreement:.4f} ({self.measure}; unseen texts: {self.held_out:,})",
                ),
            ]
        )


def optimized(task: Any, model: Any) -> Any:
    """The teacher's task, on a fast copy of the teacher or of a student."""
    return running(task, Runner(optimize(model)))


def answers_of(task: Any, rows: Sequence[Row]) -> Any:
    return task(*zip(*rows, strict=True))


def agreement(task: Any, student: Any, teacher: Any) -> tuple[float, str]:
    """How alike two models' answers are, from 0 to 1, and what that measures."""
    if isinstance(task, Embedder):
        return torch.cosine_similarity(student, teacher).mean().item(), "mean cosine"
    both = list(zip(student, teacher, strict=True))
    if isinstance(task, EntityTagger):
        ours, theirs = (
            [(row, x.label, x.start, x.end) for row, found in enumerate(each) for x in found]
            for each in (student, teacher)
        )
        if not (ours or theirs):
            return 1.0, "neither found an entity, so it says little"
        return metrics.f1(ours, theirs), "F1 of entities"
    if isinstance(task, QuestionAnswerer):
        texts = [[(x.text if x else "").split() for x in pair] for pair in both]
        return fmean(metrics.f1(a, b) if a or b else 1.0 for a, b in texts), "F1 of answers"
    if task.config.num_labels == 1:
        scores = ([x.score for x in each] for each in (student, teacher))
        return metrics.correlations(*scores)["spearman"], "Spearman"
    if task.config.problem_type == "multi_label_classification":
        same = (all((x > 0.5) == (b.scores[k] > 0.5) for k, x in a.scores.items()) for a, b in both)
        return fmean(same), "same labels"
    return fmean(a.label == b.label for a, b in both), "same label"


def compare(task: Any, student: Any, rows: Sequence[Row], history: list[Epoch]) -> Distillation:
    """The two take turns, so that a busy machine slows both. The first turns warm them up."""
    models = student, task.plain_model
    ours, theirs = (optimized(task, model) for model in models)
    score, measure = agreement(task, answers_of(ours, rows), answers_of(theirs, rows))

    def seconds(timed: Any) -> float:
        began = time.perf_counter()
        answers_of(timed, rows[:TIMED_ROWS])
        return time.perf_counter() - began

    speedup = median(seconds(theirs) / seconds(ours) for _ in range(TIMINGS))
    small, large = (model.num_parameters() for model in models)
    return Distillation(small, large, speedup, score, measure, len(rows), history)
