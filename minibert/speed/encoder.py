"""The model's own layers with less to do: chunks that fit the cache, and only the rows read."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from minibert.errors import InputError
from minibert.model import BertEncoder
from minibert.outputs import Layers
from minibert.packing import Packing
from minibert.speed.graphs import GraphCache

# Tokens in a chunk. On a CPU, activations then stay in the cache from one step to the next.
CPU_CHUNK = 1024
GPU_CHUNK = 65536
# oneDNN builds and keeps a kernel for each number of rows that it meets. So that there are few,
# a large chunk is filled up with one short sentence of zeros.
ROW_MULTIPLE = 32
EXACT_UP_TO = 256


class Chunk(Packing):
    """Some sentences of a batch. Their lengths are all that the attention kernels ask for."""

    def __init__(self, lengths: list[int], batch: Packing) -> None:
        self.lengths, self.index = lengths, batch.index[:0]  # the index gives only the device


class ChunkedEncoder(BertEncoder):
    def __init__(
        self, layers: nn.ModuleList, dtype: torch.dtype, graphs: GraphCache | None
    ) -> None:
        nn.Module.__init__(self)
        self.layer = layers
        self.dtype = dtype  # of the residual stream
        self.graphs = graphs

    def forward(
        self,
        hidden: Tensor,
        packing: Packing,
        output_attentions: bool = False,
        output_hidden_states: bool = False,
    ) -> tuple[Tensor, Layers, Layers]:
        hidden = hidden.detach().to(self.dtype)
        if output_attentions or output_hidden_states:
            hidden, *details = super().forward(
                hidden, packing, output_attentions, output_hidden_states
            )
            states, maps = (each and tuple(x.float() for x in each) for each in details)
            return hidden.float(), states, maps
        if self.graphs is not None and self.graphs.wants(packing):
            return self.graphs.run(self._all_rows, hidden, packing).float(), None, None
        result = torch.zeros_like(hidden, dtype=torch.float32)
        is_read = _is_read(packing)
        for rows, lengths in _chunks(packing.lengths, CPU_CHUNK if hidden.is_cpu else GPU_CHUNK):
            part, count = hidden[rows], sum(lengths)
            if hidden.is_cpu and count > EXACT_UP_TO and (spare := -count % ROW_MULTIPLE):
                part, lengths = functional.pad(part, (0, 0, 0, spare)), [*lengths, spare]
            chunk = Chunk(lengths, packing)
            if is_read is None:
                result[rows] = self._all_rows(part, chunk)[:count]
            elif len(read := is_read[rows].nonzero().flatten()):
                result[rows][read] = self._some_rows(part, chunk, read).float()
        return result, None, None

    def _all_rows(self, hidden: Tensor, packing: Packing) -> Tensor:
        return super().forward(hidden, packing)[0]

    def _some_rows(self, hidden: Tensor, packing: Packing, read: Tensor) -> Tensor:
        """After the last attention tokens never meet again, so the unread ones can stop there."""
        layers: list[Any] = list(self.layer)
        last = layers.pop()
        for layer in layers:
            hidden, _ = layer(hidden, packing)
        context, _ = last.attention.self(hidden, packing)
        return last.feed_forward(last.attention.output(context[read], hidden[read]))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "ChunkedEncoder":
        """`.to()` and its kin end up here. Frozen weights cannot follow them."""
        here = next(self.parameters()).new_zeros(0, dtype=torch.float32)
        if (fn(here).device, fn(here).dtype) != (here.device, here.dtype):
            raise InputError("an optimised model cannot be moved or cast; do so before optimize()")
        return self


def _is_read(packing: Packing) -> Tensor | None:
    """[T], or None when every row is read."""
    if isinstance(packing.reads, Tensor):
        return packing.pack(packing.reads)
    return packing.pack(packing.mask.cumsum(dim=1) == 1) if packing.reads == "first" else None


def _chunks(lengths: list[int], size: int) -> Iterator[tuple[slice, list[int]]]:
    """Whole sentences, about `size` tokens at a time: their packed rows, and their lengths."""
    total = sum(lengths)
    size = total // -(-total // size) if total else size  # even chunks, with no small remainder
    first = start = stop = 0
    for last, length in enumerate(lengths, start=1):
        stop += length
        if stop - start >= size or stop == total:
            yield slice(start, stop), lengths[first:last]
            first, start = last, stop
