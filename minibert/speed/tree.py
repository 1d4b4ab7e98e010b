"""Copying a tree of modules, and telling which of them are stock and untouched."""

import copy
from collections import OrderedDict
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import chain
from types import MethodType
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from minibert.base.loading import SkipInitialization
from minibert.base.pretrained import BertPreTrainedModel
from minibert.speed.graphs import GraphCache

Module = TypeVar("Module", bound=nn.Module)

# torch's modules that treat each token alone, or only hold others.
TOKENWISE = {
    *(nn.Linear, nn.Embedding, nn.LayerNorm, nn.RMSNorm, nn.Dropout, nn.Identity, nn.Softmax),
    *(nn.GELU, nn.ReLU, nn.SiLU, nn.Tanh, nn.ModuleList, nn.Sequential),
}
HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


class Replacement(nn.Module):
    """A mixin for a faster subclass of a plain module. It takes over that module's children,
    parameters and settings, so their names stay the same, and it can always run the plain code."""

    def __init__(self, plain: nn.Module, *arguments: Any) -> None:
        """`arguments` are for the plain class's constructor."""
        with torch.device("meta"), SkipInitialization():
            super().__init__(*arguments)
        vars(self).update(vars(plain))

    def is_observed(self) -> bool:
        """Whether a hook that was added later, or a transform, could see the difference."""
        return is_transforming() or bool(self._forward_hooks) or any(self._inner_hooks)

    @cached_property
    def _inner_hooks(self) -> list[dict[int, Any]]:
        return [hooks for each in self.modules() if each is not self for hooks in hooks_of(each)]


def is_transforming() -> bool:
    """Whether torch.compile, torch.func or the tracer is at work. They need the plain code."""
    return (
        torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    )


def hooks_of(module: nn.Module) -> Iterator[dict[int, Any]]:
    return (getattr(module, name) for name in HOOKS)


def is_ours(thing: object) -> bool:
    return str(getattr(thing, "__module__", "")).startswith("minibert.")


def why_not_stock(module: nn.Module) -> str | None:
    """How a user has changed this module. An edit to the source is not seen here."""
    kind = type(module)
    if not (kind in TOKENWISE or is_ours(kind)):
        return f"is of an unknown class, {kind.__module__}.{kind.__name__}"
    if any(hooks_of(module)) or any(getattr(nn.modules.module, f"_global{x}") for x in HOOKS):
        return "has a hook"
    for name, value in vars(module).items():
        if callable(value) and callable(getattr(kind, name, None)):
            return f"has its own {name}"
    if any(type(each) is not nn.Parameter for each in module.parameters(recurse=False)):
        return "has weights of a tensor subclass"
    return None


def copy_tree(root: Module, convert: Callable[[Tensor], Tensor] | None = None) -> Module:
    """New modules, which hold `convert(x)` for each parameter and buffer, or share the old ones.

    Unlike `copy.deepcopy`, it copies nothing outside the tree, such as the object that a hook
    records into.
    """
    modules = list(root.modules())
    copies: dict[int, Any] = {id(each): object.__new__(type(each)) for each in modules}
    if convert is None:  # the tables themselves are shared, so that an assignment reaches both
        copies |= {id(x): x for each in modules for x in (each._parameters, each._buffers)}
    else:
        for old in chain(root.parameters(), root.buffers()):
            new = convert(old.detach())
            copies[id(old)] = nn.Parameter(new, False) if isinstance(old, nn.Parameter) else new
    for each in modules:
        state = {name: _copied(value, copies) for name, value in vars(each).items()}
        state.pop("_compiled_call_impl", None)  # from Module.compile(): it calls the original
        vars(copies[id(each)]).update(state)
    return copies[id(root)]


def _copied(value: Any, copies: dict[int, Any]) -> Any:
    """An attribute of a module, pointing at the copies wherever it pointed into the tree."""
    if id(value) in copies:
        return copies[id(value)]
    kind = type(value)
    if kind in (dict, OrderedDict):
        return kind({key: _copied(x, copies) for key, x in value.items()}) if value else kind()
    if kind in (list, tuple, set):
        return kind(_copied(x, copies) for x in value)
    if kind is MethodType:
        return MethodType(value.__func__, copies.get(id(value.__self__), value.__self__))
    return copy.copy(value) if kind is GraphCache else value


def private_copy(model: Module, convert: Callable[[Tensor], Tensor] = lambda x: x) -> Module:
    """A copy to run on made-up inputs. It calls no hook of the user's, and changes no buffer."""
    private = copy_tree(model, convert)
    for module in private.modules():
        for hooks in hooks_of(module):
            for key in [key for key, hook in hooks.items() if not _speeds_up(hook)]:
                del hooks[key]
        for name, buffer in module.named_buffers(recurse=False):
            setattr(module, name, buffer.clone())
        if isinstance(module, BertPreTrainedModel):
            config = module.config = copy.copy(module.config)
            config.output_attentions = config.output_hidden_states = False
            config.return_dict = True
    return private


def _speeds_up(hook: object) -> bool:
    return getattr(hook, "__module__", None) == "minibert.speed.heads"
