"""Checking a model's input tensors, so that a mistake is named instead of crashing a kernel."""

import torch
from torch import Tensor

from minibert.config import BertConfig
from minibert.errors import InputError


def real_tokens(
    config: BertConfig,
    input_ids: Tensor | None,
    inputs_embeds: Tensor | None,
    attention_mask: Tensor | None,
    token_type_ids: Tensor | None,
    position_ids: Tensor | None,
) -> Tensor:
    """Check the inputs, and return the [B, S] mask that is True at real tokens."""
    if (input_ids is None) == (inputs_embeds is None):
        raise InputError("pass either input_ids or inputs_embeds")
    given, dimensions = (inputs_embeds, 3) if input_ids is None else (input_ids, 2)
    if not isinstance(given, Tensor) or given.dim() != dimensions:
        raise InputError(
            "input_ids must be a [batch, length] tensor, or inputs_embeds [batch, length, hidden]; "
            "call model(**tokenizer(text, return_tensors='pt'))"
        )
    batch, length = given.shape[:2]
    if length == 0 or (position_ids is None and length > config.max_position_embeddings):
        raise InputError(
            f"the input has {length} tokens, but this model reads 1 to "
            f"{config.max_position_embeddings}; use a task class, which reads long text in "
            "windows, or tokenize with truncation=True"
        )
    shared = [(1, length), (length,)]  # one row of these may serve the whole batch
    for name, values, limit, shapes in [
        ("input_ids", input_ids, config.vocab_size, []),
        ("attention_mask", attention_mask, 2, []),
        ("token_type_ids", token_type_ids, config.type_vocab_size, shared),
        ("position_ids", position_ids, config.max_position_embeddings, shared),
    ]:
        if values is None:
            continue
        if values.shape not in [(batch, length), *shapes]:
            raise InputError(
                f"{name} has shape {list(values.shape)}, but must be {[batch, length]}"
            )
        if batch and not torch.compiler.is_compiling():
            _check_range(name, values, limit)
    if attention_mask is None:
        return torch.ones(batch, length, dtype=torch.bool, device=given.device)
    return attention_mask.bool()


def _check_range(name: str, values: Tensor, limit: int) -> None:
    least, most = (bound.item() for bound in values.aminmax())
    if least < 0 or most > limit - 1:
        remedy = "; use the model's own tokenizer, or resize_token_embeddings after add_tokens"
        raise InputError(
            f"{name} holds {least if least < 0 else most}, but this model takes 0 to {limit - 1}"
            + (remedy if name == "input_ids" else "")
        )
