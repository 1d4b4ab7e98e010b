"""From windows to the padded tensors that a model takes."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from minibert.data.windows import Window

Batch = dict[str, Tensor]


def collate(windows: Sequence[Window], device: torch.device) -> Batch:
    """The model's inputs. The mask hides the padding, so its ids can be zero for any vocabulary."""
    lengths = np.array([len(window.input_ids) for window in windows])
    columns = np.arange(lengths.max())
    mask = columns < lengths[:, None]
    ids = np.zeros(mask.shape, dtype=np.int64)
    ids[mask] = [token_id for window in windows for token_id in window.input_ids]
    second = mask & (columns >= np.array([window.first_length for window in windows])[:, None])
    arrays = {"input_ids": ids, "attention_mask": mask, "token_type_ids": second.astype(np.int64)}
    return {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}


def sorted_batches(lengths: list[int], tokens: int) -> Iterator[list[int]]:
    """Row numbers, longest rows first, in batches of at most `tokens` with their padding."""
    order = iter(sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True))
    for longest in order:
        yield [longest, *islice(order, max(tokens // lengths[longest] - 1, 0))]
