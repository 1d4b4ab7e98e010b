"""BERT, top to bottom in the order that data flows. What you read here is what runs.

The letters in shape comments:

    B  sentences in the batch          N  attention heads        12 in bert-base
    S  padded length of a sentence     D  size of a head, H / N  64
    H  hidden size, 768                I  intermediate size      3072

A "sentence" is one whole input: a text, or a pair of texts. Its tokens are "real", and padding
fills the rest of its row. Attribute names are the checkpoints'.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from minibert.base.inputs import check_inputs, pairwise_mask, pool, real_tokens, zero_padding
from minibert.base.outputs import EncoderOutput, Requested
from minibert.base.pretrained import BertPreTrainedModel
from minibert.config import BertConfig


class BertEmbeddings(nn.Module):
    """A token starts as the sum of three learnt vectors: its word, segment and position."""

    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        size = config.hidden_size
        self.word_embeddings = nn.Embedding(config.vocab_size, size, config.pad_token_id)
        self.position_embeddings = nn.Embedding(config.max_position_embeddings, size)
        self.token_type_embeddings = nn.Embedding(config.type_vocab_size, size)
        self.LayerNorm = nn.LayerNorm(size, config.layer_norm_eps)
        self.dropout = nn.Dropout(config.hidden_dropout_prob)

    def forward(
        self,
        input_ids: Tensor | None = None,  # [B, S]
        token_type_ids: Tensor | None = None,  # [B, S]: 0 in the first text, 1 in the second
        position_ids: Tensor | None = None,  # [B, S]
        inputs_embeds: Tensor | None = None,  # [B, S, H], in place of input_ids
    ) -> Tensor:
        words = self.word_embeddings(input_ids) if inputs_embeds is None else inputs_embeds
        if position_ids is None:
            position_ids = self.default_positions(words, input_ids)
        if token_type_ids is None:
            token_type_ids = torch.zeros_like(position_ids)
        segments = self.token_type_embeddings(token_type_ids)
        positions = self.position_embeddings(position_ids)
        return self.dropout(self.LayerNorm(words + segments + positions))  # [B, S, H]

    def default_positions(self, words: Tensor, input_ids: Tensor | None) -> Tensor:
        return torch.arange(words.shape[1], device=words.device)[None]  # [1, S]


class BertSelfAttention(nn.Module):
    """Each token gathers from the tokens of its sentence: softmax(QKᵀ / √D) V, in N heads.

    A token's query says what it looks for, its key what it can be found by, and its value what
    it hands over. This is the only step in which tokens see each other.
    """

    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self.head_size = config.head_size
        self.query = nn.Linear(config.hidden_size, config.hidden_size)
        self.key = nn.Linear(config.hidden_size, config.hidden_size)
        self.value = nn.Linear(config.hidden_size, config.hidden_size)
        self.softmax = nn.Softmax(dim=-1)
        self.dropout = nn.Dropout(config.attention_probs_dropout_prob)

    def forward(
        self, hidden_states: Tensor, attention_mask: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        query, key, value = (linear(hidden_states) for linear in (self.query, self.key, self.value))
        return self.attend(query, key, value, pairwise_mask(attention_mask, hidden_states))

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        """mask[b, 0, i, j] says if token i may look at token j: usually, if neither is padding."""
        query, key, value = map(self.split_heads, (query, key, value))  # [B, N, S, D] each
        # scores[b, n, i, j] is how well token i's query matches token j's key.
        scores = query @ key.transpose(2, 3)  # [B, N, S, S]
        scores /= math.sqrt(self.head_size)  # a sum of D terms grows like √D
        # The lowest float gets a weight of 0. With -inf, a row of only padding would give NaN.
        scores.masked_fill_(~mask, torch.finfo(scores.dtype).min)
        weights = self.dropout(self.softmax(scores) * mask)  # a row sums to 1, or to 0 at padding
        context = weights @ value  # [B, N, S, D]
        return context.transpose(1, 2).flatten(2), weights  # the heads side by side: [B, S, H]

    def split_heads(self, x: Tensor) -> Tensor:
        """Each head gets its own D of the H columns: [B, S, H] -> [B, N, S, D]."""
        return x.unflatten(2, (-1, self.head_size)).transpose(1, 2)


class BertSelfOutput(nn.Module):
    """Mixes the heads, and adds what they found to what each token already held."""

    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self.dense = nn.Linear(config.hidden_size, config.hidden_size)
        self.LayerNorm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.dropout = nn.Dropout(config.hidden_dropout_prob)

    def forward(self, hidden_states: Tensor, input_tensor: Tensor) -> Tensor:
        return self.LayerNorm(input_tensor + self.dropout(self.dense(hidden_states)))  # [B, S, H]


class BertAttention(nn.Module):
    """The first half of a layer. It returns the new vectors, and the attention weights."""

    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self.self = BertSelfAttention(config)  # "self" as in self-attention
        self.output = BertSelfOutput(config)

    def forward(
        self, hidden_states: Tensor, attention_mask: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        context, weights = self.self(hidden_states, attention_mask)
        return self.output(context, hidden_states), weights


def activation(name: str) -> nn.Module:
    """The function that a config's `hidden_act` names. BERT's own is the exact GELU."""
    if name.startswith("gelu"):
        return nn.GELU(approximate="none" if name == "gelu" else "tanh")
    return nn.ReLU() if name == "relu" else nn.SiLU()


class BertIntermediate(nn.Module):
    """The feed-forward block widens each token's vector and applies GELU..."""

    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self.dense = nn.Linear(config.hidden_size, config.intermediate_size)
        self.activation = activation(config.hidden_act)

    def forward(self, hidden_states: Tensor) -> Tensor:
        return self.activation(self.dense(hidden_states))  # [B, S, H] -> [B, S, I]


class BertOutput(nn.Module):
    """...then narrows it again, and adds it to what the token already held."""

    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self.dense = nn.Linear(config.intermediate_size, config.hidden_size)
        self.LayerNorm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.dropout = nn.Dropout(config.hidden_dropout_prob)

    def forward(self, hidden_states: Tensor, input_tensor: Tensor) -> Tensor:
        narrowed = self.dense(hidden_states)  # [B, S, I] -> [B, S, H]
        return self.LayerNorm(input_tensor + self.dropout(narrowed))


class BertLayer(nn.Module):
    """Attention moves information between tokens; the feed-forward block works on each alone."""

    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self.attention = BertAttention(config)
        self.intermediate = BertIntermediate(config)
        self.output = BertOutput(config)

    def forward(self, hidden_states: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        hidden_states, _ = self.attention(hidden_states, attention_mask)
        return self.output(self.intermediate(hidden_states), hidden_states)  # [B, S, H]


class BertEncoder(nn.Module):
    """The layers, one after another. They are alike in shape, and each has its own weights."""

    def __init__(self, config: BertConfig, layer_class: Any = None) -> None:
        super().__init__()
        make = layer_class or BertLayer
        self.layer = nn.ModuleList(make(config) for _ in range(config.num_hidden_layers))

    def forward(self, hidden_states: Tensor, attention_mask: Tensor | None = None) -> EncoderOutput:
        mask = pairwise_mask(attention_mask, hidden_states)  # [B, 1, S, S]
        hidden_states = zero_padding(hidden_states, mask)
        for layer in self.layer:
            hidden_states = zero_padding(layer(hidden_states, mask), mask)
        return EncoderOutput(hidden_states)


def first_token(hidden_states: Tensor, attention_mask: Tensor | None) -> Tensor:
    """The vector of [CLS], [B, H]. It is in column 0, unless the padding is on the left."""
    first = 0 if attention_mask is None else real_tokens(attention_mask).int().argmax(dim=1)
    sentences = torch.arange(hidden_states.shape[0], device=hidden_states.device)
    return hidden_states[sentences, first]


class BertPooler(nn.Module):
    """One vector for a whole sentence, made from its [CLS] token. Classifiers read it."""

    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self.dense = nn.Linear(config.hidden_size, config.hidden_size)

    def forward(self, hidden_states: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        return torch.tanh(self.dense(first_token(hidden_states, attention_mask)))  # [B, H]


class BertModel(BertPreTrainedModel):
    """Token ids in; out comes a vector for each token that depends on its whole sentence."""

    def __init__(self, config: BertConfig, add_pooling_layer: bool = True) -> None:
        super().__init__(config)
        self.embeddings = BertEmbeddings(config)
        self.encoder = BertEncoder(config)
        self.pooler = BertPooler(config) if add_pooling_layer else None
        self.post_init()  # BERT's initial weights

    def forward(
        self,
        input_ids: Tensor | None = None,  # [B, S]
        attention_mask: Tensor | None = None,  # [B, S]: 1 at real tokens, 0 at padding
        token_type_ids: Tensor | None = None,
        position_ids: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        **options: Any,  # output_hidden_states, output_attentions and return_dict
    ) -> EncoderOutput:
        inputs = input_ids, token_type_ids, position_ids, inputs_embeds
        check_inputs(self.config, attention_mask, *inputs)
        wanted = Requested(self, **options)

        hidden = self.embeddings(*inputs)  # [B, S, H]
        mask = pairwise_mask(attention_mask, hidden)  # [B, 1, S, S]
        with wanted.recording(self) as (layer_inputs, attentions):  # empty unless wanted
            hidden = self.encoder(hidden, mask).last_hidden_state  # [B, S, H]
        pooled = pool(self.pooler, hidden, mask)  # [B, H]

        states = (*layer_inputs, hidden) if layer_inputs else None
        return wanted.form(EncoderOutput(hidden, pooled, states, tuple(attentions) or None))
