"""Writing files so that a kill, a full disk or a second writer never damages earlier output.

Files are written into a scratch folder beside their place. One rename, of that folder to PENDING,
then decides the save. Its files are moved into place after that: by the writer, or, if it was
killed, by whoever next reads or writes the folder.
"""

import errno
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from minibert.base.locks import locked
from minibert.errors import CheckpointError, InputError

PathLike = str | os.PathLike[str]

SCRATCH = ".partial-"
PENDING = ".pending-save"  # holds new/ with the files to put in, and old/ with the names to remove
LOCK = ".saving.lock"


@contextmanager
def staged_folder(
    folder: PathLike, stale: Iterable[str] = (), prefix: str = SCRATCH
) -> Iterator[Path]:
    """Yield a scratch folder, whose files all go into `folder` at once. At the same instant, the
    `stale` files that they don't replace are removed.

    Moving is a rename, so a model that has the old file memory-mapped keeps its weights.
    """
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    scratch = _new_folder(folder, prefix)
    try:
        (new := scratch / "new").mkdir()
        yield new
        written = _files_in(new)
        for name in written:
            with (new / name).open("rb+") as file:
                os.fsync(file.fileno())
        with locked(folder / LOCK):
            _apply(folder)
            removed = [x for x in map(Path, stale) if x not in written and (folder / x).is_file()]
            if not removed and len(written) == 1:
                (new / written[0]).replace(folder / written[0])
                return
            _check_targets(folder, written + removed)
            for name in removed:
                (scratch / "old" / name).parent.mkdir(parents=True, exist_ok=True)
                (scratch / "old" / name).touch()
            try:
                scratch.rename(folder / PENDING)
                _apply(folder)
            except KeyboardInterrupt:  # other libraries would not finish it
                _apply(folder)
                raise
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        raise OSError(error.errno, "the disk is full; free some space", str(folder)) from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def staged_file(path: PathLike, prefix: str = SCRATCH) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` once it is written."""
    path = Path(path)
    with staged_folder(path.parent, prefix=prefix) as scratch:
        yield scratch / path.name


def finish_saving(folder: Path) -> None:
    """Complete a save that was decided and then killed, or wait for one that is under way."""
    if (folder / PENDING).exists():
        with locked(folder / LOCK):
            _apply(folder)


def _apply(folder: Path) -> None:
    """This can be killed at any point, and run again."""
    pending = folder / PENDING
    if not pending.exists():
        return
    new, old = _files_in(pending / "new"), _files_in(pending / "old")
    _check_targets(folder, [*new, *old, Path(PENDING, "new", "any"), Path(PENDING, "old", "any")])
    for name in new:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (pending / "new" / name).replace(folder / name)
    for name in old:
        (folder / name).unlink(missing_ok=True)
    shutil.rmtree(pending)


def _check_targets(folder: Path, names: list[Path]) -> None:
    """A link must not let the loading of a stranger's folder change files outside it."""
    for path in (folder / name for name in names):
        if path.is_dir() or not path.parent.resolve().is_relative_to(folder.resolve()):
            raise CheckpointError(f"cannot write {path}: a folder or a link is in the way")


def _files_in(folder: Path) -> list[Path]:
    return sorted(
        Path(at, x).relative_to(folder) for at, _, names in os.walk(folder) for x in names
    )


def _new_folder(parent: Path, prefix: str) -> Path:
    """Where Windows denies access, tempfile tries two billion more names."""
    (folder := parent / f"{prefix}{os.urandom(6).hex()}").mkdir()
    return folder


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
        _new_folder(next(filter(Path.exists, folders)), SCRATCH).rmdir()
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}; choose another path") from error


def is_same_file(first: PathLike, second: PathLike) -> bool:
    """Whether writing to one would overwrite the other."""
    return os.path.exists(first) and os.path.exists(second) and os.path.samefile(first, second)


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
