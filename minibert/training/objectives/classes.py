"""The objectives for classifiers: one label, several, or a number."""

import re
from typing import Any

from minibert.base.terminal import printable
from minibert.data import metrics
from minibert.data.evaluation import Evaluation
from minibert.data.labelled import Dataset
from minibert.data.labels import in_order, without_point_zero
from minibert.errors import FileFormatError, InputError
from minibert.tasks.classifier import Classifier
from minibert.training.objective import Example
from minibert.training.objectives.class_weights import WithClasses
from minibert.training.objectives.supervised import Supervised, errors_of, place_and_texts

UNNAMED = re.compile(r"LABEL_\d+")


def _check_alike(train: Dataset, held_out: Dataset | None) -> None:
    if held_out and len(held_out.rows[0].texts) != len(train.rows[0].texts):
        raise FileFormatError(
            f"only one of {train.source} and {held_out.source} has pairs; make them alike"
        )


def _windows(objective: Supervised, row: Any, target: Any) -> list[Example]:
    """Every window of a long row carries the row's label."""
    windows = objective.windower.cut(*map(objective.ids, row.texts))
    return [Example(window, {"labels": target}) for window in windows]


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
        if held_out:
            for line, _, own in held_out.rows:
                if unknown := [label for label in own if label.casefold() not in known]:
                    problem = f"no training row has the label {unknown[0]!r}; fix it"
                    raise held_out.source.error(line, problem)
        count = "multi" if train.task == "multi-label" else "single"
        return labels, f"{count}_label_classification"

    def prepare(self) -> None:
        """Labels are matched by name. Failing that, 0 and 1 are the model's first and second."""
        labels, problem = self.labels, self.task.config.problem_type
        if (problem == "multi_label_classification") != (self.kind == "multi-label"):
            raise InputError(f"the model's problem_type is {problem}, which is not for {self.kind}")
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


class Numbers(Supervised):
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
