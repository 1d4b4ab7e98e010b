"""Text for a terminal: tables that line up, and users' text that stays text."""

import json
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

# Control characters, line separators, the overrides of text direction, and lone surrogates.
ACTIVE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, longest: int | None = None) -> str:
    """One line, with what would act on a terminal spelt out as an escape."""
    if longest is not None and len(text) > longest:
        text = text[: longest - 1] + "…"
    return ACTIVE.sub(lambda match: ascii(match[0])[1:-1], text)


def json_line(record: Any) -> str:
    """Valid JSON, in which a number that is not finite is null."""
    try:
        text = json.dumps(record, ensure_ascii=False, allow_nan=False)
    except ValueError:
        return json_line(json.loads(json.dumps(record), parse_constant=lambda _: None))
    return ACTIVE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def table(rows: Iterable[Sequence[object]], indent: str = "") -> str:
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [min(max(map(_width, column)), 60) for column in zip(*cells, strict=True)]
    return "\n".join(
        (
            indent + "  ".join(c + " " * (w - _width(c)) for c, w in zip(row, widths, strict=True))
        ).rstrip()
        for row in cells
    )


def _width(text: str) -> int:
    """In columns: an ideograph takes two, and a combining mark none."""
    if text.isascii():
        return len(text)
    visible = [char for char in text if unicodedata.category(char) not in ("Mn", "Cf")]
    return sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in visible)
