"""Reading from a pipe without waiting for a writer that is slow."""

import threading
import time
from collections.abc import Iterable, Iterator
from queue import Empty, Queue
from typing import Any, TypeVar

T = TypeVar("T")
READ_AHEAD = 64


def with_pauses(items: Iterable[T], seconds: float) -> Iterator[T | None]:
    """The items, with a None each time that `seconds` have been spent waiting for them.

    A thread does the reading, because Windows cannot ask whether a pipe has anything in it.
    """
    queue: Queue[Any] = Queue(READ_AHEAD)

    def read() -> None:
        try:
            for item in items:
                queue.put(item)
            queue.put(StopIteration())
        except Exception as error:  # it is raised in the other thread
            queue.put(error)

    threading.Thread(target=read, daemon=True).start()
    patience = seconds
    while True:
        start = time.monotonic()
        try:
            item = queue.get(timeout=max(patience, 0))
        except Empty:
            patience = seconds
            yield None
            continue
        patience -= time.monotonic() - start
        if isinstance(item, StopIteration):
            return
        if isinstance(item, Exception):
            raise item
        yield item
