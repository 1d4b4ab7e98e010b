"""What the models return, and how the optional parts of it are collected."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from torch import Tensor, nn

from minibert.config import BertConfig
from minibert.errors import InputError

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

    @contextmanager
    def recording(self, encoder: Any) -> Iterator[tuple[list[Tensor], list[Tensor]]]:
        """Two lists that grow within the block: what each layer is given, and the attention
        weights. Hooks fill them, so that no block, ours or a user's, needs an argument for it."""
        inputs: list[Tensor] = []
        weights: list[Tensor] = []
        if not (self.hidden_states or self.attentions):
            yield inputs, weights
            return
        modules, thread = dict(encoder.named_modules()), threading.get_ident()
        if any(each._compiled_call_impl or hasattr(each, "_orig_mod") for each in modules.values()):
            raise InputError(
                "a block that is compiled on its own ignores hooks, so it gives no hidden states "
                "or attentions; compile the whole model instead"
            )

        def keep_input(module: nn.Module, args: Any, kwargs: Any) -> None:
            if thread == threading.get_ident():  # other threads may be running the same model
                inputs.append((*args, *kwargs.values())[0])

        def keep_weights(module: nn.Module, args: Any, output: Any) -> None:
            if thread == threading.get_ident():
                weights.append(output[1])

        with ExitStack() as hooks:
            for layer in set(encoder.layer) if self.hidden_states else ():  # some may be shared
                hooks.enter_context(layer.register_forward_pre_hook(keep_input, with_kwargs=True))
            for name, module in modules.items():
                if self.attentions and name.endswith("attention.self"):
                    hooks.enter_context(module.register_forward_hook(keep_weights))
            yield inputs, weights
