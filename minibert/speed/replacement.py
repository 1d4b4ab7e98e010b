"""The base of the faster modules that stand in for plain ones."""

from functools import cache
from typing import Any

import torch
from torch import nn

from minibert.speed.stock import GLOBAL_HOOKS, hooks_of


class Replacement(nn.Module):
    """A mixin for a faster subclass of a plain module. It takes over that module's children,
    parameters and settings, so their names stay the same, and it can always run the plain code."""

    def __new__(cls, plain: nn.Module | None = None, *args: Any) -> Any:
        """The block of a relative subclasses BERT's, and keeps its own code too."""
        kinds: tuple[type, type] = cls, object if plain is None else type(plain)
        return _blank(*kinds)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A class that was made on the fly cannot be pickled by its name."""
        made_of = vars(type(self)).get("made_of")
        usual = super().__reduce_ex__(max(protocol, 2))
        return (_blank, made_of, *usual[2:]) if made_of else usual

    def __init__(self, plain: nn.Module) -> None:
        nn.Module.__init__(self)  # the plain class's constructor has already run, for `plain`
        vars(self).update(vars(plain))
        self._watched: tuple[list[Any], list[Any], list[Any]] = [], [], []

    def watch(self) -> None:
        """From now on, notice a hook or a module that is put inside this one."""
        modules = list(self.modules())
        hooks = [table for each in modules[1:] for table in hooks_of(each)]
        children = [each._modules for each in modules if each._modules]
        self._watched = [self._forward_hooks, *hooks], children, [dict(x) for x in children]

    def is_observed(self) -> bool:
        """Whether a later change, or a transform, could see the difference from the plain code."""
        if is_transforming():
            return True
        hooks, children, as_they_were = self._watched
        return any(hooks) or any(GLOBAL_HOOKS) or children != as_they_were


@cache
def _on_top_of(fast: type, plain: type) -> Any:
    if issubclass(fast, plain):
        return fast
    members = {"__module__": fast.__module__, "made_of": (fast, plain)}
    return type(f"Packed{plain.__name__}", (fast, plain), members)


def _blank(fast: type, plain: type) -> Any:
    return object.__new__(_on_top_of(fast, plain))


def is_transforming() -> bool:
    """Whether torch.compile, torch.func or the tracer is at work. They need the plain code."""
    return (
        torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    )
