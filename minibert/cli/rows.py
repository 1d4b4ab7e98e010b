"""A command's input, from arguments, a file or standard input, in blocks that keep memory flat."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

from minibert.cli.arguments import Args
from minibert.data import tables
from minibert.data.lines import Source
from minibert.errors import InputError

BLOCK_ROWS = 2048  # enough for sorting by length to find rows alike
BLOCK_BYTES = 400_000


class Row(NamedTuple):
    line: int
    text: str
    pair: str | None = None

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


def is_table(args: Args, source: Source) -> bool:
    return source.suffix in tables.SUFFIXES or bool(args.column or args.pair_column)


def read_rows(args: Args, source: Source, pairs: str = "never") -> Iterator[Row]:
    """The rows of a file. `pairs` is "never", "always", or "maybe" if a table may decide."""
    if is_table(args, source):
        columns = [tables.text_column(args.column)]
        if pairs != "never":
            columns.append(tables.pair_column(args.pair_column, required=pairs == "always"))
        for line, cells in tables.read_table(source, columns):
            if cells[1:] == [None] and pairs == "maybe":
                cells.pop()
            yield Row(line, *(tables.as_text(source, line, cell) for cell in cells))
        return
    for line, text in source.lines():
        if pairs == "always" and text.strip() and text.count("\t") != 1:
            raise source.error(line, "it is not a pair; put one tab between the two texts")
        yield Row(line, *text.partition("\t")[::2]) if pairs == "always" else Row(line, text)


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
        is_typed = self.source is not None and self.source.is_stdin and sys.stdin.isatty()
        block: list[Row] = []
        size = 0
        for row in self.rows:
            try:
                if check is not None and (self.source is None or not row.is_empty):
                    check(row)
            except InputError as error:
                if self.source is None:
                    raise
                raise self.source.error(row.line, str(error)) from error
            block.append(row)
            size += row.size
            if is_typed or len(block) == BLOCK_ROWS or size >= BLOCK_BYTES:
                yield block
                block, size = [], 0
        if block:
            yield block

    def results(
        self,
        load: Callable[[], Any],
        compute: Callable[[Any, list[Row]], Iterable[Any]],
        check: Callable[[Row], None] | None = None,
        skip_empty: bool = True,
    ) -> Iterator[tuple[Row, Any]]:
        """Each row with what `compute(task, rows)` gives for it, or with None if it is empty."""
        from tqdm import tqdm

        blocks = self.blocks(check)
        task = load()
        is_file = self.source is not None and not self.source.is_stdin
        total = os.path.getsize(self.source.path) if self.source and is_file else None
        # disable=None draws only in a terminal, and the delay spares short jobs.
        with tqdm(
            total=total, unit="B", unit_scale=True, delay=2, leave=False, disable=None
        ) as bar:
            for block in blocks:
                size = sum(row.size for row in block)
                task.runner.on_batch = lambda share, size=size: bar.update(share * size)
                wanted = [row for row in block if not (skip_empty and row.is_empty)]
                results = iter(list(compute(task, wanted)))
                bar.clear()
                for row in block:
                    yield row, None if skip_empty and row.is_empty else next(results)
                sys.stdout.flush()


def numbered(texts: Iterable[str]) -> list[Row]:
    return [Row(line, text) for line, text in enumerate(texts, start=1)]
