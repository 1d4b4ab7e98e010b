"""Text of any length, as rows that fit the model. Inference and training both cut text here.

tokens     0 1 2 3 4 5 6 7 8 9
window 1   0 1 2 3 4 .                Windows overlap, and each owns the tokens that it
window 2           . 5 6 7 8 9        sees with more context than its neighbour does.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from minibert.errors import InputError
from minibert.tokenizer import Tokenizer
from minibert.tokenizer.rows import frame, share_room, slide

QUESTION_TOKENS = 64
QUESTION_WINDOW = 384
QUESTION_STEP = 128


class Window(NamedTuple):
    """One row for the model, and where it lies in the text that was cut."""

    input_ids: list[int]
    first_length: int  # how many positions are in segment 0
    span: slice  # the tokens of the text that it holds
    own: slice  # those of them that it has most context for
    shift: int  # token i of the text is at position i + shift

    @property
    def token_type_ids(self) -> list[int]:
        return [0] * self.first_length + [1] * (len(self.input_ids) - self.first_length)

    @property
    def weight(self) -> int:
        """Its weight when windows are averaged."""
        return max(self.own.stop - self.own.start, 1)

    def positions(self, tokens: slice) -> slice:
        return slice(tokens.start + self.shift, tokens.stop + self.shift)


@dataclass(frozen=True)
class Windower:
    tokenizer: Tokenizer
    max_length: int
    truncate: bool = False  # keep only what the first window holds

    @property
    def pair_room(self) -> int:
        """How many tokens of text a pair's row holds."""
        return self.max_length - self.tokenizer.num_special_tokens_to_add(pair=True)

    def row(self, *texts: list[int]) -> Window:
        """The window of a text or a pair that is known to fit."""
        whole = slice(0, len(texts[-1]))
        return self._window(list(texts), whole, whole)

    def cut(self, *texts: list[int]) -> list[Window]:
        """The windows of a text or of a pair."""
        return self.single(texts[0]) if len(texts) == 1 else self.pair(*texts)

    def single(self, ids: list[int], spare: int = 0) -> list[Window]:
        """The windows of one text, each leaving `spare` positions free."""
        room = self.max_length - 2 - spare
        return [self._window([ids[span]], span, own) for span, own in self._cover(len(ids), room)]

    def pair(self, first: list[int], second: list[int]) -> list[Window]:
        """A short text stands whole beside each window of the other. Two long ones go in step."""
        sizes = share_room([len(first), len(second)], self.pair_room, "longest_first")
        firsts, seconds = self._cover(len(first), sizes[0]), self._cover(len(second), sizes[1])
        count = max(len(firsts), len(seconds))
        windows = []
        for index in range(count):
            a, b = (each[index * len(each) // count] for each in (firsts, seconds))
            span, own = b if len(seconds) == count else a
            windows.append(self._window([first[a[0]], second[b[0]]], span, own))
        return windows

    def question(
        self,
        question: list[int],
        context: list[int],
        longest: int = QUESTION_TOKENS,
        step: int = QUESTION_STEP,
    ) -> list[Window]:
        """The whole question beside each window of the context."""
        longest = min(longest, self.pair_room - 1)
        if len(question) > longest and not self.truncate:
            raise InputError(
                f"the question has {len(question)} tokens, and the limit is {longest}; "
                "shorten it, raise max_question_length or ask for truncation"
            )
        question = question[:longest]
        room = self.pair_room - len(question)
        overlap = max(room - step, room // 4)  # even a small window must not cut every answer
        covering = self._cover(len(context), room, overlap)
        return [self._window([question, context[span]], span, own) for span, own in covering]

    def _cover(
        self, length: int, room: int, overlap: int | None = None
    ) -> list[tuple[slice, slice]]:
        """(span, own) for each window. Unless told, neighbours share a quarter of their tokens."""
        if length <= room or self.truncate:
            return [(slice(0, min(length, room)),) * 2]
        if room < 1:
            raise InputError(f"max_length={self.max_length} leaves no room for text; raise it")
        spans = slide(length, room, room // 4 if overlap is None else overlap)
        borders = [0, *((left.stop + right.start) // 2 for left, right in pairwise(spans)), length]
        return [(span, slice(*own)) for span, own in zip(spans, pairwise(borders), strict=True)]

    def _window(self, texts: list[list[int]], span: slice, own: slice) -> Window:
        tokenizer = self.tokenizer
        ids = frame(texts, [tokenizer.cls_token_id], [tokenizer.sep_token_id], tokenizer.separators)
        has_segments = tokenizer.second_segment and "token_type_ids" in tokenizer.model_input_names
        first_length = len(texts[0]) + 2 if has_segments else len(ids)
        return Window(ids, first_length, span, own, len(ids) - 1 - len(texts[-1]) - span.start)
