import json

import pytest

from minibert import FileFormatError
from minibert.data.labelled import read_labelled
from minibert.data.lines import Source

SENTENCES = [
    {"id": 1, "Tokens": ["Zoë", "sat"], "ner_tags": ["B-PER", "O"]},
    {"id": 2, "Tokens": ["Ada", "1"], "ner_tags": ["b-PER", "o"]},
]
QUESTION = {"question": "Who?", "context": "It is Ada."}


def read(tmp_path, records, name="a.jsonl", as_array=False):
    text = json.dumps(records, indent=1) if as_array else "\n\n".join(map(json.dumps, records))
    (tmp_path / name).write_text(text)
    return read_labelled(Source(tmp_path / name))


@pytest.mark.parametrize(("name", "as_array"), [("a.jsonl", 0), ("a.json", 0), ("a.json", 1)])
def test_tagged_sentences(tmp_path, name, as_array):
    rows = read(tmp_path, SENTENCES, name, as_array).rows
    assert rows == [(["Zoë", "sat"], ["B-PER", "O"]), (["Ada", "1"], ["B-PER", "O"])]


def test_answers_as_rows_or_as_columns(tmp_path):
    answers = [{"text": "Ada", "answer_start": 6}], {"text": ["Ada"], "answer_start": [6]}, []
    rows = read(tmp_path, [QUESTION | {"answers": each} for each in answers]).rows
    assert [row.answers for row in rows] == [[(6, 9)], [(6, 9)], []]


def test_a_text_with_its_tokens_and_topics_is_a_table(tmp_path):
    record = {"text": "a b", "tokens": ["a", "b"], "tags": ["news", "sport"]}
    assert read(tmp_path, [record] * 2).task == "multi-label"


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([*SENTENCES, {"tokens": ["a", "b"], "tags": ["O"]}], "line 5: .* equally long"),
        ([QUESTION | {"answers": ["Ada"]}], "line 1: it needs a question"),
        ([QUESTION | {"answers": [{"text": "Ada", "answer_start": 0}]}], "is not at 0"),
    ],
)
def test_a_bad_record_is_named(tmp_path, records, message):
    with pytest.raises(FileFormatError, match=message):
        read(tmp_path, records)
