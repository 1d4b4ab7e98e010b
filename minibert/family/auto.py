"""The Auto classes: each loads the class that a checkpoint's model_type calls for."""

from typing import Any, ClassVar

import minibert
from minibert.base.arguments import transformers_arguments
from minibert.base.files import PathLike
from minibert.base.pretrained import BertPreTrainedModel
from minibert.config import BertConfig


class AutoConfig:
    from_pretrained = BertConfig.from_pretrained


class AutoModel:
    suffix: ClassVar[str] = "Model"

    def __init_subclass__(cls) -> None:
        cls.suffix = cls.__name__.removeprefix("AutoModel")

    @classmethod
    @transformers_arguments
    def from_pretrained(cls, name: PathLike, *arguments: Any, **options: Any) -> Any:
        return cls._model_class().from_pretrained(name, *arguments, **options)

    @classmethod
    @transformers_arguments
    def from_config(cls, config: BertConfig, add_pooling_layer: bool | None = None) -> Any:
        """A model with random weights."""
        options = {} if add_pooling_layer is None else {"add_pooling_layer": add_pooling_layer}
        return cls._model_class()(config, **options)

    @classmethod
    def _model_class(cls) -> type[BertPreTrainedModel]:
        return getattr(minibert, f"Bert{cls.suffix}")


class AutoModelForMaskedLM(AutoModel): ...


class AutoModelForMultipleChoice(AutoModel): ...


class AutoModelForNextSentencePrediction(AutoModel): ...


class AutoModelForPreTraining(AutoModel): ...


class AutoModelForQuestionAnswering(AutoModel): ...


class AutoModelForSequenceClassification(AutoModel): ...


class AutoModelForTokenClassification(AutoModel): ...
