"""The files of a checkpoint's folder."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from minibert.errors import CheckpointError, InputError

TOKENIZER_FILES = [
    "tokenizer.json",
    "vocab.txt",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
]
SENTENCE_FILES = ["modules.json", "sentence_bert_config.json", "config_sentence_transformers.json"]
SETTINGS_FILES = ["config.json", *TOKENIZER_FILES, *SENTENCE_FILES]
WEIGHTS_FILES = [  # in order of preference
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
]
OTHER_FORMATS = {"*.h5 *.ckpt.index": "TensorFlow", "*.msgpack": "Flax", "*.onnx": "ONNX"}


def weight_files(folder: Path) -> list[Path]:
    """The one file that holds the weights, or the shards that an index names."""
    entry = weights_entry(folder)
    if entry.suffix != ".json":
        return [entry]
    shard_of = read_json(entry).get("weight_map")
    if not isinstance(shard_of, dict):
        raise CheckpointError(f"{entry} has no weight_map; download the checkpoint again")
    for shard in shard_of.values():
        if not isinstance(shard, str) or Path(shard).name != shard or shard == "..":
            raise CheckpointError(f"{entry} points outside its folder, to {shard!r}; don't use it")
    return [folder / shard for shard in sorted(set(shard_of.values()))]


def weights_entry(folder: Path) -> Path:
    for file in WEIGHTS_FILES:
        if (folder / file).exists():
            return folder / file
    raise lacking(folder, f"weights ({', '.join(WEIGHTS_FILES)})", listing(folder))


def listing(folder: Path) -> list[str]:
    """Its files, and those one level down."""
    return [path.relative_to(folder).as_posix() for x in ("*", "*/*") for path in folder.glob(x)]


def lacking(name: object, what: str, files: Iterable[str]) -> CheckpointError:
    """The error for a checkpoint without `what`, which names what its `files` are instead."""
    files = sorted(files)
    for patterns, kind in OTHER_FORMATS.items():
        if any(
            fnmatch(file, each) for file in files for each in patterns.split() if "/" not in file
        ):
            return CheckpointError(
                f"{name} is a {kind} checkpoint, with no {what}; convert it to PyTorch, or "
                "choose another"
            )
    if "adapter_config.json" in files:
        return CheckpointError(f"{name} is an adapter; load it with peft's PeftModel, on its base")
    inner = [file.rpartition("/")[0] for file in files if file.rpartition("/")[2] in WEIGHTS_FILES]
    remedy = "give a checkpoint's folder or Hub name"
    if any(inner):
        remedy = f"there is a model in its subfolder {max(inner)}, so give that, or subfolder="
    return CheckpointError(f"{name} has no {what}; {remedy}")


def model_files(folder: Path, with_pooling: bool = True) -> list[str]:
    """What belongs to the weights that are there now, and must not outlive them."""
    files = WEIGHTS_FILES + [*SENTENCE_FILES, "1_Pooling/config.json"] * with_pooling
    with suppress(CheckpointError):
        files += [path.name for path in weight_files(folder)]
    return files


def read_modules(folder: Path) -> list[tuple[str, str]]:
    """The class and the subfolder of each step of a sentence-transformers checkpoint."""
    try:
        return [
            (re.sub(r"^sentence_transformers\..*\.", "", each["type"]), Path(each["path"]).name)
            for each in read_json(folder / "modules.json", list)
        ]
    except (KeyError, TypeError) as error:
        raise CheckpointError(f"{folder}/modules.json is malformed; replace it") from error


def model_subfolder(folder: Path) -> str:
    """The oldest of those checkpoints keep BERT in 0_Transformer."""
    return next((path for _, path in read_modules(folder)), "")


def refuse_to_overwrite(folder: Path) -> None:
    for file in WEIGHTS_FILES + SETTINGS_FILES:
        if (folder / file).exists():
            raise InputError(
                f"{folder} already holds a model's {file}; choose another folder, or --overwrite"
            )


def read_json(path: Path, kind: type = dict) -> Any:
    """One of a checkpoint's JSON files. A file that isn't there reads as empty."""
    if not path.exists():
        return kind()
    try:
        content = json.loads(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise CheckpointError(f"{path} is not valid JSON ({error}); fix or replace it") from error
    if not isinstance(content, kind):
        raise CheckpointError(f"{path} should hold a JSON {kind.__name__}; fix or replace it")
    return content
