"""explain(): one input's whole way through BERT, with the real numbers."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from minibert.analysis.activations import LAYER_SITES
from minibert.analysis.tracing import Trace, trace
from minibert.errors import InputError
from minibert.pretrained import BertPreTrainedModel
from minibert.terminal import printable, table
from minibert.tokenizer import BertTokenizer
from minibert.tokenizer.wordpiece import wordpiece

STEPS = {
    "input": "x",
    "query": "Q = x Wq, split into heads",
    "key": "K = x Wk",
    "value": "V = x Wv",
    "scores": "Q Kᵀ / √D",
    "weights": "softmax of each row",
    "heads": "weights · V",
    "attention_update": "a = the heads, joined, · Wo",
    "middle": "m = LayerNorm(x + a)",
    "gelu": "g = GELU(m W1)",
    "feed_forward_update": "f = g W2",
    "output": "LayerNorm(m + f)",
}
NUMBERS_SHOWN = 4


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
    ids, segments = batch.input_ids[0].tolist(), batch.token_type_ids[0].tolist()

    sections = {
        "Normalise, and split into words": "\n".join(_normalising(tokenizer, texts)),
        "WordPiece: take the longest piece that the vocabulary has, then go on": _matches(
            tokenizer, texts
        ),
        "The model's input": table(
            [
                ("position", "token", "id", "segment"),
                *zip(range(len(ids)), tokens, ids, segments, strict=True),
            ],
            "  ",
        ),
        f"Three embeddings, summed: the first numbers for {shown}": _embeddings(run, focus),
        f"Layer {layer}: shapes, and the first numbers for {shown} in head 0": _layer(
            run, layer, focus
        ),
        f"Where {shown} looks most in layer {layer}": _looks(
            run[f"layers.{layer}.weights"][0, :, focus], tokens
        ),
    }
    if model.get_output_embeddings() is not None:
        for at in masks:
            sections[f"The best guesses for the mask at position {at}, after each layer"] = (
                _guesses(model, tokenizer, run, at)
            )
    return Explanation(
        "\n\n".join(f"{n}. {title}\n{body}" for n, (title, body) in enumerate(sections.items(), 1))
    )


def _words(tokenizer: BertTokenizer, text: str) -> Iterator[tuple[str, bool]]:
    """Each word, and whether it is an added token, which WordPiece never sees."""
    for stretch, _, added_id in tokenizer.splitter().stretches(text):
        words = tokenizer.normalizer.words(stretch) if added_id is None else [stretch]
        yield from ((word, added_id is not None) for word in words)


def _normalising(tokenizer: BertTokenizer, texts: list[str]) -> Iterator[str]:
    for text in texts:
        yield f"  text   {printable(text)}"
        yield f"  words  {printable(' | '.join(word for word, _ in _words(tokenizer, text)))}"


def _matches(tokenizer: BertTokenizer, texts: list[str]) -> str:
    tried: list[str] = []

    class WatchedVocabulary:
        def __contains__(self, piece: object) -> bool:
            is_known = piece in tokenizer.vocabulary.piece_ids
            tried.append(f"{piece} {'✓' if is_known else '✗'}")
            return is_known

    rows = []
    for word, is_added in dict.fromkeys(each for text in texts for each in _words(tokenizer, text)):
        tried.clear()
        pieces = [word] if is_added else wordpiece(word, WatchedVocabulary(), tokenizer.unk_token)
        why = "  ".join(tried) or ("kept whole" if is_added else "too long to try")
        rows.append((word, "→ " + " ".join(pieces), why))
    return table(rows, "  ")


def _numbers(vector: Tensor) -> str:
    return " ".join(f"{number:7.3f}" for number in vector[:NUMBERS_SHOWN].tolist()) + " …"


def _embeddings(run: Trace, focus: int) -> str:
    word, position, segment, output = (
        run[f"embeddings.{name}"][0, focus] for name in ("word", "position", "segment", "output")
    )
    rows = {
        "  word": word,
        "+ position": position,
        "+ segment": segment,
        "= sum": word + position + segment,
        "  LayerNorm": output,
    }
    return table(((name, _numbers(vector)) for name, vector in rows.items()), "  ")


def _layer(run: Trace, layer: int, focus: int) -> str:
    rows = []
    for name, site in LAYER_SITES.items():
        value = run[f"layers.{layer}.{name}"][0]
        shown = value[0, focus] if site.layout == "map" else value[focus].flatten()
        rows.append((name, STEPS[name], list(value.shape), _numbers(shown)))
    return table(rows, "  ")


def _looks(weights: Tensor, tokens: list[str]) -> str:
    shares, places = weights.topk(min(3, len(tokens)), dim=1)
    return table(
        (
            [
                f"head {head}",
                *(
                    f"{share:4.0%} {tokens[at]}"
                    for share, at in zip(shares[head].tolist(), row, strict=True)
                ),
            ]
            for head, row in enumerate(places.tolist())
        ),
        "  ",
    )


def _guesses(model: Any, tokenizer: BertTokenizer, run: Trace, at: int) -> str:
    """The head was trained on the last layer only, so early guesses are a rough reading."""
    rows = []
    for layer in range(model.config.num_hidden_layers):
        logits = model.cls.predictions(run[f"layers.{layer}.output"][0, at])
        scores, ids = logits.softmax(dim=0)[: len(tokenizer)].topk(3)
        guesses = zip(tokenizer.convert_ids_to_tokens(ids), scores.tolist(), strict=True)
        rows.append([f"layer {layer}", *(f"{score:.4f} {token}" for token, score in guesses)])
    return table(rows, "  ")
