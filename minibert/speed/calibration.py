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

UNSMOOTHED = ".output.dense"  # in BERT, the two that read no LayerNorm gain nothing from it
MASSIVE = 5000  # ModernBERT reaches 27,000
WIDTH = 48  # tokens in the longest sentence


def random_batch(model: BertPreTrainedModel, mask: Tensor) -> dict[str, Tensor]:
    """Sentences of random tokens, the same at every call, for a [B, S] mask."""
    config, generator = model.config, torch.Generator().manual_seed(0)
    if (size := config.vocab_size) >= 4000:  # real vocabularies have common tokens here
        ids = torch.randint(1000, 4000, mask.shape, generator=generator)
        place = mask.cumsum(dim=1)
        # Without [CLS] and [SEP] to rest its attention on, a model magnifies every rounding.
        ends = config.bos_token_id, config.eos_token_id
        is_stated = all(isinstance(each, int) and 0 <= each < size for each in ends)
        ids[place == 1], ids[place == place[:, -1:]] = ends if is_stated else (101, 102)
    else:
        ids = torch.randint(size, mask.shape, generator=generator)
    return {"input_ids": (ids * mask).to(model.device), "attention_mask": mask.to(model.device)}


def typical_inputs(model: BertPreTrainedModel) -> dict[str, Tensor]:
    """Some input rows, [T, H], for the linear layers, by their paths."""
    width = min(WIDTH, model.config.longest_input)
    lengths = torch.tensor([width // 4, width // 2, width, width]).clamp(min=1)
    batch = random_batch(model, (torch.arange(width) < lengths[:, None]).long())
    real = batch["attention_mask"].bool()
    rows: dict[str, list[Tensor]] = {}  # a shared layer is called several times

    def record(path: str, module: nn.Module, inputs: Any) -> None:
        if inputs and inputs[0].shape[:-1] == real.shape:
            rows.setdefault(path, []).append(inputs[0][real])

    model = private_copy(model)
    for path, module in model.named_modules():
        if isinstance(module, nn.Linear) and not path.endswith(UNSMOOTHED):
            module.register_forward_pre_hook(partial(record, path))
    model.base_model(**batch)
    return {path: torch.cat(parts) for path, parts in rows.items()}


def too_sensitive_for_int8(
    model: BertPreTrainedModel, typical: dict[str, Tensor]
) -> dict[str, int]:
    """The bits that some modules need, by their paths. BERT's all bear 8."""
    paths = {module: path for path, module in model.named_modules()}
    layers, bits, so_far = model.layers_in_order(), dict[str, int](), list[str]()
    for layer in dict.fromkeys(layers):
        so_far += map(paths.__getitem__, layer.modules())
        linears = [x for x in layer.modules() if isinstance(x, nn.Linear) and paths[x] in typical]
        for last in linears[-1:]:
            # A shared layer makes the same error at each turn, mostly at the end of each half.
            if layers.count(layer) > 1:
                bits[paths[last]] = 16
                if parts := getattr(layer, "as_in_bert", None):
                    bits[f"{paths[layer]}.{parts[0]}"] = 16
            # Some layers pick a few tokens for attention to rest on, and give them huge values.
            # A little noise in any earlier layer makes them pick others.
            if nn.functional.linear(typical[paths[last]], last.weight).abs().max() > MASSIVE:
                bits |= dict.fromkeys(so_far, 32)
    return bits
