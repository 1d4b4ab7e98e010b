"""Embedder: one vector for each text."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from minibert.base import hub
from minibert.base.files import PathLike
from minibert.data.batches import Batch
from minibert.model import BertModel
from minibert.speed.heads import Reads, reading
from minibert.tasks.pooling import Pooling
from minibert.tasks.task import Array, Task, Texts, as_columns, average
from minibert.tokenizer import BertTokenizer


class Embedder(Task):
    model_class = BertModel

    def __init__(
        self,
        model: BertModel,
        tokenizer: BertTokenizer,
        *,
        pooling: Pooling | None = None,
        **options: Any,
    ) -> None:
        super().__init__(model, tokenizer, **options)
        self.pooling = pooling or Pooling()
        if self.pooling.max_length and not self.max_length:  # it overrules the tokenizer's limit
            self.max_length = min(self.pooling.max_length, model.config.max_position_embeddings)
        self.dimension = model.config.hidden_size * len(self.pooling.modes)

    @classmethod
    def _saved_options(cls, name: PathLike, hub_options: dict[str, Any]) -> dict[str, Any]:
        return {"pooling": Pooling.read(hub.locate(name, ["modules.json"], **hub_options))}

    def __call__(self, texts: Texts, *, truncate: bool | None = None) -> Tensor:
        """A float32 vector on the CPU for a text, or [texts, dimension] for a list."""
        (column,), is_single = as_columns(texts)
        column = [self.pooling.prompt + text for text in column]
        if self.pooling.lowercase:
            column = [text.lower() for text in column]
        windower = self.windower(truncate)
        groups = [windower.single(self._ids(text)) for text in column]
        reads: Reads = "first" if self.pooling.modes == ("cls",) else "all"

        def read(model: Any, batch: Batch, _: list[int]) -> Array:
            with reading(reads):
                hidden = model(**batch).last_hidden_state.float()
            return self.pooling(hidden, batch["attention_mask"]).cpu().numpy()

        rows = list(map(average, groups, self.runner.run(groups, read)))
        vectors = torch.from_numpy(np.array(rows, dtype=np.float32).reshape(-1, self.dimension))
        if self.pooling.normalize:
            vectors = functional.normalize(vectors, dim=1)
        return vectors[0] if is_single else vectors

    def similarity(self, query: str, texts: Texts) -> Tensor:
        """The cosine between the query and each text."""
        return functional.cosine_similarity(self(query), self(texts), dim=-1)
