"""A command's input, from arguments, a file or standard input, in blocks that keep memory flat."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any, NamedTuple

from minibert.cli.arguments import Args
from minibert.cli.pipes import with_pauses
from minibert.data import tables
from minibert.data.lines import Source
from minibert.data.texts import read_texts
from minibert.errors import InputError

BLOCK_ROWS = 2048  # enough for sorting by length to find rows alike
BLOCK_BYTES = 400_000
LONGEST_WAIT = 0.2  # seconds that a row from a pipe waits for others to join its block


class Row(NamedTuple):
    line: int
    text: str
    pair: str | None = None
    is_argument: bool = False  # then `line` counts the arguments

    @property
    def place(self) -> dict[str, int]:
        """What a JSON result says of where its input stood."""
        return {} if self.is_argument else {"line": self.line}

    @property
    def is_empty(self) -> bool:
        return not self.text.strip() and not (self.pair or "").strip()

    @property
    def size(self) -> int:
        """In bytes, as in a file."""
        return len(f"{self.text}{self.pair or ''}\n".encode(errors="replace"))


def choose_source(args: Args, has_arguments: bool) -> Source | None:
    """The file to read, or None if the texts came as arguments."""
    if has_arguments and args.input:
        raise InputError("there is text both as arguments and from --input; give only one")
    if not has_arguments and not args.input and sys.stdin.isatty():
        raise InputError("there is no text; give it as an argument, with --input FILE or by a pipe")
    return None if has_arguments else Source(args.input or "-", args.encoding)


def layout(args: Args) -> tables.Layout:
    return tables.Layout(args.header_line, args.quotes, args.separator)


def read_rows(args: Args, source: Source, pairs: str = "never") -> Iterator[Row]:
    found = read_texts(source, args.column, args.pair_column, layout(args), pairs)
    return (Row(*each) for each in found)


class Input(NamedTuple):
    rows: Iterable[Row]
    source: Source | None = None

    @classmethod
    def of(cls, args: Args, given: Sequence[Row], pairs: str = "never") -> "Input":
        source = choose_source(args, bool(given))
        return cls(given) if source is None else cls(read_rows(args, source, pairs), source)

    def without_empty_rows(self) -> "Input":
        return self._replace(rows=(row for row in self.rows if not row.is_empty))

    def blocks(self, check: Callable[[Row], None] | None = None) -> Iterator[list[Row]]:
        """The first block is read and checked at once, so a mistake shows before a model loads."""
        blocks = self._blocks(check)
        first = next(blocks, None)
        return chain([first] if first else [], blocks)

    def _blocks(self, check: Callable[[Row], None] | None) -> Iterator[list[Row]]:
        """The rows before a bad one are given out, and then its error is raised."""
        is_pipe = self.source is not None and not self.source.is_file
        block: list[Row] = []
        size = 0
        try:
            for row in with_pauses(self.rows, LONGEST_WAIT) if is_pipe else self.rows:
                if row is not None:
                    if check is not None and (self.source is None or not row.is_empty):
                        with self._naming(row):
                            check(row)
                    block.append(row)
                    size += row.size
                if block and (row is None or len(block) == BLOCK_ROWS or size >= BLOCK_BYTES):
                    yield block
                    block, size = [], 0
        except InputError:
            if block and self.source:
                yield block
            raise
        if block:
            yield block

    @contextmanager
    def _naming(self, row: Row) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            if self.source is None:
                raise
            raise self.source.error(row.line, str(error)) from error

    def results(
        self,
        load: Callable[[], Any],
        compute: Callable[[Any, list[Row]], Iterable[Any]],
        check: Callable[[Row], None] | None = None,
        skip_empty: bool = True,
    ) -> Iterator[tuple[Row, Any]]:
        """Each row with what `compute(task, rows)` gives for it, or with None if it is empty."""
        from tqdm import tqdm

        def each_result(rows: list[Row]) -> Iterator[Any]:
            """If the task refuses a row, halving finds it, after the results of those before it."""
            try:
                with self._naming(rows[0]):
                    found = list(compute(task, rows))
            except InputError:
                if len(rows) == 1 or self.source is None:
                    raise
                list(compute(task, []))  # raises if no row is at fault
                yield from each_result(rows[: len(rows) // 2])
                yield from each_result(rows[len(rows) // 2 :])
            else:
                bar.clear()
                yield from found

        blocks = self.blocks(check)
        task = load()
        total = os.path.getsize(self.source.path) if self.source and self.source.is_file else None
        # disable=None draws only in a terminal, and the delay spares short jobs.
        with tqdm(
            total=total, unit="B", unit_scale=True, delay=2, leave=False, disable=None
        ) as bar:
            for block in blocks:
                size = sum(row.size for row in block)
                task.runner.on_batch = lambda share, size=size: bar.update(share * size)
                results = each_result([row for row in block if not (skip_empty and row.is_empty)])
                for row in block:
                    yield row, None if skip_empty and row.is_empty else next(results)
                sys.stdout.flush()


def numbered(texts: Iterable[str]) -> list[Row]:
    return [Row(line, text, is_argument=True) for line, text in enumerate(texts, start=1)]
