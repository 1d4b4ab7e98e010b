"""What the training loop asks of a task."""

import hashlib
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from minibert.data.batches import Batch, collate
from minibert.data.metrics import Metrics
from minibert.data.windows import Window
from minibert.heads import IGNORE
from minibert.training.distributed import ProcessGroup

SAMPLE_SIZE = 1000  # training rows that are scored when there is no evaluation file
CPU = torch.device("cpu")

Forward = Callable[..., Any]  # the model's call, on its device and in the recipe's precision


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


def to_batch(examples: Sequence[Example], device: torch.device = CPU) -> Batch:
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


def hashed(items: Iterable[object]) -> str:
    digest = hashlib.sha256()
    for item in items:
        digest.update(repr(item).encode())
    return digest.hexdigest()


class Objective(ABC):
    """A batch is a function of the seed, the epoch and its number, and of nothing before it."""

    size: int  # examples in an epoch
    scored_on: str  # "eval", or "train" if there is no evaluation file
    main_metric = "loss"  # by which the best epoch is chosen, unless the user names another
    metric_names: Sequence[str] = ()

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """Changes if the training examples do."""

    def scored_fingerprint(self) -> str:
        """Changes if the rows that `evaluate` scores do."""
        raise NotImplementedError

    def facts(self) -> dict[str, Any]:
        """What must be the same when a run is resumed."""
        return {"data": self.fingerprint}

    @abstractmethod
    def examples(self, seed: int, epoch: int, places: range) -> list[Any]:
        """Those at some places in this epoch's shuffled order."""

    @abstractmethod
    def evaluate(self, model: Any) -> Metrics:
        """Score the plain model, through an optimised copy."""

    def loss(self, forward: Forward, part: list[Any], whole: list[Any]) -> Tensor:
        """Part of a batch's loss. The parts sum to the whole's, however the batch is split."""
        return forward(**to_batch(part))["loss"] * share(part, whole)

    def losses(
        self, forward: Forward, parts: list[range], whole: list[Any], group: ProcessGroup
    ) -> Iterator[Tensor]:
        """The loss of each of this process's parts. The loop runs backward between them."""
        for part in parts:
            yield self.loss(forward, [whole[at] for at in part], whole)


class InMemory(Objective):
    """An objective whose examples are all made before training starts."""

    def __init__(self, examples: list[Any]) -> None:
        self.all_examples, self.size = examples, len(examples)
        self._shuffled: tuple[tuple[int, int] | None, list[Any]] = None, []

    @cached_property
    def fingerprint(self) -> str:
        return hashed(map(self.essence, self.all_examples))

    def essence(self, example: Any) -> object:
        """What is hashed of an example. Saved runs hold that hash, so it must not change."""
        window, *answers = example
        return window.input_ids, window.first_length, answers

    def examples(self, seed: int, epoch: int, places: range) -> list[Any]:
        if self._shuffled[0] != (seed, epoch):
            self._shuffled = (seed, epoch), self.in_order(seeded(seed, epoch))
        return self._shuffled[1][places.start : places.stop]

    def in_order(self, rng: random.Random) -> list[Any]:
        return rng.sample(self.all_examples, self.size)
