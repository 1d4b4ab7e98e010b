"""A table's separator and header, found from the shape of its first lines."""

import csv
import re
from collections.abc import Sequence
from statistics import multimode
from typing import Any, NamedTuple

from minibert.data.columns import Column
from minibert.data.records import NUMBER, filled_width

SEPARATORS = "\t;|,"  # where two fit equally well, the one that is rarer in text wins
NO_SEPARATOR = "\x1f"  # for a table of one column, in which a comma is text
NAME = re.compile(r'"?([^\W\d][\w.:#-]*( \S+){0,2})?"?')  # what a column could be called


class Shape(NamedTuple):
    separator: str
    line: int  # of the first row that is no title
    rows: list[list[str]]  # that row, and some below it

    @property
    def fit(self) -> int:
        """The rows that are as wide as the first, less those that are not."""
        return sum(1 if len(row) == len(self.rows[0]) else -1 for row in self.rows)

    @property
    def usual_width(self) -> int:
        """Among the rows that no quote may have broken over several lines."""
        whole = [row for row in self.rows if not any(cell.count('"') % 2 for cell in row)]
        return max(multimode(len(row) for row in whole if row[1:]), default=len(self.rows[0]))


def find_shape(
    top: Sequence[tuple[int, str]], column: Column, separators: str, may_have_title: bool
) -> Shape:
    """The separator under which most rows are alike. `top` starts with a line that is filled."""
    shapes = _shapes(top, column, separators, may_have_title)
    # A first line that holds the column's name is no title, unless it reads "Review, March".
    named = [x for x in shapes if x.line == top[0][0] and column.matches(x.rows[0])]
    sure = [shape for shape in named if not _is_prose(shape.rows[0])]
    return max(sure or shapes, key=lambda shape: shape.fit, default=_one_column(top))


def shapes_with_no_header(
    top: Sequence[tuple[int, str]], column: Column, separators: str
) -> list[Shape]:
    """Every reading that fits. Text holds commas, but hardly ever tabs."""
    shapes = _shapes(top, column, separators, False)
    if shapes and (shapes[0].separator == "\t" or len(separators) == 1):
        return shapes[:1]
    return [shape for shape in shapes if shape.fit > 0] or [_one_column(top)]


def _shapes(
    top: Sequence[tuple[int, str]], column: Column, separators: str, may_have_title: bool
) -> list[Shape]:
    shapes = []
    for separator in separators:
        lines, rows = _split(top, separator)
        at = _titles(rows, separator, column) if may_have_title and rows else 0
        if rows and len(rows[at]) > 1:
            shapes.append(Shape(separator, lines[at], rows[at:]))
    return shapes


def _one_column(top: Sequence[tuple[int, str]]) -> Shape:
    return Shape(NO_SEPARATOR, top[0][0], _split(top, NO_SEPARATOR)[1] or [[""]])


def _split(top: Sequence[tuple[int, str]], separator: str) -> tuple[list[int], list[list[str]]]:
    """The rows that are not empty, and the line on which each starts."""
    quoting: Any = csv.QUOTE_NONE if separator == "\t" else csv.QUOTE_MINIMAL
    reader = csv.reader((text[:100_000] for _, text in top), delimiter=separator, quoting=quoting)
    lines, rows, done = [], [], 0
    for row in reader:
        if "".join(row).strip():
            lines.append(top[done][0])
            rows.append(row)
        done = reader.line_num
    return lines, rows


def _titles(rows: list[list[str]], separator: str, column: Column) -> int:
    """How many rows stand above the first one that is as wide as most."""
    widths = list(map(filled_width, rows))
    usual = max(multimode(width for width in widths if width > 1), default=1)
    at = next(at for at, width in enumerate(widths) if width >= usual)
    fit = Shape(separator, 0, rows[at:]).fit
    is_named = bool(column.matches(rows[0]))
    # "Good, really" below a narrower line is a text with a comma in it.
    is_text = (
        _is_prose(rows[at]) and len(rows[0]) < len(rows[at]) and (separator == "," or is_named)
    )
    are_names = all(cell and NAME.fullmatch(cell.strip()) for cell in rows[at])
    is_header = is_named and (widths[0] > 1 or fit <= at or not are_names)
    return 0 if fit < 2 or is_text or is_header else at


def _is_prose(row: list[str]) -> bool:
    return any(cell.startswith(" ") for cell in row[1:])


def has_number(row: Sequence[str]) -> bool:
    return any(NUMBER.fullmatch(cell.strip()) for cell in row)


def could_be_header(rows: list[list[str]], column: Column) -> bool:
    """Whether the first row has a usual name, stands over numbers, or counts from 0 as pandas'
    default header does."""
    first = list(filter(None, map(str.strip, rows[0])))
    return (
        bool(column._replace(chosen=None).matches(first))
        or first == list(map(str, range(len(first))))
        or (not has_number(first) and 2 * sum(map(has_number, rows[1:])) > len(rows) - 1)
    )


def is_like_header(line: str, column: Column, only_if_sure: bool) -> bool:
    """For the first line of what would be read as a text a line."""
    cells = re.split(f"[{SEPARATORS}]", line[:100_000])
    is_named = bool(column.matches(cells))
    if len(cells) == 1:
        return is_named and not only_if_sure
    if is_named:
        return not any(re.match(r" \S+ +\S", cell) for cell in cells)  # as in a sentence
    return not only_if_sure and all(map(NAME.fullmatch, cells))
