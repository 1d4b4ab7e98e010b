"""The seam between the model and the hardware: which kernel computes each step.

Nothing here changes what is computed. The tests hold `attention` to the version written out by
hand in model.py, and `Linear` to torch's.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from minibert import onednn
from minibert.packing import Packing


def activation(name: str) -> nn.Module:
    """The function that a config's `hidden_act` names. BERT's own is the exact GELU."""
    if name.startswith("gelu"):
        return nn.GELU(approximate="none" if name == "gelu" else "tanh")
    return nn.ReLU() if name == "relu" else nn.SiLU()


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
    """softmax(QKᵀ / √D) V within each sentence. All four tensors are [T, N, D]."""
    if torch.compiler.is_compiling():  # one graph should serve every mix of lengths
        return _padded_attention(query, key, value, packing, dropout)
    if not len(query):
        return value
    if not dropout and has_varlen_attention(query.device, query.dtype, query.shape[2]):
        from torch.nn.attention.varlen import varlen_attn

        starts, longest = packing.boundaries, packing.lengths[0]
        context = varlen_attn(query, key, value, starts, starts, longest, longest)
        assert isinstance(context, Tensor)
        return context
    if query.is_cpu or len(packing.runs) == 1:
        return _attention_by_runs(query, key, value, packing, dropout)
    return _padded_attention(query, key, value, packing, dropout)  # a GPU wants few, large calls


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
    contexts = []
    for run, *parts in zip(
        packing.runs, query.split(sizes), key.split(sizes), value.split(sizes), strict=True
    ):
        q, k, v = (x.unflatten(0, run).transpose(1, 2) for x in parts)  # [count, N, length, D]
        if _products_beat_fused(q) and not dropout:
            scores = q * q.shape[3] ** -0.5 @ k.mT
            # On short rows torch's float32 softmax is the faster by more than the casts cost.
            context = (scores.float() if run[1] <= 256 else scores).softmax(dim=3).to(v.dtype) @ v
        else:
            context = functional.scaled_dot_product_attention(q, k, v, dropout_p=dropout)
        contexts.append(context.transpose(1, 2).flatten(0, 1))
    return torch.cat(contexts) if len(contexts) > 1 else contexts[0]


def _products_beat_fused(query: Tensor) -> bool:
    """Two plain products use AMD's bfloat16 instructions, which torch's fused kernel does not."""
    return (
        query.dtype == torch.bfloat16
        and query.shape[0] * query.shape[2] >= 48
        and onednn.takes(query, torch.float32)
        and onednn.suits(torch.bfloat16)
    )


def _padded_attention(
    query: Tensor, key: Tensor, value: Tensor, packing: Packing, dropout: float
) -> Tensor:
    q, k, v = (packing.unpack(x).transpose(1, 2) for x in (query, key, value))  # [B, N, S, D]
    visible = packing.mask | ~packing.mask.any(dim=1, keepdim=True)  # an empty row stays finite
    context = functional.scaled_dot_product_attention(q, k, v, visible[:, None, None], dropout)
    return packing.pack(context.transpose(1, 2))
