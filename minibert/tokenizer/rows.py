"""From tokenized texts to the rows that BERT reads, cut to length where asked.

one text    [CLS] first [SEP]
a pair      [CLS] first [SEP] second [SEP]
segment       0     0     0     1      1
"""

from collections.abc import Sequence
from itertools import product
from typing import TypeVar

from minibert.errors import InputError

T = TypeVar("T")
STRATEGIES = ("longest_first", "only_first", "only_second")


def frame(texts: Sequence[list[T]], opening: list[T], closing: list[T]) -> list[T]:
    """Lay out one value per token, with `opening` at [CLS] and `closing` at each [SEP]."""
    if len(texts) == 1:
        return [*opening, *texts[0], *closing]
    return [*opening, *texts[0], *closing, *texts[1], *closing]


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


def windows(lengths: list[int], sizes: list[int], overlap: int) -> list[tuple[slice, ...]]:
    """Every window of the first text with every window of the second, in transformers' order."""
    each = [slide(length, size, overlap) for length, size in zip(lengths, sizes, strict=True)]
    head, *rest = product(*each)
    return [head, *sorted(rest, key=lambda cuts: cuts[0].start == 0)]
