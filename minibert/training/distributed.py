"""Several processes, as torchrun starts them. Alone, a process is a group of one."""

import importlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
from torch import Tensor, distributed, nn


@dataclass(frozen=True)
class ProcessGroup:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        """Only the main process writes and reports."""
        return self.rank == 0

    def add_up(self, tensors: Iterable[Tensor]) -> None:
        """Replace each tensor by its sum over the group."""
        if self.size > 1:
            for work in [distributed.all_reduce(each, async_op=True) for each in tensors]:
                work.wait()

    def copy_from_main(self, model: nn.Module) -> None:
        if self.size > 1:
            for tensor in model.state_dict().values():
                distributed.broadcast(tensor, 0)

    def sum(self, *numbers: float) -> list[float]:
        """Each number, summed over the group. No process returns before all have called."""
        if self.size == 1:
            return list(numbers)
        totals = torch.tensor(numbers, dtype=torch.float64, device=self.device)
        distributed.all_reduce(totals)
        return totals.tolist()


@contextmanager
def join_process_group(device: torch.device) -> Iterator[ProcessGroup]:
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield ProcessGroup(device)
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    starts_it = not distributed.is_initialized()
    if starts_it:
        # An optimiser imports this, and its default arguments keep any group that exists by then.
        # That group's threads would outlive it, and now and then abort the process as it exits.
        importlib.import_module("torch.distributed.nn.functional")
        # The others wait for as long as the main process takes to evaluate.
        backend = "nccl" if device.type == "cuda" else "gloo"
        distributed.init_process_group(backend, timeout=timedelta(hours=6))
    try:
        yield ProcessGroup(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        if starts_it:
            distributed.destroy_process_group()
