"""One call of the tokenizer: from its texts to a column for each output that was asked for."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from minibert.errors import InputError
from minibert.tokenizer.batch import TokenFacts, pad_row
from minibert.tokenizer.rows import STRATEGIES, frame, share_room, windows
from minibert.tokenizer.splitter import Offset, Splitter

Text = str | tuple[str, ...]  # a string, or its words
Sample = tuple[Text, ...]  # one text, or a pair


def group_texts(text: Any, text_pair: Any, pre_split: bool) -> tuple[list[Sample], bool]:
    """The samples in a call's arguments, and whether they came as a batch."""

    def is_text(value: Any) -> bool:
        if not pre_split:
            return isinstance(value, str)
        return isinstance(value, list | tuple) and all(isinstance(word, str) for word in value)

    def as_sample(value: Any) -> Sample:
        if is_text(value):
            return (tuple(value) if pre_split else value,)  # a copy: word_ids() reads it later
        if isinstance(value, list | tuple) and len(value) == 2 and all(map(is_text, value)):
            return (*as_sample(value[0]), *as_sample(value[1]))
        kind = "a list of words" if pre_split else "a string"
        raise InputError(f"each text must be {kind}, but got {value!r:.60}")

    if is_text(text) or isinstance(text, str | bytes) or not isinstance(text, Iterable):
        return [as_sample(text if text_pair is None else (text, text_pair))], False
    texts = list(text)
    if text_pair is not None:
        if isinstance(text_pair, str) or len(text_pair) != len(texts):
            raise InputError(f"text has {len(texts)} texts, so text_pair needs a list of as many")
        texts = list(zip(texts, text_pair, strict=True))
    return [as_sample(value) for value in texts], True


class Truncation(NamedTuple):
    strategy: str
    max_length: int
    side: str
    overlap: int
    keep_overflow: bool

    @classmethod
    def parse(
        cls, strategy: bool | str, max_length: int, side: str, overlap: int, keep_overflow: bool
    ) -> "Truncation | None":
        if strategy in (False, "do_not_truncate"):
            return None
        strategy = "longest_first" if strategy is True else strategy
        if strategy not in STRATEGIES:
            raise InputError(f"truncation must be True or one of {STRATEGIES}, not {strategy!r}")
        return cls(strategy, max_length, side, overlap, keep_overflow)

    def cuts(self, lengths: list[int], special_count: int) -> list[tuple[slice, ...]]:
        """For each row that a sample gives, the part of each text that it holds."""
        room = self.max_length - special_count
        if room < 0:
            raise InputError(f"max_length={self.max_length} leaves no room for [CLS] and [SEP]")
        sizes = share_room(lengths, room, self.strategy)
        # Without overflow only the first window is needed, and one token more makes it the first.
        seen = (
            lengths
            if self.keep_overflow
            else [min(n, size + 1) for n, size in zip(lengths, sizes, strict=True)]
        )
        rows = windows(seen, sizes, self.overlap)[: None if self.keep_overflow else 1]
        if self.side == "left":
            return [
                tuple(
                    slice(n - cut.stop, n - cut.start) for n, cut in zip(lengths, row, strict=True)
                )
                for row in rows
            ]
        return rows


class Encoder:
    def __init__(
        self, splitter: Splitter, cls_and_sep: list[int], truncation: Truncation | None
    ) -> None:
        self.splitter = splitter
        self.cls, self.sep = cls_and_sep[:1], cls_and_sep[1:]
        self.extra = len(self.cls)  # 1 if rows get [CLS] and [SEP], else 0
        self.truncation = truncation
        # For each row: its sample, and the part of each text that it holds (None for all).
        self.rows: list[tuple[Sample, tuple[slice, ...] | None]] = []

    def encode(self, samples: list[Sample], wanted: list[str]) -> dict[str, list[Any]]:
        with_offsets = "offset_mapping" in wanted
        id_rows: list[list[list[int]]] = []  # row, text, token
        offset_rows: list[list[list[Offset]]] = []
        owners = []
        for number, sample in enumerate(samples):
            if with_offsets:
                ids, offsets = map(list, zip(*map(self._ids_and_offsets, sample), strict=True))
            else:
                ids, offsets = list(map(self._ids, sample)), []
            for cuts in self._cuts(ids):
                self.rows.append((sample, cuts))
                owners.append(number)
                id_rows.append(_cut(ids, cuts))
                if with_offsets:
                    offset_rows.append(_cut(offsets, cuts))

        input_ids = [frame(texts, self.cls, self.sep) for texts in id_rows]
        makers: dict[str, Callable[[], list[Any]]] = {
            "token_type_ids": lambda: list(map(self._segments, id_rows)),
            "attention_mask": lambda: [[1] * len(row) for row in input_ids],
            "special_tokens_mask": lambda: [
                self._frame([[0] * len(text) for text in texts], 1) for texts in id_rows
            ],
            "offset_mapping": lambda: [self._frame(texts, (0, 0)) for texts in offset_rows],
            "overflow_to_sample_mapping": lambda: owners,
        }
        return {"input_ids": input_ids} | {name: makers[name]() for name in wanted}

    def describer(self, width: int, pad_token: str, side: str) -> Callable[[int], TokenFacts]:
        """A function that gives the facts about one of the rows, as it was padded."""

        @lru_cache(maxsize=1)  # the windows of a sample share this work
        def analyse(sample: Sample) -> tuple[list[list[int]], list[list[int]]]:
            return list(map(self._ids, sample)), list(map(self._word_ids, sample))

        def describe(row: int) -> TokenFacts:
            sample, cuts = self.rows[row]
            ids, words = (_cut(texts, cuts) for texts in analyse(sample))
            tokens = [self.splitter.vocabulary.tokens[i] for i in frame(ids, self.cls, self.sep)]
            sequences = [[number] * len(text) for number, text in enumerate(ids)]
            return TokenFacts(
                pad_row(tokens, width, pad_token, side),
                pad_row(self._frame(words, None), width, None, side),
                pad_row(self._frame(sequences, None), width, None, side),
            )

        return describe

    def _cuts(self, ids: list[list[int]]) -> Sequence[tuple[slice, ...] | None]:
        if self.truncation is not None:
            lengths = list(map(len, ids))
            special_count = self.extra * (1 + len(ids))
            if sum(lengths) + special_count > self.truncation.max_length:
                return self.truncation.cuts(lengths, special_count)
        return (None,)

    def _frame(self, texts: list[list[Any]], at_special: Any) -> list[Any]:
        return frame(texts, [at_special] * self.extra, [at_special] * self.extra)

    def _segments(self, texts: list[list[int]]) -> list[int]:
        first = [0] * (len(texts[0]) + 2 * self.extra)
        return first if len(texts) == 1 else first + [1] * (len(texts[1]) + self.extra)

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

    def _word_ids(self, text: Text) -> list[int]:
        if isinstance(text, str):
            return self.splitter.word_ids(self._ids(text))
        return [number for number, word in enumerate(text) for _ in self._ids(word)]


def _cut(texts: list[list[Any]], cuts: tuple[slice, ...] | None) -> list[list[Any]]:
    if cuts is None:
        return texts
    return [text[cut] for text, cut in zip(texts, cuts, strict=True)]
