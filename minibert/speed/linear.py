"""A linear layer whose weights will never change, and so can be laid out for speed."""

import torch
from torch import Tensor
from torch.nn import functional

from minibert import onednn


class FrozenLinear:
    """Multiplies in `dtype`, whatever its input is, and can apply GELU in the same pass."""

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype, gelu: bool) -> None:
        self.dtype, self.gelu = dtype, gelu
        self.prepacked = onednn.takes(weight, dtype)
        self.weight = (
            onednn.prepack(weight.to(dtype)) if self.prepacked else weight.to(dtype, copy=True)
        )
        self.bias = None if bias is None else bias.to(dtype, copy=True)

    def __call__(self, x: Tensor) -> Tensor:
        if x.dtype != self.dtype:
            x = x.to(self.dtype)
        if self.prepacked:
            return onednn.linear(x, self.weight, self.bias, self.gelu)
        y = functional.linear(x, self.weight, self.bias)
        return functional.gelu(y) if self.gelu else y
