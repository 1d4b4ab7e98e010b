"""The objective for entity taggers."""

from bisect import bisect_left
from itertools import accumulate, chain
from typing import Any

from minibert.data import metrics
from minibert.data.evaluation import Evaluation
from minibert.data.labelled import Dataset
from minibert.data.tags import split_tag, tag_spans
from minibert.errors import FileFormatError
from minibert.heads import IGNORE
from minibert.tasks.entities import EntityTagger
from minibert.training.objective import Example
from minibert.training.objectives.class_weights import WithClasses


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
