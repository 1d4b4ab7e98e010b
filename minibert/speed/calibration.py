"""What a model's layers typically see, which tells how to round with the least harm.

The mean and the size of each channel are properties of the weights far more than of the text. So
sentences of random tokens find them as well as real ones, and the user supplies no data.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from minibert.base.pretrained import BertPreTrainedModel
from minibert.speed.tree import private_copy

READ_A_LAYERNORM = (".query", ".key", ".value", ".intermediate.dense")
WIDTH = 48  # tokens in the longest sentence


def random_batch(model: BertPreTrainedModel, mask: Tensor) -> dict[str, Tensor]:
    """Sentences of random tokens, the same at every call, for a [B, S] mask."""
    generator, size = torch.Generator().manual_seed(0), model.config.vocab_size
    if size >= 4000:  # Google's vocabularies have common tokens here, and these ids
        ids = torch.randint(1000, 4000, mask.shape, generator=generator)
        place = mask.cumsum(dim=1)
        ids[place == 1], ids[place == place[:, -1:]] = 101, 102  # [CLS], [SEP]
    else:
        ids = torch.randint(size, mask.shape, generator=generator)
    return {"input_ids": (ids * mask).to(model.device), "attention_mask": mask.to(model.device)}


def typical_inputs(model: BertPreTrainedModel) -> dict[str, Tensor]:
    """Some input rows, [T, H], for the linear layers that read a LayerNorm, by their paths."""
    width = min(WIDTH, model.config.longest_input)
    lengths = torch.tensor([width // 4, width // 2, width, width]).clamp(min=1)
    batch = random_batch(model, (torch.arange(width) < lengths[:, None]).long())
    real = batch["attention_mask"].bool()
    rows = {}

    def record(path: str, module: nn.Module, inputs: Any) -> None:
        if inputs and inputs[0].shape[:-1] == real.shape:
            rows[path] = inputs[0][real]

    model = private_copy(model)
    for path, module in model.named_modules():
        if path.endswith(READ_A_LAYERNORM):
            module.register_forward_pre_hook(partial(record, path))
    model.base_model(**batch)
    return rows
