"""Files as people save them give the result of a clean file, or a message that names the cause."""

import csv
import io
import json

import pytest

from minibert import FileFormatError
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


def test_quote_marks_in_a_glue_file_stay_text(read):
    texts = ['"an open quote', "plain", '"whole"', 'closes here"', "a\u2028b\x0cc"]
    for layout in ("{text}\t{label}\n", "{label}\t{text}\n"):
        content = "".join(
            layout.format(text=t, label=n)
            for t, n in [("sentence", "label"), *((t, 1) for t in texts)]
        )
        assert [row.texts[0] for row in read(content, "a.tsv").rows] == texts


@pytest.fixture
def read_labels(read):
    def read_labels(labels, **options):
        saved = io.StringIO()
        csv.writer(saved).writerows([["text", "label"], *(["hi", label] for label in labels)])
        dataset = read(saved.getvalue(), **options)
        return dataset.task, [row.label for row in dataset.rows]

    return read_labels


CLASSES, SEVERAL = {"task": "classification"}, {"task": "multi-label"}


@pytest.mark.parametrize(
    ("labels", "options", "task", "expected"),
    [
        (["1.0", "0.0"], {}, "classification", [{"1"}, {"0"}]),
        (["-1", "1"], {}, "classification", [{"-1"}, {"1"}]),
        (["3.5", "2", "-1e-1"], {}, "regression", [3.5, 2, -0.1]),
        (["3,5", "2", "1,250"], {}, "regression", [3.5, 2, 1.25]),
        (["a|b", "A", "a", "b"], {}, "multi-label", [{"a", "b"}, {"a"}, {"a"}, {"b"}]),
        (["[0, 1, 0]", "[1, 0, 1]"], {}, "multi-label", [{"1"}, {"0", "2"}]),
        (["[0 1 0]", "[1. 0. 1.]"], {}, "multi-label", [{"1"}, {"0", "2"}]),
        (["['a' 'b']", "[]", "[a, c]"], {}, "multi-label", [{"a", "b"}, set(), {"a", "c"}]),
        (
            ['["Food, Drink"]', """["Women's", 'NA']"""],
            {},
            "multi-label",
            [{"Food, Drink"}, {"Women's", "NA"}],
        ),
        (["Food, drink", "[Cars]"], {}, "classification", [{"Food, drink"}, {"[Cars]"}]),
        (
            ["('a', 'b')", "{'a'}", "[np.str_('b')]", "[a]"],
            {},
            "multi-label",
            [{"a", "b"}, {"a"}, {"b"}, {"a"}],
        ),
        (["[0, 10]", "[10, 20]"], CLASSES, "classification", [{"[0, 10]"}, {"[10, 20]"}]),
        (['["a", "x"]', '["a"]'], {"skip_labels": "x"}, "multi-label", [{"a"}]),
        (["Yes", "Yes, partly"], CLASSES, "classification", [{"Yes"}, {"Yes, partly"}]),
        (["1.1", "1.10"], CLASSES, "classification", [{"1.1"}, {"1.10"}]),
        (["250", "250.0"], CLASSES, "classification", [{"250"}, {"250.0"}]),
        (["a", "-", "b"], {"skip_labels": ["-"]}, "classification", [{"a"}, {"b"}]),
        (["0", "-1", "1"], {"skip_labels": [-1]}, "classification", [{"0"}, {"1"}]),
        (["NA", "EU"], {"keep_labels": "NA"}, "classification", [{"NA"}, {"EU"}]),
        (["NA|EU", "EU"], SEVERAL, "multi-label", [{"NA", "EU"}, {"EU"}]),
        (["a|b", ""], SEVERAL | {"keep_labels": [""]}, "multi-label", [{"a", "b"}, set()]),
    ],
)
def test_what_labels_mean(read_labels, labels, options, task, expected):
    assert read_labels(labels, **options) == (task, expected)


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (["Yes", "No", "Yes, partly"], {}, "line 4.*--task classification or --task multi-label"),
        (["NA|EU", "EU", "Asia"], {}, "line 2.*--task"),
        (["Food, Drink|Cars"], SEVERAL, "split in two ways"),
        (["1.1", "1.2", "1.10"], {}, "'1.1.*--task classification"),
        (["1,2", "2,1", "1", "2"], {}, "--task regression or --task multi-label"),
        (["[0.1, 0.9]"], {}, "probabilities"),
        (["B-PER", "O"], {}, "entity tags"),
        (["1", "0", "1.0"], {}, "written in another way"),
        (["a", "-", "b"], {}, 'line 3.*--keep-labels "-", or --skip-labels "-"'),
        (["0", "1", "2", "-1"], {}, 'line 5.*--skip-labels "-1"'),
        (["NA", "EU"], {}, '--keep-labels "NA"'),
        (["a|b", "a", "b", ""], {}, 'line 5.*--keep-labels ""'),
        (["a", ""], {"keep_labels": [""]}, "line 3.*empty|one label"),
    ],
)
def test_labels_that_leave_a_doubt(read_labels, labels, options, message):
    with pytest.raises(FileFormatError, match=message):
        read_labels(labels, **options)


def test_json_numbers_are_taken_as_written(read):
    content = '{"text": "a", "label": 1.1}\n{"text": "b", "label": 1.10}'
    assert pairs(read(content, "a.json", **CLASSES)) == [("a", {"1.1"}), ("b", {"1.10"})]


def test_a_class_that_only_the_first_row_has_may_be_a_header(read):
    with pytest.raises(FileFormatError, match="--header-line 1"):
        read("feedback,mood\ngood,pos\nbad,neg\n", column=1, label_column=2)
    assert len(read("good,pos\nbad,neg\nfine,pos\n", column=1, label_column=2).rows) == 3


def test_a_row_of_flags_can_be_skipped(read):
    dataset = read("text,a,b\nx,1,0\nz,-1,-1\n", label_column=["a", "b"], skip_labels=["-1"])
    assert pairs(dataset) == [("x", {"a"})]


def test_held_out_labels_are_spelt_as_in_training(read):
    train = read("text,label\na,1.0\nb,1.1\n", **CLASSES)
    assert pairs(read("text,label\nc,1.0\n", **CLASSES).spelt_as(train)) == [("c", {"1.0"})]


def test_what_was_understood(read):
    dataset = read("Premise,hypothesis,label\na,b,x\n,,\nc,d,-\ne,f,Y\ng,h,x\n", skip_labels="-")
    assert [" ".join(line.split()) for line in dataset.describe().splitlines()[1:]] == [
        "task classification",
        "pair Premise, hypothesis",
        "label label",
        "rows 3 used, 2 skipped (1 empty, 1 with no label)",
        "x 2",
        "Y 1",
    ]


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
        "sentence_id\twords\tlabels\n0\tAnna\tB-PER\n0\tsat\tO\n1\t#\tO\n",
        "\tsentence_id\twords\tlabels\n0\t0\tAnna\tB-PER\n1\t0\tsat\tO\n2\t1\t#\tO\n",
        "Sentence #\tWord\tPOS\tTag\nS 1\tAnna\tNNP\tB-PER\n\tsat\tVBD\tO\nS 2\t#\tSYM\tO",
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
        ("a.csv", "a,b\nhi,1\n", "1 'a', 2 'b'.*--column"),
        ("a.csv", "text,review,label\nhi,you,1\n", "several columns"),
        ("a.csv", "text,label\n", "no rows"),
        ("a.csv", "text,label\nhi,1\nhi, you,1\n", "line 3: it has 3 cells"),
        ("a.csv", 'text,label\n"two\nlines",1\nhi,\n', "line 4.*--skip-labels"),
        ("a.csv", 'text,label\n"open,1\nhi,0\n', "line 2.*not closed"),
        ("a.tsv", 'text\tlabel\n"open\tx\nhi\ty\nyou"\tx\n', "line 2.*--quotes"),
        ("a.csv", "sentence,word,tag\n1,Anna,B-PER\n1,sat,O\n", "'sentence' holds only numbers"),
        ("a.conll", "0\t0\tAnna\tB-PER\n1\t0\tsat\tO\n", "column 2.*add a header"),
        ("a.tsv", "id\tword\ttag\n" + "0\ta\tO\n" * 4 + "1\tb\tO\n" * 4, "column 1.*sentence_id"),
        ("a.conll", "s1\tAnna\tB-PER\ns1\tsat\tO\n", "column 1.*add a header"),
        ("a.csv", "text,label\n,1\n", "line 2.*no text"),
        ("a.csv", "text;label\na;0.5\nb;1.5\nc;high\n", "line 4.*not a plain number"),
        ("a.csv", "text;label\na;1,250\nb;7\n", "line 2.*thousands"),
        ("a.csv", "text;label\na;0\nb;1\nc;0,1\n", "line 4.*--task"),
        ("a.csv", b"text,label\ncaf\xe9,1\n", r"a\.csv, line 2.*--encoding"),
        ("a.csv", "text,label\n".encode("utf-16-le"), "--encoding"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"text": ', "line 2.*not a JSON object"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"text": "b"}', "line 2.*--skip-labels"),
        ("a.csv", "text,label,notes\na,x,\nGood, really,y,\n", "line 3: it has 4 cells"),
        ("a.csv", "text;label\na;0,1\nb;2,3\nc;1\nd;2\n", "--task"),
        ("a.csv", "text,label\na,x\nb,NA\n", "line 3.*--keep-labels"),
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
