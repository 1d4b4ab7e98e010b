"""torch's private oneDNN operators. Each has a public twin, used wherever a test here fails.

torch sends float32 matrix products to MKL, which is tuned for Intel and runs at half speed or
less on AMD. oneDNN is fast on both, but torch reaches it only through these operators.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def _cpu() -> Any:
    return torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}


def enabled() -> bool:
    """Setting `torch.backends.mkldnn.enabled = False` selects the public path everywhere."""
    return bool(torch.backends.mkldnn.enabled)


@cache
def suits(dtype: torch.dtype) -> bool:
    """Whether the operators exist here, give right answers, and suit this processor."""
    if dtype == torch.float32:
        suitable = "AMD" in _cpu().get("cpu_name", "") and _cpu().get("avx2")
    else:
        suitable = dtype == torch.bfloat16 and _cpu().get("avx512_bf16")
    if not suitable:
        return False
    x = torch.arange(12, dtype=dtype, device="cpu").view(3, 4) % 3
    try:
        products = linear(x, x, None), linear(x, prepack(x), None)
    except (AttributeError, RuntimeError):
        return False
    return all(torch.equal(product, functional.linear(x, x).to(dtype)) for product in products)


def prepack(weight: Tensor) -> Tensor:
    """The weight in the blocked layout that oneDNN would otherwise build at every call."""
    return torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), 256)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, gelu: bool = False) -> Tensor:
    """x Wᵀ + b, with GELU applied while each tile is still in registers. It has no gradient."""
    then, approximation = ("gelu", "none") if gelu else ("none", "")
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, then, [], approximation)


def is_transforming() -> bool:
    """Whether torch.func or the tracer is at work. They know only the public operators."""
    return torch._C._are_functorch_transforms_active() or torch._C._is_tracing()
