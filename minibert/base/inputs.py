"""A model's input tensors: reading the mask, and naming a mistake before it crashes a kernel.

An attention mask is 1 or True where attention is allowed. It has one of these shapes:

    [B, S]                     for each token: is it real, or padding?
    [B, S, S], [B, 1, S, S]    for each pair: may token i look at token j?

As in transformers, a 4-D mask of floats may instead hold 0 for yes and -inf for no.
"""

from inspect import CO_VARARGS
from typing import cast

import torch
from torch import Tensor, nn
from torch.jit import is_tracing  # type: ignore[attr-defined]

from minibert.config import BertConfig
from minibert.errors import InputError

MINUS_INFINITY = -1000  # people write -1e4, -1e9 or the lowest float for it


def pairwise_mask(mask: Tensor | None, hidden: Tensor) -> Tensor:
    """Any mask for `hidden`, [B, S, H], as booleans of shape [B, 1, S, S]."""
    if _is_packed(mask):
        return cast(Tensor, mask)
    batch, length = hidden.shape[:2]
    mask = hidden.new_ones(1, 1, 1, 1, dtype=torch.bool) if mask is None else _allowed(mask)
    if mask.dim() == 2:
        return mask[:, None, :, None] & mask[:, None, None, :]
    return (mask[:, None] if mask.dim() == 3 else mask).expand(batch, -1, length, length)


def real_tokens(mask: Tensor) -> Tensor:
    """Any mask as booleans of shape [B, S]. Padding is what no token may look at."""
    mask = _allowed(mask)
    return mask if mask.dim() == 2 else mask.flatten(1, -2).any(dim=1)


def zero_padding(hidden: Tensor, mask: Tensor) -> Tensor:
    """`hidden`, [B, S, H], with zeros at padding."""
    return hidden if _is_packed(mask) else hidden.masked_fill(~real_tokens(mask)[:, :, None], 0)


def pool(pooler: nn.Module | None, hidden: Tensor, mask: Tensor) -> Tensor | None:
    """A pooler that was written for transformers takes no mask."""
    if pooler is None:
        return None
    code = type(pooler).forward.__code__
    takes_mask = code.co_argcount > 2 or code.co_flags & CO_VARARGS  # a wrapper hands it on
    return pooler(hidden, real_tokens(mask)) if takes_mask else pooler(hidden)


def _is_packed(mask: object) -> bool:
    """After optimize(), the rows have no padding, and `Sentences` stands in place of a mask."""
    return mask is not None and not isinstance(mask, Tensor) and hasattr(mask, "lengths")


def _allowed(mask: Tensor) -> Tensor:
    if mask.dtype == torch.bool:
        return mask
    may_be_additive = mask.dim() == 4 and mask.is_floating_point()
    values = torch.func.debug_unwrap(mask) if _has_values(mask) else None
    if values is not None and not torch.equal(values, values != 0):
        other = values[(values != 0) & (values != 1)].max().item()
        if not (may_be_additive and other <= MINUS_INFINITY and values.max() <= 0):
            raise InputError(
                f"attention_mask holds {other}; write 1 where attention is allowed, and 0 elsewhere"
            )
    return mask == mask.max().clamp(min=0) if may_be_additive else mask != 0


def check_inputs(
    config: BertConfig,
    attention_mask: Tensor | None,
    input_ids: Tensor | None,
    token_type_ids: Tensor | None,
    position_ids: Tensor | None,
    inputs_embeds: Tensor | None,
) -> None:
    if (input_ids is None) == (inputs_embeds is None):
        raise InputError("pass either input_ids or inputs_embeds")
    given, dimensions = (inputs_embeds, 3) if input_ids is None else (input_ids, 2)
    if not isinstance(given, Tensor) or given.dim() != dimensions:
        raise InputError(
            "input_ids must be a [batch, length] tensor, or inputs_embeds [batch, length, hidden]; "
            "call model(**tokenizer(text, return_tensors='pt'))"
        )
    if is_tracing() or torch.compiler.is_exporting():  # comparing sizes would fix them
        return
    batch, length = given.shape[:2]
    if length == 0 or (position_ids is None and length > config.longest_input):
        raise InputError(
            f"the input has {length} tokens, but this model reads 1 to "
            f"{config.longest_input}; use a task class, which reads long text in "
            "windows, or tokenize with truncation=True"
        )
    shared = [(1, length), (length,)]  # one row of these may serve the whole batch
    pairs = [(length, length), (1, length, length), (1, 1, length)]
    for name, values, limit, shapes in [
        ("input_ids", input_ids, config.vocab_size, []),
        ("attention_mask", attention_mask, None, [(b, *x) for b in (batch, 1) for x in pairs]),
        ("token_type_ids", token_type_ids, config.type_vocab_size, shared),
        ("position_ids", position_ids, config.max_position_embeddings, shared),
    ]:
        if values is None:
            continue
        if values.shape not in [(batch, length), *shapes]:
            raise InputError(
                f"{name} has shape {list(values.shape)}, but must be {[batch, length]}"
                + (f" or {[batch, length, length]}" if name == "attention_mask" else "")
            )
        if limit and _has_values(values):
            _check_range(name, values, limit)


def check_words_scored(config: BertConfig, count: int) -> None:
    """The BertModel under a head cannot resize that head, because it doesn't know of it."""
    if not is_tracing() and count != config.vocab_size:
        raise InputError(
            f"the embeddings have {config.vocab_size} tokens, but the head scores {count}; "
            "call resize_token_embeddings on the whole model, not on a part"
        )


def _has_values(tensor: Tensor) -> bool:
    """While a graph is being recorded, a branch on a tensor's values would be frozen into it."""
    is_recording = torch.compiler.is_compiling() or is_tracing()
    return not (is_recording or tensor.is_meta) and tensor.numel() > 0


def _check_range(name: str, values: Tensor, limit: int) -> None:
    # Under vmap, only the unwrapped tensor has values to read.
    least, most = (bound.item() for bound in torch.func.debug_unwrap(values).aminmax())
    if least < 0 or most > limit - 1:
        remedy = "; use the model's own tokenizer, or resize_token_embeddings after add_tokens"
        raise InputError(
            f"{name} holds {least if least < 0 else most}, but this model takes 0 to {limit - 1}"
            + (remedy if name == "input_ids" else "")
        )
