"""Embedder: one vector for each text."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from minibert.base import layout
from minibert.base.files import PathLike, staged_folder
from minibert.base.pretrained import BertPreTrainedModel
from minibert.config import BertConfig
from minibert.data.batches import Batch
from minibert.data.windows import Window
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
        self._given = model  # an optimised copy cannot be saved
        if self.pooling.max_length and not self.max_length:  # it overrules the tokenizer's limit
            self.max_length = min(self.pooling.max_length, model.config.longest_input)
        self._width = model.config.hidden_size * len(self.pooling.modes)
        self.dimension = min(self.pooling.dimension or self._width, self._width)

    @classmethod
    def _saved_options(cls, config: BertConfig, locate: Locate) -> dict[str, Any]:
        return {"pooling": Pooling.read(locate)}

    @property
    def plain_model(self) -> BertPreTrainedModel:
        return self._given

    def save_pretrained(self, folder: PathLike) -> None:
        """The model, its tokenizer, its pooling and its prompts, as sentence-transformers would."""
        stale = layout.TOKENIZER_FILES + layout.model_files(Path(folder))
        with staged_folder(folder, stale) as scratch:
            self.plain_model.save_pretrained(scratch)
            self.tokenizer.save_pretrained(scratch)
            self.save_options(scratch)

    def save_options(self, folder: Path) -> None:
        self.pooling.write(folder, self.config.hidden_size, self.windower().max_length)

    def __call__(
        self, texts: Texts, *, prompt_name: str | None = None, truncate: bool | None = None
    ) -> Tensor:
        """A float32 vector on the CPU for a text, or [texts, dimension] for a list."""
        (column,), is_single = as_columns(texts)
        prompt = self.pooling.prompt(prompt_name)
        vectors = self.embed([self.windows(prompt + text, truncate) for text in column])
        return vectors[0] if is_single else vectors

    def similarity(self, query: str, texts: Texts) -> Tensor:
        """How alike the query and each text are: by default, the cosine."""
        (queries,), _ = as_columns([query])
        (documents,), is_single = as_columns(texts)
        before_query, before_document = map(self.pooling.prompt, ("query", "document"))
        prompted = [before_query + queries[0], *(before_document + x for x in documents)]
        vectors = self.embed(list(map(self.windows, prompted)))
        scores = SIMILARITIES[self.pooling.similarity](vectors[:1], vectors[1:])[0]
        return scores[0] if is_single else scores

    def windows(self, text: str, truncate: bool | None = None) -> list[Window]:
        """What the model is given for a text, which has its prompt already."""
        ids = self._ids(text.lower() if self.pooling.lowercase else text)
        return self.windower(truncate).single(ids)

    def embed(self, groups: list[list[Window]]) -> Tensor:
        """A vector for each text's windows."""
        reads: Reads = "first" if self.pooling.modes == ("cls",) else "all"

        def read(model: Any, batch: Batch, _: list[int]) -> Array:
            with reading(reads):
                hidden = model(**batch).last_hidden_state.float()
            return self.pooling(hidden, batch["attention_mask"]).cpu().numpy()

        rows = list(map(average, groups, self.runner.run(groups, read)))
        vectors = torch.from_numpy(np.array(rows, dtype=np.float32).reshape(-1, self._width))
        return self.pooling.finish(vectors).contiguous()
