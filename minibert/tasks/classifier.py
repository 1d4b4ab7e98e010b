"""Classifier: a label or a score for a text, or for a pair of texts."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, overload

import numpy as np
from torch import Tensor

from minibert.base import layout
from minibert.base.files import write_json
from minibert.config import BertConfig
from minibert.data.batches import Batch
from minibert.data.windows import Window
from minibert.errors import CheckpointError
from minibert.heads import BertForSequenceClassification
from minibert.tasks.task import Array, Locate, Task, Texts, as_columns, average
from minibert.tokenizer import Tokenizer

# A cross-encoder's last step, by the name of torch's module.
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "Identity": Tensor.clone,
    "Sigmoid": Tensor.sigmoid,
    "Tanh": Tensor.tanh,
}


@dataclass(frozen=True)
class Prediction:
    label: str  # the one with the highest score
    score: float
    scores: dict[str, float]  # for every label


class Classifier(Task):
    model_class = BertForSequenceClassification
    takes_own_head = True

    def __init__(
        self,
        model: BertForSequenceClassification,
        tokenizer: Tokenizer,
        *,
        activation: str | None = None,  # one of ACTIVATIONS; None for what the config says
        **options: Any,
    ) -> None:
        super().__init__(model, tokenizer, **options)
        self.activation = activation
        if (chosen := activation or _activation_in(model.config)) not in (None, *ACTIVATIONS):
            raise CheckpointError(
                f"the activation_fn is {chosen}, and minibert has only {', '.join(ACTIVATIONS)}; "
                "choose another checkpoint"
            )

    @classmethod
    def _saved_options(cls, config: BertConfig, locate: Locate) -> dict[str, Any]:
        """What sentence-transformers saved beside a cross-encoder."""
        try:
            folder = locate(["modules.json", "config_sentence_transformers.json"], "")
        except CheckpointError:  # transformers cached it without these, and the Hub is out of reach
            if len(config.id2label) == 1 and not (config.problem_type or _activation_in(config)):
                raise
            return {}
        saved = layout.read_json(folder / "config_sentence_transformers.json")
        if saved.get("model_type") != "CrossEncoder":
            return {}
        kinds = [kind for kind, _ in layout.read_modules(folder)]
        if kinds[1:] or saved.get("default_prompt_name"):
            raise CheckpointError(
                f"{folder} has a default prompt, or the modules {', '.join(kinds)}, and minibert "
                "runs a cross-encoder only as one Transformer; choose another checkpoint"
            )
        return {"activation": _class_name(saved.get("activation_fn"))}

    @property
    def is_cross_encoder(self) -> bool:
        """Whether sentence-transformers made it, for pairs."""
        return bool(self.activation or _activation_in(self.config))

    def save_options(self, folder: Path) -> None:
        if self.activation:
            path = f"torch.nn.{self.activation}"
            saved = layout.read_json(folder / "config.json")
            write_json(
                folder / "config.json", saved | {"sentence_transformers": {"activation_fn": path}}
            )

    @overload
    def __call__(
        self, text: str, text_pair: str | None = None, *, truncate: bool | None = None
    ) -> Prediction: ...
    @overload
    def __call__(
        self, text: Iterable[str], text_pair: Texts | None = None, *, truncate: bool | None = None
    ) -> list[Prediction]: ...
    def __call__(
        self, text: Texts, text_pair: Texts | None = None, *, truncate: bool | None = None
    ) -> Prediction | list[Prediction]:
        """A Prediction for each text or pair. To rerank, pair a query with a list."""
        columns, is_single = as_columns(text) if text_pair is None else as_columns(text, text_pair)
        windower = self.windower(truncate)
        groups = [windower.cut(*map(self._ids, texts)) for texts in zip(*columns, strict=True)]

        def read(model: Any, batch: Batch, _: list[int]) -> Array:
            return self._scores(model(**batch)["logits"].float()).cpu().numpy()

        predictions = [
            self._predict(windows, scores, is_pair=text_pair is not None)
            for windows, scores in zip(groups, self.runner.run(groups, read), strict=True)
        ]
        return predictions[0] if is_single else predictions

    def _scores(self, logits: Tensor) -> Tensor:
        problem = self.config.problem_type
        if activation := self.activation or _activation_in(self.config):
            return ACTIVATIONS[activation](logits)
        if problem == "regression":
            return logits
        if problem == "multi_label_classification" or logits.shape[1] == 1:
            return logits.sigmoid()
        return logits.softmax(dim=1)

    def _predict(self, windows: list[Window], scores: list[Array], is_pair: bool) -> Prediction:
        # A passage is as relevant as its best part, and a tag applies if it applies anywhere.
        problem, labels = self.config.problem_type, self.config.id2label
        is_reranker = is_pair and len(labels) == 1 and problem != "regression"
        takes_best = is_reranker or problem == "multi_label_classification"
        combined = (np.max(scores, axis=0) if takes_best else average(windows, scores)).tolist()
        best = combined.index(max(combined))
        return Prediction(
            labels[best], combined[best], dict(zip(labels.values(), combined, strict=True))
        )


def _activation_in(config: BertConfig) -> str | None:
    """Where earlier releases of sentence-transformers record it."""
    newer = config.extras.get("sentence_transformers", {}).get("activation_fn")
    return _class_name(newer or config.extras.get("sbert_ce_default_activation_function"))


def _class_name(path: str | None) -> str | None:
    return path.rpartition(".")[2] if path else None
