"""A table gives the records that pandas reads back, or a message that names the doubt."""

import json

import pandas as pd
import pytest
from hypothesis import example, given, strategies as st

from minibert import FileFormatError
from minibert.data.columns import text_columns
from minibert.data.lines import Source
from minibert.data.tables import Layout, read_table


@pytest.fixture
def read(tmp_path):
    def read(content, name="a.csv", column=None, pair=None, **layout):
        (tmp_path / name).write_bytes(content.encode())
        columns = text_columns(column, pair, "maybe")
        rows = read_table(Source(tmp_path / name), columns, Layout(**layout))
        return [row.values[0] if row.values[1:] in ([], [None]) else (*row.values,) for row in rows]

    return read


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ("text\nfine\nFirst, it broke\nlast", ["fine", "First, it broke", "last"]),
        ("comment\nnice, question\nbad, really", ["nice, question", "bad, really"]),
        ("text\ngood\nbad\na,b\nc,d", ["good", "bad", "a,b", "c,d"]),
        ("text\ngood; very\nbad; very", ["good; very", "bad; very"]),
        ("Review, March\nid;text\n1;fine", ["fine"]),
        ("text\nI paid $1,200\nIt has 2,000 pages", ["I paid $1,200", "It has 2,000 pages"]),
        ("Review\nid,text\n1,fine\n", ["fine"]),
        ("Export,,\nMade on,Monday,\n\nid,text,x\n1,fine,a\n2,bad,b\n", ["fine", "bad"]),
        ("Reviews, March\ntext;score\na;1,5\nb;2,5", ["a", "b"]),
        ("text,type,position\nGreat,post,first\nAwful,comment,second\n", ["Great", "Awful"]),
        ("comment\nnice\ncomment\nbad", ["nice", "comment", "bad"]),
        ('text\ngood\n""\n\nbad\n', ["good", "", "bad"]),
        ("id,text\n,\n", [""]),
        ("sentence,context\nhi,home\n", ["hi"]),
        ("first,last,comment\nAda,King,hi\n", ["hi"]),
        ("second,first\nb,a\n", [("a", "b")]),
        ("Premise,Hypothesis\na,b\n", [("a", "b")]),
        ('id\ttext\n1\t"x\ny\tz"\n2\tgreat\n', ["x\ny\tz", "great"]),
    ],
)
def test_the_header_and_the_rows(read, content, texts):
    assert read(content) == texts


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (
            "id,type,feedback\n1,bug,It crashes\n2,question,How do I log in\n3,bug,It hangs",
            {},
            "1 'id', 2 'type', 3 'feedback'",
        ),
        ("feedback\nnice, comment\nbad, sorry", {}, "are 1 'feedback'\\."),
        ("first,last,feedback\nAda,King,hi", {}, "no column has a usual name"),
        ("2,question,How do I log in\n3,bug,It hangs", {}, "header or a row.*--no-header"),
        ("text,label\nhi,a", {"column": 1}, "--header-line 1"),
        ("feedback,stars\nhi,5", {"column": 1}, "--header-line 1"),
        (",0,1\n0,hi,a", {"column": 2}, "--header-line 1"),
        ("hi,a", {"column": 0}, "match 0|usual name"),
        ("1,Up,Fun|Sad\n2,Us,Odd|Sad", {"column": 2}, r"--separator '\|' or --separator ','"),
        ("id,feedback\n1,good\n2,bad\n,ok", {"column": 2}, "--header-line 1"),
        ("text,n,,\nbad,2,,my note", {}, "4 cells, and line 1 has 2; name"),
        ('{"text": "a"}\n{"comment": "b"}', {}, "line 2: several columns"),
        ('{"text": "a", "Text": "b"}', {}, "line 1: several columns"),
        ("hi,a", {"column": 3}, "no columns match 3"),
        ("text,label\nGood,really,a\nBad,question,b", {}, "line 2: it has 3 cells"),
        ('name\ttext\nAda\t"x\nBob\ty"\n', {}, "--quotes text or --quotes csv"),
        ('[{"text": "a"}\n{"text": "b"}]', {}, "line 1: it is not a JSON object"),
        ('[\n{"text": "a"},\n"b"]', {}, "line 3: it is not a JSON object"),
    ],
)
def test_a_doubt_is_named(read, content, options, message):
    with pytest.raises(FileFormatError, match=message):
        read(content, **options)


@pytest.mark.parametrize(
    ("content", "options", "texts"),
    [
        ("sentence,context\nhi,home", {"column": "sentence"}, ["hi"]),
        ("sentence,context\nhi,home", {"pair": "context"}, [("hi", "home")]),
        ("premise,hypothesis\na,b", {"pair": "none"}, ["a"]),
        ("2,question,How\n3,bug,Why", {"column": 3, "header_line": 0}, ["How", "Why"]),
        ("feedback,stars\nhi,5", {"column": "1", "header_line": 1}, ["hi"]),
        ("My words\n\nword\nhi", {"column": "word", "header_line": 3}, ["hi"]),
        ('name\ttext\nAda\t"x\nBob\ty"', {"quotes": "text"}, ['"x', 'y"']),
        ('name\ttext\nAda\t"x\nBob\ty"', {"quotes": "csv"}, ["x\nBob\ty"]),
        ("1,Up,Fun|Sad\n2,Us,Odd|Sad", {"column": 2, "separator": ","}, ["Up", "Us"]),
        ("Good; really\nfine\nnice", {"column": 1}, ["Good; really", "fine", "nice"]),
        ('0\t"two\nlines"\tx\n1\tgood\t', {"column": 2}, ["two\nlines", "good"]),
        ('{"n": 1, "a": "x"}\n{"n": 2}\n{"A": "y", "n": 3}', {"column": 2}, ["x", None, "y"]),
        # The layouts of CoLA and of STS-B, whose later rows have two cells more.
        (
            'gj04\t1\t\tWe sang, loudly.\ngj04\t0\t*\t"Sang we',
            {"column": 4},
            ["We sang, loudly.", '"Sang we'],
        ),
        (
            'news\t0001\t5.000\ta\t"b\nnews\t0002\t3.8\tc\td"\tfeed\tfeed',
            {"column": 4, "pair": 5},
            [("a", '"b'), ("c", 'd"')],
        ),
    ],
)
def test_options_choose(read, content, options, texts):
    assert read(content, **options) == texts


TEXTS = st.one_of(
    st.sampled_from([None, "", "text"]), st.text('ab ,;"\n\t', max_size=8).map("a{}b".format)
)


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("columns", [["text"], ["text", "n"], ["n", "text"]])
@pytest.mark.parametrize("index", [False, True])
@given(texts=st.lists(TEXTS, min_size=1, max_size=5))
@example(texts=["a\t\n\tb"])
def test_whatever_pandas_writes(tmp_path_factory, separator, columns, index, texts):
    path = tmp_path_factory.getbasetemp() / "frame.csv"
    pd.DataFrame({"text": texts, "n": 7})[columns].to_csv(path, sep=separator, index=index)
    try:
        rows = list(read_table(Source(path), text_columns(None), Layout()))
    except FileFormatError as error:  # one column in which each text is like "a;b" may be two
        assert (columns, index) == (["text"], False) and "--header-line" in str(error)
        rows = read_table(Source(path), text_columns(None), Layout(header_line=1))
    assert [row.values[0] for row in rows] == [text or "" for text in texts]


@pytest.mark.parametrize(("indent", "lines"), [(None, [1, 1]), (1, [2, 5])])
def test_an_array_of_records(tmp_path, indent, lines):
    (tmp_path / "a.json").write_text(json.dumps([{"text": "a"}, {"text": 1.5}], indent=indent))
    rows = read_table(Source(tmp_path / "a.json"), text_columns(None), Layout())
    assert [(row.line, *row.values) for row in rows] == list(zip(lines, ["a", "1.5"], strict=True))


@pytest.mark.parametrize(
    ("name", "message"),
    [("a.csv.gz", "compressed.*unpack"), ("a.parquet", "Parquet.*to_csv"), ("a.XLSX", "as CSV")],
)
def test_another_container_is_named(read, name, message):
    with pytest.raises(FileFormatError, match=message):
        read("", name)
