"""BERT's relatives: the model call, and the tokenizers."""

from functools import partial

import minibert
from bench.models import in_torch
from bench.race import Contestant, race
from bench.tokenizing import callable_tokenizer

CHECKPOINTS = [
    "distilbert/distilbert-base-uncased",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "sentence-transformers/all-mpnet-base-v2",
    "albert/albert-base-v2",
    "answerdotai/ModernBERT-base",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
]


def model_call(name, workloads, settings):
    load = partial(in_torch, name=name, device=settings.device)
    theirs = partial(load, "transformers", precision="float32", batching="sorted")
    contestants = [Contestant("transformers float32, sorted", "transformers", theirs)]
    for precision in ("float32", "bfloat16", "int8"):
        ours = partial(load, "minibert", precision=precision, batching="whole")
        contestants.append(Contestant(f"**minibert** {precision}", "minibert", ours))
    race(name, contestants, workloads, settings)


def models(texts, settings):
    for name in CHECKPOINTS:
        encode = partial(minibert.AutoTokenizer.from_pretrained(name).encode, truncation=True)
        workloads = {
            "one sentence": encode(texts.paragraphs[-1:], max_length=16),
            "64 sentences": encode(texts.sentences[-64:]),
            "12 paragraphs": encode(texts.paragraphs[-12:]),
        }
        model_call(name, workloads, settings)
    name = "answerdotai/ModernBERT-base"
    row = minibert.AutoTokenizer.from_pretrained(name).encode(
        [" ".join(texts.paragraphs)], truncation=True
    )
    model_call(name, {"8,192 tokens": row}, settings._replace(rounds=1))


def tokenizers(texts, settings):
    workloads = {
        "240 paragraphs": texts.paragraphs,
        "a megabyte of English": texts.megabyte(),
        "20,000 phrases": [text for text, _ in texts.labelled(20_000)],
        "16 languages": texts.languages,
    }
    for name in CHECKPOINTS[1:3]:
        call = partial(callable_tokenizer, offsets=False, name=name)
        contestants = [
            Contestant(label, library, partial(call, library, renew=renew))
            for label, library, renew in [
                ("transformers (Rust)", "transformers", False),
                ("**minibert**, new instance", "minibert", True),
                ("**minibert**, text seen before", "minibert", False),
            ]
        ]
        race(f"Tokenizer of {name}: ids", contestants, workloads, settings)
