"""Writing files so that a kill or a full disk never damages earlier output."""

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from minibert.errors import InputError

PathLike = str | os.PathLike[str]


@contextmanager
def staged_folder(folder: PathLike) -> Iterator[Path]:
    """Yield a scratch folder whose files move into `folder` once all of them are written.

    Moving is a rename, so a model that has the old file memory-mapped keeps its weights.
    """
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as scratch:
        yield Path(scratch)
        written = [path for path in Path(scratch).rglob("*") if path.is_file()]
        moves = [(path, folder / path.relative_to(scratch)) for path in written]
        for source, target in moves:
            target.parent.mkdir(parents=True, exist_ok=True)
            with source.open("rb+") as file:
                os.fsync(file.fileno())
        try:
            _move(moves)
        except KeyboardInterrupt:  # half of a checkpoint is worse than either whole one
            _move(moves)
            raise


def _move(moves: list[tuple[Path, Path]]) -> None:
    for source, target in moves:
        if source.exists():
            source.replace(target)


@contextmanager
def staged_file(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` once it is written."""
    path = Path(path)
    with staged_folder(path.parent) as scratch:
        yield scratch / path.name


def check_writable(path: PathLike, *, is_folder: bool = False) -> None:
    """Refuse an output path now, rather than after the work that it would hold."""
    path = Path(path).absolute()
    if path.exists() and not (path.is_dir() if is_folder else path.is_file()):
        kind = "folder" if is_folder else "file"
        raise InputError(f"cannot write {path}: it is not a {kind}; choose another path")
    parent = next(above for above in [path, *path.parents] if above.exists())
    try:
        tempfile.TemporaryFile(
            dir=path.parent if parent == path and not is_folder else parent
        ).close()
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}; choose another path") from error


def write_json(path: Path, content: Any) -> None:
    path.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
