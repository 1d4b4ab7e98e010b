"""The one place where a user's file becomes text."""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from minibert.base.files import PathLike
from minibert.base.options import LONGEST_TEXT
from minibert.errors import FileFormatError, InputError

Lines = Iterator[tuple[int, str]]

LARGEST_JSON = 1_000_000_000  # characters; SQuAD's training file has 42 million, on one line
UNDECODED = re.compile("[\udc80-\udcff]")  # what "surrogateescape" makes of a bad byte
NOT_TEXT = {
    ".gz .bz2 .xz .zst .zip": "is compressed ({}); unpack it first",
    ".xlsx .xls .ods .numbers": "is a spreadsheet ({}); save it as CSV",
    ".parquet": "is a Parquet table; convert it with pandas.read_parquet(...).to_csv(...)",
    ".arrow .feather": "is an Arrow table; convert it to CSV with pandas or datasets",
    ".pdf .docx .doc .odt": "is a document ({}); save it as plain text",
}


@dataclass(frozen=True)
class Source:
    """A text file, or standard input for "-"."""

    path: PathLike
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        if not self.is_stdin and (not Path(self.path).exists() or Path(self.path).is_dir()):
            raise InputError(f"there is no file {self.path}; check the path")
        for suffixes, problem in NOT_TEXT.items():
            if self.suffix in suffixes.split():
                raise FileFormatError(f"{self} {problem.format(self.suffix)}")
        try:
            "a".encode(self.encoding)
        except LookupError as error:
            raise InputError(f"{self.encoding} is not an encoding; try cp1252 or utf-16") from error

    @property
    def is_stdin(self) -> bool:
        return str(self.path) == "-"

    @property
    def is_file(self) -> bool:
        """A pipe is not: it can be read only once, and its next line may be long in coming."""
        return not self.is_stdin and Path(self.path).is_file()

    @property
    def suffix(self) -> str:
        return Path(self.path).suffix.lower()

    def __str__(self) -> str:
        return "standard input" if self.is_stdin else str(self.path)

    def error(self, line: int, problem: str) -> FileFormatError:
        return FileFormatError(f"{self}, line {line}: {problem}")

    def lines(self, longest: int | None = None) -> Lines:
        """(number, line) without its ending. Only CR and LF end a line: U+2028 is text."""
        longest = longest or (LARGEST_JSON if self.suffix == ".json" else LONGEST_TEXT)
        target = sys.stdin.fileno() if self.is_stdin else self.path
        remedy = "name its encoding with --encoding, such as cp1252 or utf-16"
        with open(
            target, encoding=self.encoding, errors="surrogateescape", closefd=not self.is_stdin
        ) as file:
            try:
                for number, line in enumerate(iter(lambda: file.readline(longest + 1), ""), 1):
                    line = line.removesuffix("\n")
                    if len(line) > longest:
                        raise self.error(number, f"it has over {longest:,} characters; split it")
                    if not line.isascii() and UNDECODED.search(line):
                        raise self.error(number, f"it is not {self.encoding} text; {remedy}")
                    if "\0" in line:  # UTF-16 with no byte-order mark decodes as UTF-8, to this
                        raise self.error(number, f"it holds a NUL; remove that, or {remedy}")
                    yield number, line.removeprefix("\ufeff")
            except UnicodeError as error:
                raise FileFormatError(f"{self} is not {self.encoding} text; {remedy}") from error

    def text(self, longest: int = LONGEST_TEXT) -> str:
        """The whole file as one text, with line feeds between its lines."""
        return self.joined(self.lines(longest), longest)

    def joined(self, lines: Lines, longest: int = LARGEST_JSON) -> str:
        """Some of its lines as one text, in which each still has its number."""
        texts: list[str] = []
        size = 0
        for number, line in lines:
            texts += [""] * (number - 1 - len(texts)) + [line]
            size += len(line) + 1
            if size > longest + 1:
                raise FileFormatError(f"{self} has over {longest:,} characters; split it")
        return "\n".join(texts)
