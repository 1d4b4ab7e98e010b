"""The mistakes a user can make. Each message names the cause and the remedy."""

import importlib.util


class MinibertError(Exception):
    """The base of every error that minibert raises on purpose."""


class InputError(MinibertError, ValueError):
    """A text, tensor or option that cannot be used as given."""


class FileFormatError(InputError):
    """A data file that cannot be read, or that could be read in more than one way."""


class CheckpointError(MinibertError, OSError):
    """A checkpoint that is missing, damaged, or not the kind that was asked for."""


class TrainingError(MinibertError, RuntimeError):
    """A training run that cannot go on."""


class MissingExtraError(MinibertError, ImportError):
    """A feature whose optional dependency is not installed."""


def first_line(error: Exception, longest: int = 100) -> str:
    """What another library's error says, short enough to quote in a message of one line."""
    return str(error).strip().partition("\n")[0][:longest]


def require_extra(module: str, extra: str) -> None:
    """Raise unless `module`, which the named extra installs, can be imported."""
    if importlib.util.find_spec(module) is None:
        raise MissingExtraError(
            f"this needs {module}: run pip install '.[{extra}]' in the minibert folder"
        )
