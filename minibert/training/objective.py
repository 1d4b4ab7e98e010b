"""What the training loop asks of a task."""

import hashlib
import random
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from minibert.data.batches import Batch, collate
from minibert.data.metrics import Metrics
from minibert.data.windows import Window
from minibert.heads import IGNORE

SAMPLE_SIZE = 1000  # training rows that are scored when there is no evaluation file


class Example(NamedTuple):
    window: Window
    targets: dict[str, Any]  # arguments of the model's call, for this row
    token_labels: list[int] | None = None  # for each position, with IGNORE where there is none

    @property
    def terms(self) -> int:
        """How many terms it adds to the mean that is the loss."""
        return (
            1
            if self.token_labels is None
            else len(self.token_labels) - self.token_labels.count(IGNORE)
        )


def to_batch(examples: Sequence[Example], device: torch.device) -> Batch:
    batch = collate([example.window for example in examples], device)
    for name in examples[0].targets:
        batch[name] = torch.tensor([example.targets[name] for example in examples], device=device)
    if examples[0].token_labels is not None:
        labels = [label for example in examples for label in example.token_labels or []]
        batch["labels"] = torch.full_like(batch["input_ids"], IGNORE)
        batch["labels"][batch["attention_mask"]] = torch.tensor(labels, device=device)
    return batch


def share(part: Sequence[Example], whole: Sequence[Example]) -> float:
    return sum(each.terms for each in part) / max(sum(each.terms for each in whole), 1)


def seeded(*keys: object) -> random.Random:
    """A generator that depends only on the keys. Resuming then needs no saved random state."""
    return random.Random(repr(keys))


class Objective(ABC):
    """A batch is a function of the seed, the epoch and its number, and of nothing before it."""

    size: int  # examples in an epoch
    scored_on: str  # "eval", or "train" if there is no evaluation file

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """Changes if the training examples do."""

    @abstractmethod
    def examples(self, seed: int, epoch: int, places: range) -> list[Example]:
        """Those at some places in this epoch's shuffled order."""

    @abstractmethod
    def evaluate(self, model: Any) -> Metrics:
        """Score the plain model, through an optimised copy."""

    def loss(self, model: nn.Module, part: list[Example], whole: list[Example]) -> Tensor:
        """Part of a batch's loss. The parts sum to the whole's, however the batch is split."""
        return model(**to_batch(part, next(model.parameters()).device)).loss * share(part, whole)


class InMemory(Objective):
    """An objective whose examples are all made before training starts."""

    def __init__(self, examples: list[Example]) -> None:
        self.all_examples, self.size = examples, len(examples)
        self._shuffled: tuple[tuple[int, int] | None, list[Example]] = None, []

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for window, *answers in self.all_examples:
            digest.update(repr((window.input_ids, window.first_length, answers)).encode())
        return digest.hexdigest()

    def examples(self, seed: int, epoch: int, places: range) -> list[Example]:
        if self._shuffled[0] != (seed, epoch):
            self._shuffled = (seed, epoch), seeded(seed, epoch).sample(self.all_examples, self.size)
        return self._shuffled[1][places.start : places.stop]
