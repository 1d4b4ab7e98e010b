"""Small batches, where the time goes to Python and not to arithmetic.

Packing needs Python to read each sentence's length. A batch that keeps its padding needs Python for
nothing, so the embeddings and all the layers can become one call: a CUDA graph (graphs.py), or a
compiled function (compiling.py). Each batch is padded further, to one of a few shapes.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from minibert.base.inputs import check_inputs, real_tokens
from minibert.speed.attention import Rectangle

Shape = tuple[int, int]
Encode = Callable[[Tensor], Tensor]


def encode(bert: Any, inputs: Tensor) -> Tensor:
    """The ids, the mask and the segments, [3, B, S] -> the last hidden state, [B, S, H]."""
    ids, real, segments = inputs[0], inputs[1] != 0, inputs[2]
    with torch.autocast(inputs.device.type, enabled=False):
        embedded = bert.embeddings(ids, segments, None, None)
        hidden = bert.run_layers(embedded.flatten(0, 1), Rectangle(real)).to(embedded.dtype)
    return hidden.view(*real.shape, -1).where(real[:, :, None], 0)


class SmallBatches(ABC):
    """A recording belongs to the tensors that it was made on, so a copy starts without any."""

    def __init__(self) -> None:
        self._parameters: list[dict[str, Any]] | None = None

    @abstractmethod
    def shape_for(self, sentences: int, length: int, longest: int) -> Shape | None:
        """The shape to pad a batch to, or None to leave it to the packed path."""

    @abstractmethod
    def run(self, encode: Encode, inputs: Tensor) -> Tensor:
        """`encode(inputs)`, for inputs that are on the CPU."""

    def __call__(
        self, bert: Any, ids: Tensor | None, mask: Tensor | None, segments: Tensor | None
    ) -> Tensor | None:
        given = [x for x in (ids, mask, segments) if x is not None]
        if ids is None or not all(isinstance(x, Tensor) and x.dim() == 2 for x in given):
            return None
        sentences, length = ids.shape
        shape = self.shape_for(sentences, length, bert.config.longest_input) if sentences else None
        if shape is None or bert.training or not self._is_unchanged(bert):
            return None
        # Each look at a value on a GPU is a wait, so the checks read one copy on the CPU.
        ids, (mask, segments) = ids.cpu(), (x if x is None else x.cpu() for x in (mask, segments))
        check_inputs(bert.config, mask, ids, segments, None, None)
        inputs = np.zeros((3, *shape), np.int64)
        for target, values in zip(
            inputs[:, :sentences, :length],
            (ids, 1 if mask is None else real_tokens(mask), 0 if segments is None else segments),
            strict=True,
        ):
            np.copyto(target, values.numpy() if isinstance(values, Tensor) else values)
        hidden = self.run(partial(encode, bert), torch.from_numpy(inputs))
        return hidden[:sentences, :length].contiguous()

    def _is_unchanged(self, bert: Any) -> bool:
        """Whether the parameters are still where a recording reads them, and want no gradient."""
        if self._parameters is None:
            modules = (x for path, x in bert.named_modules() if not path.startswith("pooler"))
            tables = [each._parameters for each in modules if each._parameters]
            self._addresses = _addresses(tables)
            self._parameters = tables
        return _addresses(self._parameters) == self._addresses and None not in self._addresses


def _addresses(tables: list[dict[str, Any]]) -> list[int | None]:
    tensors = (x for table in tables for x in table.values() if x is not None)
    return [None if x.requires_grad else x.data_ptr() for x in tensors]
