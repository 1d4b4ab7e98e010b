"""CoNLL files: a word a line with its tag last, and an empty line between sentences."""

import re
from collections import Counter
from typing import NamedTuple

from minibert.errors import FileFormatError
from minibert.readers.labels import usual_spellings
from minibert.readers.lines import Source

TAG = re.compile(r"O|[BI]|[BIELSU][-_].+", re.IGNORECASE)


class Tagged(NamedTuple):
    words: list[str]
    tags: list[str]


def read_conll(source: Source) -> list[Tagged]:
    sentences = [Tagged([], [])]
    for number, line in source.lines():
        separator = "\t" if "\t" in line else " "
        cells = [cell.strip(" ") for cell in line.rstrip().split(separator)]
        cells = cells if separator == "\t" else list(filter(None, cells))
        if not line.strip() or cells[0] == "-DOCSTART-":
            if sentences[-1].words:
                sentences.append(Tagged([], []))
        elif len(cells) > 1 and TAG.fullmatch(cells[-1]):
            sentences[-1].words.append(cells[0])
            sentences[-1].tags.append(cells[-1][0].upper() + cells[-1][1:])
        elif sentences[-1].words or not (
            line.startswith("#") or _is_heading(number, sentences, cells)
        ):
            raise source.error(
                number, "it is not a word and then a tag such as O or B-PER; mend it"
            )
    sentences = [sentence for sentence in sentences if sentence.words]
    if not sentences:
        raise FileFormatError(
            f"{source} has no tagged words; write a word and its tag on each line"
        )
    spelling = usual_spellings(Counter(tag[2:] for each in sentences for tag in each.tags))
    return [
        Tagged(words, [tag[:2] + spelling[tag[2:].casefold()] for tag in tags])
        for words, tags in sentences
    ]


def _is_heading(number: int, sentences: list[Tagged], cells: list[str]) -> bool:
    """Column names, or a title of several words, above the first sentence."""
    names_columns = cells[-1].lower() in ("tag", "tags", "label", "labels", "ner", "ner_tags")
    return (
        len(sentences) == 1 and number <= 5 and (names_columns or len(" ".join(cells).split()) > 2)
    )
