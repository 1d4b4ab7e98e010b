"""explain(): one input's whole way through BERT, with the real numbers."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import Any

import torch
from torch import Tensor

from minibert.analysis.activations import LAYER_SITES
from minibert.analysis.tracing import Trace, trace
from minibert.base.pretrained import BertPreTrainedModel
from minibert.base.terminal import printable, table
from minibert.errors import InputError
from minibert.tokenizer import BertTokenizer
from minibert.tokenizer.wordpiece import wordpiece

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
    tokenizer: BertTokenizer,
    text: str,
    pair: str | None = None,
    *,
    layer: int = 0,
) -> Explanation:
    """Follow a text through the model. With a masked-word head, also its guess after each layer."""
    depth = model.config.num_hidden_layers
    if not 0 <= layer < depth:
        raise InputError(f"layer must be from 0 to {depth - 1}, not {layer}")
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

    sections: dict[str, Rows] = {
        "Normalise, and split into words": _normalising(tokenizer, texts),
        "WordPiece: take the longest known piece, then go on": _matches(tokenizer, texts),
        "The model's input": inputs,
        f"Three embeddings, summed: the first numbers for {shown}": _embeddings(run, focus),
        f"Layer {layer}: shapes, and the first numbers for {shown}": _layer(run, layer, focus),
        f"Where {shown} looks most in layer {layer}": _looks(weights, tokens),
    }
    for at in masks if model.get_output_embeddings() is not None else []:
        title = f"The best guesses for the mask at position {at}, after each layer"
        sections[title] = _guesses(model, tokenizer, run, at)
    numbered = enumerate(sections.items(), start=1)
    return Explanation(
        "\n\n".join(f"{n}. {head}\n{table(rows, '  ')}" for n, (head, rows) in numbered)
    )


def _words(tokenizer: BertTokenizer, text: str) -> Iterator[tuple[str, bool]]:
    """Each word, and whether it is an added token, which WordPiece never sees."""
    for stretch, _, added_id in tokenizer.splitter().stretches(text):
        words = tokenizer.normalizer.words(stretch) if added_id is None else [stretch]
        yield from ((word, added_id is not None) for word in words)


def _normalising(tokenizer: BertTokenizer, texts: list[str]) -> Rows:
    for text in texts:
        yield "text", text
        yield "words", " | ".join(word for word, _ in _words(tokenizer, text))


def _matches(tokenizer: BertTokenizer, texts: list[str]) -> Rows:
    tried: list[str] = []

    class WatchedVocabulary:
        def __contains__(self, piece: object) -> bool:
            is_known = piece in tokenizer.vocabulary.piece_ids
            tried.append(f"{piece} {'✓' if is_known else '✗'}")
            return is_known

    for word, is_added in dict.fromkeys(each for text in texts for each in _words(tokenizer, text)):
        tried.clear()
        pieces = [word] if is_added else wordpiece(word, WatchedVocabulary(), tokenizer.unk_token)
        why = "  ".join(tried) or ("kept whole" if is_added else "too long to try")
        yield word, "→ " + " ".join(pieces), why


def _numbers(vector: Tensor) -> str:
    return " ".join(f"{number:7.3f}" for number in vector[:NUMBERS_SHOWN].tolist()) + " …"


def _embeddings(run: Trace, focus: int) -> Rows:
    total = torch.zeros(())
    for sign, name in ((" ", "word"), ("+", "segment"), ("+", "position")):
        vector = run[f"embeddings.{name}"][0, focus]
        total = total + vector
        yield f"{sign} {name}", _numbers(vector)
    yield "= sum", _numbers(total)
    yield "  LayerNorm", _numbers(run["embeddings.output"][0, focus])


def _layer(run: Trace, layer: int, focus: int) -> Rows:
    for name, site in LAYER_SITES.items():
        value = run[f"layers.{layer}.{name}"][0]
        shown = value[0, focus] if site.layout == "map" else value[focus].flatten()
        yield name, STEPS[name], list(value.shape), _numbers(shown)


def _looks(weights: Tensor, tokens: list[str]) -> Rows:
    for head, row in enumerate(weights.tolist()):
        best = sorted(zip(row, tokens, strict=True), reverse=True)[:3]
        yield f"head {head}", *(f"{share:4.0%} {token}" for share, token in best)


def _guesses(model: Any, tokenizer: BertTokenizer, run: Trace, at: int) -> Rows:
    """The head was trained on the last layer only, so early guesses are a rough reading."""
    for layer in range(model.config.num_hidden_layers):
        logits = model.cls.predictions(run[f"layers.{layer}.output"][0, at])
        scores, ids = logits.softmax(dim=0)[: len(tokenizer)].topk(3)
        guesses = zip(tokenizer.convert_ids_to_tokens(ids), scores.tolist(), strict=True)
        yield f"layer {layer}", *(f"{score:.4f} {token}" for token, score in guesses)
