"""Few shapes, so that memory stays flat.

oneDNN builds a kernel for each shape that it meets, and keeps a thousand of them at half a megabyte
each. That limit belongs to the whole process, so it is not ours to lower. Instead, numbers of rows
are rounded up to a ladder: 4, 8, ... 64, 72, 80, ... 128, 144, 160, and so on.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from itertools import accumulate

import torch
from torch import Tensor

RUNGS = 8  # from one power of two to the next. The filler is then 4% of the rows, on average
CHUNK_COST = 48  # running one more chunk takes as long as this many rows


def rounded(rows: int, rungs: int = RUNGS, least_step: int = 4) -> int:
    return rows + -rows % max((1 << rows.bit_length()) // (2 * rungs), least_step)


def is_traced(x: Tensor) -> bool:
    """Whether compiling.py is tracing. The number of rows is then a symbol, for any rung."""
    return isinstance(x.shape[0], torch.SymInt)


def with_filler(x: Tensor) -> Tensor:
    """[T, ...], lengthened to the next rung. Copies of a real row are safe in any computation."""
    missing = rounded(x.shape[0]) - x.shape[0]
    return torch.cat([x, x[:1].detach().expand(missing, *x.shape[1:])]) if missing else x


def on_a_rung(linear: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """`linear(x)` for an x of [..., K], computed on a number of rows that is on the ladder."""
    if is_traced(x) or (x.dim() == 2 and rounded(x.shape[0]) == x.shape[0]):
        return linear(x)
    rows = x.reshape(-1, x.shape[-1])
    y = linear(with_filler(rows))
    return y[: len(rows)].view(*x.shape[:-1], y.shape[1])


def chunks(lengths: list[int], size: int) -> Iterator[tuple[slice, list[int]]]:
    """Whole sentences, up to `size` tokens at a time: their packed rows, and their lengths.
    Each chunk ends where it needs the least filler."""
    starts, first = list(accumulate(lengths, initial=0)), 0

    def cost(last: int) -> float:
        """For each real token, with the small chunk that would be left over."""
        parts = [starts[last] - starts[first], starts[-1] - starts[last]]
        parts = parts if parts[1] > 0 and sum(parts) <= size else parts[:1]
        return sum(rounded(each) + CHUNK_COST for each in parts) / sum(parts)

    while first < len(lengths):
        stop = max(bisect_right(starts, starts[first] + size), first + 2)
        last = min(range(first + 1, stop), key=cost)
        yield slice(starts[first], starts[last]), lengths[first:last]
        first = last
