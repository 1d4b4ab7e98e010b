"""Optimiser steps of bert-base on SST-2. Every run takes new batches, as training does."""

import importlib
import itertools
import tempfile
from functools import partial
from statistics import fmean

import numpy as np

import minibert
from bench.race import Attempt, Contestant, race
from minibert.base.defaults import BERT

BATCH, STEPS = 32, 8


def stepper(batches, step):
    ahead = itertools.cycle(batches)
    return [Attempt(lambda: [step(next(ahead)) for _ in range(STEPS)], lambda _: None)]


def in_batches(rows, size=BATCH):
    return [rows[at : at + size] for at in range(0, len(rows), size)]


def our_loop(precision):
    """The steps that `finetune` takes."""
    import torch

    from minibert.data.windows import Windower
    from minibert.training import loop
    from minibert.training.distributed import ProcessGroup
    from minibert.training.objective import Example, InMemory

    class Unscored(InMemory):
        def evaluate(self, model):
            return {}

    tokenizer = minibert.BertTokenizer.from_pretrained(BERT)
    model = minibert.BertForSequenceClassification.from_pretrained(BERT, num_labels=2)
    recipe, group = minibert.Recipe(precision=precision), ProcessGroup(torch.device("cpu"))
    optimizer = loop.make_optimizer(model, recipe)
    twin = loop.training_twin(model, group)

    def step(batch):
        loop.backward(twin, Unscored([]), batch, recipe, group)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)

    def example(text, label):
        return Example(
            Windower(tokenizer, 512).row(tokenizer.splitter().ids(text)), {"labels": label}
        )

    return lambda rows: stepper(in_batches([example(*row) for row in rows]), step)


def usual_loop(library, precision, grouped=False):
    """A loop as a user writes it, with either library."""
    import torch

    library = importlib.import_module(library)
    tokenizer = library.BertTokenizer.from_pretrained(BERT)
    model = library.BertForSequenceClassification.from_pretrained(BERT, num_labels=2).train()
    if library is minibert:
        model = minibert.optimize(model, training=True)
    optimizer = torch.optim.AdamW(model.parameters(), 2e-5, fused=True)

    def step(batch):
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bfloat16"):
            loss = model(**batch).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()

    def collate(rows):
        texts, labels = map(list, zip(*rows, strict=True))
        return {
            **tokenizer(texts, padding=True, return_tensors="pt"),
            "labels": torch.tensor(labels),
        }

    def attempts(rows):
        if not grouped:
            return stepper(list(map(collate, in_batches(rows))), step)
        # Sorted over all the rows, then dealt out so that each run gets short and long batches.
        batches = in_batches(sorted(rows, key=lambda row: len(tokenizer.encode(row[0]))))
        runs = len(batches) // STEPS
        return stepper(
            [collate(batch) for run in range(runs) for batch in batches[run::runs]], step
        )

    return attempts


def trainer(library, precision, twin=False):
    """transformers' Trainer with its defaults, on a model and a tokenizer of either library."""
    import transformers

    library = importlib.import_module(library)
    tokenizer = library.BertTokenizer.from_pretrained(BERT)
    model = library.BertForSequenceClassification.from_pretrained(BERT, num_labels=2)
    arguments = transformers.TrainingArguments(
        tempfile.gettempdir(),  # nothing is written
        num_train_epochs=1,
        per_device_train_batch_size=BATCH,
        bf16=precision == "bfloat16",
        use_cpu=True,
        save_strategy="no",
        disable_tqdm=True,
    )
    model = minibert.optimize(model, training=True) if twin else model
    runner = transformers.Trainer(model, arguments, processing_class=tokenizer)
    runner.remove_callback(transformers.PrinterCallback)

    def attempts(rows):
        rows = [{**tokenizer(text), "label": label} for text, label in rows]
        ahead = itertools.cycle(in_batches(rows, BATCH * STEPS))

        def take_new_rows():
            runner.train_dataset = next(ahead)

        return [Attempt(runner.train, lambda _: None, take_new_rows)]

    return attempts


def random_step(model, precision):
    """A function that takes one training step on a batch, with made-up labels."""
    import torch

    optimizer = torch.optim.AdamW(model.parameters(), 2e-5, fused=True)

    def step(batch):
        with torch.autocast(model.device.type, torch.bfloat16, enabled=precision == "bfloat16"):
            loss = model(**batch, labels=batch["input_ids"][:, 0] % 2).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()  # which waits for a GPU

    return step


def random_bert_base(library, twin, device):
    from bench.checks import new_batch

    library = importlib.import_module(library)
    model = library.BertForSequenceClassification(library.BertConfig()).to(device)
    step = random_step(minibert.optimize(model, training=True) if twin else model, "bfloat16")
    return lambda lengths: stepper([new_batch(each, device) for each in lengths], step)


def random_suite(settings):
    contestants = [
        Contestant(name, library, partial(random_bert_base, library, twin, settings.device))
        for name, library, twin in [
            ("transformers, shuffled", "transformers", False),
            ("**minibert** plain", "minibert", False),
            ("**minibert** twin", "minibert", True),
        ]
    ]
    # With the long tail of real texts, so that each batch has a shape of its own.
    spread = np.random.default_rng(0).lognormal(0, 0.45, (500, BATCH))
    workloads = {
        f"{STEPS} steps of {BATCH} rows of about {n} tokens": (spread * n).clip(2, 512).astype(int)
        for n in ((24,) if settings.device == "cpu" else (24, 200))
    }
    title = "bert-base, random weights: training in bfloat16"
    race(title, contestants, workloads, settings, summarise=fmean)


def suite(texts, settings):
    for precision in ("float32", "bfloat16"):
        theirs, ours = (
            partial(usual_loop, each, precision) for each in ("transformers", "minibert")
        )
        contestants = [
            Contestant(f"transformers {precision}, shuffled", "transformers", theirs),
            Contestant(
                f"transformers {precision}, grouped by length",
                "transformers",
                partial(theirs, True),
            ),
            Contestant(f"**minibert** {precision}, the twin in the same loop", "minibert", ours),
            Contestant(
                f"**minibert** {precision}, `finetune`", "minibert", partial(our_loop, precision)
            ),
        ]
        workloads = {
            f"{STEPS} steps of {BATCH} rows": texts.labelled(BATCH * STEPS * (settings.rounds + 1))
        }
        race(f"Training in {precision}", contestants, workloads, settings, summarise=fmean)
        trainers = [
            Contestant(f"Trainer, {name}", "accelerate", partial(trainer, library, precision, twin))
            for name, library, twin in [
                ("transformers", "transformers", False),
                ("**minibert**", "minibert", False),
                ("**minibert** twin", "minibert", True),
            ]
        ]
        race(f"Trainer in {precision}", trainers, workloads, settings, summarise=fmean)
