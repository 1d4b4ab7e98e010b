"""NextSentence: does one text follow another?"""

from collections.abc import Iterable
from typing import Any, overload

from minibert.data.batches import Batch
from minibert.data.windows import Window, Windower
from minibert.heads import BertForNextSentencePrediction
from minibert.tasks.task import Task, Texts, as_columns
from minibert.tokenizer.rows import share_room


class NextSentence(Task):
    model_class = BertForNextSentencePrediction

    @overload
    def __call__(self, first: str, second: str, *, truncate: bool | None = None) -> float: ...
    @overload
    def __call__(
        self, first: Iterable[str], second: Iterable[str], *, truncate: bool | None = None
    ) -> list[float]: ...
    def __call__(
        self, first: Texts, second: Texts, *, truncate: bool | None = None
    ) -> float | list[float]:
        """The probability that `second` follows `first`."""
        columns, is_single = as_columns(first, second)
        windower = self.windower(truncate)
        seams = [self._seam(windower, *map(self._ids, pair)) for pair in zip(*columns, strict=True)]

        def read(model: Any, batch: Batch, _: list[int]) -> list[float]:
            return model(**batch).logits.float().softmax(dim=1)[:, 0].tolist()  # 0 is "follows"

        (probabilities,) = self.runner.run([seams], read)
        return probabilities[0] if is_single else probabilities

    @staticmethod
    def _seam(windower: Windower, first: list[int], second: list[int]) -> Window:
        """The question is about where the texts meet: the end of one and the start of the other."""
        kept = share_room([len(first), len(second)], windower.pair_room, "longest_first")
        start = 0 if windower.truncate else len(first) - kept[0]
        return windower.row(first[start : start + kept[0]], second[: kept[1]])
