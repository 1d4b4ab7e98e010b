"""A stable name for each activation, and the hook that reads or replaces it.

Inside the model activations are packed, [T, ...]. A hook sees them padded, [B, S, ...], so that
index [b, s] is token s of sentence b, with zeros at padding.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from torch import Tensor, nn

from minibert.base.pretrained import BertPreTrainedModel
from minibert.errors import InputError
from minibert.model import BertModel
from minibert.packing import Packing

Hook = Callable[[Tensor], Tensor]


class Site(NamedTuple):
    module: str  # its path under the embeddings, or under a layer
    layout: (
        str  # "embedded" [B or 1, S, H], "tokens" [T, ...], "heads" [T, N * D], "map" [B, N, S, S]
    )
    is_input: bool = False  # the module's first argument, and not its result


EMBEDDING_SITES = {
    "word": Site("word_embeddings", "embedded"),
    "segment": Site("token_type_embeddings", "embedded"),
    "position": Site("position_embeddings", "embedded"),
    "output": Site("", "embedded"),
}
LAYER_SITES = {
    "input": Site("", "tokens", is_input=True),
    "query": Site("attention.self.query", "heads"),
    "key": Site("attention.self.key", "heads"),
    "value": Site("attention.self.value", "heads"),
    "scores": Site("attention.self.softmax", "map", is_input=True),
    "weights": Site("attention.self.softmax", "map"),
    "heads": Site("attention.output", "heads", is_input=True),
    "attention_update": Site("attention.output.dense", "tokens"),
    "middle": Site("attention.output", "tokens"),
    "gelu": Site("intermediate", "tokens"),
    "feed_forward_update": Site("output.dense", "tokens"),
    "output": Site("output", "tokens"),
}


def activation_names(model: BertPreTrainedModel) -> list[str]:
    """Every name, in the order that data flows."""
    layers = range(model.config.num_hidden_layers)
    return [f"embeddings.{name}" for name in EMBEDDING_SITES] + [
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
    if model.optimized_for:
        raise InputError("an optimised model fuses its activations away; use the plain one")
    bert = model.base_model
    current: dict[str, Any] = {}  # of the call that is running

    def note_shape(_: nn.Module, args: tuple[Any, ...]) -> None:
        ids, embeds = args[0], args[-1]
        current["shape"] = (embeds if ids is None else ids).shape[:2]

    with ExitStack() as undo:
        undo.enter_context(bert.embeddings.register_forward_pre_hook(note_shape))
        undo.enter_context(
            bert.encoder.register_forward_pre_hook(lambda _, args: current.update(packing=args[1]))
        )
        for name, hook in hooks:
            _attach(bert, name, hook, current, undo)
        yield


def _attach(
    bert: BertModel, name: str, hook: Hook, current: Mapping[str, Any], undo: ExitStack
) -> None:
    *owner, last = name.split(".")
    parent: Any = bert.embeddings if len(owner) == 1 else bert.encoder.layer[int(owner[1])]
    site = (EMBEDDING_SITES if len(owner) == 1 else LAYER_SITES)[last]
    if site.layout == "map":  # the fused kernel never holds these
        undo.callback(setattr, parent.attention.self, "by_hand", parent.attention.self.by_hand)
        parent.attention.self.by_hand = True

    def checked(value: Tensor) -> Tensor:
        result = hook(value)
        if not isinstance(result, Tensor) or result.shape != value.shape:
            got = list(result.shape) if isinstance(result, Tensor) else result
            raise InputError(f"{name} has shape {list(value.shape)}, but was replaced by {got}")
        return result

    def through_hook(value: Tensor) -> Tensor:
        if site.layout == "embedded":  # a copy, which a hook may change in place
            return checked(value.expand(*current["shape"], -1).clone())
        packing: Packing = current["packing"]
        if site.layout == "map":
            return checked(value if site.is_input else value * packing.mask[:, None, :, None])
        if site.layout == "heads":
            value = value.unflatten(1, (-1, bert.config.head_size))
        return packing.pack(checked(packing.unpack(value))).flatten(1)

    module = parent.get_submodule(site.module)
    if site.is_input:
        undo.enter_context(
            module.register_forward_pre_hook(lambda _, args: (through_hook(args[0]), *args[1:]))
        )
    else:
        undo.enter_context(
            module.register_forward_hook(lambda _, args, result: through_hook(result))
        )
