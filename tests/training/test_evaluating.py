import csv
import json
import random

import pytest
import torch
from sklearn import metrics as sklearn
from support import RELATIVES, reference, save_tiny, tiny_model, tiny_tokenizer
from training_support import QUICK, sentence, write

from minibert import Classifier, EntityTagger, InputError, QuestionAnswerer, evaluate, finetune

LABELS = ["bad", "fine", "good"]
CLASSIFIER = "BertForSequenceClassification"


def random_rows(labels=LABELS, count=60):
    rng = random.Random(0)
    words = ["good", "bad", "cat", "paris", "red", "hi"]
    return [
        (sentence(rng, *rng.sample(words, 2), length=n % 5), rng.choice(labels))
        for n in range(count)
    ]


@pytest.fixture
def folder(tmp_path):
    """Its guesses are spread over the classes."""
    model = tiny_model(CLASSIFIER, id2label=dict(enumerate(LABELS)))
    batch = tiny_tokenizer()([text for text, _ in random_rows()], padding=True, return_tensors="pt")
    model.classifier.bias.data -= model(**batch).logits.mean(dim=0).detach()
    model.save_pretrained(tmp_path / "model")
    tiny_tokenizer().save_pretrained(tmp_path / "model")
    return tmp_path / "model"


def test_classes_are_scored_as_by_scikit_learn_and_transformers(folder):
    texts, right = zip(*random_rows(), strict=True)
    batch = tiny_tokenizer()(list(texts), padding=True, return_tensors="pt")
    ids = torch.tensor(list(map(LABELS.index, right)))
    out = reference(folder, CLASSIFIER)(**batch, labels=ids)
    found = [LABELS[at] for at in out.logits.argmax(dim=1)]
    assert len(set(found)) == 3

    result = evaluate(folder, random_rows())
    assert result == pytest.approx(
        {
            "loss": out.loss.item(),
            "accuracy": sklearn.accuracy_score(right, found),
            "f1": sklearn.f1_score(right, found, average="macro"),
        }
    )
    ours = [list(scores.values()) for scores in result.classes.values()]
    theirs = zip(*sklearn.precision_recall_fscore_support(right, found), strict=True)
    assert ours == [pytest.approx(list(each)) for each in theirs]
    matrix = [[result.confusion[a].get(b, 0) for b in LABELS] for a in LABELS]
    assert matrix == sklearn.confusion_matrix(right, found).tolist()
    confidence = out.logits.softmax(dim=1).amax(dim=1)
    wrong = [at for at in confidence.argsort(descending=True).tolist() if found[at] != right[at]]
    assert [row["text"] for row in result.mistakes] == [texts[at] for at in wrong]


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".jsonl"])
def test_the_command_prints_a_report_and_writes_the_wrong_rows(cli, folder, tmp_path, suffix):
    with (path := tmp_path / "test.csv").open("w", newline="") as file:
        csv.writer(file).writerows(
            [("text", "label"), *[(f'{a}, "x"\ty', b) for a, b in random_rows()]]
        )
    wrong = tmp_path / f"wrong{suffix}"
    printed = cli("evaluate", "--model", folder, "--input", path, "--mistakes", wrong)
    assert [part.split()[0] for part in printed.split("\n\n")] == ["loss", "precision", "right"]
    scores = json.loads(cli("evaluate", "--model", folder, "--input", path, "--json"))
    again = evaluate(folder, wrong)
    with pytest.raises(InputError, match="overwrite the input"):
        again.save_mistakes(wrong)
    assert (again["accuracy"], len(again.mistakes)) == (0, round(60 * (1 - scores["accuracy"])))
    assert "overwrite" in cli(
        "evaluate", "--model", folder, "--input", path, "--mistakes", path, fails=True
    )


def test_a_saved_model_scores_as_in_its_last_epoch(base, reviews, tmp_path):
    last = finetune(base, reviews, tmp_path / "out", eval=reviews, **QUICK | {"epochs": 2})[-1]
    scores = {f"eval_{name}": x for name, x in evaluate(tmp_path / "out", reviews).items()}
    assert scores == pytest.approx({name: x for name, x in last.items() if "eval_" in name})
    assert "eval_loss" in scores


def test_rows_of_any_kind_and_a_model_in_any_form(folder):
    import datasets
    import pandas

    rows, expected = random_rows(), evaluate(folder, random_rows())
    table = pandas.DataFrame(rows, columns=["Text", "Label"])
    numbered = [{"text": text, "label": LABELS.index(label)} for text, label in rows]
    backwards = datasets.ClassLabel(names=LABELS[::-1])
    with_names = datasets.Dataset.from_pandas(table).cast_column("Label", backwards)
    for data in (
        with_names,
        with_names.with_format("numpy"),
        table.itertuples(),
        table,
        datasets.Dataset.from_pandas(table),
        numbered,
        iter(rows),
    ):
        assert evaluate(folder, data) == expected
    classifier = Classifier.from_pretrained(folder)
    model = classifier.plain_model.train()
    assert evaluate(model, rows, tokenizer=tiny_tokenizer()) == pytest.approx(expected)
    assert model.training
    assert evaluate(classifier, rows) == pytest.approx(expected)
    assert evaluate(folder, rows, precision="int8")["loss"] == pytest.approx(
        expected["loss"], abs=0.01
    )


def test_numbers_are_not_read_as_ids_if_the_names_have_numbers():
    model = tiny_model(CLASSIFIER, id2label={0: "1 star", 1: "2 stars", 2: "3 stars"})
    with pytest.raises(InputError, match="row 1: the model has no label '1', only 1 star"):
        evaluate(model, [("hi", 1), ("go", 2)], tokenizer=tiny_tokenizer())


def test_several_labels():
    problem = {"problem_type": "multi_label_classification", "id2label": dict(enumerate(LABELS))}
    classifier = Classifier(tiny_model(CLASSIFIER, **problem), tiny_tokenizer())
    rows = random_rows([[], ["bad"], ["fine", "good"], ["bad", "good"]])
    right = [[label in labels for label in LABELS] for _, labels in rows]
    found = [[x > 0.5 for x in classifier(text).scores.values()] for text, _ in rows]
    result = evaluate(classifier, rows)
    expected = sklearn.f1_score(right, found, average=None).tolist()
    assert [scores["f1"] for scores in result.classes.values()] == pytest.approx(expected)
    assert len(result.mistakes) == round(60 * (1 - sklearn.accuracy_score(right, found)))


def test_scoring_a_reranker_leaves_its_scores_as_they_are():
    reranker = Classifier(tiny_model(CLASSIFIER, num_labels=1), tiny_tokenizer())
    before = reranker("hi", "go").score
    result = evaluate(reranker, [("hi", "go", 1), ("a cat", "the dog", 0)])
    assert reranker("hi", "go").score == before
    assert next(x for x in result.mistakes if x["line"] == 1)["predicted"] == pytest.approx(before)


def test_entities_by_type(monkeypatch):
    tags = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
    model = tiny_model("BertForTokenClassification", id2label=dict(enumerate(tags)))
    guesses = iter([(["B-PER", "O", "B-PER"], [0.9, 0.9, 0.6]), (["B-PER", "O"], [0.7, 0.8])])
    monkeypatch.setattr(EntityTagger, "_best", lambda *_: next(guesses))
    rows = [
        {"tokens": ["anna", "in", "paris"], "ner_tags": ["B-per", "O", "B-loc"]},
        {"tokens": ["bob", "red"], "ner_tags": ["B-per", "B-colour"]},
    ]
    result = evaluate(model, rows, tokenizer=tiny_tokenizer())
    assert (result["precision"], result["recall"]) == (2 / 3, 2 / 4)
    assert result.confusion == {"PER": {"PER": 2}, "LOC": {"PER": 1}, "colour": {"(none)": 1}}
    assert [(x["sentence"], x["label"][-1]) for x in result.mistakes] == [
        (2, "colour: red"),
        (1, "LOC: paris"),
    ]


def test_the_loss_of_a_tagger_is_in_its_own_scheme():
    tags = ["O", "B-PER", "I-PER", "E-PER", "S-PER"]
    model = tiny_model("BertForTokenClassification", id2label=dict(enumerate(tags)))
    row = (["anna", "and", "bob", "the", "cats"], ["B-PER", "O", "B-PER", "I-PER", "I-PER"])
    batch = tiny_tokenizer()(" ".join(row[0]), return_tensors="pt")
    loss = model(**batch, labels=torch.tensor([[-100, 4, 0, 1, 2, 3, -100, -100]])).loss
    assert evaluate(model, [row], tokenizer=tiny_tokenizer())["loss"] == pytest.approx(loss.item())


def test_answers(checkpoints):
    context = "anna lives in paris and bob in london"
    found = QuestionAnswerer.from_pretrained(checkpoints["answer"])(
        "who", context, must_answer=True
    )
    rows = [
        {"question": "who", "context": context, "answers": {"text": [text], "answer_start": [at]}}
        for text, at in [(found.text, found.start), (context, 0)]
    ]
    result = evaluate(checkpoints["answer"], rows)
    assert result["exact_match"] == 0.5
    assert [(x["number"], x["predicted"]) for x in result.mistakes] == [(2, found.text)]


@pytest.mark.parametrize("family", RELATIVES)
def test_every_relative(family, tmp_path):
    folder = save_tiny(tmp_path, f"{family}ForSequenceClassification", id2label={0: "a", 1: "b"})
    scores = Classifier.from_pretrained(folder)("the cat").scores
    assert evaluate(folder, [("the cat", "a")])["loss"] == pytest.approx(
        -torch.tensor(scores["a"]).log().item()
    )


def test_what_cannot_be_scored_is_named(checkpoints, reviews, tmp_path):
    tagged = write(tmp_path / "a.conll", lambda *_: "anna B-person\n", count=2)
    for model, data, message in [
        ("bert", reviews, "no head"),
        ("classify", reviews, "line 2: the model has no label 'Liked', only bad, good"),
        ("classify", tagged, "laid out for ner"),
        ("ner", tagged, "types person, and the model has PER"),
        ("ner", [(["anna"], [1])], "not a tag such as"),
        ("answer", reviews, "as input for the model's task, qa"),
        ("classify", [(b"hi", "bad")], "make it a string"),
        ("classify", [], "no rows"),
        ("classify", ["hi"], "row 1: it is 'hi'; give a dict"),
        ("classify", {"text": ["hi"], "label": ["bad"]}, "is a dict"),
    ]:
        with pytest.raises(InputError, match=message):
            evaluate(checkpoints[model], data)
    with pytest.raises(InputError, match="needs its tokenizer"):
        evaluate(tiny_model(CLASSIFIER), [("hi", 0)])
