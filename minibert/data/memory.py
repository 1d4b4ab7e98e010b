"""Rows in memory. They are read as the lines of a file would be, so the same rules hold."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from minibert.base.files import PathLike
from minibert.data.lines import Lines, Source
from minibert.errors import FileFormatError, InputError

Data = PathLike | Iterable[Any]  # a file, or rows

FILE_NAME = re.compile(r"[^\n]*\w\.[a-z0-9]{2,7}")
LABELLED = {2: ("text", "label"), 3: ("text", "text_pair", "label")}  # the cells of a tuple
PAIRS = {2: ("text", "text_pair"), 3: LABELLED[3]}
IN_DOUBT = {3: LABELLED[3]}  # where two cells could be a pair, or a text and its label

Cells = dict[int, tuple[str, ...]]


@dataclass(frozen=True)
class Rows(Source):
    """Texts, or records as JSON. Its path is only a name for messages."""

    rows: Iterable[str] = ()
    are_records: bool = False

    def __post_init__(self) -> None:
        pass

    @property
    def is_file(self) -> bool:
        return True

    @property
    def suffix(self) -> str:
        return ".jsonl" if self.are_records else ".txt"

    def error(self, line: int, problem: str) -> FileFormatError:
        return FileFormatError(f"{self}, row {line}: {problem}")

    def lines(self, longest: int | None = None) -> Lines:
        for number, row in enumerate(self.rows, 1):
            if not isinstance(row, str):
                raise self.error(number, f"it is {row!r:.40}; give a string")
            yield number, row


def labelled_source(data: Data, name: str, encoding: str, are_pairs: bool = False) -> Source:
    """A file, or rows: dicts, tuples, a pandas table or a datasets one."""
    if isinstance(data, str | os.PathLike):
        return Source(data, encoding)
    return _records(_each_row(data, name), name, PAIRS if are_pairs else LABELLED)


def text_sources(data: Data, name: str, encoding: str, cells: Cells = IN_DOUBT) -> list[Source]:
    """A file, several files, texts, or rows as above. An iterator of texts is not held whole."""
    rest = iter([data] if isinstance(data, str | os.PathLike) else _each_row(data, name))
    rows: Iterable[Any] = chain(top := list(islice(rest, 100)), rest)
    if not top:
        raise InputError(f"{name} is empty; give some text")
    if not isinstance(top[0], str | os.PathLike):
        return [_records(rows, name, cells)]
    is_file = isinstance(data, str) or not isinstance(top[0], str) or os.path.isfile(top[0])
    if is_file or top[0] == "-" or all(FILE_NAME.fullmatch(str(row)) for row in top):
        return [Source(path, encoding) for path in rows]
    return [Rows(f"{name} (in memory)", rows=rows)]


def _each_row(data: Any, name: str) -> Iterable[Any]:
    if hasattr(data, "itertuples"):  # pandas' tables would yield their columns' names
        return data.astype(object).where(data.notna(), None).to_dict("records")
    if isinstance(data, Mapping | bytes) or not isinstance(data, Iterable):
        raise InputError(f"{name} is a {type(data).__name__}; give a file, or a list of rows")
    features = getattr(data, "features", None)
    if not isinstance(features, Mapping):
        return data
    # A table of the datasets library holds a class's number, and keeps the names apart.
    names = {key: getattr(getattr(x, "feature", x), "names", None) for key, x in features.items()}
    return ({key: _named(value, names[key]) for key, value in row.items()} for row in data)


def _named(value: Any, names: list[str] | None) -> Any:
    if not names or value is None:
        return value
    if getattr(value, "ndim", isinstance(value, list)):
        return [_named(each, names) for each in value]
    return names[value] if value >= 0 else value


def _records(rows: Iterable[Any], name: str, cells: Cells) -> Rows:
    lines: list[str] = []
    source = Rows(f"{name} (in memory)", rows=lines, are_records=True)
    for number, row in enumerate(rows, 1):
        row = row._asdict() if hasattr(row, "_asdict") else row
        if not isinstance(row, Mapping):
            if isinstance(row, str) or not hasattr(row, "__len__") or len(row) not in cells:
                shapes = " or ".join(f"({', '.join(names)})" for names in cells.values())
                raise source.error(number, f"it is {row!r:.40}; give a dict by column, or {shapes}")
            row = dict(zip(cells[len(row)], row, strict=True))
        lines.append(json.dumps({str(key): x for key, x in row.items()}, default=_plain))
    return source


def _plain(value: Any) -> Any:
    """For NumPy's and torch's values, sets, and whatever else stands in a column."""
    if isinstance(value, bytes):  # no text, so a text column refuses it
        return {"bytes": len(value)}
    if hasattr(value, "tolist"):
        return value.tolist()
    return sorted(value, key=str) if isinstance(value, set | frozenset) else str(value)
