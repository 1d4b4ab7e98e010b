"""Layers whose weights will never change, and so can be laid out for speed."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch.nn import functional

from minibert.errors import InputError
from minibert.speed import onednn
from minibert.speed.compiling import run_compiled
from minibert.speed.replacement import Replacement
from minibert.speed.shapes import is_traced, on_a_rung

MKL_FROM = 256  # rows. With only AVX2, oneDNN is the faster on few, and MKL by a tenth on many


def linear_from(weight: Tensor, bias: Tensor) -> nn.Linear:
    linear = nn.Linear(weight.shape[1], weight.shape[0], device="meta")
    linear.weight, linear.bias = nn.Parameter(weight, False), nn.Parameter(bias, False)
    return linear


class LinearGelu(Replacement, nn.Linear):
    """Both steps as one module, which can then be frozen as one kernel."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.gelu(super().forward(input))


class Frozen(nn.Module):
    """Refuses whatever would reach only a part of an optimised model's weights."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device = device

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "Frozen":
        """`.to()`, `.half()` and the like all come here."""
        here = torch.zeros(0, dtype=torch.float32, device=self.device)
        if (fn(here).device, fn(here).dtype) != (here.device, here.dtype):
            raise InputError("an optimised model cannot be moved or cast; do so before optimize()")
        return self

    def _save_to_state_dict(self, *args: Any) -> NoReturn:
        raise InputError(
            "an optimised model has fused and frozen its weights, so they cannot be saved or "
            "loaded; use the model that it was made from"
        )

    def _load_from_state_dict(self, *args: Any) -> NoReturn:
        self._save_to_state_dict()


class FrozenWeight:
    """A copy of a matrix, in oneDNN's layout if that suits this processor."""

    def __init__(self, weight: Tensor, dtype: torch.dtype) -> None:
        self.dtype = dtype
        self.is_prepacked = onednn.takes(weight.device, dtype)
        if self.is_prepacked and dtype == torch.int8:  # it may have been rounded on another machine
            self.is_prepacked = not onednn.may_saturate(weight)
        is_float32 = dtype == torch.float32
        needs_both = self.is_prepacked and is_float32 and not onednn.beats_mkl(weight.device)
        self.for_mkl = weight.to(dtype, copy=True) if needs_both else None
        if self.is_prepacked:
            self.tensor = onednn.prepack(weight.to(dtype))
        else:  # with no kernel for int8, the whole numbers are multiplied as floats
            self.tensor = weight.to(torch.float32 if dtype == torch.int8 else dtype, copy=True)

    def linear(self, x: Tensor, bias: Tensor | None = None, gelu: bool = False) -> Tensor:
        """x Wᵀ + b in a floating-point `dtype`, whatever x is in."""
        if x.dtype != self.dtype:
            x = x.to(self.dtype)
        weight = self.tensor
        if self.for_mkl is not None and not is_traced(x) and x.shape[:-1].numel() >= MKL_FROM:
            weight = self.for_mkl
        elif self.is_prepacked:
            return onednn.linear(x, weight, bias, gelu)
        if gelu and x.is_cuda and x.element_size() == 2 and x.dim() == 2 and bias is not None:
            # cuBLAS applies tanh's GELU in the same pass. It is within 0.0005 of the exact one.
            return torch._addmm_activation(bias, x, weight.T, use_gelu=True)
        y = functional.linear(x, weight, bias)
        return torch.ops.aten.gelu_(y) if gelu else y

    def __reduce__(self) -> tuple[Any, ...]:
        """oneDNN's layout cannot be pickled, and may not suit the machine that unpickles it."""
        weight = onednn.unpack(self.tensor) if self.is_prepacked else self.tensor
        return FrozenWeight, (weight, self.dtype)


class FrozenLinear(Frozen):
    """Multiplies in `dtype`, whatever its input is, and can apply GELU in the same pass."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        dtype: torch.dtype,
        *,
        gelu: bool = False,
        to_float32: bool = False,  # for a caller that expects what nn.Linear returns
    ) -> None:
        super().__init__(weight.device)
        self.out_features, self.in_features = weight.shape
        self.matrix = FrozenWeight(weight, dtype)
        bias_dtype = torch.float32 if dtype == torch.int8 else dtype
        self.bias = None if bias is None else bias.to(bias_dtype, copy=True)
        self.gelu, self.to_float32 = gelu, to_float32

    def forward(self, input: Tensor) -> Tensor:
        if torch.compiler.is_exporting():
            raise InputError("an optimised copy cannot be exported; use the model it was made from")
        if input.requires_grad and torch.is_grad_enabled():
            return _without_gradient(input, self.forward)
        multiply = self.multiply
        output = on_a_rung(multiply, input) if self.matrix.is_prepacked else multiply(input)
        return output.float() if self.to_float32 else output

    def multiply(self, x: Tensor) -> Tensor:
        return self.matrix.linear(x, self.bias, self.gelu)

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}, {self.matrix.dtype}, gelu={self.gelu}"


class AddAndNorm(Frozen):
    """The end of each half of a layer, without the calls of the dropout and LayerNorm modules.
    On one short sentence they take a twentieth of the time."""

    def __init__(self, dense: nn.Module, norm: nn.LayerNorm) -> None:
        super().__init__(norm.weight.device)
        self.dense, self.eps = dense, norm.eps
        self.scale_and_shift = [x if x is None else x.clone() for x in (norm.weight, norm.bias)]
        self.is_half = self.is_compiled = False

    def use_float16(self) -> "AddAndNorm":
        """Keep the residual stream in float16, which halves what a GPU must read and write."""
        self.scale_and_shift = [x if x is None else x.half() for x in self.scale_and_shift]
        self.is_half = True
        return self

    def use_compiler(self) -> "AddAndNorm":
        """One kernel for both steps, so that a GPU does not write the sum and read it again."""
        self.is_compiled = all(x is not None for x in self.scale_and_shift)
        return self

    def forward(self, hidden_states: Tensor, input_tensor: Tensor) -> Tensor:
        found = self.dense(hidden_states)
        if self.is_half:
            found, input_tensor = found.half(), input_tensor.half()
        scale, shift = self.scale_and_shift
        if self.is_compiled and found.dim() == 2 and not found.requires_grad and found.numel():
            return run_compiled(_add_and_norm, [found, input_tensor, scale, shift], self.eps)
        return _add_and_norm(found, input_tensor, scale, shift, self.eps)


def _add_and_norm(found: Tensor, residual: Tensor, scale: Any, shift: Any, eps: float) -> Tensor:
    return torch.layer_norm(residual + found, found.shape[-1:], scale, shift, eps)


class _NoGradient(torch.autograd.Function):
    """Without it, a gradient would pass along the residual connections alone, and be wrong."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, compute: Callable[[Tensor], Tensor]) -> Tensor:
        return compute(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> NoReturn:
        raise InputError("this model was optimised for inference; use optimize(training=True)")


_without_gradient: Callable[..., Tensor] = _NoGradient.apply
