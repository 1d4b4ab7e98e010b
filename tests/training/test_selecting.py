"""The best epoch, stopping early, and class weights."""

import json
import signal
import sys
from pathlib import Path

import pytest
import torch
from support import NO_DROPOUT, contents, gradient_gap, tiny_model, tiny_tokenizer
from torch.nn import functional
from training_support import CPU, QUICK, run_in_two_processes, weights_gap

from minibert import (
    BertForSequenceClassification,
    Classifier,
    EntityTagger,
    InputError,
    Recipe,
    evaluate,
    finetune,
    learn_vocabulary,
)
from minibert.data.labelled import read_labelled
from minibert.data.memory import labelled_source
from minibert.training import loop
from minibert.training.objective import to_batch
from minibert.training.objectives import objective_for

ROWS = [("it was good", "yes"), ("it was bad", "no")] * 24
CONTRARY = [("it was good", "no"), ("it was bad", "yes")]  # each epoch does worse on these
WORSENING = QUICK | {"eval": CONTRARY, "keep_best": "loss", "epochs": 6, "save_every": 2}


def test_the_best_epoch_is_saved_and_patience_ends_the_run(base, tmp_path):
    history = finetune(base, ROWS, tmp_path / "out", patience=2, **WORSENING)
    losses = [epoch["eval_loss"] for epoch in history]
    best = history[-1]["best_epoch"]
    assert losses[best - 1] == min(losses) < losses[-1]
    assert len(history) == best + 2 < 6
    assert evaluate(tmp_path / "out", CONTRARY)["loss"] == pytest.approx(min(losses))


def test_by_default_the_first_epoch_with_the_highest_f1(cli, base, reviews, tmp_path):
    options = "--train", reviews, "--eval", reviews, "--epochs", 12, "--learning-rate", 5e-3
    printed = cli(
        "finetune", "--model", base, *options, "--output", tmp_path / "out", "--keep-best", "--json"
    )
    history = list(map(json.loads, printed.splitlines()))
    assert history[-1]["best_epoch"] == 1 + [each["eval_f1"] for each in history].index(1) < 12


@pytest.mark.parametrize("stop", [lambda: signal.raise_signal(signal.SIGINT), sys.exit])
def test_the_best_epoch_survives_a_stop(base, tmp_path, stop):
    """After sys.exit(), as after a kill, only the last regular save is there."""
    with pytest.raises((KeyboardInterrupt, SystemExit)):
        finetune(
            base,
            ROWS,
            tmp_path / "broken",
            **WORSENING,
            on_epoch=lambda x: x["epoch"] == 5 and stop(),
        )
    with pytest.raises(InputError, match="another keep_best"):
        finetune(base, ROWS, tmp_path / "broken", **WORSENING | {"keep_best": False}, resume=True)
    with pytest.raises(InputError, match="another eval"):
        finetune(base, ROWS, tmp_path / "broken", **WORSENING | {"eval": ROWS}, resume=True)
    history = finetune(base, ROWS, tmp_path / "broken", **WORSENING, resume=True)
    assert history == finetune(base, ROWS, tmp_path / "whole", **WORSENING)
    assert history[-1]["best_epoch"] < 5
    assert contents(tmp_path / "broken") == contents(tmp_path / "whole")


def in_two_processes(folder):
    torch.manual_seed(torch.seed())  # so each process makes another head
    model = BertForSequenceClassification.from_pretrained(folder / "base", num_labels=2)
    finetune(model, ROWS, folder / "two", tokenizer=tiny_tokenizer(), patience=1, **WORSENING)
    saved = BertForSequenceClassification.from_pretrained(folder / "two")
    assert all(map(torch.equal, model.parameters(), saved.parameters()))


@pytest.mark.large
def test_every_process_stops_early_and_holds_the_best_model(base, tmp_path):
    run_in_two_processes(__file__, tmp_path)
    assert len((tmp_path / "two/history.jsonl").read_text().splitlines()) < 6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep_best": True}, "add --eval"),
        ({"patience": 2}, "add --eval"),
        ({"keep_best": "acuracy", "eval": ROWS}, "'loss' or 'accuracy'"),
        ({"class_weights": {"maybe": 2}}, "no class 'maybe'"),
        ({"class_weights": {"yes": -1}}, "a number from 0"),
        ({"class_weights": {"yes": 0, "no": 0}}, "every class"),
        ({"tokenizer": learn_vocabulary(["it was good"])}, "not those that the model learnt"),
        ({"class_weights": "even"}, "balanced"),
        ({"class_weights": "balanced", "task": "embedding"}, "no classes"),
    ],
)
def test_a_wrong_option_is_refused_before_anything_is_written(base, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        finetune(base, ROWS, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def weighted_gradient(task_class, name, rows, wanted, **settings):
    """A model with the loop's gradient, a fresh twin of it, and the batch."""
    ours, other = (tiny_model(name, **settings, **NO_DROPOUT).double() for _ in range(2))
    dataset = read_labelled(labelled_source(rows, "train", "utf-8"))
    objective = objective_for(dataset)(task_class(ours, tiny_tokenizer()), dataset, None)
    objective.weight_classes(wanted)
    loop.backward(ours, objective, objective.all_examples, Recipe(accumulate=2), CPU)
    return ours, other, to_batch(objective.all_examples)


def test_balanced_classes_have_torchs_weighted_gradient():
    rows = [
        ("good", "a"),
        ("a cat", "b"),
        ("the dog", "b"),
        ("hi", "b"),
        ("go on", "a"),
        ("to", "b"),
    ]
    ours, other, batch = weighted_gradient(
        Classifier, "BertForSequenceClassification", rows, "balanced", id2label={0: "a", 1: "b"}
    )
    functional.cross_entropy(
        other(**batch).logits, batch["labels"], torch.tensor([2, 1]).double()
    ).backward()
    assert gradient_gap(ours, other) < 1e-12


def test_the_weight_of_one_of_several_labels_is_torchs_pos_weight():
    rows = [("good", ["a"]), ("a cat", ["a", "b"]), ("the dog", [])]
    ours, other, batch = weighted_gradient(
        Classifier,
        "BertForSequenceClassification",
        rows,
        {"B": 3},
        problem_type="multi_label_classification",
        id2label={0: "a", 1: "b"},
    )
    logits, labels = other(**batch).logits, batch["labels"].double()
    functional.binary_cross_entropy_with_logits(
        logits, labels, pos_weight=torch.tensor([1, 3])
    ).backward()
    assert gradient_gap(ours, other) < 1e-12


def test_an_entity_types_weight_is_that_of_its_tags():
    rows = [(["anna", "bob", "sat"], ["B-PER", "I-PER", "O"]), (["cats"], ["O"])]
    tags = {0: "O", 1: "B-PER", 2: "I-PER"}
    ours, other, batch = weighted_gradient(
        EntityTagger, "BertForTokenClassification", rows, {"PER": 4}, id2label=tags
    )
    logits, weights = other(**batch).logits.transpose(1, 2), torch.tensor([1, 4, 4]).double()
    (functional.cross_entropy(logits, batch["labels"], weights, reduction="sum") / 4).backward()
    assert gradient_gap(ours, other) < 1e-12


def test_weights_from_the_command_line_change_the_model(cli, base, reviews, tmp_path):
    options = (
        "finetune",
        "--model",
        base,
        "--train",
        reviews,
        "--epochs",
        1,
        "--learning-rate",
        5e-3,
    )
    cli(*options, "--output", tmp_path / "a", "--class-weights", "liked=1")
    cli(*options, "--output", tmp_path / "b")
    cli(
        *options,
        "--output",
        tmp_path / "c",
        "--class-weights",
        "Disliked=50",
        "--class-weights",
        "liked=1",
    )
    assert weights_gap(tmp_path / "a", tmp_path / "b") == 0
    assert Classifier.from_pretrained(tmp_path / "c")("it was good").label == "Disliked"
    assert "spam=5" in cli(*options, "--output", tmp_path / "d", "--class-weights", "5", fails=True)


if __name__ == "__main__":  # as torchrun starts it
    in_two_processes(Path(sys.argv[1]))
