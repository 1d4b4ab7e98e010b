"""optimize(): apply every step, check the result against the plain model, and undo what fails."""

import copy
from collections.abc import Callable, Container, Iterable
from functools import partial
from typing import Any

import torch
from torch import nn

from minibert.base.options import check_precision
from minibert.base.ours import is_ours
from minibert.base.pretrained import BertPreTrainedModel, Model
from minibert.errors import InputError
from minibert.model import BertModel
from minibert.speed.check import Check, as_float32, compile_problem, describe
from minibert.speed.compiling import OneSentence
from minibert.speed.frozen import Frozen
from minibert.speed.replacement import Replacement
from minibert.speed.report import Change, Optimizations, in_every_layer
from minibert.speed.steps import NothingToDo, Site, Step, Steps, Unsuitable
from minibert.speed.stock import why_not_stock
from minibert.speed.tree import copy_tree

# glibc hands large freed blocks back to the system, and every layer then pays to fault them in
# again, until it has once seen a block of this size freed. It learns from none over 32 MiB.
ALLOCATOR_HINT_BYTES = 31 << 20

Key = tuple[str, str]  # a step and a place, in all layers at once: the unit that is undone


def optimize(
    model: Model, precision: str = "float32", *, training: bool = False, compile: bool = False
) -> Model:
    """A faster model with the same call and the same answers. `model` is left as it was.

    By default it is an independent copy for inference. The precision is that of the layers' matrix
    multiplications. The embeddings, the heads and all outputs stay in float32, and so do residuals
    and LayerNorm in every precision but float16.

    With `training=True` it is a twin that shares the parameters of `model`.

    With `compile=True` it takes longer to make and needs a C++ compiler. A CPU is then faster on
    one short sentence, and a GPU adds and normalises in one kernel.

    The result's `optimizations` lists what was applied, what was not, and why.
    """
    fast = optimize_sharing(model, precision, training, compile)
    if training:
        return fast
    fast = _watching(copy_tree(fast, torch.clone))
    bert: Any = fast.base_model
    if isinstance(getattr(bert, "small_batches", None), OneSentence):
        with torch.no_grad():
            if problem := compile_problem(bert, getattr(torch, precision)):
                bert.small_batches = None
                bert.optimizations.undo("compile", problem)
    return fast


def optimize_sharing(
    model: Model, precision: str, training: bool = False, compile: bool = False
) -> Model:
    """optimize(), but the weights that it does not freeze stay shared with `model`."""
    _check_arguments(model, precision, training, compile)
    # First, or the block would come from a hole that the search left, and teach glibc nothing.
    torch.empty(ALLOCATOR_HINT_BYTES, dtype=torch.uint8, device="cpu")  # its pages stay untouched
    with (
        torch.inference_mode(False),
        torch.no_grad(),
        torch.autocast(model.device.type, enabled=False),
    ):
        every = model.checkpoint_every or model.base_model.checkpoint_every
        model = copy_tree(model, None if training else as_float32)
        model.gradient_checkpointing_disable()  # it patches the layers, which would keep them plain
        if not training:
            model.eval()
            config = copy.deepcopy(model.config)
            model.config = model.base_model.config = config
        fast, applied, skipped = _search(model, Steps(model, precision, training, compile))
    bert = fast.base_model
    if not training:  # first, so that it refuses before anything has changed
        bert._modules = {"frozen": Frozen(model.device), **bert._modules}
        fast.eval()
    elif every:
        fast.gradient_checkpointing_enable(every_n_layers=every)
    for each in (fast, bert):
        vars(each)["optimizations"] = Optimizations(precision, training, applied, skipped)
    return _watching(fast)


def _watching(fast: Model) -> Model:
    for module in fast.modules():
        if isinstance(module, Replacement):
            module.watch()
    return fast


def optimizations_of(model: BertPreTrainedModel) -> Optimizations | None:
    """None for a plain model."""
    return getattr(model.base_model, "optimizations", None)


def _check_arguments(model: Any, precision: str, training: bool, compile: bool) -> None:
    if not (isinstance(model, BertPreTrainedModel) and isinstance(model.base_model, BertModel)):
        raise InputError(
            f"optimize() takes a minibert model, not a {type(model).__name__}; "
            "optimise the one inside it, before you wrap it or add adapters"
        )
    if optimizations_of(model):
        raise InputError("this model is already optimised; pass the one that it was made from")
    check_precision(precision, model.device)
    if training and precision != "float32":
        raise InputError(f"a twin cannot be trained in {precision}; use torch.autocast around it")
    if training and compile:
        raise InputError("compile=True is for inference; leave it out for a twin")


def _search(model: Model, steps: Steps) -> tuple[Model, list[Change], list[Change]]:
    try:
        check = Check(model, steps.training, steps.takes_small_batches)
    except Exception as error:  # a user's model can raise anything
        reason = f"nothing can be checked, because the plain model raised {describe(error)}"
        return copy_tree(model), [], [Change("every step", "", reason)]
    undone: dict[Key, str] = {}

    def passing(chosen: list[Step], dtype: torch.dtype) -> Candidate:
        build = partial(Candidate, model, chosen, undone, check.covers_head)
        return _passing(build, partial(check.problem, dtype=dtype), undone)

    # Rounding could hide a small difference, so the steps that don't round are checked first.
    exact = [step for step in steps if not step.rounds]
    if steps.dtype != torch.float32:
        passing(exact, torch.float32)
    best = passing(exact + [step for step in steps if step.rounds], steps.dtype)
    return best.model, best.applied, best.skipped


def _passing(
    build: Callable[[Container[Key] | None], "Candidate"],
    problem_of: Callable[[Any], str | None],
    undone: dict[Key, str],
) -> "Candidate":
    """Build with everything. While that fails, find the first change at fault, and undo it."""
    while (candidate := build(None)).keys and (problem := problem_of(candidate.model)):
        keys = candidate.keys
        passing, failing = 0, len(keys)  # a binary search for how many of the changes pass
        while failing - passing > 1:
            middle = (passing + failing) // 2
            if earlier := problem_of(build(keys[:middle]).model):
                failing, problem = middle, earlier
            else:
                passing = middle
        undone[keys[passing]] = f"undone, because {problem}"
    return candidate


class Candidate:
    """A copy of a model with some steps applied, and the record of them."""

    def __init__(
        self,
        model: BertPreTrainedModel,
        steps: Iterable[Step],
        undone: dict[Key, str],
        with_head: bool,
        only: Container[Key] | None,
    ) -> None:
        self.undone, self.only, self.with_head = undone, only, with_head
        self.applied: list[Change] = []
        self.skipped: list[Change] = []
        self.model: Any = copy_tree(model)
        for step in steps:
            self.model = self._visit(step, self.model, Site("", ()), {})
        self.keys = list(dict.fromkeys((x.step, in_every_layer(x.module)) for x in self.applied))

    def _visit(self, step: Step, module: nn.Module, site: Site, seen: dict[Any, Any]) -> nn.Module:
        """What stands in place of `module` after the step. A shared module stays shared."""
        if module not in seen:
            for name, child in module._modules.items():
                if child is not None:
                    inner = Site(f"{site.path}.{name}".lstrip("."), (*site.ancestors, module))
                    module._modules[name] = self._visit(step, child, inner, seen)
            seen[module] = (
                self._replace(step, module, site) if _concerns(step, module, site) else module
            )
        return seen[module]

    def _replace(self, step: Step, module: nn.Module, site: Site) -> nn.Module:
        key = step.name, in_every_layer(site.path)
        if self.only is not None and key not in self.only:
            return module
        reason = self.undone.get(key) or _why_not_replaceable(module)
        if not (reason or self.with_head or self.model.base_model in (*site.ancestors, module)):
            reason = "the head cannot be checked, because it takes other arguments"
        try:
            module = module if reason else step.replace(module, site)
        except NothingToDo:
            return module
        except Exception as error:  # an edited module may lack anything
            reason = str(error) if isinstance(error, Unsuitable) else f"it raised {describe(error)}"
        (self.skipped if reason else self.applied).append(Change(step.name, site.path, reason))
        return module


def _concerns(step: Step, module: nn.Module, site: Site) -> bool:
    """A user's subclass is a concern too, so that the report can say why it was left."""
    is_of_kind = type(module) in step.kinds or (
        isinstance(module, step.kinds) and (step.takes_relatives or not is_ours(type(module)))
    )
    return is_of_kind and (step.inside is None or site.is_inside(step.inside))


def _why_not_replaceable(root: nn.Module) -> str | None:
    for path, module in root.named_modules():
        if reason := why_not_stock(module):
            return f"{path or 'it'} {reason}"
    return None
