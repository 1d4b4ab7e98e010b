"""The steps that optimize() tries, in order. Each replaces the modules of one class."""

import copy
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from minibert import model as plain
from minibert.base.pretrained import BertPreTrainedModel
from minibert.heads import BertLMPredictionHead
from minibert.speed import attention, buckets, graphs, heads, onednn
from minibert.speed.calibration import too_sensitive_for_int8, typical_inputs
from minibert.speed.compiling import OneSentence
from minibert.speed.frozen import AddAndNorm, FrozenLinear, LinearGelu, linear_from
from minibert.speed.heads import PackedHead
from minibert.speed.int8 import Int8Linear, fastest_float
from minibert.speed.packed import (
    FusedSelfAttention,
    PackedBertModel,
    PackedLayer,
    PackedSelfAttention,
)
from minibert.speed.small import SmallBatches
from minibert.speed.stock import is_edited
from minibert.speed.trainable import Dropout16, OneDnnLinear

# Tokens in a chunk. Larger chunks take more memory and fewer calls; beside float32's slow matrix
# multiplications, the calls hardly count.
CPU_CHUNK = {torch.float32: 1024, torch.bfloat16: 2048, torch.int8: 2048}
GPU_CHUNK = 65536
# Tokens, with padding, up to which a GPU waits for Python. In float32 it multiplies far slower.
GRAPH_TOKENS = {torch.float32: 512, torch.float16: 4096, torch.bfloat16: 4096}
# Values in all the [T, I] that a chunk holds at once on a CPU: 36 MB. glibc keeps at most 62 MB
# for reuse, so with more each layer would fault its pages in anew.
WIDE_ACTIVATIONS = 9 << 20
# What these do with a linear layer's result works in any precision.
TAKE_ANY_PRECISION = (
    *(FusedSelfAttention, AddAndNorm, PackedLayer),
    *(plain.BertSelfOutput, plain.BertIntermediate, plain.BertOutput),
)


IN_THE_LAYERS = (plain.BertEncoder, plain.BertLayer)


class Site(NamedTuple):
    """Where a module stands."""

    path: str
    ancestors: tuple[nn.Module, ...]

    def is_inside(self, kind: type | tuple[type, ...]) -> bool:
        return any(isinstance(ancestor, kind) for ancestor in self.ancestors)


class Step(NamedTuple):
    name: str
    kinds: tuple[type, ...]  # it replaces modules of exactly these classes
    replace: Callable[[Any, Site], nn.Module]
    inside: type | tuple[type, ...] | None = None  # and only those within a module of this class
    rounds: bool = False  # it lowers the precision, or must follow a step that does
    takes_relatives: bool = False  # it also replaces our own subclasses of its kinds


class NothingToDo(Exception):
    """A step does not concern this module. It is left out of the report."""


class Unsuitable(Exception):
    """A step cannot be applied to this module, for the reason given."""


class Steps:
    def __init__(
        self, model: BertPreTrainedModel, precision: str, training: bool, compile: bool
    ) -> None:
        self.model, self.config, self.device = model, model.config, model.device
        self.precision, self.training, self.compile = precision, training, compile
        self.takes_small_batches = not training and (compile or graphs.can_record(self.device))
        self.dtype = self.attention_dtype = getattr(torch, precision)
        if self.dtype == torch.int8:
            self.attention_dtype = fastest_float(self.device)

    def __iter__(self) -> Iterator[Step]:
        yield Step("skip padding", (plain.BertLayer,), self.pack_layer, takes_relatives=True)
        yield Step("skip padding", (BertLMPredictionHead,), lambda x, _: PackedHead(x))
        yield Step("pack the batch once", (plain.BertModel,), self.pack_once, takes_relatives=True)
        readers = (PackedBertModel, *heads.READERS)
        yield Step("skip unread rows", readers, self.skip_unread_rows, takes_relatives=True)
        if not self.training:
            yield from self.for_inference()
        elif self.device.type == "cpu":
            yield Step("16-bit dropout", (nn.Dropout,), lambda x, _: Dropout16(x), PackedLayer)
        # Without AVX-512 it still wins on the few rows that a head reads in inference.
        if onednn.beats_mkl(self.device) or (
            onednn.takes(self.device, torch.float32) and not self.training
        ):
            yield Step("oneDNN kernel", (nn.Linear,), self.use_onednn)

    def for_inference(self) -> Iterator[Step]:
        config, dtype, rounds = self.config, self.attention_dtype, self.dtype != torch.float32
        yield Step("fuse Q, K and V", (PackedSelfAttention,), self.fuse_projections)
        yield Step("fuse GELU", (plain.BertIntermediate,), _fuse_gelu, PackedLayer)
        ends = (plain.BertSelfOutput, plain.BertOutput)
        yield Step("fuse add and LayerNorm", ends, _fuse_add_and_norm, PackedLayer)
        in_attention = partial(Step, kinds=(PackedSelfAttention,), takes_relatives=True)
        if dtype != torch.float32:
            yield in_attention("16-bit attention", replace=self.round_attention, rounds=True)
        if onednn.beats_mkl(self.device):
            yield in_attention(
                "bucketed attention", replace=_with_kernel(buckets.where_faster), rounds=rounds
            )
        linears = (nn.Linear, LinearGelu)
        yield Step(f"{self.precision} weights", linears, self.freeze, IN_THE_LAYERS, rounds)
        if self.dtype == torch.int8:
            yield Step(
                "more bits where needed", linears, self.freeze_sensitive, IN_THE_LAYERS, rounds=True
            )
        if self.dtype == torch.float16:
            yield Step(
                "float16 residuals", (AddAndNorm,), lambda x, _: x.use_float16(), rounds=True
            )
        if attention.has_variable_length(self.device, dtype, config.head_size):
            yield in_attention(
                "FlashAttention", replace=_with_kernel(attention.variable_length), rounds=True
            )
        in_one_call = partial(Step, kinds=(PackedBertModel,), takes_relatives=True)
        if graphs.can_record(self.device):
            if self.compile:
                yield Step("compile", (AddAndNorm,), lambda x, _: x.use_compiler(), rounds=True)
            recorded = graphs.Graphs(self.device, GRAPH_TOKENS[dtype])
            yield in_one_call("CUDA graphs", replace=_with_small_batches(recorded))
        elif self.compile:
            yield in_one_call("compile", replace=_with_small_batches(OneSentence()))

    def pack_layer(self, layer: plain.BertLayer, site: Site) -> nn.Module:
        _require_unedited(
            plain.BertSelfAttention, *map(type, filter(_is_relative, layer.modules()))
        )
        return PackedLayer(layer)

    def pack_once(self, bert: plain.BertModel, site: Site) -> nn.Module:
        _require_unedited(plain.BertModel, plain.BertEncoder)
        if not all(isinstance(layer, PackedLayer) for layer in bert.layers_in_order()):
            raise Unsuitable("not every layer skips padding")
        if self.training:  # autograd would keep every chunk's activations anyway
            return PackedBertModel(bert, None, onednn.beats_mkl(self.device))
        if self.device.type != "cpu":
            return PackedBertModel(bert, GPU_CHUNK, False)
        # int8 holds one and its rotation. In a relative's own layers, it smooths it first.
        at_once = 3 if any(map(_is_relative, bert.layers_in_order())) else 2
        widest = WIDE_ACTIVATIONS // (at_once * self.config.intermediate_size)
        chunk = min(CPU_CHUNK[self.dtype], widest)
        return PackedBertModel(bert, chunk, onednn.takes(self.device, self.dtype))

    def skip_unread_rows(self, model: BertPreTrainedModel, site: Site) -> nn.Module:
        bert = model.base_model
        if site.ancestors:  # only the outermost module knows what is read
            raise NothingToDo
        if not isinstance(bert, PackedBertModel):
            raise Unsuitable("the batch is not packed once")
        if not bert.has_berts_encoder or type(bert.encoder.layer[-1]) is not PackedLayer:
            raise NothingToDo
        _require_unedited(plain.BertLayer, plain.BertAttention, plain.BertPooler)
        if model is not bert:
            _require_unedited(*type(model).__mro__, *map(type, model.children()))
            heads.announce_reads(model)
        bert.skips_unread_rows = True
        return model

    def fuse_projections(self, module: PackedSelfAttention, site: Site) -> nn.Module:
        if {type(module.query), type(module.key), type(module.value)} != {nn.Linear}:
            raise Unsuitable("they are not three linear layers")
        return FusedSelfAttention(module)

    def round_attention(self, module: PackedSelfAttention, site: Site) -> nn.Module:
        """Take the mean key from every key. Each query's scores then fall by one amount, which the
        softmax ignores. Some checkpoints' scores are near 400, where bfloat16 counts in twos."""
        if site.path in self.sensitive:
            raise NothingToDo
        if isinstance(module, FusedSelfAttention):
            query, key, value = module.qkv.bias.chunk(3)
            mean_key = module.qkv(self.typical[f"{site.path}.key"]).mean(dim=0).chunk(3)[1]
            module.qkv = linear_from(module.qkv.weight, torch.cat([query, key - mean_key, value]))
        module.dtype = self.attention_dtype
        return module

    def use_onednn(self, linear: nn.Linear, site: Site) -> nn.Module:
        if site.is_inside(IN_THE_LAYERS) and not self.training:  # these are to be frozen
            raise NothingToDo
        return OneDnnLinear(linear)

    def freeze(self, linear: nn.Linear, site: Site) -> nn.Module:
        if site.path in self.sensitive:
            raise NothingToDo
        return self._frozen(linear, site, self.dtype)

    def freeze_sensitive(self, linear: nn.Linear, site: Site) -> nn.Module:
        """The layers that int8 left alone."""
        if site.path not in self.sensitive:
            raise NothingToDo
        is_half = self.sensitive[site.path] == 16
        return self._frozen(linear, site, self.attention_dtype if is_half else torch.float32)

    def _frozen(self, linear: nn.Linear, site: Site, dtype: torch.dtype) -> nn.Module:
        holder = site.ancestors[-1]
        is_known_use = site.is_inside(PackedLayer) and (
            type(holder) in TAKE_ANY_PRECISION or any(map(_is_relative, site.ancestors[-2:]))
        )
        options = {"gelu": isinstance(linear, LinearGelu), "to_float32": not is_known_use}
        if dtype == torch.int8:
            path = f"{site.path}.dense" if options["gelu"] else site.path.replace(".qkv", ".query")
            rotate = not path.endswith("attention.output.dense")  # its input has no outliers
            frozen: nn.Module = Int8Linear(
                linear.weight, linear.bias, self.typical.get(path), rotate, **options
            )
        else:
            frozen = FrozenLinear(linear.weight, linear.bias, dtype, **options)
        if not is_known_use:  # the user's code, or a hook, may read it
            frozen.weight = linear.weight
        return frozen

    @cached_property
    def typical(self) -> dict[str, Tensor]:
        return typical_inputs(self.model)

    @cached_property
    def sensitive(self) -> dict[str, int]:
        return too_sensitive_for_int8(self.model, self.typical) if self.dtype == torch.int8 else {}


def _is_relative(module: nn.Module) -> bool:
    return any(each.__module__.startswith("minibert.family") for each in type(module).__mro__)


def _require_unedited(*kinds: type) -> None:
    """For a step that skips the code of these classes, or some of the rows that they are given."""
    for kind in kinds:
        if is_edited(kind):
            raise Unsuitable(f"the source of {kind.__name__} has been edited")


def _fuse_gelu(block: plain.BertIntermediate, site: Site) -> nn.Module:
    _require_unedited(plain.BertIntermediate)
    is_exact_gelu = isinstance(block.activation, nn.GELU) and block.activation.approximate == "none"
    if not is_exact_gelu or type(block.dense) is not nn.Linear:
        raise Unsuitable("it is not a linear layer and the exact GELU")
    return LinearGelu(block.dense)


def _fuse_add_and_norm(block: plain.BertSelfOutput | plain.BertOutput, site: Site) -> nn.Module:
    _require_unedited(type(block))
    if (type(block.dropout), type(block.LayerNorm)) != (nn.Dropout, nn.LayerNorm):
        raise Unsuitable("it is not dropout and LayerNorm")
    return AddAndNorm(block.dense, block.LayerNorm)


def _with_kernel(kernel: attention.Kernel) -> Callable[[PackedSelfAttention, Site], nn.Module]:
    def replace(module: PackedSelfAttention, site: Site) -> nn.Module:
        module.kernel = kernel
        return module

    return replace


def _with_small_batches(small: SmallBatches) -> Callable[[PackedBertModel, Site], nn.Module]:
    def replace(bert: PackedBertModel, site: Site) -> nn.Module:
        bert.small_batches = copy.copy(small)
        return bert

    return replace
