"""Cutting a smaller model out of a trained one: fewer layers, and narrower feed-forward blocks."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from minibert.base.pretrained import Model
from minibert.config import BertConfig
from minibert.data.batches import Batch
from minibert.errors import InputError
from minibert.speed.tree import private_copy

RIDGE = 1e-3  # of the units' mean variance: keeps the refit stable when the sample is small


def student_config(teacher: BertConfig, layers: int | None, units: int | None) -> BertConfig:
    """By default half the layers and a quarter of the units, for a quarter of the arithmetic."""
    sizes = {
        "num_hidden_layers": layers or max(teacher.num_hidden_layers // 2, 1),
        "intermediate_size": units or max(teacher.intermediate_size // 4, 1),
    }
    for (name, size), option in zip(sizes.items(), ("layers", "intermediate-size"), strict=True):
        if size > getattr(teacher, name):
            raise InputError(
                f"the student would be larger than its teacher, whose {name} is "
                f"{getattr(teacher, name)}; lower --{option}"
            )
    if all(size == getattr(teacher, name) for name, size in sizes.items()):
        raise InputError("the student would be as large as its teacher; lower --layers")
    config = teacher.overridden(**sizes)
    for name, values in teacher.extras.items():  # such as ModernBERT's layer_types
        if name.startswith("layer_") and isinstance(values, list):
            config.extras[name] = values[: config.num_hidden_layers]
    return config


def borders(teacher_depth: int, depth: int) -> list[int]:
    """Student layer i does the work of the teacher's layers from borders[i] to borders[i + 1]."""
    return [layer * teacher_depth // depth for layer in range(depth + 1)]


@torch.no_grad()
def cut_student(teacher: Model, config: BertConfig, sample: Iterable[Batch]) -> Model:
    """Each layer starts as the first of those that it replaces, so it gets the input it knows."""
    student = type(teacher)(config).to(teacher.device, teacher.dtype).eval()
    if getattr(teacher.base_model, "pooler", None) is None:
        student.base_model.pooler = None
    teacher = private_copy(teacher).eval()
    every = teacher.layers_in_order()
    chosen = [every[at] for at in borders(len(every), config.num_hidden_layers)[:-1]]
    layers = dict(zip(student.layers_in_order(), chosen, strict=True))
    in_layers = {x for layer in layers for x in layer.state_dict(keep_vars=True).values()}
    weights = teacher.state_dict()
    for name, tensor in student.state_dict(keep_vars=True).items():
        if tensor not in in_layers:
            tensor.copy_(weights[name])
    activations = _activations(teacher, layers.values(), sample)
    for layer, source in layers.items():
        _cut_layer(layer, source, activations[_narrowing(source)])
    return student


def _narrowing(layer: Any) -> Any:
    """The last linear layer of the feed-forward block, from I to H."""
    return layer.get_submodule(getattr(layer, "as_in_bert", ["output.dense"])[-1])


def _activations(
    teacher: Any, layers: Iterable[nn.Module], sample: Iterable[Batch]
) -> dict[nn.Module, Tensor]:
    """What each layer's feed-forward units give for the sample's tokens, [T, I]."""
    rows: dict[nn.Module, list[Tensor]] = {_narrowing(layer): [] for layer in layers}
    masks: list[Tensor] = []
    for linear in rows:
        linear.register_forward_pre_hook(lambda own, given: rows[own].append(given[0][masks[-1]]))
    for batch in sample:
        masks.append(batch["attention_mask"])
        teacher.base_model(**batch)
    return {linear: torch.cat(parts) for linear, parts in rows.items()}


def _cut_layer(layer: nn.Module, source: nn.Module, activations: Tensor) -> None:
    small, large = _narrowing(layer), _narrowing(source)
    # A unit matters as much as it varies, times how strongly it is read.
    importance = activations.std(dim=0) * large.weight.norm(dim=0)
    kept = importance.topk(small.in_features).indices.sort().values
    weights = source.state_dict()
    for name, tensor in layer.state_dict().items():
        weight = weights[name]
        for axis, size in enumerate(tensor.shape):
            if size != weight.shape[axis]:  # a gated block has two rows for each unit
                by_unit = weight.unflatten(axis, (-1, large.in_features))
                weight = by_unit.index_select(axis + 1, kept).flatten(axis, axis + 1)
        tensor.copy_(weight)

    # The kept units take over what they can of the others' work, by least squares.
    x = activations[:, kept]
    lacking = (large(activations) - small(x)).double()  # [T, H]
    centre = x.mean(dim=0).double() * (small.bias is not None)
    x = x.double() - centre
    covariance = x.T @ x
    covariance.diagonal().add_(RIDGE * covariance.diagonal().mean() + 1e-12)
    change = torch.linalg.solve(covariance, x.T @ lacking)  # [units, H]
    small.weight += change.T
    if small.bias is not None:
        small.bias += lacking.mean(dim=0) - centre @ change
