"""From lines to records: CSV, TSV and JSON. As in pandas, a blank line is no record."""

import csv
import json
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from minibert.data.lines import Lines, Source

Records = Iterator[tuple[int, list[str]]]  # each with the line on which it starts

NUMBER = re.compile(r"[-+−]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
OPENS_AN_ARRAY = re.compile(r"\s*\[\s*(\{|\]\s*$|$)")
# Numbers stay as they are written, so 1.10 is not 1.1. NaN is a missing value.
DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=lambda _: None)


def csv_records(source: Source, lines: Lines, separator: str) -> Records:
    """Quotes hold separators and line breaks."""
    for number, line in lines:
        if '"' not in line:
            if line.strip() or separator in line:
                yield number, line.split(separator)
        elif cells := _unquoted(chain([(number, line)], lines), separator):
            yield number, cells
        else:
            raise source.error(
                number, 'a quoted cell is not closed where it ends; write a quote inside one as ""'
            )


def tsv_records(
    source: Source, lines: Lines, width: int, is_ragged: bool, quotes_are_text: bool
) -> Records:
    """A quote mark is text, as in GLUE, unless only a spreadsheet's quoting explains it."""
    again: list[tuple[int, str]] = []  # lines that were looked at too early, the next one last

    def take() -> tuple[int, str] | None:
        return again.pop() if again else next(lines, None)

    def noting(seen: list[tuple[int, str]]) -> Lines:
        yield seen[0]
        for each in iter(take, None):
            seen.append(each)
            yield each

    for number, line in iter(take, None):
        cells = line.split("\t")
        if '"' in line and not quotes_are_text:
            if any(cell.startswith('"') and cell.count('"') % 2 for cell in cells):
                joined = _unquoted(noting(seen := [(number, line)]), "\t")
                if len(joined) == width and not _are_rows(source, seen, width, is_ragged):
                    yield number, joined
                    continue
                again += seen[:0:-1]
            cells = list(map(_without_doubled_quotes, cells))
        if line.strip(" "):
            yield number, cells


def _are_rows(source: Source, lines: list[tuple[int, str]], width: int, is_ragged: bool) -> bool:
    """Whether lines that quotes could join into one row are each a row of their own."""
    rows = [line.split("\t") for _, line in lines if line.strip()]
    ends_too_wide = not is_ragged and filled_width(rows[-1]) > width
    if len(rows) == 1 or ends_too_wide or any(len(row) < width for row in rows):
        return False
    numbers = [{at for at in range(width) if NUMBER.fullmatch(row[at])} for row in rows]
    if not any(numbers):
        raise source.error(
            lines[0][0],
            f"its open quote could be text, or join it with the lines up to {lines[-1][0]}; "
            "add --quotes text or --quotes csv",
        )
    return bool(set.intersection(*numbers))  # a column of numbers runs through them all


def filled_width(row: Sequence[str]) -> int:
    """Up to its last cell that is filled. A spreadsheet pads a title with empty ones."""
    return max((at for at, cell in enumerate(row, 1) if cell.strip()), default=0)


def _unquoted(lines: Lines, separator: str) -> list[str]:
    """The first record by the rules of CSV, or nothing if it breaks them."""
    texts = (text + "\n" for _, text in lines)
    try:
        return next(csv.reader(texts, delimiter=separator, strict=True, skipinitialspace=True))
    except csv.Error:
        return []


def _without_doubled_quotes(cell: str) -> str:
    is_escaped = '""' in cell and re.fullmatch(r'"[^"]*(""[^"]*)*"', cell)
    return cell[1:-1].replace('""', '"') if is_escaped else cell


def is_json(line: str) -> bool:
    """Whether a first line is an object, or opens an array of them."""
    is_object = line.lstrip().startswith("{") and next(_json_lines(iter([(1, line)])))[1]
    return bool(is_object or OPENS_AN_ARRAY.match(line))


def json_records(source: Source, lines: Lines, is_array: bool) -> Iterator[tuple[int, Any]]:
    """An object on each line, or one array of objects. An array is held in memory."""
    for number, value in _array_items(source, lines) if is_array else _json_lines(lines):
        if not isinstance(value, dict):
            raise source.error(
                number, "it is not a JSON object; write one on each line, or one array of them"
            )
        yield number, value


def _json_lines(lines: Lines) -> Iterator[tuple[int, Any]]:
    for number, line in lines:
        if line.strip():
            try:
                yield number, DECODER.decode(line)
            except (ValueError, RecursionError):
                yield number, None


def _array_items(source: Source, lines: Lines) -> Iterator[tuple[int, Any]]:
    text = source.joined(lines)
    before_item, closing = re.compile(r"\s*[\[,]\s*"), re.compile(r"\s*(\[\s*)?\]\s*\Z")
    number, start, end = 1, 0, 0
    while not closing.match(text, end):
        gap = before_item.match(text, end)
        at = gap.end() if gap else end
        number, start = number + text.count("\n", start, at), at
        try:
            value, end = DECODER.raw_decode(text, at)
        except (ValueError, RecursionError):
            value = None
        yield number, value if gap else None
