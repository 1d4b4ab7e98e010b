"""How a model did on labelled rows: its metrics, each class's, and the rows that it got wrong."""

import csv
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from minibert.base.files import PathLike, check_writable, is_same_file, staged_file
from minibert.base.terminal import json_line, table
from minibert.data.labels import in_order
from minibert.data.metrics import NOTHING, Metrics
from minibert.errors import InputError

WIDEST_MATRIX = 16  # classes; with more, the commonest confusions are listed
MISTAKE_SUFFIXES = (".csv", ".tsv", ".jsonl")

Mistake = dict[str, Any]


class Evaluation(dict[str, float]):
    """The metrics by name. Print it for the whole report."""

    def __init__(
        self,
        metrics: Metrics,
        outcomes: Iterable[tuple[str, str]] = (),  # (right class, predicted class)
        mistakes: Iterable[Mistake] = (),  # each with its "confidence", or its "error"
    ) -> None:
        super().__init__(metrics)
        self.source: PathLike | None = None  # the file that was scored
        counts = Counter(outcomes)
        right, predicted = Counter[str](), Counter[str]()
        self.confusion: dict[str, dict[str, int]] = {}  # [right][predicted]; no cell is 0
        for (truth, guess), count in counts.items():
            self.confusion.setdefault(truth, {})[guess] = count
            right[truth] += count
            predicted[guess] += count
        self.classes = {
            name: {
                "precision": counts[name, name] / max(predicted[name], 1),
                "recall": counts[name, name] / max(right[name], 1),
                "f1": 2 * counts[name, name] / (predicted[name] + right[name]),
                "support": right[name],
            }
            for name in in_order(sorted({*right, *predicted} - {NOTHING}))
        }
        self.mistakes = sorted(
            mistakes, key=lambda x: -x["error" if "error" in x else "confidence"]
        )

    def __str__(self) -> str:
        parts = [table((name, f"{value:.4f}") for name, value in self.items())]
        if self.classes:
            rows = [
                [name, *(f"{value:.4f}" for value in list(scores.values())[:3]), scores["support"]]
                for name, scores in self.classes.items()
            ]
            parts += [table([["", "precision", "recall", "f1", "support"], *rows]), self._matrix()]
        return "\n\n".join(parts)

    def _matrix(self) -> str:
        cells = {(a, b): n for a, row in self.confusion.items() for b, n in row.items()}
        names = [*self.classes, *[NOTHING] * any(NOTHING in pair for pair in cells)]
        if len(self.classes) > WIDEST_MATRIX:
            wrong = Counter({(a, b): count for (a, b), count in cells.items() if a != b})
            worst = [(*pair, count) for pair, count in wrong.most_common(WIDEST_MATRIX)]
            return table([("right", "predicted", "commonest confusions"), *worst])
        rows = [[a, *(cells.get((a, b), 0) for b in names)] for a in names]
        return table([["right ↓  predicted →", *names], *rows])

    def save_mistakes(self, path: PathLike) -> None:
        """As a .csv, .tsv or .jsonl file."""
        check_mistakes_path(path, self.source)
        suffix = Path(path).suffix.lower()
        with (
            staged_file(path) as scratch,
            scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
        ):
            if suffix == ".jsonl":
                file.writelines(json_line(row) + "\n" for row in self.mistakes)
            elif self.mistakes:
                writer = csv.writer(file, delimiter="\t" if suffix == ".tsv" else ",")
                writer.writerow(self.mistakes[0])
                for row in self.mistakes:
                    writer.writerow(json_line(x) if type(x) is list else x for x in row.values())


def check_mistakes_path(path: PathLike, source: PathLike | None) -> None:
    check_writable(path, suffixes=MISTAKE_SUFFIXES)
    if source and is_same_file(path, source):
        raise InputError(f"the mistakes would overwrite the input {path}; choose another file")
