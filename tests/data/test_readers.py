"""Files as people save them give the result of a clean file, or a message that names the cause."""

import csv
import io
import json

import pytest
from hypothesis import given, strategies as st

from minibert import FileFormatError
from minibert.data import tables
from minibert.data.labelled import read_labelled
from minibert.data.lines import Source


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_labelled(Source(tmp_path / name), **options)

    return read


def pairs(dataset):
    return [(*row.texts, row.label) for row in dataset.rows]


@pytest.mark.parametrize(
    "content",
    [
        'text,label\n"fine, really",Good\nawful,Bad\nfun,Good\n',
        '\ufefftext,label\r\n"fine, really",Good\r\nawful,Bad\r\nfun,Good',
        "sep=;\nReviews, March;;\n\n Text ; LABEL ;\n"
        "fine, really;Good;\n;;\nawful;Bad;\nfun;good ;\n\n",
        "Review\nid\tsentence\tclass\n1\tfine, really\tGood\n2\tawful\tBad\n3\tfun\tGood\n",
        '"text"\t"label"\n"fine, really"\t"Good"\n"awful"\t"Bad"\n"fun"\t"Good"\n',
        "label|text\nGood|fine, really\nBad|awful\nlabel|text\nGood|fun\n",
        '{"Text": "fine, really", "label": "Good"}\n\n{"label": "Bad", "text": "awful"}\n'
        '{"text": "fun", "label": "Good"}',
    ],
)
def test_one_table_saved_in_many_ways(read, content):
    assert pairs(read(content)) == [
        ("fine, really", {"Good"}),
        ("awful", {"Bad"}),
        ("fun", {"Good"}),
    ]


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ("text\nfine\nFirst, it broke\nlast", ["fine", "First, it broke", "last"]),
        ("Review\nid,text\n1,fine\n", ["fine"]),
    ],
)
def test_a_header_is_told_from_a_title_and_from_a_row(tmp_path, content, texts):
    (tmp_path / "a.csv").write_text(content)
    assert [
        text
        for _, (text,) in tables.read_table(Source(tmp_path / "a.csv"), [tables.text_column(None)])
    ] == texts


def test_quote_marks_in_a_glue_file_stay_text(read):
    texts = ['"an open quote', "plain", '"whole"', 'closes here"', "a\u2028b\x0cc"]
    for layout in ("{text}\t{label}\n", "{label}\t{text}\n"):
        content = "".join(
            layout.format(text=t, label=n)
            for t, n in [("sentence", "label"), *((t, 1) for t in texts)]
        )
        assert [row.texts[0] for row in read(content, "a.tsv").rows] == texts


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("order", [1, -1])
@given(texts=st.lists(st.text('ab ,;"\n', max_size=8).map("a{}b".format), min_size=1, max_size=4))
def test_whatever_a_spreadsheet_writes(tmp_path_factory, separator, order, texts):
    saved = io.StringIO()
    csv.writer(saved, delimiter=separator).writerows(
        row[::order] for row in [["text", "label"], *([t, "x"] for t in texts)]
    )
    path = tmp_path_factory.getbasetemp() / "sheet.csv"
    path.write_bytes(saved.getvalue().encode())
    assert [
        text for _, (text,) in tables.read_table(Source(path), [tables.text_column(None)])
    ] == texts


@pytest.mark.parametrize(
    ("labels", "task", "expected"),
    [
        (["1", "0", "1.0"], "classification", [{"1"}, {"0"}, {"1"}]),
        (["3.5", "2", "-1e-1"], "regression", [3.5, 2, -0.1]),
        (["3,5", "2", "1,250"], "regression", [3.5, 2, 1.25]),
        (["a|b", "A", "a", ""], "multi-label", [{"a", "b"}, {"a"}, {"a"}, set()]),
        (["[0, 1, 0]", "[1, 0, 1]"], "multi-label", [{"1"}, {"0", "2"}]),
        (["Food, drink", "Cars"], "classification", [{"Food, drink"}, {"Cars"}]),
    ],
)
def test_what_labels_mean(read, labels, task, expected):
    dataset = read("text;label\n" + "".join(f"hi;{label}\n" for label in labels))
    assert (dataset.task, [row.label for row in dataset.rows]) == (task, expected)


def test_named_columns_and_a_column_for_each_label(read):
    dataset = read(
        "q,a,rude,long\nhi,you,1,0\n", column="Q", pair_column="a", label_column=["rude", "long"]
    )
    assert (dataset.task, pairs(dataset)) == ("multi-label", [("hi", "you", {"rude"})])


@pytest.mark.parametrize(
    "content",
    [
        "Anna\tB-PER\nsat\tO\n\n#\tO\n",
        "-DOCSTART- -X- O\r\n\r\nAnna NNP  B-PER\r\nsat VBD O\r\n \r\n\r\n# SYM O",
        "# text = Anna sat B\n1\tAnna\tB-PER\n2\tsat\tO\n\n1\t#\tO",
        "token\ttag\n# id = 1\nAnna\tb-PER\nsat\to\n\t\n#\tO\n\n",
    ],
)
def test_conll(read, content):
    assert read(content, "a.conll").rows == [(["Anna", "sat"], ["B-PER", "O"]), (["#"], ["O"])]


def squad(*answers, **entry):
    qas = [
        {
            "id": "q1",
            "question": "who",
            "answers": [{"text": t, "answer_start": s} for t, s in answers],
            **entry,
        }
    ]
    return json.dumps(
        {"data": [{"paragraphs": [{"context": "it was anna", "qas": qas}]}]}, indent=1
    )


def test_squad(read):
    assert read(squad(("anna", 7)), "a.json").rows == [("who", "it was anna", [(7, 11)])]
    assert read(squad(is_impossible=True), "a.json").rows[0].answers == []


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "a,b\nhi,1\n", "its header has 'a', 'b'.*--column"),
        ("a.csv", "text,review,label\nhi,you,1\n", "several columns"),
        ("a.csv", "text,label\n", "no rows"),
        ("a.csv", "text,label\nhi,1\nhi, you,1\n", "line 3: it has 3 cells"),
        ("a.csv", 'text,label\n"two\nlines",1\nhi,\n', "line 4.*one label"),
        ("a.csv", 'text,label\n"open,1\nhi,0\n', "line 2.*not closed"),
        ("a.tsv", 'text\tlabel\n"open\nhi\t0\nyou"\t1\n', "line 2.*swallow"),
        ("a.csv", "text,label\n,1\n", "line 2.*no text"),
        ("a.csv", "text;label\na;0.5\nb;1.5\nc;high\n", "line 4.*not a plain number"),
        ("a.csv", "text;label\na;1,250\nb;7\n", "line 2.*thousands"),
        ("a.csv", "text;label\na;0\nb;1\nc;0,1\n", "line 4.*--task"),
        ("a.csv", b"text,label\ncaf\xe9,1\n", r"a\.csv.*--encoding"),
        ("a.csv", "text,label\n".encode("utf-16-le"), "--encoding"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"text": ', "line 2.*not a JSON object"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"text": "b"}', "line 2.*--label-column"),
        ("a.csv", "text,label,notes\na,x,\nGood, really,y,\n", "line 3: it has 4 cells"),
        ("a.csv", "text;label\na;0,1\nb;2,3\nc;1\nd;2\n", "--task"),
        ("a.csv", "text,label\na,x\nb,NA\n", "line 3.*one label"),
        ("a.jsonl", '{"text": NaN, "label": 1}', "line 1.*no text"),
        ("a.conll", "Anna PER\nsat O\n", "line 1"),
        ("a.conll", "Anna B-PER\nsat\n", "line 2"),
        ("a.json", squad(("anna", 3)), "q1.*answer_start"),
    ],
)
def test_a_fault_is_named(read, name, content, message):
    with pytest.raises(FileFormatError, match=message):
        read(content, name)


def test_a_line_past_the_limit_is_refused_unread(tmp_path):
    (tmp_path / "a.txt").write_bytes(b"ok\n" + b"a" * 100_000 + b"\xff")
    with pytest.raises(FileFormatError, match="line 2: it has over 10 characters"):
        list(Source(tmp_path / "a.txt").lines(longest=10))
