"""EntityTagger: the names in a text, and where they stand."""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean
from typing import Any, overload

import numpy as np

from minibert.data.batches import Batch
from minibert.data.tags import tag_spans
from minibert.heads import BertForTokenClassification
from minibert.tasks.task import Array, Task, Texts, as_columns, locate
from minibert.tokenizer.splitter import Offset

# Taggers are trained on sentences, and lose names at positions that they never saw in training.
# docs/tasks.md has the measurement behind this length.
TAGGING_WINDOW = 256


@dataclass(frozen=True)
class Entity:
    text: str  # the caller's text[start:end]
    label: str
    start: int
    end: int
    score: float  # the mean probability of its words' tags


class EntityTagger(Task):
    model_class = BertForTokenClassification
    window_length = TAGGING_WINDOW

    @overload
    def __call__(self, text: str, *, truncate: bool | None = None) -> list[Entity]: ...
    @overload
    def __call__(
        self, text: Iterable[str], *, truncate: bool | None = None
    ) -> list[list[Entity]]: ...
    def __call__(
        self, text: Texts, *, truncate: bool | None = None
    ) -> list[Entity] | list[list[Entity]]:
        """The entities of a text, in order. A word takes the tag of its first piece."""
        (texts,), is_single = as_columns(text)
        tokenized = list(map(self.tokenizer.splitter().ids_and_offsets, texts))
        probabilities = self.tag_probabilities([ids for ids, _ in tokenized], truncate)
        results = [
            self._entities(each, *tokens, tags)
            for each, tokens, tags in zip(texts, tokenized, probabilities, strict=True)
        ]
        return results[0] if is_single else results

    def tag_probabilities(self, rows: list[list[int]], truncate: bool | None = None) -> list[Array]:
        """[tokens, labels] for each row of ids. A token is judged by the window that owns it."""
        groups = list(map(self.windower(truncate).single, rows))

        def read(model: Any, batch: Batch, _: list[int]) -> Array:
            return model(**batch).logits.float().softmax(dim=2).cpu().numpy()

        return [
            np.concatenate(
                [row[w.positions(w.own)] for w, row in zip(windows, results, strict=True)]
            )
            for windows, results in zip(groups, self.runner.run(groups, read), strict=True)
        ]

    def _default_length(self, truncate: bool) -> int | None:
        return None if truncate else self.window_length

    def _entities(
        self, text: str, ids: list[int], offsets: list[Offset], tags: Array
    ) -> list[Entity]:
        words = self.tokenizer.splitter().word_slices(ids)
        of_words = tags[[word.start for word in words if word.start < len(tags)]]  # if truncated
        names = [self.config.id2label[tag] for tag in of_words.argmax(axis=1).tolist()]
        scores = of_words.max(axis=1).tolist()
        entities = []
        for label, first, stop in tag_spans(names):
            start, end = locate(text, offsets, words[first].start, words[stop - 1].stop - 1)
            entities.append(Entity(text[start:end], label, start, end, fmean(scores[first:stop])))
        return entities
