"""torch's private oneDNN operators. Each has a public twin, used wherever a test here fails.

torch sends float32 matrix products to MKL, which is tuned for Intel and runs at half speed or
less on AMD. oneDNN is fast on both, but torch reaches it only through these operators.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor

INT8_ZERO = 128  # the unsigned byte that stands for zero


def _cpu() -> Any:
    return torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}


def takes(tensor: Tensor, dtype: torch.dtype) -> bool:
    """Whether to use oneDNN for this tensor. `torch.backends.mkldnn.enabled = False` says no."""
    return tensor.is_cpu and bool(torch.backends.mkldnn.enabled) and suits(dtype)


@cache
def suits(dtype: torch.dtype) -> bool:
    """Whether the operators exist here, give right answers, and suit this processor."""
    if dtype == torch.float32:
        suitable = "AMD" in _cpu().get("cpu_name", "") and _cpu().get("avx2")
    elif dtype == torch.int8:  # without VNNI, sums of byte products saturate at 16 bits
        suitable = _cpu().get("avx512_vnni") or _cpu().get("avx_vnni")
    else:
        suitable = dtype == torch.bfloat16 and _cpu().get("avx512_bf16")
    try:
        return bool(suitable) and _multiplies_rightly(dtype)
    except (AttributeError, RuntimeError):
        return False


def _multiplies_rightly(dtype: torch.dtype) -> bool:
    x = torch.tensor([[127, 127, -127, 5], [0, 1, 2, -3]], dtype=dtype, device="cpu")
    expected = (x.long() @ x.long().T).float()
    if dtype == torch.int8:
        unsigned = (x.long() + INT8_ZERO).to(torch.uint8)
        scales = torch.ones(2, dtype=torch.float32, device="cpu")
        return torch.equal(int8_linear(unsigned, prepack(x), scales, scales.long() * 0), expected)
    return all(torch.equal(linear(x, w, None), expected.to(dtype)) for w in (x, prepack(x)))


def prepack(weight: Tensor) -> Tensor:
    """The weight in the blocked layout that oneDNN would otherwise build at every call."""
    if weight.dtype == torch.int8:
        return torch.ops.onednn.qlinear_prepack(weight.contiguous(), [256, weight.shape[1]])
    return torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), 256)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, gelu: bool = False) -> Tensor:
    """x Wᵀ + b, with GELU applied while each tile is still in registers. It has no gradient."""
    then, approximation = ("gelu", "none") if gelu else ("none", "")
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, then, [], approximation)


def int8_linear(x: Tensor, weight: Tensor, row_scales: Tensor, row_zeros: Tensor) -> Tensor:
    """(x - INT8_ZERO) Wᵀ in float32, with a scale for each row of the prepacked W.

    x must be unsigned: given signed bytes, the operator runs thousands of times slower.
    """
    return torch.ops.onednn.qlinear_pointwise(
        x,
        1.0,
        INT8_ZERO,
        weight,
        row_scales,
        row_zeros,
        None,
        1.0,
        0,
        torch.float32,
        "none",
        [],
        "",
    )


def is_transforming() -> bool:
    """Whether torch.func or the tracer is at work. They know only the public operators."""
    return torch._C._are_functorch_transforms_active() or torch._C._is_tracing()
