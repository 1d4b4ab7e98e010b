"""Making the mistakes on some classes count for more."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from itertools import chain
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from minibert.base.terminal import table
from minibert.errors import InputError
from minibert.heads import IGNORE
from minibert.training.objective import Example, Forward, share, to_batch
from minibert.training.objectives.supervised import Supervised

ClassWeights = Mapping[str, float] | Mapping[int, float] | str | None  # the string is "balanced"


class WithClasses(Supervised):
    """An objective whose classes can be weighted."""

    main_metric = "f1"
    weights: Tensor | None = None

    @property
    def labels(self) -> list[str]:
        return list(self.task.config.id2label.values())

    @abstractmethod
    def names_of(self, index: int) -> list[str]:
        """What a user may call one of the labels."""

    def weight_classes(self, wanted: ClassWeights) -> None:
        size, rows = len(self.labels), None
        targets = [x.token_labels or [x.targets["labels"]] for x in self.all_examples]
        labels = torch.tensor(list(chain(*targets)))
        if labels.is_floating_point():
            counts, rows = labels.sum(dim=0), len(labels)
        else:
            counts = labels[labels != IGNORE].bincount(minlength=size)
        self.weights = weights_of(wanted, list(map(self.names_of, range(size))), counts, rows)

    def describe(self) -> str:
        if self.weights is None:
            return super().describe()
        weights = zip(self.labels, (f"{x:.3g}" for x in self.weights.tolist()), strict=True)
        return f"{super().describe()}\nclass weights\n{table(weights, '    ')}"

    def facts(self) -> dict[str, Any]:
        weights = None if self.weights is None else self.weights.tolist()
        return super().facts() | {"class_weights": weights}

    def loss(self, forward: Forward, part: list[Example], whole: list[Example]) -> Tensor:
        output = forward(**(batch := to_batch(part)))
        if self.weights is not None:
            weight_gradient(output["logits"], batch["labels"], self.weights)
        return output["loss"] * share(part, whole)


def weights_of(
    wanted: ClassWeights, names: Sequence[Sequence[str]], counts: Tensor, rows: int | None = None
) -> Tensor:
    """A weight for each label, given the names that it goes by and how often it occurs.

    With `rows`, labels are independent, and each weighs the rows that have it against the rest.
    """
    if isinstance(wanted, str) and wanted == "balanced":
        even = counts.sum() / counts.count_nonzero() if rows is None else rows - counts
        return torch.where((counts > 0) & (even > 0), even / counts, 1.0)
    if not isinstance(wanted, Mapping):
        raise InputError(f'class_weights is {wanted!r}; give "balanced", or a dict by label')
    weights = torch.ones(len(names))
    for label, weight in wanted.items():
        places = [
            at for at, own in enumerate(names) if str(label).casefold() in map(str.casefold, own)
        ]
        if not places:
            known = ", ".join(dict.fromkeys(own[0] for own in names))
            raise InputError(f"there is no class {label!r} to weight; the classes are {known}")
        if not (isinstance(weight, Real) and 0 <= float(weight) < torch.inf):
            raise InputError(f"the weight of {label!r} is {weight!r}; give a number from 0")
        weights[places] = float(weight)
    if not weights.any():
        raise InputError("every class has a weight of 0; raise one")
    return weights


def weight_gradient(logits: Tensor, labels: Tensor, weights: Tensor) -> None:
    """Scale the gradient of each row, or token, by the weight of its class.

    That is the gradient of the weighted loss, and it serves any loss that a subclass computes.
    """
    if labels.is_floating_point():  # [B, L] of zeros and ones
        scale = torch.where(labels > 0, weights, 1.0)
    else:  # an ignored position has no gradient to scale
        scale = weights[labels.clamp(min=0)][..., None]
    logits.register_hook(lambda gradient: gradient * scale.to(gradient))
