"""A labelled file of any kind, read whole and checked before training starts."""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import compress, islice
from typing import Any, NamedTuple

from minibert.base.terminal import printable, table
from minibert.data import labels, tables
from minibert.data.annotated import read_records, task_of_records
from minibert.data.columns import LABELS, Choice, Column, pair_columns, text_columns
from minibert.data.conll import TAG, read_conll
from minibert.data.lines import LARGEST_JSON, Source
from minibert.data.memory import Rows
from minibert.data.records import NUMBER, OPENS_AN_ARRAY
from minibert.data.squad import read_squad
from minibert.data.tags import tag_spans
from minibert.errors import FileFormatError, InputError

TASKS = ("classification", "multi-label", "regression", "ner", "qa", "embedding")


class Labelled(NamedTuple):
    line: int
    texts: tuple[str, ...]  # one, or a pair
    label: Any  # a number, a set of class names, or None for a pair that matches


class Dataset(NamedTuple):
    source: Source
    task: str
    rows: list[Any]  # Labelled, Tagged or Question
    columns: Sequence[str] = ()  # of a table: the texts' and then the labels'
    skipped: Sequence[str] = ()  # why, for each row that was left out

    @property
    def has_numbers(self) -> bool:
        return isinstance(getattr(self.rows[0], "label", None), float)

    def describe(self) -> str:
        """What was understood, so that the user can see a misreading before the training."""
        unit = {"ner": "sentences", "qa": "questions"}.get(self.task, "rows")
        reasons = ", ".join(f"{count:,} {why}" for why, count in Counter(self.skipped).items())
        facts = [("task", self.task)]
        if self.columns:
            count = len(self.rows[0].texts)
            facts.append(("pair" if count > 1 else "text", ", ".join(self.columns[:count])))
            facts.append(("label", ", ".join(self.columns[count:]) or "none: every pair matches"))
        used = f"{len(self.rows):,} used, {len(self.skipped):,} skipped"
        facts.append((unit, f"{used} ({reasons})" if reasons else used))
        if self.has_numbers:
            values = [row.label for row in self.rows]
            facts.append(("range", f"{min(values):g} to {max(values):g}"))
        counts = Counter(self._classes())
        classes = [(name, f"{counts[name]:,}") for name in labels.in_order(counts)]
        parts = printable(str(self.source)), table(facts, "  "), table(classes, "    ")
        return "\n".join(filter(None, parts))

    def spelt_as(self, other: "Dataset") -> "Dataset":
        """With 1.0 for 1 if the other has only that. Each file drops a ".0" on its own."""
        if self.task not in ("classification", "multi-label"):
            return self
        known = set(other._classes())
        spelling = {labels.without_point_zero(x): x for x in sorted(known)} | {x: x for x in known}
        rows = [row._replace(label={spelling.get(x, x) for x in row.label}) for row in self.rows]
        return self._replace(rows=rows)

    def _classes(self) -> list[str]:
        if self.task == "ner":
            return [kind for row in self.rows for kind, _, _ in tag_spans(row.tags)]
        if self.task == "qa":
            return ["answered" if row.answers else "no answer" for row in self.rows]
        return [] if self.has_numbers else [x for row in self.rows for x in row.label or ()]


def read_labelled(
    source: Source,
    task: str | None = None,
    column: Choice = None,
    pair_column: Choice = None,
    label_column: Choice | Sequence[Choice] = None,
    layout: tables.Layout = tables.Layout(),  # noqa: B008
    skip_labels: Collection[object] = (),
    keep_labels: Collection[object] = (),
) -> Dataset:
    """Read a table, a CoNLL file or a SQuAD file. With no `task`, the file decides it."""
    if task not in (None, *TASKS):
        raise InputError(f"task must be one of {', '.join(TASKS)}, not {task!r}")
    if not source.is_file:
        raise InputError("training reads its files more than once; give a file, not a pipe")
    task = task or task_of_layout(source)
    if task in ("ner", "qa"):
        if any([column, pair_column, label_column, skip_labels, *layout]):
            raise InputError(f"{source} is read for {task}, which takes no options for a table")
        return Dataset(source, task, read_annotated(source, task))

    skip, keep = (list(map(str, _listed(each))) for each in (skip_labels, keep_labels))
    for_texts = text_columns(column, pair_column, "maybe")
    for_labels = [Column("--label-column", LABELS, x) for x in _listed(label_column) or [None]]
    if task == "embedding":
        if for_labels[1:]:
            raise InputError("a pair has one score; name one column with --label-column")
        for_texts, for_labels = pair_columns(column, pair_column, for_labels[0].chosen)
    return _read_table(source, task, for_texts, for_labels, layout, skip, keep)


def read_annotated(source: Source, task: str) -> list[Any]:
    """Tagged sentences or answered questions, in their usual layout or as JSON records."""
    if source.suffix == ".jsonl" or task_of_records(source):
        return read_records(source, task)
    return read_conll(source) if task == "ner" else read_squad(source)


def _read_table(
    source: Source,
    task: str | None,
    for_texts: list[Column],
    for_labels: list[Column],
    layout: tables.Layout,
    skip: list[str],
    keep: list[str],
) -> Dataset:
    count = len(for_texts)
    inputs: list[tuple[str, ...]] = []
    cells, skipped, columns = [], [], []
    for line, values, names in tables.read_table(source, for_texts + for_labels, layout):
        if values == names or all(value in (None, "") for value in values):
            skipped.append("repeating the header" if values == names else "empty")
            continue
        given = values[:1] + [value for value in values[1:count] if value is not None]
        texts = tuple(tables.as_text(source, line, value) for value in given)
        if not all(map(str.strip, texts)):
            raise source.error(line, "a text cell has no text; fill it, or remove the row")
        if inputs and len(texts) != len(inputs[0]):
            raise source.error(line, "some rows are pairs and some are not; make them alike")
        columns = [name for name in names[: len(texts)] + names[count:] if name is not None]
        found = [labels.read_label(source, line, value, task) for value in values[count:]]
        if len(found) > 1:
            found = [labels.read_flags(source, line, columns[len(texts) :], found, skip, keep)]
        inputs.append(texts)
        cells.append((line, found[0] if found else ""))

    all_match = len(columns) == count and task == "embedding"
    is_kept = [True] * len(cells) if all_match else labels.are_present(source, cells, skip, keep)
    skipped += ["with no label"] * is_kept.count(False)
    cells, kept = list(compress(cells, is_kept)), list(compress(inputs, is_kept))
    if not cells:
        raise FileFormatError(f"{source} has no rows; add a text and its label under the header")
    if for_texts[0].chosen is None and all(NUMBER.fullmatch(texts[0]) for texts in kept):
        raise FileFormatError(
            f"{source}: the column {columns[0]!r} holds only numbers; name the texts with --column"
        )
    if task is None and _are_tags(cells):
        raise FileFormatError(
            f"{source}: its labels could be entity tags; save it with tabs, a word a line, under "
            "the header sentence_id, word, tag; or add --task classification or --task multi-label"
        )
    task = task or labels.find_task(source, cells)
    has_classes = task in ("classification", "multi-label")
    targets: list[Any] = [None] * len(cells)
    if has_classes:
        targets = labels.read_classes(source, cells, task == "multi-label")
    elif not all_match:
        targets = labels.read_numbers(source, cells)
    rows = list(map(Labelled, (line for line, _ in cells), kept, targets))
    is_unsaid = layout.header_line is None and not tables.has_header(for_texts + for_labels, layout)
    # A class that only the first row has may be the name of its column.
    if is_unsaid and has_classes and len(rows) > 2 and rows[0].label:
        is_alone = all(rows[0].label.isdisjoint(row.label) for row in rows[1:])
        if is_alone and not any(map(NUMBER.fullmatch, rows[0].label)):
            raise tables.header_or_row(source, rows[0].line)
    return Dataset(source, task, rows, columns, skipped)


def _are_tags(cells: list[labels.Cell]) -> bool:
    names = {name for _, value in cells for name in _listed(value)}
    return "O" in names and any(x[1:2] == "-" for x in names) and all(map(TAG.fullmatch, names))


def _listed(values: Any) -> list[Any]:
    return [] if values is None else [values] if isinstance(values, str | int) else list(values)


def task_of_layout(source: Source) -> str | None:
    """ "ner" or "qa" if the file is laid out for one of them, and None if it is a table."""
    if isinstance(source, Rows) and not source.are_records:
        return None
    top = [line.strip() for _, line in islice(source.lines(LARGEST_JSON), 50) if line.strip()]
    if top and (top[0].startswith("{") or OPENS_AN_ARRAY.match(top[0])):
        is_squad = top[0][0] == "{" and '"paragraphs"' in "".join(top) and source.suffix != ".jsonl"
        return "qa" if is_squad else task_of_records(source)
    tagged = sum(
        len(line.split()) in range(2, 6) and bool(TAG.fullmatch(line.split()[-1])) for line in top
    )
    has_outside = any(line.split()[-1] == "O" for line in top)
    return (
        "ner"
        if source.suffix in (".conll", ".iob", ".bio") or (has_outside and tagged > 0.8 * len(top))
        else None
    )
