"""The model that a call starts from: a checkpoint's name, a model object, or a task."""

import copy
import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

import minibert
from minibert.base import hub, layout
from minibert.base.files import PathLike
from minibert.base.options import choose_device
from minibert.base.pretrained import BertPreTrainedModel
from minibert.errors import CheckpointError, InputError
from minibert.family.auto import AutoConfig
from minibert.speed.search import optimizations_of
from minibert.tasks.embedder import Embedder
from minibert.tasks.pooling import Pooling
from minibert.tasks.runner import Runner
from minibert.tasks.task import SomeTask, Task, locate_within
from minibert.tokenizer import AutoTokenizer, Tokenizer
from minibert.training.run import ADAPTER_FOLDER

Given = PathLike | nn.Module | Task

HEADS = {"ForTokenClassification": "ner", "ForQuestionAnswering": "qa"}
PROBLEMS = {"multi_label_classification": "multi-label", "regression": "regression"}


def is_name(given: object) -> bool:
    return isinstance(given, str | os.PathLike)


@dataclass(frozen=True)
class Start:
    model: BertPreTrainedModel
    tokenizer: Tokenizer
    given: Given  # what the caller passed
    task: Task | None = None  # it holds the options that are no part of the model

    @classmethod
    def of_object(cls, given: Any, tokenizer: Tokenizer | None) -> "Start":
        task = given if isinstance(given, Task) else None
        if task is not None and tokenizer is None:
            tokenizer = task.tokenizer
        model = _inner_model(given)
        if not isinstance(tokenizer, Tokenizer):
            raise InputError(
                f"a model object needs its tokenizer, from minibert; this is {_kind(tokenizer)}"
            )
        return cls(model, copy.copy(tokenizer), given, task)

    @classmethod
    def of_task(cls, kind: type[Task], given: Any, tokenizer: Tokenizer | None) -> "Start":
        """A model that has the head for this `kind` of task already."""
        if not is_name(given):
            return cls.of_object(given, tokenizer).with_task(kind)
        task = kind.from_pretrained(given, device="cpu", tokenizer=tokenizer)
        return cls(task.plain_model, copy.copy(task.tokenizer), given, task).with_task(kind)

    def with_task(self, kind: type[Task]) -> "Start":
        if isinstance(self.task, kind):
            task = running(self.task, Runner(self.model))
            task.tokenizer = self.tokenizer
        elif kind is Embedder:
            model: Any = self.model
            task = Embedder(model, self.tokenizer, pooling=_pooling_beside(model))
        else:
            task = kind(self.model, self.tokenizer)
        return replace(self, task=task)

    @property
    def is_object(self) -> bool:
        return not is_name(self.given)

    @property
    def origin(self) -> str:
        """What a resumed run is known by. The saved state holds all of an object's weights."""
        if not self.is_object:
            return str(self.given)
        shapes = [(name, *x.shape, x.requires_grad) for name, x in self.model.named_parameters()]
        digest = hashlib.sha256(repr(shapes).encode()).hexdigest()[:12]
        return f"{type(self.model).__name__} {digest}"

    def device(self, chosen: str | torch.device | None) -> torch.device:
        """An object stays where it is, unless another device is named."""
        return self.model.device if chosen is None and self.is_object else choose_device(chosen)

    def check_is_plain(self) -> None:
        if optimizations_of(self.model):
            raise InputError("this model is optimised; pass its name, or the one it was made from")

    def prepare_to_train(self) -> None:
        self.check_is_plain()
        if isinstance(self.given, Task):  # its fast copy would share only some of the new weights
            self.given.runner = Runner(self.model)
        if not any(parameter.requires_grad for parameter in self.model.parameters()):
            raise InputError("every parameter of the model is frozen; leave some to train")
        folder, size = self.model.loaded_from, self.model.config.vocab_size
        if folder and size != len(self.tokenizer):  # resizing shows that a change is meant
            with suppress(CheckpointError):  # the folder may have no tokenizer
                own = AutoTokenizer.from_pretrained(folder)
                if own.vocabulary.pieces != self.tokenizer.vocabulary.pieces:
                    raise InputError(
                        "the tokenizer's ids are not those that the model learnt; use the model's "
                        "own, or pretrain from random weights with config="
                    )

    def describe_frozen(self) -> str:
        model = self.model
        trained, every = model.num_parameters(only_trainable=True), model.num_parameters()
        head = set(model.parameters()) - set(model.base_model.parameters())
        note = "; the head is frozen" * (bool(head) and not any(x.requires_grad for x in head))
        return f"{trained:,} of {every:,} parameters are trained{note}" * (trained < every)

    def merged(self) -> BertPreTrainedModel:
        """The model, or if peft wraps it, a copy with the adapters added into its weights."""
        wrapper: Any = self.given
        return copy.deepcopy(wrapper).merge_and_unload() if _has_adapters(wrapper) else self.model

    def save(self, folder: Path) -> None:
        """An ordinary checkpoint, and any adapters apart as well."""
        wrapper: Any = self.given
        if _has_adapters(wrapper):
            wrapper.save_pretrained(folder / ADAPTER_FOLDER)
        self.merged().save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)
        if self.task is not None:
            self.task.save_options(folder)


def running(task: SomeTask, runner: Runner) -> SomeTask:
    """The same task, with its options, on another runner."""
    other = copy.copy(task)
    other.runner, other.config = runner, runner.model.config
    return other


def trained_for(given: Any) -> str:
    """Which of finetune's tasks a model does."""
    if is_name(given):
        root = hub.locate(given, ["config.json", "modules.json"])
        config = AutoConfig.from_pretrained(given, subfolder=layout.model_subfolder(root))
        classes, name = config.architectures or [], str(given)
        pools = "Pooling" in dict(layout.read_modules(root))
    else:
        model = _inner_model(given)
        config, name = model.config, f"this {type(model).__name__}"
        classes = [each.__name__ for each in type(model).__mro__]
        pools = isinstance(given, Embedder) or _pooling_beside(model) is not None
        pools &= model.base_model is model
    if pools:
        return "embedding"
    for each in classes:
        if each.endswith("ForSequenceClassification"):
            usual = "regression" if config.num_labels == 1 else "classification"
            return PROBLEMS.get(config.problem_type or "", usual)
        if task := HEADS.get(each[each.rfind("For") :]):
            return task
    if classes and not hasattr(minibert, classes[0]):
        raise InputError(
            f"{name} is of the class {classes[0]}, whose task minibert does not know; name it with "
            "--task. A folder then runs as the stock class, and an object as itself"
        )
    raise InputError(
        f"{name} has no head for classes, entities or answers, and no pooling; fine-tune it first, "
        "or add --task embedding to take the mean of its token vectors"
    )


def _kind(value: object) -> str:
    library = type(value).__module__.partition(".")[0]
    return "None" if value is None else f"a {type(value).__name__} of {library}"


def _has_adapters(given: object) -> bool:
    return hasattr(given, "get_base_model") and hasattr(given, "merge_and_unload")


def _inner_model(given: Any) -> BertPreTrainedModel:
    model: Any = given.plain_model if isinstance(given, Task) else given
    if _has_adapters(model):
        model = model.get_base_model()  # LoRA's layers are inside it
    if not isinstance(model, BertPreTrainedModel):
        raise InputError(
            f"the model is {_kind(given)}; pass a checkpoint's name, a minibert model, "
            "or one with LoRA adapters from peft"
        )
    return model


def _pooling_beside(model: BertPreTrainedModel) -> Pooling | None:
    """That of the checkpoint which a model object was loaded from, if it has any."""
    folder = model.loaded_from
    if folder is None or not folder.exists():
        return None
    name = folder if (folder / "modules.json").exists() else model.name_or_path or folder
    locate = partial(locate_within, name, {})
    has_pooling = "Pooling" in dict(layout.read_modules(locate(["modules.json"], "")))
    return Pooling.read(locate) if has_pooling else None
