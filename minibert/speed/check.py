"""Comparing a candidate with the plain model, on made-up inputs.

It notices an edit that does not suit packed rows, and a kernel that is wrong on this hardware.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from minibert.base.ours import is_ours
from minibert.base.pretrained import BertPreTrainedModel
from minibert.errors import first_line
from minibert.heads import BertForMultipleChoice
from minibert.model import BertLayer, BertModel
from minibert.speed.calibration import random_batch
from minibert.speed.compiling import CompilerError
from minibert.speed.graphs import RECORD_AT, Graphs
from minibert.speed.heads import READ_THE_CHOSEN, reading
from minibert.speed.packed import as_padding_mask, reads_distances
from minibert.speed.tree import private_copy

# Padding on the right, on the left and inside; two rows of one length; and a full row.
RAGGED = ["11111110000", "00001111111", "10110000000", "11111111111"]
LONGEST_ROW = 1024  # tokens, or as many as the model reads
# The largest root mean square difference, relative to the plain model's values. The first is for
# rounding. The others need only catch a broken kernel: the structure is checked in float32.
TOLERANCE = {torch.float32: 2e-5, torch.float16: 0.02, torch.bfloat16: 0.05, torch.int8: 0.2}
GRADIENT_TOLERANCE = 3e-3
TF32_TOLERANCE = 0.01  # for a user who has let the GPU round float32 to 10 bits

Results = dict[str, Tensor]


class Probe(NamedTuple):
    name: str
    call: Callable[[Any], Any]  # runs a model
    # To save time, run only one layer of each kind. The others hand on their input.
    is_shallow: bool = True
    training: bool = False


class Check:
    def __init__(self, model: BertPreTrainedModel, training: bool, small: bool) -> None:
        """Run the plain model. This raises if its BertModel cannot be called in the usual way."""
        self.training, self.device = training, model.device
        self.repeated_layers = _repeated_layers(model.base_model)
        bert, config = model.base_model, model.config
        limit = config.longest_input
        rows = [row for row in RAGGED if "0" not in row.strip("0") or not reads_distances(bert)]
        mask = torch.tensor([list(map(int, row[:limit])) for row in rows])
        ragged = random_batch(model, mask)
        long = random_batch(model, torch.ones(1, min(limit, LONGEST_ROW), dtype=torch.long))
        if type(bert) is BertModel:  # a subclass may not take these calls
            ragged["token_type_ids"] = ragged["input_ids"] % config.type_vocab_size
            del long["attention_mask"]
        chosen = ((mask.cumsum(dim=1) % 3 == 1) & mask.bool()).to(self.device)

        self.expected: dict[Probe, Results] = {}
        self._add(model, Probe("ragged rows", partial(_run_bert, ragged), is_shallow=False))
        self._add(model, Probe("a long row", partial(_run_bert, long)))
        self.in_any_precision = list(self.expected)
        self._add(model, Probe("some positions", partial(_run_bert_at, ragged, chosen)))
        if small:  # these reach the code for small batches, with every input and with the fewest
            row = {name: x[1:2] for name, x in ragged.items()}
            ids = {"input_ids": ragged["input_ids"][-1:]}
            self._add(model, Probe("one sentence", partial(_run_bert, row)))
            self._add(model, Probe("one sentence of ids", partial(_run_bert, ids)))
        self.covers_head = False
        if model is not bert:
            if isinstance(model, BertForMultipleChoice):
                ragged = {name: x[None] for name, x in ragged.items()}
            extras = (
                [{}, {"predict_at": chosen}]
                if is_ours(type(model)) and isinstance(model, READ_THE_CHOSEN)
                else [{}]
            )
            try:
                for extra in extras:
                    self._add(model, Probe("the head", partial(_run_head, ragged | extra)))
                self.covers_head = True
            except Exception:  # a user's own head may take other arguments
                pass

    def problem(self, candidate: BertPreTrainedModel, dtype: torch.dtype) -> str | None:
        """How a candidate that computes in `dtype` differs from the plain model, if it does."""
        allowed = TOLERANCE[dtype]
        if self.device.type == "cuda" and torch.backends.cuda.matmul.fp32_precision == "tf32":
            allowed = max(allowed, TF32_TOLERANCE)
        probes = self.expected if dtype == torch.float32 else self.in_any_precision
        # The first call takes the packed path, and a later one a CUDA graph.
        records = isinstance(getattr(candidate.base_model, "small_batches", None), Graphs)
        for probe, calls in product(probes, (1, RECORD_AT) if records else (1,)):
            try:
                found = self._results(candidate, probe, calls)
                for what, error in _errors(found, self.expected[probe], dtype != torch.float32):
                    is_gradient = what.startswith("gradient")
                    if not error <= max(allowed, GRADIENT_TOLERANCE * is_gradient):  # or is NaN
                        return f"it changed the {what} on {probe.name} by {error:.1e}"
            except CompilerError:
                raise
            except Exception as error:  # edited code and broken kernels can raise anything
                return f"on {probe.name} it raised {describe(error)}"
        return None

    def _add(self, model: BertPreTrainedModel, probe: Probe) -> None:
        for training in sorted({False, self.training}):
            probe = probe._replace(training=training)
            try:
                self.expected[probe] = self._results(model, probe)
            except Exception:  # an edited encoder may treat each of its layers differently
                probe = probe._replace(is_shallow=False)
                self.expected[probe] = self._results(model, probe)

    def _results(self, model: BertPreTrainedModel, probe: Probe, calls: int = 1) -> Results:
        model = private_copy(model, as_float32) if self.training else private_copy(model)
        model.train(probe.training).requires_grad_(probe.training)
        for module in model.modules():
            if isinstance(module, nn.Dropout):  # on packed rows it would drop other values
                module.p = 0.0
        for path in self.repeated_layers if probe.is_shallow else []:
            model.base_model.get_submodule(path).forward = _hand_on
        gpus = [] if self.device.type == "cpu" else [self.device]
        with (
            torch.random.fork_rng(gpus, device_type=self.device.type),
            torch.set_grad_enabled(probe.training),
        ):
            for _ in range(calls):
                outputs = list(_tensors(probe.call(model)))
            results = {f"output {number}": x.detach() for number, x in enumerate(outputs)}
            if probe.training:
                results |= _gradients(model, outputs)
                # Packed, an edit that draws a number for each sentence draws one for each token.
                draws = torch.rand(4, device="cpu"), torch.rand(4, device=self.device).cpu()
                results["random numbers"] = torch.cat(draws)
        return results


def compile_problem(bert: Any, dtype: torch.dtype) -> str | None:
    """Compile a finished model's `OneSentence`. The search has checked it before compiling."""
    lengths = [min(each, bert.config.longest_input) for each in (3, 70)]
    batches = [random_batch(bert, torch.ones(1, each, dtype=torch.long)) for each in lengths]

    def results() -> Results:
        outputs = _tensors([bert(**batch) for batch in batches])
        return {f"output {number}": x for number, x in enumerate(outputs)}

    expected, bert.small_batches.compiles = results(), True
    try:
        for _, difference in _errors(results(), expected, dtype != torch.float32):
            if not difference <= TOLERANCE[dtype]:
                return f"it changed the output by {difference:.1e}"
    except CompilerError:
        raise
    except Exception as error:  # edited code may not be traceable
        return f"it raised {describe(error)}"
    return None


def as_float32(x: Tensor) -> Tensor:
    return x.float() if x.is_floating_point() else x


def describe(error: Exception) -> str:
    return f"{type(error).__name__}: {first_line(error)}"


def _run_bert(batch: dict[str, Tensor], model: BertPreTrainedModel) -> Any:
    return model.base_model(**batch)


def _run_bert_at(batch: dict[str, Tensor], chosen: Tensor, model: BertPreTrainedModel) -> Any:
    with reading(chosen):
        hidden = next(_tensors(model.base_model(**batch)))
    return hidden[chosen] if hidden.shape[:2] == chosen.shape else hidden


def _run_head(batch: dict[str, Tensor], model: BertPreTrainedModel) -> Any:
    return model(**batch)


def _repeated_layers(model: nn.Module) -> list[str]:
    """The stock layers that differ from a later one in nothing but their parameters' values."""

    def settings(module: nn.Module) -> tuple[Any, ...]:
        own = {name: x for name, x in vars(module).items() if not name.startswith("_")}
        simple = (int, float, str, tuple, type(None))
        values = [x if isinstance(x, simple) else id(x) for x in (own | module._buffers).values()]
        return type(module), list(own), values

    kinds = {
        path: [settings(each) for each in module.modules()]
        for path, module in model.named_modules()
        if isinstance(module, BertLayer) and is_ours(type(module))
    }
    last_of_kind = {repr(kind): path for path, kind in kinds.items()}
    return [path for path in kinds if path not in last_of_kind.values()]


def _hand_on(hidden_states: Tensor, attention_mask: Any) -> Tensor:
    if (
        isinstance(attention_mask, Tensor)
        and as_padding_mask(attention_mask, hidden_states) is None
    ):
        raise ValueError("a layer with a mask of its own must be run")
    return hidden_states


def _tensors(output: Any) -> Iterator[Tensor]:
    if isinstance(output, Tensor) and output.is_floating_point():
        yield output
    elif isinstance(output, Mapping | tuple | list):
        for part in output if isinstance(output, tuple | list) else output.values():
            yield from _tensors(part)


def _gradients(model: nn.Module, outputs: list[Tensor]) -> Results:
    """Each parameter's gradient. A matrix's is multiplied by a vector, to keep it small."""

    def weights(like: Tensor) -> Tensor:
        return torch.randn(like.shape, generator=torch.Generator().manual_seed(0)).to(like)

    outputs = [x for x in outputs if x.requires_grad]
    parameters = dict(model.named_parameters())
    gradients = torch.autograd.grad(
        outputs, list(parameters.values()), list(map(weights, outputs)), materialize_grads=True
    )
    return {
        f"gradient of {name}": x.to_dense() @ weights(x[0]) if x.dim() == 2 else x
        for name, x in zip(parameters, gradients, strict=True)
    }


def _errors(found: Results, expected: Results, rounds: bool) -> Iterator[tuple[str, float]]:
    """Each difference, relative to the size of what was expected."""

    def size(x: Tensor) -> float:
        return x.cpu().double().square().mean().sqrt().item() if x.numel() else 0.0

    # Some gradients, such as that of the keys' bias, are zero but for rounding.
    largest = max(
        (size(x) for name, x in expected.items() if name.startswith("gradient")), default=0
    )
    for name, x in expected.items():
        floor = 1e-3 * largest + 1e-30 if name.startswith("gradient") else 1.0
        what = "output" if name.startswith("output") else name
        difference = found[name] - x
        if rounds and x.dim() == 3 and difference.isfinite().all():
            # In ModernBERT any rounding changes a rare token completely, so leave those out.
            tokens = difference.flatten(0, 1)
            difference = tokens[tokens.norm(dim=1).argsort()[: len(tokens) - len(tokens) // 20]]
        yield what, size(difference) / max(size(x), floor)
