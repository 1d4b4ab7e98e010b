"""EntityTagger: the names in a text, and where they stand."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise
from statistics import fmean
from typing import Any, Literal, overload

import numpy as np

from minibert.data.batches import Batch
from minibert.data.tags import spans_in_text, tag_spans
from minibert.errors import InputError
from minibert.heads import BertForTokenClassification
from minibert.tasks.task import Array, Task, as_columns, locate
from minibert.tokenizer.splitter import Offset

# Taggers are trained on sentences, and lose names at positions that they never saw in training.
# docs/tasks.md has the measurement behind this length.
TAGGING_WINDOW = 256

Tags = tuple[list[str], list[float]]  # each word's best tag, and its probability


@dataclass(frozen=True)
class Entity:
    text: str  # the caller's text[start:end], or words[start:end] with spaces between them
    label: str
    start: int
    end: int
    score: float  # the mean probability of its words' tags


class EntityTagger(Task):
    model_class = BertForTokenClassification
    takes_own_head = True
    window_length = TAGGING_WINDOW

    @overload
    def __call__(self, text: str, *, truncate: bool | None = None) -> list[Entity]: ...
    @overload
    def __call__(
        self, text: Iterable[str], *, truncate: bool | None = None
    ) -> list[list[Entity]]: ...
    @overload
    def __call__(
        self, text: list[str], *, is_split_into_words: Literal[True], truncate: bool | None = None
    ) -> list[Entity]: ...
    @overload
    def __call__(
        self,
        text: Iterable[list[str]],
        *,
        is_split_into_words: Literal[True],
        truncate: bool | None = None,
    ) -> list[list[Entity]]: ...
    def __call__(
        self, text: Any, *, is_split_into_words: bool = False, truncate: bool | None = None
    ) -> list[Entity] | list[list[Entity]]:
        """The entities of a text, in order. A word takes the tag of its first piece."""
        if is_split_into_words:
            sentences, is_single = _as_sentences(text)
            results = list(map(_among_words, sentences, self.word_tags(sentences, truncate)))
        else:
            (texts,), is_single = as_columns(text)
            tokenized = list(map(self.tokenizer.splitter().ids_and_offsets, texts))
            probabilities = self.tag_probabilities([ids for ids, _ in tokenized], truncate)
            results = [
                self._in_text(each, *tokens, tags)
                for each, tokens, tags in zip(texts, tokenized, probabilities, strict=True)
            ]
        return results[0] if is_single else results

    def word_tags(self, sentences: Sequence[list[str]], truncate: bool | None = None) -> list[Tags]:
        """For words that are already split. One with no pieces, or that is cut off, gets O."""
        pieces = list(map(self.tokenizer.splitter().ids_by_word, sentences))
        probabilities = self.tag_probabilities([list(chain(*each)) for each in pieces], truncate)
        return [
            self._best(rows, pairwise(accumulate(map(len, each), initial=0)))
            for each, rows in zip(pieces, probabilities, strict=True)
        ]

    def tag_probabilities(self, rows: list[list[int]], truncate: bool | None = None) -> list[Array]:
        """[tokens, labels] for each row of ids. A token is judged by the window that owns it."""
        groups = list(map(self.windower(truncate).single, rows))

        def read(model: Any, batch: Batch, _: list[int]) -> Array:
            return model(**batch)["logits"].float().softmax(dim=2).cpu().numpy()

        return [
            np.concatenate(
                [row[w.positions(w.own)] for w, row in zip(windows, results, strict=True)]
            )
            for windows, results in zip(groups, self.runner.run(groups, read), strict=True)
        ]

    def _default_length(self, truncate: bool) -> int | None:
        return None if truncate else self.window_length

    def _best(self, probabilities: Array, words: Iterable[tuple[int, int]]) -> Tags:
        """Each word is given as its first token, and the token after its last."""
        names = [self.config.id2label[tag] for tag in probabilities.argmax(axis=1).tolist()]
        scores = probabilities.max(axis=1).tolist()
        best = [(names[a], scores[a]) if a < min(b, len(names)) else ("O", 1.0) for a, b in words]
        return [name for name, _ in best], [score for _, score in best]

    def _in_text(
        self, text: str, ids: list[int], offsets: list[Offset], probabilities: Array
    ) -> list[Entity]:
        words = self.tokenizer.splitter().word_slices(ids)
        tags, scores = self._best(probabilities, ((word.start, word.stop) for word in words))
        places = [locate(text, offsets, word.start, word.stop - 1) for word in words]
        entities = []
        for label, first, stop in spans_in_text(tags, text, places):
            start, end = places[first][0], places[stop - 1][1]
            entities.append(Entity(text[start:end], label, start, end, fmean(scores[first:stop])))
        return entities


def _as_sentences(given: Any) -> tuple[list[list[str]], bool]:
    """Lists of words, and whether only one was given."""
    items = list(given) if isinstance(given, Iterable) else [given]
    is_single = bool(items) and all(isinstance(item, str) for item in items)
    if isinstance(given, str) or (not is_single and any(isinstance(x, str) for x in items)):
        raise InputError("with is_split_into_words, pass a list of words, or a list of such lists")
    return [as_columns(words)[0][0] for words in ([items] if is_single else items)], is_single


def _among_words(words: list[str], tagged: Tags) -> list[Entity]:
    tags, scores = tagged
    return [
        Entity(" ".join(words[start:end]), label, start, end, fmean(scores[start:end]))
        for label, start, end in tag_spans(tags)
    ]
