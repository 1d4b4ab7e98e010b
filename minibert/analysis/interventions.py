"""Changing what the model computes, within a `with` block."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager

import torch
from torch import Tensor

from minibert.analysis.activations import Hook, hooked, matching_names
from minibert.base.pretrained import BertPreTrainedModel
from minibert.errors import InputError


def intervene(
    model: BertPreTrainedModel, changes: Mapping[str, Hook | Tensor]
) -> AbstractContextManager[None]:
    """Replace each named activation with a function of it, or with a tensor from another run."""

    def as_hook(change: Hook | Tensor) -> Hook:
        return (lambda _: change) if isinstance(change, Tensor) else change

    return hooked(
        model,
        [
            (name, as_hook(change))
            for pattern, change in changes.items()
            for name in matching_names(model, [pattern])
        ],
    )


def mask_heads(
    model: BertPreTrainedModel, heads: Mapping[int, Iterable[int]]
) -> AbstractContextManager[None]:
    """Silence attention heads, given as {layer: [head, ...]}. Both count from 0."""
    count = model.config.num_attention_heads

    def silence(numbers: list[int]) -> Hook:
        if not all(0 <= number < count for number in numbers):
            raise InputError(f"heads run from 0 to {count - 1}, but got {numbers}")
        index = torch.tensor(numbers, dtype=torch.long)
        return lambda outputs: outputs.index_fill(2, index.to(outputs.device), 0)  # [B, S, N, D]

    return intervene(
        model, {f"layers.{layer}.heads": silence(list(numbers)) for layer, numbers in heads.items()}
    )
