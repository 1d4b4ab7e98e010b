"""Texts with no labels: one on each line, or in a table's columns."""

from collections.abc import Iterator, Sequence
from itertools import chain

from minibert.data import tables
from minibert.data.columns import Choice, text_columns
from minibert.data.header import is_like_header
from minibert.data.labelled import read_annotated, task_of_layout
from minibert.data.lines import Source
from minibert.data.memory import Rows
from minibert.data.records import is_json
from minibert.errors import FileFormatError, InputError

Row = tuple[str, ...]  # a text, or a pair


def is_table(source: Source, column: Choice, pair_column: Choice, layout: tables.Layout) -> bool:
    return source.suffix in tables.SUFFIXES or any([column, pair_column, *layout])


def read_texts(
    source: Source, column: Choice, pair_column: Choice, layout: tables.Layout, pairs: str
) -> Iterator[tuple[int, str, str | None]]:
    """(line, text, second text). `pairs` is "never", "always", or "maybe" if a table may decide."""
    columns, lines = text_columns(column, pair_column, pairs), source.lines()
    if (first := next(lines, None)) is None:
        return
    lines = chain([first], lines)
    may_be_table = layout.header_line is None and not isinstance(source, Rows)
    if is_table(source, column, pair_column, layout) or (
        may_be_table and not source.suffix and is_json(first[1])
    ):
        for line, cells, _ in tables.read_table(source, columns, layout, lines):
            if cells[1:] == [None] and pairs == "maybe":
                cells.pop()
            text, *pair = (tables.as_text(source, line, cell) for cell in cells)
            yield line, text, next(iter(pair), None)
        return
    is_meant_as_text = source.suffix == ".txt" or pairs == "always"
    if may_be_table and is_like_header(first[1], columns[0], only_if_sure=is_meant_as_text):
        raise source.error(
            1,
            f"{first[1][:60]!r} could be a table's header, or a text; add --column NAME to read a "
            "table, or --no-header to read a text a line",
        )
    for line, text in lines:
        if pairs == "always" and text.strip() and text.count("\t") != 1:
            raise source.error(line, "it is not a pair; put one tab between the two texts")
        left, _, right = text.partition("\t")
        yield (line, left, right) if pairs == "always" else (line, text, None)


def plain_lines(source: Source) -> Iterator[str]:
    """A corpus's lines. A text in memory may hold several."""
    if isinstance(source, Rows) and source.are_records:
        raise InputError(f"{source} is not plain text; pass a list of strings, such as a column")
    return (line for _, text in source.lines() for line in text.split("\n"))


def read_unlabelled(
    sources: Sequence[Source], task: str, column: Choice, pair_column: Choice, layout: tables.Layout
) -> list[Row]:
    """Distinct texts or pairs. The labels of a labelled file are not read."""
    rows: dict[Row, None] = {}
    for source in sources:
        found: list[Row]
        laid_out_for = task_of_layout(source) if source.is_file else None
        if laid_out_for:
            annotated = read_annotated(source, laid_out_for)
            found = [x[:2] if laid_out_for == "qa" else (" ".join(x.words),) for x in annotated]
        else:
            pairs = "always" if task == "qa" else "maybe"
            texts = read_texts(source, column, pair_column, layout, pairs)
            found = [(a,) if b is None else (a, b) for _, a, b in texts]
        if task in ("ner", "embedding"):  # these read one text at a time
            found = [(text,) for row in found for text in row]
        found = list(filter(all, (tuple(map(str.strip, row)) for row in found)))
        if not found:
            raise FileFormatError(f"{source} has no text; add some")
        rows |= dict.fromkeys(found)
    return list(rows)
