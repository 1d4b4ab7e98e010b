"""From a checkpoint to a model: which stored weight goes where, and which may be new."""

import inspect
import re
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from minibert.base import hub, layout
from minibert.base.arguments import NO_EFFECT, refuse_unsupported
from minibert.base.checkpoint import ALIASES, modern_name, read_weights
from minibert.base.files import PathLike
from minibert.base.initialization import DeferredInitialization
from minibert.base.options import choose_device
from minibert.base.settings import read_config
from minibert.config import BertConfig
from minibert.errors import CheckpointError, InputError

if TYPE_CHECKING:
    from minibert.base.pretrained import BertPreTrainedModel, Model

# These three name their head "classifier", so only the config tells their checkpoints apart.
CLASSIFIERS = {
    "BertForSequenceClassification",
    "BertForTokenClassification",
    "BertForMultipleChoice",
}
# BERT's own weights. Any other is a user's, and may be new.
BODY = re.compile(
    r"(embeddings\.((word|position|token_type)_embeddings|LayerNorm)"
    r"|encoder\.layer\.(?P<layer>\d+)\.(attention\.self\.(query|key|value)|intermediate\.dense"
    r"|(attention\.)?output\.(dense|LayerNorm)))\.(weight|bias)"
)
HEAD = re.compile(r"(pooler\.dense|cls\.(predictions|seq_relationship)(\..+)?)\.(weight|bias)")
LAST_LAYER = re.compile(r"(classifier|qa_outputs)\.(weight|bias)")  # stock only in a stock class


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
    in_file = read_config(name, **hub_options)
    given = None if config is None else _as_config(kind, config)
    saved = (given or kind.config_class).from_saved(in_file, name)
    config, keywords = _share_options(kind, given or saved, arguments, options)
    new_head |= config._labels_were_set or config.id2label != saved.id2label

    folder = hub.locate(name, layout.WEIGHTS_FILES, **hub_options)
    weights = read_weights(folder)
    config, dtype = _settle_ties(config, weights), _dtype(dtype, in_file, weights)
    depth = saved.num_hidden_layers
    if _is_stock(kind) and any(key.startswith(f"encoder.layer.{depth}.") for key in weights):
        raise CheckpointError(
            f"{name} has weights for encoder.layer.{depth}, past the num_hidden_layers of its "
            "config.json; fix the config"
        )
    inherited = {each.__name__ for each in kind.__mro__}
    if CLASSIFIERS & inherited and CLASSIFIERS.intersection(saved.architectures or []) - inherited:
        weights = {key: t for key, t in weights.items() if not key.startswith("classifier.")}

    with torch.device("cpu"), DeferredInitialization() as initialization:
        model = kind(config, *arguments, **keywords)
    missing = _assign(model, weights, dtype)
    pooler = {"pooler.dense.weight", "pooler.dense.bias"}
    if "BertModel" in inherited and pooler <= missing.keys() - weights.keys():
        model.base_model.pooler = None
        missing = {key: x for key, x in missing.items() if key not in pooler}
    _check_missing(model, missing, new_head, any_sizes, str(name))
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
    kind: "type[Model]", config: BertConfig, arguments: tuple[Any, ...], options: dict[str, Any]
) -> tuple[BertConfig, dict[str, Any]]:
    """The config with its overrides, and the keywords for the constructor."""
    signature = inspect.signature(kind.__init__)
    keywords = {name: x for name, x in options.items() if name in signature.parameters}
    overrides = config.take_overrides(options)
    rest = {name: x for name, x in options.items() if name not in keywords}
    if any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values()):
        keywords |= {name: x for name, x in rest.items() if name not in NO_EFFECT}
    else:
        refuse_unsupported(rest)
    try:
        signature.bind(None, config, *arguments, **keywords)
    except TypeError as error:
        raise InputError(f"cannot build a {kind.__name__}: {error}") from error
    return config.overridden(**overrides) if overrides else config, keywords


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


def _settle_ties(config: BertConfig, weights: dict[str, Tensor]) -> BertConfig:
    """Store each weight under the names that the model will ask for. As in transformers, a decoder
    that differs from the embeddings is kept, whatever the config says."""
    if not config.tie_word_embeddings:
        # The decoder's bias is then its own. Like transformers, take a missing one for zeros.
        first, second = "cls.predictions.bias", "cls.predictions.decoder.bias"
        if (stored := weights.get(first, weights.get(second))) is not None:
            weights.setdefault(first, torch.zeros_like(stored))
            weights.setdefault(second, torch.zeros_like(stored))
        return config
    pairs = [(a, b) for a, b in ALIASES.items() if a in weights or b in weights]
    for a, b in pairs:
        stored = weights[a if a in weights else b]
        weights[a], weights[b] = stored, weights.get(b, stored)
    if all(weights[a].is_set_to(weights[b]) or weights[a].equal(weights[b]) for a, b in pairs):
        return config
    return config.overridden(tie_word_embeddings=False)


def _assign(
    model: "BertPreTrainedModel", weights: dict[str, Tensor], dtype: torch.dtype
) -> dict[str, Tensor | None]:
    """Give the model each stored tensor that fits. Return what is stored for the others."""
    missing: dict[str, Tensor | None] = {}
    filled, used = set(), set()
    for name, own in model.state_dict(keep_vars=True).items():
        if own in filled:  # a tied weight
            continue
        stored = next((weights[key] for _, key in _owners(model, name) if key in weights), None)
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


def _owners(model: Any, name: str) -> list[tuple[Any, str]]:
    """The models that hold a tensor, from the outside in, and its name in each one's checkpoint.

    So a BertModel is loaded under whatever attribute a user's class keeps it.
    """
    parts, owners = name.split("."), []
    for depth, part in enumerate(parts):
        if hasattr(model, "base_model_prefix"):
            owners.append((model, modern_name(".".join(parts[depth:]))))
        model = getattr(model, part, None)
    return owners


def _check_missing(
    model: "BertPreTrainedModel",
    missing: dict[str, Tensor | None],
    new_head: bool,
    any_sizes: bool,
    source: str,
) -> None:
    roles = {name: _role(model, name) for name in missing}
    for name, stored in missing.items():
        role = roles[name]
        if (new_head and role != "body") or (any_sizes and stored is not None):
            continue
        if stored is not None:
            raise CheckpointError(
                f"{name} in {source} is {stored.dtype} {list(stored.shape)}, but the model needs "
                f"{list(model.state_dict()[name].shape)}; use these weights' own config, or pass "
                "ignore_mismatched_sizes=True to train it anew"
            )
        if role == "body":
            raise CheckpointError(f"{source} lacks the weight {name}; download or save it again")
        # Only heads read the pooler. If a user's own head is new, the pooler may be new with it.
        if role == "head" and not ("pooler." in name and "own" in roles.values()):
            raise CheckpointError(
                f"{source} has no {type(model).__name__} head ({name} is missing); choose a "
                "checkpoint that was trained for this task, or pass num_labels= or "
                "new_head=True to train one"
            )


def _role(model: nn.Module, name: str) -> str:
    """Whether a weight is of BERT's body, of a stock head, or the user's own."""
    for owner, key in _owners(model, name):
        if match := BODY.fullmatch(key):
            return "body" if int(match["layer"] or 0) < owner.config.num_hidden_layers else "own"
        is_stock_head = any(each.__module__ == "minibert.heads" for each in type(owner).__mro__)
        if HEAD.fullmatch(key) or (is_stock_head and LAST_LAYER.fullmatch(key)):
            return "head"
    return "own"


def _is_stock(kind: type) -> bool:
    return kind.__module__.startswith("minibert.")
