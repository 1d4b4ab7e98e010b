"""Which columns of a table a command reads."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from minibert.errors import FileFormatError

Choice = str | int | None  # a name, a number from 1, or None for a usual name

# Two columns are read as a pair unasked only if their names belong together.
PARTNERS = {
    "text": "textpair",
    "text1": "text2",
    "texta": "textb",
    "sentence1": "sentence2",
    "question1": "question2",
    "premise": "hypothesis",
    "first": "second",
    "question": "context passage",
    "query": "passage",
}
TEXTS = " ".join(PARTNERS) + " texts sentence review comment content tweet message body"
CONTEXTS = "context passage paragraph document text body content"
LABELS = """label labels goldlabel class category target tag tags sentiment intent topic score
rating similarity isduplicate"""
# What pairs for an embedder are called besides.
ANCHORS, POSITIVES = " anchor", " positive answer document"


class Column(NamedTuple):
    option: str  # the command-line option that chooses it
    usual_names: str
    chosen: Choice = None
    required: bool = True
    is_label: bool = False

    @property
    def is_numbered(self) -> bool:
        return str(self.chosen).isdecimal()

    def matches(self, header: Sequence[str]) -> list[int]:
        keys = list(map(key, header))
        if self.is_numbered:
            return [place for place in range(len(keys)) if place + 1 == int(str(self.chosen))]
        names = {key(str(self.chosen))} if self.chosen else set(self.usual_names.split())
        if not self.chosen and "second" not in keys:
            names.discard("first")  # alone, it holds first names
        return [place for place, name in enumerate(keys) if name in names]


def text_columns(text: Choice, pair: Choice = None, pairs: str = "never") -> list[Column]:
    """The columns of one text and of a second. `pairs` is "never", "maybe" or "always"."""
    if pair == "none" and pairs != "always":
        pair, pairs = None, "never"
    required = pairs == "always" or pair is not None
    second = Column("--pair-column", " ".join(PARTNERS.values()), pair, required)
    return [Column("--column", TEXTS, text), *[second] * (pairs != "never")]


def pair_columns(text: Choice, pair: Choice, label: Choice) -> tuple[list[Column], list[Column]]:
    """For an embedder: the columns of two texts, and that of their score if there may be one."""
    first, second = text_columns(text, pair, "always")
    first = first._replace(usual_names=first.usual_names + ANCHORS)
    second = second._replace(usual_names=second.usual_names + POSITIVES)
    score = Column("--label-column", LABELS, label, required=label is not None, is_label=True)
    return [first, second], [] if label == "none" else [score]


def key(name: str) -> str:
    return re.sub(r"[\s_\-\"]", "", name).casefold()


def find_columns(where: str, header: Sequence[str], columns: Sequence[Column]) -> list[int | None]:
    """The place of each column in the header. A second text that isn't there gets None."""
    taken = {place for each in columns if each.chosen for place in each.matches(header)}
    places: list[int | None] = []
    for column in columns:
        if is_optional := column.is_label and not column.required:
            # Any other column could hold the label, so then the user must say.
            unread = (name for place, name in enumerate(header) if place not in places)
            column = column._replace(required=any(map(str.strip, unread)))
        elif not column.required:
            column = column._replace(usual_names=PARTNERS.get(key(header[places[0] or 0]), ""))
        found = [place for place in column.matches(header) if column.chosen or place not in taken]
        if len(found) > 1 or (column.required and not found):
            problem = "several columns could be the one" if found else "no column has a usual name"
            if column.chosen is not None:
                problem = f"{len(found) or 'no'} columns match {column.chosen!r}"
            listed = ", ".join(
                f"{number} {name.strip()[:30]!r}" for number, name in enumerate(header[:30], 1)
            )
            raise FileFormatError(
                f"{where}: {problem} for {column.option}; the columns are {listed}. Name one "
                f"with {column.option}; give numbers if there is no header, or --header-line if "
                "it is on another line" + ("; for pairs that all match, name none" * is_optional)
            )
        places.append(found[0] if found else None)
    return places
