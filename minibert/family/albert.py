"""ALBERT (Lan et al. 2020) has a ninth of BERT's parameters, but does as much arithmetic.

One layer is run twelve times. And a word on its own holds less than a word in context, so the
embeddings have only E = 128 columns, which a linear layer widens to H. Its tokenizer is Unigram.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from minibert import heads
from minibert.base.outputs import EncoderOutput
from minibert.base.pretrained import BertPreTrainedModel
from minibert.config import BertConfig
from minibert.family.blocks import AttentionWithOutput
from minibert.model import (
    BertEmbeddings,
    BertEncoder,
    BertLayer,
    BertModel,
    activation,
    first_token,
)


@dataclass(init=False)
class AlbertConfig(BertConfig):
    """As in transformers, the defaults are albert-xxlarge."""

    model_type = "albert"
    _renamed = {"classifier_dropout": "classifier_dropout_prob"}
    _fixed = BertConfig._fixed | {"num_hidden_groups": 1, "inner_group_num": 1}
    vocab_size: int = 30000
    embedding_size: int = 128
    hidden_size: int = 4096
    num_attention_heads: int = 64
    intermediate_size: int = 16384
    hidden_act: str = "gelu_new"
    hidden_dropout_prob: float = 0.0
    attention_probs_dropout_prob: float = 0.0
    classifier_dropout: float = 0.1


class AlbertLayer(BertLayer):
    as_in_bert = ("attention.dense", "attention.LayerNorm", "ffn_output")

    def __init__(self, config: AlbertConfig) -> None:
        nn.Module.__init__(self)
        size, wide = config.hidden_size, config.intermediate_size
        self.attention: Any = AttentionWithOutput(config)
        self.attention.LayerNorm = nn.LayerNorm(size, config.layer_norm_eps)
        self.dropout = nn.Dropout(config.hidden_dropout_prob)
        self.ffn, self.activation = nn.Linear(size, wide), activation(config.hidden_act)
        self.ffn_output = nn.Linear(wide, size)
        self.full_layer_layer_norm = nn.LayerNorm(size, config.layer_norm_eps)

    def forward(self, hidden_states: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        found, _ = self.attention(hidden_states, attention_mask)
        middle = self.attention.LayerNorm(hidden_states + self.dropout(found))
        return self.full_layer_layer_norm(
            middle + self.ffn_output(self.activation(self.ffn(middle)))
        )


class AlbertEncoder(BertEncoder):
    def __init__(self, config: AlbertConfig) -> None:
        nn.Module.__init__(self)
        self.depth = config.num_hidden_layers
        self.embedding_hidden_mapping_in = nn.Linear(config.embedding_size, config.hidden_size)
        group = nn.ModuleDict({"albert_layers": nn.ModuleList([AlbertLayer(config)])})
        self.albert_layer_groups = nn.ModuleList([group])

    @property
    def layer(self: Any) -> list[AlbertLayer]:
        return [self.albert_layer_groups[0].albert_layers[0]] * self.depth

    def forward(self, hidden_states: Tensor, attention_mask: Tensor | None = None) -> EncoderOutput:
        return super().forward(self.embedding_hidden_mapping_in(hidden_states), attention_mask)


class AlbertPooler(nn.Linear):
    def forward(self, input: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        return super().forward(first_token(input, attention_mask)).tanh()


class AlbertModel(BertModel):
    config_class, base_model_prefix = AlbertConfig, "albert"

    def __init__(self, config: AlbertConfig, add_pooling_layer: bool = True) -> None:
        BertPreTrainedModel.__init__(self, config)
        narrow = config.overridden(hidden_size=config.embedding_size, num_attention_heads=1)
        self.embeddings, self.encoder = BertEmbeddings(narrow), AlbertEncoder(config)
        size = config.hidden_size
        self.pooler = AlbertPooler(size, size) if add_pooling_layer else None
        self.post_init()


class AlbertPreTrainedModel(BertPreTrainedModel):
    config_class, base_model_prefix, body_class = AlbertConfig, "albert", AlbertModel


class AlbertMLMHead(nn.Module):
    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self.dense = nn.Linear(config.hidden_size, config.embedding_size)  # back from H to E
        self.activation = activation(config.hidden_act)
        self.LayerNorm = nn.LayerNorm(config.embedding_size, config.layer_norm_eps)
        self.decoder = nn.Linear(config.embedding_size, config.vocab_size)
        self.bias = nn.Parameter(torch.zeros(config.vocab_size))

    def forward(self, hidden: Tensor) -> Tensor:
        return self.decoder(self.LayerNorm(self.activation(self.dense(hidden))))


class AlbertForMaskedLM(AlbertPreTrainedModel, heads.BertForMaskedLM):
    decoder_path, shared_bias = "predictions.decoder", "predictions.bias"

    def add_head(self, config: BertConfig) -> None:
        self.predictions = AlbertMLMHead(config)

    def logits_for(self, hidden: Tensor) -> Tensor:
        return self.predictions(hidden)


class AlbertForSequenceClassification(
    AlbertPreTrainedModel, heads.BertForSequenceClassification
): ...


class AlbertForTokenClassification(AlbertPreTrainedModel, heads.BertForTokenClassification): ...


class AlbertForQuestionAnswering(AlbertPreTrainedModel, heads.BertForQuestionAnswering): ...
