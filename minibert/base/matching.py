"""Which stored weight goes where in a model, and which of the model's weights may be new."""

from collections.abc import Container, Iterable
from functools import cache
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from minibert.base.checkpoint import modern_name
from minibert.base.initialization import DeferredInitialization
from minibert.base.ours import is_ours
from minibert.errors import CheckpointError

if TYPE_CHECKING:
    from minibert.base.pretrained import BertPreTrainedModel


def decoder_is_stored_apart(model: "BertPreTrainedModel", weights: dict[str, Tensor]) -> bool:
    """A tied weight may be stored under either name. Fill in the other, and compare the two."""
    if (decoder := model.get_output_embeddings()) is None:
        return False
    state, differs = model.state_dict(keep_vars=True), False
    for parameter in decoder.parameters():
        names = [name for name, x in state.items() if x is parameter]
        if parameter.dim() == 1:  # the bias's second name is never read, so the decoder's own wins
            weights |= {x: weights[names[-1]] for x in names if names[-1] in weights}
        stored = [x for name in names if (x := _stored(model, name, weights)) is not None]
        weights |= {x: stored[0] for x in names if stored and _stored(model, x, weights) is None}
        differs |= not all(x.is_set_to(stored[0]) or x.equal(stored[0]) for x in stored)
    if not model.config.tie_word_embeddings and (shared := getattr(model, "shared_bias", None)):
        # The two biases are then apart. Like transformers, take a missing one for zeros.
        names = [shared, f"{model.decoder_path}.bias"]
        for stored_bias in [weights[name] for name in names if name in weights]:
            weights |= {x: torch.zeros_like(stored_bias) for x in names if x not in weights}
    return differs


def assign(
    model: "BertPreTrainedModel", weights: dict[str, Tensor], dtype: torch.dtype, source: str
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
    if not filled:
        raise CheckpointError(
            f"no weight in {source} has a name and size that {type(model).__name__} has; "
            "choose another checkpoint, or name your blocks as BertModel does"
        )
    return missing


def absent_pooler(model: nn.Module, missing: dict[str, Tensor | None]) -> list[str]:
    """The names of a bare BertModel's pooler, if the checkpoint has none."""
    names = [name for name in missing if name.startswith("pooler.") and missing[name] is None]
    return names if list(_roles(model, names).values()) == ["head", "head"] else []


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


def check_missing(
    model: "BertPreTrainedModel",
    missing: dict[str, Tensor | None],
    new_head: bool,
    new_labels: bool,
    any_sizes: bool,
    source: str,
) -> None:
    roles, state = _roles(model, missing), model.state_dict() if missing else {}
    for name, stored in missing.items():
        role = roles[name]
        is_own_last_layer = role == "own" and model.config.num_labels in state[name].shape
        is_asked_for = (new_head and role == "head") or (new_labels and is_own_last_layer)
        if is_asked_for or (any_sizes and stored is not None):
            continue
        if stored is not None:
            raise CheckpointError(
                f"{name} in {source} is {stored.dtype} {list(stored.shape)}, but the model needs "
                f"{list(state[name].shape)}; use these weights' own config, or pass "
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
        for kind in filter(is_ours, type(owner).__mro__):
            if any("forward" in vars(each) for each in filter(is_ours, kind.__mro__)):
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
