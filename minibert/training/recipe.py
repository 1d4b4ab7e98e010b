"""How to train."""

from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any

from minibert.base.options import check_positive
from minibert.errors import InputError

TRAINING_PRECISIONS = ("float32", "bfloat16")


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The defaults are the BERT paper's for fine-tuning."""

    epochs: int = 3
    learning_rate: float = 2e-5
    batch_size: int = 32  # rows in one optimiser step, over all processes and accumulations
    warmup: float = 0.1  # the share of steps over which the rate rises; then it falls to zero
    weight_decay: float = 0.01
    max_grad_norm: float = 1.0
    max_length: int | None = None  # of a window; None for the task's own
    seed: int = 0
    precision: str = "float32"  # bfloat16 is autocast: the weights stay in float32
    keep_best: bool | str = False  # save the best epoch, not the last: by this metric, if named
    patience: int | None = None  # stop after so many epochs with no new best; implies keep_best
    # The rest trade time for memory and safety.
    accumulate: int = 1  # parts that a batch is run in
    gradient_checkpointing: bool = False
    save_every: int = 500  # steps

    def __post_init__(self) -> None:
        for field in fields(self):  # NumPy's numbers would seed differently, and could not be saved
            value = getattr(self, field.name)
            kind: Any = int if field.default is None else type(field.default)
            if field.name == "keep_best":
                kind = str if isinstance(value, str) else bool
            if kind in (int, float) and not isinstance(value, Integral if kind is int else Real):
                if value is not field.default:
                    number = "a whole number" if kind is int else "a number"
                    raise InputError(f"{field.name} must be {number}, not {value!r}")
            else:
                object.__setattr__(self, field.name, kind(value))
        positive = (
            "epochs",
            "learning_rate",
            "batch_size",
            "max_grad_norm",
            "accumulate",
            "save_every",
            "patience",
        )
        check_positive(**{name: getattr(self, name) for name in positive})
        if not (0 <= self.warmup <= 1 and 0 <= self.weight_decay <= 1):
            raise InputError("warmup and weight_decay must be from 0 to 1")
        if self.precision not in TRAINING_PRECISIONS:
            raise InputError(f"training is in float32 or bfloat16, not {self.precision!r}")

    @property
    def selects(self) -> bool:
        return bool(self.keep_best or self.patience)

    def rate(self, step: int, steps: int) -> float:
        """The learning rate at a step, counting from 0. No step is wasted on a rate of zero."""
        rising = int(self.warmup * steps)
        share = (step + 1) / rising if step < rising else (steps - step) / (steps - rising)
        return self.learning_rate * share


PRETRAINING_DEFAULTS: dict[str, Any] = {"epochs": 1, "learning_rate": 1e-4}
DISTILLING_DEFAULTS: dict[str, Any] = {"warmup": 0.05}
