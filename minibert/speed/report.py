"""What optimize() applied, what it did not, and why."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from minibert.base.terminal import table


def in_every_layer(path: str) -> str:
    """encoder.layer.3.output -> encoder.layer.*.output"""
    return re.sub(r"(?<=\.)\d+(?=\.|$)", "*", path)


class Change(NamedTuple):
    step: str
    module: str  # its path in the model
    reason: str | None = None  # why it was not applied


@dataclass(frozen=True, repr=False)
class Optimizations:
    precision: str
    training: bool
    applied: list[Change]
    skipped: list[Change]

    def undo(self, step: str, problem: str) -> None:
        for change in [each for each in self.applied if each.step == step]:
            self.applied.remove(change)
            self.skipped.append(change._replace(reason=f"undone, because {problem}"))

    def __repr__(self) -> str:
        sections = {"Applied": self.applied, "Not applied": self.skipped}
        return "\n".join(f"{title}:\n{_table(each)}" for title, each in sections.items() if each)


def _table(changes: list[Change]) -> str:
    """A row for each step and place. The same place in several layers is one row, with a count."""
    groups: dict[tuple[str, str, str | None], list[str]] = {}
    for step, module, reason in changes:
        groups.setdefault((step, in_every_layer(module), reason), []).append(module)
    rows = [
        (step, f"{pattern} ({len(paths)})" if paths[1:] else paths[0] or "the model", reason or "")
        for (step, pattern, reason), paths in groups.items()
    ]
    return table(rows, indent="  ")
