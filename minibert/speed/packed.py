"""BERT's own layers, run on packed rows, [T, H], so that padding costs nothing.

Each class here is a subclass of a plain one, and runs the plain code whenever packing would show:
for a mask over pairs of tokens, after a hook or a module is added, or inside torch.func.
"""

from typing import Any

import torch
from torch import Tensor, nn

from minibert.base.inputs import check_inputs, pairwise_mask, pool, real_tokens
from minibert.base.outputs import EncoderOutput, Requested
from minibert.model import BertEmbeddings, BertEncoder, BertLayer, BertModel, BertSelfAttention
from minibert.packing import Packing, Sentences
from minibert.speed import attention
from minibert.speed.distances import Distances
from minibert.speed.frozen import linear_from
from minibert.speed.heads import Reads, rows_read, take_reads
from minibert.speed.replacement import Replacement
from minibert.speed.shapes import chunks, with_filler
from minibert.speed.small import SmallBatches

ONE_CHUNK_UP_TO = 256  # tokens. Above this, cutting a batch can save more filler than it costs


class PackedSelfAttention(Replacement, BertSelfAttention):
    """A relative's attention may also have `angles` and `rotate`, for rotary positions; a `window`;
    or a softmax with a `distance_bias`. Those are applied here, in place of its own `attend`."""

    def __init__(self, plain: BertSelfAttention) -> None:
        super().__init__(plain)
        self.kernel: attention.Kernel = attention.fused
        self.dtype: torch.dtype | None = None  # for the kernel, if not that of its inputs

    def attend(self, query: Tensor, key: Tensor, value: Tensor, mask: Any) -> tuple[Tensor, Any]:
        if not isinstance(mask, Sentences):
            inputs = (x.float() if self.dtype else x for x in (query, key, value))
            return super().attend(*inputs, mask)  # type: ignore[call-arg]
        if hasattr(type(self), "rotate"):
            own: Any = self
            angles = mask.remember(own.theta, lambda: own.angles(mask.positions(query.shape[0])))
            query, key = own.rotate(query, *angles), own.rotate(key, *angles)
            value = value.contiguous()  # a kernel takes three that are laid out alike
        q, k, v = (x.to(self.dtype).unflatten(1, (-1, self.head_size)) for x in (query, key, value))
        return self.run_kernel(q, k, v, mask)

    def run_kernel(self, q: Tensor, k: Tensor, v: Tensor, rows: Sentences) -> tuple[Tensor, None]:
        """[T, N, D] each -> [T, H]"""
        if isinstance(rows, attention.Rectangle):
            return attention.padded(q, k, v, rows, Distances.of(self)).flatten(1), None
        dropout = self.dropout.p if self.dropout.training else 0.0
        return self.kernel(q, k, v, rows, dropout, Distances.of(self)).flatten(1), None


class FusedSelfAttention(PackedSelfAttention):
    """Q, K and V from one matrix multiplication in place of three."""

    def __init__(self, plain: BertSelfAttention) -> None:
        super().__init__(plain)
        linears = self.query, self.key, self.value
        biases: list[Tensor] = [
            x.weight.new_zeros(len(x.weight)) if x.bias is None else x.bias for x in linears
        ]
        weights: list[Tensor] = [x.weight for x in linears]
        self.qkv = linear_from(torch.cat(weights), torch.cat(biases))
        self.heads = len(self.query.weight) // self.head_size
        self.dtype = torch.float32
        del self.query, self.key, self.value

    def forward(self, hidden_states: Tensor, attention_mask: Any = None) -> tuple[Tensor, Any]:
        qkv = self.qkv(hidden_states)
        if not isinstance(attention_mask, Sentences):
            query, key, value = qkv.chunk(3, dim=2)
            return self.attend(query, key, value, pairwise_mask(attention_mask, hidden_states))
        q, k, v = qkv.to(self.dtype).view(-1, 3, self.heads, self.head_size).unbind(1)
        return self.run_kernel(q, k, v, attention_mask)


def reads_distances(root: nn.Module) -> bool:
    """Whether it matters how far apart two tokens are, so that a mask's holes cannot be closed."""
    attentions = (x for x in root.modules() if isinstance(x, BertSelfAttention))
    return any(hasattr(x, "rotate") or Distances.of(x) for x in attentions)


class PackedLayer(Replacement, BertLayer):
    """Given `Sentences` for a mask, it takes and returns packed rows. Otherwise it packs them."""

    def __init__(self, plain: BertLayer) -> None:
        super().__init__(plain)
        for path, module in list(self.named_modules()):
            if isinstance(module, BertSelfAttention):
                self.set_submodule(path, PackedSelfAttention(module))
        self.reads_distances = reads_distances(self)

    def forward(
        self, hidden_states: Tensor, attention_mask: Any = None, *, read: Tensor | None = None
    ) -> Tensor:
        if read is not None:
            return self._some_rows(hidden_states, attention_mask, read)
        plain_forward: Any = super().forward  # it hands its mask on to attention, unread
        if isinstance(attention_mask, Sentences):
            return plain_forward(hidden_states, attention_mask)
        real = None if self.is_observed() else as_padding_mask(attention_mask, hidden_states)
        if real is None or (self.reads_distances and has_holes(real)):
            output = plain_forward(hidden_states, attention_mask)
        else:
            packing = Packing(real)
            output = packing.unpack(plain_forward(packing.pack(hidden_states), packing))
        return output.to(hidden_states.dtype)

    def _some_rows(self, hidden: Tensor, rows: Sentences, read: Tensor) -> Tensor:
        """After the last attention tokens never meet again, so the unread ones can stop there."""
        context, _ = self.attention.self(hidden, rows)
        middle = self.attention.output(context[read], hidden[read])
        output = self.output(self.intermediate(middle), middle)
        return output.new_zeros(hidden.shape).index_copy_(0, read, output)


def as_padding_mask(mask: Tensor | None, hidden: Tensor) -> Tensor | None:
    """The [B, S] mask that means the same, if there is one."""
    pairs = pairwise_mask(mask, hidden)
    real = real_tokens(pairs)
    return real if torch.equal(pairs, pairwise_mask(real, hidden)) else None


def has_holes(real: Tensor) -> bool:
    starts = real[:, 1:] & ~real[:, :-1]
    return bool((starts.sum(dim=1) + real[:, 0] > 1).any())


class PackedBertModel(Replacement, BertModel):
    """Packs once, before the embeddings, and runs a large batch in chunks."""

    def __init__(self, plain: BertModel, chunk_tokens: int | None, uses_onednn: bool) -> None:
        super().__init__(plain)
        self.chunk_tokens = chunk_tokens  # None for one chunk
        self.uses_onednn = uses_onednn
        self.skips_unread_rows, self.reads_distances = False, reads_distances(self)
        self.has_berts_encoder = type(self.encoder) is BertEncoder
        self.small_batches: SmallBatches | None = None

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        position_ids: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        **options: Any,
    ) -> EncoderOutput:
        wanted = Requested(self, **options)
        is_observed = wanted.attentions or wanted.hidden_states or self.is_observed()
        reads = "all" if torch.compiler.is_compiling() else take_reads()
        if self.small_batches and not is_observed and position_ids is inputs_embeds is None:
            hidden = self.small_batches(self, input_ids, attention_mask, token_type_ids)
            if hidden is not None:
                real = (
                    hidden.new_ones(hidden.shape[:2]) if attention_mask is None else attention_mask
                )
                return wanted.form(EncoderOutput(hidden, pool(self.pooler, hidden, real.bool())))
        if is_observed or not self._can_pack(attention_mask):
            given = input_ids, attention_mask, token_type_ids, position_ids, inputs_embeds
            return super().forward(*given, **options)  # each layer still packs, if it may
        inputs = input_ids, token_type_ids, position_ids, inputs_embeds
        check_inputs(self.config, attention_mask, *inputs)
        if attention_mask is None:
            rows: Any = inputs_embeds if input_ids is None else input_ids
            attention_mask = rows.new_ones(rows.shape[:2], dtype=torch.bool)
        packing = Packing(real_tokens(attention_mask))
        hidden = self._embed(packing, *inputs)
        hidden = packing.unpack(self._encode(hidden, packing, reads).to(hidden.dtype))
        return wanted.form(EncoderOutput(hidden, pool(self.pooler, hidden, packing.mask)))

    def _can_pack(self, mask: Any) -> bool:
        if not isinstance(mask, Tensor):
            return True
        return mask.dim() == 2 and not (self.reads_distances and has_holes(real_tokens(mask)))

    def _embed(
        self,
        packing: Packing,
        ids: Tensor | None,
        segments: Tensor | None,
        positions: Tensor | None,
        embeds: Tensor | None,
    ) -> Tensor:
        """The embeddings see one long sentence, [1, T], with each token's own position."""
        if type(self.embeddings) is not BertEmbeddings:  # it may count positions in its own way
            return packing.pack(self.embeddings(ids, segments, positions, embeds))
        shape = packing.mask.shape
        if positions is None:
            positions = torch.arange(shape[1], device=packing.device)
        row = [
            x if x is None else packing.pack(x.expand(shape))[None]
            for x in (ids, segments, positions)
        ]
        row.append(embeds if embeds is None else packing.pack(embeds.to(self.dtype))[None])
        return self.embeddings(*row)[0]

    def _encode(self, hidden: Tensor, packing: Packing, reads: Reads) -> Tensor:
        if not len(hidden):
            return hidden.new_zeros(0, self.config.hidden_size)
        is_read = rows_read(reads, packing) if self.skips_unread_rows else None  # [T]
        whole_up_to = ONE_CHUNK_UP_TO if self.uses_onednn else self.chunk_tokens or 0
        if self.chunk_tokens is None or len(hidden) <= whole_up_to:
            return self._run_chunk(hidden, packing, is_read)
        result = hidden.new_empty(len(hidden), self.config.hidden_size)
        for rows, lengths in chunks(packing.lengths, self.chunk_tokens):
            read = None if is_read is None else is_read[rows]
            result[rows] = self._run_chunk(hidden[rows], Sentences(lengths, hidden.device), read)
        return result

    def _run_chunk(self, hidden: Tensor, rows: Sentences, is_read: Tensor | None) -> Tensor:
        """Filler is added once here, so that no linear layer has to."""
        if hidden.is_cpu and (self.uses_onednn or torch.is_autocast_enabled("cpu")):
            return self.run_layers(with_filler(hidden), rows, is_read)[: len(hidden)]
        return self.run_layers(hidden, rows, is_read)

    def run_layers(self, hidden: Tensor, rows: Sentences, is_read: Tensor | None = None) -> Tensor:
        if not self.has_berts_encoder:
            return self.encoder(hidden, rows).last_hidden_state
        *layers, last = self.encoder.layer
        for layer in layers:
            hidden = layer(hidden, rows)
        return last(hidden, rows, read=None if is_read is None else is_read.nonzero().flatten())
