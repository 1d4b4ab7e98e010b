"""BertConfig: the sizes and settings of a BERT, as in a checkpoint's config.json."""

from dataclasses import dataclass

from minibert.base.settings import PreTrainedConfig, check_choice, check_range
from minibert.errors import InputError

ACTIVATIONS = ("gelu", "gelu_new", "gelu_pytorch_tanh", "relu", "silu", "swish")
# Far above any published BERT, and checked before any memory is allocated.
LARGEST = {
    "vocab_size": 10_000_000,
    "hidden_size": 65_536,
    "num_hidden_layers": 1_000,
    "num_attention_heads": 1_024,
    "intermediate_size": 262_144,
    "max_position_embeddings": 1_000_000,
    "type_vocab_size": 65_536,
}
MOST_PARAMETERS = 5_000_000_000


@dataclass(init=False)
class BertConfig(PreTrainedConfig):
    """The defaults are bert-base. The base class adds the labels, and any field of your own."""

    model_type = "bert"

    vocab_size: int = 30522
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    hidden_act: str = "gelu"
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    max_position_embeddings: int = 512
    type_vocab_size: int = 2
    initializer_range: float = 0.02
    layer_norm_eps: float = 1e-12
    pad_token_id: int | None = 0
    tie_word_embeddings: bool = True
    classifier_dropout: float | None = None  # None for hidden_dropout_prob

    @property
    def head_size(self) -> int:
        return self.hidden_size // self.num_attention_heads

    @property
    def longest_input(self) -> int:
        return self.max_position_embeddings

    def check(self) -> None:
        super().check()
        for name, largest in LARGEST.items():
            check_range(name, getattr(self, name), int, 1, largest)
        for name in (
            "hidden_dropout_prob",
            "attention_probs_dropout_prob",
            "layer_norm_eps",
            "initializer_range",
        ):
            check_range(name, getattr(self, name))
        check_range("classifier_dropout", self.classifier_dropout or 0)
        check_range("pad_token_id", self.pad_token_id or 0, int, 0, self.vocab_size - 1)
        check_choice("hidden_act", self.hidden_act, ACTIVATIONS)
        if self.hidden_size % self.num_attention_heads:
            raise InputError(
                f"hidden_size {self.hidden_size} must be a multiple of num_attention_heads "
                f"{self.num_attention_heads}"
            )
        rows = self.vocab_size + self.max_position_embeddings + self.type_vocab_size
        rows += self.num_hidden_layers * (4 * self.hidden_size + 2 * self.intermediate_size)
        parameters = (rows + self.num_labels) * self.hidden_size
        check_range("the number of parameters", parameters, int, 1, MOST_PARAMETERS)
