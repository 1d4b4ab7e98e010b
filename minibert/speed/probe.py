"""What a model's layers typically see, which tells how to round with the least harm.

The mean and the size of each channel are properties of the weights far more than of the text. So
sentences of random tokens find them as well as real ones, and the user supplies no data.
"""

from typing import Any

import torch
from torch import Tensor, nn

from minibert.model import BertModel


def typical_inputs(model: BertModel) -> dict[nn.Module, Tensor]:
    """Some input rows, [T, H], for the linear layers that read a LayerNorm."""
    config = model.config
    width = min(48, config.max_position_embeddings)
    lengths = torch.tensor([width // 4, width // 2, width, width]).clamp(min=1)
    generator = torch.Generator().manual_seed(0)
    if config.vocab_size >= 4000:  # Google's vocabularies have common tokens here, and these ids
        ids = torch.randint(1000, 4000, (len(lengths), width), generator=generator)
        ids[:, 0], ids[range(len(lengths)), lengths - 1] = 101, 102  # [CLS], [SEP]
    else:
        ids = torch.randint(config.vocab_size, (len(lengths), width), generator=generator)
    mask = torch.arange(width) < lengths[:, None]

    rows = {}

    def record(module: nn.Module, inputs: Any) -> None:
        rows[module] = inputs[0]

    names = ("attention.self.query", "intermediate.dense")
    readers = [layer.get_submodule(name) for layer in model.encoder.layer for name in names]
    hooks = [reader.register_forward_pre_hook(record) for reader in readers]
    model(ids.to(model.device), mask.to(model.device))
    for hook in hooks:
        hook.remove()
    return rows
