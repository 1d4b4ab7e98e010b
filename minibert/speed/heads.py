"""Skipping the rows that a head never reads.

The plain heads give no hint of which rows those are. So hooks on an optimised head announce them
in a context variable, which is private to the thread, and PackedBertModel looks there.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal

import torch
from torch import Tensor, nn

from minibert import heads
from minibert.packing import Packing
from minibert.speed.replacement import Replacement

# The positions whose last-layer vectors will be read: all of them, each sentence's first, or
# those marked in a [B, S] mask.
Reads = Literal["all", "first"] | Tensor
_READS: ContextVar[Reads] = ContextVar("reads", default="all")

READ_THE_FIRST = (
    heads.BertForSequenceClassification,
    heads.BertForMultipleChoice,
    heads.BertForNextSentencePrediction,
)
READ_THE_CHOSEN = (heads.BertForMaskedLM, heads.BertForPreTraining)  # those of `predict_at`
READERS = READ_THE_FIRST + READ_THE_CHOSEN


@contextmanager
def reading(reads: Reads) -> Iterator[None]:
    """In the block's one call, an optimised BertModel may return zeros at the other positions."""
    _READS.set(reads)
    try:
        yield
    finally:
        _READS.set("all")


def take_reads() -> Reads:
    """An announcement serves one call. So none is left over if Ctrl-C stops that call."""
    reads = _READS.get()
    _READS.set("all")
    return reads


def rows_read(reads: Reads, packing: Packing) -> Tensor | None:
    """[T], or None when all are. The pooler reads each sentence's first row, so that is kept."""
    if isinstance(reads, str) and reads == "all":
        return None
    first = packing.mask.cumsum(dim=1) == 1
    return packing.pack(first | reads if isinstance(reads, Tensor) else first)


def announce_reads(head: nn.Module) -> None:
    head.register_forward_pre_hook(_begin_call, with_kwargs=True)
    head.register_forward_hook(_end_call, always_call=True)


def _begin_call(head: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
    if torch.compiler.is_compiling():  # it runs the plain code, and cannot trace a context variable
        return
    chosen = kwargs.get("predict_at")
    if isinstance(head, READ_THE_FIRST):
        _READS.set("first")
    elif isinstance(chosen, Tensor) and chosen.dtype == torch.bool and chosen.dim() == 2:
        _READS.set(chosen)


def _end_call(head: nn.Module, args: Any, output: Any) -> None:
    if not torch.compiler.is_compiling():
        _READS.set("all")


class PackedHead(Replacement, heads.BertLMPredictionHead):
    """The vectors at padding are all zero, so one row of logits serves them all."""

    def forward(self, hidden_states: Tensor) -> Tensor:
        if hidden_states.dim() != 3 or self.is_observed():
            return super().forward(hidden_states)
        is_real = hidden_states.any(dim=2)  # [B, S]
        rows = torch.cat(
            [hidden_states.new_zeros(1, hidden_states.shape[2]), hidden_states[is_real]]
        )
        row_of = is_real.flatten().cumsum(dim=0) * is_real.flatten()  # 0 at padding
        return super().forward(rows).index_select(0, row_of).unflatten(0, is_real.shape)
