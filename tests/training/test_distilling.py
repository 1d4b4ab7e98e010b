import json
import random
import signal

import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer
from support import (
    RELATIVES,
    contents,
    gap,
    gradient_gap,
    random_batch,
    save_tiny,
    tiny_model,
    tiny_tokenizer,
)
from training_support import CPU, QUICK, sentence, weights_gap, write

import minibert
from minibert import Classifier, Embedder, InputError, Pooling, Recipe, distill, evaluate, finetune
from minibert.training import loop
from minibert.training.objectives.imitation import Imitation
from minibert.training.student import cut_student, student_config

WORDS = ["good", "bad", "cat", "paris", "anna", "red"]
BRIEF = {"epochs": 1, "device": "cpu"}


def texts(count=200):
    rng = random.Random(0)
    return [sentence(rng, *rng.sample(WORDS, 2), length=n % 6) for n in range(count)]


def test_a_classifier_from_the_command_line(cli, base, reviews, tmp_path):
    finetune(base, reviews, teacher := tmp_path / "teacher", **QUICK)
    unlabelled = write(tmp_path / "a.txt", lambda rng, n: sentence(rng, ["good", "bad"][n % 2]))
    options = "distill", "--model", teacher, "--train", unlabelled, "--output", tmp_path / "small"
    options += "--epochs", 10, "--learning-rate", 2e-3
    summary = json.loads(cli(*options, "--json").splitlines()[-1])
    assert summary["parameters"] < summary["teacher_parameters"]
    assert (summary["agreement"], summary["held_out"]) == (1, 8)
    assert evaluate(tmp_path / "small", reviews)["accuracy"] > 0.95
    theirs = transformers.pipeline("text-classification", str(tmp_path / "small"))
    ours = Classifier.from_pretrained(tmp_path / "small")
    assert theirs("good")[0]["score"] == pytest.approx(ours("good").score, abs=1e-5)
    config = theirs.model.config
    assert (config.num_hidden_layers, config.intermediate_size, config.hidden_dropout_prob) == (
        1,
        12,
        0.1,
    )
    finished = cli(*options, "--resume")
    assert [line.split()[0] for line in finished.splitlines()] == ["size", "speed", "agreement"]


@pytest.mark.parametrize(
    ("name", "settings", "pairs"),
    [
        ("BertForTokenClassification", {"id2label": {0: "O", 1: "B-X", 2: "I-X"}}, False),
        ("BertForQuestionAnswering", {}, True),
        ("BertForSequenceClassification", {"num_labels": 1}, True),
        ("BertForSequenceClassification", {"problem_type": "multi_label_classification"}, False),
    ],
)
def test_each_head_is_imitated(name, settings, pairs, tmp_path):
    teacher = tiny_model(name, **settings)
    before = [x.clone() for x in teacher.parameters()]
    rows = [{"text": "who", "text_pair": text} for text in texts()] if pairs else texts()
    options = QUICK | {"tokenizer": tiny_tokenizer(), "epochs": 6}
    history = distill(teacher, rows, tmp_path, **options).history
    assert history[-1]["loss"] < 0.6 * history[0]["loss"]
    assert all(map(torch.equal, before, teacher.parameters()))
    assert all(x.grad is None and x.requires_grad for x in teacher.parameters())
    assert (
        getattr(minibert, name).from_pretrained(tmp_path).config.id2label == teacher.config.id2label
    )


def test_an_embedder_keeps_its_pooling_and_its_vector_space(tmp_path):
    pooling = Pooling(normalize=True, max_length=40, prompts={"query": "who: "})
    teacher = Embedder(tiny_model(), tiny_tokenizer(), pooling=pooling)
    result = distill(teacher, texts(), tmp_path, eval=texts(230)[200:], **QUICK)
    student, unseen = Embedder.from_pretrained(tmp_path), list(dict.fromkeys(texts(230)[200:]))
    assert student.pooling == pooling
    assert result.agreement == pytest.approx(
        (student(unseen) * teacher(unseen)).sum(1).mean().item()
    )
    assert result.history[0]["eval_agreement"] < result.agreement > 0.97
    theirs = SentenceTransformer(str(tmp_path), device="cpu")
    assert gap(theirs.encode(unseen, convert_to_tensor=True), student(unseen)) < 1e-5


def test_a_rerankers_activation_is_kept(tmp_path):
    model = tiny_model("BertForSequenceClassification", num_labels=1)
    teacher = Classifier(model, tiny_tokenizer(), activation="Identity")
    with pytest.raises(InputError, match="scores pairs"):
        distill(teacher, texts(20), tmp_path)
    distill(teacher, [("who", text, 1) for text in texts(20)], tmp_path, **BRIEF)
    student = Classifier.from_pretrained(tmp_path)
    logit = student.model(**tiny_tokenizer()("hi", return_tensors="pt")).logits.item()
    assert student("hi").score == pytest.approx(logit, abs=1e-6)


@pytest.mark.parametrize("family", ["Bert", *RELATIVES])
def test_cutting_units_that_never_fire_changes_nothing(family):
    teacher = tiny_model(f"{family}ForSequenceClassification").double()
    for layer in teacher.layers_in_order():
        *_, widening, _ = (x for x in layer.modules() if isinstance(x, torch.nn.Linear))
        for tensor in widening.parameters():
            tensor.data[1::2] = 0
    batch = random_batch() | {"attention_mask": random_batch()["attention_mask"].bool()}
    config = student_config(teacher.config, teacher.config.num_hidden_layers, 24)
    assert (
        gap(cut_student(teacher, config, [batch])(**batch).logits, teacher(**batch).logits) < 1e-9
    )


def test_the_kept_units_take_over_from_those_that_they_resemble():
    teacher = tiny_model().double()
    for layer in teacher.encoder.layer:
        for tensor in layer.intermediate.parameters():
            tensor.data[24:] = tensor.data[:24]
        layer.output.dense.weight.data[:, 24:] *= 0.2
    sample, batch = (random_batch([30] * 8, seed) for seed in (0, 1))
    sample["attention_mask"] = sample["attention_mask"].bool()
    student = cut_student(teacher, student_config(teacher.config, 2, 24), [sample])
    assert gap(student(**batch)[0], teacher(**batch)[0]) < 0.01


@pytest.mark.parametrize("family", RELATIVES)
def test_a_relatives_student_loads_in_transformers(family, tmp_path):
    teacher = save_tiny(tmp_path / "teacher", f"{family}ForSequenceClassification")
    distill(teacher, texts(20), tmp_path / "small", **BRIEF)
    ours = minibert.AutoModelForSequenceClassification.from_pretrained(tmp_path / "small")
    theirs = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "small")
    ids = random_batch([9])["input_ids"]
    assert gap(ours(ids).logits, theirs(ids).logits) < 1e-5


def test_the_student_of_a_subclass_is_of_that_class(tmp_path):
    class Doubling(minibert.BertForSequenceClassification):
        def logits_for(self, out, mask):
            return 2 * super().logits_for(out, mask)

    teacher = Doubling(tiny_model().config)
    distill(teacher, texts(20), tmp_path / "a", tokenizer=tiny_tokenizer(), **BRIEF)
    assert Doubling.from_pretrained(tmp_path / "a").config.architectures == ["Doubling"]
    teacher.classifier = torch.nn.Sequential(teacher.classifier)
    with pytest.raises(InputError, match="changed after it was built"):
        distill(teacher, texts(20), tmp_path / "b", tokenizer=tiny_tokenizer(), **BRIEF)


def test_a_named_student_may_be_narrower(checkpoints, tmp_path):
    small = save_tiny(tmp_path / "small", hidden_size=16)
    distill(checkpoints["classify"], texts(20), tmp_path / "out", student=small, **BRIEF)
    config = Classifier.from_pretrained(tmp_path / "out").config
    assert (config.hidden_size, config.id2label) == (16, {0: "bad", 1: "good"})


def test_accumulation_leaves_the_gradient_as_it_is():
    task = Classifier(tiny_model("BertForSequenceClassification").double(), tiny_tokenizer())
    objective = Imitation(task, [(text,) for text in texts(9)], [], Recipe())
    objective.teacher = task.model
    students = [
        tiny_model("BertForSequenceClassification", 1, num_hidden_layers=1).double() for _ in "ab"
    ]
    for student, parts in zip(students, (1, 4), strict=True):
        loop.backward(
            student, objective, objective.examples(0, 0, range(9)), Recipe(accumulate=parts), CPU
        )
    assert gradient_gap(*students) < 1e-6  # the logits are compared in float32


def test_resuming_gives_the_unbroken_run(checkpoints, tmp_path):
    def run(name, **options):
        return distill(
            checkpoints["ner"], texts(60), tmp_path / name, **BRIEF | {"epochs": 2}, **options
        )

    with pytest.raises(KeyboardInterrupt):
        run("broken", on_epoch=lambda _: signal.raise_signal(signal.SIGINT))
    assert run("broken", resume=True).history == run("whole").history
    assert weights_gap(tmp_path / "broken", tmp_path / "whole") == 0


def test_what_cannot_be_distilled_is_refused_before_anything_is_written(checkpoints, tmp_path):
    (tmp_path / "empty.txt").write_text("\n \n")
    large = save_tiny(tmp_path / "large", num_hidden_layers=3)
    for teacher, rows, options, message in [
        ("classify", tmp_path / "empty.txt", {}, r"empty\.txt has no text"),
        ("classify", ["hi", "hi"], {}, "no text is left"),
        ("bert", texts(), {}, "has no head"),
        ("classify", texts(), {"layers": 3}, "larger than its teacher"),
        ("classify", texts(), {"layers": 2, "intermediate_size": 48}, "as large as"),
        ("classify", texts(), {"student": large}, "no smaller than"),
        ("answer", texts(), {}, "not a pair"),
        ("classify", [("hi", "good"), ("go", "bad")], {}, "give a dict"),
    ]:
        with pytest.raises(InputError, match=message):
            distill(checkpoints[teacher], rows, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
    before = contents(teacher := save_tiny(tmp_path / "teacher", "BertForSequenceClassification"))
    with pytest.raises(InputError, match="would replace its teacher"):
        distill(teacher, texts(), teacher, overwrite=True)
    assert contents(teacher) == before
