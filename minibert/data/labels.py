"""What a column of labels means: one class a row, several, or a number."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from minibert.data.lines import Source
from minibert.errors import FileFormatError

Cell = tuple[int, Any]  # its line and its value
NUMBER = re.compile(r"[-+−]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")  # 1,234 could be either
SEPARATOR = re.compile(r"[,;|]")
MISSING = {"", "nan", "n/a", "#n/a", "null", "na"}


def usual_spellings(counts: Counter[str]) -> dict[str, str]:
    """From a case-folded label to its commonest spelling, so that Spam and spam are one class."""
    return {label.casefold(): label for label, _ in reversed(counts.most_common())}


def guess_task(source: Source, cells: Sequence[Cell]) -> str:
    """One of "classification", "multi-label" and "regression"; or an error if it could be two."""
    if any(
        isinstance(value, list) or re.fullmatch(r"\[.*,.*\]", _text(value)) for _, value in cells
    ):
        return "multi-label"
    texts = {_text(value).casefold(): line for line, value in reversed(cells)}
    numbers = [text for text in texts if NUMBER.fullmatch(text)]
    joined = [text for text in texts if SEPARATOR.search(text)]

    def ambiguous(text: str, *tasks: str) -> FileFormatError:
        options = " or ".join(f"--task {task}" for task in tasks)
        return source.error(
            texts[text], f"labels such as {text!r} can be read in two ways; add {options}"
        )

    if fractions := [text for text in numbers if not _number(text).is_integer()]:
        # "0,1" and "1,2" beside "0", "1" and "2" may well be lists of class numbers.
        # Decimals would sooner or later show a repeat or a fall, such as "1,1" or "4,2".
        halves = [text.split(",") for text in fractions]
        rising = all(
            len(h) == 2 and all(map(str.isdecimal, h)) and int(h[0]) < int(h[1]) for h in halves
        )
        if rising and any(h[1] in texts for h in halves):
            raise ambiguous(fractions[0], "regression", "multi-label")
        if 2 * len(numbers) > len(texts):
            return "regression"
    if len(numbers) == len(texts):
        if len(numbers) > 20 and max(map(_number, numbers)) > 2 * len(numbers):
            raise ambiguous(max(numbers, key=_number), "regression", "classification")
        return "classification"
    parts = Counter(part for text in texts for part in _split(text))
    if joined and all(any(part in texts for part in _split(text)) for text in joined):
        return "multi-label"
    if repeated := [text for text in joined if any(parts[part] > 1 for part in _split(text))]:
        raise ambiguous(repeated[0], "classification", "multi-label")
    return "classification"


def read_numbers(source: Source, cells: Sequence[Cell]) -> list[float]:
    """Numbers, with a decimal point or a decimal comma."""
    texts = [(line, _text(value)) for line, value in cells]
    comma_is_decimal = any("," in text and not THOUSANDS.fullmatch(text) for _, text in texts)
    for line, text in texts:
        if not NUMBER.fullmatch(text) or not math.isfinite(_number(text)):
            raise source.error(
                line, f"the label {text[:40]!r} is not a plain number; write one such as 3.5"
            )
        if not comma_is_decimal and THOUSANDS.fullmatch(text):
            raise source.error(
                line, f"{text!r} could be a fraction or thousands; write it with no comma"
            )
    return [_number(text) for _, text in texts]


def read_classes(source: Source, cells: Sequence[Cell], several: bool) -> list[set[str]]:
    """The labels of each row, with one spelling for each class."""
    rows = []
    for line, value in cells:
        parts = value if isinstance(value, list) else _split(_text(value)) if several else [value]
        if not several and (len(parts) != 1 or _text(parts[0]).casefold() in MISSING):
            raise source.error(line, "the row needs exactly one label; give it one, or remove it")
        rows.append(
            [_class_name(_text(part)) for part in parts if _text(part).casefold() not in MISSING]
        )
    if (
        several
        and len(set(map(len, rows))) == 1
        and {x for row in rows for x in row} == {"0", "1"}
        and len(rows[0]) > 1
    ):
        rows = [
            [str(at) for at, flag in enumerate(row) if flag == "1"] for row in rows
        ]  # [0, 1, 0]
    spelling = usual_spellings(Counter(label for row in rows for label in row))
    return [{spelling[label.casefold()] for label in row} for row in rows]


def read_flags(source: Source, line: int, names: Sequence[str], values: Sequence[Any]) -> list[str]:
    """The names of the columns that say yes, in a table that has a column for each label."""
    meanings = {
        "1": True,
        "true": True,
        "yes": True,
        "0": False,
        "false": False,
        "no": False,
        "": False,
    }
    flags = [meanings.get(_class_name(_text(value)).casefold()) for value in values]
    if None in flags:
        raise source.error(line, f"the column {names[flags.index(None)]!r} must hold 0 or 1")
    return [name for name, flag in zip(names, flags, strict=True) if flag]


def in_order(labels: set[str]) -> list[str]:
    """Numbers by value and words by alphabet, so that the label 10 gets the id 10."""
    return sorted(
        labels,
        key=lambda text: (_number(text) if NUMBER.fullmatch(text) else math.inf, text.casefold()),
    )


def _text(value: Any) -> str:
    return "" if value is None else " ".join(str(value).split())


def _split(text: str) -> list[str]:
    """ "a|b", "a, b", or "['a', 'b']" as a data frame writes a list."""
    if text[:1] + text[-1:] == "[]":
        text = re.sub(r"['\"]", "", text[1:-1])
    return [part.strip() for part in SEPARATOR.split(text) if part.strip()]


def _number(text: str) -> float:
    return float(text.replace(",", ".").replace("−", "-"))


def _class_name(text: str) -> str:
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", text)  # a spreadsheet turns 1 into 1.0
