"""torch's private oneDNN operators. Each has a public equivalent, used wherever a test here fails.

torch sends float32 matrix multiplications to MKL, which is tuned for Intel and on AMD leaves
AVX-512 unused. oneDNN is fast on both, but torch reaches it only through these operators.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

ROW_TRAILER = 8  # bytes; see quantize_rows
ONE_BY_ONE = [1, 1], [0, 0], [1, 1]  # the stride, padding and dilation of an int8 convolution


def _cpu() -> Any:
    return torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}


def _has_avx512() -> bool:
    return torch.backends.cpu.get_cpu_capability() == "AVX512"


def _has_vnni() -> bool:
    return bool(_cpu().get("avx512_vnni") or _cpu().get("avx_vnni"))


def takes(device: torch.device, dtype: torch.dtype) -> bool:
    """Whether to use oneDNN here. `torch.backends.mkldnn.enabled = False` says no."""
    return device.type == "cpu" and bool(torch.backends.mkldnn.enabled) and suits(dtype)


def beats_mkl(device: torch.device) -> bool:
    """Whether oneDNN wins in float32 even on operands that are not prepacked. With only AVX2, MKL
    is as fast forward, and a third faster backward."""
    return takes(device, torch.float32) and _has_avx512()


@cache
def suits(dtype: torch.dtype) -> bool:
    """Whether the operators exist here, give right answers, and suit this processor."""
    if dtype == torch.float32:
        suitable = "AMD" in _cpu().get("cpu_name", "") and _cpu().get("avx2")
    elif dtype == torch.int8:
        suitable = _cpu().get("avx2")
    else:
        suitable = dtype == torch.bfloat16 and _cpu().get("avx512_bf16")
    try:
        return bool(suitable) and _multiplies_correctly(dtype)
    except (AttributeError, RuntimeError):
        return False


def _multiplies_correctly(dtype: torch.dtype) -> bool:
    x = torch.tensor([[127, 127, -128, 5], [0, 1, 2, -3]], dtype=dtype, device="cpu")
    if dtype == torch.int8:
        levels, step, lowest = quantize_rows(x[:1].float())  # it spans 255, so nothing is rounded
        weight = x if _has_vnni() else x // 2  # see int8_reach
        scales = torch.ones(2, dtype=torch.float32, device="cpu")
        result = int8_linear(levels, prepack(weight), scales, scales.long() * 0)
        expected = x[:1].long() @ weight.long().T
        return torch.equal(result * step + lowest * weight.sum(dim=1), expected.float())
    expected = x.long() @ x.long().T
    results = [linear(x, x, None), linear(x, prepack(x), None)]
    if dtype == torch.float32:
        results.append(grouped_linear(x[:, None], x[None], x.new_zeros(1, 2))[:, 0])
        results.append(grouped_matmul(x[:, None], x.T.contiguous()[None])[:, 0])
    return all(torch.equal(result, expected.to(dtype)) for result in results)


def prepack(weight: Tensor) -> Tensor:
    """The weight in the blocked layout that oneDNN would otherwise build at every call."""
    if weight.dtype != torch.int8:
        return torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), 256)
    weight = functional.pad(weight, (0, ROW_TRAILER)).contiguous()  # zeros cancel the trailer
    if _has_vnni():
        return torch.ops.onednn.qlinear_prepack(weight, [256, weight.shape[1]])
    # Without VNNI, that operator lays W out again at every call. A 1 × 1 convolution does not, and
    # on one sentence is 1.6 times as fast.
    scales, image_shape = weight.new_ones(len(weight)).float(), [1, weight.shape[1], 1, 256]
    filters = _as_filters(weight[None])
    return torch.ops.onednn.qconv_prepack(filters, scales, 1.0, 0, *ONE_BY_ONE, 1, image_shape)


def unpack(prepacked: Tensor) -> Tensor:
    """The weight that `prepack` was given."""
    weight = prepacked.to_dense()
    if weight.dtype != torch.int8:
        return weight
    return (weight.T if weight.dim() == 2 else weight.flatten(1))[:, :-ROW_TRAILER]


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, gelu: bool = False) -> Tensor:
    """x Wᵀ + b, with GELU applied while each tile is still in registers. It has no gradient."""
    if gelu and not _has_avx512():  # with only 16 registers, that slows the product by a third
        return torch.ops.aten.gelu_(linear(x, weight, bias))
    then, approximation = ("gelu", "none") if gelu else ("none", "")
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, then, [], approximation)


# torch offers no batched float32 matrix multiplication on oneDNN. But a 1 × 1 convolution in G
# groups is one: each of its R pixels is a row, and each group has a matrix of its own.


def grouped_linear(x: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    """x Wᵀ + b in each group: [R, G, K], [G, M, K] and G × M biases -> [R, G, M]."""
    convolve, groups = torch.ops.mkldnn._convolution_pointwise.default, len(weights)
    image = convolve(_as_image(x), _as_filters(weights), bias.flatten(), *_settings(groups))
    return _as_rows(image, groups)


def grouped_matmul(x: Tensor, weights: Tensor) -> Tensor:
    """x W in each group: [R, G, K] and [G, K, M] -> [R, G, M]."""
    convolve, groups = torch.ops.mkldnn._convolution_transpose_pointwise.default, len(weights)
    padding = [0, 0]  # this operator takes one for its input and one for its output
    image = convolve(_as_image(x), _as_filters(weights), None, padding, *_settings(groups))
    return _as_rows(image, groups)


def _settings(groups: int) -> tuple[Any, ...]:
    """No padding, a stride and a dilation of 1, and no activation."""
    return [0, 0], [1, 1], [1, 1], groups, "none", [], ""


def _as_image(x: Tensor) -> Tensor:
    return x.view(1, x.shape[0], 1, -1).permute(0, 3, 1, 2)  # channels last, so nothing moves


def _as_filters(weights: Tensor) -> Tensor:
    return weights.view(-1, weights.shape[2], 1, 1)


def _as_rows(image: Tensor, groups: int) -> Tensor:
    return image.permute(0, 2, 3, 1).view(image.shape[2], groups, -1)


def quantize_rows(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Bytes, steps and lowest values such that x ≈ bytes × step + lowest, row by row.

    The operator was made to shrink embedding tables. It does in one pass what takes public ones
    five, and puts each row's two floats in a trailer after its bytes.
    """
    levels = torch.ops.quantized.embedding_bag_byte_prepack.default(x)  # [T, K + 8]
    trailer = (
        levels[:, -ROW_TRAILER:].clone(memory_format=torch.contiguous_format).view(torch.float32)
    )
    step, lowest = trailer.chunk(2, dim=1)
    return levels, step, lowest


def int8_reach(weight: Tensor) -> Tensor:
    """For each row of W, the largest magnitude that 8 bits must hold.

    Without VNNI, two neighbouring products are added in 16 bits, which saturate. They cannot if
    the sum of the two weights fits in 8 bits too. That makes a step 1.4 times as large, where the
    usual remedy, 7 bits, doubles it.
    """
    if takes(weight.device, torch.int8) and not _has_vnni():
        weight = torch.cat([weight, weight[:, 1:] + weight[:, :-1]], dim=1)
    return weight.abs().amax(dim=1)


def may_saturate(levels: Tensor) -> bool:
    """For a W that is rounded already. 16 bits hold 255 × 128."""
    return not _has_vnni() and bool(int8_reach(levels.short()).max() > 128)


def int8_linear(levels: Tensor, weight: Tensor, row_scales: Tensor, row_zeros: Tensor) -> Tensor:
    """The bytes of `quantize_rows` times Wᵀ, in float32, with a scale for each row of W.

    They must be unsigned: given signed bytes, the operator runs thousands of times slower.
    """
    operands = 1.0, 0, weight, row_scales, row_zeros, None
    to_float32: Any = 1.0, 0, torch.float32, "none", [], ""
    if weight.dim() == 2:
        return torch.ops.onednn.qlinear_pointwise.default(levels, *operands, *to_float32)
    convolve = torch.ops.onednn.qconv_pointwise.default
    return _as_rows(convolve(_as_image(levels), *operands, *ONE_BY_ONE, 1, *to_float32), 1)[:, 0]
