"""The Auto classes: each loads the class that a checkpoint's model_type calls for."""

from typing import TYPE_CHECKING, Any, ClassVar

import minibert
from minibert.base import hub
from minibert.base.arguments import refuse_unsupported, transformers_arguments
from minibert.base.files import PathLike
from minibert.base.settings import FAMILIES, model_type_of, read_config
from minibert.config import BertConfig
from minibert.errors import CheckpointError

if TYPE_CHECKING:
    from minibert.base.pretrained import Model


def family_class(model_type: str, suffix: str, source: object) -> Any:
    """Such as RobertaForMaskedLM, for "roberta" and "ForMaskedLM"."""
    if model_type not in FAMILIES:
        raise CheckpointError(
            f"{source} has model_type {model_type!r}, and minibert runs only "
            f"{', '.join(FAMILIES)}; choose another checkpoint"
        )
    if not hasattr(minibert, name := FAMILIES[model_type] + suffix):
        raise CheckpointError(f"minibert has no {name}, which {source} would need; choose a BERT")
    return getattr(minibert, name)


def load_as(kind: "type[Model]", name: PathLike, *arguments: Any, **options: Any) -> "Model":
    """Load one of BERT's classes, or the same class of the checkpoint's own family."""
    chosen = _for_checkpoint(kind.__name__.removeprefix("Bert"), name, options)
    return chosen.from_pretrained(name, *arguments, **options)


def _for_checkpoint(suffix: str, name: PathLike, options: dict[str, Any]) -> Any:
    if isinstance(config := options.get("config"), BertConfig):
        return family_class(config.stock_type(), suffix, "this config")
    saved = read_config(name, **hub.take_hub_options(dict(options)))
    return family_class(model_type_of(saved), suffix, name)


class Auto:
    suffix: ClassVar[str]

    @classmethod
    @transformers_arguments
    def from_pretrained(cls, name: PathLike, *arguments: Any, **options: Any) -> Any:
        kind = _for_checkpoint(cls.suffix, name, options)
        return kind.from_pretrained(name, *arguments, **options)


class AutoConfig(Auto):
    suffix = "Config"


class AutoModel(Auto):
    suffix = "Model"

    def __init_subclass__(cls) -> None:
        cls.suffix = cls.__name__.removeprefix("AutoModel")

    @classmethod
    @transformers_arguments
    def from_config(cls, config: BertConfig, dtype: Any = None, **options: Any) -> Any:
        """A model with random weights."""
        kind = family_class(config.stock_type(), cls.suffix, "this config")
        keywords = {name: options.pop(name) for name in options.keys() & {"add_pooling_layer"}}
        config = config.overridden(**config.take_overrides(options))
        refuse_unsupported(options)
        return kind(config, **keywords).to(dtype=dtype)


class AutoModelForMaskedLM(AutoModel): ...


class AutoModelForMultipleChoice(AutoModel): ...


class AutoModelForNextSentencePrediction(AutoModel): ...


class AutoModelForPreTraining(AutoModel): ...


class AutoModelForQuestionAnswering(AutoModel): ...


class AutoModelForSequenceClassification(AutoModel): ...


class AutoModelForTokenClassification(AutoModel): ...
