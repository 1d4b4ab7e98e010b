"""Finding a checkpoint's files, in a folder or on the Hugging Face Hub.

A file that the cache lacks may be one that the checkpoint doesn't have, or one that was never
fetched. Reading the second as the first would give a wrong result, so the two are kept apart.
"""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, TypedDict

from minibert.base import layout
from minibert.base.files import PathLike, finish_saving, staged_folder
from minibert.base.layout import SETTINGS_FILES, TOKENIZER_FILES, WEIGHTS_FILES
from minibert.errors import CheckpointError, InputError, first_line

MODULE_FOLDERS = "[0-9]_*/"  # as sentence-transformers names them
TIMEOUT = 30  # seconds for the Hub's first answer


class HubOptions(TypedDict, total=False):
    """The arguments of `from_pretrained` that say where the files are."""

    revision: str | None
    subfolder: str | None
    cache_dir: PathLike | None
    local_files_only: bool
    force_download: bool
    token: str | bool | None


def take_hub_options(arguments: dict[str, Any]) -> dict[str, Any]:
    """Remove the Hub's options from `arguments`, and return them."""
    return {key: arguments.pop(key) for key in HubOptions.__annotations__ if key in arguments}


def locate(name: PathLike, needs: Sequence[str], subfolder: str | None = None, **hub: Any) -> Path:
    """The folder of a checkpoint. It holds each of the `needs` that the checkpoint has, or for
    WEIGHTS_FILES the first."""
    if not isinstance(name, str | os.PathLike):
        raise InputError(f"the name is {name!r:.60}; give a checkpoint's folder or Hub name")
    path, prefix = Path(name), f"{subfolder.strip('/')}/" if subfolder else ""
    if path.is_dir():
        finish_saving(path)
        finish_saving(path / prefix)
        return path / prefix
    if path.exists() or not isinstance(name, str) or name.startswith((".", "/", "~", "weights/")):
        raise CheckpointError(f"{name} is not a folder; give a checkpoint's folder or Hub name")
    with _naming_failures(name, hub):
        snapshot = None if hub.get("force_download") else _cached_snapshot(name, prefix, hub)
    if snapshot is not None:
        if _is_whole(name, snapshot, prefix, needs):
            return snapshot / prefix
        hub = {**hub, "revision": snapshot.name}  # the rest must come from the same commit
    try:
        with _naming_failures(name, hub):
            return _fetch(name, prefix, needs is WEIGHTS_FILES, hub) / prefix
    except CheckpointError:
        # The oldest tokenizers are only a vocabulary. Offline, transformers too takes it as it is.
        if snapshot and needs is TOKENIZER_FILES and _is_bare_vocabulary(name, snapshot, prefix):
            return snapshot / prefix
        raise


def download(name: str, folder: PathLike, revision: str | None = None) -> None:
    """Copy the newest version of a Hub checkpoint into `folder`."""
    with _naming_failures(name, hub := {"revision": revision}):
        snapshot = _fetch(name, "", False, hub)
    weights = locate(name, WEIGHTS_FILES, layout.model_subfolder(snapshot), revision=snapshot.name)
    files = {layout.weights_entry(weights), *layout.weight_files(weights)}
    files.update(path for pattern in _patterns("") for path in snapshot.glob(pattern))
    stale = SETTINGS_FILES + layout.model_files(Path(folder))
    with staged_folder(folder, stale) as scratch:
        for path in files:
            copy = scratch / path.relative_to(snapshot)
            copy.parent.mkdir(exist_ok=True)
            shutil.copyfile(path, copy)


def _patterns(prefix: str) -> list[str]:
    """Everything but the weights. These are small, and are fetched together, so that a
    checkpoint that one command has cached works offline in every other."""
    files = [*SETTINGS_FILES, "vocab.json", "merges.txt"]  # BPE from before tokenizer.json
    return [prefix + inner + file for inner in ("", MODULE_FOLDERS) for file in files]


def _cached_snapshot(name: str, prefix: str, hub: dict[str, Any]) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    for file in (inner + each for inner in ("", prefix) for each in SETTINGS_FILES):
        found = try_to_load_from_cache(name, file, hub.get("cache_dir"), hub.get("revision"))
        if isinstance(found, str):
            return Path(found).parents[file.count("/")]
    return None


def _is_whole(name: str, snapshot: Path, prefix: str, needs: Sequence[str]) -> bool:
    """This never touches the network."""
    folder = snapshot / prefix
    present = {file for file in needs if (folder / file).exists()}
    if needs is WEIGHTS_FILES:
        return bool(present) and all(map(Path.exists, layout.weight_files(folder)))
    unknown = {prefix + file for file in needs if file not in present}
    unknown = {file for file in unknown if not _absence_mark(snapshot, file).exists()}
    if unknown and (published := _cached_listing(name, snapshot)):
        return unknown.isdisjoint(published)
    # transformers fetches a tokenizer's files together, but a mirror may leave it no marks.
    is_tokenizer = "tokenizer_config.json" in present and present & {"tokenizer.json", "vocab.txt"}
    return not unknown or bool(is_tokenizer)


def _is_bare_vocabulary(name: str, snapshot: Path, prefix: str) -> bool:
    return (snapshot / prefix / "vocab.txt").exists() and not _cached_listing(name, snapshot)


def _cached_listing(name: str, snapshot: Path) -> list[str]:
    import huggingface_hub

    where: Any = {"revision": snapshot.name, "cache_dir": snapshot.parents[2]}
    with suppress(Exception):  # only its newer releases cache the listing, and not always
        return [file.path for file in huggingface_hub.get_cached_repo_tree(name, **where)]
    return []


def _absence_mark(snapshot: Path, file: str) -> Path:
    """Where the Hub's cache notes that a commit has no such file."""
    return snapshot.parents[1] / ".no_exist" / snapshot.name / file


def _fetch(name: str, prefix: str, with_weights: bool, hub: dict[str, Any]) -> Path:
    from huggingface_hub import hf_hub_download, model_info, snapshot_download
    from tqdm.auto import tqdm

    class NoBar(tqdm):  # type: ignore[type-arg]
        """A snapshot's stacked bars would garble our output. Only the weights get a bar."""

        def __init__(self, *args: Any, **options: Any) -> None:
            options["disable"] = True
            super().__init__(*args, **options)

    if hub.get("local_files_only"):
        raise ConnectionError("local_files_only is set")
    # Ask first: if the Hub fails, snapshot_download quietly returns whatever is cached.
    info = model_info(name, revision=hub.get("revision"), token=hub.get("token"), timeout=TIMEOUT)
    published, patterns = [file.rfilename for file in info.siblings or []], _patterns(prefix)
    snapshot = Path(snapshot_download(name, allow_patterns=patterns, tqdm_class=NoBar, **hub))
    if snapshot.name != info.sha:
        raise ConnectionError("the Hub gave two different commits")
    hub = {**hub, "revision": snapshot.name}  # the same commit, should the branch move

    def get(file: str) -> None:
        if not (snapshot / file).exists() or (hub.get("force_download") and file not in wanted):
            hf_hub_download(name, file, **hub)

    wanted = [file for file in published if any(fnmatch(file, each) for each in patterns)]
    for file in wanted:
        get(file)
    for inner in {prefix, *(file[: file.rfind("/") + 1] for file in wanted)}:
        for file in {inner + each for each in SETTINGS_FILES}.difference(published):
            _absence_mark(snapshot, file).parent.mkdir(parents=True, exist_ok=True)
            _absence_mark(snapshot, file).touch()
    entries = [prefix + file for file in WEIGHTS_FILES if prefix + file in published]
    if not wanted or (with_weights and not entries):
        raise layout.lacking(name, f"{prefix}{WEIGHTS_FILES[0]}", published)
    if with_weights:
        get(entries[0])
        for shard in layout.weight_files(snapshot / prefix):
            if prefix + shard.name != entries[0]:
                get(prefix + shard.name)
    return snapshot


@contextmanager
def _naming_failures(name: str, hub: dict[str, Any]) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except CheckpointError:
        raise
    except errors.RevisionNotFoundError as error:
        raise CheckpointError(f"{name} has no revision {hub.get('revision')}; check it") from error
    except errors.GatedRepoError as error:
        raise CheckpointError(
            f"{name} is gated; accept its terms on its Hub page, and set HF_TOKEN"
        ) from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise CheckpointError(
            f"{name} is not a folder or a model on the Hub; check its spelling, "
            "or set HF_TOKEN if it is private"
        ) from error
    except (errors.HTTPError, errors.LocalEntryNotFoundError, ConnectionError) as error:
        raise CheckpointError(
            f"{name} is not a folder, is not cached whole, and could not be fetched from the Hub "
            f"({first_line(error, 80)}); check its spelling, your "
            "connection and HF_HUB_OFFLINE"
        ) from error
