"""Copying a tree of modules."""

import copy
import operator
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from functools import partial
from itertools import chain
from types import CellType, FunctionType, MethodType
from typing import Any, TypeVar

from torch import Tensor, nn

from minibert.base.pretrained import BertPreTrainedModel
from minibert.speed.small import SmallBatches
from minibert.speed.stock import hooks_of

Module = TypeVar("Module", bound=nn.Module)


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
    if kind in (defaultdict, Counter, deque) or isinstance(value, SmallBatches):
        return copy.copy(value)
    return _rebound(value, copies)


def _rebound(value: Any, copies: dict[int, Any]) -> Any:
    """A hook or a patched method that holds a part of the tree must hold that part's copy."""
    kind = type(value)
    if id(value) in copies or kind not in (MethodType, partial, FunctionType, CellType):
        return copies.get(id(value), value)
    copies[id(value)] = value  # for now, since a function can hold itself

    def new(*parts: Any) -> tuple[Any, ...]:
        return tuple(_rebound(part, copies) for part in parts)

    def changes(*parts: Any) -> bool:
        return any(map(operator.is_not, parts, new(*parts)))

    result: Any = value
    if kind is MethodType and changes(value.__func__, value.__self__):
        result = MethodType(*new(value.__func__, value.__self__))
    elif kind is CellType and value != CellType() and changes(value.cell_contents):
        result = CellType(*new(value.cell_contents))
    elif kind is partial and changes(value.func, *value.args, *value.keywords.values()):
        keywords = {name: _rebound(x, copies) for name, x in value.keywords.items()}
        result = partial(_rebound(value.func, copies), *new(*value.args), **keywords)
    elif kind is FunctionType:
        defaults, cells = value.__defaults__ or (), value.__closure__ or ()
        if changes(*defaults, *cells):
            code, scope = value.__code__, value.__globals__
            result = FunctionType(code, scope, None, new(*defaults), new(*cells))
            result.__kwdefaults__ = value.__kwdefaults__
    copies[id(value)] = result
    return result


def private_copy(model: Module, convert: Callable[[Tensor], Tensor] = lambda x: x) -> Module:
    """A copy to run on made-up inputs. It calls no hook of the user's, and changes no state."""
    private = copy_tree(model, convert)
    for module in private.modules():
        for hooks in hooks_of(module):
            for key in [key for key, hook in hooks.items() if not _speeds_up(hook)]:
                del hooks[key]
        for name, value in (vars(module) | module._buffers).items():
            if isinstance(value, Tensor):
                setattr(module, name, value.detach().clone())
        if isinstance(module, BertPreTrainedModel):
            config = module.config = copy.copy(module.config)
            config.output_attentions = config.output_hidden_states = False
            config.return_dict = True
    return private


def _speeds_up(hook: object) -> bool:
    return getattr(hook, "__module__", None) == "minibert.speed.heads"
