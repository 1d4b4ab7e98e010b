"""Writing files so that a kill or a full disk never damages earlier output."""

import errno
import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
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
        try:
            yield Path(scratch)
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
            raise OSError(error.errno, "the disk is full; free some space", str(folder)) from error
        written = sorted(path for path in Path(scratch).rglob("*") if path.is_file())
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


def check_writable(
    path: PathLike, *, is_folder: bool = False, suffixes: Sequence[str] = ()
) -> None:
    """Refuse an output path now, rather than after the work that it would hold."""
    path = Path(path)
    if suffixes and path.suffix.lower() not in suffixes:
        raise InputError(f"cannot write {path}: its name must end in {' or '.join(suffixes)}")
    if path.exists() and not (path.is_dir() if is_folder else path.is_file()):
        kind = "folder" if is_folder else "file"
        raise InputError(f"cannot write {path}: it is not a {kind}; choose another path")
    folders = [path] * is_folder + list(path.absolute().parents)
    try:
        tempfile.TemporaryFile(dir=next(filter(Path.exists, folders))).close()
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}; choose another path") from error


def write_npy(path: PathLike, vectors: Iterable[Any]) -> None:
    """Write float32 vectors as a matrix, without holding them all in memory."""
    from numpy.lib.format import write_array_header_1_0

    def write_header(rows: int, width: int) -> None:  # NumPy pads it so that it can grow in place
        file.seek(0)
        write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": (rows, width)}
        )

    with staged_file(path) as scratch, scratch.open("wb") as file:
        rows = width = 0
        for vector in vectors:
            if not rows:
                write_header(0, width := len(vector))
            file.write(vector.astype("<f4").tobytes())
            rows += 1
        write_header(rows, width)


def write_json(path: Path, content: Any) -> None:
    path.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
