"""Windows through a model: sorted by length, batched, and returned in the caller's order."""

import threading
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import Any, TypeVar

import torch

from minibert.base.pretrained import BertPreTrainedModel
from minibert.data.batches import Batch, collate, sorted_batches
from minibert.data.windows import Window
from minibert.speed.swap import optimize_sharing

T = TypeVar("T")
# Given the model, a batch and the numbers of its windows, a reader returns a result for each.
Reader = Callable[[Any, Batch, list[int]], Iterable[T]]

CPU_BATCH_TOKENS = 4096
GPU_BATCH_TOKENS = 32768
WORTH_OPTIMIZING = 1024  # tokens; a smaller first job is done before optimize() would be


class Runner:
    def __init__(self, model: BertPreTrainedModel, optimize_later: bool = False) -> None:
        """With `optimize_later`, the model is optimised once that is seen to pay."""
        self.model = model
        self._optimize_later = optimize_later
        self.on_batch: Callable[[float], object] = lambda share: None  # for a progress bar
        self._has_run = False
        self._lock = threading.Lock()

    def run(self, groups: Sequence[Sequence[Window]], read: Reader[T]) -> list[list[T]]:
        """A result for each window, grouped as they came. Windows are numbered across groups."""
        windows = [window for group in groups for window in group]
        lengths = [len(window.input_ids) for window in windows]
        total = sum(lengths)
        if not windows:
            return [[] for _ in groups]
        model = self._model_for(total)
        device = model.device
        results: dict[int, T] = {}
        with torch.inference_mode():
            for numbers in sorted_batches(
                lengths, CPU_BATCH_TOKENS if device.type == "cpu" else GPU_BATCH_TOKENS
            ):
                batch = collate([windows[number] for number in numbers], device)
                results.update(zip(numbers, read(model, batch, numbers), strict=True))
                self.on_batch(sum(lengths[number] for number in numbers) / total)
        in_order = map(results.pop, range(len(windows)))
        return [list(islice(in_order, len(group))) for group in groups]

    def _model_for(self, tokens: int) -> BertPreTrainedModel:
        with self._lock:
            if self._optimize_later and (self._has_run or tokens > WORTH_OPTIMIZING):
                self.model = optimize_sharing(self.model, "float32", share=True)
                self._optimize_later = False
            self._has_run = True
            return self.model
