"""Classifier: a label or a score for a text, or for a pair of texts."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
from torch import Tensor

from minibert.data.batches import Batch
from minibert.data.windows import Window
from minibert.heads import BertForSequenceClassification
from minibert.tasks.task import Array, Task, Texts, as_columns, average


@dataclass(frozen=True)
class Prediction:
    label: str  # the one with the highest score
    score: float
    scores: dict[str, float]  # for every label


class Classifier(Task):
    model_class = BertForSequenceClassification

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
        cut: Any = windower.single if text_pair is None else windower.pair
        groups = [cut(*map(self._ids, texts)) for texts in zip(*columns, strict=True)]

        def read(model: Any, batch: Batch, _: list[int]) -> Array:
            return self._scores(model(**batch).logits.float()).cpu().numpy()

        predictions = [
            self._predict(windows, scores, is_pair=text_pair is not None)
            for windows, scores in zip(groups, self.runner.run(groups, read), strict=True)
        ]
        return predictions[0] if is_single else predictions

    def _scores(self, logits: Tensor) -> Tensor:
        extras, problem = self.config.extras, self.config.problem_type
        # Where sentence-transformers records a cross-encoder's last step, today and earlier.
        activation = extras.get("sentence_transformers", {}).get("activation_fn") or extras.get(
            "sbert_ce_default_activation_function", ""
        )
        if problem == "regression" or activation.endswith("Identity"):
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
