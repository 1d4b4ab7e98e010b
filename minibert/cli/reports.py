"""How each task's result is shown: as a record for --json, and as a line to read.

The result of an empty row is None.
"""

from typing import Any, NamedTuple

from minibert.base.terminal import printable, table
from minibert.cli.rows import Row

SHOWN = 70  # characters of an input that a line of results repeats


class Report(NamedTuple):
    record: dict[str, Any]
    readable: str


def masks(row: Row, found: Any, as_table: bool) -> Report:
    guesses = [[(each.token, f"{each.score:.4f}") for each in mask] for mask in found or []]
    line = "  |  ".join(", ".join(map(" ".join, mask)) for mask in guesses)
    record = {"text": row.text, "masks": [_records(mask) for mask in found or []]}
    return Report(record, "\n\n".join(map(table, guesses)) if as_table else printable(line))


def probability(row: Row, found: float | None) -> Report:
    record = {"first": row.text, "second": row.pair, "probability": found}
    return Report(record, "" if found is None else f"{found:.4f}")


def vector(row: Row, found: Any) -> Report:
    numbers = found.tolist()
    return Report({"text": row.text, "vector": numbers}, " ".join(f"{x:.6f}" for x in numbers))


def ranked(row: Row, score: float) -> Report:
    record = {"line": row.line, "text": row.text, "score": score}
    return Report(record, f"{score:8.4f}  line {row.line:<5} {printable(row.text, SHOWN)}")


def prediction(row: Row, found: Any) -> Report:
    if found is None:
        return Report({"text": row.text, "label": None, "score": None, "scores": None}, "")
    # The best label, and with it any other that is more likely than not.
    shown = dict.fromkeys([found.label, *(k for k, score in found.scores.items() if score > 0.5)])
    width = min(max(map(len, found.scores)), 20)
    labels = ", ".join(f"{label:<{width}}  {found.scores[label]:.4f}" for label in shown)
    if len(found.scores) == 1:
        labels = f"{found.score:8.4f}"
    readable = f"{printable(labels)}  {printable(row.text, SHOWN)}"
    return Report({"text": row.text} | vars(found), readable)


def entities(row: Row, found: Any) -> Report:
    line = ", ".join(f"{e.text} ({e.label} {e.start}:{e.end})" for e in found or [])
    readable = "(no entities)" if found == [] else printable(line)
    return Report({"text": row.text, "entities": _records(found)}, readable)


def answers(row: Row, found: Any, several: bool) -> Report:
    records = _records(found)
    record = {"answers": records} if several else {"answer": next(iter(records), None)}
    line = "  |  ".join(f"{a.text} ({a.score:.4f}, {a.start}:{a.end})" for a in found or [])
    return Report(
        {"question": row.text, **record}, "(no answer)" if found == [] else printable(line)
    )


def windows(row: Row, found: Any) -> Report:
    """Each token is shown with its segment."""
    lines = []
    for window in found or []:
        tokens = " ".join(map("{}/{}".format, window.tokens, window.token_type_ids))
        lines += [f"context {window.start}:{window.end}", printable(tokens)]
    return Report({"question": row.text, "windows": _records(found)}, "\n".join(lines))


def _records(results: Any) -> list[dict[str, Any]]:
    return list(map(vars, results or []))
