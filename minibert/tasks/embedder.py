"""Embedder: one vector for each text."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from minibert.config import BertConfig
from minibert.data.batches import Batch
from minibert.model import BertModel
from minibert.speed.heads import Reads, reading
from minibert.tasks.pooling import SIMILARITIES, Pooling
from minibert.tasks.task import Array, Locate, Task, Texts, as_columns, average
from minibert.tokenizer import Tokenizer


class Embedder(Task):
    model_class = BertModel

    def __init__(
        self,
        model: BertModel,
        tokenizer: Tokenizer,
        *,
        pooling: Pooling | None = None,
        **options: Any,
    ) -> None:
        super().__init__(model, tokenizer, **options)
        self.pooling = pooling or Pooling()
        if self.pooling.max_length and not self.max_length:  # it overrules the tokenizer's limit
            self.max_length = min(self.pooling.max_length, model.config.longest_input)
        self._width = model.config.hidden_size * len(self.pooling.modes)
        self.dimension = min(self.pooling.dimension or self._width, self._width)

    @classmethod
    def _saved_options(cls, config: BertConfig, locate: Locate) -> dict[str, Any]:
        return {"pooling": Pooling.read(locate)}

    def __call__(
        self, texts: Texts, *, prompt_name: str | None = None, truncate: bool | None = None
    ) -> Tensor:
        """A float32 vector on the CPU for a text, or [texts, dimension] for a list."""
        (column,), is_single = as_columns(texts)
        prompt = self.pooling.prompt(prompt_name)
        vectors = self._embed([prompt + text for text in column], truncate)
        return vectors[0] if is_single else vectors

    def similarity(self, query: str, texts: Texts) -> Tensor:
        """How alike the query and each text are: by default, the cosine."""
        (queries,), _ = as_columns([query])
        (documents,), is_single = as_columns(texts)
        before_query, before_document = map(self.pooling.prompt, ("query", "document"))
        vectors = self._embed(
            [before_query + queries[0], *(before_document + x for x in documents)]
        )
        scores = SIMILARITIES[self.pooling.similarity](vectors[0], vectors[1:])
        return scores[0] if is_single else scores

    def _embed(self, column: list[str], truncate: bool | None = None) -> Tensor:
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
        vectors = torch.from_numpy(np.array(rows, dtype=np.float32).reshape(-1, self._width))
        if self.pooling.normalize:
            vectors = functional.normalize(vectors, dim=1)
        return vectors[:, : self.dimension].contiguous()
