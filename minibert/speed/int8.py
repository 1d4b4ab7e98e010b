"""8-bit matrix multiplication that keeps BERT's accuracy.

Each token's vector is rounded to 256 levels between its lowest and highest value. In BERT a
few channels are tens of times larger than the rest, which would leave the rest a level or two.
Two changes of basis remove these outliers first, and neither alters x Wᵀ:

    smoothing   divide a channel of x by s, and multiply that column of W by s
    rotation    multiply x and W by one orthogonal matrix, which spreads a spike over 32 channels

Smoothing handles the channels that are always large, and rotation those that spike now and then.
A token is rounded by its own scale, so no other token can spoil it.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from minibert.speed import onednn
from minibert.speed.frozen import FrozenLinear, FrozenWeight
from minibert.speed.shapes import is_traced

BLOCK = 32  # channels rotated together: 16 loses accuracy, and 64 only costs time
# Rounding takes ten more operators, which a small matrix repays only on many rows. So it is also
# kept in floats. A larger one repays them on any: there is so much less of it to read.
SMALL_MATRIX = 1 << 20  # weights
FEWEST_MULTIPLICATIONS = {torch.bfloat16: 1 << 27, torch.float32: 1 << 24}


def fastest_float(device: torch.device) -> torch.dtype:
    """For whatever is not done in 8 bits."""
    return torch.bfloat16 if onednn.takes(device, torch.bfloat16) else torch.float32


class Int8Linear(FrozenLinear):
    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        typical_inputs: Tensor | None,  # [T, K]
        rotate: bool,
        **options: bool,
    ) -> None:
        unrounded, dtype = None, fastest_float(weight.device)
        if weight.numel() < SMALL_MATRIX:
            unrounded = FrozenLinear(weight, bias, dtype, **options).multiply
        smoothing = None
        if typical_inputs is not None:  # meet halfway: x and W each take a root of the outlier
            channel_sizes = _root_mean_square(typical_inputs)
            channel_sizes = channel_sizes.clamp(min=channel_sizes.median() / 2 + 1e-6)
            smoothing = (_root_mean_square(weight).clamp(min=1e-6) / channel_sizes).sqrt()
            weight = weight / smoothing
        rotation = _hadamard(weight.shape[1], weight.device) if rotate else None
        weight = _rotated(weight, rotation)
        # Weights are rounded once, row by row, to whole steps from -127 to 127.
        steps = onednn.int8_reach(weight).clamp(min=1e-12) / 127
        levels = (weight / steps[:, None]).round()

        bias = torch.zeros_like(steps) if bias is None else bias
        super().__init__(levels, bias, torch.int8, **options)
        self.smoothing, self.rotation, self.unrounded = smoothing, rotation, unrounded
        self.fewest_rows = FEWEST_MULTIPLICATIONS[dtype] / weight.numel()
        self.weight_steps, self.weight_sums = steps, levels.sum(dim=1) * steps
        self.weight_zeros = torch.zeros_like(steps, dtype=torch.long)

    def multiply(self, x: Tensor) -> Tensor:
        if self.unrounded and (is_traced(x) or x.shape[:-1].numel() < self.fewest_rows):
            return self.unrounded(x)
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
    trailer = x.new_zeros(x.shape[0], onednn.ROW_TRAILER, dtype=torch.uint8)
    return torch.cat([levels.to(torch.uint8), trailer], dim=1), step, lowest


def _hadamard(channels: int, device: torch.device) -> FrozenWeight:
    """An orthogonal matrix, with all entries ±1/√n, for a block of the channels."""
    matrix = torch.ones(1, 1, device=device)
    while len(matrix) < math.gcd(channels, BLOCK):
        matrix = torch.kron(matrix.new_tensor([[1, 1], [1, -1]]), matrix) / math.sqrt(2)
    return FrozenWeight(matrix, torch.float32)


def _rotated(x: Tensor, rotation: FrozenWeight | None) -> Tensor:
    if rotation is None:
        return x
    size = rotation.tensor.shape[1]
    # Given a view(), the compiler would compute x in these blocks too, and several times slower.
    blocks = x.contiguous().as_strided((x.shape[0] * (x.shape[1] // size), size), (size, 1))
    return rotation.linear(blocks).float().view(x.shape)  # autocast may have made it bfloat16


def _root_mean_square(x: Tensor) -> Tensor:
    return x.square().mean(dim=0).sqrt()
