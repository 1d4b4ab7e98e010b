"""The configs' base class: labels, fields of one's own, and config.json."""

import copy
import json
import operator
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from minibert.base import hub, layout
from minibert.base.arguments import refuse_unsupported, transformers_arguments
from minibert.base.files import PathLike, staged_file
from minibert.errors import CheckpointError, InputError

Config = TypeVar("Config", bound="PreTrainedConfig")

PROBLEM_TYPES = (None, "single_label_classification", "multi_label_classification", "regression")
LABELS = ("id2label", "label2id", "num_labels")  # each sets the others
MOST_LABELS = 1_000_000
# transformers' settings that we keep but don't act on, with the values that it assumes.
INERT = {
    "bos_token_id": None,
    "eos_token_id": None,
    "finetuning_task": None,
    "gradient_checkpointing": False,
    "is_encoder_decoder": False,
    "use_cache": True,
}
# Each model_type that we run, and how the names of its classes begin.
FAMILIES = {
    "bert": "Bert",
    "distilbert": "DistilBert",
    "roberta": "Roberta",
    "xlm-roberta": "XLMRoberta",
    "mpnet": "MPNet",
    "albert": "Albert",
    "modernbert": "ModernBert",
}
# What a config.json says about the program that wrote it. It is not passed on.
STALE = ("model_type", "torch_dtype", "dtype", "transformers_version", "_name_or_path")


@dataclass(init=False, kw_only=True)
class PreTrainedConfig:
    id2label: dict[int, str] = field(default_factory=lambda: {0: "LABEL_0", 1: "LABEL_1"})
    label2id: dict[str, int] = field(default_factory=lambda: {"LABEL_0": 0, "LABEL_1": 1})
    problem_type: str | None = None
    architectures: list[str] | None = None

    output_attentions: bool = False
    output_hidden_states: bool = False
    return_dict: bool = True
    attn_implementation: str = "eager"  # or "sdpa"; accepted as in transformers, with no effect

    extras: dict[str, Any] = field(default_factory=dict)  # all other fields; attributes too

    model_type = ""
    _renamed: ClassVar[dict[str, str]] = {}  # {BERT's name for a field: this family's}
    # transformers' settings of which we run only one value.
    _fixed: ClassVar[dict[str, Any]] = {
        "position_embedding_type": "absolute",
        "is_decoder": False,
        "add_cross_attention": False,
    }
    _name_or_path = ""
    _labels_were_set = False  # by the user, and not by a file: that asks for a head

    def __init_subclass__(cls) -> None:
        cls.__init__ = cls.__init__  # type: ignore[method-assign]  # so @dataclass writes no other

    def __init__(self, *values: Any, **settings: Any) -> None:
        names = [each.name for each in fields(self) if not each.kw_only]
        settings = dict(zip(names[: len(values)], values, strict=True)) | settings
        for each in fields(self):
            make = each.default_factory
            default = make() if callable(make) else getattr(self, each.name, None)
            vars(self).setdefault(each.name, default)  # a subclass may have set it already
        self.extras.update(settings.pop("extras", {}))
        self.update(settings)

    def update(self, settings: dict[str, Any]) -> None:
        """Set several fields, and check them. Other labels replace the old ones whole."""
        for name, value in settings.items():
            if name not in LABELS:
                setattr(self, name, value)
        count = settings.get("num_labels")
        if table := next(filter(settings.get, LABELS[:2]), None):
            labels = settings.get("id2label") or {i: x for x, i in settings[table].items()}
            self.id2label = labels
            vars(self)["label2id"] = settings.get("label2id") or self.label2id
            if count not in (None, self.num_labels):
                raise InputError(f"num_labels is {count}, but {table} has {self.num_labels} labels")
        elif count is not None:
            self.num_labels = count
        self.check()

    def overridden(self: Config, **settings: Any) -> Config:
        """A copy with other settings."""
        config = copy.deepcopy(self)
        config.update(settings)
        if config.num_labels != self.num_labels:  # it was recorded for the old head
            config.problem_type = settings.get("problem_type")
        return config

    def check(self) -> None:
        check_choice("problem_type", self.problem_type, PROBLEM_TYPES)
        check_choice("attn_implementation", self.attn_implementation or "eager", ("sdpa", "eager"))
        for name, value in self._fixed.items():
            check_choice(name, getattr(self, name), (value,))
        if list(self.id2label) != list(range(self.num_labels)):
            raise InputError("the ids in id2label must count up from 0")

    # Labels

    @property
    def num_labels(self) -> int:
        return len(self.id2label)

    @num_labels.setter
    def num_labels(self, count: int) -> None:
        check_range("num_labels", count, Integral, 1, MOST_LABELS)
        if count != self.num_labels:
            self.id2label = {index: f"LABEL_{index}" for index in range(count)}

    def _set_labels(self, name: str, table: dict[Any, Any]) -> None:
        """Either table sets the other, unless they already agree or the count would change."""
        if name == "label2id":
            vars(self)["label2id"] = table
            labels = {int(index): label for label, index in table.items() if int(index) >= 0}
            if labels.keys() != self.id2label.keys():
                return
        else:
            labels = {int(index): label for index, label in table.items()}
            ids = vars(self).get("label2id", {})
            if len(labels) != self.num_labels or any(ids.get(x) != i for i, x in labels.items()):
                vars(self)["label2id"] = {label: index for index, label in labels.items()}
        vars(self)["id2label"] = {index: str(labels[index]) for index in sorted(labels)}

    # Fields of one's own

    def __setattr__(self, name: str, value: Any) -> None:
        name = self._berts_name(name)
        if name in LABELS:
            self._labels_were_set = True
        if isinstance(value, Integral) and not isinstance(value, int):  # NumPy's are not JSON
            value = operator.index(value)
        if name in LABELS[:2]:
            self._set_labels(name, value)
        elif self._is_declared(name):
            super().__setattr__(name, value)
        else:
            vars(self).setdefault("extras", {})[name] = value

    def __copy__(self: Config) -> Config:
        copied = object.__new__(type(self))
        vars(copied).update(vars(self), extras=dict(self.extras))
        return copied

    def __getattr__(self, name: str) -> Any:
        if (ours := self._berts_name(name)) != name:
            return getattr(self, ours)
        for table in (vars(self).get("extras", {}), INERT, self._fixed):
            if name in table:
                return table[name]
        raise AttributeError(f"{type(self).__name__} has no field {name!r}")

    def _berts_name(self, name: str) -> str:
        return next((ours for ours, its in self._renamed.items() if its == name), name)

    @classmethod
    def _is_declared(cls, name: str) -> bool:
        """Whether it is a field, of ours or of a subclass. A file cannot overwrite a method."""
        if name.startswith("_"):
            return name in ("_name_or_path", "_labels_were_set")
        if not hasattr(cls, name):
            return name in cls.__dataclass_fields__
        member = getattr(cls, name)
        return member.fset is not None if isinstance(member, property) else not callable(member)

    def take_overrides(self, options: dict[str, Any]) -> dict[str, Any]:
        """Remove from `options` those that name one of the fields, and return them."""
        known = self.extras | INERT | self._fixed | dict.fromkeys(self._renamed.values())
        return {x: options.pop(x) for x in list(options) if x in known or self._is_declared(x)}

    # config.json

    @classmethod
    @transformers_arguments
    def from_pretrained(cls: type[Config], name: PathLike, **options: Any) -> Config:
        """Load from a Hub name or a folder. Options are the Hub's, or override the file."""
        config = cls.from_saved(read_config(name, **hub.take_hub_options(options)), name)
        overrides = config.take_overrides(options)
        refuse_unsupported(options, "for a field of your own, set it on the config afterwards")
        return config.overridden(**overrides)

    @classmethod
    def from_saved(cls: type[Config], saved: dict[str, Any], name: PathLike) -> Config:
        cls._refuse_other_architectures(saved, name)
        try:
            config = cls.from_dict(saved)
        except (ValueError, TypeError) as error:
            raise CheckpointError(
                f"in the config.json of {name}, {error}; fix it, or choose another checkpoint"
            ) from error
        config._name_or_path, config._labels_were_set = str(name), False
        return config

    @classmethod
    def from_dict(cls: type[Config], saved: dict[str, Any]) -> Config:
        unread = [*STALE, "label2id", *(ours for ours, its in cls._renamed.items() if its in saved)]
        return cls(**{name: x for name, x in saved.items() if name not in unread})

    @classmethod
    def from_json_file(cls: type[Config], path: PathLike) -> Config:
        return cls.from_pretrained(Path(path))

    @classmethod
    def stock_type(cls) -> str:
        """The model_type, or for a user's subclass that of the family which it is built on."""
        return next(x for each in cls.__mro__ if (x := getattr(each, "model_type", "")) in FAMILIES)

    @classmethod
    def _refuse_other_architectures(cls, saved: dict[str, Any], name: PathLike) -> None:
        found = model_type_of(saved)
        if found not in (cls.model_type, cls.stock_type()):
            remedy = "load it with an Auto class" if found in FAMILIES else "choose another"
            raise CheckpointError(
                f"{name} has model_type {found!r}, not {cls.model_type!r}; {remedy}"
            )
        # A config that minibert wrote describes a plain BERT, whatever its extras came with.
        is_ours = "return_dict" in saved and "transformers_version" not in saved
        if saved.get("auto_map") and not is_ours:
            raise CheckpointError(
                f"{name} has code of its own (auto_map), and minibert runs none; choose another"
            )
        if saved.get("pruned_heads") or "quantization_config" in saved:
            raise CheckpointError(f"{name} is pruned or quantised; choose a plain checkpoint")

    def to_dict(self) -> dict[str, Any]:
        """The contents of config.json."""
        settings = {self._renamed.get(name, name): x for name, x in vars(self).items()}
        for name in ("attn_implementation", "output_attentions", "_labels_were_set", *STALE):
            settings.pop(name, None)  # of one run, not of the model
        ids = {str(label): int(index) for label, index in self.label2id.items()}
        settings |= {"model_type": self.model_type, "label2id": ids}
        return copy.deepcopy(settings.pop("extras") | settings)

    def to_json_string(self) -> str:
        def refuse(value: object) -> None:
            raise InputError(f"a config cannot store {value!r:.60}; use a number, string or list")

        return json.dumps(self.to_dict(), indent=2, ensure_ascii=False, default=refuse) + "\n"

    def to_json_file(self, path: PathLike) -> None:
        with staged_file(path) as scratch:
            scratch.write_text(self.to_json_string(), encoding="utf-8")

    @transformers_arguments
    def save_pretrained(self, folder: PathLike) -> None:
        self.to_json_file(Path(folder) / "config.json")

    # Names that scripts and Trainer read

    @property
    def use_return_dict(self) -> bool:
        return self.return_dict

    @property
    def name_or_path(self) -> str:
        return self._name_or_path

    def get_text_config(self: Config) -> Config:
        return self


def read_config(name: PathLike, may_be_absent: bool = False, **hub_options: Any) -> dict[str, Any]:
    """From a checkpoint, or from the path of the file itself."""
    is_file = str(name).endswith(".json") and Path(name).is_file()
    path = (
        Path(name) if is_file else hub.locate(name, ["config.json"], **hub_options) / "config.json"
    )
    if not (path.exists() or may_be_absent):
        raise layout.lacking(name, "config.json", layout.listing(path.parent))
    return layout.read_json(path)


def model_type_of(saved: dict[str, Any]) -> str:
    """The oldest configs have no model_type, and some of those name their class instead."""
    classes = saved.get("architectures") or ["Bert"]
    is_bert = isinstance(classes, list) and str(classes[0]).startswith("Bert")
    return str(saved.get("model_type", "bert" if is_bert else classes))


def check_choice(name: str, value: Any, allowed: tuple[Any, ...]) -> None:
    if value not in allowed:
        raise InputError(f"{name} is {value!r}, but must be {' or '.join(map(repr, allowed))}")


def check_range(name: str, value: Any, kind: type = Real, least: int = 0, most: int = 1) -> None:
    if not (isinstance(value, kind) and least <= value <= most):  # type: ignore[operator]
        raise InputError(f"{name} is {value!r}, but must be a number from {least} to {most:,}")
