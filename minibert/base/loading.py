"""From a checkpoint to a model: which stored weight goes where, and which may be new."""

import inspect
import re
from collections.abc import Container, Iterable
from functools import cache
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from minibert.base import hub, layout
from minibert.base.arguments import NO_EFFECT, refuse_unsupported
from minibert.base.checkpoint import modern_name, read_weights
from minibert.base.files import PathLike
from minibert.base.initialization import DeferredInitialization
from minibert.base.options import choose_device
from minibert.base.settings import read_config
from minibert.config import BertConfig
from minibert.errors import CheckpointError, InputError

if TYPE_CHECKING:
    from minibert.base.pretrained import BertPreTrainedModel, Model

# These may all name their head "classifier", so only the config tells their checkpoints apart.
CLASSIFIERS = re.compile(r"For(SequenceClassification|TokenClassification|MultipleChoice|Question)")


def load_model(
    kind: "type[Model]",
    name: PathLike,
    arguments: tuple[Any, ...],
    options: dict[str, Any],
    config: BertConfig | PathLike | None,
    dtype: torch.dtype | str | None,
    device_map: Any,
    new_head: bool,
    any_sizes: bool,
) -> "Model":
    device, hub_options = _device(device_map), hub.take_hub_options(options)
    given = None if config is None else _as_config(kind, config)
    in_file = read_config(name, may_be_absent=given is not None, **hub_options)
    saved = (
        given if given and not in_file else (given or kind.config_class).from_saved(in_file, name)
    )
    config, keywords = _share_options(kind, given or saved, bool(given), arguments, options)
    new_head |= config._labels_were_set or config.id2label != saved.id2label

    folder = hub.locate(name, layout.WEIGHTS_FILES, **hub_options)
    weights = read_weights(folder)
    depth = saved.num_hidden_layers
    too_deep = [key for key in weights if re.search(rf"\blayers?\.{depth}\.", key)]
    if too_deep and _is_stock(kind):
        raise CheckpointError(
            f"{name} has the weight {too_deep[0]}, past the number of layers in its config.json; "
            "fix the config"
        )
    ours = set(CLASSIFIERS.findall(" ".join(x.__name__ for x in kind.__mro__ if _is_stock(x))))
    if ours and set(CLASSIFIERS.findall(" ".join(saved.architectures or []))) - ours:
        weights = {key: t for key, t in weights.items() if not key.startswith("classifier.")}

    def build(config: BertConfig) -> "Model":
        with torch.device("cpu"), initialization:
            return kind(config, *arguments, **keywords)

    initialization, dtype = DeferredInitialization(), _dtype(dtype, in_file, weights)
    model = build(config)
    if _decoder_is_stored_apart(model, weights):  # as in transformers, whatever the config says
        model = build(config.overridden(tie_word_embeddings=False))
    missing = _assign(model, weights, dtype)
    roles = _roles(model, missing)
    pooler = [key for key in missing if key.startswith("pooler.") and roles[key] == "head"]
    is_wanted = new_head or keywords.get("add_pooling_layer")
    if len(pooler) == 2 and all(missing[key] is None for key in pooler):  # of a bare BertModel
        model.base_model.pooler = model.base_model.pooler if is_wanted else None
        missing = {key: x for key, x in missing.items() if key not in pooler}
    if config.num_labels != saved.num_labels:  # so a user's own last layer must be new too
        state = model.state_dict()
        roles |= {
            x: "head" for x in roles if roles[x] == "own" and config.num_labels in state[x].shape
        }
    _check_missing(model, missing, roles, new_head, any_sizes, str(name))
    initialization.finish()
    model.loaded_from, model.name_or_path = folder.resolve(), str(name)
    return model.to(device, dtype).eval()


def _as_config(kind: "type[Model]", config: Any) -> BertConfig:
    if isinstance(config, BertConfig):
        return config
    if hasattr(config, "to_dict"):  # transformers'
        return kind.config_class.from_saved(config.to_dict(), "the config")
    return kind.config_class.from_pretrained(config)


def _share_options(
    kind: "type[Model]",
    config: BertConfig,
    is_given: bool,
    arguments: tuple[Any, ...],
    options: dict[str, Any],
) -> tuple[BertConfig, dict[str, Any]]:
    """A copy of the config with its overrides, and the keywords for the constructor."""
    signature = inspect.signature(kind.__init__)
    keywords = {name: x for name, x in options.items() if name in signature.parameters}
    others = {name: x for name, x in options.items() if name not in keywords}
    overrides = config.take_overrides(options)
    rest = {name: x for name, x in others.items() if name not in overrides}
    if any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values()):
        passed = others if is_given else rest  # as in transformers
        keywords |= {name: x for name, x in passed.items() if name not in NO_EFFECT}
    else:
        refuse_unsupported(rest)
    try:
        signature.bind(None, config, *arguments, **keywords)
    except TypeError as error:
        raise InputError(f"cannot build a {kind.__name__}: {error}") from error
    return config.overridden(**overrides), keywords


def _device(device_map: Any) -> torch.device:
    if isinstance(device_map, dict):
        if len(set(map(str, device_map.values()))) != 1:
            raise InputError("device_map must name one device, since minibert splits no model")
        device_map = next(iter(device_map.values()))
    if device_map is None:
        return torch.device("cpu")
    return choose_device(None if device_map in ("auto", "balanced", "sequential") else device_map)


def _dtype(dtype: Any, in_file: dict[str, Any], weights: dict[str, Tensor]) -> torch.dtype:
    if dtype == "auto":
        stored = next((x.dtype for x in weights.values() if x.is_floating_point()), None)
        dtype = in_file.get("dtype") or in_file.get("torch_dtype") or stored
    found = getattr(torch, dtype, None) if isinstance(dtype, str) else dtype or torch.float32
    if not (isinstance(found, torch.dtype) and found.is_floating_point):
        raise InputError(f"dtype is {dtype!r}, but must be a floating-point dtype, or 'auto'")
    return found


def _decoder_is_stored_apart(model: "BertPreTrainedModel", weights: dict[str, Tensor]) -> bool:
    """A tied weight may be stored under either name. Fill in the other, and compare the two."""
    if (decoder := model.get_output_embeddings()) is None:
        return False
    state, differs = model.state_dict(keep_vars=True), False
    for parameter in decoder.parameters():
        names = [name for name, x in state.items() if x is parameter]
        stored = [x for name in names if (x := _stored(model, name, weights)) is not None]
        weights |= {x: stored[0] for x in names if stored and _stored(model, x, weights) is None}
        differs |= not all(x.is_set_to(stored[0]) or x.equal(stored[0]) for x in stored)
    if not model.config.tie_word_embeddings and (shared := getattr(model, "shared_bias", None)):
        # The two biases are then apart. Like transformers, take a missing one for zeros.
        names = [shared, f"{model.decoder_path}.bias"]
        for stored_bias in [weights[name] for name in names if name in weights]:
            weights |= {x: torch.zeros_like(stored_bias) for x in names if x not in weights}
    return differs


def _assign(
    model: "BertPreTrainedModel", weights: dict[str, Tensor], dtype: torch.dtype
) -> dict[str, Tensor | None]:
    """Give the model each stored tensor that fits. Return what is stored for the others."""
    missing: dict[str, Tensor | None] = {}
    filled, used = set(), set()
    for name, own in model.state_dict(keep_vars=True).items():
        if own in filled:  # a tied weight
            continue
        stored = _stored(model, name, weights)
        is_float = own.is_floating_point()
        if stored is None or (stored.shape, stored.is_floating_point()) != (own.shape, is_float):
            if stored is not None or isinstance(own, nn.Parameter):
                missing[name] = stored
            continue
        address = stored.data_ptr()  # two parameters must not share memory
        must_copy = address in used or address % stored.element_size() != 0  # old files misalign
        own.data = stored.to(dtype if is_float else own.dtype, copy=must_copy).contiguous()
        filled.add(own)
        used.add(address)
    return missing


def _stored(model: nn.Module, name: str, weights: dict[str, Tensor]) -> Tensor | None:
    """A checkpoint may have the "bert." prefix or not, and a user's class any other."""
    for owner, key in _owners(model, name):
        for each in (modern_name(key), f"{owner.base_model_prefix}.{modern_name(key)}"):
            if each in weights:
                return weights[each]
    return None


def _owners(module: Any, name: str) -> list[tuple[Any, str]]:
    """The models that hold a tensor, from the outside in, and its name within each."""
    parts, owners = name.split("."), []
    for depth, part in enumerate(parts):
        if hasattr(type(module), "base_model_prefix"):
            owners.append((module, ".".join(parts[depth:])))
        module = getattr(module, part, None)
    return owners


def _check_missing(
    model: "BertPreTrainedModel",
    missing: dict[str, Tensor | None],
    roles: dict[str, str],
    new_head: bool,
    any_sizes: bool,
    source: str,
) -> None:
    for name, stored in missing.items():
        role = roles[name]
        if (new_head and role == "head") or (any_sizes and stored is not None):
            continue
        if stored is not None:
            raise CheckpointError(
                f"{name} in {source} is {stored.dtype} {list(stored.shape)}, but the model needs "
                f"{list(model.state_dict()[name].shape)}; use these weights' own config, or pass "
                "ignore_mismatched_sizes=True to train it anew"
            )
        if role == "body":
            raise CheckpointError(
                f"{source} lacks the weight {name}; use its own config, or fetch it again"
            )
        # Only heads read the pooler. If a user's own head is new, the pooler may be new with it.
        if role == "head" and not ("pooler." in name and "own" in roles.values()):
            raise CheckpointError(
                f"{source} has no {type(model).__name__} head ({name} is missing); choose a "
                "checkpoint that was trained for this task, or pass num_labels= or "
                "new_head=True to train one"
            )


def _roles(model: nn.Module, names: Iterable[str]) -> dict[str, str]:
    """Whether each weight is of a stock body, of a stock head, or the user's own."""

    @cache
    def stock_names(owner: Any) -> Container[str]:
        """Those of the nearest stock class that the owner is built on."""
        for kind in filter(_is_stock, type(owner).__mro__):
            if "forward" in {
                name for each in kind.__mro__ if _is_stock(each) for name in vars(each)
            }:
                with torch.device("meta"), DeferredInitialization():
                    return kind(owner.config).state_dict().keys()
        return ()

    def role(name: str) -> str:
        owner, key = _owners(model, name)[-1]
        if key in stock_names(owner):
            return "body" if owner.base_model is owner and "pooler." not in key else "head"
        blocks = [x for path, x in owner.named_modules() if path and key.startswith(f"{path}.")]
        return "head" if any(type(x).__module__ == "minibert.heads" for x in blocks) else "own"

    return {name: role(name) for name in names}


def _is_stock(kind: type) -> bool:
    return kind.__module__.startswith("minibert.")
