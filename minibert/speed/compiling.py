"""optimize(compile=True): torch's compiler, Inductor, turns a trace into C++ or Triton.

The number of rows is a symbol in the trace, so one compilation serves every length. This is not
torch.compile, which tests hundreds of assumptions at each call, and takes no prepacked weight.

On a GPU it is unverified.
"""

import threading
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from minibert.errors import InputError, first_line
from minibert.speed.shapes import rounded
from minibert.speed.small import Encode, Shape, SmallBatches

LONGEST_SENTENCE = 128  # tokens. Past this, Python's share is small, and the packed path is faster
TYPICAL_SENTENCE, TYPICAL_ROWS = 20, 16385  # what the kernels are tuned for
OPTIONS: dict[str, dict[str, Any]] = {
    # Even the calls between the kernels are C++. Those kernels are too short to share among cores.
    "cpu": {"cpp_wrapper": True, "cpp.threads": 1},
    "cuda": {"compile_threads": 1},  # or it would leave a pool of processes behind
}
LOCK = threading.Lock()  # Inductor's options are global while it works


class CompilerError(InputError):
    """The machine is at fault, and not the model, so undoing the step would hide it."""


def for_any_size(function: Callable[..., Tensor], dim: int, *examples: Tensor) -> Any:
    """`function`, compiled for any size of this dimension of its first input. The tensors that it
    holds become constants, which share their memory."""
    from torch import _guards, _inductor
    from torch.fx.experimental.proxy_tensor import make_fx

    def with_known_widths(*tensors: Tensor) -> list[Tensor]:
        """Every size starts as a symbol. A kernel that knows its width keeps a row in registers."""
        for tensor, example in zip(tensors, examples, strict=True):
            for symbol, size in zip(tensor.shape, example.shape, strict=True):
                if size != examples[0].shape[dim]:
                    int(symbol)  # reading it makes it a constant
        return [function(*tensors)]

    with LOCK, torch.inference_mode(False), torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Inductor's, about its own code
        tracer = make_fx(with_known_widths, tracing_mode="symbolic", _allow_non_fake_inputs=True)
        trace: Any = tracer(*map(torch.clone, examples))
        inputs = [node.meta["val"] for node in trace.graph.find_nodes(op="placeholder")]
        mode, size = inputs[0].fake_mode, inputs[0].shape[dim]
        assumed = {symbol for guard in mode.shape_env.guards for symbol in guard.expr.free_symbols}
        if isinstance(size, int) or size.node.expr.is_number or size.node.expr in assumed:
            raise ValueError("the code depends on the number of tokens")
        for tensors in (trace._parameters, trace._buffers):  # these would become more inputs
            vars(trace).update({name: tensors.pop(name).detach() for name in list(tensors)})
        # Its cache of whole graphs would write the weights to disk. That of kernels still works.
        options = {"fx_graph_cache": False, **OPTIONS[examples[0].device.type]}
        try:
            with _guards.tracing(_guards.TracingContext(mode)):
                compiled = _inductor.compile(trace, inputs, options)
        except Exception as error:
            raise CompilerError(
                f"compile=True needs a C++ compiler, such as g++, and Python's headers; install "
                f"them, or leave it out ({first_line(error)})"
            ) from error
    return lambda *tensors: compiled(*tensors)[0]


@cache
def _for_any_rows(function: Callable[..., Tensor], settings: Any, layouts: Any, device: Any) -> Any:
    examples = [torch.zeros(shape, dtype=dtype, device=device) for shape, dtype in layouts]
    return for_any_size(lambda *tensors: function(*tensors, *settings), 0, *examples)


def run_compiled(function: Callable[..., Tensor], tensors: list[Tensor], *settings: Any) -> Tensor:
    """`function(*tensors, *settings)`, for tensors of [T, H] and of [H]."""
    layouts = tuple(
        ((TYPICAL_ROWS, *x.shape[1:]) if x.dim() == 2 else x.shape, x.dtype) for x in tensors
    )
    return _for_any_rows(function, settings, layouts, tensors[0].device)(*tensors)


class OneSentence(SmallBatches):
    """On a CPU, a short sentence goes from its ids to its last hidden state in one call."""

    def __init__(self, compiles: bool = False) -> None:
        super().__init__()
        self.compiles = compiles  # not during the search, which makes many copies
        self.compiled: Encode | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return OneSentence, (self.compiles,)

    def shape_for(self, sentences: int, length: int, longest: int) -> Shape | None:
        is_short = sentences == 1 and length <= min(longest, LONGEST_SENTENCE)
        return (1, min(rounded(length), longest)) if is_short else None

    def run(self, encode: Encode, inputs: Tensor) -> Tensor:
        if self.compiles and self.compiled is None:
            self.compiled = for_any_size(encode, 2, inputs.new_zeros(3, 1, TYPICAL_SENTENCE))
        return (self.compiled or encode)(inputs)
