"""From tokenized texts to the rows that BERT reads, cut to length where asked.

one text    [CLS] first [SEP]
a pair      [CLS] first [SEP] second [SEP]
segment       0     0     0     1      1

RoBERTa puts two separators between the texts, and has only segment 0.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple, TypeVar

from minibert.errors import InputError

T = TypeVar("T")
Cuts = tuple[slice, ...] | None  # the part of each text that a row holds; None for all of it
STRATEGIES = ("longest_first", "only_first", "only_second")


def frame(
    texts: Sequence[list[T]], opening: list[T], closing: list[T], separators: int = 1
) -> list[T]:
    """Lay out one value per token, with `opening` at [CLS] and `closing` at each [SEP]."""
    if len(texts) == 1:
        return [*opening, *texts[0], *closing]
    return [*opening, *texts[0], *closing * separators, *texts[1], *closing]


def slide(length: int, size: int, overlap: int) -> list[slice]:
    """Windows of `size` tokens that cover `length`, each repeating `overlap` of the one before."""
    if length <= size or size == 0:
        return [slice(0, min(length, size))]
    if not 0 <= overlap < size:
        raise InputError(
            f"windows that hold {size} tokens of text cannot overlap by {overlap}; "
            "lower stride or raise max_length"
        )
    starts = range(0, length - overlap, size - overlap)
    return [slice(start, min(start + size, length)) for start in starts]


def share_room(lengths: list[int], room: int, strategy: str) -> list[int]:
    """How many tokens each text of a row may keep, when together they may keep `room`."""
    excess = sum(lengths) - room
    if excess <= 0:
        return lengths
    if strategy != "longest_first":
        cut = 0 if strategy == "only_first" else 1
        if cut >= len(lengths) or lengths[cut] <= excess:
            raise InputError(
                f"truncation={strategy!r} cannot fit texts of {lengths} tokens into {room}; "
                "raise max_length or use 'longest_first'"
            )
        return [length - excess * (index == cut) for index, length in enumerate(lengths)]
    if len(lengths) == 1:
        return [room]
    shorter = min(*lengths, room // 2)
    return [shorter, room - shorter] if lengths[0] <= lengths[1] else [room - shorter, shorter]


def check_side(**sides: str) -> None:
    for name, side in sides.items():
        if side not in ("left", "right"):
            raise InputError(f"{name} must be 'left' or 'right', not {side!r}")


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
        check_side(truncation_side=side)
        return cls(strategy, max_length, side, overlap, keep_overflow)

    def cuts(self, lengths: list[int], special_count: int) -> Sequence[Cuts]:
        """For each row that a sample gives, the part of each text that it holds."""
        room = self.max_length - special_count
        if sum(lengths) <= room:
            return [None]
        if room < 0:
            raise InputError(f"max_length={self.max_length} leaves no room for [CLS] and [SEP]")
        sizes = share_room(lengths, room, self.strategy)
        each = [slide(n, size, self.overlap) for n, size in zip(lengths, sizes, strict=True)]
        if self.side == "left":  # the same windows, counted from the end
            for n, spans in zip(lengths, each, strict=True):
                spans[:] = [slice(n - span.stop, n - span.start) for span in spans]
        if not self.keep_overflow:
            return [tuple(spans[0] for spans in each)]
        # Every window of the first text with every window of the second, in transformers' order.
        head, *rest = product(*each)
        return [head, *sorted(rest, key=lambda cuts: cuts[0] == head[0])]
