"""CUDA graphs. On a small batch a GPU spends its time waiting for Python to launch kernels; a
graph records the launches once, for one shape, and replays them as one.
"""

import threading
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from minibert.speed.shapes import rounded
from minibert.speed.small import Encode, Shape, SmallBatches

RECORD_AT = 3  # recording costs a few calls' time, so a shape must recur to earn it
# A graph has one input and one output buffer, and a process can record only one at a time.
LOCK = threading.Lock()


def can_record(device: torch.device) -> bool:
    return device.type == "cuda"


class Graphs(SmallBatches):
    def __init__(self, device: torch.device, most_tokens: int) -> None:
        super().__init__()
        self.device, self.most_tokens = device, most_tokens
        self.seen: Counter[Shape] = Counter()
        self.replays: dict[Shape, Encode] = {}
        self.recorder: Recorder | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Graphs, (self.device, self.most_tokens)

    def shape_for(self, sentences: int, length: int, longest: int) -> Shape | None:
        shape = rounded(sentences, 2, 1), min(rounded(length, 2, 16), longest)
        if length > longest or shape[0] * shape[1] > self.most_tokens:
            return None
        self.seen[shape] += 1
        return shape if self.seen[shape] >= RECORD_AT else None

    def run(self, encode: Encode, inputs: Tensor) -> Tensor:
        shape = inputs.shape[1], inputs.shape[2]
        with LOCK:
            if shape not in self.replays:
                self.recorder = self.recorder or Recorder(self.device, self.most_tokens)
                self.replays[shape] = self.recorder.record(encode, inputs)
            return self.replays[shape](inputs)


class Recorder:
    """Its graphs never run at once, so they share one pool of memory and one output buffer."""

    def __init__(self, device: torch.device, most_tokens: int) -> None:
        self.device, self.most_tokens = device, most_tokens
        self.stream, self.pool = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()
        self.last_replay = torch.cuda.Event()
        self.output: Tensor | None = None

    # Buffers made in inference mode could be written only in it.
    @torch.inference_mode(False)
    @torch.no_grad()
    def record(self, encode: Encode, example: Tensor) -> Callable[[Tensor], Tensor]:
        graph, buffer = torch.cuda.CUDAGraph(), example.to(self.device)
        self.stream.wait_stream(torch.cuda.current_stream(self.device))
        with torch.cuda.stream(self.stream):
            # Libraries allocate their workspaces on first use, which can't be recorded.
            first = encode(buffer)
            if self.output is None:
                self.output = first.new_empty(self.most_tokens * first.shape[2])
            output = self.output[: first.numel()].view(first.shape)
            with torch.cuda.graph(graph, self.pool, self.stream, "thread_local"):
                output.copy_(encode(buffer))

        def replay(inputs: Tensor) -> Tensor:
            stream = torch.cuda.current_stream(self.device)
            self.last_replay.wait(stream)  # it may have been on another stream
            buffer.copy_(inputs, non_blocking=True)
            graph.replay()
            result = output.clone()
            self.last_replay.record(stream)
            return result

        return replay
