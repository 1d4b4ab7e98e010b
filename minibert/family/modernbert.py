"""ModernBERT (Warner et al. 2024) brings BERT up to date with what decoders learnt since 2018.

Rotary positions      Queries and keys are rotated by their position, so a score depends on the
                      distance between two tokens. There is no table of positions to run out of.
LayerNorm first       Each half of a layer reads a normalised copy, and adds its result to a stream
                      that is never normalised. Deep stacks then train more steadily.
A gate (GeGLU)        The feed-forward block multiplies two projections, one of them through GELU.
Local attention       Two layers in three look only 64 tokens to each side, so 8,192 are affordable.

It has no biases, no segments and no pooler. Its tokenizer is byte-level BPE.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from minibert import heads
from minibert.base.inputs import pairwise_mask, real_tokens, zero_padding
from minibert.base.outputs import EncoderOutput
from minibert.base.pretrained import BertPreTrainedModel
from minibert.base.settings import check_choice
from minibert.config import ACTIVATIONS, BertConfig
from minibert.errors import InputError
from minibert.family.blocks import Renamed
from minibert.model import (
    BertEncoder,
    BertLayer,
    BertModel,
    BertSelfAttention,
    activation,
    first_token,
)


@dataclass(init=False)
class ModernBertConfig(BertConfig):
    model_type = "modernbert"
    _renamed = {
        **{"hidden_act": "hidden_activation", "layer_norm_eps": "norm_eps"},
        **{
            "hidden_dropout_prob": "mlp_dropout",
            "attention_probs_dropout_prob": "attention_dropout",
        },
    }
    _fixed = {"rope_scaling": None, "sparse_prediction": False}
    vocab_size: int = 50368
    num_hidden_layers: int = 22
    intermediate_size: int = 1152
    max_position_embeddings: int = 8192
    pad_token_id: int | None = 50283
    layer_norm_eps: float = 1e-5
    hidden_dropout_prob: float = 0.0
    attention_probs_dropout_prob: float = 0.0
    embedding_dropout: float = 0.0
    classifier_dropout: float = 0.0
    classifier_pooling: str = "cls"
    classifier_activation: str = "gelu"
    local_attention: int = 128
    global_attn_every_n_layers: int = 3
    global_rope_theta: float = 160000.0
    local_rope_theta: float = 10000.0
    norm_bias: bool = False
    attention_bias: bool = False
    mlp_bias: bool = False
    classifier_bias: bool = False
    decoder_bias: bool = True

    def check(self) -> None:
        super().check()
        check_choice("classifier_pooling", self.classifier_pooling, ("cls", "mean"))
        check_choice("classifier_activation", self.classifier_activation, ACTIVATIONS)

    def attention_of(self, layer: int) -> tuple[int | None, float]:
        """How far a layer looks to each side, and the base of its rotations."""
        kind = "sliding_attention" if layer % self.global_attn_every_n_layers else "full_attention"
        # transformers 5 saves the same facts in another form.
        kind = next(iter((self.extras.get("layer_types") or [])[layer:]), kind)
        rope = (self.extras.get("rope_parameters") or {}).get(kind) or {}
        check_choice("rope_type", rope.get("rope_type", "default"), ("default",))
        if kind == "full_attention":
            return None, rope.get("rope_theta", self.global_rope_theta)
        return self.local_attention // 2, rope.get("rope_theta", self.local_rope_theta)


def layer_norm(config: BertConfig) -> nn.LayerNorm:
    return nn.LayerNorm(config.hidden_size, config.layer_norm_eps, bias=config.norm_bias)


class ModernBertEmbeddings(Renamed):
    _renamed = {"word_embeddings": "tok_embeddings"}

    def __init__(self, config: ModernBertConfig) -> None:
        super().__init__()
        self.tok_embeddings = nn.Embedding(
            config.vocab_size, config.hidden_size, config.pad_token_id
        )
        self.norm, self.drop = layer_norm(config), nn.Dropout(config.embedding_dropout)

    def forward(
        self,
        input_ids: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        position_ids: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
    ) -> Tensor:
        if position_ids is not None:
            raise InputError("minibert's ModernBERT takes no position_ids; leave them out")
        words = self.tok_embeddings(input_ids) if inputs_embeds is None else inputs_embeds
        return self.drop(self.norm(words))


class ModernBertAttention(BertSelfAttention):
    def __init__(self, config: ModernBertConfig, layer: int) -> None:
        super().__init__(config)
        del self.query, self.key, self.value  # one matrix holds all three
        self.Wqkv = nn.Linear(config.hidden_size, 3 * config.hidden_size, config.attention_bias)
        self.Wo = nn.Linear(config.hidden_size, config.hidden_size, config.attention_bias)
        self.out_drop = nn.Dropout(config.attention_probs_dropout_prob)
        self.window, self.theta = config.attention_of(layer)

    def forward(
        self, hidden_states: Tensor, attention_mask: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        query, key, value = self.Wqkv(hidden_states).chunk(3, dim=-1)
        mask = pairwise_mask(attention_mask, hidden_states)
        context, weights = self.attend(query, key, value, mask)
        return self.out_drop(self.Wo(context)), weights

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        places = torch.arange(query.shape[1], device=query.device)  # [S]
        if self.window is not None:
            mask = mask & ((places - places[:, None]).abs() <= self.window)
        angles = self.angles(places)
        return super().attend(self.rotate(query, *angles), self.rotate(key, *angles), value, mask)

    def angles(self, places: Tensor) -> tuple[Tensor, Tensor]:
        """Cosines and sines, [S, 1, D / 2]. The first columns turn fast, and the last slowly."""
        exponents = torch.arange(0, self.head_size, 2, device=places.device) / self.head_size
        angles = places[:, None, None] * (1 / self.theta**exponents)
        return angles.cos(), angles.sin()

    def rotate(self, vectors: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        """In each head, columns i and i + D / 2 are a point in a plane, which is turned."""
        x, y = vectors.unflatten(-1, (-1, self.head_size)).chunk(2, dim=-1)  # [B, S, N, D / 2]
        turned = torch.cat([x * cos - y * sin, y * cos + x * sin], dim=-1)
        return turned.flatten(-2).to(vectors.dtype)


class ModernBertMLP(nn.Module):
    def __init__(self, config: ModernBertConfig) -> None:
        super().__init__()
        self.Wi = nn.Linear(config.hidden_size, 2 * config.intermediate_size, config.mlp_bias)
        self.act, self.drop = activation(config.hidden_act), nn.Dropout(config.mlp_dropout)
        self.Wo = nn.Linear(config.intermediate_size, config.hidden_size, config.mlp_bias)

    def forward(self, hidden_states: Tensor) -> Tensor:
        signal, gate = self.Wi(hidden_states).chunk(2, dim=-1)  # [B, S, I] each
        return self.Wo(self.drop(self.act(signal) * gate))


class ModernBertLayer(BertLayer):
    as_in_bert = ("attn.Wo", "middle", "mlp.Wo")
    formulas = {  # for explain()
        "query": "Q = LayerNorm(x) Wq, in heads",
        "key": "K = LayerNorm(x) Wk",
        "value": "V = LayerNorm(x) Wv",
        "scores": "Q Kᵀ / √D, both rotated, in head 0",
        "middle": "m = x + a",
        "gelu": "g = GELU(n W1) × n Wg; n = LayerNorm(m)",
        "output": "m + f",
    }

    def __init__(self, config: ModernBertConfig, layer: int) -> None:
        nn.Module.__init__(self)
        self.attn_norm = layer_norm(config) if layer else nn.Identity()  # the embeddings end in one
        self.attn, self.middle = ModernBertAttention(config, layer), nn.Identity()  # for hooks
        self.mlp_norm, self.mlp = layer_norm(config), ModernBertMLP(config)

    def forward(self, hidden_states: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        found, _ = self.attn(self.attn_norm(hidden_states), attention_mask)
        middle = self.middle(hidden_states + found)
        return middle + self.mlp(self.mlp_norm(middle))


class ModernBertModel(Renamed, BertModel):
    config_class, base_model_prefix = ModernBertConfig, "model"
    _renamed = {"layer": "layers"}

    def __init__(self, config: ModernBertConfig, add_pooling_layer: bool = False) -> None:
        BertPreTrainedModel.__init__(self, config)
        self.embeddings, self.pooler = ModernBertEmbeddings(config), None
        depth = config.num_hidden_layers
        self.layers = nn.ModuleList(ModernBertLayer(config, layer) for layer in range(depth))
        self.final_norm = layer_norm(config)
        self.post_init()
        for name, weight in self.named_parameters():
            if name.endswith("Wo.weight"):  # the more layers add to the stream, the less each adds
                nn.init.normal_(weight, std=config.initializer_range / math.sqrt(2 * depth))

    def encoder(self: Any, hidden: Tensor, mask: Tensor) -> EncoderOutput:
        """The checkpoints have no module of this name, so BERT's loop runs on the model itself."""
        hidden = BertEncoder.forward(self, hidden, mask).last_hidden_state
        return EncoderOutput(zero_padding(self.final_norm(hidden), mask))

    def layers_in_order(self) -> list[nn.Module]:
        return list(self.layers)


class ModernBertPreTrainedModel(BertPreTrainedModel):
    config_class, base_model_prefix, body_class = ModernBertConfig, "model", ModernBertModel


class WithTransform(ModernBertPreTrainedModel):
    """Every head starts with what only BERT's head for masked words has."""

    def add_head(self, config: BertConfig) -> None:
        self.head = nn.Sequential()
        self.head.dense = nn.Linear(config.hidden_size, config.hidden_size, config.classifier_bias)
        self.head.act, self.head.norm = activation(config.classifier_activation), layer_norm(config)
        self.add_last_layer(config)

    def add_last_layer(self, config: BertConfig) -> None:
        self.drop = heads.classifier_dropout(config)
        self.classifier = nn.Linear(config.hidden_size, config.num_labels)

    def logits_for(self, hidden: Tensor) -> Tensor:
        return self.classifier(self.drop(self.head(hidden)))


class ModernBertForMaskedLM(WithTransform, heads.BertForMaskedLM):
    decoder_path, shared_bias = "decoder", None
    accepts_loss_kwargs = False  # Trainer then averages accumulated batches, as for transformers'

    def add_last_layer(self, config: BertConfig) -> None:
        self.decoder = nn.Linear(config.hidden_size, config.vocab_size, config.decoder_bias)

    def logits_for(self, hidden: Tensor) -> Tensor:
        return self.decoder(self.head(hidden))


class ModernBertForSequenceClassification(WithTransform, heads.BertForSequenceClassification):
    def logits_for(self, out: Any, mask: Tensor | None = None) -> Tensor:
        hidden = out.last_hidden_state
        if self.config.classifier_pooling == "cls":
            return super().logits_for(first_token(hidden, mask))
        count = hidden.shape[1] if mask is None else real_tokens(mask).sum(dim=1)[:, None].clamp(1)
        return super().logits_for(hidden.sum(dim=1) / count)  # the mean, since padding is zeros


class ModernBertForTokenClassification(WithTransform, heads.BertForTokenClassification): ...


class ModernBertForQuestionAnswering(WithTransform, heads.BertForQuestionAnswering): ...
