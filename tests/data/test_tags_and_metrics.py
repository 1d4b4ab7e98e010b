import pytest

from minibert.data import metrics
from minibert.data.squad import Question
from minibert.data.tags import tag_spans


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


def test_metrics_on_cases_worked_by_hand():
    assert metrics.class_metrics([{"a"}, {"a"}, {"b"}], [{"a"}, {"b"}, {"b"}]) == pytest.approx(
        {"accuracy": 2 / 3, "f1": 2 / 3}
    )
    assert metrics.entity_metrics([["B-X", "O", "B-X"]], [["B-X", "I-X", "B-X"]])["f1"] == 0.5
    assert metrics.regression_metrics([1, 2, 2, 9], [1, 2, 3, 4])["spearman"] == pytest.approx(
        0.9**0.5
    )
    questions = [Question("?", "The red car.", [(0, 12)]), Question("?", "x", [])]
    assert metrics.answer_metrics(["car", ""], questions) == pytest.approx(
        {"exact_match": 0.5, "f1": 5 / 6}
    )
