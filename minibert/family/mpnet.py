"""MPNet (Song et al. 2020) changed pre-training: it guesses the masked words one after another,
in a random order, so that each guess can depend on the earlier ones.

The model that it leaves is RoBERTa with no segments, and with one idea from T5. Each head adds a
learnt number to its scores for how far the key is from the query. All layers share these numbers.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from minibert.base.pretrained import BertPreTrainedModel
from minibert.family import roberta
from minibert.family.blocks import AttentionWithOutput, WithoutSegments
from minibert.model import BertEncoder, BertLayer, BertModel, BertPooler

EXACT, FARTHEST = 8, 128  # distances


@dataclass(init=False)
class MPNetConfig(roberta.RobertaConfig):
    model_type = "mpnet"
    vocab_size: int = 30527
    relative_attention_num_buckets: int = 32


def bucket(distances: Tensor) -> Tensor:
    """0 to 15 looking back, and 16 to 31 ahead. Far tokens share buckets, on a log scale."""
    size = distances.abs()
    steps = (size.clamp(min=EXACT) / EXACT).log() / math.log(FARTHEST / EXACT) * EXACT
    return size.clamp(max=EXACT) + steps.long().clamp(max=EXACT - 1) + 2 * EXACT * (distances > 0)


class BiasedSoftmax(nn.Softmax):
    distance_bias: Callable[[Tensor], Tensor]  # the encoder's

    def forward(self, input: Tensor) -> Tensor:  # the scores, [B, N, S, S]
        places = torch.arange(input.shape[3], device=input.device)
        return super().forward(input + self.distance_bias(places - places[:, None]))


class MPNetSelfAttention(AttentionWithOutput):
    _renamed = {"query": "q", "key": "k", "value": "v", "dense": "o"}


class MPNetAttention(nn.Module):
    def __init__(self, config: MPNetConfig) -> None:
        super().__init__()
        self.attn = MPNetSelfAttention(config)
        self.attn.softmax = BiasedSoftmax(dim=-1)
        self.LayerNorm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.dropout = nn.Dropout(config.hidden_dropout_prob)

    def forward(self, hidden: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        found, weights = self.attn(hidden, mask)
        return self.LayerNorm(hidden + self.dropout(found)), weights


class MPNetLayer(BertLayer):
    as_in_bert = ("attention.attn.o", "attention.LayerNorm", "output.dense")

    def __init__(self, config: MPNetConfig) -> None:
        super().__init__(config)
        self.attention = MPNetAttention(config)


class MPNetEncoder(BertEncoder):
    def __init__(self, config: MPNetConfig) -> None:
        super().__init__(config, MPNetLayer)
        shape = config.relative_attention_num_buckets, config.num_attention_heads
        self.relative_attention_bias = nn.Embedding(*shape)
        for module in self.modules():
            if isinstance(module, BiasedSoftmax):
                module.distance_bias = self.distance_bias

    def distance_bias(self, distances: Tensor) -> Tensor:
        """The key's position less the query's, [S, S] -> [N, S, S]."""
        return self.relative_attention_bias(bucket(distances)).permute(2, 0, 1)


class MPNetEmbeddings(WithoutSegments, roberta.RobertaEmbeddings): ...


class MPNetModel(BertModel):
    config_class, base_model_prefix = MPNetConfig, "mpnet"

    def __init__(self, config: MPNetConfig, add_pooling_layer: bool = True) -> None:
        BertPreTrainedModel.__init__(self, config)
        self.embeddings, self.encoder = MPNetEmbeddings(config), MPNetEncoder(config)
        self.pooler = BertPooler(config) if add_pooling_layer else None
        self.post_init()


class MPNetPreTrainedModel(roberta.RobertaPreTrainedModel):
    config_class, base_model_prefix, body_class = MPNetConfig, "mpnet", MPNetModel


class MPNetForMaskedLM(MPNetPreTrainedModel, roberta.RobertaForMaskedLM): ...


class MPNetForSequenceClassification(
    MPNetPreTrainedModel, roberta.RobertaForSequenceClassification
): ...


class MPNetForTokenClassification(MPNetPreTrainedModel, roberta.RobertaForTokenClassification): ...


class MPNetForQuestionAnswering(MPNetPreTrainedModel, roberta.RobertaForQuestionAnswering): ...
