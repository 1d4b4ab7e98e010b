"""softmax(QKᵀ / √D) V within each sentence, on packed rows.

Every kernel takes a query, key and value of shape [T, N, D], and returns that shape. There may be
filler rows after the last sentence. Their result means nothing.
"""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor
from torch.nn import functional

from minibert.packing import Sentences
from minibert.speed.distances import Distances

Kernel = Callable[[Tensor, Tensor, Tensor, Sentences, float, Distances | None], Tensor]
# With gradients on a CPU, one masked call beats a call for each length up to this many tokens.
MASKED_UP_TO = 96
BAND = 128  # queries at a time, where a token looks only within a window
# The score of a hidden key. With the lowest float, a GPU kernel may overflow on a row of padding.
HIDDEN = -3e4


class Rectangle(Sentences):
    """Rows that keep their padding, [B × S, H]. Python never reads which of them are real."""

    def __init__(self, real: Tensor) -> None:
        super().__init__([], real.device)
        self.real = real  # [B, S]

    def positions(self, rows: int) -> Tensor:
        return torch.arange(self.real.shape[1], device=self.device).repeat(self.real.shape[0])


def padded(
    query: Tensor, key: Tensor, value: Tensor, rows: Rectangle, distances: Distances | None
) -> Tensor:
    sentences, width = rows.real.shape

    def mask() -> Tensor:
        added = (
            distances.added(width, rows.device, query.dtype) if distances else query.new_zeros(1)
        )
        return added.clamp(min=HIDDEN).where(rows.real[:, None, None], HIDDEN)

    shared = rows.remember((distances, query.dtype), mask)  # [B, N or 1, S or 1, S]
    return _rectangle((sentences, width), (query, key, value), 0.0, shared)


def fused(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    rows: Sentences,
    dropout: float,
    distances: Distances | None = None,
) -> Tensor:
    """torch's fused kernel, which works anywhere and has gradients."""
    longest = rows.lengths[0] if rows.lengths else 0
    width = min(longest, BAND + 2 * distances.window) if distances and distances.window else longest
    added = distances.square(width, rows, query.dtype) if distances else None
    # Many small calls are slow on a GPU, and anywhere if each one builds a graph for autograd.
    calls_are_slow = not query.is_cpu or (query.requires_grad and longest <= MASKED_UP_TO)
    if calls_are_slow and len(rows.runs) > 1 and width == longest:
        return _block_diagonal(query, key, value, rows, dropout, added)
    if len(rows.lengths) == 1 and added is None:  # the filler rows are more queries, and no keys
        q, k, v = (x.transpose(0, 1)[None] for x in (query, key[:longest], value[:longest]))
        return _attend(q, k, v, None, dropout)[0].transpose(0, 1)

    def attend(run: tuple[int, int], *inputs: Tensor) -> Tensor:
        """Sentences of one length form a rectangle with no padding, so they need no mask."""
        length = run[1]
        if added is not None and length > width:
            return _banded(run, inputs, dropout, added)
        return _rectangle(run, inputs, dropout, _corner(added, length))

    sizes = [count * length for count, length in rows.runs]
    if sizes == [len(query)]:
        return attend(rows.runs[0], query, key, value)
    q, k, v = (x.split([*sizes, len(x) - sum(sizes)]) for x in (query, key, value))
    runs = zip(rows.runs, q, k, v, strict=False)  # the last part is the filler rows
    return torch.cat([*(attend(*run) for run in runs), v[-1]])


def _corner(added: Tensor | None, length: int) -> Tensor | None:
    return None if added is None else added[None, :, :length, :length]


def _by_head(shape: tuple[int, int], inputs: Iterable[Tensor]) -> list[Tensor]:
    return [x.view(*shape, *x.shape[1:]).transpose(1, 2) for x in inputs]  # [B, N, S, D]


def _rectangle(
    shape: tuple[int, int], inputs: Iterable[Tensor], dropout: float, mask: Tensor | None
) -> Tensor:
    q, k, v = _by_head(shape, inputs)
    return _attend(q, k, v, mask, dropout).transpose(1, 2).flatten(0, 1)


def _attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, dropout: float) -> Tensor:
    """With a mask and 64, 192, 320... keys, cuDNN's gradient is NaN for a row whose scores are all
    far below zero, as some checkpoints' are (pytorch#196678). Hidden keys avoid those sizes."""
    if mask is not None and q.requires_grad and k.shape[2] % 128 == 64:
        hidden = False if mask.dtype == torch.bool else torch.finfo(mask.dtype).min
        k, v = (functional.pad(x, (0, 0, 0, 8)) for x in (k, v))
        mask = functional.pad(mask, (0, 8), value=hidden)
    return functional.scaled_dot_product_attention(q, k, v, mask, dropout)


def _banded(
    shape: tuple[int, int], inputs: Iterable[Tensor], dropout: float, added: Tensor
) -> Tensor:
    """Each band of queries meets only the keys within its window, so time grows with the length."""
    q, k, v = _by_head(shape, inputs)
    length, window, parts = shape[1], (added.shape[1] - BAND) // 2, []
    for start in range(0, length, BAND):
        first, stop = max(start - window, 0), min(start + BAND, length)
        keys = slice(first, min(stop + window, length))
        mask = added[None, :, start - first : stop - first, : keys.stop - first]
        band = q[:, :, start:stop], k[:, :, keys], v[:, :, keys]
        parts.append(_attend(*band, mask, dropout).transpose(1, 2))
    return torch.cat(parts, dim=1).flatten(0, 1)


def _block_diagonal(
    query: Tensor, key: Tensor, value: Tensor, rows: Sentences, dropout: float, added: Tensor | None
) -> Tensor:
    index, mask = rows.block_diagonal
    count, _, width, _ = mask.shape
    if added is not None:  # it depends only on distances, so it fits wherever a sentence stands
        mask = added.where(mask, torch.finfo(added.dtype).min)
    inputs = (
        x.new_zeros(count * width, *x.shape[1:]).index_copy_(0, index, x[: len(index)])
        for x in (query, key, value)
    )
    context = _rectangle((count, width), inputs, dropout, mask)
    return context.index_select(0, functional.pad(index, (0, len(query) - len(index))))


def variable_length(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    rows: Sentences,
    dropout: float,
    distances: Distances | None = None,
) -> Tensor:
    """FlashAttention, which reads packed sentences as they are."""
    from torch.nn.attention.varlen import varlen_attn

    has_filler = len(query) > rows.tokens  # which FlashAttention would leave uninitialised
    if dropout or distances or has_filler or not rows.lengths:
        return fused(query, key, value, rows, dropout, distances)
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
