"""explain(): one input's whole way through BERT, with the real numbers."""

from collections.abc import Iterable, Sequence
from itertools import count
from typing import Any

import torch
from torch import Tensor

from minibert.analysis.activations import LAYER_SITES
from minibert.analysis.tracing import Trace, trace
from minibert.base.pretrained import BertPreTrainedModel
from minibert.base.terminal import printable, table
from minibert.errors import InputError
from minibert.tokenizer import Tokenizer

STEPS = {
    "input": "x",
    "query": "Q = x Wq, split into heads",
    "key": "K = x Wk",
    "value": "V = x Wv",
    "scores": "Q Kᵀ / √D, in head 0",
    "weights": "softmax of each row",
    "heads": "weights · V",
    "attention_update": "a = the heads, joined, · Wo",
    "middle": "m = LayerNorm(x + a)",
    "gelu": "g = GELU(m W1)",
    "feed_forward_update": "f = g W2",
    "output": "LayerNorm(m + f)",
}
NUMBERS_SHOWN = 4

Rows = Iterable[Sequence[object]]


class Explanation(str):
    """Text that a notebook or a prompt shows as it is, without quotes and escapes."""

    def __repr__(self) -> str:
        return str(self)


@torch.no_grad()
def explain(
    model: BertPreTrainedModel,
    tokenizer: Tokenizer,
    text: str,
    pair: str | None = None,
    *,
    layer: int = 0,
) -> Explanation:
    """Follow a text through the model. With a masked-word head, also its guess after each layer."""
    depth = model.config.num_hidden_layers
    if not 0 <= layer < depth:
        raise InputError(f"layer must be from 0 to {depth - 1}, not {layer}")
    text, pair = map(tokenizer.with_own_mask, (text, pair))
    batch = tokenizer(text, pair, return_tensors="pt").to(model.device)
    run = trace(model.base_model, batch, "embeddings.*", f"layers.{layer}.*", "layers.*.output")
    tokens = batch.tokens()
    masks = [at for at, token in enumerate(tokens) if token == tokenizer.mask_token]
    focus = masks[0] if masks else 1  # the token whose numbers are shown
    shown = printable(tokens[focus])
    texts = [text] if pair is None else [text, pair]
    ids = batch.input_ids[0].tolist()
    segments = batch.get("token_type_ids", batch.input_ids * 0)[0].tolist()
    inputs = [("position", "token", "id", "segment"), *zip(count(), tokens, ids, segments)]
    weights = run[f"layers.{layer}.weights"][0, :, focus]  # [N, S]

    formulas = STEPS | getattr(model.layers_in_order()[layer], "formulas", {})

    sections: dict[str, Rows] = {
        "Normalise, and split into words": _normalising(tokenizer, texts),
        tokenizer.splitter().method: _matches(tokenizer, texts),
        "The model's input": inputs,
        f"The embeddings, summed: the first numbers for {shown}": _embeddings(run, focus),
        f"Layer {layer}: shapes, and the first numbers for {shown}": _layer(
            run, layer, focus, formulas
        ),
        f"Where {shown} looks most in layer {layer}": _looks(weights, tokens),
    }
    for at in masks if model.get_output_embeddings() is not None else []:
        title = f"The best guesses for the mask at position {at}, after each layer"
        sections[title] = _guesses(model, tokenizer, run, at)
    numbered = enumerate(sections.items(), start=1)
    return Explanation(
        "\n\n".join(f"{n}. {head}\n{table(rows, '  ')}" for n, (head, rows) in numbered)
    )


def _normalising(tokenizer: Tokenizer, texts: list[str]) -> Rows:
    for text in texts:
        yield "text", text
        yield "words", " | ".join(word for word, _ in tokenizer.splitter().words(text))


def _matches(tokenizer: Tokenizer, texts: list[str]) -> Rows:
    splitter = tokenizer.splitter()
    for word, is_added in dict.fromkeys(each for text in texts for each in splitter.words(text)):
        pieces, why = ([word], "kept whole") if is_added else splitter.explain(word)
        yield word, "→ " + " ".join(pieces), why


def _numbers(vector: Tensor) -> str:
    return " ".join(f"{number:7.3f}" for number in vector[:NUMBERS_SHOWN].tolist()) + " …"


def _embeddings(run: Trace, focus: int) -> Rows:
    total = torch.zeros(())
    for sign, name in ((" ", "word"), ("+", "segment"), ("+", "position")):
        if f"embeddings.{name}" in run:
            vector = run[f"embeddings.{name}"][0, focus]
            total = total + vector
            yield f"{sign} {name}", _numbers(vector)
    yield "= sum", _numbers(total)
    yield "  LayerNorm", _numbers(run["embeddings.output"][0, focus])


def _layer(run: Trace, layer: int, focus: int, formulas: dict[str, str]) -> Rows:
    for name, site in LAYER_SITES.items():
        value = run[f"layers.{layer}.{name}"][0]
        shown = value[0, focus] if site.layout == "map" else value[focus].flatten()
        yield name, formulas[name], list(value.shape), _numbers(shown)


def _looks(weights: Tensor, tokens: list[str]) -> Rows:
    for head, row in enumerate(weights.tolist()):
        best = sorted(zip(row, tokens, strict=True), reverse=True)[:3]
        yield f"head {head}", *(f"{share:4.0%} {token}" for share, token in best)


def _guesses(model: Any, tokenizer: Tokenizer, run: Trace, at: int) -> Rows:
    """The head was trained on the last layer only, so early guesses are a rough reading."""
    score = getattr(model, "logits_for", None) or model.cls.predictions
    normalize = getattr(model.base_model, "final_norm", torch.clone)  # if the layers end in none
    for layer in range(model.config.num_hidden_layers):
        logits = score(normalize(run[f"layers.{layer}.output"][0, at]))
        scores, ids = logits.softmax(dim=0)[: len(tokenizer)].topk(3)
        guesses = zip(map(tokenizer.piece_text, ids.tolist()), scores.tolist(), strict=True)
        yield f"layer {layer}", *(f"{score:.4f} {token}" for token, score in guesses)
