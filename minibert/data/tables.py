"""Tables: CSV with any common separator, TSV, and JSON. Rows are read one at a time."""

import csv
from collections.abc import Iterator, Sequence
from itertools import chain, dropwhile, islice
from typing import Any, NamedTuple

from minibert.base.options import LONGEST_TEXT
from minibert.data import header, records
from minibert.data.columns import Column, find_columns, key
from minibert.data.lines import Lines, Source
from minibert.errors import InputError

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
SUFFIXES = (".csv", ".tsv", *JSON_SUFFIXES)
QUOTES = ("text", "csv")
SEPARATORS = {"tab": "\t", ",": ",", ";": ";", "|": "|", "none": header.NO_SEPARATOR}
HEADER_WITHIN = 30  # lines: room for a title and notes


class Layout(NamedTuple):
    """What the user has said about a table. None leaves it to the table's shape."""

    header_line: int | None = None  # 0 for no header
    quotes: str | None = None  # in a TSV: one of QUOTES
    separator: str | None = None  # one of SEPARATORS


class Row(NamedTuple):
    line: int
    values: list[Any]  # of each column that was asked for; None for a column that isn't there
    names: list[str | None]  # of those columns


def read_table(
    source: Source, columns: Sequence[Column], layout: Layout, lines: Lines | None = None
) -> Iterator[Row]:
    """Every record, even an empty one. Pass `lines` if the source is open already."""
    for name, choices in {"quotes": QUOTES, "separator": tuple(SEPARATORS)}.items():
        if getattr(layout, name) not in (None, *choices):
            raise InputError(f"{name} must be one of {choices}, not {getattr(layout, name)!r}")
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_TEXT))
    first_line = layout.header_line or 0
    lines = dropwhile(lambda x: x[0] < first_line or not x[1].strip(), lines or source.lines())
    if (first := next(lines, None)) is None:
        return
    lines = chain([first], lines)
    is_array = bool(records.OPENS_AN_ARRAY.match(first[1]))
    if is_array or first[1].lstrip().startswith("{") or source.suffix in JSON_SUFFIXES:
        yield from _json_rows(source, records.json_records(source, lines, is_array), columns)
    else:
        yield from _separated_rows(source, lines, columns, layout)


def as_text(source: Source, line: int, value: Any) -> str:
    """A cell as text. JSON may hold true or false there, or nothing."""
    if isinstance(value, list | dict):
        raise source.error(line, "the text is a list or an object; make it a string")
    return "" if value is None else str(value)


def _json_rows(
    source: Source, objects: Iterator[tuple[int, Any]], columns: Sequence[Column]
) -> Iterator[Row]:
    """The first record's keys are the header. A later one may lack some, or add its own."""
    keys: list[str] | None = None
    first: list[str] = []
    for number, record in objects:
        if keys != (keys := list(record)):
            own = {key(name): name for name in keys}
            first = first or keys
            known = [name if name in record else own.get(key(name), name) for name in first]
            names = list(dict.fromkeys(known + keys))
            chosen = _at(find_columns(f"{source}, line {number}", names, columns), names)
        yield Row(number, [record.get(name) for name in chosen], chosen)


def _read_shape(
    source: Source, lines: Lines, columns: Sequence[Column], layout: Layout
) -> tuple[header.Shape, list[tuple[int, str]]]:
    """The table's shape, and the lines that were read to find it, without its titles."""
    text, top, is_unsaid = columns[0], [next(lines)], layout.header_line is None
    separators = SEPARATORS[layout.separator] if layout.separator else header.SEPARATORS
    if has_header(columns, layout):
        shape = header.find_shape(top, text, separators, False)
        # A slow pipe that starts with the name which the user gave is not kept waiting.
        if source.is_file or not (text.chosen and text.matches(shape.rows[0])):
            top += islice(lines, HEADER_WITHIN - 1)
            shape = header.find_shape(top, text, separators, is_unsaid)
        top = [each for each in top if each[0] >= shape.line]
        first = shape.rows[0]
        is_in_doubt = bool(not text.chosen and header.has_number(first) and text.matches(first))
    else:
        top += islice(lines, HEADER_WITHIN - 1)
        shape, *others = header.shapes_with_no_header(top, text, separators)
        is_foreign = source.suffix == ".tsv" and shape.separator in ",;|" and not layout.separator
        if others or is_foreign:
            other = others[0].separator if others else "none"
            raise source.error(
                shape.line,
                f"it can be split in two ways; add --separator '{shape.separator}' or "
                f"--separator '{other}'",
            )
        is_in_doubt = header.could_be_header(shape.rows, text)
    if is_unsaid and is_in_doubt:
        raise header_or_row(source, shape.line)
    return shape, top


def has_header(columns: Sequence[Column], layout: Layout) -> bool:
    if layout.header_line is None:
        return not all(each.is_numbered for each in columns if each.required)
    return layout.header_line > 0


def header_or_row(source: Source, line: int) -> InputError:
    return source.error(
        line,
        f"it could be the header or a row; add --header-line {line}, or --no-header and the "
        "columns' numbers",
    )


def _separated_rows(
    source: Source, lines: Lines, columns: Sequence[Column], layout: Layout
) -> Iterator[Row]:
    shape, top = _read_shape(source, lines, columns, layout)
    is_headed = has_header(columns, layout)
    lines, separator = chain(top, lines), shape.separator
    is_ragged = separator == "\t" and not is_headed  # as STS-B is, with notes after some rows
    is_quoted = layout.quotes == "csv" or (is_headed and top[0][1].lstrip().startswith('"'))
    if separator == "\t" and (layout.quotes == "text" or not is_quoted):
        width = len(shape.rows[0]) if is_headed else shape.usual_width
        rows = records.tsv_records(source, lines, width, is_ragged, layout.quotes == "text")
    else:
        rows = records.csv_records(source, lines, separator)
    first = next(rows)
    names = [name.strip() for name in first[1]]
    if not is_headed:
        names, rows = [f"column {at + 1}" for at in range(len(names))], chain([first], rows)
    places = find_columns(f"{source}, line {shape.line}", names, columns)
    chosen, needed = _at(places, names), max(place or 0 for place in places) + 1
    named, widest = records.filled_width(names), 0
    for number, cells in rows:
        if not "".join(cells).strip():
            cells = [""] * len(names)
        widest = widest or max(len(names), len(cells))  # every row may end in a separator
        is_too_wide = len(cells) > widest or "".join(cells[named:]).strip()
        if len(cells) < needed or (is_too_wide and not is_ragged):
            raise source.error(
                number,
                f"it has {len(cells)} cells, and line {shape.line} has {named}; name and fill "
                f"every column, and put quotes around a text that holds {separator!r}",
            )
        yield Row(number, [None if at is None else cells[at].strip() for at in places], chosen)


def _at(places: list[int | None], values: Sequence[Any]) -> list[Any]:
    return [None if place is None else values[place] for place in places]
