"""A linear layer whose weights will never change, and so can be laid out for speed."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from minibert import onednn


class FrozenLinear(nn.Module):
    """Multiplies in `dtype`, whatever its input is, and can apply GELU in the same pass."""

    def __init__(self, weight: Tensor, bias: Tensor, dtype: torch.dtype, gelu: bool) -> None:
        super().__init__()
        self.gelu = gelu
        self.prepacked = onednn.takes(weight, dtype)
        self.weight = (
            onednn.prepack(weight.to(dtype)) if self.prepacked else weight.to(dtype, copy=True)
        )
        self.bias = bias.to(dtype, copy=True)

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(self.bias.dtype)
        if self.prepacked:
            return onednn.linear(x, self.weight, self.bias, self.gelu)
        y = functional.linear(x, self.weight, self.bias)
        return functional.gelu(y) if self.gelu else y
