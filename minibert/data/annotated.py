"""Tagged sentences and answered questions as JSON records, in lines or in an array."""

from collections.abc import Iterator
from typing import Any

from minibert.data.columns import key
from minibert.data.conll import TAG, TAG_COLUMNS, WORD_COLUMNS, Tagged, respelt
from minibert.data.lines import Source
from minibert.data.records import OPENS_AN_ARRAY, json_records
from minibert.data.squad import Question, read_question
from minibert.errors import FileFormatError

Record = dict[str, Any]


def task_of_records(source: Source) -> str | None:
    """ "ner" or "qa", or None for a table."""
    try:
        _, first = next(_records(source), (0, {}))
    except FileFormatError:  # the table's reader will say what is wrong, if anything
        return None
    words, tags = _words_and_tags(first)
    is_table = isinstance(first.get("text"), str) and not all(map(TAG.fullmatch, map(str, tags)))
    if words and tags and not is_table:
        return "ner"
    return "qa" if first.keys() >= {"question", "context", "answers"} else None


def read_records(source: Source, task: str) -> list[Any]:
    read = _tagged if task == "ner" else _question
    rows: list[Any] = [read(source, line, record) for line, record in _records(source)]
    if not rows:
        raise FileFormatError(f"{source} has no rows; add some")
    return respelt(rows) if task == "ner" else rows


def _records(source: Source) -> Iterator[tuple[int, Record]]:
    first = next((line for _, line in source.lines() if line.strip()), "")
    for line, record in json_records(source, source.lines(), bool(OPENS_AN_ARRAY.match(first))):
        yield line, {key(name): value for name, value in record.items()}


def _words_and_tags(record: Record) -> tuple[list[Any], list[Any]]:
    return _list_under(record, (*WORD_COLUMNS, "text")), _list_under(record, TAG_COLUMNS)


def _list_under(record: Record, names: tuple[str, ...]) -> list[Any]:
    lists = [record[name] for name in names if isinstance(record.get(name), list)]
    return lists[0] if len(lists) == 1 else []


def _tagged(source: Source, line: int, record: Record) -> Tagged:
    words, tags = _words_and_tags(record)
    if not words or len(words) != len(tags) or not all(isinstance(x, str) for x in words + tags):
        raise source.error(line, "it needs one list of words and one of tags, equally long")
    for tag in tags:
        if not TAG.fullmatch(tag):
            raise source.error(line, f"{tag!r} is not a tag such as O or B-PER; write its name")
    return Tagged(words, tags)


def _question(source: Source, line: int, record: Record) -> Question:
    try:
        answers = record["answers"]
        if isinstance(answers, dict):  # as the datasets library lays them out
            columns = zip(answers["text"], answers["answer_start"], strict=True)
            answers = [{"text": text, "answer_start": start} for text, start in columns]
        return read_question(source, record | {"answers": answers}, record["context"])
    except FileFormatError:
        raise
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        needs = "it needs a question, a context, and answers with their text and answer_start"
        raise source.error(line, needs) from error
