"""What low precision costs on many checkpoints. Nothing here is timed."""

import importlib.util

import numpy as np

import minibert
from bench.race import new_worker, print_table
from minibert.base.defaults import CHECKPOINTS

OTHERS = ["intfloat/e5-small-v2", "google-bert/bert-base-multilingual-cased"]
BATCH = 8


def cosines(name, texts, with_peer):
    """For each model, the mean over all tokens, and the mean within the worst text."""
    import torch

    torch.set_grad_enabled(False)
    exact = minibert.BertModel.from_pretrained(name)
    models = [minibert.optimize(exact, precision) for precision in ("bfloat16", "int8")]
    if with_peer:
        import transformers

        models.append(transformers.BertModel.from_pretrained(name, dtype=torch.bfloat16))
    tokenizer, texts = minibert.BertTokenizer.from_pretrained(name), sorted(texts, key=len)
    found = [[] for _ in models]  # model, text, token
    for at in range(0, len(texts), BATCH):
        batch = tokenizer(
            texts[at : at + BATCH], padding=True, truncation=True, return_tensors="pt"
        )
        expected, lengths = exact(**batch)[0], batch["attention_mask"].sum(dim=1)
        for model, rows in zip(models, found, strict=True):
            cosine = torch.cosine_similarity(model(**batch)[0].float(), expected, dim=2).numpy()
            rows += [row[:length] for row, length in zip(cosine, lengths, strict=True)]
    return [f"{np.concatenate(rows).mean():.5f} ({min(map(np.mean, rows)):.4f})" for rows in found]


def suite(texts, settings):
    sample = texts.sentences[-128:] + texts.paragraphs[::4]
    with_peer = bool(importlib.util.find_spec("transformers"))
    with new_worker() as worker:
        rows = [
            [name, *worker.submit(cosines, name, sample, with_peer).result()]
            for name in dict.fromkeys([*CHECKPOINTS.values(), *OTHERS])
        ]
    header = ["", "**minibert** bfloat16", "**minibert** int8"]
    title = "Mean token cosine on 128 sentences and 60 paragraphs (and on the worst text)"
    print_table(title, header + ["transformers bfloat16"] * with_peer, rows)
