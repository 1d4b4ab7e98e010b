"""A vector for each word of a text, and the vocabulary's nearest tokens to a vector."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, overload

import torch
from torch import Tensor
from torch.nn import functional

from minibert.base.options import check_positive
from minibert.base.pretrained import BertPreTrainedModel
from minibert.data.batches import Batch
from minibert.data.windows import Windower
from minibert.errors import InputError
from minibert.tasks.fill_mask import Candidate
from minibert.tasks.runner import Runner
from minibert.tasks.task import Texts, as_columns, locate
from minibert.tokenizer import Tokenizer


@dataclass(frozen=True)
class WordVectors:
    words: list[str]  # as they stand in the text; a punctuation mark is a word
    offsets: list[tuple[int, int]]
    vectors: Tensor  # [words, H], float32 on the CPU


@overload
def word_vectors(
    model: BertPreTrainedModel,
    tokenizer: Tokenizer,
    text: str,
    layers: int | Sequence[int] = -1,
) -> WordVectors: ...
@overload
def word_vectors(
    model: BertPreTrainedModel,
    tokenizer: Tokenizer,
    text: Iterable[str],
    layers: int | Sequence[int] = -1,
) -> list[WordVectors]: ...
def word_vectors(
    model: BertPreTrainedModel,
    tokenizer: Tokenizer,
    text: Texts,
    layers: int | Sequence[int] = -1,
) -> WordVectors | list[WordVectors]:
    """WordVectors for a text, or a list of them. A word's vector is the mean of its pieces'.

    `layers` indexes the hidden states: 0 is the embeddings and -1 the last. Several are averaged.
    """
    chosen, depth = (
        [layers] if isinstance(layers, int) else list(layers),
        model.config.num_hidden_layers,
    )
    if not chosen or not all(-depth - 1 <= layer <= depth for layer in chosen):
        raise InputError(f"layers run from 0, the embeddings, to {depth}; but got {layers}")
    (texts,), is_single = as_columns(text)
    splitter = tokenizer.splitter()
    tokenized = list(map(splitter.ids_and_offsets, texts))
    windower = Windower(tokenizer, model.config.longest_input)
    groups = [windower.single(ids) for ids, _ in tokenized]

    def read(bert: Any, batch: Batch, _: list[int]) -> Tensor:
        states = bert(**batch | {"output_hidden_states": True}).hidden_states
        return torch.stack([states[layer] for layer in chosen]).float().mean(dim=0).cpu()

    results = []
    outputs = Runner(model.base_model).run(groups, read)
    for each, (ids, offsets), windows, rows in zip(texts, tokenized, groups, outputs, strict=True):
        pieces = torch.cat([row[w.positions(w.own)] for w, row in zip(windows, rows, strict=True)])
        words = splitter.word_slices(ids)
        spans = [locate(each, offsets, word.start, word.stop - 1) for word in words]
        vectors = torch.stack([pieces[word].mean(dim=0) for word in words]) if words else pieces
        results.append(WordVectors([each[start:end] for start, end in spans], spans, vectors))
    return results[0] if is_single else results


@torch.no_grad()
def nearest_tokens(
    model: BertPreTrainedModel, tokenizer: Tokenizer, query: str | Tensor, top_k: int = 5
) -> list[Candidate]:
    """The tokens whose word embeddings have the highest cosine to a word's, or to a vector."""
    check_positive(top_k=top_k)
    table = model.get_input_embeddings().weight[: len(tokenizer)]
    tokens = tokenizer.vocabulary.tokens[: len(table)]
    left_out = tokenizer.all_special_ids + [
        i for i, token in enumerate(tokens) if token.startswith("[unused")
    ]
    if isinstance(query, str):
        ids = tokenizer.splitter().ids(query and " " + query)
        if not ids:
            raise InputError(f"{query!r} has no tokens; give a word")
        left_out += ids if len(ids) == 1 else []  # a token is no neighbour of itself
        query = table[ids].mean(dim=0)
    if query.shape != table.shape[1:]:
        raise InputError(f"the query has shape {list(query.shape)}, but must be {[table.shape[1]]}")
    cosines = functional.cosine_similarity(table, query.to(table)[None])
    cosines[left_out] = -torch.inf
    scores, best = cosines.topk(min(top_k, len(table) - len(set(left_out))))
    return list(map(Candidate, map(tokenizer.piece_text, best.tolist()), scores.tolist()))
