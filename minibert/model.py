"""BERT, top to bottom in the order that data flows.

The letters in shape comments:

    B  sentences in the batch          H  hidden size            768 in bert-base
    S  padded length of a sentence     N  attention heads        12
    T  real tokens in the batch        D  size of a head, H / N  64
                                       I  intermediate size      3072

A "sentence" is one whole input: a text, or a pair of texts. The layers work on one [T, H] matrix
with a row for each real token and none for padding. A `Packing` remembers which sentence each row
belongs to, which only attention needs to know. Attribute names are those of the checkpoints.
"""

import math

import torch
from torch import Tensor, nn

from minibert import kernels
from minibert.base.inputs import real_tokens
from minibert.base.outputs import EncoderOutput, Layers
from minibert.base.pretrained import BertPreTrainedModel
from minibert.config import BertConfig
from minibert.kernels import Dropout, Linear
from minibert.packing import Packing, Reads, first_tokens


class BertEmbeddings(nn.Module):
    """A token starts as the sum of three learnt vectors: which word, which segment, which place."""

    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        size = config.hidden_size
        self.word_embeddings = nn.Embedding(config.vocab_size, size, config.pad_token_id)
        self.position_embeddings = nn.Embedding(config.max_position_embeddings, size)
        self.token_type_embeddings = nn.Embedding(config.type_vocab_size, size)
        self.LayerNorm = nn.LayerNorm(size, config.layer_norm_eps)
        self.dropout = Dropout(config.hidden_dropout_prob)

    def forward(
        self,
        input_ids: Tensor | None,  # [B, S]
        token_type_ids: Tensor | None = None,  # [B, S]: 0 in the first text, 1 in the second
        position_ids: Tensor | None = None,  # [B, S]
        inputs_embeds: Tensor | None = None,  # [B, S, H], in place of input_ids
    ) -> Tensor:
        words = self.word_embeddings(input_ids) if inputs_embeds is None else inputs_embeds
        if position_ids is None:
            position_ids = torch.arange(words.shape[1], device=words.device)[None]  # [1, S]
        if token_type_ids is None:
            token_type_ids = torch.zeros_like(position_ids)
        segments = self.token_type_embeddings(token_type_ids)
        positions = self.position_embeddings(position_ids)
        return self.dropout(self.LayerNorm(words + segments + positions))  # [B, S, H]


class BertSelfAttention(nn.Module):
    """Each token gathers from the tokens of its sentence: softmax(QKᵀ / √D) V, in N heads.

    A token's query says what it looks for, its key what it can be found by, and its value what
    it hands over. This is the only step in which tokens see each other.
    """

    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self.head_size = config.head_size
        self.by_hand = config.attn_implementation == "eager"  # never use the fused kernel
        self.query = Linear(config.hidden_size, config.hidden_size)
        self.key = Linear(config.hidden_size, config.hidden_size)
        self.value = Linear(config.hidden_size, config.hidden_size)
        self.softmax = nn.Softmax(dim=-1)
        self.dropout = Dropout(config.attention_probs_dropout_prob)

    def project(self, hidden: Tensor) -> tuple[Tensor, ...]:
        projected = self.query(hidden), self.key(hidden), self.value(hidden)  # [T, H] each
        # Each head gets its own D of the H columns: [T, H] -> [T, N, D].
        return tuple(x.unflatten(1, (-1, self.head_size)) for x in projected)

    def forward(
        self, hidden: Tensor, packing: Packing, output_attentions: bool = False
    ) -> tuple[Tensor, Tensor | None]:
        query, key, value = self.project(hidden)
        if output_attentions or self.by_hand:
            context, weights = self.attend(query, key, value, packing)
        else:  # the same result from a fused kernel, which never stores the weights
            dropout = self.dropout.p if self.training else 0.0
            context, weights = kernels.attention(query, key, value, packing, dropout), None
        return context.flatten(1), weights  # the heads side by side again: [T, H]

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, packing: Packing
    ) -> tuple[Tensor, Tensor]:
        """Attention written out by hand, on the padded rectangle."""
        query, key, value = (
            packing.unpack(x).transpose(1, 2) for x in (query, key, value)
        )  # [B, N, S, D]
        # scores[b, n, i, j] is how well token i's query matches token j's key. A sum of D
        # products grows like √D, which would saturate the softmax, so we divide that out.
        scores = query @ key.transpose(2, 3) / math.sqrt(self.head_size)  # [B, N, S, S]
        # Nothing may look at padding. With -inf, a row of only padding would give NaN.
        padding = ~packing.mask  # [B, S]
        scores = scores.masked_fill(padding[:, None, None, :], torch.finfo(scores.dtype).min)
        weights = self.dropout(self.softmax(scores))  # each row sums to 1
        weights = weights.masked_fill(padding[:, None, :, None], 0)  # and padding looks at nothing
        context = weights @ value  # [B, N, S, D]
        return packing.pack(context.transpose(1, 2)), weights  # [T, N, D]


class BertSelfOutput(nn.Module):
    """Mixes the heads, and adds what they found to what each token already held."""

    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self.dense = Linear(config.hidden_size, config.hidden_size)
        self.LayerNorm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.dropout = Dropout(config.hidden_dropout_prob)

    def forward(self, context: Tensor, residual: Tensor) -> Tensor:
        return self.LayerNorm(residual + self.dropout(self.dense(context)))  # [T, H]


class BertAttention(nn.Module):
    """The first half of a layer."""

    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self.self = BertSelfAttention(config)  # "self" as in self-attention
        self.output = BertSelfOutput(config)

    def forward(
        self, hidden: Tensor, packing: Packing, output_attentions: bool = False
    ) -> tuple[Tensor, Tensor | None]:
        context, weights = self.self(hidden, packing, output_attentions)
        return self.output(context, hidden), weights


class BertIntermediate(nn.Module):
    """The feed-forward block widens each token's vector and applies GELU..."""

    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self.dense = Linear(config.hidden_size, config.intermediate_size)
        self.activation = kernels.activation(config.hidden_act)

    def forward(self, hidden: Tensor) -> Tensor:
        return self.activation(self.dense(hidden))  # [T, H] -> [T, I]


class BertOutput(nn.Module):
    """...then narrows it again, and adds it to what the token already held."""

    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self.dense = Linear(config.intermediate_size, config.hidden_size)
        self.LayerNorm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.dropout = Dropout(config.hidden_dropout_prob)

    def forward(self, widened: Tensor, residual: Tensor) -> Tensor:
        return self.LayerNorm(residual + self.dropout(self.dense(widened)))  # [T, I] -> [T, H]


class BertLayer(nn.Module):
    """Attention moves information between tokens; the feed-forward block works on each alone."""

    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self.attention = BertAttention(config)
        self.intermediate = BertIntermediate(config)
        self.output = BertOutput(config)

    def forward(
        self, hidden: Tensor, packing: Packing, output_attentions: bool = False
    ) -> tuple[Tensor, Tensor | None]:
        hidden, weights = self.attention(hidden, packing, output_attentions)
        return self.feed_forward(hidden), weights

    def feed_forward(self, hidden: Tensor) -> Tensor:
        return self.output(self.intermediate(hidden), hidden)


class BertEncoder(nn.Module):
    """The layers, one after another. They are alike in shape, and each has its own weights."""

    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self.layer = nn.ModuleList(BertLayer(config) for _ in range(config.num_hidden_layers))

    def forward(
        self,
        hidden: Tensor,  # [T, H]
        packing: Packing,
        output_attentions: bool = False,
        output_hidden_states: bool = False,
    ) -> tuple[Tensor, Layers, Layers]:
        states = [packing.unpack(hidden)] if output_hidden_states else []
        maps = []
        for layer in self.layer:
            hidden, weights = layer(hidden, packing, output_attentions)
            if output_hidden_states:
                states.append(packing.unpack(hidden))
            if output_attentions:
                maps.append(weights)
        return hidden, tuple(states) or None, tuple(maps) or None


class BertPooler(nn.Module):
    """One vector for a whole input, made from its [CLS] token. Classifiers read it."""

    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self.dense = Linear(config.hidden_size, config.hidden_size)

    def forward(self, hidden: Tensor, mask: Tensor) -> Tensor:
        return torch.tanh(self.dense(first_tokens(hidden, mask)))  # [B, S, H] -> [B, H]


class BertModel(BertPreTrainedModel):
    """Token ids in; out comes a vector for each token that depends on its whole sentence."""

    def __init__(self, config: BertConfig, add_pooling_layer: bool = True) -> None:
        super().__init__(config)
        self.embeddings = BertEmbeddings(config)
        self.encoder = BertEncoder(config)
        self.pooler = BertPooler(config) if add_pooling_layer else None
        self.initialize(self)

    def forward(
        self,
        input_ids: Tensor | None = None,  # [B, S]
        attention_mask: Tensor | None = None,  # [B, S]: 1 at real tokens, 0 at padding
        *,
        token_type_ids: Tensor | None = None,
        position_ids: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        output_attentions: bool | None = None,
        output_hidden_states: bool | None = None,
        return_dict: bool | None = None,
        reads: Reads = "all",  # a hint: an optimised model may skip the positions nobody reads
    ) -> EncoderOutput:
        if output_attentions is None:
            output_attentions = self.config.output_attentions
        if output_hidden_states is None:
            output_hidden_states = self.config.output_hidden_states
        mask = real_tokens(
            self.config, input_ids, inputs_embeds, attention_mask, token_type_ids, position_ids
        )
        packing = Packing(mask, reads)

        hidden = self.embed(packing, input_ids, token_type_ids, position_ids, inputs_embeds)
        hidden, states, maps = self.encoder(
            hidden, packing, output_attentions, output_hidden_states
        )
        hidden = packing.unpack(hidden)  # [T, H] -> [B, S, H]
        pooled = None if self.pooler is None else self.pooler(hidden, mask)
        return self.finish(EncoderOutput(hidden, pooled, states, maps), return_dict)

    def embed(self, packing: Packing, *inputs: Tensor | None) -> Tensor:
        return packing.pack(self.embeddings(*inputs))  # [B, S, H] -> [T, H]
