"""What a relative's attention does with the distance between a query and a key."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from minibert.packing import Sentences


class Distances(NamedTuple):
    bias: Callable[[Tensor], Tensor] | None  # distances, [Q, K] -> added to the scores, [N, Q, K]
    window: int | None  # the farthest that a token may look

    @classmethod
    def of(cls, attention: Any) -> "Distances | None":
        softmax = attention._modules["softmax"]
        bias, window = vars(softmax).get("distance_bias"), vars(attention).get("window")
        return None if bias is None and window is None else cls(bias, window)

    def square(self, width: int, rows: Sentences, dtype: torch.dtype) -> Tensor | None:
        """[N or 1, width, width], to add to the scores. None if it would be all zeros."""
        if self.bias is None and self.window is not None and width <= self.window + 1:
            return None
        return rows.remember((self, width, dtype), lambda: self.added(width, rows.device, dtype))

    def added(self, width: int, device: torch.device, dtype: torch.dtype) -> Tensor:
        places = torch.arange(width, device=device)
        distances = places - places[:, None]
        added = self.bias(distances) if self.bias else distances.new_zeros(1, width, width)
        added = added.to(dtype, memory_format=torch.contiguous_format)
        if self.window is None:
            return added
        return added.masked_fill(distances.abs() > self.window, torch.finfo(dtype).min)
