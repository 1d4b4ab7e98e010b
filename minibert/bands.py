"""Attention in bands: a few large products in place of a fused call for every length.

Packed sentences come longest first, so neighbours are nearly as long. A band is some neighbours,
padded to one width W. Each head of each of its B sentences is then a [W, D] matrix, and all
G = B × N of them are multiplied in one call. It has no gradient and no dropout.

This pays on AMD processors with AVX-512, where torch's fused kernel uses neither those
instructions nor the bfloat16 ones.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from minibert import onednn

# oneDNN builds and keeps a kernel for each shape that it meets, so there should be few.
WIDTH_MULTIPLE = 16
MOST_SENTENCES = 64
FEWEST_TOKENS = {torch.bfloat16: 96, torch.float32: 256}  # below these, the extra steps cost more
LARGEST_AREA = 1 << 17  # B × W × W, so that a band's scores stay in the cache
LONGEST = 512  # past this, storing the scores costs more than the fused kernel, which stores none
CONVOLVE_FROM = 128  # the width at which oneDNN's float32 products repay their cost to start
NARROWEST_CONVOLVED = 256  # and the hidden size, N × D, at which they do
FLOAT_SOFTMAX_UP_TO = 96  # on short rows torch's float32 softmax is worth two casts


class Band(NamedTuple):
    rows: slice  # of the packed tensors
    gather: Tensor  # [G × W]: for each place, which of `_head_vectors` goes there
    bias: Tensor  # [G, 1, W]: added to the scores, it hides the padding
    scatter: Tensor  # [rows × N]: for each head of each real token, its place


def suit(query: Tensor, key: Tensor, value: Tensor, lengths: list[int]) -> bool:
    """Whether bands can take these tensors, and are the fastest way."""
    tokens, heads, size = query.shape
    if tokens < FEWEST_TOKENS.get(query.dtype, math.inf):
        return False
    would_convolve = query.dtype == torch.float32 and lengths[0] >= CONVOLVE_FROM
    return (
        lengths[0] <= LONGEST
        and (heads * size >= NARROWEST_CONVOLVED or not would_convolve)
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and onednn.takes(query, torch.float32)
        and onednn.suits(query.dtype)
        and not onednn.is_transforming()
        and (query.dtype == torch.bfloat16 or not torch.is_autocast_enabled("cpu"))
        # A hook or an adapter may have replaced one of the three with a tensor of another kind.
        and all(
            (x.dtype, x.stride(), x.requires_grad)
            == (query.dtype, (query.stride(0), size, 1), False)
            for x in (query, key, value)
        )
        and query.stride(0) % size == 0
    )


def attention(query: Tensor, key: Tensor, value: Tensor, lengths: list[int]) -> Tensor:
    """All four tensors are [T, N, D]. Rows after the last sentence come out as zeros."""
    _, heads, size = query.shape
    vectors = [_head_vectors(x) for x in (query, key, value)]
    bands = _plan(tuple(lengths), heads, query.stride(0) // size, query.dtype)
    context = query.new_empty(query.shape)
    for band in bands:
        q, k, v = (x.index_select(0, band.gather).view(len(band.bias), -1, size) for x in vectors)
        found = _attend(q, k, v, band.bias).reshape(-1, size)
        torch.index_select(found, 0, band.scatter, out=context[band.rows].view(-1, size))
    context[bands[-1].rows.stop :] = 0
    return context


def _attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
    """[G, W, D] each."""
    groups, width, size = query.shape
    if query.dtype == torch.float32 and width >= CONVOLVE_FROM:
        scaled = query.new_empty(width, groups, size)  # one pass both scales and transposes
        torch.mul(query.transpose(0, 1), size**-0.5, out=scaled)
        weights = onednn.grouped_linear(scaled, key, bias).softmax(dim=2)  # [W, G, W]
        return onednn.grouped_product(weights, value).transpose(0, 1)
    scores = torch.baddbmm(bias, query, key.mT, alpha=size**-0.5)  # [G, W, W]
    weights = (scores.float() if width <= FLOAT_SOFTMAX_UP_TO else scores).softmax(dim=2)
    return torch.bmm(weights.to(value.dtype), value)


def _head_vectors(x: Tensor) -> Tensor:
    """[T, N, D] as rows of D, with no copy. If x is a third of a fused Q, K and V, the rows of the
    other two thirds lie in between, and are never picked."""
    tokens, heads, size = x.shape
    return x.as_strided(((tokens - 1) * x.stride(0) // size + heads, size), (size, 1))


@lru_cache(maxsize=2)  # every layer asks for the same plan
def _plan(lengths: tuple[int, ...], heads: int, stride: int, dtype: torch.dtype) -> list[Band]:
    """`stride` is the number of head vectors from one token to the next."""
    bands, start = [], 0
    head = np.arange(heads)
    for width, members in _group(lengths):
        column = np.arange(width)
        is_real = column < members[:, None]  # [B, W]
        # Padding repeats its own sentence's first token, so that no sentence can spoil another.
        token = (start + members.cumsum() - members)[:, None] + column * is_real  # [B, W]
        gather = token[:, None, :] * stride + head[:, None]  # [B, N, W]
        bias = np.where(is_real, 0, -np.inf).repeat(heads, axis=0)[:, None]
        sentence, position = is_real.nonzero()
        scatter = (sentence[:, None] * heads + head) * width + position[:, None]
        rows = slice(start, start := start + len(sentence))
        bands.append(Band(rows, _flat(gather), torch.from_numpy(bias).to(dtype), _flat(scatter)))
    return bands


def _flat(index: np.ndarray) -> Tensor:
    return torch.from_numpy(index.ravel())


def _group(lengths: tuple[int, ...]) -> Iterator[tuple[int, np.ndarray]]:
    """The width of each band, and the lengths of its sentences."""
    for width, alike in groupby(lengths, lambda length: length + -length % WIDTH_MULTIPLE):
        members = np.array(list(alike))
        most = min(max(LARGEST_AREA // width**2, 1), MOST_SENTENCES)
        for first in range(0, len(members), most):
            yield width, members[first : first + most]
