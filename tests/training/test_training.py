import json
import math
import os
import random
import shutil
import signal
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, strategies as st
from safetensors.torch import load_file
from support import (
    NO_DROPOUT,
    PIECES,
    contents,
    gap,
    gradient_gap,
    kills,
    tiny_model,
    tiny_tokenizer,
    twins,
)
from training_support import (
    CPU,
    QUICK,
    new_checkpoint,
    run_in_two_processes,
    sentence,
    weights_gap,
    write,
)

import minibert
from minibert import BertConfig, InputError, Recipe, TrainingError, finetune, pretrain
from minibert.base import files
from minibert.data.lines import Source
from minibert.data.windows import Windower
from minibert.model import BertSelfOutput
from minibert.speed import onednn
from minibert.speed.shapes import rounded
from minibert.training import loop
from minibert.training.corpus import Corpus
from minibert.training.distributed import join_process_group
from minibert.training.objective import Example, InMemory, to_batch
from minibert.training.pretraining import Pretraining, mask_tokens, shuffled
from minibert.training.run import Run


class TestEachTaskIsLearnt:
    def assert_pipeline_agrees(self, folder, text):
        expected = transformers.pipeline("text-classification", str(folder), top_k=None)([text])[0]
        got = minibert.Classifier.from_pretrained(folder)(text)
        assert got.scores == pytest.approx(
            {each["label"]: each["score"] for each in expected}, abs=1e-5
        )
        return got

    def test_classes_from_the_command_line(self, cli, base, reviews, tmp_path):
        out = tmp_path / "out"
        printed = cli(
            "finetune",
            "--model",
            base,
            "--train",
            reviews,
            "--eval",
            reviews,
            "--output",
            out,
            "--epochs",
            12,
            "--learning-rate",
            5e-3,
            "--json",
        )
        assert printed == (out / "history.jsonl").read_text()
        assert json.loads(printed.splitlines()[-1])["eval_accuracy"] == 1
        assert self.assert_pipeline_agrees(out, "it was good").label == "Liked"
        assert (out / "loss.png").exists()
        assert not (out / "training-state.pt").exists()

    def test_pairs_in_bfloat16(self, base, tmp_path):
        rows = write(
            tmp_path / "a.tsv",
            lambda rng, n: f"{sentence(rng)}\t{['cat', 'dog'][n % 2]}\t{n % 2}",
            "premise\thypothesis\tlabel\n",
        )
        assert (
            finetune(base, rows, tmp_path / "out", precision="bfloat16", **QUICK)[-1]["train_f1"]
            == 1
        )

    def test_several_labels(self, base, tmp_path):
        def row(rng, n):
            tags = ["cat"] * (n % 2) + ["dog"] * (n // 2 % 2)
            return json.dumps({"text": sentence(rng, *tags, length=2), "labels": tags})

        history = finetune(
            base,
            write(tmp_path / "a.jsonl", row),
            tmp_path / "out",
            **QUICK | {"epochs": 20, "learning_rate": 2e-3},
        )
        assert history[-1]["train_f1"] > 0.95
        assert (
            min(self.assert_pipeline_agrees(tmp_path / "out", "a cat and dog").scores.values())
            > 0.5
        )

    def test_regression(self, base, tmp_path):
        rows = write(
            tmp_path / "a.csv",
            lambda rng, n: f"{sentence(rng, ['bad', 'good'][n % 2])};{n % 2},5",
            "text;score\n",
        )
        assert finetune(base, rows, tmp_path / "out", **QUICK)[-1]["train_pearson"] > 0.95
        assert self.assert_pipeline_agrees(
            tmp_path / "out", "it was a good"
        ).score == pytest.approx(1.5, abs=0.3)

    def test_entities_past_the_first_window(self, base, tmp_path):
        def row(rng, n):
            tags = {"anna": "S-PER", "paris": "S-LOC", "@bobs": "S-PER"}
            words = sentence(rng, *rng.sample(list(tags), 2)).split()
            return "".join(
                f"{word}\t{tags.get(word, 'O')}\n" for word in ["the"] * 70 * (n % 2) + words
            )

        history = finetune(
            base, write(tmp_path / "a.txt", row, count=160), tmp_path / "out", **QUICK
        )
        assert history[-1]["train_f1"] == 1
        text = "to anna in paris the @bobs"
        found = minibert.EntityTagger.from_pretrained(tmp_path / "out")(text)
        assert [(e.text, e.label) for e in found] == [
            ("anna", "PER"),
            ("paris", "LOC"),
            ("@bobs", "PER"),
        ]
        expected = transformers.pipeline(
            "ner", str(tmp_path / "out"), aggregation_strategy="first"
        )(text)
        assert [(e.start, e.end) for e in found] == [(e["start"], e["end"]) for e in expected]

    def test_answers_in_any_window_or_none(self, base, tmp_path):
        rng, paragraphs = random.Random(0), []
        for n in range(90):
            context = sentence(rng, *["red car"] * bool(n % 3), length=100)
            answers = [{"text": "red car", "answer_start": context.find("red")}] * bool(n % 3)
            paragraphs.append(
                {"context": context, "qas": [{"question": "where", "answers": answers}]}
            )
        (tmp_path / "a.json").write_text(json.dumps({"data": [{"paragraphs": paragraphs}]}))
        assert (
            finetune(base, tmp_path / "a.json", tmp_path / "out", **QUICK)[-1]["train_exact_match"]
            == 1
        )

    def test_pretraining_from_nothing_and_onward(self, cli, base, book, tmp_path):
        options = ["--train", book, "--learning-rate", 5e-3, "--batch-size", 16, "--json"]
        printed = cli(
            "pretrain",
            "--model",
            base,
            "--output",
            tmp_path / "a",
            "--layers",
            1,
            "--hidden-size",
            32,
            "--epochs",
            25,
            *options,
        )
        last = json.loads(printed.splitlines()[-1])
        assert last["train_masked_loss"] < last["train_baseline_loss"] - 0.5
        onward = json.loads(
            cli(
                "pretrain",
                "--model",
                tmp_path / "a",
                "--output",
                tmp_path / "b",
                "--whole-words",
                *options,
            )
        )
        assert onward["train_masked_loss"] < onward["train_baseline_loss"] - 0.5


class Rows(InMemory):
    scored_on = "train"

    def __init__(self, count=40):
        rng, tokenizer = random.Random(0), tiny_tokenizer()
        texts = [sentence(rng, length=rng.randint(1, 12)) for _ in range(count)]
        windows = [Windower(tokenizer, 64).row(tokenizer.splitter().ids(text)) for text in texts]
        super().__init__(
            [Example(window, {"labels": len(window.input_ids) % 2}) for window in windows]
        )

    def evaluate(self, model):
        return {}


def test_twenty_steps_follow_transformers_loss_curve(tmp_path):
    ours, theirs = twins(tmp_path / "twins", "BertForSequenceClassification", **NO_DROPOUT)
    recipe, rows, run = (
        Recipe(epochs=4, batch_size=8, learning_rate=1e-3),
        Rows(),
        Run(tmp_path, False, False, None),
    )
    loop.train(ours, rows, recipe, run, CPU)

    groups = [
        {"params": [p], "weight_decay": 0 if "bias" in name or "LayerNorm" in name else 0.01}
        for name, p in theirs.named_parameters()
    ]
    optimizer, expected = torch.optim.AdamW(groups, eps=1e-6), []
    for step, rate in enumerate([0.5, 1, *(n / 18 for n in range(18, 0, -1))]):
        batch = to_batch(rows.examples(0, step // 5, range(step % 5 * 8, step % 5 * 8 + 8)), "cpu")
        loss = theirs(**batch).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 1)
        for group in optimizer.param_groups:
            group["lr"] = rate * 1e-3
        optimizer.step()
        optimizer.zero_grad()
        expected.append(loss.item())
    assert run.losses == pytest.approx(expected, abs=1e-9)


def pretraining_objective(book, scratch):
    return Pretraining(
        Corpus([Source(book)], tiny_tokenizer(), 13, scratch),
        None,
        Windower(tiny_tokenizer(), 16),
        False,
    )


def test_accumulation_leaves_the_gradient_as_it_is(book, tmp_path):
    objective = pretraining_objective(book, tmp_path)
    batch = objective.examples(0, 0, range(11))
    whole, in_parts = (
        tiny_model("BertForPreTraining", **NO_DROPOUT).double().train() for _ in range(2)
    )
    loop.backward(whole, objective, batch, Recipe(), CPU)
    loop.backward(in_parts, objective, batch, Recipe(accumulate=3), CPU)
    assert gradient_gap(in_parts, whole) < 1e-12


def test_checkpointing_runs_each_layer_twice_for_the_same_model(tmp_path, monkeypatch):
    forward, calls = BertSelfOutput.forward, []

    def train(**options):
        model = tiny_model("BertForSequenceClassification").double()
        twin = loop.training_twin(model, CPU)
        with monkeypatch.context() as patch:
            patch.setattr(loop, "training_twin", lambda *_: twin)
            patch.setattr(BertSelfOutput, "forward", lambda *x: calls.append(1) or forward(*x))
            run = Run(tmp_path / str(options), False, False, None)
            loop.train(model, Rows(), Recipe(epochs=1, batch_size=8, **options), run, CPU)
        return model

    plain = train()
    assert len(calls) == 5 * 2  # steps × layers
    recomputed = train(gradient_checkpointing=True)
    assert len(calls) == 3 * 5 * 2
    assert max(map(gap, recomputed.parameters(), plain.parameters())) < 1e-12


def test_the_loop_skips_padding(tmp_path, monkeypatch):
    forward, shapes = BertSelfOutput.forward, []
    monkeypatch.setattr(
        BertSelfOutput, "forward", lambda *x: shapes.append(x[1].shape) or forward(*x)
    )
    rows, run = Rows(), Run(tmp_path, False, False, None)
    model = tiny_model("BertForSequenceClassification")
    loop.train(model, rows, Recipe(epochs=1, batch_size=40), run, CPU)
    tokens = sum(len(each.window.input_ids) for each in rows.all_examples)
    rows = rounded(tokens) if onednn.beats_mkl(torch.device("cpu")) else tokens
    assert shapes[-2:] == [(rows, 32), (40, 32)]  # the last layer runs only on each [CLS]


def in_two_processes(book, folder):
    objective = pretraining_objective(book, folder)
    with join_process_group(torch.device("cpu")) as group:
        assert group.size == 2
        world = weakref.ref(torch.distributed.group.WORLD)
        for rows in (11, 1):  # with one row, a process has nothing to do
            together, alone = (
                tiny_model("BertForPreTraining", **NO_DROPOUT).double() for _ in range(2)
            )
            batch = objective.examples(0, 0, range(rows))
            loop.backward(
                loop.training_twin(together, group),
                objective,
                batch,
                Recipe(accumulate=2),
                group,
            )
            loop.backward(alone, objective, batch, Recipe(), CPU)
            assert gradient_gap(together, alone) < 1e-12
        pretrain(
            book, folder / "two", model=folder / "base", device="cpu", gradient_checkpointing=True
        )
    assert world() is None, "the group's threads live on, and may abort the process as it exits"


def test_two_processes_give_the_gradient_and_the_model_of_one(book, tmp_path):
    base = new_checkpoint(tmp_path / "base", **NO_DROPOUT)
    run_in_two_processes(__file__, book, tmp_path)
    pretrain(book, tmp_path / "one", model=base, device="cpu")
    assert weights_gap(tmp_path / "one", tmp_path / "two") < 1e-5


class TestStoppingAndResuming:
    @pytest.fixture
    def train(self, base, reviews, tmp_path):
        def train(name, **options):
            return finetune(
                base, reviews, tmp_path / name, **QUICK | {"epochs": 3, "save_every": 4} | options
            )

        return train

    def test_the_seed_decides_the_model(self, train, tmp_path):
        state = torch.get_rng_state()
        assert train("a") == train("b") != train("c", seed=1)
        assert weights_gap(tmp_path / "a", tmp_path / "b") == 0
        assert torch.equal(state, torch.get_rng_state())

    def test_ctrl_c_saves_and_resuming_gives_the_unbroken_run(self, train, tmp_path):
        with pytest.raises(KeyboardInterrupt):
            train("broken", on_epoch=lambda _: signal.raise_signal(signal.SIGINT))
        assert len(torch.load(tmp_path / "broken/training-state.pt")["losses"]) == 10
        with pytest.raises(InputError, match="--resume"):
            train("broken")
        with pytest.raises(InputError, match="another learning_rate"):
            train("broken", resume=True, learning_rate=1e-3)
        assert train("broken", resume=True) == train("whole") == train("whole", resume=True)
        assert weights_gap(tmp_path / "broken", tmp_path / "whole") == 0

    @pytest.mark.parametrize("overwrites", [False, True])
    @pytest.mark.large
    def test_a_kill_at_any_file_operation(self, base, tmp_path, monkeypatch, overwrites):
        monkeypatch.setattr("minibert.training.run.importlib.util.find_spec", lambda name: None)
        (tmp_path / "a.csv").write_text("text,label\n" + "good,yes\nbad,no\n" * 2)

        def train(folder, **options):
            settings = {"epochs": 2, "batch_size": 2, "save_every": 3, "device": "cpu"}
            return finetune(base, tmp_path / "a.csv", folder, **settings | options)

        (old := tmp_path / "old").mkdir()
        if overwrites:
            train(old, seed=1)
        history = train(new := tmp_path / "new")
        seen = set()
        for killed in kills(lambda folder: train(folder, overwrite=overwrites), old):
            if (killed / "config.json").exists() or (killed / files.PENDING).exists():
                BertConfig.from_pretrained(killed)
                result = {k: x for k, x in contents(killed).items() if "training-" not in k}
                seen.add([contents(old), contents(new)].index(result))
            has_begun = contents(killed) != contents(old)
            assert train(killed, resume=True, overwrite=overwrites and not has_begun) == history
            assert contents(killed) == contents(new)
            assert not list(killed.glob(".partial-training-*"))
        assert seen == ({0, 1} if overwrites else {1})

    def test_a_killed_process_leaves_no_lock_held(self, base, book, tmp_path):
        options = {"model": str(base), "epochs": 2, "save_every": 3, "device": "cpu"}
        script = f"""if True:
            import os, minibert
            minibert.pretrain(
                {str(book)!r}, {str(tmp_path / "broken")!r}, **{options!r},
                on_epoch=lambda _: os._exit(9),
            )"""
        assert subprocess.run([sys.executable, "-c", script]).returncode == 9
        resumed = pretrain(book, tmp_path / "broken", resume=True, **options)
        assert resumed == pretrain(book, tmp_path / "whole", **options)
        assert weights_gap(tmp_path / "broken", tmp_path / "whole") == 0
        assert sorted(os.listdir(tmp_path / "broken")) == sorted(os.listdir(tmp_path / "whole"))

    def test_a_second_run_is_refused_and_another_writer_is_left_alone(self, train, tmp_path):
        def start_another(epoch):
            with pytest.raises(InputError, match="another run is writing"):
                train("out", overwrite=True)

        with files.staged_file(tmp_path / "out/v.npy") as scratch:
            scratch.write_text("vectors")
            assert len(train("out", epochs=1, on_epoch=start_another)) == 1
        assert (tmp_path / "out/v.npy").read_text() == "vectors"

    def test_a_users_file_is_not_overwritten(self, base, train, tmp_path):
        (tmp_path / "out").mkdir()
        (tmp_path / "out/training.json").write_text('[{"text": "hi", "label": "a"}]')
        with pytest.raises(InputError, match="would overwrite its input"):
            finetune(base, tmp_path / "out/training.json", tmp_path / "out", overwrite=True)
        for options in ({}, {"resume": True}):
            with pytest.raises(InputError, match=r"would replace .*training\.json"):
                train("out", **options)

    def test_renamed_labels_are_refused(self, train, reviews):
        with pytest.raises(KeyboardInterrupt):
            train("out", on_epoch=lambda _: signal.raise_signal(signal.SIGINT))
        reviews.write_text(reviews.read_text().replace("Liked", "Loved"))
        with pytest.raises(InputError, match="another labels"):
            train("out", resume=True)

    def test_deleted_weights_are_trained_again(self, train, tmp_path):
        train("out", epochs=1)
        whole = contents(tmp_path / "out")
        (tmp_path / "out/model.safetensors").unlink()
        train("out", epochs=1, resume=True)
        assert contents(tmp_path / "out") == whole

    def test_numpys_numbers_are_pythons(self, train, tmp_path):
        numbers = {"learning_rate": np.float64(5e-3), "seed": np.int64(0), "epochs": np.int32(3)}
        with pytest.raises(KeyboardInterrupt):
            train("out", **numbers, on_epoch=lambda _: signal.raise_signal(signal.SIGINT))
        state = torch.load(tmp_path / "out/training-state.pt")
        state["identity"]["learning_rate"] = numbers["learning_rate"]  # as format 1 held it
        torch.save(state, tmp_path / "out/training-state.pt")
        assert train("out", **numbers, resume=True) == train("whole")
        with pytest.raises(InputError, match="epochs must be a whole number"):
            train("other", epochs=1.5)

    def test_a_loss_that_is_not_finite_keeps_the_last_good_state(
        self, train, tmp_path, monkeypatch
    ):
        monkeypatch.setattr(
            Recipe, "rate", lambda self, step, steps: math.inf if step == 7 else 1e-3
        )
        with pytest.raises(TrainingError, match="not finite at step 9"):
            train("out")
        state = torch.load(tmp_path / "out/training-state.pt")
        assert len(state["losses"]) == 4
        assert all(x.isfinite().all() for x in state["model"].values())

    def test_a_model_is_not_overwritten_unasked(self, train):
        train("out", epochs=1)
        for options in ({}, {"resume": True}):
            with pytest.raises(InputError, match="already holds a model"):
                train("out", **options)
        assert len(train("out", overwrite=True)) == 3

    @pytest.mark.parametrize("version", [1, 2, 3])
    def test_a_state_of_each_format_still_resumes(self, tmp_path, monkeypatch, version):
        """These files stand for what users have saved, and must never be made again."""
        monkeypatch.chdir(
            shutil.copytree(
                Path(__file__).parents[1] / f"saved/format-{version}", tmp_path / "copy"
            )
        )
        saved = torch.load("run/training-state.pt")
        options = {"eval": "rows.csv", "keep_best": True} if version > 2 else {}
        history = finetune(
            "base", "rows.csv", "run", batch_size=2, epochs=2, device="cpu", resume=True, **options
        )
        assert (history[:1], history[1]["step"]) == (saved["history"], 4)
        assert (
            gap(
                load_file("run/model.safetensors")["classifier.weight"],
                saved["model"]["classifier.weight"],
            )
            < 1e-4
        )


class TestPretrainingExamples:
    def test_15_percent_are_chosen_and_80_10_10_of_those(self):
        tokenizer, rng, fates = minibert.BertTokenizer(PIECES), random.Random(0), []
        ids = tokenizer.encode("the cat sat on mat " * 20)
        for _ in range(500):
            seen, labels = mask_tokens(ids, tokenizer, rng)
            assert labels[0] == labels[-1] == -100
            assert all(
                label == old or (label == -100 and new == old)
                for old, new, label in zip(ids, seen, labels, strict=True)
            )
            fates += [
                "masked" if new == 4 else new == label
                for new, label in zip(seen, labels, strict=True)
                if label >= 0
            ]
        assert len(fates) == 15 * 500
        assert [
            fates.count(fate) / len(fates) for fate in ("masked", True, False)
        ] == pytest.approx([0.8, 0.1, 0.1], abs=0.015)

    def test_whole_words_are_chosen_together(self):
        tokenizer = tiny_tokenizer()
        _, labels = mask_tokens(
            tokenizer.encode("cats " * 20), tokenizer, random.Random(0), whole_words=True
        )
        assert [label >= 0 for label in labels[1:-1:2]] == [label >= 0 for label in labels[2:-1:2]]
        assert sum(label >= 0 for label in labels) == 6

    def test_label_0_means_that_the_second_text_follows(self, tmp_path):
        path = write(
            tmp_path / "a.txt",
            lambda rng, n: "" if n % 3 == 2 else " ".join(chr(97 + n // 3) * 4),
            count=78,
        )
        examples = pretraining_objective(path, tmp_path).examples(0, 0, range(26))
        for window, targets, labels in examples:
            ids = {
                label if label >= 0 else seen
                for seen, label in zip(window.input_ids, labels, strict=True)
            }
            assert len(ids - {2, 3}) == 1 + targets["next_sentence_label"]
        assert 6 < sum(each.targets["next_sentence_label"] for each in examples) < 20

    @given(size=st.integers(2, 300), seed=st.integers())
    def test_an_epoch_visits_every_chunk_once(self, size, seed):
        assert sorted(shuffled(place, size, seed) for place in range(size)) == list(range(size))


def test_pretraining_in_place_keeps_the_pooling(base, book):
    (base / "modules.json").write_text("[]")
    pretrain(book, base, model=base, overwrite=True, device="cpu")
    assert (base / "modules.json").exists()


def test_finetune_first_says_what_it_understood(base, reviews, tmp_path, capsys):
    said = []
    history = finetune(
        base,
        reviews,
        tmp_path / "out",
        epochs=1,
        on_epoch=lambda _: said.append(capsys.readouterr()),
    )
    words = (
        "task classification text text label label rows 160 used, 0 skipped Disliked 80 Liked 80"
    )
    assert (said[0].out, said[0].err.split()[-15:]) == ("", words.split())
    assert {"train_f1_Liked", "train_f1_Disliked"} < history[0].keys()


def test_a_bad_evaluation_row_is_named_before_any_model_loads(reviews, tmp_path):
    (tmp_path / "dev.csv").write_text("text,label\nhi,liked\nhi,Loved\n")
    with pytest.raises(InputError, match=r"dev\.csv, line 3.*Loved"):
        finetune("./missing", reviews, tmp_path / "out", eval=tmp_path / "dev.csv")


if __name__ == "__main__":  # as torchrun starts it
    in_two_processes(*map(Path, sys.argv[1:]))
