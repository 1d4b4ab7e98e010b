"""From a vector for each token to one for a text, as a sentence-transformers checkpoint says."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from minibert.base import layout
from minibert.base.files import write_json
from minibert.errors import CheckpointError, InputError
from minibert.tasks.task import Locate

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
# Each takes vectors [A, H] and [B, H], and gives [A, B]. Higher is more alike.
SIMILARITIES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cosine": lambda a, b: normalize(a, dim=1) @ normalize(b, dim=1).T,
    "dot": lambda a, b: a @ b.T,
    "euclidean": lambda a, b: -torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist"),
    "manhattan": lambda a, b: -torch.cdist(a, b, p=1),
}
# Settings of sentence_bert_config.json that would change the vectors, and that minibert lacks.
UNSUPPORTED = """query_length document_length query_expansion processing_kwargs model_args
model_kwargs tokenizer_args processor_kwargs config_args config_kwargs"""


@dataclass(frozen=True)
class Pooling:
    """The defaults are for a plain BERT."""

    modes: tuple[str, ...] = ("mean",)  # several are laid side by side
    normalize: bool = False
    max_length: int | None = None
    lowercase: bool = False
    prompts: dict[str, str] = field(default_factory=dict)  # by name; one is put before each text
    default_prompt_name: str | None = None
    pools_prompt: bool = True
    dimension: int | None = None  # the vectors are cut to this, after they are normalised
    similarity: str = "cosine"

    def __call__(self, hidden: Tensor, mask: Tensor) -> Tensor:
        return torch.cat([POOLERS[mode](hidden, mask[..., None]) for mode in self.modes], dim=1)

    def finish(self, vectors: Tensor) -> Tensor:
        """The last steps, after the windows of each text are averaged."""
        return (normalize(vectors, dim=1) if self.normalize else vectors)[:, : self.dimension]

    def prompt(self, name: str | None) -> str:
        """As in sentence-transformers, every checkpoint has a query and a document prompt."""
        prompts = {"query": "", "document": ""} | self.prompts
        name = self.default_prompt_name if name is None else name
        if name is not None and name not in prompts:
            raise InputError(f"there is no prompt {name!r}; use one of {', '.join(prompts)}")
        prompt = (name and prompts[name]) or ""
        if prompt and not self.pools_prompt:
            raise CheckpointError(
                "this checkpoint leaves its prompt out of the pooling (include_prompt), which "
                "minibert cannot do; choose another"
            )
        return prompt

    def pair_prompts(self) -> tuple[str, str]:
        """Those for a query and a document, or if it has neither, the default for both."""
        prompts = self.prompt("query"), self.prompt("document")
        return prompts if any(prompts) else (self.prompt(None), self.prompt(None))

    @classmethod
    def read(cls, locate: Locate) -> "Pooling":
        folder = locate(["modules.json"], "")
        if not (modules := layout.read_modules(folder)):
            return cls()
        kinds, paths = zip(*modules, strict=True)
        if kinds not in (("Transformer", "Pooling"), ("Transformer", "Pooling", "Normalize")):
            raise CheckpointError(
                f"{folder} has the modules {', '.join(kinds)}, and minibert runs only "
                "Transformer, Pooling and Normalize; choose another checkpoint"
            )

        def settings(file: str, inner: str) -> dict[str, Any]:
            return layout.read_json(locate([file], inner) / file)

        model = settings("config_sentence_transformers.json", "")
        text = settings("sentence_bert_config.json", paths[0])
        pooling = settings("config.json", paths[1])
        modes, similarity = _modes(pooling), model.get("similarity_fn_name") or "cosine"
        lacking = [name for name in UNSUPPORTED.split() if text.get(name)]
        if not modes or set(modes) - POOLERS.keys():
            lacking.append(f"the pooling {pooling}")
        if similarity not in SIMILARITIES:
            lacking.append(f"the similarity {similarity}")
        if text.get("transformer_task", "feature-extraction") != "feature-extraction":
            lacking.append(f"the transformer_task {text['transformer_task']}")
        if lacking:
            raise CheckpointError(
                f"{folder} asks for {lacking[0]}, which minibert lacks; choose another checkpoint"
            )
        return cls(
            modes,
            "Normalize" in kinds,
            text.get("max_seq_length"),
            bool(text.get("do_lower_case")),
            model.get("prompts") or {},
            model.get("default_prompt_name"),
            pooling.get("include_prompt", True),
            model.get("truncate_dim"),
            similarity,
        )

    def write(self, folder: Path, hidden_size: int, max_length: int) -> None:
        """In sentence-transformers' older layout, which its newer releases read too."""
        steps = {"": "Transformer", "1_Pooling": "Pooling"}
        steps |= {"2_Normalize": "Normalize"} if self.normalize else {}
        modules = [
            {"idx": at, "name": str(at), "path": path, "type": f"sentence_transformers.models.{x}"}
            for at, (path, x) in enumerate(steps.items())
        ]
        pooling: dict[str, Any] = {"word_embedding_dimension": hidden_size}
        if list(self.modes) == sorted(self.modes):
            flags = {mode: flag for flag, mode in FLAG_NAMES.items()}
            pooling |= {f"pooling_mode_{flags.get(x, x)}": x in self.modes for x in POOLERS}
        else:  # flags have no order
            pooling["pooling_mode"] = self.modes
        model = {
            "prompts": self.prompts,
            "default_prompt_name": self.default_prompt_name,
            "similarity_fn_name": self.similarity,
        } | ({"truncate_dim": self.dimension} if self.dimension else {})
        text = {"max_seq_length": max_length, "do_lower_case": self.lowercase}
        (folder / "1_Pooling").mkdir()
        write_json(
            folder / "1_Pooling/config.json", pooling | {"include_prompt": self.pools_prompt}
        )
        write_json(folder / "modules.json", modules)
        write_json(folder / "sentence_bert_config.json", text)
        write_json(folder / "config_sentence_transformers.json", model)


def _modes(config: dict[str, Any]) -> tuple[str, ...]:
    """Newer files name their modes, and older ones have a flag for each."""
    if named := config.get("pooling_mode"):
        return (named,) if isinstance(named, str) else tuple(named)
    flags = [key.partition("pooling_mode_")[2] for key, is_on in config.items() if is_on]
    return tuple(sorted(FLAG_NAMES.get(flag, flag) for flag in flags if flag))
