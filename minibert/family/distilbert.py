"""DistilBERT (Sanh et al. 2019) is BERT with every second layer, trained to imitate the whole one.

Halving the depth saves more time than narrowing would. There was no next-sentence task, so it has
no segments and no pooler. The rest of this file is BERT under other names.
"""

from dataclasses import dataclass

from torch import Tensor, nn

from minibert import heads
from minibert.base.outputs import EncoderOutput
from minibert.base.pretrained import BertPreTrainedModel
from minibert.config import BertConfig
from minibert.family.blocks import AttentionWithOutput, Renamed, WithoutSegments
from minibert.model import BertEncoder, BertLayer, BertModel, activation, first_token


@dataclass(init=False)
class DistilBertConfig(BertConfig):
    model_type = "distilbert"
    _renamed = {
        **{"hidden_size": "dim", "intermediate_size": "hidden_dim", "hidden_act": "activation"},
        **{"num_hidden_layers": "n_layers", "num_attention_heads": "n_heads"},
        **{"hidden_dropout_prob": "dropout", "attention_probs_dropout_prob": "attention_dropout"},
    }
    num_hidden_layers: int = 6
    seq_classif_dropout: float = 0.2
    qa_dropout: float = 0.1


class DistilBertAttention(AttentionWithOutput):
    _renamed = {"query": "q_lin", "key": "k_lin", "value": "v_lin", "dense": "out_lin"}


class DistilBertLayer(BertLayer):
    as_in_bert = ("attention.out_lin", "sa_layer_norm", "ffn.lin2")

    def __init__(self, config: BertConfig) -> None:
        nn.Module.__init__(self)
        size, wide = config.hidden_size, config.intermediate_size
        self.attention = DistilBertAttention(config)
        self.sa_layer_norm = nn.LayerNorm(size, config.layer_norm_eps)
        self.ffn = nn.Sequential()
        self.ffn.lin1, self.ffn.activation = nn.Linear(size, wide), activation(config.hidden_act)
        self.ffn.lin2, self.ffn.dropout = nn.Linear(wide, size), nn.Dropout(config.dropout)
        self.output_layer_norm = nn.LayerNorm(size, config.layer_norm_eps)

    def forward(self, hidden_states: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        found, _ = self.attention(hidden_states, attention_mask)
        middle = self.sa_layer_norm(hidden_states + found)
        return self.output_layer_norm(middle + self.ffn(middle))


class DistilBertModel(Renamed, BertModel):
    config_class, base_model_prefix = DistilBertConfig, "distilbert"
    _renamed = {"encoder": "transformer"}

    def __init__(self, config: DistilBertConfig, add_pooling_layer: bool = False) -> None:
        BertPreTrainedModel.__init__(self, config)
        self.embeddings, self.pooler = WithoutSegments(config), None
        self.encoder = BertEncoder(config, DistilBertLayer)
        self.post_init()


class DistilBertPreTrainedModel(BertPreTrainedModel):
    config_class, base_model_prefix, body_class = DistilBertConfig, "distilbert", DistilBertModel


class DistilBertForMaskedLM(DistilBertPreTrainedModel, heads.BertForMaskedLM):
    decoder_path, shared_bias = "vocab_projector", None

    def add_head(self, config: BertConfig) -> None:
        self.vocab_transform = nn.Linear(config.hidden_size, config.hidden_size)
        self.activation = activation(config.hidden_act)
        self.vocab_layer_norm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.vocab_projector = nn.Linear(config.hidden_size, config.vocab_size)

    def logits_for(self, hidden: Tensor) -> Tensor:
        hidden = self.vocab_layer_norm(self.activation(self.vocab_transform(hidden)))
        return self.vocab_projector(hidden)


class DistilBertForSequenceClassification(
    DistilBertPreTrainedModel, heads.BertForSequenceClassification
):
    def add_head(self, config: BertConfig) -> None:
        self.pre_classifier = nn.Linear(config.hidden_size, config.hidden_size)  # for the pooler
        super().add_head(config)
        self.dropout.p = config.seq_classif_dropout

    def logits_for(self, out: EncoderOutput, mask: Tensor | None) -> Tensor:
        pooled = self.pre_classifier(first_token(out.last_hidden_state, mask)).relu()
        return self.classifier(self.dropout(pooled))


class DistilBertForTokenClassification(
    DistilBertPreTrainedModel, heads.BertForTokenClassification
): ...


class DistilBertForQuestionAnswering(DistilBertPreTrainedModel, heads.BertForQuestionAnswering):
    def add_head(self, config: BertConfig) -> None:
        super().add_head(config)
        self.dropout = nn.Dropout(config.qa_dropout)

    def logits_for(self, hidden: Tensor) -> Tensor:
        return self.qa_outputs(self.dropout(hidden))
