"""The objectives for sentence embedders. Each text of a pair is read alone, as in Sentence-BERT."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from minibert.data import metrics
from minibert.data.batches import collate
from minibert.data.evaluation import Evaluation
from minibert.data.labelled import Dataset
from minibert.data.windows import Window
from minibert.errors import FileFormatError
from minibert.tasks.embedder import Embedder
from minibert.tasks.pooling import SIMILARITIES
from minibert.training.distributed import ProcessGroup
from minibert.training.objective import CPU, Forward
from minibert.training.objectives.supervised import Supervised, errors_of, place_and_texts

SCALE = 20.0  # cosines lie within ±1, too close together for a softmax to pick one
BLOCK = 256  # rows that are compared at once in scoring


class Pair(NamedTuple):
    first: list[Window]
    second: list[Window]
    score: float | None


class Pairs(Supervised):
    task_class = Embedder

    @staticmethod
    def head_settings(train: Dataset, held_out: Dataset | None) -> tuple[list[str], str | None]:
        if held_out and held_out.has_numbers != train.has_numbers:
            raise FileFormatError(
                f"only one of {train.source} and {held_out.source} has scores; make them alike"
            )
        return [], None

    def row_examples(self, row: Any) -> list[Pair]:
        prompted = zip(self.task.pooling.pair_prompts(), row.texts, strict=True)
        first, second = (self.task.windows(prompt + text) for prompt, text in prompted)
        return [Pair(first, second, row.label)]

    def essence(self, example: Pair) -> object:
        return _ids(example.first), _ids(example.second), example.score

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"pooling": repr(self.task.pooling)}

    def vectors(self, forward: Forward, pairs: Sequence[Pair]) -> Tensor:
        """[pairs, 2, dimension]: what the Embedder would give, with a gradient."""
        texts = [windows for pair in pairs for windows in pair[:2]]
        batch = collate([window for windows in texts for window in windows], CPU)
        hidden = forward(**batch)["last_hidden_state"]
        pooled = self.task.pooling(hidden, batch["attention_mask"].to(hidden.device))
        weights = [torch.tensor([window.weight for window in windows]) for windows in texts]
        averaging = torch.block_diag(*(each.to(pooled) / each.sum() for each in weights))
        return self.task.pooling.finish(averaging @ pooled).unflatten(0, (-1, 2))

    def embedded(self, task: Embedder, rows: list[Any]) -> tuple[list[Pair], Tensor, Tensor]:
        pairs = [pair for row in rows for pair in self.row_examples(row)]
        vectors = task.embed([windows for pair in pairs for windows in pair[:2]])
        return pairs, vectors[0::2], vectors[1::2]


class ScoredPairs(Pairs):
    """The cosine is trained to be 0 for the file's lowest score, and 1 for its highest."""

    main_metric, metric_names = "spearman", ("loss", "pearson", "spearman")

    def prepare(self) -> None:
        scores = [row.label for row in self.datasets[0].rows]
        self.lowest, self.range = min(scores), max(scores) - min(scores)
        if not self.range:
            raise FileFormatError(
                f"every pair in {self.datasets[0].source} has the same score; for pairs that all "
                "match, add --label-column none"
            )

    def squared_errors(self, first: Tensor, second: Tensor, pairs: Sequence[Pair]) -> Tensor:
        targets = (first.new_tensor([pair.score for pair in pairs]) - self.lowest) / self.range
        return (torch.cosine_similarity(first, second) - targets).square()

    def loss(self, forward: Forward, part: list[Pair], whole: list[Pair]) -> Tensor:
        first, second = self.vectors(forward, part).unbind(1)
        return self.squared_errors(first, second, part).sum() / len(whole)

    def score(self, task: Embedder, rows: list[Any]) -> Evaluation:
        pairs, first, second = self.embedded(task, rows)
        blocks = zip(first.split(BLOCK), second.split(BLOCK), strict=True)
        alike = torch.cat([SIMILARITIES[task.pooling.similarity](*x).diagonal() for x in blocks])
        scores = metrics.correlations(alike.tolist(), [row.label for row in rows])
        loss = self.squared_errors(first, second, pairs).mean().item()
        as_scores = self.lowest + self.range * torch.cosine_similarity(first, second)
        return Evaluation({"loss": loss} | scores, (), errors_of(rows, as_scores.tolist()))


class MatchingPairs(Pairs):
    """Each first text must pick out its own second text from all those in the batch."""

    main_metric, metric_names = "mrr", ("loss", "accuracy", "mrr")

    def prepare(self) -> None:
        for dataset in self.datasets:
            if len({row.texts[1] for row in dataset.rows}) < 2:
                raise FileFormatError(f"{dataset.source} needs two pairs with different texts")

    def batch_loss(self, vectors: Tensor, pairs: Sequence[Pair]) -> Tensor:
        logits = SCALE * SIMILARITIES["cosine"](*vectors.unbind(1))  # [pairs, pairs]
        # A text that any row pairs with this row's first text is right too, and no negative.
        firsts, seconds = (_numbered([pair[side] for pair in pairs]) for side in (0, 1))
        is_right = (firsts == firsts[:, None]).float() @ (seconds == seconds[:, None]).float() > 0
        logits = logits.masked_fill(is_right.fill_diagonal_(False).to(logits.device), -torch.inf)
        return functional.cross_entropy(logits, torch.arange(len(pairs), device=logits.device))

    def losses(
        self, forward: Forward, parts: list[range], whole: list[Pair], group: ProcessGroup
    ) -> Iterator[Tensor]:
        """Every row's loss needs every other row's vector. So a batch that is split runs twice
        (Gao et al. 2021): first to find all the vectors, and from them the loss's gradient at each,
        and then part by part, to carry that gradient into the model."""
        if group.size == len(parts) == 1:
            yield self.batch_loss(self.vectors(forward, whole), whole)
            return
        seeds = dict(zip(parts, torch.randint(1 << 62, [len(parts)]).tolist(), strict=True))

        def vectors_of(part: range) -> Tensor:
            torch.manual_seed(seeds[part])  # for the same dropout in both runs
            return self.vectors(forward, [whole[at] for at in part])

        shape = len(whole), 2, self.task.dimension
        table = torch.zeros(shape, dtype=self.task.plain_model.dtype, device=group.device)
        for part in parts:  # under no_grad, attention would take a kernel with other dropout
            table[part] = vectors_of(part).detach()
        group.add_up([table])
        loss = self.batch_loss(table.requires_grad_(), whole)
        (gradient,) = torch.autograd.grad(loss, table)
        for part in parts:
            carrier = (vectors_of(part) * gradient[part]).sum()  # it has the loss's gradient
            yield carrier - carrier.detach() + loss.detach() * len(part) / len(whole)

    def score(self, task: Embedder, rows: list[Any]) -> Evaluation:
        """Each first text searches all the distinct second texts of the file."""
        pairs, first, second = self.embedded(task, rows)
        queries, answers = (_numbered([pair[side] for pair in pairs]) for side in (0, 1))
        is_distinct = answers == torch.arange(len(rows))
        losses, ranks, mistakes = [], [], []
        for block in torch.arange(len(rows)).split(BLOCK):
            own = torch.arange(len(block)), answers[block]
            is_out = (~is_distinct).repeat(len(block), 1)
            asker, twin = (queries[block, None] == queries).nonzero(as_tuple=True)
            is_out[asker, answers[twin]] = True  # the other right answers
            is_out[own] = False
            alike = SIMILARITIES[task.pooling.similarity](first[block], second)
            alike = alike.masked_fill(is_out, -torch.inf)
            logits = SCALE * SIMILARITIES["cosine"](first[block], second)
            chances = logits.masked_fill(is_out, -torch.inf).log_softmax(dim=1)
            losses.append(-chances[own])
            ranks.append((alike >= alike[own][:, None]).sum(dim=1))
            for at in (ranks[-1] > 1).nonzero().flatten().tolist():
                best = alike[at].argmax()
                verdict = {"predicted": rows[best].texts[1], "rank": ranks[-1][at].item()}
                verdict["confidence"] = chances[at, best].exp().item()
                mistakes.append(place_and_texts(rows[block[at]]) | verdict)
        rank = torch.cat(ranks).double()
        values = {"loss": torch.cat(losses), "accuracy": (rank == 1).double(), "mrr": 1 / rank}
        return Evaluation({name: x.mean().item() for name, x in values.items()}, (), mistakes)


def _ids(windows: Any) -> tuple[tuple[int, ...], ...]:
    return tuple(tuple(window.input_ids) for window in windows)


def _numbered(texts: list[Any]) -> Tensor:
    """For each text's windows, the place of the first text that the model reads alike."""
    places: dict[Any, int] = {}
    return torch.tensor([places.setdefault(_ids(each), at) for at, each in enumerate(texts)])
