"""From a checkpoint to a model: which stored weight goes where, and when a head may be new."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from minibert.base import hub, layout
from minibert.base.checkpoint import ALIASES, modern_name, read_weights, saved_tensors
from minibert.base.files import PathLike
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


def load_model(
    kind: "type[Model]",
    name: PathLike,
    config: BertConfig | None,
    dtype: torch.dtype,
    new_head: bool,
    options: dict[str, Any],
) -> "Model":
    hub_options = hub.take_hub_options(options)
    arguments = {key: options.pop(key) for key in options.keys() & {"add_pooling_layer"}}
    new_head |= bool(options.keys() & {"num_labels", "id2label", "label2id"})
    saved = BertConfig.from_pretrained(name, **hub_options)
    if config is None:
        config = saved.overridden(**options)
    elif options:
        raise InputError(f"set {', '.join(options)} on the config that you pass")
    else:
        new_head |= config.id2label != saved.id2label
    folder = hub.locate(name, layout.WEIGHTS_FILES, **hub_options)
    weights = read_weights(folder)
    config = _settle_ties(config, weights)
    if any(key.startswith(f"encoder.layer.{saved.num_hidden_layers}.") for key in weights):
        raise CheckpointError(
            f"{name} has weights for encoder.layer.{saved.num_hidden_layers}, past the "
            "num_hidden_layers of its config.json; fix the config"
        )
    if CLASSIFIERS.intersection(saved.architectures or []) - {c.__name__ for c in kind.__mro__}:
        weights = {key: t for key, t in weights.items() if not key.startswith("classifier.")}

    with torch.device("cpu"), SkipInitialization():
        model = kind(config, **arguments)
    if model.base_model is model and not any(key.startswith("pooler.") for key in weights):
        model.base_model.pooler = None
    missing = _assign(model.eval(), weights, dtype)
    _fill_missing(model, missing, new_head, str(name))
    model.tie_weights()
    model.loaded_from = folder.resolve()
    return model.to(dtype)  # the buffers that a constructor made, too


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
    weights |= {b: weights[b].clone() for _, b in pairs}  # two parameters must not share memory
    return config.overridden(tie_word_embeddings=False)


def _assign(
    model: "BertPreTrainedModel", weights: dict[str, Tensor], dtype: torch.dtype
) -> dict[str, Tensor | None]:
    """Give the model each stored tensor that fits. Return what is stored for the others."""
    missing = {}
    for name, own in saved_tensors(model).items():
        stored = weights.get(modern_name(name))
        is_float = own.is_floating_point()
        if stored is not None and (stored.shape, stored.is_floating_point()) == (
            own.shape,
            is_float,
        ):
            misaligned = stored.data_ptr() % stored.element_size() != 0  # old safetensors files
            own.data = stored.to(dtype if is_float else own.dtype, copy=misaligned).contiguous()
        elif isinstance(own, nn.Parameter):  # a buffer keeps what its constructor gave it
            missing[name] = stored
    return missing


def _fill_missing(
    model: "BertPreTrainedModel", missing: dict[str, Tensor | None], new_head: bool, source: str
) -> None:
    """Start a new head if one was asked for, and refuse any other gap."""
    for name, stored in missing.items():
        parameter = model.get_parameter(name)
        # The pooler counts as a head, because only heads read it.
        is_head = not modern_name(name).startswith(("embeddings.", "encoder."))
        if is_head and new_head:
            parameter.data.zero_()
        elif stored is not None:
            raise CheckpointError(
                f"{name} in {source} is {stored.dtype} {list(stored.shape)}, but its config "
                f"needs floats of shape {list(parameter.shape)}; use these weights' own config"
            )
        elif is_head:
            raise CheckpointError(
                f"{source} has no {type(model).__name__} head ({name} is missing); choose a "
                "checkpoint that was trained for this task, or pass num_labels= or "
                "new_head=True to train one"
            )
        else:
            raise CheckpointError(f"{source} lacks the weight {name}; download or save it again")
    for name in sorted(missing):
        if name.endswith(".weight"):
            model.initialize(model.get_submodule(name.removesuffix(".weight")))


class SkipInitialization(TorchFunctionMode):
    """Within it, parameters are left unfilled. Memory that is never written costs nothing."""

    FILLS = frozenset(["normal_", "uniform_", "kaiming_uniform_", "fill_", "zero_"])

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if getattr(func, "__name__", "") in self.FILLS:
            target = args[0] if args else kwargs["tensor"]
            if isinstance(target, nn.Parameter):
                return target
        return func(*args, **kwargs or {})
