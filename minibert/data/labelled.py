"""A labelled file of any kind, read whole and checked before training starts."""

from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

from minibert.data import labels, tables
from minibert.data.conll import TAG, read_conll
from minibert.data.lines import Source
from minibert.data.squad import LARGEST_FILE, read_squad
from minibert.errors import FileFormatError, InputError

TASKS = ("classification", "multi-label", "regression", "ner", "qa")


class Labelled(NamedTuple):
    line: int
    texts: tuple[str, ...]  # one, or a pair
    label: Any  # a number, or a set of class names


class Dataset(NamedTuple):
    source: Source
    task: str
    rows: list[Any]  # Labelled, Tagged or Question


def read_labelled(
    source: Source,
    task: str | None = None,
    column: str | None = None,
    pair_column: str | None = None,
    label_column: str | Sequence[str] | None = None,
) -> Dataset:
    """Read a table, a CoNLL file or a SQuAD file. With no `task`, the file decides it."""
    if task not in (None, *TASKS):
        raise InputError(f"task must be one of {', '.join(TASKS)}, not {task!r}")
    if source.is_stdin:
        raise InputError("training reads its files more than once; give a path, not -")
    task = task or _task_of_layout(source)
    if task in ("ner", "qa"):
        return Dataset(source, task, read_conll(source) if task == "ner" else read_squad(source))

    names = [label_column] if isinstance(label_column, str) else list(label_column or [])
    wanted = [tables.text_column(column), tables.pair_column(pair_column)]
    wanted += map(tables.label_column, names) if names else [tables.label_column(None)]
    inputs: list[tuple[str, ...]] = []
    cells = []
    for line, (text, pair, *values) in tables.read_table(source, wanted):
        texts = tuple(
            tables.as_text(source, line, each)
            for each in ([text] if pair is None else [text, pair])
        )
        if not all(map(str.strip, texts)):
            raise source.error(line, "a text cell has no text; fill it, or remove the row")
        if inputs and len(texts) != len(inputs[0]):
            raise source.error(line, "some rows are pairs and some are not; make them alike")
        inputs.append(texts)
        cells.append(
            (line, labels.read_flags(source, line, names, values) if len(names) > 1 else values[0])
        )
    if not cells:
        raise FileFormatError(f"{source} has no rows; add a text and its label under the header")
    task = task or labels.guess_task(source, cells)
    targets = (
        labels.read_numbers(source, cells)
        if task == "regression"
        else labels.read_classes(source, cells, task == "multi-label")
    )
    return Dataset(source, task, list(map(Labelled, (line for line, _ in cells), inputs, targets)))


def _task_of_layout(source: Source) -> str | None:
    """ "ner" or "qa" if the file is laid out for one of them, and None if it is a table."""
    top = [line.strip() for _, line in islice(source.lines(LARGEST_FILE), 50) if line.strip()]
    if top and top[0].startswith("{"):
        return "qa" if '"paragraphs"' in "".join(top) and source.suffix != ".jsonl" else None
    tagged = sum(
        len(line.split()) in range(2, 6) and bool(TAG.fullmatch(line.split()[-1])) for line in top
    )
    has_outside = any(line.split()[-1] == "O" for line in top)
    return (
        "ner"
        if source.suffix in (".conll", ".iob", ".bio") or (has_outside and tagged > 0.8 * len(top))
        else None
    )
