"""From a vector for each token to one for a text, as a sentence-transformers checkpoint says."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from minibert.base.hub import read_json
from minibert.errors import CheckpointError

# Each takes vectors [B, S, H] and the mask [B, S, 1].
POOLERS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cls": lambda hidden, mask: hidden[:, 0],
    "max": lambda hidden, mask: hidden.masked_fill(~mask, -torch.inf).amax(dim=1),
    "mean": lambda hidden, mask: (hidden * mask).sum(dim=1) / mask.sum(dim=1),
    "mean_sqrt_len_tokens": lambda hidden, mask: (
        (hidden * mask).sum(dim=1) / mask.sum(dim=1).sqrt()
    ),
}
FLAG_NAMES = {"cls_token": "cls", "max_tokens": "max", "mean_tokens": "mean"}  # in older files


@dataclass(frozen=True)
class Pooling:
    """The defaults are for a plain BERT."""

    modes: tuple[str, ...] = ("mean",)  # several are laid side by side
    normalize: bool = False
    max_length: int | None = None
    lowercase: bool = False
    prompt: str = ""  # put before every text

    def __call__(self, hidden: Tensor, mask: Tensor) -> Tensor:
        return torch.cat([POOLERS[mode](hidden, mask[..., None]) for mode in self.modes], dim=1)

    @classmethod
    def read(cls, folder: Path) -> "Pooling":
        modules = read_json(folder / "modules.json", list)
        if not modules:
            return cls()
        try:
            kinds = [module["type"].rpartition(".")[2] for module in modules]
            paths = [module["path"] for module in modules]
        except (KeyError, TypeError, AttributeError) as error:
            raise CheckpointError(f"{folder}/modules.json is malformed; replace it") from error
        if kinds not in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]):
            raise CheckpointError(
                f"{folder} has the modules {', '.join(kinds)}, and minibert runs only "
                "Transformer, Pooling and Normalize; choose another checkpoint"
            )
        pooling = read_json(folder / Path(paths[1]).name / "config.json")
        model = read_json(folder / "config_sentence_transformers.json")
        text = read_json(folder / "sentence_bert_config.json")
        modes = _modes(pooling)
        prompt = (model.get("prompts") or {}).get(model.get("default_prompt_name"), "")
        skips_prompt = prompt and not pooling.get("include_prompt", True)
        if not modes or set(modes) - POOLERS.keys() or skips_prompt:
            raise CheckpointError(
                f"{folder} asks for the pooling {pooling}, and minibert has only "
                f"{', '.join(POOLERS)}, over all tokens; choose another checkpoint"
            )
        lowercase = bool(text.get("do_lower_case"))
        return cls(modes, "Normalize" in kinds, text.get("max_seq_length"), lowercase, prompt)


def _modes(config: dict[str, Any]) -> tuple[str, ...]:
    """Newer files name their modes, and older ones have a flag for each."""
    if named := config.get("pooling_mode"):
        return (named,) if isinstance(named, str) else tuple(named)
    flags = [key.partition("pooling_mode_")[2] for key, is_on in config.items() if is_on]
    return tuple(sorted(FLAG_NAMES.get(flag, flag) for flag in flags if flag))
