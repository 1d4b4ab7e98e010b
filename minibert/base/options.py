"""Choices that are checked before any slow work, so this file loads torch only when it must."""

from typing import TYPE_CHECKING

from minibert.errors import InputError, first_line

if TYPE_CHECKING:
    import torch

PRECISIONS = ("float32", "bfloat16", "int8", "float16")
LONGEST_TEXT = 20_000_000  # characters in one text: about ten thousand pages


def check_precision(precision: str, device: "torch.device") -> None:
    if precision not in PRECISIONS:
        raise InputError(f"precision must be one of {', '.join(PRECISIONS)}, not {precision!r}")
    if precision == "float16" and device.type == "cpu":
        raise InputError("float16 needs a GPU; on a CPU use bfloat16 or int8")


def choose_device(name: "str | torch.device | None") -> "torch.device":
    """The named device if it works. With no name, a CUDA GPU if one works."""
    import torch

    def failure(device: "str | torch.device") -> str | None:
        try:  # a sum, because a build with no kernels for this card can still fill its memory
            (torch.ones(1, device=device) + 1).item()
        except (RuntimeError, AssertionError, ImportError) as error:  # it depends on the backend
            return first_line(error)
        return None

    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() and not failure("cuda") else "cpu")
    if reason := failure(name):
        others = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
        others += ["mps"] * torch.mps.is_available()
        usable = ["cpu", *(each for each in others if not failure(each))]
        raise InputError(
            f"there is no device {name} that this torch can use ({reason}); "
            f"use {' or '.join(usable)}"
        )
    return torch.device(name)


def check_positive(**numbers: float | None) -> None:
    for name, number in numbers.items():
        if number is not None and not 0 < number < float("inf"):
            raise InputError(f"{name} must be above 0, not {number}")


def check_has_mask(text: str, mask_token: str = "[MASK]") -> None:
    if mask_token not in text:
        raise InputError(
            f"there is no {mask_token} in {text[:60]!r}; write {mask_token}, in capitals, "
            "where the missing word goes"
        )


def check_question(question: str) -> None:
    if not question.strip():
        raise InputError("the question is empty; write one")
