"""A checkpoint's weights: reading them under today's names, and writing them."""

import re
import sys
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from minibert.base import layout
from minibert.base.files import PathLike, staged_folder
from minibert.config import BertConfig
from minibert.errors import CheckpointError

WRAPPERS = re.compile(r"^(module\.)+|(?<![^.])_orig_mod\.(module\.)*")  # DDP's, torch.compile's


def read_weights(folder: Path) -> dict[str, Tensor]:
    """All the tensors of a checkpoint."""
    weights: dict[str, Tensor] = {}
    for path in layout.weight_files(folder):
        weights |= {modern_name(name): tensor for name, tensor in _read_file(path).items()}
    return weights


def write_checkpoint(
    folder: PathLike, config: BertConfig, weights: dict[str, Tensor], came_from_it: bool
) -> None:
    """A model that is saved over its own folder keeps the pooling that it was loaded beside."""
    stale = layout.model_files(Path(folder), with_pooling=not came_from_it)
    weights = {name: x.detach().cpu().contiguous() for name, x in weights.items()}
    with staged_folder(folder, stale) as scratch:
        (scratch / "config.json").write_text(config.to_json_string(), encoding="utf-8")
        try:
            save_file(weights, scratch / "model.safetensors", metadata={"format": "pt"})
        except SafetensorError as error:  # it reports a full disk as an error of its own
            raise CheckpointError(
                f"cannot write the weights ({error}); free some disk space"
            ) from error
        # safetensors makes its file private; other users should read it as they do the config.
        (scratch / "model.safetensors").chmod((scratch / "config.json").stat().st_mode)


def saved_tensors(model: nn.Module, given: Mapping[str, Tensor] | None = None) -> dict[str, Tensor]:
    """The model's state dict, or one `given` for it, with a tied weight under its first name."""
    own = model.state_dict(keep_vars=True)
    first_names = {tensor: name for name, tensor in reversed(own.items())}
    repeats = {
        WRAPPERS.sub("", name) for name, tensor in own.items() if first_names[tensor] != name
    }
    state = {WRAPPERS.sub("", name): x for name, x in (own if given is None else given).items()}
    return {name: x for name, x in state.items() if name not in repeats}


def modern_name(name: str) -> str:
    name = WRAPPERS.sub("", name)
    return name.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")


def _read_file(path: Path) -> dict[str, Tensor]:
    if not path.is_file():
        raise CheckpointError(f"the shard {path} is missing; download the checkpoint again")
    damaged = f"{path} is cut off or damaged; download or save it again"
    if path.suffix == ".safetensors":
        try:
            mapped = load_file(path)  # memory-mapped: a page is read when it is first used
        except SafetensorError as error:
            raise CheckpointError(damaged) from error
        # Windows cannot replace a file that is mapped, so a model could not be saved over its own.
        return {k: x.clone() for k, x in mapped.items()} if sys.platform == "win32" else mapped
    try:
        weights = torch.load(path, map_location="cpu", weights_only=True)  # never runs code
    except Exception as error:  # a broken pickle can raise nearly anything
        raise CheckpointError(f"{damaged}, with nothing in it but tensors") from error
    if not isinstance(weights, dict) or not all(isinstance(t, Tensor) for t in weights.values()):
        raise CheckpointError(f"{path} is not a state dict; save model.state_dict() there")
    return weights
