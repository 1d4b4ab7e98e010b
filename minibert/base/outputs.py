"""What the models return."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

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
    pooler_output: Tensor | None  # [B, H]
    hidden_states: Layers  # [B, S, H] for the embeddings and after each layer
    attentions: Layers  # [B, N, S, S] for each layer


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
