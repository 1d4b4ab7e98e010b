"""What a column of labels means: one class a row, several, or a number.

A label is taken as it is written. Where it could mean two things, the user is asked.
"""

import ast
import json
import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from minibert.data.lines import Source
from minibert.data.records import NUMBER
from minibert.errors import FileFormatError

Label = str | list[str]  # a list only where the file has one
Cell = tuple[int, Label]  # its line and its value

THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")  # 1,234 could be either
SEPARATOR = re.compile(r"[,;|]")
# JSON and Python put commas between a list's items, and NumPy only spaces.
ITEM = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^\s,'"()\[\]]+""")
COLLECTION = re.compile(r"""\[.*\]|\((?:(?:['"]|np\.).*)?\)|\{(?:['"]|np\.).*\}""", re.DOTALL)
NUMPY_SCALAR = re.compile(rf"np\.\w+\(({ITEM.pattern})\)")  # np.str_('a')
LOOK_MISSING = {"", "-", "?", "na", "n/a", "#n/a", "<na>", "nan", "null"}
FLAGS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
FEW = 20  # distinct numbers, which may well be classes


def read_label(source: Source, line: int, value: Any, task: str | None) -> Label:
    """A cell as text, or as a list if JSON, Python or NumPy wrote one."""
    if isinstance(value, str) and task != "classification" and COLLECTION.fullmatch(value):
        value = _as_list(value)
    items = value if isinstance(value, list) else [value]
    if any(isinstance(item, list | dict) for item in items):
        raise source.error(line, 'the label is nested; write a name, or a list such as ["a", "b"]')
    texts = ["" if item is None else " ".join(str(item).split()) for item in items]
    return texts if isinstance(value, list) else texts[0]


def _as_list(text: str) -> Any:
    inside = NUMPY_SCALAR.sub(r"\1", text[1:-1])
    items = ITEM.findall(inside)
    if not ITEM.sub("", inside).strip(", \t\n"):
        try:
            return [_item(item) for item in items]
        except (ValueError, SyntaxError):
            pass
    is_bare_list = "," in inside and not re.search(r"""["()\[\]]|(^|,)\s*'""", inside)
    return inside.split(",") if is_bare_list else text


def _item(text: str) -> Any:
    if NUMBER.fullmatch(text):
        return text
    try:
        return json.loads(text)
    except ValueError:
        return ast.literal_eval(text)


def are_present(
    source: Source, cells: Sequence[Cell], skip: Collection[str], keep: Collection[str]
) -> list[bool]:
    """False for the labels in `skip`. One that looks like a gap must be in that, or in `keep`."""
    skip, keep = ({without_point_zero(label).casefold() for label in each} for each in (skip, keep))
    written = {value: line for line, value in reversed(cells) if isinstance(value, str)}
    keys = {text: without_point_zero(text).casefold() for text in written}
    distinct = set(keys.values()) - skip
    negative = {key for key in distinct if NUMBER.fullmatch(key) and _number(key) < 0}
    doubtful = LOOK_MISSING | (negative & {"-1", "-100"} if len(negative) == 1 else set())
    if distinct in ({"-1", "1"}, {"-", "+"}):  # the two signs
        doubtful = set()
    for text in sorted(written, key=written.__getitem__):
        if (keys[text] in doubtful or text == "None") and keys[text] not in skip | keep:
            shown = json.dumps(text)
            reading = "a label" if text else "none of several labels"
            raise source.error(
                written[text],
                f"{shown} could be {reading}, or mark a row that lacks its label; add "
                f"--keep-labels {shown}, or --skip-labels {shown} to leave such rows out",
            )
    return [
        keys[value] not in skip
        if isinstance(value, str)
        else skip.isdisjoint(map(str.casefold, value))
        for _, value in cells
    ]


def find_task(source: Source, cells: Sequence[Cell]) -> str:
    """One of "classification", "multi-label" and "regression"; or an error if it could be two."""
    if any(isinstance(value, list) for _, value in cells):
        return "multi-label"
    texts = {str(value).casefold(): line for line, value in reversed(cells)}

    def ambiguous(text: str, other: str, task: str = "classification") -> FileFormatError:
        return source.error(
            texts[text],
            f"labels such as {text!r} can be read in two ways; add --task {task} or --task {other}",
        )

    numbers = [text for text in texts if NUMBER.fullmatch(text)]
    joined = [text for text in texts if SEPARATOR.search(text)]
    are_parts_labels = bool(joined) and all(set(_split(text)) <= texts.keys() for text in joined)
    if 2 * len(numbers) > len(texts):
        values = Counter(map(_number, numbers))
        respelt = [text for text in numbers if values[_number(text)] > 1]  # 1.1 and 1.10
        has_fractions = not all(value.is_integer() for value in values)
        # "0,1" and "1,2" may be lists of class numbers. Decimals would show a "1,1" or a "4,2".
        halves = [_split(text) for text in joined]
        if are_parts_labels or (any(h[-1] in texts for h in halves) and all(map(_rise, halves))):
            raise ambiguous(joined[0], "multi-label", "regression")
        if respelt and (len(values) <= FEW or not has_fractions):
            raise source.error(
                texts[respelt[0]],
                f"the label {respelt[0]!r} is also written in another way; write each label in "
                "one way, or add --task classification to keep both, or --task regression",
            )
        if has_fractions:
            return "regression"
        if len(values) > FEW and max(values) > 2 * len(values):
            raise ambiguous(max(numbers, key=_number), "regression")
    if are_parts_labels:
        return "multi-label"
    parts = Counter(part for text in texts for part in set(_split(text)))
    if shared := [text for text in joined if any(parts[part] > 1 for part in _split(text))]:
        raise ambiguous(shared[-1], "multi-label")
    return "classification"


def read_numbers(source: Source, cells: Sequence[Cell]) -> list[float]:
    """Numbers, with a decimal point or a decimal comma."""
    texts = [(line, str(value)) for line, value in cells]
    comma_is_decimal = any("," in text and not THOUSANDS.fullmatch(text) for _, text in texts)
    for line, text in texts:
        if not NUMBER.fullmatch(text) or not math.isfinite(_number(text)):
            raise source.error(
                line,
                f"the label {text[:40]!r} is not a plain number; write one such as 3.5, or add "
                "--task classification",
            )
        if not comma_is_decimal and THOUSANDS.fullmatch(text):
            raise source.error(
                line, f"{text!r} could be a fraction or thousands; write it with no comma"
            )
    return [_number(text) for _, text in texts]


def read_classes(source: Source, cells: Sequence[Cell], several: bool) -> list[set[str]]:
    """The labels of each row. Those that differ only in letter case are one class."""
    has_lists = any(isinstance(value, list) for _, value in cells)
    rows, separators = [], set()
    for line, value in cells:
        if isinstance(value, str) and several:
            separators.update(SEPARATOR.findall(value))
            value = re.sub(r"""^\[([^"()\[\]]*)\]$""", r"\1", value)  # [a], beside [a, b]
            if len(separators) > (not has_lists) or COLLECTION.fullmatch(value):
                raise source.error(
                    line, f'{value[:40]!r} can be split in two ways; write lists such as ["a", "b"]'
                )
            value = _split(value)
        rows.append([value] if isinstance(value, str) else value)
        if "" in rows[-1] or (len(rows[-1]) != 1 and not several):
            need = "has an empty label" if several else "needs exactly one label"
            raise source.error(line, f"the row {need}; fix it, or remove it")
    distinct = {label for row in rows for label in row}
    if all(re.fullmatch(r"-?\d+[.,]0?", label) for label in distinct):  # as pandas writes 0 and 1
        rows = [list(map(without_point_zero, row)) for row in rows]
    numbers = [_number(label) for label in distinct if NUMBER.fullmatch(label)]
    if has_lists and len(numbers) == len(distinct) and {x for x in numbers if 0 <= x <= 1} - {0, 1}:
        raise source.error(cells[0][0], "its lists hold probabilities; round them to 0 and 1")
    are_flags = all(
        without_point_zero(label).casefold() in FLAGS.keys() - {"yes", "no"} for label in distinct
    )
    if several and are_flags and len(set(map(len, rows))) == 1 and len(rows[0]) > 1:  # [0, 1, 0]
        rows = [[str(at) for at, flag in enumerate(row) if _flag(flag)] for row in rows]
    spelling = usual_spellings(Counter(label for row in rows for label in row))
    return [{spelling[label.casefold()] for label in row} for row in rows]


def read_flags(
    source: Source,
    line: int,
    names: Sequence[str],
    values: Sequence[Label],
    skip: Collection[str],
    keep: Collection[str],
) -> Label:
    """The columns that say yes, in a table with one for each label; or a cell that marks a gap."""
    texts = [str(value) or "0" * ("" in keep) for value in values]
    for name, text in zip(names, texts, strict=True):
        if not text or without_point_zero(text) in skip:
            return text
        if _flag(text) is None:
            raise source.error(
                line, f"the column {name!r} must hold 0 or 1; fix it, or add --skip-labels {text!r}"
            )
    return [name for name, text in zip(names, texts, strict=True) if _flag(text)]


def usual_spellings(counts: Counter[str]) -> dict[str, str]:
    """From a case-folded label to its commonest spelling, so that Spam and spam are one class."""
    return {label.casefold(): label for label, _ in reversed(counts.most_common())}


def in_order(labels: Collection[str]) -> list[str]:
    """Numbers by value and words by alphabet, so that the label 10 gets the id 10."""
    return sorted(
        labels,
        key=lambda text: (_number(text) if NUMBER.fullmatch(text) else math.inf, text.casefold()),
    )


def _split(text: str) -> list[str]:
    return [part.strip() for part in SEPARATOR.split(text) if part.strip()]


def _rise(parts: list[str]) -> bool:
    return len(parts) == 2 and all(map(str.isdecimal, parts)) and int(parts[0]) < int(parts[1])


def _flag(text: str) -> bool | None:
    return FLAGS.get(without_point_zero(text).casefold())


def _number(text: str) -> float:
    return float(text.replace(",", ".").replace("−", "-"))


def without_point_zero(text: str) -> str:
    return re.sub(r"^(-?\d+)[.,]0*$", r"\1", text)
