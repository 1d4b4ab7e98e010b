"""softmax(QKᵀ / √D) V within each sentence, on packed rows.

Every kernel takes a query, key and value of shape [T, N, D], and returns that shape. There may be
filler rows after the last sentence. Their result means nothing.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from minibert.packing import Sentences

Kernel = Callable[[Tensor, Tensor, Tensor, Sentences, float], Tensor]
# With gradients on a CPU, one masked call beats a call for each length up to this many tokens.
MASKED_UP_TO = 96


def fused(query: Tensor, key: Tensor, value: Tensor, rows: Sentences, dropout: float) -> Tensor:
    """torch's fused kernel, which works anywhere and has gradients."""
    # Many small calls are slow on a GPU, and anywhere if each one builds a graph for autograd.
    calls_are_slow = not query.is_cpu or (query.requires_grad and rows.lengths[0] <= MASKED_UP_TO)
    if calls_are_slow and len(rows.runs) > 1 and len(query) == sum(rows.lengths):
        return _block_diagonal(query, key, value, rows, dropout)
    # Sentences of one length form a rectangle with no padding, so they need no mask.
    sizes = [count * length for count, length in rows.runs]
    if sizes == [len(query)]:
        return _rectangle(rows.runs[0], query, key, value, dropout)
    q, k, v = (x.split([*sizes, len(x) - sum(sizes)]) for x in (query, key, value))
    runs = zip(rows.runs, q, k, v, strict=False)  # the last part is the filler rows
    return torch.cat([*(_rectangle(*run, dropout) for run in runs), v[-1]])


def _rectangle(
    shape: tuple[int, int],
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout: float,
    mask: Tensor | None = None,
) -> Tensor:
    _, heads, size = query.shape
    q, k, v = (x.view(*shape, heads, size).transpose(1, 2) for x in (query, key, value))
    context = functional.scaled_dot_product_attention(q, k, v, mask, dropout)
    return context.transpose(1, 2).flatten(0, 1)


def _block_diagonal(
    query: Tensor, key: Tensor, value: Tensor, rows: Sentences, dropout: float
) -> Tensor:
    index, mask = rows.block_diagonal
    count, _, width, _ = mask.shape
    q, k, v = (
        x.new_zeros(count * width, *x.shape[1:]).index_copy_(0, index, x)
        for x in (query, key, value)
    )
    return _rectangle((count, width), q, k, v, dropout, mask).index_select(0, index)


def variable_length(
    query: Tensor, key: Tensor, value: Tensor, rows: Sentences, dropout: float
) -> Tensor:
    """FlashAttention, which reads packed sentences as they are. Unverified: it needs a GPU."""
    from torch.nn.attention.varlen import varlen_attn

    if dropout or not rows.lengths:
        return fused(query, key, value, rows, dropout)
    starts, longest = rows.boundaries, rows.lengths[0]
    context = varlen_attn(query, key, value, starts, starts, longest, longest)
    assert isinstance(context, Tensor)
    return context


def has_variable_length(device: torch.device, dtype: torch.dtype, head_size: int) -> bool:
    return (
        device.type == "cuda"
        and dtype in (torch.float16, torch.bfloat16)
        and head_size % 8 == 0
        and head_size <= 128
        and torch.backends.cuda.is_flash_attention_available()
        and torch.cuda.get_device_capability(device) >= (8, 0)
    )
