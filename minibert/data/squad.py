"""Questions and answers in the layout of SQuAD 1.1 and 2.0."""

import json
from typing import Any, NamedTuple

from minibert.data.lines import LARGEST_JSON, Source
from minibert.errors import FileFormatError


class Question(NamedTuple):
    question: str
    context: str
    answers: list[tuple[int, int]]  # spans of the context; none if it has no answer


def read_squad(source: Source) -> list[Question]:
    try:
        content = json.loads(source.text(LARGEST_JSON))
        questions = [
            read_question(source, entry, paragraph["context"])
            for article in content["data"]
            for paragraph in article["paragraphs"]
            for entry in paragraph["qas"]
        ]
    except json.JSONDecodeError as error:
        raise source.error(error.lineno, f"it is not valid JSON ({error.msg}); fix it") from error
    except (KeyError, TypeError, AttributeError, RecursionError) as error:
        raise FileFormatError(
            f"{source} is not laid out like SQuAD ({error!r}); it needs data > paragraphs > "
            "context and qas > question and answers > text and answer_start"
        ) from error
    if not questions:
        raise FileFormatError(f"{source} has no questions; add some")
    return questions


def read_question(source: Source, entry: dict[str, Any], context: str) -> Question:
    name = f"{source}, question {entry.get('id') or entry['question']!r}"
    if not entry["question"].strip() or not isinstance(context, str):
        raise FileFormatError(f"{name}: its question or context is missing; write it")
    spans = []
    for answer in [] if entry.get("is_impossible") else entry["answers"]:
        text, given = answer["text"], str(answer["answer_start"]).removesuffix(".0")
        if not (
            text.strip() and given.isdecimal() and context.startswith(text, start := int(given))
        ):
            raise FileFormatError(f"{name}: {text!r} is not at {given}; correct its answer_start")
        spans.append((start, start + len(text)))
    return Question(entry["question"], context, spans)
