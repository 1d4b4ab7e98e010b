"""CoNLL files: a word a line with its tag last, and an empty line between sentences."""

import re
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

from minibert.data.columns import key
from minibert.data.labels import usual_spellings
from minibert.data.lines import Source
from minibert.errors import FileFormatError

TAG = re.compile(r"O|[BI]|[BIELSU][-_].+", re.IGNORECASE)
TAG_COLUMNS = ("tag", "tags", "label", "labels", "ner", "nertag", "nertags")
WORD_COLUMNS = ("word", "words", "token", "tokens", "form")
SENTENCE_COLUMNS = ("sentence", "sentence#", "sentenceid", "sentenceidx", "sentid")
NOT_TAGGED = "it is not a word, then a tab or a space, then a tag such as O or B-PER; fix it"

Block = list[list[str]]  # the cells of each line of a sentence


class Tagged(NamedTuple):
    words: list[str]
    tags: list[str]


def read_conll(source: Source) -> list[Tagged]:
    blocks: list[Block] = [[]]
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
    names: list[str] = []
    for number, cells in heading:  # a title, or the columns' names; but not a word with a bad tag
        if len(cells) == len(blocks[0][0]):
            if key(cells[-1]) not in TAG_COLUMNS:
                raise source.error(number, NOT_TAGGED)
            names = list(map(key, cells))
    if (at := _place(names, SENTENCE_COLUMNS)) is not None:
        blocks = [sentence for block in blocks for sentence in _by_sentence(block, at)]
    word = _place(names, WORD_COLUMNS)
    if word is None:
        word = _word_column(source, blocks)
    elif at is None and len(blocks) == 1:
        _refuse_sentence_numbers(source, blocks, range(word))
    return respelt(
        [
            Tagged([cells[min(word, len(cells) - 2)] for cells in block], [x[-1] for x in block])
            for block in blocks
        ]
    )


def respelt(rows: list[Tagged]) -> list[Tagged]:
    """Tags that differ only in letter case are one tag."""
    spelling = usual_spellings(Counter(tag[2:] for row in rows for tag in row.tags))
    return [
        Tagged(words, [tag[:2].upper() + spelling[tag[2:].casefold()] for tag in tags])
        for words, tags in rows
    ]


def _place(names: list[str], wanted: tuple[str, ...]) -> int | None:
    return next((place for place, name in enumerate(names) if name in wanted), None)


def _by_sentence(block: Block, column: int) -> list[Block]:
    """A sentence's number may stand on all of its rows, or only on the first."""
    sentences: list[Block] = []
    for cells in block:
        if not sentences or cells[column] not in ("", sentences[-1][0][column]):
            sentences.append([])
        sentences[-1].append(cells)
    return sentences


def _word_column(source: Source, blocks: list[Block]) -> int:
    """The first, or the second if the first numbers the words."""
    rows = [cells for block in blocks for cells in block]
    if any(len(cells) == 2 for cells in rows):
        return 0
    is_numbered = all(cells[0].isdecimal() for cells in rows)
    _refuse_sentence_numbers(source, blocks, range(1 + is_numbered))
    return int(is_numbered)


def _refuse_sentence_numbers(source: Source, blocks: list[Block], columns: range) -> None:
    rows = [cells for block in blocks for cells in block]
    for column in columns:
        cells = [[row[column] for row in block if row[column:]] for block in blocks]
        repeats = sum(a in (b, "") for each in cells for a, b in pairwise(each))
        are_numbers = column and all(cell.isdecimal() for each in cells for cell in each)
        if are_numbers or 2 * repeats >= len(rows):
            raise FileFormatError(
                f"{source}: column {column + 1} may number the sentences; add a header such as "
                "sentence_id, word, tag, or remove the column"
            )
