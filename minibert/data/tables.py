"""Tables: CSV with any common separator, TSV, and JSON Lines. Rows are read one at a time."""

import csv
import json
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any, NamedTuple

from minibert.base.options import LONGEST_TEXT
from minibert.data.lines import Source
from minibert.errors import FileFormatError

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson")
SEPARATORS = ("\t", ",", ";", "|")
NO_SEPARATOR = "\x1f"  # for a table of one column, in which a comma is text
HEADER_WITHIN = 30  # lines: room for a title and notes

Lines = Iterator[tuple[int, str]]
Row = tuple[int, list[Any]]  # its line, and the value of each column that was asked for


class Column(NamedTuple):
    """A column that a command wants, found by the name that the user gave or by a usual one."""

    option: str  # the command-line option that names it
    usual_names: str
    chosen: str | None = None
    required: bool = True

    def matches(self, header: Sequence[str]) -> list[int]:
        names = [_key(self.chosen)] if self.chosen else self.usual_names.split()
        return [index for index, name in enumerate(header) if _key(name) in names]


def text_column(chosen: str | None) -> Column:
    names = "text texts sentence sentence1 text1 texta first premise question question1 query"
    return Column("--column", names + " review comment content tweet message body", chosen)


def pair_column(chosen: str | None, required: bool = False) -> Column:
    names = "textpair sentence2 text2 textb second hypothesis question2 passage context"
    return Column("--pair-column", names, chosen, required or chosen is not None)


def context_column(chosen: str | None) -> Column:
    return Column("--column", "context passage paragraph document text body content", chosen)


def label_column(chosen: str | None) -> Column:
    names = "label labels goldlabel class category target tag tags sentiment intent topic"
    return Column("--label-column", names + " score rating similarity isduplicate", chosen)


def read_table(source: Source, columns: Sequence[Column]) -> Iterator[Row]:
    """The wanted columns of each row that isn't empty. A column that isn't there gives None."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_TEXT))
    lines = source.lines()
    top = list(islice(lines, HEADER_WITHIN))
    first = next((line.strip() for _, line in top if line.strip()), None)
    if first is None:
        return
    if first.startswith("{") or source.suffix in (".jsonl", ".ndjson", ".json"):
        yield from _json_rows(source, chain(top, lines), columns)
        return

    at, separator, header = _find_header(top, columns)
    places = _places(source, header, columns)
    rest = chain(top[at + 1 :], lines)
    if separator == "\t" and not top[at][1].startswith('"'):
        records = _tab_records(source, rest, len(header))
    else:
        records = _quoted_records(source, rest, separator)
    needed, widest = max(place or 0 for place in places) + 1, 0
    named = max(place for place, name in enumerate(header) if name.strip()) + 1
    for number, cells in records:
        if not "".join(cells).strip() or cells == header:  # joined files repeat their header
            continue
        widest = widest or max(len(header), len(cells))  # every row may end in a separator
        if not needed <= len(cells) <= widest or "".join(cells[named:]).strip():
            raise source.error(
                number,
                f"it has {len(cells)} cells, and the header has {len(header)}; fill every "
                f"column, and put quotes around a text that holds {separator!r}",
            )
        yield number, [None if place is None else cells[place].strip() for place in places]


def as_text(source: Source, line: int, value: Any) -> str:
    """A cell as text. JSON may hold a number there, or nothing."""
    if isinstance(value, list | dict):
        raise source.error(line, "the text is a list or an object; make it a string")
    return "" if value is None else str(value)


def _key(name: str) -> str:
    return re.sub(r"[\s_\-\"]", "", name).casefold()


def _find_header(
    top: list[tuple[int, str]], columns: Sequence[Column]
) -> tuple[int, str, list[str]]:
    """The line and separator that show most of the wanted names; among equals, the first."""
    filled = [(at, line[:100_000]) for at, (_, line) in enumerate(top) if line.strip()]
    splits = []
    for rank, (at, line) in enumerate(filled):
        below = [text for _, text in filled[rank + 1 :]]
        for separator in [each for each in SEPARATORS if each in line] or [NO_SEPARATOR]:
            # A row such as "First, it broke" is no header, for the rows below it are not split so.
            if (
                not rank
                or separator == NO_SEPARATOR
                or 2 * sum(separator in text for text in below) > len(below)
            ):
                splits.append(
                    (
                        at,
                        separator,
                        next(csv.reader([line], delimiter=separator, skipinitialspace=True)),
                    )
                )

    def merit(split: tuple[int, str, list[str]]) -> tuple[int, int]:
        named = sum(bool(column.matches(split[2])) for column in columns)
        width = sum(bool(name.strip()) for name in split[2])
        # Among lines with a usual name, only a title of one cell gives way to a later line.
        return named, min(width, 2)

    return max(splits, key=merit)


def _places(source: Source, header: Sequence[str], columns: Sequence[Column]) -> list[int | None]:
    chosen = {index for column in columns if column.chosen for index in column.matches(header)}
    places: list[int | None] = []
    for column in columns:
        found = [index for index in column.matches(header) if column.chosen or index not in chosen]
        if len(found) > 1 or (column.required and not found):
            problem = "several columns could be the one" if found else "no column has a usual name"
            if column.chosen:
                problem = f"{len(found)} columns are named {column.chosen!r}"
            listed = ", ".join(f"{name.strip()[:30]!r}" for name in header[:30])
            raise FileFormatError(
                f"{source}: {problem} for {column.option}; its header has {listed}. "
                f"Name one with {column.option}, or add a header"
            )
        places.append(found[0] if found else None)
    return places


def _json_rows(
    source: Source, lines: Iterable[tuple[int, str]], columns: Sequence[Column]
) -> Iterator[Row]:
    for number, line in lines:
        if not line.strip():
            continue
        try:
            record = json.loads(line, parse_constant=lambda _: None)  # NaN is a missing value
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise source.error(number, "it is not a JSON object; write one object on each line")
        try:
            places = _places(source, list(record), columns)
        except FileFormatError as error:
            raise source.error(number, str(error).removeprefix(f"{source}: ")) from error
        values = list(record.values())
        yield number, [None if place is None else values[place] for place in places]


def _quoted_records(
    source: Source, lines: Lines, separator: str
) -> Iterator[tuple[int, list[str]]]:
    """Records by the rules of CSV, in which quotes hold separators and line breaks."""
    for number, line in lines:
        if '"' not in line:
            yield number, line.split(separator)
            continue
        ahead = (text + "\n" for _, text in chain([(number, line)], lines))
        try:
            yield (
                number,
                next(csv.reader(ahead, delimiter=separator, strict=True, skipinitialspace=True)),
            )
        except csv.Error as error:
            raise source.error(
                number, 'a quoted cell is not closed where it ends; write a quote inside one as ""'
            ) from error


def _tab_records(source: Source, lines: Lines, width: int) -> Iterator[tuple[int, list[str]]]:
    """A quote mark is text, as in GLUE, unless only a spreadsheet's quoting explains it."""
    peeked: deque[tuple[int, str]] = deque()

    def take() -> tuple[int, str] | None:
        return peeked.popleft() if peeked else next(lines, None)

    def next_line_is_a_row() -> bool:
        with suppress(StopIteration):
            while not (peeked and peeked[-1][1].strip()):
                peeked.append(next(lines))
            return peeked[-1][1].count("\t") >= width - 1
        return True

    for number, line in iter(take, None):
        cells = line.split("\t")
        left_open = any(cell.startswith('"') and cell.count('"') % 2 for cell in cells)
        if left_open and (len(cells) != width or not next_line_is_a_row()):
            _, cells = next(
                _quoted_records(source, chain([(number, line)], iter(take, None)), "\t")
            )
            if any("\t" in cell and "\n" in cell for cell in cells):
                raise source.error(number, "its open quote would swallow the next rows; close it")
            yield number, cells
        else:
            yield number, list(map(_without_doubled_quotes, cells))


def _without_doubled_quotes(cell: str) -> str:
    inside = cell[1:-1]
    is_escaped = (
        cell[:1] == cell[-1:] == '"' and '""' in inside and '"' not in inside.replace('""', "")
    )
    return inside.replace('""', '"') if is_escaped else cell
