"""A stable name for each activation, and the hook that reads or replaces it.

Index [b, s] of an activation is token s of sentence b. In the layers, a hook sees zeros at padding.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from minibert.base.inputs import real_tokens
from minibert.base.outputs import is_attention
from minibert.base.pretrained import BertPreTrainedModel
from minibert.errors import InputError
from minibert.model import BertModel
from minibert.speed.search import optimizations_of

Hook = Callable[[Tensor], Tensor]


class Site(NamedTuple):
    module: str  # its path under the embeddings, or under a layer
    # "embedded" [B or 1, S, H], "tokens" [B, S, ...], "heads" [B, S, N * D] or "map" [B, N, S, S]
    layout: str
    is_input: bool = False  # the module's first argument, and not its result


EMBEDDING_SITES = {
    "word": Site("word_embeddings", "embedded"),
    "segment": Site("token_type_embeddings", "embedded"),
    "position": Site("position_embeddings", "embedded"),
    "output": Site("", "embedded"),
}
LAYER_SITES = {
    "input": Site("", "tokens", is_input=True),
    "query": Site("{attention}.query", "heads"),
    "key": Site("{attention}.key", "heads"),
    "value": Site("{attention}.value", "heads"),
    "scores": Site("{attention}.softmax", "map", is_input=True),
    "weights": Site("{attention}.softmax", "map"),
    "heads": Site("{mix}", "heads", is_input=True),
    "attention_update": Site("{mix}", "tokens"),
    "middle": Site("{middle}", "tokens"),
    "gelu": Site("{narrow}", "tokens", is_input=True),
    "feed_forward_update": Site("{narrow}", "tokens"),
    "output": Site("", "tokens"),
}
BERTS_PARTS = ("attention.output.dense", "attention.output", "output.dense")  # mix, middle, narrow
QKV = ("query", "key", "value")


def activation_names(model: BertPreTrainedModel) -> list[str]:
    """Every name, in the order that data flows."""
    layers = range(model.config.num_hidden_layers)
    embeddings = model.base_model.embeddings
    present = [
        name
        for name, site in EMBEDDING_SITES.items()
        if not site.module or isinstance(getattr(embeddings, site.module, None), nn.Module)
    ]
    return [f"embeddings.{name}" for name in present] + [
        f"layers.{layer}.{name}" for layer in layers for name in LAYER_SITES
    ]


def matching_names(model: BertPreTrainedModel, patterns: Iterable[str]) -> list[str]:
    """The names that the patterns stand for, where * matches anything."""
    names, found = activation_names(model), []
    for pattern in patterns:
        matches = [name for name in names if fnmatchcase(name, pattern)]
        if not matches:
            raise InputError(
                f"no activation is named {pattern!r}; use "
                f"embeddings.{{{','.join(EMBEDDING_SITES)}}} "
                f"or layers.{{0..{model.config.num_hidden_layers - 1}}}.{{{','.join(LAYER_SITES)}}}"
            )
        found += matches
    return list(dict.fromkeys(found))


@contextmanager
def hooked(model: BertPreTrainedModel, hooks: Iterable[tuple[str, Hook]]) -> Iterator[None]:
    """Within the block, each named activation is replaced by what its hook returns."""
    if (optimizations := optimizations_of(model)) and not optimizations.training:
        raise InputError("an optimised model fuses its activations away; use the plain one")
    bert = model.base_model
    current: dict[Any, Any] = {}  # of the call that is running

    def note_shape(_: nn.Module, args: tuple[Any, ...]) -> None:
        ids, embeds = args[0], args[-1]
        current.clear()
        current["shape"] = (embeds if ids is None else ids).shape[:2]

    def note_layer(layer: nn.Module, args: tuple[Any, ...]) -> None:
        if "real" not in current:  # an edited encoder may give its later layers other masks
            current["real"] = real_tokens(args[1])  # [B, S]
        current[layer] = current.get(layer, 0) + 1  # a shared layer runs several times

    with ExitStack() as undo:
        undo.enter_context(bert.embeddings.register_forward_pre_hook(note_shape))
        for layer in set(bert.layers_in_order()):
            undo.enter_context(layer.register_forward_pre_hook(note_layer))
        for name, hook in hooks:
            _attach(bert, name, hook, current, undo)
        yield


def _attach(
    bert: BertModel, name: str, hook: Hook, current: Mapping[Any, Any], undo: ExitStack
) -> None:
    *owner, last = name.split(".")
    site = (EMBEDDING_SITES if len(owner) == 1 else LAYER_SITES)[last]
    turn = third = None
    if len(owner) == 1:
        parent: nn.Module = bert.embeddings
        module = parent.get_submodule(site.module)
    else:
        so_far = bert.layers_in_order()[: int(owner[1]) + 1]
        parent, turn = so_far[-1], so_far.count(so_far[-1])
        module, third = _find(parent, site, last)

    def checked(value: Tensor) -> Tensor:
        result = hook(value)
        if not isinstance(result, Tensor) or result.shape != value.shape:
            got = list(result.shape) if isinstance(result, Tensor) else result
            raise InputError(f"{name} has shape {list(value.shape)}, but was replaced by {got}")
        return result

    def in_its_turn(value: Tensor) -> Tensor:
        if current.get(parent) != turn:
            return value
        if third is None:
            return through_hook(value)
        parts = list(value.chunk(3, dim=2))
        parts[third] = through_hook(parts[third])
        return torch.cat(parts, dim=2)

    def through_hook(value: Tensor) -> Tensor:
        if site.layout == "embedded":  # a copy, which a hook may change in place
            return checked(value.expand(*current["shape"], -1).clone())
        if site.layout == "map":
            return checked(value if site.is_input else value * current["real"][:, None, :, None])
        real = current["real"][:, :, None]
        shown = value.masked_fill(~real, 0)
        if site.layout == "heads":
            shown = shown.unflatten(2, (-1, bert.config.head_size))
        return checked(shown).flatten(2).where(real, value)  # an edited model may read the padding

    if site.is_input:
        undo.enter_context(
            module.register_forward_pre_hook(lambda _, args: (in_its_turn(args[0]), *args[1:]))
        )
    else:
        undo.enter_context(
            module.register_forward_hook(lambda _, args, result: in_its_turn(result))
        )


def _find(layer: nn.Module, site: Site, name: str) -> tuple[nn.Module, int | None]:
    """A site's module. Where one matrix gives Q, K and V, also which third of its result."""
    attention = next((path for path, x in layer.named_modules() if is_attention(path, x)), "")
    mix, middle, narrow = getattr(layer, "as_in_bert", BERTS_PARTS)
    if name in QKV and not hasattr(block := layer.get_submodule(attention), name):
        return next(x for x in block.children() if hasattr(x, "out_features")), QKV.index(name)
    path = site.module.format(attention=attention, mix=mix, middle=middle, narrow=narrow)
    return layer.get_submodule(path), None
