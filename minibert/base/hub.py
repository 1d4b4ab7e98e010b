"""Finding a checkpoint's files, in a folder or on the Hugging Face Hub."""

import json
import shutil
from pathlib import Path
from typing import Any, TypedDict

from minibert.base.files import PathLike, staged_folder
from minibert.errors import CheckpointError, InputError

VOCABULARY_FILES = ["tokenizer.json", "vocab.txt"]
# Everything but the weights. These are small, and are fetched together so that a checkpoint
# that one command has cached works offline in every other.
SETTINGS_FILES = [
    *VOCABULARY_FILES,
    "config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "modules.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    "1_Pooling/config.json",
]
WEIGHTS_FILES = [  # in order of preference
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
]


class HubOptions(TypedDict, total=False):
    """The arguments of `from_pretrained` that are huggingface_hub's."""

    revision: str | None
    cache_dir: PathLike | None
    local_files_only: bool
    token: str | bool | None


def take_hub_options(arguments: dict[str, Any]) -> dict[str, Any]:
    """Remove the Hub's options from `arguments`, and return them."""
    return {key: arguments.pop(key) for key in HubOptions.__annotations__ if key in arguments}


def locate(name: PathLike, needs: list[str], **hub: Any) -> Path:
    """Return the folder of a checkpoint, fetching it if the cache has none of the `needs`."""
    path = Path(name)
    if path.is_dir():
        return path
    if path.exists() or not isinstance(name, str) or name.startswith((".", "/", "~", "weights/")):
        raise CheckpointError(f"{name} is not a folder; give a checkpoint's folder or Hub name")
    return _from_cache(name, needs, hub) or _fetch(name, needs is WEIGHTS_FILES, hub)


def download(name: str, folder: PathLike, revision: str | None = None) -> None:
    """Copy the newest version of a Hub checkpoint into `folder`."""
    snapshot = _fetch(name, True, {"revision": revision})
    settings = [snapshot / file for file in SETTINGS_FILES if (snapshot / file).exists()]
    files = {*settings, _weights_entry(snapshot), *weight_files(snapshot)}
    with staged_folder(folder) as scratch:
        for path in files:
            copy = scratch / path.relative_to(snapshot)
            copy.parent.mkdir(exist_ok=True)
            shutil.copyfile(path, copy)
    remove_stale_files(Path(folder), [path.relative_to(snapshot).as_posix() for path in files])


def remove_stale_files(folder: Path, written: list[str]) -> None:
    """What an overwritten checkpoint left would be read in place of the new files, or with them."""
    for file in {*SETTINGS_FILES, *WEIGHTS_FILES}.difference(written):
        (folder / file).unlink(missing_ok=True)


def refuse_to_overwrite(folder: Path) -> None:
    for file in WEIGHTS_FILES + SETTINGS_FILES:
        if (folder / file).exists():
            raise InputError(
                f"{folder} already holds a model's {file}; choose another folder, or --overwrite"
            )


def weight_files(folder: Path) -> list[Path]:
    """The one file that holds the weights, or the shards that an index names."""
    entry = _weights_entry(folder)
    if entry.suffix != ".json":
        return [entry]
    shard_of = read_json(entry).get("weight_map")
    if not isinstance(shard_of, dict):
        raise CheckpointError(f"{entry} has no weight_map; download the checkpoint again")
    for shard in shard_of.values():
        if not isinstance(shard, str) or Path(shard).name != shard or shard == "..":
            raise CheckpointError(f"{entry} points outside its folder, to {shard!r}; don't use it")
    return [folder / shard for shard in sorted(set(shard_of.values()))]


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


def _weights_entry(folder: Path) -> Path:
    for file in WEIGHTS_FILES:
        if (folder / file).exists():
            return folder / file
    raise CheckpointError(f"{folder} has no weights; it needs one of {', '.join(WEIGHTS_FILES)}")


def _from_cache(name: str, needs: list[str], hub: dict[str, Any]) -> Path | None:
    """The cached snapshot, if it will do. This never touches the network."""
    from huggingface_hub import get_cached_repo_tree, try_to_load_from_cache
    from huggingface_hub.errors import CachedRepoTreeNotFoundError, HFValidationError

    where = {"revision": hub.get("revision"), "cache_dir": hub.get("cache_dir")}
    try:
        config = try_to_load_from_cache(name, "config.json", **where)
    except HFValidationError as error:
        raise CheckpointError(
            f"{name} is not a folder or a Hub name; check its spelling"
        ) from error
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    satisfied = any((folder / file).exists() for file in needs)
    if needs is WEIGHTS_FILES:
        return folder if satisfied and all(map(Path.exists, weight_files(folder))) else None
    try:
        published = {file.path for file in get_cached_repo_tree(name, **where)}
    except CachedRepoTreeNotFoundError:  # another library filled the cache, file by file
        return folder if satisfied else None
    complete = all((folder / file).exists() for file in published.intersection(SETTINGS_FILES))
    return folder if complete else None


def _fetch(name: str, with_weights: bool, hub: dict[str, Any]) -> Path:
    from huggingface_hub import errors, get_cached_repo_tree, hf_hub_download, snapshot_download
    from tqdm.auto import tqdm

    class NoBar(tqdm):  # type: ignore[type-arg]
        """A snapshot's stacked bars would garble our output. Only the weights get a bar."""

        def __init__(self, *args: Any, **options: Any) -> None:
            options["disable"] = True
            super().__init__(*args, **options)

    try:
        folder = Path(
            snapshot_download(name, allow_patterns=SETTINGS_FILES, tqdm_class=NoBar, **hub)
        )
        if with_weights:
            hub = {**hub, "revision": folder.name}  # the same commit, should the branch move
            tree = get_cached_repo_tree(name, revision=folder.name, cache_dir=hub.get("cache_dir"))
            published = {file.path for file in tree}
            if entry := next((file for file in WEIGHTS_FILES if file in published), None):
                hf_hub_download(name, entry, **hub)
            for shard in weight_files(folder):
                if shard.name != entry:  # with no index, the entry is the only shard
                    hf_hub_download(name, shard.name, **hub)
        return folder
    except errors.RevisionNotFoundError as error:
        raise CheckpointError(f"{name} has no revision {hub['revision']}; check it") from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise CheckpointError(
            f"{name} is not a folder or a model on the Hub; check its spelling, "
            "or set HF_TOKEN if it is private"
        ) from error
    except (errors.LocalEntryNotFoundError, errors.CachedRepoTreeNotFoundError) as error:
        raise CheckpointError(
            f"{name} is not a folder, is not cached, and could not be fetched from the Hub; "
            "check its spelling, your connection and HF_HUB_OFFLINE"
        ) from error
    except errors.HTTPError as error:
        raise CheckpointError(f"fetching {name} failed ({error}); try again") from error
