import re

import pytest
from hypothesis import given, strategies as st

from minibert.data import metrics
from minibert.data.squad import Question
from minibert.data.tags import spans_in_text, tag_spans


@pytest.mark.parametrize(
    "tags",
    [
        "I-PER I-PER B-PER O I-LOC I-ORG",
        "B-PER I-PER B-PER O B-LOC B-ORG",
        "B-PER E-PER S-PER O S-LOC S-ORG",
        "B-PER L-PER U-PER O U-LOC U-ORG",
    ],
    ids=["IOB1", "IOB2", "BIOES", "BILOU"],
)
def test_every_scheme(tags):
    assert tag_spans(tags.split()) == [
        ("PER", 0, 2),
        ("PER", 2, 3),
        ("LOC", 4, 5),
        ("ORG", 5, 6),
    ]


def names_in(text, tags):
    places = [match.span() for match in re.finditer(r"[A-Za-z]+|\S", text)]
    spans = spans_in_text(tags[: len(places)], text, places)
    return [text[places[first][0] : places[stop - 1][1]] for _, first, stop in spans]


@pytest.mark.parametrize(
    ("text", "tags", "names"),
    [
        ("J. K. Rowling", "B B I B I", ["J. K. Rowling"]),
        ("Jean-Paul Sartre.", "B I B I O", ["Jean-Paul Sartre"]),
        ("Jean-Paul Sartre", "S-X E-X B-X E-X", ["Jean-Paul Sartre"]),
        ("Smith-Jones, O'Neill", "B O I O B O B", ["Smith-Jones", "O'Neill"]),
        ("London-Paris", "B O B", ["London", "Paris"]),
        ("London - Paris", "B B B", ["London", "Paris"]),
        ("北京上海", "B I B I", ["北京", "上海"]),
        ("the U.S. won", "O B I I O O", ["U.S."]),
        ('"Ada ( @bob @', "B I B B I B", ["Ada", "@bob"]),
    ],
)
def test_the_tags_on_punctuation_are_not_trusted(text, tags, names):
    assert names_in(text, tags.split()) == names


@given(
    st.text("ab.-'( ", max_size=12),
    st.lists(st.sampled_from(["O", "B-X", "I-X", "E-X", "B-Y"]), min_size=12, max_size=12),
)
def test_no_entity_starts_with_punctuation(text, tags):
    assert all(name[0].isalpha() for name in names_in(text, tags))


def test_metrics_on_cases_worked_by_hand():
    assert metrics.class_metrics([{"a"}, {"a"}, {"b"}], [{"a"}, {"b"}, {"b"}]) == pytest.approx(
        {"accuracy": 2 / 3, "f1": 2 / 3}
    )
    assert (
        metrics.entity_metrics(
            metrics.paired({(0, 2): "X", (2, 3): "X"}, {(0, 1): "X", (2, 3): "X"})
        )["f1"]
        == 0.5
    )
    assert metrics.regression_metrics([1, 2, 2, 9], [1, 2, 3, 4])["spearman"] == pytest.approx(
        0.9**0.5
    )
    questions = [Question("?", "The red car.", [(0, 12)]), Question("?", "x", [])]
    assert metrics.answer_metrics(["car", ""], questions) == pytest.approx(
        {"exact_match": 0.5, "f1": 5 / 6}
    )


def test_metrics_at_their_edges_are_the_official_scripts():
    # SQuAD 2.0 drops a right answer that has no words, and then "no answer" is wrong.
    question = Question("?", "A car.", [(5, 6), (2, 5)])
    assert metrics.answer_metrics([""], [question]) == {"exact_match": 0, "f1": 0}
    assert metrics.answer_metrics([""], [Question("?", ".", [(0, 1)])])["f1"] == 1
    assert metrics.entity_metrics([]) == {"precision": 0, "recall": 0, "f1": 0}
    found, right = [{"no"}, {"no"}, {"no"}, {"yes"}], [{"no"}, {"no"}, {"yes"}, {"yes"}]
    assert metrics.class_metrics(found, right, ["yes"])["f1_yes"] == pytest.approx(2 / 3)
