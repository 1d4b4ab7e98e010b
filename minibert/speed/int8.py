"""8-bit matrix products that keep BERT's accuracy.

Each token's vector is rounded to 256 levels between its lowest and highest value. In BERT a
few channels are tens of times larger than the rest, which would leave the rest a level or two.
Two changes of basis remove these outliers first, and neither alters the product x Wᵀ:

    smoothing   divide a channel of x by s, and multiply that column of W by s
    rotation    multiply x and W by one orthogonal matrix, which spreads a spike over 32 channels

Smoothing handles the channels that are always large, and rotation those that spike now and then.
A token is rounded by its own scale, so its batch has no say in it.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from minibert import onednn
from minibert.speed.linear import FrozenLinear

BLOCK = 32  # channels rotated together: 16 loses accuracy, and 64 only costs time


class Int8Linear:
    def __init__(
        self,
        weight: Tensor,
        bias: Tensor,
        *,
        typical_inputs: Tensor | None,  # [T, K]
        rotate: bool,
        gelu: bool,
    ) -> None:
        self.gelu = gelu
        self.bias = bias.clone()
        self.smoothing = None
        if typical_inputs is not None:  # meet halfway: x and W each take a root of the outlier
            channel_sizes = _root_mean_square(typical_inputs)
            channel_sizes = channel_sizes.clamp(min=channel_sizes.median() / 2 + 1e-6)
            self.smoothing = (_root_mean_square(weight).clamp(min=1e-6) / channel_sizes).sqrt()
            weight = weight / self.smoothing
        self.rotation = Rotation(weight.shape[1], weight.device) if rotate else None
        if self.rotation is not None:
            weight = self.rotation(weight)

        # Weights are rounded once, row by row, to whole steps from -127 to 127.
        self.weight_steps = weight.abs().amax(dim=1).clamp(min=1e-12) / 127
        levels = (weight / self.weight_steps[:, None]).round()
        self.weight_zeros = torch.zeros_like(self.weight_steps, dtype=torch.long)
        self.weight_sums = levels.sum(dim=1) * self.weight_steps
        self.prepacked = onednn.takes(weight, torch.int8)
        self.weight = onednn.prepack(levels.to(torch.int8)) if self.prepacked else levels

    def __call__(self, x: Tensor) -> Tensor:
        x = x.float() if self.smoothing is None else x * self.smoothing
        if self.rotation is not None:
            x = self.rotation(x)
        if self.prepacked:
            levels, step, lowest = onednn.quantize_rows(x)
            y = onednn.int8_linear(levels, self.weight, self.weight_steps, self.weight_zeros)
        else:  # the same rounded numbers, multiplied as floats
            levels, step, lowest = quantize_rows(x)
            y = functional.linear(levels, self.weight).mul_(self.weight_steps)
        # x ≈ levels × step + lowest, so x Wᵀ ≈ y × step + lowest × (the sum of each row of W).
        torch.addcmul(self.bias, y, step, out=y).addcmul_(lowest, self.weight_sums)
        return torch.ops.aten.gelu_.default(y) if self.gelu else y


def quantize_rows(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Whole levels from 0 to 255, and for each row the step between levels and its lowest value."""
    lowest, highest = x.aminmax(dim=1, keepdim=True)
    span = highest - lowest
    return ((x - lowest) * (255 / (span + 1e-8))).round(), span / 255, lowest


class Rotation:
    """Multiplies each block of channels by a Hadamard matrix: orthogonal, all entries ±1/√n."""

    def __init__(self, channels: int, device: torch.device) -> None:
        self.block = math.gcd(channels, BLOCK)
        matrix = torch.ones(1, 1, device=device)
        while len(matrix) < self.block:
            matrix = torch.kron(matrix.new_tensor([[1, 1], [1, -1]]), matrix) / math.sqrt(2)
        self.multiply = FrozenLinear(matrix, None, torch.float32, gelu=False)

    def __call__(self, x: Tensor) -> Tensor:
        return self.multiply(x.reshape(-1, self.block)).view(x.shape)


def _root_mean_square(x: Tensor) -> Tensor:
    return x.square().mean(dim=0).sqrt()
