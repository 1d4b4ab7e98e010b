"""The seam between the model and the hardware: which kernel computes each step.

Nothing here changes what is computed. The tests hold `attention` to the version written out by
hand in model.py, and `Linear` to torch's.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from minibert import bands, onednn
from minibert.packing import Packing


def activation(name: str) -> nn.Module:
    """The function that a config's `hidden_act` names. BERT's own is the exact GELU."""
    if name.startswith("gelu"):
        return nn.GELU(approximate="none" if name == "gelu" else "tanh")
    return nn.ReLU() if name == "relu" else nn.SiLU()


class Dropout(nn.Dropout):
    """torch's Dropout. On a CPU it gets four choices from each random number, in place of one."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            return input
        dropped = round(self.p * 2**16)  # of the 65,536 values of 16 bits
        is_plain = not torch.compiler.is_compiling() and not onednn.is_transforming()
        if not (is_plain and input.is_cpu and 0 < dropped < 2**16):
            return functional.dropout(input, self.p)
        bits = input.new_empty(input.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None)
        kept = bits.view(torch.int16)[: input.numel()].view(input.shape) >= dropped - 2**15
        return input * kept * (2**16 / (2**16 - dropped))


class Linear(nn.Linear):
    """torch's Linear, on the faster of the CPU's two matrix libraries."""

    def forward(self, input: Tensor) -> Tensor:
        if not _onednn_takes(input, self.weight):
            return functional.linear(input, self.weight, self.bias)
        if torch.is_grad_enabled():
            return _differentiable_linear(input, self.weight, self.bias)
        return onednn.linear(input, self.weight, self.bias)


def _onednn_takes(x: Tensor, weight: Tensor) -> bool:
    return (
        not torch.compiler.is_compiling()
        and x.dtype == weight.dtype == torch.float32
        and x.dim() == 2
        and x.numel() * len(weight) >= 1 << 22  # a smaller product is over before oneDNN starts
        and not torch.is_autocast_enabled("cpu")
        and not onednn.is_transforming()
        and onednn.takes(x, torch.float32)
    )


class _OneDnnLinear(torch.autograd.Function):
    """The gradients of a product are products too, so oneDNN computes all three."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return onednn.linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        for_x, for_weight, for_bias = ctx.needs_input_grad
        return (
            _differentiable_linear(grad, weight.T, None) if for_x else None,
            _differentiable_linear(grad.T, x.T, None) if for_weight else None,
            grad.sum(dim=0) if for_bias else None,
        )


_differentiable_linear: Callable[..., Tensor] = _OneDnnLinear.apply


def attention(
    query: Tensor, key: Tensor, value: Tensor, packing: Packing, dropout: float
) -> Tensor:
    """softmax(QKᵀ / √D) V within each sentence. All four tensors are [T, N, D].

    An optimised model may put spare rows after the last sentence. Their result means nothing.
    """
    if torch.compiler.is_compiling():  # one graph should serve every mix of lengths
        visible = packing.mask[:, :, None] == packing.mask[:, None, :]
        return _masked_attention(query, key, value, packing.index, visible, dropout)
    if not len(query):
        return value
    if not dropout and has_varlen_attention(query.device, query.dtype, query.shape[2]):
        from torch.nn.attention.varlen import varlen_attn

        starts, longest = packing.boundaries, packing.lengths[0]
        context = varlen_attn(query, key, value, starts, starts, longest, longest)
        assert isinstance(context, Tensor)
        return context
    if not dropout and bands.suit(query, key, value, packing.lengths):
        return bands.attention(query, key, value, packing.lengths)
    # Many small calls are slow on a GPU, and anywhere if each leaves a graph for the way back.
    calls_are_dear = not query.is_cpu or (query.requires_grad and packing.lengths[0] <= 96)
    if calls_are_dear and len(packing.runs) > 1:
        return _masked_attention(query, key, value, *packing.shelves, dropout)
    return _attention_by_runs(query, key, value, packing, dropout)


def has_varlen_attention(device: torch.device, dtype: torch.dtype, head_size: int) -> bool:
    """Whether FlashAttention can read packed sentences as they are."""
    return (
        device.type == "cuda"
        and dtype in (torch.float16, torch.bfloat16)
        and head_size % 8 == 0
        and head_size <= 128
        and torch.backends.cuda.is_flash_attention_available()
        and torch.cuda.get_device_capability(device) >= (8, 0)
    )


def _attention_by_runs(
    query: Tensor, key: Tensor, value: Tensor, packing: Packing, dropout: float
) -> Tensor:
    """Sentences of one length form a rectangle with no padding, so they need no mask."""
    sizes = [count * length for count, length in packing.runs]
    if sizes == [len(query)]:
        return _rectangle_attention(packing.runs[0], query, key, value, dropout)
    q, k, v = (x.split([*sizes, len(x) - sum(sizes)]) for x in (query, key, value))
    runs = zip(packing.runs, q, k, v, strict=False)  # the last part is the spare rows
    return torch.cat([*(_rectangle_attention(*run, dropout) for run in runs), v[-1]])


def _rectangle_attention(
    shape: tuple[int, int], query: Tensor, key: Tensor, value: Tensor, dropout: float
) -> Tensor:
    _, heads, size = query.shape
    q, k, v = (x.view(*shape, heads, size).transpose(1, 2) for x in (query, key, value))
    context = functional.scaled_dot_product_attention(q, k, v, dropout_p=dropout)
    return context.transpose(1, 2).flatten(0, 1)


def _masked_attention(
    query: Tensor, key: Tensor, value: Tensor, places: Tensor, visible: Tensor, dropout: float
) -> Tensor:
    """One call on a rectangle [R, W]. `visible`, [R, W, W], says which places see each other."""
    rows, width, _ = visible.shape
    q, k, v = (
        x.new_zeros(rows * width, *x.shape[1:])
        .index_copy_(0, places, x)
        .unflatten(0, (rows, width))
        .transpose(1, 2)
        for x in (query, key, value)
    )
    context = functional.scaled_dot_product_attention(q, k, v, visible[:, None], dropout)
    return context.transpose(1, 2).flatten(0, 1).index_select(0, places)
