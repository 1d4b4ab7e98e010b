"""BertConfig: the sizes and settings of a BERT, as in a checkpoint's config.json."""

from dataclasses import InitVar, asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from minibert.base import hub, layout
from minibert.base.files import PathLike, staged_file, write_json
from minibert.errors import CheckpointError, InputError

ACTIVATIONS = ("gelu", "gelu_new", "gelu_pytorch_tanh", "relu", "silu", "swish")
PROBLEM_TYPES = (None, "single_label_classification", "multi_label_classification", "regression")
# Far above any published BERT, and checked before any memory is allocated.
LARGEST = {
    "vocab_size": 10_000_000,
    "hidden_size": 65_536,
    "num_hidden_layers": 1_000,
    "num_attention_heads": 1_024,
    "intermediate_size": 262_144,
    "max_position_embeddings": 1_000_000,
    "type_vocab_size": 65_536,
}
MOST_LABELS = 1_000_000
MOST_PARAMETERS = 5_000_000_000


@dataclass
class BertConfig:
    """The defaults are bert-base."""

    vocab_size: int = 30522
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    hidden_act: str = "gelu"
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    max_position_embeddings: int = 512
    type_vocab_size: int = 2
    initializer_range: float = 0.02
    layer_norm_eps: float = 1e-12
    pad_token_id: int | None = 0
    tie_word_embeddings: bool = True

    classifier_dropout: float | None = None  # None for hidden_dropout_prob
    id2label: dict[int, str] = field(default_factory=dict)
    problem_type: str | None = None
    architectures: list[str] | None = None

    output_attentions: bool = False
    output_hidden_states: bool = False
    return_dict: bool = True
    attn_implementation: str = "eager"  # or "sdpa"; accepted as in transformers, with no effect

    extras: dict[str, Any] = field(default_factory=dict)  # the rest of config.json, kept as it is
    num_labels: InitVar[int | None] = None  # both are views of id2label: see below the class
    label2id: InitVar[dict[str, int] | None] = None

    model_type = "bert"

    def __post_init__(self, num_labels: int | None, label2id: dict[str, int] | None) -> None:
        names = self.id2label or {index: label for label, index in (label2id or {}).items()}
        self.id2label = {int(index): str(names[index]) for index in sorted(names, key=int)}
        if not names:
            _set_num_labels(self, 2 if num_labels is None else num_labels)
        elif num_labels not in (None, len(names)):
            raise InputError(f"num_labels is {num_labels}, but id2label has {len(names)} labels")
        self._check()

    @property
    def head_size(self) -> int:
        return self.hidden_size // self.num_attention_heads

    @classmethod
    def from_pretrained(cls, name: PathLike, **options: Any) -> "BertConfig":
        """Load from a Hub name or a folder. Options are the Hub's, or override the file."""
        path = hub.locate(name, ["config.json"], **hub.take_hub_options(options)) / "config.json"
        if not path.exists():
            raise layout.lacking(name, "config.json", layout.listing(path.parent))
        saved = layout.read_json(path)
        _refuse_other_architectures(saved, name)
        names = {entry.name for entry in fields(cls)} - {"extras"} | {"num_labels"}
        known = {key: saved.pop(key) for key in names & saved.keys()}
        for stale in ("label2id", "model_type", "torch_dtype", "dtype", "transformers_version"):
            saved.pop(stale, None)
        try:
            config = cls(**known, extras=saved)
        except (ValueError, TypeError) as error:
            raise CheckpointError(f"{path}: {error}; fix or replace the file") from error
        return config.overridden(**options)

    def overridden(self, **options: Any) -> "BertConfig":
        """A copy with other settings. Other labels replace the old ones whole."""
        settings = asdict(self)
        relabelled = options.keys() & {"id2label", "label2id"}
        if relabelled or options.get("num_labels", len(self.id2label)) != len(self.id2label):
            settings |= {"id2label": {}, "problem_type": None}
        return type(self)(**settings | options)

    def save_pretrained(self, folder: PathLike) -> None:
        with staged_file(Path(folder) / "config.json") as path:
            write_json(path, self.to_dict())

    def to_dict(self) -> dict[str, Any]:
        """The contents of config.json."""
        settings = asdict(self)
        for choice in ("attn_implementation", "output_attentions"):  # of one run, not of the model
            del settings[choice]
        return (
            settings.pop("extras") | settings | {"model_type": "bert", "label2id": _label2id(self)}
        )

    def _check(self) -> None:
        for name, largest in LARGEST.items():
            _check_range(name, getattr(self, name), int, 1, largest)
        for name in (
            "hidden_dropout_prob",
            "attention_probs_dropout_prob",
            "layer_norm_eps",
            "initializer_range",
        ):
            _check_range(name, getattr(self, name), int | float, 0, 1)
        _check_range("classifier_dropout", self.classifier_dropout or 0, int | float, 0, 1)
        _check_range("pad_token_id", self.pad_token_id or 0, int, 0, self.vocab_size - 1)
        choices = {
            "hidden_act": ACTIVATIONS,
            "problem_type": PROBLEM_TYPES,
            "attn_implementation": ("sdpa", "eager"),
        }
        for name, allowed in choices.items():
            if getattr(self, name) not in allowed:
                raise InputError(f"{name} is {getattr(self, name)!r}, but must be one of {allowed}")
        if self.hidden_size % self.num_attention_heads:
            raise InputError(
                f"hidden_size {self.hidden_size} must be a multiple of num_attention_heads "
                f"{self.num_attention_heads}"
            )
        if list(self.id2label) != list(range(len(self.id2label))):
            raise InputError("the ids in id2label must count up from 0")
        rows = self.vocab_size + self.max_position_embeddings + self.type_vocab_size
        rows += self.num_hidden_layers * (4 * self.hidden_size + 2 * self.intermediate_size)
        parameters = (rows + len(self.id2label)) * self.hidden_size
        _check_range("the number of parameters", parameters, int, 1, MOST_PARAMETERS)


def _check_range(name: str, value: Any, kind: Any, least: int, most: int) -> None:
    if not isinstance(value, kind) or not least <= value <= most:
        raise InputError(f"{name} is {value!r}, but must be a number from {least} to {most:,}")


def _refuse_other_architectures(saved: dict[str, Any], name: PathLike) -> None:
    # The oldest configs have no model_type, and some of those name their class instead.
    classes = saved.get("architectures") or ["Bert"]
    is_bert = isinstance(classes, list) and str(classes[0]).startswith("Bert")
    expected = {
        "model_type": "bert",
        "position_embedding_type": "absolute",
        "is_decoder": False,
        "add_cross_attention": False,
    }
    found = expected | ({} if is_bert else {"model_type": classes}) | saved
    for key in expected:
        if found[key] != expected[key]:
            raise CheckpointError(
                f"{name} has {key} {found[key]!r}, and minibert runs only {expected[key]!r}; "
                "choose a BERT checkpoint"
            )
    # A config that minibert wrote describes a plain BERT, whatever its extras came with.
    is_ours = "return_dict" in saved and "transformers_version" not in saved
    if saved.get("auto_map") and not is_ours:
        raise CheckpointError(
            f"{name} has code of its own (auto_map), and minibert runs none; choose a plain BERT"
        )
    if saved.get("pruned_heads") or "quantization_config" in saved:
        raise CheckpointError(f"{name} is pruned or quantised; choose a plain BERT checkpoint")


def _set_num_labels(config: BertConfig, count: int) -> None:
    _check_range("num_labels", count, int, 1, MOST_LABELS)
    if count != len(config.id2label):
        config.id2label = {index: f"LABEL_{index}" for index in range(count)}


def _label2id(config: BertConfig) -> dict[str, int]:
    return {label: index for index, label in config.id2label.items()}


def _set_label2id(config: BertConfig, ids: dict[str, int]) -> None:
    config.id2label = {ids[label]: label for label in sorted(ids, key=ids.__getitem__)}


# A dataclass would take a property in its body for the argument's default.
BertConfig.num_labels = property(lambda config: len(config.id2label), _set_num_labels)  # type: ignore[attr-defined]
BertConfig.label2id = property(_label2id, _set_label2id)  # type: ignore[attr-defined]
