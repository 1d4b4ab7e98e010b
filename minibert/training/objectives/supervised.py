"""What the objectives for labelled rows share. Each cuts text into the windows that its task class
reads, and is scored through that class, so training and inference cannot drift apart."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, TypeVar

from minibert.base.pretrained import BertPreTrainedModel
from minibert.data.batches import Batch
from minibert.data.evaluation import Evaluation
from minibert.data.labelled import Dataset
from minibert.data.windows import Window
from minibert.speed.search import optimizations_of
from minibert.tasks.runner import Reader, Runner
from minibert.tasks.task import Task
from minibert.training.objective import SAMPLE_SIZE, Example, InMemory, hashed, seeded, to_batch
from minibert.training.start import running

T = TypeVar("T")


class Supervised(InMemory):
    task_class: ClassVar[type[Task]]

    def __init__(self, task: Any, train: Dataset | None, held_out: Dataset | None) -> None:
        """Without `train` it can only score. Raises if a row does not suit the model."""
        self.task, self.windower = task, task.windower()
        self.ids = task.tokenizer.splitter().ids
        self.datasets = [each for each in (train, held_out) if each]
        self.kind, self.trains = self.datasets[0].task, train is not None
        self.prepare()
        rows = train.rows if train else []
        super().__init__([example for row in rows for example in self.row_examples(row)])
        self.scored_on = "train" if held_out is None else "eval"
        self.scored_rows = (
            held_out.rows if held_out else seeded().sample(rows, min(SAMPLE_SIZE, len(rows)))
        )

    @staticmethod
    def head_settings(train: Dataset, held_out: Dataset | None) -> tuple[list[str], str | None]:
        """A new head's labels and its problem type. Raises if the files cannot be trained on."""
        return [], None

    def prepare(self) -> None:
        """Check the datasets against the model, and work out what `row_examples` needs."""

    def scored_fingerprint(self) -> str:
        return hashed(self.essence(x) for row in self.scored_rows for x in self.row_examples(row))

    def describe(self) -> str:
        return "\n".join(each.describe() for each in self.datasets)

    @abstractmethod
    def row_examples(self, row: Any) -> list[Any]: ...

    @abstractmethod
    def score(self, task: Any, rows: list[Any]) -> Evaluation: ...

    def evaluate(self, model: Any, precision: str = "float32") -> Evaluation:
        runner = LossRunner(model)
        runner.on_batch = self.task.runner.on_batch
        already = optimizations_of(model)
        if not (already and already.precision == precision):
            runner.optimize(precision)
        return self.score(running(self.task, runner), self.scored_rows)

    def noting_loss(self, task: Any, rows: list[Any]) -> "LossRunner":
        """From now on, the task's call on these rows also finds the model's own loss."""
        task.runner.examples = [example for row in rows for example in self.row_examples(row)]
        return task.runner


class LossRunner(Runner):
    """Adds each window's targets to the task's call, so that the loss costs no second pass."""

    def __init__(self, model: BertPreTrainedModel) -> None:
        super().__init__(model)
        self.examples: list[Example] = []  # one for each window of the task's call, in order
        self.loss = 0.0

    def run(self, groups: Sequence[Sequence[Window]], read: Reader[T]) -> list[list[T]]:
        terms = max(sum(example.terms for example in self.examples), 1)

        def read_with_loss(model: Any, batch: Batch, numbers: list[int]) -> Iterable[T]:
            part, config = [self.examples[number] for number in numbers], self.model.config
            problem_type = config.problem_type  # a loss records one, which would change the scores
            try:
                output = model(**batch | to_batch(part, self.model.device))
            finally:
                config.problem_type = problem_type
            self.loss += output["loss"].item() * sum(example.terms for example in part) / terms
            return read(lambda **_: output, batch, numbers)

        return super().run(groups, read_with_loss if self.examples else read)


def place_and_texts(row: Any) -> dict[str, Any]:
    """How a table's row starts in the list of mistakes."""
    return {"line": row.line} | dict(zip(("text", "text_pair"), row.texts, strict=False))


def errors_of(rows: list[Any], found: list[float]) -> list[dict[str, Any]]:
    """No number is exactly right, so every row is listed."""
    return [
        place_and_texts(row) | {"label": row.label, "predicted": x, "error": abs(x - row.label)}
        for row, x in zip(rows, found, strict=True)
    ]
