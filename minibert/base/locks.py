"""A lock between processes, which the system releases if its holder is killed."""

import errno
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

if sys.platform == "win32":  # unverified: this has run only against a stand-in
    import msvcrt

    def _lock(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
else:
    import fcntl

    def _lock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


IS_HELD = (errno.EAGAIN, errno.EACCES)  # other errors are from a file system that has no locks


@contextmanager
def locked(path: Path, refusal: Exception | None = None) -> Iterator[None]:
    """Hold `path`, which exists only meanwhile. If another has it, wait, or raise `refusal`."""
    while (descriptor := _take(path)) is None:
        if refusal:
            raise refusal
        time.sleep(0.01)
    try:
        yield
    finally:
        try:
            path.unlink(missing_ok=True)
            os.close(descriptor)
        except PermissionError:  # Windows removes no file that is open, here or in a waiter
            os.close(descriptor)
            with suppress(OSError):
                path.unlink()


def _take(path: Path) -> int | None:
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0), 0o666)
    try:
        _lock(descriptor)
    except OSError as error:
        if error.errno in IS_HELD:
            os.close(descriptor)
            return None
    with suppress(FileNotFoundError):
        if os.path.samestat(os.fstat(descriptor), path.stat()):
            return descriptor
    os.close(descriptor)  # its last holder has just removed this file
    return _take(path)
