"""What every task class shares: loading, checking texts, and cutting them into windows."""

import unicodedata
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch

from minibert.base import hub, layout
from minibert.base.defaults import CHECKPOINTS
from minibert.base.files import PathLike
from minibert.base.options import LONGEST_TEXT, check_precision, choose_device
from minibert.base.pretrained import BertPreTrainedModel
from minibert.config import BertConfig
from minibert.data.windows import Window, Windower
from minibert.errors import CheckpointError, InputError
from minibert.family.auto import AutoConfig, load_as
from minibert.heads import BertWithHead
from minibert.model import BertModel
from minibert.speed.search import optimizations_of, optimize
from minibert.tasks.runner import Runner
from minibert.tokenizer import AutoTokenizer, Tokenizer
from minibert.tokenizer.splitter import Offset

Texts = str | Iterable[str]
Array = np.ndarray[Any, Any]
# Given the files that are needed and a subfolder of the checkpoint, the folder that holds them.
Locate = Callable[[list[str], str], Path]
SomeTask = TypeVar("SomeTask", bound="Task")


class Task:
    model_class: ClassVar[type[BertPreTrainedModel]]
    takes_own_head = False  # a class of the user's will do, if it is called as model_class is
    window_length: int | None = None  # by default; None for all that the model can read

    def __init__(
        self,
        model: BertPreTrainedModel,
        tokenizer: Tokenizer,
        *,
        precision: str | None = None,
        truncate: bool = False,
        max_length: int | None = None,
    ) -> None:
        """Run `model` itself, with its later changes, or given a `precision` an optimised copy.

        `max_length` is the length of a window.
        """
        if not (isinstance(model, self.model_class) or (self.takes_own_head and _is_own(model))):
            raise InputError(
                f"{type(self).__name__} needs a {self.model_class.__name__}, not a "
                f"{type(model).__name__}; if that holds one, pass the one inside it"
            )
        check_vocabulary_fits(model, tokenizer)
        check_max_length(max_length, model)
        self.tokenizer, self.config = tokenizer, model.config
        self.truncate, self.max_length = truncate, max_length
        already = optimizations_of(model)
        if precision is not None and not (already and already.precision == precision):
            model = optimize(model, precision)
        self.runner = Runner(model)

    @classmethod
    def from_pretrained(
        cls: type[SomeTask],
        name: PathLike | None = None,
        *,
        device: str | torch.device | None = None,
        precision: str = "float32",
        tokenizer: Tokenizer | None = None,  # in place of the checkpoint's
        **options: Any,
    ) -> SomeTask:
        """Load from a Hub name or a folder. Options are the Hub's or the constructor's."""
        device = choose_device(device)
        check_precision(precision, device)
        name = CHECKPOINTS[cls.__name__] if name is None else name
        hub_options = hub.take_hub_options(options)
        root = hub.locate(name, ["config.json"], **hub_options)
        locate = partial(locate_within, name, dict(hub_options))
        hub_options["subfolder"] = _within(hub_options, layout.model_subfolder(root))
        config = AutoConfig.from_pretrained(name, **hub_options)
        options = cls._saved_options(config, locate) | options
        if tokenizer is None:
            tokenizer = AutoTokenizer.from_pretrained(name, **hub_options)
        model = load_as(cls.model_class, name, config=config, **hub_options).to(device)
        task = cls(model, tokenizer, **options)
        task.runner.optimize(precision)
        return task

    @classmethod
    def _saved_options(cls, config: BertConfig, locate: Locate) -> dict[str, Any]:
        """The constructor's options that a checkpoint's files decide."""
        return {}

    def save_options(self, folder: Path) -> None:
        """Write those files, into a folder that has the model already."""

    @property
    def plain_model(self) -> BertPreTrainedModel:
        """The model from before any optimisation, if the task still holds it."""
        return self.runner.model

    @property
    def model(self) -> BertPreTrainedModel:
        return self.runner.settled_model()

    def windower(self, truncate: bool | None = None) -> Windower:
        limit = min(self.config.longest_input, self.tokenizer.model_max_length)
        truncate = self.truncate if truncate is None else truncate
        return Windower(
            self.tokenizer,
            self.max_length or min(limit, self._default_length(truncate) or limit),
            truncate,
        )

    def _default_length(self, truncate: bool) -> int | None:
        return self.window_length

    def _ids(self, text: str) -> list[int]:
        return self.tokenizer.splitter().ids(text)


def _is_own(model: object) -> bool:
    is_stock = isinstance(model, BertModel | BertWithHead)
    return isinstance(model, BertPreTrainedModel) and not is_stock


def _within(hub_options: dict[str, Any], inner: str) -> str:
    return "/".join(filter(None, [hub_options.get("subfolder"), inner]))


def locate_within(name: PathLike, options: dict[str, Any], needs: list[str], inner: str) -> Path:
    return hub.locate(name, needs, **options | {"subfolder": _within(options, inner)})


def check_vocabulary_fits(model: BertPreTrainedModel, tokenizer: Tokenizer) -> None:
    if len(tokenizer) > model.config.vocab_size:
        raise CheckpointError(
            f"the tokenizer has {len(tokenizer)} tokens, but the model has embeddings for "
            f"{model.config.vocab_size}; use the model's own tokenizer or resize_token_embeddings"
        )


def check_max_length(max_length: int | None, model: BertPreTrainedModel) -> None:
    limit = model.config.longest_input
    if max_length is not None and not 5 <= max_length <= limit:
        raise InputError(f"max_length is {max_length}, but must be from 5 to {limit}")


def as_columns(*arguments: Texts) -> tuple[list[list[str]], bool]:
    """Each argument as a list of texts, all of one length, and whether all were single texts.

    A single text beside a list is repeated, so one question can go with many contexts.
    """
    for value in arguments:
        if isinstance(value, Mapping) or getattr(value, "ndim", 1) > 1:  # it would yield its keys
            raise InputError(f"pass a text or a list of texts, not a {type(value).__name__}")
    columns = [
        [value]
        if isinstance(value, str | bytes) or not isinstance(value, Iterable)
        else list(value)
        for value in arguments
    ]
    for column in columns:
        for text in column:
            if not isinstance(text, str):
                raise InputError(f"each text must be a string, but got {text!r:.60}")
            if len(text) > LONGEST_TEXT:
                raise InputError(f"a text has over {LONGEST_TEXT:,} characters; split it")
    singles = [isinstance(value, str) for value in arguments]
    sizes = {len(column) for column, single in zip(columns, singles, strict=True) if not single}
    if len(sizes) > 1:
        raise InputError(f"the lists of texts must be equally long, but have {sorted(sizes)}")
    size = max(sizes, default=1)
    return [
        c * size if single else c for c, single in zip(columns, singles, strict=True)
    ], not sizes


def average(windows: list[Window], values: list[Array]) -> Array:
    """The mean over a text's windows, each counted by the tokens that it owns."""
    if len(values) == 1:
        return values[0]
    weights = np.array([window.weight for window in windows], dtype=np.float32)
    return weights / weights.sum() @ np.stack(values)


def locate(text: str, offsets: list[Offset], first: int, last: int) -> Offset:
    """Where tokens `first` to `last` stand, with any closing accent that the tokenizer stripped."""
    start, end = offsets[first][0], offsets[last][1]
    while end < len(text) and unicodedata.category(text[end]) == "Mn":
        end += 1
    spanned = text[start:end]  # a piece of BPE may hold spaces
    start += len(spanned) - len(spanned.lstrip())
    return start, start + len(spanned.strip())
