"""The task classes, from text to answer, against the usual way to get that answer."""

from functools import partial

import numpy as np

import minibert
from bench.race import Attempt, Contestant, race
from minibert.base.defaults import CHECKPOINTS

BATCH_SIZES = (8, 32)
# For each task, the part of our result and of the pipeline's that the two should share.
OURS = {
    "Embedder": lambda vectors: vectors.numpy(),
    "FillMask": lambda results: [masks[0][0].token for masks in results],
    "Classifier": lambda results: [each.label for each in results],
    "EntityTagger": lambda results: [[(e.start, e.end, e.label) for e in each] for each in results],
    "NextSentence": lambda results: [each > 0.5 for each in results],
    "QuestionAnswerer": lambda results: [(each.start, each.end) for each in results],
}
PIPELINES = {
    "FillMask": ("fill-mask", {}, lambda guesses: guesses[0]["token_str"]),
    "Classifier": ("text-classification", {}, lambda best: best["label"]),
    "EntityTagger": (
        "ner",
        {"aggregation_strategy": "first"},
        lambda found: [(e["start"], e["end"], e["entity_group"]) for e in found],
    ),
}


def ours(task, precision):
    run = getattr(minibert, task).from_pretrained(
        device="cpu", precision=precision, truncate=task == "Embedder"
    )
    options = {"must_answer": True} if task == "QuestionAnswerer" else {}
    return lambda rows: [Attempt(lambda: run(*zip(*rows, strict=True), **options), OURS[task])]


def sorted_attempts(rows, answer):
    """`answer(rows, batch size)` on rows sorted by length, with its results put back in order."""
    order = sorted(range(len(rows)), key=lambda index: len("".join(rows[index])))

    def restore(results):
        return [result for _, result in sorted(zip(order, results, strict=True))]

    sizes = {min(size, len(rows)) for size in BATCH_SIZES}
    return [Attempt(partial(answer, [rows[i] for i in order], size), restore) for size in sizes]


def pipeline(task):
    import transformers

    kind, options, essence = PIPELINES[task]
    run = transformers.pipeline(kind, CHECKPOINTS[task], device="cpu", **options)

    def answer(rows, size):
        texts = [text for (text,) in rows]
        results = run(texts, batch_size=size)
        return list(map(essence, [results] if task == "FillMask" and len(texts) == 1 else results))

    return partial(sorted_attempts, answer=answer)


def model_loop(task):
    """transformers has no pipeline for these two, so this is the least that a user would write."""
    import torch
    import transformers

    is_qa = task == "QuestionAnswerer"
    kind = (
        transformers.BertForQuestionAnswering
        if is_qa
        else transformers.BertForNextSentencePrediction
    )
    model, tokenizer = (
        each.from_pretrained(CHECKPOINTS[task]) for each in (kind, transformers.BertTokenizer)
    )

    @torch.inference_mode()
    def answer(rows, size):
        results = []
        for at in range(0, len(rows), size):
            batch = tokenizer(
                rows[at : at + size],
                padding=True,
                truncation=True,
                return_offsets_mapping=is_qa,
                return_tensors="pt",
            )
            offsets, out = batch.pop("offset_mapping", None), model(**batch)
            if not is_qa:
                results += (out.logits.argmax(dim=1) == 0).tolist()
                continue
            start, end = (x.masked_fill(batch["token_type_ids"] == 0, -1e4) for x in out[:2])
            for row, sums in zip(
                offsets.tolist(), start[:, :, None] + end[:, None] + 1e3, strict=True
            ):
                first, last = divmod(sums.triu().tril(29).argmax().item(), len(row))
                results.append((row[first][0], row[last][1]))
        return results

    return partial(sorted_attempts, answer=answer)


def sentence_transformers(precision):
    import torch
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(CHECKPOINTS["Embedder"], device="cpu").to(getattr(torch, precision))
    return lambda rows: [
        Attempt(partial(model.encode, [text for (text,) in rows], batch_size=size), np.float32)
        for size in BATCH_SIZES
    ]


def suite(texts, settings):
    def singles(column):
        return [(text,) for text in column]

    sentences = texts.sentences[-128:]
    many = {
        "Embedder": {
            "512 sentences": singles(texts.sentences[-512:]),
            "64 paragraphs": singles(texts.paragraphs[-64:]),
        },
        "FillMask": {
            "128 sentences": singles(text.replace(" ", " [MASK] ", 1) for text in sentences)
        },
        "NextSentence": {"64 pairs": list(zip(sentences[::2], sentences[1::2], strict=True))},
        "Classifier": {"128 sentences": singles(sentences)},
        "EntityTagger": {"128 tweets": singles(texts.tweets[-128:])},
        "QuestionAnswerer": {"24 questions": [each[:2] for each in texts.questions[-24:]]},
    }
    for task, workloads in many.items():
        if task == "Embedder":
            peers = [
                Contestant(
                    f"sentence-transformers {each}",
                    "sentence_transformers",
                    partial(sentence_transformers, each),
                )
                for each in ("float32", "bfloat16")
            ]
        else:
            peers = [
                Contestant(
                    "transformers float32, sorted",
                    "transformers",
                    partial(pipeline if task in PIPELINES else model_loop, task),
                )
            ]
        mine = [
            Contestant(f"**minibert** {each}", "minibert", partial(ours, task, each))
            for each in ("float32", "bfloat16", "int8")
        ]
        race(
            task,
            peers + mine,
            {"one input": next(iter(workloads.values()))[-1:], **workloads},
            settings,
        )
