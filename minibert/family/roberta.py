"""RoBERTa (Liu et al. 2019) showed that BERT was undertrained. The layers are BERT's own.

It trained for longer, on ten times the text, with new masks each epoch and no next-sentence task.
So it needs one segment only, and its classifier learns its own pooler. Its tokenizer is byte-level
BPE, which has no unknown token. Its positions count from 2: a habit of the library that trained it.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from minibert import heads
from minibert.base.outputs import EncoderOutput
from minibert.base.pretrained import BertPreTrainedModel
from minibert.config import BertConfig
from minibert.model import BertEmbeddings, BertEncoder, BertModel, BertPooler, first_token


@dataclass(init=False)
class RobertaConfig(BertConfig):
    model_type = "roberta"
    vocab_size: int = 50265
    pad_token_id: int = 1

    @property
    def longest_input(self) -> int:
        return self.max_position_embeddings - self.pad_token_id - 1


class RobertaEmbeddings(BertEmbeddings):
    """Padding stands at the position of its own id, and the real tokens count on from there."""

    def __init__(self, config: RobertaConfig) -> None:
        super().__init__(config)
        self.pad_id = self.position_embeddings.padding_idx = config.pad_token_id

    def default_positions(self, words: Tensor, input_ids: Tensor | None) -> Tensor:
        if input_ids is None:
            return super().default_positions(words, None) + self.pad_id + 1
        is_real = input_ids != self.pad_id
        return is_real.cumsum(dim=1) * is_real + self.pad_id


class RobertaModel(BertModel):
    config_class, base_model_prefix = RobertaConfig, "roberta"

    def __init__(self, config: RobertaConfig, add_pooling_layer: bool = True) -> None:
        BertPreTrainedModel.__init__(self, config)
        self.embeddings, self.encoder = RobertaEmbeddings(config), BertEncoder(config)
        self.pooler = BertPooler(config) if add_pooling_layer else None
        self.post_init()


class RobertaPreTrainedModel(BertPreTrainedModel):
    config_class, base_model_prefix, body_class = RobertaConfig, "roberta", RobertaModel


class RobertaLMHead(nn.Module):
    """BERT's head for masked words, under other names."""

    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self.dense = nn.Linear(config.hidden_size, config.hidden_size)
        self.layer_norm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.decoder = nn.Linear(config.hidden_size, config.vocab_size)
        self.bias = nn.Parameter(torch.zeros(config.vocab_size))

    def forward(self, hidden: Tensor) -> Tensor:
        return self.decoder(self.layer_norm(nn.functional.gelu(self.dense(hidden))))


class RobertaForMaskedLM(RobertaPreTrainedModel, heads.BertForMaskedLM):
    decoder_path, shared_bias = "lm_head.decoder", "lm_head.bias"

    def add_head(self, config: BertConfig) -> None:
        self.lm_head = RobertaLMHead(config)

    def logits_for(self, hidden: Tensor) -> Tensor:
        return self.lm_head(hidden)


class RobertaClassificationHead(nn.Module):
    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self.dense = nn.Linear(config.hidden_size, config.hidden_size)
        self.dropout = heads.classifier_dropout(config)
        self.out_proj = nn.Linear(config.hidden_size, config.num_labels)

    def forward(self, hidden: Tensor, mask: Tensor | None = None) -> Tensor:
        pooled = self.dense(self.dropout(first_token(hidden, mask))).tanh()
        return self.out_proj(self.dropout(pooled))


class RobertaForSequenceClassification(RobertaPreTrainedModel, heads.BertForSequenceClassification):
    reads_pooler = False

    def add_head(self, config: BertConfig) -> None:
        self.classifier = RobertaClassificationHead(config)

    def logits_for(self, out: EncoderOutput, mask: Tensor | None) -> Tensor:
        return self.classifier(out.last_hidden_state, mask)


class RobertaForTokenClassification(RobertaPreTrainedModel, heads.BertForTokenClassification): ...


class RobertaForQuestionAnswering(RobertaPreTrainedModel, heads.BertForQuestionAnswering): ...
