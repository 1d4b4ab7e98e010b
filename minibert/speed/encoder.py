"""The model's own layers with less to do: chunks of a bounded size, and only the rows read."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from minibert import kernels
from minibert.base.outputs import Layers
from minibert.config import BertConfig
from minibert.errors import InputError
from minibert.model import BertEncoder
from minibert.packing import Packing
from minibert.speed.graphs import GraphCache

# Tokens in a chunk. Larger chunks take more memory and fewer calls; beside float32's slow
# products, the calls hardly count.
CPU_CHUNK = {torch.float32: 1024, torch.bfloat16: 2048, torch.int8: 2048}
GPU_CHUNK = 65536
# Values in a chunk's [T, I] on a CPU: 24 MB. glibc reuses no block over 32 MB, so each step would
# fault its pages in anew.
WIDEST_ACTIVATION = 6 << 20
# oneDNN builds and keeps a kernel for each number of rows that it meets. So that there are few,
# a large chunk is filled up with spare rows of zeros.
ROW_MULTIPLE = 32
EXACT_UP_TO = 256


def residual_dtype(products: torch.dtype) -> torch.dtype:
    """bfloat16 and int8 are too coarse to carry a sum through all the layers."""
    return torch.float16 if products == torch.float16 else torch.float32


class ChunkedEncoder(BertEncoder):
    def __init__(
        self, layers: nn.ModuleList, config: BertConfig, device: torch.device, dtype: torch.dtype
    ) -> None:
        """`dtype` is that of the layers' products."""
        nn.Module.__init__(self)
        self.layer, self.device = layers, device
        self.dtype = residual_dtype(dtype)
        self.chunk_tokens = GPU_CHUNK
        if device.type == "cpu":
            self.chunk_tokens = min(CPU_CHUNK[dtype], WIDEST_ACTIVATION // config.intermediate_size)
        can_record = kernels.has_varlen_attention(device, dtype, config.head_size)
        self.graphs = GraphCache(config.max_position_embeddings) if can_record else None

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
        is_read = _is_read(packing)
        if is_read is None and 0 < len(hidden) <= EXACT_UP_TO:
            return self._all_rows(hidden, packing).float(), None, None
        result = torch.zeros_like(hidden, dtype=torch.float32)
        for rows, lengths in _chunks(packing.lengths, self.chunk_tokens):
            part, count = hidden[rows], sum(lengths)
            if hidden.is_cpu and count > EXACT_UP_TO and (spare := -count % ROW_MULTIPLE):
                part = functional.pad(part, (0, 0, 0, spare))
            chunk = packing if count == len(hidden) else _packing_of(lengths, hidden.device)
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
        here = torch.zeros(0, dtype=torch.float32, device=self.device)
        if (fn(here).device, fn(here).dtype) != (here.device, here.dtype):
            raise InputError("an optimised model cannot be moved or cast; do so before optimize()")
        return self


def _packing_of(lengths: list[int], device: torch.device) -> Packing:
    columns = torch.arange(lengths[0], device=device)
    return Packing(columns < columns.new_tensor(lengths)[:, None])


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
