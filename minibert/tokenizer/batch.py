"""What the tokenizer returns: columns of rows, padded to one length where asked."""

from collections.abc import Callable
from typing import Any, NamedTuple

from minibert.errors import InputError
from minibert.tokenizer.rows import check_side


class TokenFacts(NamedTuple):
    """For each position of one row. Special tokens and padding have no word and no sequence."""

    tokens: list[str]
    word_ids: list[int | None]
    sequence_ids: list[int | None]


class BatchEncoding(dict[str, Any]):
    """A dict of model inputs, for `model(**batch)`, that can also say what each token is."""

    def __init__(
        self,
        columns: dict[str, Any],
        describe: Callable[[int], TokenFacts] | None = None,
        rows: int = 0,
    ) -> None:
        super().__init__(columns)
        self._describe = describe  # most callers never ask, so the facts are found on demand
        self._rows = rows

    def tokens(self, batch_index: int = 0) -> list[str]:
        return self._facts(batch_index).tokens

    def word_ids(self, batch_index: int = 0) -> list[int | None]:
        """Which word of its text each token is part of."""
        return self._facts(batch_index).word_ids

    def sequence_ids(self, batch_index: int = 0) -> list[int | None]:
        """Which text of the pair each token came from."""
        return self._facts(batch_index).sequence_ids

    def to(self, device: Any, *, non_blocking: bool = False) -> "BatchEncoding":
        """Move the tensors to a device, in place."""
        for name, column in self.items():
            if not hasattr(column, "to"):
                raise InputError("only tensors can be moved; pass return_tensors='pt'")
            self[name] = column.to(device, non_blocking=non_blocking)
        return self

    def _facts(self, batch_index: int) -> TokenFacts:
        if self._describe is None:
            raise InputError("a batch made by pad() knows only ids; ask the tokenizer's own result")
        return self._describe(batch_index)

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __reduce__(self) -> tuple[Any, ...]:
        # A data loader's worker sends the facts themselves, not the tokenizer that finds them.
        facts = [self._facts(row) for row in range(self._rows)]
        return BatchEncoding, (dict(self), facts.__getitem__ if facts else None, self._rows)


def pad_row(row: list[Any], width: int, filler: Any, side: str) -> list[Any]:
    padding = [filler] * (width - len(row))
    return padding + row if side == "left" else row + padding


def pad_columns(columns: dict[str, list[Any]], width: int, pad_id: int, side: str) -> None:
    """Pad, in place, the columns that have a value for each token."""
    check_side(padding_side=side)
    fillers = {
        "input_ids": pad_id,
        "token_type_ids": 0,
        "attention_mask": 0,
        "special_tokens_mask": 1,
        "offset_mapping": (0, 0),
    }
    for name in fillers.keys() & columns.keys():
        columns[name] = [pad_row(row, width, fillers[name], side) for row in columns[name]]


def to_tensors(columns: dict[str, list[Any]], kind: str) -> dict[str, Any]:
    """Turn lists into NumPy arrays ("np") or torch tensors ("pt")."""
    if kind not in ("np", "pt"):
        raise InputError(f"return_tensors must be 'pt' or 'np', not {kind!r}")
    import numpy as np

    arrays = {}
    for name, rows in columns.items():
        lengths = {len(row) for row in rows if isinstance(row, list)}
        if len(lengths) > 1:
            raise InputError(
                f"{name} has rows of {min(lengths)} to {max(lengths)} values, which make no "
                "tensor; pass padding=True, and truncation=True if rows exceed max_length"
            )
        array = np.array(rows) if rows else np.zeros((0, 0))
        arrays[name] = array if array.size else array.astype(np.int64)
    if kind == "np":
        return arrays
    import torch

    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    return {name: t.float() if t.is_floating_point() else t for name, t in tensors.items()}
