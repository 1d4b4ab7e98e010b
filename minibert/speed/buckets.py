"""Attention in length buckets: a few large matrix multiplications, not a call for every length.

Packed sentences come longest first, so neighbours are nearly as long. A bucket is some neighbours,
padded to one width W. Each head of each of its B sentences is then a [W, D] matrix, and all
G = B × N of them are multiplied in one call. It has no gradient and no dropout.

This pays on AMD processors with AVX-512, where torch's fused kernel uses neither those
instructions nor the bfloat16 ones.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from minibert.packing import Sentences
from minibert.speed import onednn
from minibert.speed.attention import fused
from minibert.speed.distances import Distances

BUCKET_SIZES = (1, 4, 16, 64)  # in sentences. Like the widths, they are few: see shapes.py
FEWEST_TOKENS = {torch.bfloat16: 96, torch.float32: 256}  # below these, the extra steps cost more
LARGEST_AREA = 1 << 17  # B × W × W, so that a bucket's scores stay in the cache
LONGEST = 512  # past this, storing the scores costs more than the fused kernel, which stores none
CONVOLVE_FROM = 128  # the width at which a float32 convolution repays its cost to start
NARROWEST_CONVOLVED = 256  # and the hidden size, N × D, at which it does


class Bucket(NamedTuple):
    rows: slice  # of the packed tensors
    gather: Tensor  # [G × W]: for each place, which of `_head_vectors` goes there
    bias: Tensor  # [G, 1, W]: added to the scores, it hides the padding
    scatter: Tensor  # [rows × N]: for each head of each real token, its place


def where_faster(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    rows: Sentences,
    dropout: float,
    distances: Distances | None = None,
) -> Tensor:
    """An attention kernel: buckets where they win, and torch's fused kernel elsewhere."""
    tokens, heads, size = query.shape
    is_faster = (
        tokens >= FEWEST_TOKENS[query.dtype]
        and rows.lengths[0] <= LONGEST
        and onednn.suits(query.dtype)
    )
    if is_faster and query.dtype == torch.float32:
        is_too_narrow = rows.lengths[0] >= CONVOLVE_FROM and heads * size < NARROWEST_CONVOLVED
        is_faster = not (is_too_narrow or torch.is_autocast_enabled("cpu"))
    if is_faster and not (dropout or query.requires_grad):
        added = distances.square(_width(rows.lengths[0]), rows, query.dtype) if distances else None
        return attention(query, key, value, rows.lengths, added)
    return fused(query, key, value, rows, dropout, distances)


def attention(
    query: Tensor, key: Tensor, value: Tensor, lengths: list[int], added: Tensor | None = None
) -> Tensor:
    """All four tensors are [T, N, D], and the three inputs are laid out alike. Rows after the
    last sentence come out as zeros. `added`, [N or 1, W, W], goes to the scores."""
    _, heads, size = query.shape
    vectors = [_head_vectors(x) for x in (query, key, value)]
    buckets = _plan(tuple(lengths), heads, query.stride(0) // size, query.dtype)
    context = query.new_empty(query.shape)
    for bucket in buckets:
        q, k, v = (
            x.index_select(0, bucket.gather).view(len(bucket.bias), -1, size) for x in vectors
        )
        found = _attend(q, k, v, bucket.bias, added).reshape(-1, size)
        torch.index_select(found, 0, bucket.scatter, out=context[bucket.rows].view(-1, size))
    context[buckets[-1].rows.stop :] = 0
    return context


def _attend(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor, added: Tensor | None
) -> Tensor:
    """[G, W, D] each."""
    groups, width, size = query.shape
    if query.dtype == torch.float32 and width >= CONVOLVE_FROM:
        scaled = query.new_empty(width, groups, size)  # one pass both scales and transposes
        torch.mul(query.transpose(0, 1), size**-0.5, out=scaled)
        scores = onednn.grouped_linear(scaled, key, bias)  # [W, G, W]
        _add(scores.transpose(0, 1), added)
        return onednn.grouped_matmul(scores.softmax(dim=2), value).transpose(0, 1)
    scores = torch.baddbmm(bias, query, key.mT, alpha=size**-0.5)  # [G, W, W]
    _add(scores, added)
    return torch.bmm(scores.softmax(dim=2), value)


def _add(scores: Tensor, added: Tensor | None) -> None:
    if added is not None:
        width = scores.shape[1]
        scores.unflatten(0, (-1, len(added))).add_(added[:, :width, :width])


def _head_vectors(x: Tensor) -> Tensor:
    """[T, N, D] as rows of D, with no copy. If x is a third of a fused Q, K and V, the rows of the
    other two thirds lie in between, and are never picked."""
    tokens, heads, size = x.shape
    return x.as_strided(((tokens - 1) * x.stride(0) // size + heads, size), (size, 1))


@lru_cache(maxsize=2)  # every layer asks for the same plan
def _plan(lengths: tuple[int, ...], heads: int, stride: int, dtype: torch.dtype) -> list[Bucket]:
    """`stride` is the number of head vectors from one token to the next."""
    buckets, start = [], 0
    head = np.arange(heads)
    for width, members in _group(lengths):
        column = np.arange(width)
        is_real = column < members[:, None]  # [B, W]
        # Padding repeats its own sentence's first token, so that no sentence can corrupt another.
        token = (start + members.cumsum() - members)[:, None] + column * is_real  # [B, W]
        gather = token[:, None, :] * stride + head[:, None]  # [B, N, W]
        bias = np.where(is_real, 0, -np.inf).repeat(heads, axis=0)[:, None]
        sentence, position = is_real.nonzero()
        scatter = (sentence[:, None] * heads + head) * width + position[:, None]
        rows = slice(start, start := start + len(sentence))
        buckets.append(
            Bucket(rows, _flat(gather), torch.from_numpy(bias).to(dtype), _flat(scatter))
        )
    return buckets


def _flat(index: np.ndarray) -> Tensor:
    return torch.from_numpy(index.ravel())


def _width(length: int) -> int:
    return length + -length % (16 if length <= 128 else 32)


def _group(lengths: tuple[int, ...]) -> Iterator[tuple[int, np.ndarray]]:
    """The width of each bucket, and the lengths of its sentences."""
    first = 0
    while first < len(lengths):
        width, following = _width(lengths[first]), lengths[first : first + BUCKET_SIZES[-1]]
        alike = sum(_width(length) == width for length in following)
        # Up to half of a bucket may be narrower sentences, to fill it.
        most = max(min(2 * alike, len(following), LARGEST_AREA // width**2), 1)
        count = max(size for size in BUCKET_SIZES if size <= most)
        yield width, np.array(following[:count])
        first += count
