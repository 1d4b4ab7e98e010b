"""The objectives for models with a head: classes or a number, entities, and answers."""

import re
from bisect import bisect_left, bisect_right
from functools import lru_cache
from itertools import accumulate, chain
from typing import Any

import torch
from torch import Tensor

from minibert.base.terminal import printable
from minibert.data import metrics
from minibert.data.evaluation import Evaluation
from minibert.data.labelled import Dataset
from minibert.data.labels import in_order, without_point_zero
from minibert.data.tags import split_tag, tag_spans
from minibert.errors import FileFormatError, InputError
from minibert.heads import IGNORE
from minibert.tasks.answers import QuestionAnswerer
from minibert.tasks.classifier import Classifier
from minibert.tasks.entities import EntityTagger
from minibert.training.class_weights import ClassWeights, weight_gradient, weights_of
from minibert.training.labelled import Labelled, errors_of, place_and_texts
from minibert.training.objective import Example, Forward, share, to_batch

UNNAMED = re.compile(r"LABEL_\d+")


class WithClasses(Labelled):
    """An objective whose classes can be weighted."""

    main_metric = "f1"
    weights: Tensor | None = None

    @property
    def labels(self) -> list[str]:
        return list(self.task.config.id2label.values())

    def names_of(self, index: int) -> list[str]:
        """What a user may call one of the labels."""
        raise NotImplementedError

    def weight_classes(self, wanted: ClassWeights) -> None:
        size, rows = len(self.labels), None
        targets = [x.token_labels or [x.targets["labels"]] for x in self.all_examples]
        labels = torch.tensor(list(chain(*targets)))
        if labels.is_floating_point():
            counts, rows = labels.sum(dim=0), len(labels)
        else:
            counts = labels[labels != IGNORE].bincount(minlength=size)
        self.weights = weights_of(wanted, list(map(self.names_of, range(size))), counts, rows)

    def facts(self) -> dict[str, Any]:
        weights = None if self.weights is None else self.weights.tolist()
        return super().facts() | {"class_weights": weights}

    def loss(self, forward: Forward, part: list[Example], whole: list[Example]) -> Tensor:
        output = forward(**(batch := to_batch(part)))
        if self.weights is not None:
            weight_gradient(output["logits"], batch["labels"], self.weights)
        return output["loss"] * share(part, whole)


def _check_alike(train: Dataset, held_out: Dataset | None) -> None:
    if held_out and len(held_out.rows[0].texts) != len(train.rows[0].texts):
        raise FileFormatError(
            f"only one of {train.source} and {held_out.source} has pairs; make them alike"
        )


def _windows(objective: Labelled, row: Any, target: Any) -> list[Example]:
    """Every window of a long row carries the row's label."""
    cut = objective.windower.single if len(row.texts) == 1 else objective.windower.pair
    return [Example(window, {"labels": target}) for window in cut(*map(objective.ids, row.texts))]


def _predictions(classifier: Classifier, rows: list[Any]) -> Any:
    return classifier(*zip(*(row.texts for row in rows), strict=True))


class Classes(WithClasses):
    """One label for a text or a pair, or several."""

    task_class = Classifier

    @staticmethod
    def head_settings(train: Dataset, held_out: Dataset | None) -> tuple[list[str], str | None]:
        _check_alike(train, held_out)
        labels = in_order({label for row in train.rows for label in row.label})
        if len(labels) < 2:
            raise FileFormatError(f"{train.source} has the labels {labels}; a classifier needs two")
        known = {label.casefold() for label in labels}
        for row in held_out.rows if held_out else []:
            if held_out and (
                unknown := [label for label in row.label if label.casefold() not in known]
            ):
                raise held_out.source.error(
                    row.line, f"no training row has the label {unknown[0]!r}; fix it"
                )
        return labels, (
            "multi" if train.task == "multi-label" else "single"
        ) + "_label_classification"

    def prepare(self) -> None:
        """Labels are matched by name. Failing that, 0 and 1 are the model's first and second."""
        labels = self.labels
        self.label_ids = {without_point_zero(x).casefold(): at for at, x in enumerate(labels)}
        self.label_ids |= {label.casefold(): at for at, label in enumerate(labels)}
        # With names such as "1 star", the number 1 could mean either.
        if all(UNNAMED.fullmatch(x) or not re.search(r"\d", x) for x in labels):
            self.label_ids |= {str(at): at for at in range(len(labels))}
        self.renamed = {}  # {the file's label: the model's}
        for dataset in self.datasets:
            for line, _, own in dataset.rows:
                for label in sorted(own):
                    if (at := self.label_ids.get(label.casefold())) is None:
                        raise dataset.source.error(
                            line,
                            f"the model has no label {label!r}, only {', '.join(labels[:30])}; "
                            "use those names",
                        )
                    if labels[at].casefold() != label.casefold():
                        self.renamed[label] = labels[at]
        self.named = labels if len(labels) == 2 else []  # only the user knows the positive one
        self.metric_names = ["loss", "accuracy", "f1", *(f"f1_{x}" for x in self.named)]

    def describe(self) -> str:
        readings = [f"{label} as {self.renamed[label]}" for label in in_order(self.renamed)]
        note = printable(f"  labels are read as the model's: {', '.join(readings)}")
        return "\n".join([super().describe(), *[note] * bool(readings)])

    def names_of(self, index: int) -> list[str]:
        return [self.labels[index], *(x for x, at in self.label_ids.items() if at == index)]

    def row_examples(self, row: Any) -> list[Example]:
        ids = [self.label_ids[label.casefold()] for label in row.label]
        if self.kind == "classification":
            return _windows(self, row, ids[0])
        return _windows(self, row, [float(at in ids) for at in range(self.task.config.num_labels)])

    def score(self, task: Classifier, rows: list[Any]) -> Evaluation:
        runner, labels = self.noting_loss(task, rows), self.labels
        rights, chosen, outcomes, mistakes = [], [], list[tuple[str, str]](), []
        for row, found in zip(rows, _predictions(task, rows), strict=True):
            right = {labels[self.label_ids[label.casefold()]] for label in row.label}
            if self.kind == "classification":
                guess, confidence = {found.label}, found.score
                outcomes.append((*right, found.label))  # type: ignore[arg-type]
                shown: list[Any] = [*right, found.label]
            else:
                guess = {label for label, score in found.scores.items() if score > 0.5}
                confidence = max(
                    (abs(found.scores[x] - (x in right)) for x in right ^ guess), default=0
                )
                shown = [in_order(right), in_order(guess)]
                outcomes += metrics.paired(*({label: label for label in each} for each in shown))
            rights.append(right)
            chosen.append(guess)
            if guess != right:
                verdict = {"label": shown[0], "predicted": shown[1], "confidence": confidence}
                mistakes.append(place_and_texts(row) | verdict)
        scores = {"loss": runner.loss} | metrics.class_metrics(chosen, rights, self.named)
        return Evaluation(scores, outcomes, mistakes)


class Numbers(Labelled):
    """A number for a text or a pair."""

    task_class, main_metric = Classifier, "spearman"
    metric_names = ("loss", "pearson", "spearman", "mean_squared_error")

    @staticmethod
    def head_settings(train: Dataset, held_out: Dataset | None) -> tuple[list[str], str | None]:
        _check_alike(train, held_out)
        return ["score"], "regression"

    def prepare(self) -> None:
        if (count := self.task.config.num_labels) != 1:
            raise InputError(f"regression needs a model with one output, and this has {count}")

    def row_examples(self, row: Any) -> list[Example]:
        return _windows(self, row, row.label)

    def score(self, task: Classifier, rows: list[Any]) -> Evaluation:
        runner = self.noting_loss(task, rows)
        found = [each.score for each in _predictions(task, rows)]
        scores = metrics.regression_metrics(found, [row.label for row in rows])
        return Evaluation({"loss": runner.loss} | scores, (), errors_of(rows, found))


class Entities(WithClasses):
    """A new head has IOB2's tags. The first piece of each word is trained."""

    task_class = EntityTagger
    metric_names = ("loss", "precision", "recall", "f1")

    @staticmethod
    def head_settings(train: Dataset, held_out: Dataset | None) -> tuple[list[str], str | None]:
        kinds = sorted({split_tag(tag)[1] for row in train.rows for tag in row.tags} - {""})
        if not kinds:
            raise FileFormatError(f"{train.source} has no entity; tag some words")
        return ["O", *(f"{prefix}-{kind}" for kind in kinds for prefix in "BI")], None

    def prepare(self) -> None:
        """A type that only the scored rows have counts as missed, and takes no part in the loss."""
        tags = list(map(split_tag, self.labels))
        self.label_ids = {(prefix, kind.casefold()): at for at, (prefix, kind) in enumerate(tags)}
        self.spelling = {kind.casefold(): kind for _, kind in tags}
        dataset = self.datasets[0]
        kinds = {split_tag(tag)[1] for row in dataset.rows for tag in row.tags} - {""}
        unknown = sorted(kind for kind in kinds if kind.casefold() not in self.spelling)
        if unknown and (self.trains or len(unknown) == len(kinds)):
            raise FileFormatError(
                f"{dataset.source} has the entity types {', '.join(unknown)}, and the model has "
                f"{', '.join(filter(None, self.spelling.values()))}; use the model's names"
            )

    def names_of(self, index: int) -> list[str]:
        return [split_tag(self.labels[index])[1] or "O", self.labels[index]]

    def row_examples(self, row: Any) -> list[Example]:
        splitter = self.task.tokenizer.splitter()
        pieces = splitter.ids_by_word(row.words)
        ids, starts = list(chain(*pieces)), list(accumulate(map(len, pieces), initial=0))
        # The file's word "@ada" is two words to BERT, and each will be tagged on its own.
        words = [word.start for word in splitter.word_slices(ids)]
        labels = [IGNORE] * len(ids)
        for token in words:
            labels[token] = self.label_ids.get(("O", ""), IGNORE)
        for kind, first, stop in tag_spans(row.tags):
            inside = words[bisect_left(words, starts[first]) : bisect_left(words, starts[stop])]
            for token in inside:
                labels[token] = self._tag(kind, token == starts[first], token == inside[-1])
        return [
            Example(w, {}, [IGNORE, *labels[w.span], IGNORE]) for w in self.windower.single(ids)
        ]

    def _tag(self, kind: str, is_first: bool, is_last: bool) -> int:
        """The most exact of the tags that the model's scheme has."""
        prefixes = "SU" * (is_first and is_last) + "B" * is_first + "EL" * is_last + "I"
        tags = (self.label_ids.get((prefix, kind.casefold())) for prefix in prefixes)
        return next((tag for tag in tags if tag is not None), IGNORE)

    def score(self, task: EntityTagger, rows: list[Any]) -> Evaluation:
        runner = self.noting_loss(task, rows)
        tagged = task.word_tags([row.words for row in rows])
        outcomes, mistakes = list[tuple[str, str]](), []
        for number, (row, (tags, scores)) in enumerate(zip(rows, tagged, strict=True), 1):
            right, found = (
                {(a, b): self.spelling.get(x.casefold(), x) for x, a, b in tag_spans(each)}
                for each in (row.tags, tags)
            )
            outcomes += metrics.paired(right, found)
            if wrong := right.items() ^ found.items():
                shown = [
                    [f"{kind}: {' '.join(row.words[a:b])}" for (a, b), kind in each.items()]
                    for each in (right, found)
                ]
                mistakes.append(
                    {"sentence": number, "text": " ".join(row.words)}
                    | {"label": shown[0], "predicted": shown[1]}
                    | {"confidence": max(min(scores[a:b]) for (a, b), _ in wrong)}
                )
        return Evaluation(
            {"loss": runner.loss} | metrics.entity_metrics(outcomes), outcomes, mistakes
        )


class Answers(Labelled):
    """A window that doesn't hold the whole answer is trained to point at [CLS]."""

    task_class, main_metric = QuestionAnswerer, "f1"
    metric_names = ("loss", "exact_match", "f1")

    def prepare(self) -> None:
        # SQuAD itself has a few questions past the usual 64 tokens, and none may be cut.
        longest = max(self.windower.max_length // 2, self.task.max_question_length)
        self.task.max_question_length = longest
        self.tokenize = lru_cache(maxsize=1)(self.task.tokenizer.splitter().ids_and_offsets)
        for source, _, rows, *_ in self.datasets:
            for question, *_ in rows:
                try:
                    self.task.question_windows(question, [])
                except InputError as error:
                    problem = f"the question {question[:40]!r} is too long; raise --max-length"
                    raise FileFormatError(f"{source}: {problem}") from error

    def row_examples(self, row: Any) -> list[Example]:
        ids, offsets = self.tokenize(row.context)
        first = last = -1
        if row.answers:  # the tokens that overlap the first answer
            first = bisect_right(offsets, row.answers[0][0], key=lambda offset: offset[1])
            last = bisect_left(offsets, row.answers[0][1], key=lambda offset: offset[0]) - 1
        examples = []
        for window in self.task.question_windows(row.question, ids):
            holds_it = window.span.start <= first <= last < window.span.stop
            start, end = (first + window.shift, last + window.shift) if holds_it else (0, 0)
            examples.append(Example(window, {"start_positions": start, "end_positions": end}))
        return examples

    def score(self, task: QuestionAnswerer, rows: list[Any]) -> Evaluation:
        """If every question has an answer, as in SQuAD 1.1, then "no answer" is not on offer."""
        runner, must_answer = self.noting_loss(task, rows), all(row.answers for row in rows)
        texts = [row.question for row in rows], [row.context for row in rows]
        answers = task(*texts, must_answer=must_answer)
        found = [each.text if each else "" for each in answers]
        names, outcomes, mistakes = ("no answer", "answer"), [], []
        for number, (row, text, answer) in enumerate(zip(rows, found, answers, strict=True), 1):
            outcomes.append((names[bool(row.answers)], names[bool(text)]))
            if not metrics.answer_metrics([text], [row])["exact_match"]:
                right = list(dict.fromkeys(row.context[start:end] for start, end in row.answers))
                mistakes.append(
                    {"number": number, "question": row.question, "context": row.context}
                    | {"label": right, "predicted": text}
                    | {"confidence": answer.score if answer else 0.0}
                )
        scores = {"loss": runner.loss} | metrics.answer_metrics(found, rows)
        return Evaluation(scores, () if must_answer else outcomes, mistakes)
