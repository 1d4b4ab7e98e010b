"""CoNLL files: a word a line with its tag last, and an empty line between sentences."""

import re
from collections import Counter
from typing import NamedTuple

from minibert.data.labels import usual_spellings
from minibert.data.lines import Source
from minibert.errors import FileFormatError

TAG = re.compile(r"O|[BI]|[BIELSU][-_].+", re.IGNORECASE)
TAG_COLUMNS = ("tag", "tags", "label", "labels", "ner", "ner_tags")
NOT_TAGGED = "it is not a word and then a tag such as O or B-PER; fix it"


class Tagged(NamedTuple):
    words: list[str]
    tags: list[str]


def read_conll(source: Source) -> list[Tagged]:
    blocks: list[list[list[str]]] = [[]]  # sentence, line, cell
    heading: list[tuple[int, list[str]]] = []
    for number, line in source.lines():
        cells = (
            [cell.strip(" ") for cell in line.rstrip().split("\t")]
            if "\t" in line
            else re.split(" +", line.strip(" "))
        )
        is_tagged = len(cells) > 1 and TAG.fullmatch(cells[-1])
        if not line.strip() or cells[0] == "-DOCSTART-":
            blocks.append([])
        elif not blocks[-1] and line.startswith("#") and (" = " in line or not is_tagged):
            continue  # a comment
        elif is_tagged:
            blocks[-1].append(cells)
        elif number <= 5 and not any(blocks):
            heading.append((number, cells))
        else:
            raise source.error(number, NOT_TAGGED)
    blocks = list(filter(None, blocks))
    if not blocks:
        raise FileFormatError(
            f"{source} has no tagged words; write a word and its tag on each line"
        )
    for number, cells in heading:  # a title, or the columns' names; but not a word with a bad tag
        if len(cells) == len(blocks[0][0]) and cells[-1].lower() not in TAG_COLUMNS:
            raise source.error(number, NOT_TAGGED)

    is_numbered = all(
        len(cells) > 2 and cells[0].isdecimal() for block in blocks for cells in block
    )
    spelling = usual_spellings(Counter(cells[-1][2:] for block in blocks for cells in block))
    return [
        Tagged(
            [cells[1 if is_numbered else 0] for cells in block],
            [tag[:2].upper() + spelling[tag[2:].casefold()] for *_, tag in block],
        )
        for block in blocks
    ]
