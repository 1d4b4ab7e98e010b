"""Packing: how BERT avoids computing anything for padding.

A batch arrives as a rectangle. Its real tokens are laid end to end, longest sentence first:

    [CLS] hi   [SEP] [PAD] [PAD]
    [CLS] i    love  you   [SEP]    ->    [CLS] i love you [SEP] [CLS] hi [SEP]

Every step of BERT but attention treats each token alone, and never sees the difference.
"""

from functools import cached_property
from itertools import accumulate, groupby
from typing import Literal

import torch
from torch import Tensor

# The positions whose last-layer vectors the caller will read: all of them, each sentence's
# first, or those marked in a [B, S] mask.
Reads = Literal["all", "first"] | Tensor


class Packing:
    """Moves tensors between padded, [B, S, ...], and packed, [T, ...]."""

    def __init__(self, mask: Tensor, reads: Reads = "all") -> None:
        self.mask = mask  # [B, S], True at real tokens
        self.reads = reads
        # Sorted, so that sentences of one length lie together and can share an attention call.
        self._lengths, order = mask.sum(dim=1).sort(descending=True, stable=True)
        rank, column = mask[order].nonzero(as_tuple=True)
        self.index = order[rank] * mask.shape[1] + column  # [T], into the flattened rectangle

    def pack(self, padded: Tensor) -> Tensor:
        """[B, S, ...] -> [T, ...]"""
        return padded.flatten(0, 1).index_select(0, self.index)

    def unpack(self, packed: Tensor) -> Tensor:
        """[T, ...] -> [B, S, ...], with zeros at padding."""
        flat = packed.new_zeros(self.mask.numel(), *packed.shape[1:])
        return flat.index_copy_(0, self.index, packed).unflatten(0, self.mask.shape)

    @cached_property
    def lengths(self) -> list[int]:
        """The length of each sentence, in packed order. Rows with no token are left out."""
        return [length for length in self._lengths.tolist() if length]

    @cached_property
    def runs(self) -> list[tuple[int, int]]:
        """(how many sentences, their length) for each length, in packed order."""
        return [(len(list(run)), length) for length, run in groupby(self.lengths)]

    @cached_property
    def boundaries(self) -> Tensor:
        """The packed row at which each sentence starts, and then T."""
        starts = list(accumulate(self.lengths, initial=0))
        return torch.tensor(starts, dtype=torch.int32, device=self.index.device)

    @cached_property
    def shelves(self) -> tuple[Tensor, Tensor]:
        """A rectangle of R rows as wide, W, as the longest sentence, with short ones side by side.
        It lets one masked attention call serve sentences of every length.

        Returns each packed row's flat place in it, and [R, W, W]: which places share a sentence.
        """
        width = self.lengths[0]
        sentence_at: list[int] = []  # for each place; -1 is filler
        for number, length in enumerate(self.lengths):
            room = -len(sentence_at) % width  # places left in this row
            if room < length:
                sentence_at += [-1] * room
            sentence_at += [number] * length
        sentence_at += [-1] * (-len(sentence_at) % width)
        places = [place for place, number in enumerate(sentence_at) if number >= 0]
        grid = self.index.new_tensor(sentence_at).view(-1, width)
        return self.index.new_tensor(places), grid[:, :, None] == grid[:, None, :]


def first_tokens(padded: Tensor, mask: Tensor) -> Tensor:
    """[B, S, H] -> [B, H]: each row's first real token, which is [CLS] on either padding side."""
    return padded[torch.arange(len(mask), device=mask.device), mask.int().argmax(dim=1)]
