"""Building a model without paying for the random weights that a checkpoint will replace."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, UntypedStorage, nn
from torch.overrides import TorchFunctionMode

FILLS = {"normal_", "uniform_", "kaiming_uniform_", "constant_", "fill_", "zero_"}
READ_NO_VALUES = {"__get__", "__set__", "size", "dim", "numel", "requires_grad_"}


class DeferredInitialization(TorchFunctionMode):
    """Within it, filling a parameter is put off until its values are read, or until `finish()`.

    A fill is kept only as long as the memory that it would write. So a parameter that is given
    other data in the meantime is never filled, and the others end up as their constructor meant.
    """

    def __init__(self) -> None:
        super().__init__()
        self.pending: WeakKeyDictionary[UntypedStorage, list[Callable[[UntypedStorage], Any]]]
        self.pending = WeakKeyDictionary()

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name in READ_NO_VALUES or (name == "__getitem__" and type(args[1]) is int):  # a view
            return func(*args, **kwargs)
        tensors = list(_tensors((*args, *kwargs.values())))
        if name in FILLS and len(tensors) == 1:
            target, storage = tensors[0], tensors[0].untyped_storage()
            if isinstance(target, nn.Parameter) or storage in self.pending:
                if target.nbytes == storage.nbytes():  # it overwrites every earlier fill
                    self.pending.pop(storage, None)
                place = target.storage_offset(), target.shape, target.stride()
                options = {key: x for key, x in kwargs.items() if x is not target}
                fill = partial(_fill, func, args[1:], options, target.dtype, place)
                self.pending.setdefault(storage, []).append(fill)
                return target
        for tensor in tensors:
            self._run(tensor.untyped_storage())
        return func(*args, **kwargs)

    def finish(self) -> None:
        for storage in list(self.pending):
            self._run(storage)

    def _run(self, storage: UntypedStorage) -> None:
        for fill in self.pending.pop(storage, []):
            fill(storage)


def _tensors(x: Any) -> Iterator[Tensor]:
    if type(x) in (list, tuple):
        for each in x:
            yield from _tensors(each)
    elif type(x) in (Tensor, nn.Parameter) and x.layout == torch.strided:  # it has a storage
        yield x


def _fill(
    func: Any, args: Any, options: Any, dtype: torch.dtype, place: Any, storage: UntypedStorage
) -> None:
    func(torch.empty(0, dtype=dtype, device=storage.device).set_(storage, *place), *args, **options)
