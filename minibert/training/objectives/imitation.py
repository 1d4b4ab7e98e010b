"""The objective of distillation: on unlabelled text, do what the teacher does."""

import random
from collections.abc import Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from minibert.data import metrics
from minibert.data.batches import Batch, collate
from minibert.data.texts import Row
from minibert.data.windows import Window
from minibert.speed import onednn, optimize
from minibert.tasks.answers import QuestionAnswerer
from minibert.tasks.embedder import Embedder
from minibert.tasks.entities import EntityTagger
from minibert.tasks.runner import plain_outputs
from minibert.training.comparison import agreement, answers_of, optimized
from minibert.training.objective import CPU, Example, Forward, InMemory, hashed, seeded
from minibert.training.recipe import Recipe
from minibert.training.student import borders

TEMPERATURE = 2.0  # softens the teacher's probabilities, so that its second choices teach too
STATES_WEIGHT = 3.0  # of the layers' outputs in the loss, against the model's own
VECTOR_WEIGHT = 30.0  # a sentence vector says much more than a label does
SWAPPED_SHARE = 0.1  # of the tokens


def windows_of(task: Any, row: Row, number: int) -> list[Window]:
    """What the task would give its model for this row."""
    if isinstance(task, Embedder):  # the prompts take turns
        prompts = [task.pooling.prompt(name) for name in (None, *task.pooling.prompts)]
        return task.windows(prompts[number % len(prompts)] + row[0])
    ids = task.tokenizer.splitter().ids
    if isinstance(task, QuestionAnswerer):
        return task.question_windows(row[0], ids(row[1]))
    return task.windower().cut(*map(ids, row))


class Imitation(InMemory):
    scored_on = "eval"
    main_metric, metric_names = "agreement", ("agreement",)

    def __init__(
        self, task: Any, rows: Sequence[Row], held_out: Sequence[Row], recipe: Recipe
    ) -> None:
        """`task` runs the teacher."""
        if isinstance(task, QuestionAnswerer):
            task.allow_long_questions()
        windows = [x for number, row in enumerate(rows) for x in windows_of(task, row, number)]
        super().__init__([Example(window, {}) for window in windows])
        self.task, self.held_out, self.recipe = task, held_out, recipe
        self.special = set(task.tokenizer.all_special_ids)
        self.teacher: Any = None  # optimised at the first step, on the device of that step
        self.teacher_answers: Any = None

    def scored_fingerprint(self) -> str:
        return hashed(self.held_out)

    def in_order(self, rng: random.Random) -> list[Example]:
        """Rows of one length share a batch. A small model's step is then faster, since
        attention takes one call, and the kernels meet few shapes."""
        rows = sorted(super().in_order(rng), key=lambda x: -len(x.window.input_ids))
        size = self.recipe.batch_size
        *full, last = (rows[at : at + size] for at in range(0, self.size, size))
        return list(chain(*rng.sample(full, len(full)), last))

    def examples(self, seed: int, epoch: int, places: range) -> list[Example]:
        rng = seeded(seed, epoch, places.start)
        return [self._with_noise(each, rng) for each in super().examples(seed, epoch, places)]

    def _with_noise(self, example: Example, rng: random.Random) -> Example:
        """The teacher can label anything. Swapped tokens make every epoch's text new, and bring in
        the words that the text lacks."""
        ids = list(example.window.input_ids)
        for at, old in enumerate(ids):
            if rng.random() < SWAPPED_SHARE and old not in self.special:
                new = rng.choice(rng.choice(self.all_examples).window.input_ids)
                if rng.random() < 0.5:  # half come from the text, and half from anywhere
                    new = rng.randrange(len(self.task.tokenizer))
                ids[at] = old if new in self.special else new
        return Example(example.window._replace(input_ids=ids), {})

    def loss(self, forward: Forward, part: list[Example], whole: list[Example]) -> Tensor:
        batch = collate([example.window for example in part], CPU)
        ours = forward(**batch, output_hidden_states=True)
        theirs = self._teach(batch, ours["hidden_states"][0].device)
        real = batch["attention_mask"].to(ours["hidden_states"][0].device)
        tokens = sum(len(example.window.input_ids) for example in whole)
        errors = self._output_errors(ours, theirs, real)
        loss = errors.sum() / (tokens if isinstance(self.task, EntityTagger) else len(whole))
        ours, theirs = ours["hidden_states"], theirs["hidden_states"]
        if ours[-1].shape == theirs[-1].shape:
            pairs = zip(ours[1:], borders(len(theirs) - 1, len(ours) - 1)[1:], strict=True)
            apart = sum(_relative_error(own, theirs[at])[real].sum() for own, at in pairs)
            loss = loss + STATES_WEIGHT * apart / (tokens * (len(ours) - 1))
        return loss

    @torch.no_grad()
    def _teach(self, batch: Batch, device: torch.device) -> Any:
        if self.teacher is None:
            precision = "int8" if onednn.takes(device, torch.int8) else self.recipe.precision
            self.teacher = optimize(self.task.plain_model.to(device), precision)
        inputs = {name: x.to(device) for name, x in batch.items()} | plain_outputs(self.teacher)
        return self.teacher(**inputs | {"output_hidden_states": True})

    def _output_errors(self, ours: Any, theirs: Any, real: Tensor) -> Tensor:
        """For each row, or for a tagger each token."""
        task, config = self.task, self.task.config
        if isinstance(task, Embedder):
            a, b = (task.pooling(x["last_hidden_state"], real) for x in (ours, theirs))
            return VECTOR_WEIGHT * _relative_error(*map(task.pooling.finish, (a, b)))
        if isinstance(task, QuestionAnswerer):
            start, end = (_divergence(ours[x], theirs[x]) for x in ("start_logits", "end_logits"))
            return (start + end) / 2
        a, b = ours["logits"].float(), theirs["logits"]
        if isinstance(task, EntityTagger):
            return _divergence(a[real], b[real])
        has_no_softmax = config.problem_type in ("regression", "multi_label_classification")
        if has_no_softmax or config.num_labels == 1:
            return functional.smooth_l1_loss(a, b, reduction="none").mean(dim=1)
        return _divergence(a, b)

    def evaluate(self, model: Any) -> metrics.Metrics:
        if self.teacher_answers is None:
            self.teacher_answers = answers_of(
                optimized(self.task, self.task.plain_model), self.held_out
            )
        found = answers_of(optimized(self.task, model), self.held_out)
        return {"agreement": agreement(self.task, found, self.teacher_answers)[0]}


def _divergence(ours: Tensor, theirs: Tensor) -> Tensor:
    """Kullback-Leibler, over the last axis. Softening shrinks the gradient by the square."""
    own, target = (functional.log_softmax(x.float() / TEMPERATURE, dim=-1) for x in (ours, theirs))
    return (target.exp() * (target - own)).sum(dim=-1) * TEMPERATURE**2


def _relative_error(ours: Tensor, theirs: Tensor) -> Tensor:
    """The squared distance between two vectors, as a share of the teacher's squared length."""
    return (ours - theirs).square().sum(dim=-1) / theirs.square().sum(dim=-1).clamp(min=1e-12)
