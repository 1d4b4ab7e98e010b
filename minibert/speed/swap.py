"""optimize(): copy a model, and replace the parts of the copy that can go faster when frozen."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from minibert import onednn
from minibert.base.options import check_precision
from minibert.base.pretrained import BertPreTrainedModel, Model
from minibert.errors import InputError
from minibert.model import BertModel, BertSelfAttention
from minibert.packing import Packing
from minibert.speed.encoder import ChunkedEncoder, residual_dtype
from minibert.speed.int8 import Int8Linear
from minibert.speed.linear import FrozenLinear
from minibert.speed.probe import typical_inputs

Step = Callable[[Tensor], Tensor]


class OptimizedBertModel(BertModel):
    """Packs the ids before it embeds them, so that padding costs nothing there either."""

    def embed(self, packing: Packing, *inputs: Tensor | None) -> Tensor:
        ids, segments, positions, embeds = inputs
        shape = packing.mask.shape
        if positions is None:
            positions = torch.arange(shape[1], device=packing.mask.device)
        rows = [
            x if x is None else packing.pack(x.expand(shape)) for x in (ids, segments, positions)
        ]
        return self.embeddings(*rows, embeds if embeds is None else packing.pack(embeds.float()))


class FusedSelfAttention(BertSelfAttention):
    """Q, K and V from one product in place of three."""

    def __init__(self, plain: BertSelfAttention, projection: Step, dtype: torch.dtype) -> None:
        nn.Module.__init__(self)
        self.head_size, self.by_hand = plain.head_size, False
        self.softmax, self.dropout = plain.softmax, plain.dropout
        self.projection = projection
        self.dtype = dtype  # that attention runs in

    def project(self, hidden: Tensor) -> tuple[Tensor, ...]:
        tokens, size = hidden.shape
        fused = self.projection(hidden).to(self.dtype)  # [T, 3H]
        return fused.view(tokens, 3, size // self.head_size, self.head_size).unbind(1)


def optimize(model: Model, precision: str = "float32") -> Model:
    """A faster copy of `model` for inference, with the same call. `model` is left as it was.

    The precision is that of the layers' matrix products. The embeddings, the heads and all outputs
    stay in float32, and so do residuals and LayerNorm in every precision but float16.
    """
    return optimize_sharing(model, precision, share=False)


@torch.no_grad()
def optimize_sharing(model: Model, precision: str, share: bool) -> Model:
    """optimize(). With `share` it copies no weights, so the caller must never change them."""
    if not isinstance(model, BertPreTrainedModel) or model.optimized_for:
        raise InputError("optimize() takes a minibert model that is not yet optimised")
    check_precision(precision, model.device)
    # The layers' matrices are about to be replaced, so the copy borrows them until then.
    linears = [m for m in model.base_model.encoder.modules() if isinstance(m, nn.Linear)]
    weights = model.parameters() if share else [linear.weight for linear in linears]
    borrowed = {id(weight): nn.Parameter(weight.float(), False) for weight in weights}
    fast = copy.deepcopy(model, borrowed).float().eval().requires_grad_(False)
    bert, config, dtype = fast.base_model, fast.config, getattr(torch, precision)

    typical = {} if dtype == torch.float32 else typical_inputs(bert)
    for layer in bert.encoder.layer:
        _swap_layer(layer, dtype, typical, fuse_gelu=config.hidden_act == "gelu")
    bert.encoder = ChunkedEncoder(bert.encoder.layer, config, fast.device, dtype)
    # glibc hands large freed blocks back to the system, and every layer then pays to fault them
    # in again, until it has once seen a block of this size freed. The pages are never touched.
    torch.empty(31 << 20, dtype=torch.uint8, device="cpu")
    bert.__class__ = OptimizedBertModel
    fast.optimized_for = bert.optimized_for = precision
    return fast.eval()


def _swap_layer(
    layer: Any, dtype: torch.dtype, typical: dict[nn.Module, Tensor], fuse_gelu: bool
) -> None:
    def freeze(*linears: nn.Linear, gelu: bool = False, rotate: bool = True) -> Step:
        weight = torch.cat([each.weight for each in linears]) if linears[1:] else linears[0].weight
        bias = torch.cat([each.bias for each in linears])
        if dtype != torch.int8:
            return FrozenLinear(weight.detach(), bias, dtype, gelu)
        rows = typical.get(linears[0])
        return Int8Linear(weight, bias, typical_inputs=rows, rotate=rotate, gelu=gelu)

    attention, mixer = layer.attention.self, layer.attention.output
    products = [attention.query, attention.key, attention.value]
    products += [block.dense for block in (mixer, layer.intermediate, layer.output)]
    if not all(isinstance(product, nn.Linear) for product in products):
        raise InputError("optimize() would drop this model's adapters; merge them in first")
    attention_dtype = dtype
    if dtype == torch.int8:
        has_bfloat16 = onednn.takes(mixer.LayerNorm.weight, torch.bfloat16)
        attention_dtype = torch.bfloat16 if has_bfloat16 else torch.float32
    if attention_dtype != torch.float32:
        _centre_keys(attention.key, typical[attention.query])
    projection = freeze(attention.query, attention.key, attention.value)
    layer.attention.self = FusedSelfAttention(attention, projection, attention_dtype)
    _swap(mixer, dense=freeze(mixer.dense, rotate=False))  # what attention gives has no outliers
    if fuse_gelu:
        _swap(layer, intermediate=freeze(layer.intermediate.dense, gelu=True))
    else:
        _swap(layer.intermediate, dense=freeze(layer.intermediate.dense))
    _swap(layer.output, dense=freeze(layer.output.dense))
    for block in (mixer, layer.output):
        norm = _frozen_norm(block.LayerNorm, residual_dtype(dtype))
        _swap(block, LayerNorm=norm, dropout=_unchanged)


def _centre_keys(key: nn.Linear, typical: Tensor) -> None:
    """Take the mean key from every key. Each query's scores then fall by one amount, which the
    softmax ignores. Some checkpoints' scores are near 400, where bfloat16 counts in twos."""
    key.bias = nn.Parameter(key.bias - key(typical).mean(dim=0), requires_grad=False)


def _swap(parent: nn.Module, **steps: Step) -> None:
    """Replace child modules with plain functions. A module is slower to look up and to call,
    which shows on one short sentence."""
    for name, step in steps.items():
        delattr(parent, name)
        setattr(parent, name, step)


def _frozen_norm(norm: nn.LayerNorm, dtype: torch.dtype) -> Step:
    weight, bias = norm.weight.to(dtype), norm.bias.to(dtype)
    return partial(
        torch.layer_norm,
        normalized_shape=norm.normalized_shape,
        weight=weight,
        bias=bias,
        eps=norm.eps,
    )


def _unchanged(x: Tensor) -> Tensor:
    return x
