"""What several relatives share."""

from typing import Any, ClassVar

from torch import Tensor, nn

from minibert.config import BertConfig
from minibert.model import BertEmbeddings, BertSelfAttention


class Renamed(nn.Module):
    """BERT's code goes on using its own names, while the parts are stored under the others."""

    _renamed: ClassVar[dict[str, str]] = {}  # {BERT's name: the checkpoint's}

    def __getattr__(self, name: str) -> Any:
        return super().__getattr__(self._renamed.get(name, name))

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(self._renamed.get(name, name), value)


class WithoutSegments(BertEmbeddings):
    """Word and position only. As in transformers, segment ids are accepted and not read."""

    def __init__(self, config: BertConfig) -> None:
        super().__init__(config)
        del self.token_type_embeddings
        self.token_type_embeddings = _nothing


def _nothing(token_type_ids: Tensor) -> int:
    return 0


class AttentionWithOutput(Renamed, BertSelfAttention):
    """Most relatives keep the layer that mixes the heads in here, and not in the next block."""

    def __init__(self, config: BertConfig) -> None:
        super().__init__(config)
        self.dense = nn.Linear(config.hidden_size, config.hidden_size)

    def forward(
        self, hidden_states: Tensor, attention_mask: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        context, weights = super().forward(hidden_states, attention_mask)
        return self.dense(context), weights
