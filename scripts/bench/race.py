"""A fair race. Each contestant lives in a process of its own, so that its memory can be read and
its idle threads disturb nobody, and the contestants take turns within every round."""

import importlib.util
import multiprocessing
import re
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from statistics import median
from typing import Any, NamedTuple

import numpy as np


class Settings(NamedTuple):
    rounds: int
    threads: int
    device: str
    only: str
    student: str | None


class Attempt(NamedTuple):
    """One way to do a workload. Only `run` is timed."""

    run: Callable[[], Any]
    result: Callable[[Any], Any] = lambda output: output  # for judging accuracy
    reset: Callable[[], Any] = lambda: None  # before each run


class Contestant(NamedTuple):
    name: str
    needs: str  # a module
    # Loads the model. Returns a function from a workload to its attempts, one for each setting.
    load: Callable[[], Callable[[Any], list[Attempt]]]


_worker: dict[str, Any] = {}


def new_worker() -> ProcessPoolExecutor:
    """A child inherits its parent's peak memory, so workers come from a small fork server."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("forkserver"))


def _load(contestant: Contestant) -> None:
    _worker["attempts_for"] = contestant.load()


def _time(attempt: Attempt) -> tuple[float, Any]:
    attempt.reset()
    start = time.perf_counter()
    output = attempt.run()
    return time.perf_counter() - start, output


def _warm_up(workload: Any) -> Any:
    """Try each setting, keep the fastest, and return its result."""
    attempts = _worker["attempts_for"](workload)
    trials = [_time(attempt) for attempt in attempts]
    if len(attempts) > 1 and min(seconds for seconds, _ in trials) < 2:  # first runs mislead
        trials = [_time(attempt) for attempt in attempts]
    best = min(range(len(attempts)), key=lambda index: trials[index][0])
    _worker["attempt"] = attempts[best]
    return attempts[best].result(trials[best][1])


def _turn() -> float:
    """The median of as many runs as fill a third of a second."""
    times = []
    while sum(times) < 0.3:
        times.append(_time(_worker["attempt"])[0])
    time.sleep(0.05)  # thread pools spin for a while before they sleep
    return median(times)


def mebibytes(usage: Any) -> float:
    return usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def peak_memory() -> float:
    return mebibytes(resource.getrusage(resource.RUSAGE_SELF))


def accuracy(result: Any, reference: Any) -> float:
    """The mean cosine between rows of vectors, or the share of equal answers."""
    if not isinstance(reference, np.ndarray):
        return float(np.mean([a == b for a, b in zip(result, reference, strict=True)]))
    a, b = (
        x / np.linalg.norm(x, axis=-1, keepdims=True) for x in map(np.float64, (result, reference))
    )
    return float((a * b).sum(axis=-1).mean())


def race(
    title: str,
    contestants: list[Contestant],
    workloads: dict[str, Any],
    settings: Settings,
    summarise: Callable = min,
    judge: Callable[[Any, Any], float] = accuracy,
) -> None:
    """Print a table. Speeds and accuracies are relative to the first contestant's."""
    contestants = [
        c
        for c in contestants
        if importlib.util.find_spec(c.needs) and re.search(settings.only, c.name)
    ]
    if not contestants:
        return
    cells: list[list[str]] = [[] for _ in contestants]
    with ExitStack() as stack:
        workers = [stack.enter_context(new_worker()) for _ in contestants]
        for loading in [w.submit(_load, c) for w, c in zip(workers, contestants, strict=True)]:
            loading.result()
        for workload in workloads.values():
            results = [worker.submit(_warm_up, workload).result() for worker in workers]
            rounds = [[w.submit(_turn).result() for w in workers] for _ in range(settings.rounds)]
            times = list(map(summarise, zip(*rounds, strict=True)))
            for row, seconds, result in zip(cells, times, results, strict=True):
                agreement = (
                    ""
                    if result is None
                    else f", {judge(result, results[0]):.5f}".rstrip("0").rstrip(".")
                )
                row.append(f"{times[0] / seconds:.2f}× ({seconds * 1000:,.1f} ms{agreement})")
        peaks = [worker.submit(peak_memory).result() for worker in workers]
    rows = [
        [c.name, *row, f"{peak:,.0f}"]
        for c, row, peak in zip(contestants, cells, peaks, strict=True)
    ]
    print_table(title, ["", *workloads, "MiB"], rows)


def print_table(title: str, header: list[str], rows: list[list[str]]) -> None:
    print(f"\n### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |", flush=True)
