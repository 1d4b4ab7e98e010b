"""Windows through a model: sorted by length, batched, and returned in the caller's order."""

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import torch

from minibert.base.pretrained import BertPreTrainedModel
from minibert.data.batches import Batch, collate, sorted_batches
from minibert.data.windows import Window
from minibert.errors import CheckpointError, InputError
from minibert.speed.search import optimizations_of, optimize_sharing

T = TypeVar("T")
# Given the model's call, a batch and the numbers of its windows, a reader gives each a result.
Reader = Callable[[Any, Batch, list[int]], Iterable[T]]

CPU_BATCH_TOKENS = 4096
GPU_BATCH_TOKENS = 32768
WORTH_OPTIMIZING = 1024  # tokens, padding included: a smaller job is done before optimize() is
PLAIN_OUTPUTS: dict[str, Any] = {
    "output_attentions": False,
    "output_hidden_states": False,
    "return_dict": True,
}

_OPTIMIZING = threading.Lock()
_SWITCHING_MODE = threading.RLock()


class Runner:
    def __init__(self, model: BertPreTrainedModel) -> None:
        self.model = model
        self.on_batch: Callable[[float], object] | None = None  # for a progress bar
        self._optimize_later = False
        self._has_run = False

    def optimize(self, precision: str) -> None:
        """For a model that nobody else holds. In float32 the answers are the same either way, so
        this waits for a large job or a second one."""
        if precision == "float32":
            self._optimize_later = True
        else:
            self.model = optimize_sharing(self.model, precision)

    def run(self, groups: Sequence[Sequence[Window]], read: Reader[T]) -> list[list[T]]:
        """A result for each window, grouped as they came. Windows are numbered across groups."""
        windows = [window for group in groups for window in group]
        lengths = [len(window.input_ids) for window in windows]
        total = sum(lengths)
        if not windows:
            return [[] for _ in groups]
        model = self.settled_model() if self._is_worth_optimizing(lengths) else self.model
        device = model.device
        overrides = plain_outputs(model)
        call = partial(_finite_output, model)
        results: dict[int, T] = {}
        with _answering(model):
            for numbers in sorted_batches(
                lengths, CPU_BATCH_TOKENS if device.type == "cpu" else GPU_BATCH_TOKENS
            ):
                batch = collate([windows[number] for number in numbers], device) | overrides
                results.update(zip(numbers, read(call, batch, numbers), strict=True))
                if self.on_batch is not None:
                    self.on_batch(sum(lengths[number] for number in numbers) / total)
        in_order = map(results.pop, range(len(windows)))
        return [list(islice(in_order, len(group))) for group in groups]

    def settled_model(self) -> BertPreTrainedModel:
        """The model that runs from now on."""
        if self._optimize_later:
            with _OPTIMIZING:
                if self._optimize_later:
                    self.model = optimize_sharing(self.model, "float32")
                    self._optimize_later = False
        return self.model

    def _is_worth_optimizing(self, lengths: list[int]) -> bool:
        has_run, self._has_run = self._has_run, True
        return has_run or len(lengths) * max(lengths) > WORTH_OPTIMIZING


def plain_outputs(model: BertPreTrainedModel) -> dict[str, Any]:
    """The arguments that undo a config which asks for other outputs than the usual."""
    return {name: x for name, x in PLAIN_OUTPUTS.items() if getattr(model.config, name) != x}


def by_name(output: Any) -> Any:
    if not isinstance(output, Mapping):
        raise InputError(
            f"the model returns a {type(output).__name__}; return a dict, with the names that the "
            "stock head uses, such as loss and logits"
        )
    return output


def _finite_output(model: BertPreTrainedModel, **inputs: Any) -> Any:
    """With NaN for scores, the first label would win and look like an answer."""
    output = by_name(model(**inputs))
    for values in filter(torch.is_tensor, output.values()):
        if values.numel() and not all(map(math.isfinite, values.aminmax())):
            raise CheckpointError(
                "the model's output is not finite; its weights hold NaN or infinity, so download "
                "or train it again, or it overflowed, so use float32"
            )
    return output


@contextmanager
def _answering(model: BertPreTrainedModel) -> Iterator[None]:
    """No gradients and no dropout. A model that is being trained then goes on as it was."""
    report = optimizations_of(model)
    if report and not (report.training or model.training):
        with torch.inference_mode():  # faster, but a tensor that a block caches can never train
            yield
        return
    with _SWITCHING_MODE:  # or one thread could switch dropout back on under another
        if in_training := [module for module in model.modules() if module.training]:
            model.eval()
            try:
                with torch.no_grad():
                    yield
            finally:
                for module in in_training:
                    module.training = True
            return
    with torch.no_grad():
        yield
