"""from_pretrained for models: its arguments, and the steps from a checkpoint to a model."""

import inspect
import re
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from minibert.base import hub, layout, matching
from minibert.base.arguments import NO_EFFECT, refuse_unsupported
from minibert.base.checkpoint import read_weights
from minibert.base.files import PathLike
from minibert.base.initialization import DeferredInitialization
from minibert.base.options import choose_device
from minibert.base.ours import is_ours
from minibert.base.settings import read_config
from minibert.config import BertConfig
from minibert.errors import CheckpointError, InputError

if TYPE_CHECKING:
    from minibert.base.pretrained import Model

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
    weights = _for_this_model(kind, read_weights(folder), saved, name)

    def build(config: BertConfig) -> "Model":
        with torch.device("cpu"), initialization:
            return kind(config, *arguments, **keywords)

    initialization, dtype = DeferredInitialization(), _dtype(dtype, in_file, weights)
    model = build(config)
    if matching.decoder_is_stored_apart(model, weights):  # then untied, whatever the config says
        model = build(config.overridden(tie_word_embeddings=False))
    missing = matching.assign(model, weights, dtype, str(name))
    if pooler := matching.absent_pooler(model, missing):
        missing = {key: x for key, x in missing.items() if key not in pooler}
        if not (new_head or keywords.get("add_pooling_layer")):
            model.base_model.pooler = None
    new_labels = config.num_labels != saved.num_labels
    matching.check_missing(model, missing, new_head, new_labels, any_sizes, str(name))
    initialization.finish()
    model.loaded_from, model.name_or_path = folder.resolve(), str(name)
    return model.to(device, dtype).eval()


def _for_this_model(
    kind: type, weights: dict[str, Tensor], saved: BertConfig, name: PathLike
) -> dict[str, Tensor]:
    """Refuse layers that would be dropped unseen, and drop a classifier for another task."""
    depth = saved.num_hidden_layers
    too_deep = [key for key in weights if re.search(rf"\blayers?\.{depth}\.", key)]
    if too_deep and is_ours(kind):
        raise CheckpointError(
            f"{name} has the weight {too_deep[0]}, past the number of layers in its config.json; "
            "fix the config"
        )
    inherited = (each.__name__ for each in filter(is_ours, kind.__mro__))
    ours = set(CLASSIFIERS.findall(" ".join(inherited)))
    if ours and set(CLASSIFIERS.findall(" ".join(saved.architectures or []))) - ours:
        weights = {key: t for key, t in weights.items() if not key.startswith("classifier.")}

    return weights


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
