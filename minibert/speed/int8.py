"""8-bit matrix multiplication that keeps BERT's accuracy.

Each token's vector is rounded to 256 levels between its lowest and highest value. In BERT a
few channels are tens of times larger than the rest, which would leave the rest a level or two.
Two changes of basis remove these outliers first, and neither alters x Wᵀ:

    smoothing   divide a channel of x by s, and multiply that column of W by s
    rotation    multiply x and W by one orthogonal matrix, which spreads a spike over 32 channels

Smoothing handles the channels that are always large, and rotation those that spike now and then.
A token is rounded by its own scale, so the result does not depend on its batch.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from minibert.speed import onednn
from minibert.speed.frozen import FrozenLinear, FrozenWeight
from minibert.speed.shapes import is_traced

BLOCK = 32  # channels rotated together: 16 loses accuracy, and 64 only costs time


class Int8Linear(FrozenLinear):
    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        typical_inputs: Tensor | None,  # [T, K]
        rotate: bool,
        **options: bool,
    ) -> None:
        smoothing = None
        if typical_inputs is not None:  # meet halfway: x and W each take a root of the outlier
            channel_sizes = _root_mean_square(typical_inputs)
            channel_sizes = channel_sizes.clamp(min=channel_sizes.median() / 2 + 1e-6)
            smoothing = (_root_mean_square(weight).clamp(min=1e-6) / channel_sizes).sqrt()
            weight = weight / smoothing
        rotation = _hadamard(weight.shape[1], weight.device) if rotate else None
        weight = _rotated(weight, rotation)
        # Weights are rounded once, row by row, to whole steps from -127 to 127.
        steps = weight.abs().amax(dim=1).clamp(min=1e-12) / 127
        levels = (weight / steps[:, None]).round()

        bias = torch.zeros_like(steps) if bias is None else bias
        super().__init__(levels, bias, torch.int8, **options)
        self.smoothing, self.rotation = smoothing, rotation
        self.weight_steps, self.weight_sums = steps, levels.sum(dim=1) * steps
        self.weight_zeros = torch.zeros_like(steps, dtype=torch.long)

    def multiply(self, x: Tensor) -> Tensor:
        if x.dim() != 2:
            return self.multiply(x.reshape(-1, x.shape[-1])).view(*x.shape[:-1], self.out_features)
        x = _rotated(x.float() if self.smoothing is None else x * self.smoothing, self.rotation)
        weight, bias = self.matrix.tensor, self.bias
        if self.matrix.is_prepacked:
            levels, step, lowest = (_quantize_traced if is_traced(x) else onednn.quantize_rows)(x)
            y = onednn.int8_linear(levels, weight, self.weight_steps, self.weight_zeros)
        else:  # the same rounded numbers, multiplied as floats
            levels, step, lowest = quantize_rows(x)
            y = functional.linear(levels, weight).mul_(self.weight_steps)
        # x ≈ levels × step + lowest, so x Wᵀ ≈ y × step + lowest × (the sum of each row of W).
        assert bias is not None
        torch.addcmul(bias, y, step, out=y).addcmul_(lowest, self.weight_sums)
        return torch.ops.aten.gelu_.default(y) if self.gelu else y


def quantize_rows(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Whole levels from 0 to 255, and for each row the step between levels and its lowest value."""
    lowest, highest = x.aminmax(dim=1, keepdim=True)
    span = highest - lowest
    return ((x - lowest) * (255 / (span + 1e-8))).round(), span / 255, lowest


def _quantize_traced(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The compiler makes one kernel of the public operators, and cannot trace the private one."""
    levels, step, lowest = quantize_rows(x)
    return functional.pad(levels.to(torch.uint8), (0, onednn.ROW_TRAILER)), step, lowest


def _hadamard(channels: int, device: torch.device) -> FrozenWeight:
    """An orthogonal matrix, with all entries ±1/√n, for a block of the channels."""
    matrix = torch.ones(1, 1, device=device)
    while len(matrix) < math.gcd(channels, BLOCK):
        matrix = torch.kron(matrix.new_tensor([[1, 1], [1, -1]]), matrix) / math.sqrt(2)
    return FrozenWeight(matrix, torch.float32)


def _rotated(x: Tensor, rotation: FrozenWeight | None) -> Tensor:
    if rotation is None:
        return x
    return rotation.linear(x.reshape(-1, rotation.tensor.shape[1])).view(x.shape)


def _root_mean_square(x: Tensor) -> Tensor:
    return x.square().mean(dim=0).sqrt()
