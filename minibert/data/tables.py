"""Tables: CSV with any common separator, TSV, and JSON. Rows are read one at a time."""

import csv
from collections.abc import Iterator, Sequence
from itertools import chain, dropwhile, islice
from typing import Any, NamedTuple

from minibert.base.options import LONGEST_TEXT
from minibert.data import header, records
from minibert.data.columns import Column, find_columns
from minibert.data.lines import Lines, Source
from minibert.errors import InputError

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
SUFFIXES = (".csv", ".tsv", *JSON_SUFFIXES)
QUOTES = ("text", "csv")
HEADER_WITHIN = 30  # lines: room for a title and notes


class Layout(NamedTuple):
    """What the user has said about a table. None leaves it to the table's shape."""

    header_line: int | None = None  # 0 for no header
    quotes: str | None = None  # in a TSV: one of QUOTES


class Row(NamedTuple):
    line: int
    values: list[Any]  # of each column that was asked for; None for a column that isn't there
    names: list[str | None]  # of those columns


def read_table(
    source: Source, columns: Sequence[Column], layout: Layout, lines: Lines | None = None
) -> Iterator[Row]:
    """Every record, even an empty one. Pass `lines` if the source is open already."""
    if layout.quotes not in (None, *QUOTES):
        raise InputError(f"quotes must be {' or '.join(QUOTES)}, not {layout.quotes!r}")
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_TEXT))
    first_line = layout.header_line or 0
    lines = dropwhile(lambda x: x[0] < first_line or not x[1].strip(), lines or source.lines())
    if (first := next(lines, None)) is None:
        return
    lines = chain([first], lines)
    is_array = bool(records.OPENS_AN_ARRAY.match(first[1]))
    if not (is_array or first[1].lstrip().startswith("{") or source.suffix in JSON_SUFFIXES):
        yield from _separated_rows(source, lines, columns, layout)
        return
    keys = None
    for number, record in records.json_records(source, lines, is_array):
        if keys != (keys := list(record)):
            places = find_columns(f"{source}, line {number}", keys, columns)
        yield Row(number, _at(places, list(record.values())), _at(places, keys))


def as_text(source: Source, line: int, value: Any) -> str:
    """A cell as text. JSON may hold true or false there, or nothing."""
    if isinstance(value, list | dict):
        raise source.error(line, "the text is a list or an object; make it a string")
    return "" if value is None else str(value)


def _separated_rows(
    source: Source, lines: Lines, columns: Sequence[Column], layout: Layout
) -> Iterator[Row]:
    text, top = columns[0], [next(lines)]
    by_number = all(each.is_numbered for each in columns if each.required)
    has_header = not by_number if layout.header_line is None else layout.header_line > 0
    shape = header.find_shape(top, text, False)
    # A slow pipe that starts with the name which the user gave is not kept waiting.
    if source.is_file or not (has_header and text.chosen and text.matches(shape.rows[0])):
        top += islice(lines, HEADER_WITHIN - 1)
        shape = header.find_shape(top, text, has_header and layout.header_line is None)
    if layout.header_line is None and (
        header.could_be_header(shape.rows, text)
        if by_number
        else not text.chosen and header.has_number(shape.rows[0]) and text.matches(shape.rows[0])
    ):
        raise source.error(
            shape.line,
            f"it could be the header or a row; add --header-line {shape.line}, or --no-header "
            "and the columns' numbers",
        )

    top = [each for each in top if each[0] >= shape.line or not has_header]
    lines, separator = chain(top, lines), shape.separator
    is_quoted = layout.quotes == "csv" or (has_header and top[0][1].lstrip().startswith('"'))
    if separator == "\t" and (layout.quotes == "text" or not is_quoted):
        rows = records.tsv_records(source, lines, len(shape.rows[0]), layout.quotes == "text")
    else:
        rows = records.csv_records(source, lines, separator)
    first = next(rows)
    names = [name.strip() for name in first[1]]
    if not has_header:
        names, rows = [f"column {at + 1}" for at in range(len(names))], chain([first], rows)
    places = find_columns(f"{source}, line {shape.line}", names, columns)
    chosen, needed = _at(places, names), max(place or 0 for place in places) + 1
    named, widest = header.filled_width(names), 0
    is_ragged = separator == "\t" and not has_header  # as STS-B is, with notes after some rows
    for number, cells in rows:
        if not "".join(cells).strip():
            cells = [""] * len(names)
        widest = widest or max(len(names), len(cells))  # every row may end in a separator
        is_too_wide = len(cells) > widest or "".join(cells[named:]).strip()
        if len(cells) < needed or (is_too_wide and not is_ragged):
            raise source.error(
                number,
                f"it has {len(cells)} cells, and line {shape.line} has {len(names)}; fill every "
                f"column, and put quotes around a text that holds {separator!r}",
            )
        yield Row(number, [None if at is None else cells[at].strip() for at in places], chosen)


def _at(places: list[int | None], values: Sequence[Any]) -> list[Any]:
    return [None if place is None else values[place] for place in places]
