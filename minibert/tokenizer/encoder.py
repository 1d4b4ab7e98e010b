"""One call of the tokenizer: from its texts to a column for each output that was asked for."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import filterfalse
from typing import Any

from minibert.errors import InputError
from minibert.tokenizer.alignment import TokenFacts
from minibert.tokenizer.batch import pad_row
from minibert.tokenizer.rows import Cuts, Truncation, frame
from minibert.tokenizer.splitter import Offset, Splitter

Text = str | tuple[str, ...]  # a string, or its words


def group_texts(text: Any, text_pair: Any, pre_split: bool) -> tuple[list[list[Text]], bool]:
    """A call's first texts and, if it has pairs, its second texts; and whether it is a batch."""

    def is_text(value: Any) -> bool:
        if not pre_split:
            return isinstance(value, str)
        return isinstance(value, list | tuple) and all(isinstance(word, str) for word in value)

    def is_many(value: Any) -> bool:
        return isinstance(value, Iterable) and not (
            isinstance(value, str | bytes) or is_text(value)
        )

    def is_pair(value: Any) -> bool:
        return isinstance(value, list | tuple) and len(value) == 2 and not is_text(value)

    is_batch = is_many(text)
    given = [text] if text_pair is None else [text, text_pair]
    sides = [list(each) if is_batch and is_many(each) else [each] for each in given]
    if len(sides[0]) != len(sides[-1]):
        raise InputError(f"text has {len(sides[0])} texts, so text_pair needs a list of as many")
    if text_pair is None and sides[0] and all(map(is_pair, sides[0])):
        sides = [list(side) for side in zip(*sides[0], strict=True)]
    for side in sides:
        for value in filterfalse(is_text, side):
            kind = "a list of words" if pre_split else "a string"
            raise InputError(f"each text must be {kind}, but got {value!r:.60}")
    # Lists of words are copied, because word_ids() reads them later.
    return [list(map(tuple, side)) for side in sides] if pre_split else sides, is_batch


class Encoder:
    def __init__(
        self,
        splitter: Splitter,
        cls_and_sep: list[int],
        separators: int,  # between the texts of a pair
        second_segment: int,
        truncation: Truncation | None,
    ) -> None:
        self.splitter = splitter
        self.cls, self.sep = cls_and_sep[:1], cls_and_sep[1:]
        self.extra = len(self.cls)  # 1 if rows get [CLS] and [SEP], else 0
        self.separators, self.second_segment = separators, second_segment
        self.truncation = truncation
        self.sides: list[list[Text]] = []
        # For each row: the number of its sample, and the part of each text that it holds.
        self.owners: Sequence[int] = []
        self.cuts: Sequence[Cuts] = []

    def encode(self, sides: list[list[Text]], wanted: list[str]) -> dict[str, list[Any]]:
        """Each step takes a whole column, which keeps Python's cost for a row small."""
        self.sides = sides
        offsets: list[list[list[Offset]]] = []  # side, sample, token
        if "offset_mapping" in wanted:
            located = [list(map(self._ids_and_offsets, side)) for side in sides]
            ids = [[each[0] for each in side] for side in located]
            offsets = [[each[1] for each in side] for side in located]
        else:
            ids = [list(map(self._ids, side)) for side in sides]
        self._plan_rows(ids)
        input_ids = [frame(texts, self.cls, self.sep, self.separators) for texts in self._rows(ids)]
        makers: dict[str, Callable[[], list[Any]]] = {
            "token_type_ids": lambda: (
                list(map(self._segments, self._rows(ids)))
                if len(ids) == 2
                else [[0] * len(row) for row in input_ids]
            ),
            "attention_mask": lambda: [[1] * len(row) for row in input_ids],
            "special_tokens_mask": lambda: [
                self._frame([[0] * len(text) for text in texts], 1) for texts in self._rows(ids)
            ],
            "offset_mapping": lambda: [self._frame(texts, (0, 0)) for texts in self._rows(offsets)],
            "overflow_to_sample_mapping": lambda: list(self.owners),
        }
        return {"input_ids": input_ids} | {name: makers[name]() for name in wanted}

    def describer(self, width: int, pad_id: int, side: str) -> Callable[[int], TokenFacts]:
        """A function that gives the facts about one of the rows, as it was padded."""

        @lru_cache(maxsize=1)  # the windows of a sample share this work
        def analyse(owner: int) -> list[list[Any]]:
            texts = [side[owner] for side in self.sides]
            ids, offsets = map(list, zip(*map(self._ids_and_offsets, texts), strict=True))
            return [ids, offsets, list(map(self._word_ids, texts, ids))]

        @lru_cache(maxsize=1)  # a script asks about one row many times
        def describe(row: int) -> TokenFacts:
            ids, offsets, words = (_cut(x, self.cuts[row]) for x in analyse(self.owners[row]))
            sequences = [[number] * len(text) for number, text in enumerate(ids)]
            padded = pad_row(frame(ids, self.cls, self.sep, self.separators), width, pad_id, side)
            return TokenFacts(
                padded,
                [self.splitter.vocabulary.tokens[each] for each in padded],
                pad_row(self._frame(offsets, (0, 0)), width, (0, 0), side),
                pad_row(self._frame(words, None), width, None, side),
                pad_row(self._frame(sequences, None), width, None, side),
            )

        return describe

    def _plan_rows(self, ids: list[list[list[int]]]) -> None:
        self.owners, self.cuts = range(len(ids[0])), [None] * len(ids[0])
        if self.truncation is not None:
            special_count = self.extra * (2 + self.separators * (len(ids) - 1))
            lengths = zip(*(map(len, side) for side in ids), strict=True)
            plans = [self.truncation.cuts(list(each), special_count) for each in lengths]
            self.owners = [owner for owner, plan in enumerate(plans) for _ in plan]
            self.cuts = [cuts for plan in plans for cuts in plan]

    def _rows(self, sides: list[list[list[Any]]]) -> Iterable[Sequence[list[Any]]]:
        """For each row, the values of each of its texts."""
        if not any(self.cuts):
            return zip(*sides, strict=True)
        samples = ([side[owner] for side in sides] for owner in self.owners)
        return map(_cut, samples, self.cuts)

    def _frame(self, texts: Sequence[list[Any]], at_special: Any) -> list[Any]:
        special = [at_special] * self.extra
        return frame(texts, special, special, self.separators)

    def _segments(self, pair: Sequence[list[int]]) -> list[int]:
        first = [0] * (len(pair[0]) + 2 * self.extra)
        return first + [self.second_segment] * (len(pair[1]) + self.extra * self.separators)

    def _ids(self, text: Text) -> list[int]:
        if isinstance(text, str):
            return self.splitter.ids(text)
        return [token_id for word in text for token_id in self.splitter.ids(word)]

    def _ids_and_offsets(self, text: Text) -> tuple[list[int], list[Offset]]:
        """The offsets of a pre-split text index each token's own word."""
        if isinstance(text, str):
            return self.splitter.ids_and_offsets(text)
        words = list(map(self.splitter.ids_and_offsets, text))
        return [i for ids, _ in words for i in ids], [o for _, offsets in words for o in offsets]

    def _word_ids(self, text: Text, ids: list[int]) -> list[int]:
        if isinstance(text, str):
            return self.splitter.word_ids(text, ids)
        return [number for number, word in enumerate(text) for _ in self._ids(word)]


def _cut(texts: list[list[Any]], cuts: Cuts) -> list[list[Any]]:
    if cuts is None:
        return texts
    return [text[cut] for text, cut in zip(texts, cuts, strict=True)]
