"""What the models return, and how the optional parts of it are collected."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from torch import Tensor, nn

from minibert.config import BertConfig

Result = TypeVar("Result", bound="Output")
Layers = tuple[Tensor, ...] | None  # a tensor for each layer, if they were asked for


class Output:
    """Read by attribute, by name, or by index among the fields that are not None."""

    def keys(self) -> list[str]:
        return [name for name, value in vars(self).items() if value is not None]

    def to_tuple(self) -> tuple[Any, ...]:
        return tuple(value for value in vars(self).values() if value is not None)

    def values(self) -> tuple[Any, ...]:
        return self.to_tuple()

    def items(self) -> list[tuple[str, Any]]:
        return list(zip(self.keys(), self.values(), strict=True))

    def __getitem__(self, key: int | slice | str) -> Any:
        return dict(self.items())[key] if isinstance(key, str) else self.to_tuple()[key]

    def __contains__(self, name: str) -> bool:
        return getattr(self, name, None) is not None

    def __len__(self) -> int:
        return len(self.keys())


@dataclass
class EncoderOutput(Output):
    last_hidden_state: Tensor  # [B, S, H]
    pooler_output: Tensor | None = None  # [B, H]
    hidden_states: Layers = None  # [B, S, H] for the embeddings and after each layer
    attentions: Layers = None  # [B, N, S, S] for each layer


@dataclass
class HeadOutput(Output):
    loss: Tensor | None
    logits: Tensor
    hidden_states: Layers
    attentions: Layers


@dataclass
class PreTrainingOutput(Output):
    loss: Tensor | None
    prediction_logits: Tensor  # [B, S, vocabulary]
    seq_relationship_logits: Tensor  # [B, 2]
    hidden_states: Layers
    attentions: Layers


@dataclass
class SpanOutput(Output):
    loss: Tensor | None
    start_logits: Tensor  # [B, S]
    end_logits: Tensor  # [B, S]
    hidden_states: Layers
    attentions: Layers


class Requested:
    """What one call asks for. The config decides where the call passes None."""

    def __init__(
        self,
        config: BertConfig,
        attentions: bool | None,
        hidden_states: bool | None,
        return_dict: bool | None,
    ) -> None:
        self.attentions = config.output_attentions if attentions is None else attentions
        self.hidden_states = config.output_hidden_states if hidden_states is None else hidden_states
        self.return_dict = config.return_dict if return_dict is None else return_dict

    def form(self, output: Result) -> Result:
        """`output` itself, or a plain tuple for a caller who asked for one."""
        return output if self.return_dict else output.to_tuple()  # type: ignore[return-value]


# Hooks do the collecting so that no block, ours or a user's, needs an argument for it.


def inputs_of(modules: Iterable[nn.Module]) -> AbstractContextManager[list[Any]]:
    """Within the block, a list grows by the first argument of each call of these modules."""
    register = partial(nn.Module.register_forward_pre_hook, with_kwargs=True)
    return _recording(modules, register, lambda args, kwargs: (*args, *kwargs.values())[0])


def outputs_of(modules: Iterable[nn.Module]) -> AbstractContextManager[list[Any]]:
    """Within the block, a list grows by the result of each call of these modules."""
    return _recording(modules, nn.Module.register_forward_hook, lambda args, output: output)


@contextmanager
def _recording(
    modules: Iterable[nn.Module], register: Callable[..., Any], pick: Callable[..., Any]
) -> Iterator[list[Any]]:
    kept: list[Any] = []

    def record(thread: int, module: nn.Module, *call: Any) -> None:
        if thread == threading.get_ident():  # other threads may be running the same model
            kept.append(pick(*call))

    distinct = dict.fromkeys(modules)  # a shared layer gets one hook
    hooks = [register(module, partial(record, threading.get_ident())) for module in distinct]
    try:
        yield kept
    finally:
        for hook in hooks:
            hook.remove()
