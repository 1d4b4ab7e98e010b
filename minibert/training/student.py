"""The model that distillation starts from: by default the teacher, with fewer layers and units."""

from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn

from minibert.base.files import PathLike
from minibert.base.pretrained import Model
from minibert.config import BertConfig
from minibert.data.batches import Batch, collate, sorted_batches
from minibert.data.windows import Window
from minibert.errors import InputError
from minibert.family.auto import load_as
from minibert.speed.tree import private_copy
from minibert.tokenizer import AutoTokenizer
from minibert.training.objective import seeded
from minibert.training.start import Start

CUTTING_TOKENS = 8192  # that the feed-forward units are judged on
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
    if unknown := student.state_dict().keys() - weights.keys():
        raise InputError(
            f"the teacher was changed after it was built, and lacks {min(unknown)}; make the "
            "change in a subclass, or name a --student"
        )
    for name, tensor in student.state_dict(keep_vars=True).items():
        if tensor not in in_layers:
            tensor.copy_(weights[name])
    activations = _activations(teacher, layers.values(), sample)
    for layer, source in layers.items():
        _cut_layer(layer, source, activations[_narrowing(source)])
    return student


def sample_batches(windows: list[Window], device: torch.device) -> Iterator[Batch]:
    """Enough of the text for cut_student()."""
    windows = seeded().sample(windows, min(len(windows), CUTTING_TOKENS))
    lengths = [len(window.input_ids) for window in windows]
    lengths = lengths[: 1 + sum(total < CUTTING_TOKENS for total in accumulate(lengths))]
    for numbers in sorted_batches(lengths, 1024):
        yield collate([windows[number] for number in numbers], device)


def named_student(name: PathLike, teacher: Start) -> Any:
    """Any checkpoint that reads the teacher's ids. Its head is new unless it has the same one."""
    task: Any = teacher.task
    if AutoTokenizer.from_pretrained(name).get_vocab() != teacher.tokenizer.get_vocab():
        raise InputError(f"{name} has another vocabulary than the teacher; choose one with its own")
    own = task.config
    head = {"id2label": own.id2label, "problem_type": own.problem_type}
    model = load_as(task.model_class, name, **head, ignore_mismatched_sizes=True)
    model.config.extras |= {
        k: x for k, x in own.extras.items() if k.startswith(("sentence_", "sbert"))
    }
    if model.num_parameters() >= teacher.model.num_parameters():
        raise InputError(f"{name} is no smaller than its teacher; choose a smaller student")
    if hasattr(task, "pooling") and model.config.hidden_size != own.hidden_size:
        raise InputError(f"{name} cannot give vectors of {own.hidden_size}; choose one as wide")
    if model.config.longest_input < task.windower().max_length:
        raise InputError(f"{name} reads {model.config.longest_input} tokens; lower --max-length")
    return model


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
    kept = _best_units(activations, large.weight, small.in_features)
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
    lacking = (large.forward(activations) - small(x)).double()  # [T, H]; past the hook
    centre = x.mean(dim=0).double() * (small.bias is not None)
    x = x.double() - centre
    covariance = x.T @ x
    covariance.diagonal().add_(RIDGE * covariance.diagonal().mean() + 1e-12)
    change = torch.linalg.solve(covariance, x.T @ lacking)  # [units, H]
    small.weight += change.T
    if small.bias is not None:
        small.bias += lacking.mean(dim=0) - centre @ change


def _best_units(activations: Tensor, weight: Tensor, count: int) -> Tensor:
    """One at a time, the unit that explains most of the output which the chosen ones do not."""
    if count == weight.shape[1]:
        return torch.arange(count, device=weight.device)
    x = activations - activations.mean(dim=0)
    covariance = x.T @ x  # [I, I]
    ridge = RIDGE * covariance.diagonal().mean() + 1e-12
    # What is left of each unit's variance, and of its covariance with the output, [I, H].
    variance, shared = covariance.diagonal() + ridge, covariance @ weight.T
    directions, chosen = x.new_zeros(count, len(covariance)), list[int]()  # a Cholesky factor
    for step in range(count):
        gains = shared.norm(dim=1).square() / variance.clamp(min=ridge)
        gains[chosen] = -1
        chosen.append(unit := int(gains.argmax()))
        size = variance[unit].clamp(min=ridge).sqrt()
        directions[step] = (covariance[unit] - directions[:step, unit] @ directions[:step]) / size
        shared.addr_(directions[step], shared[unit] / size, alpha=-1)
        variance -= directions[step].square()
    return torch.tensor(sorted(chosen), device=weight.device)
