"""The objective for question answerers."""

from bisect import bisect_left, bisect_right
from functools import lru_cache
from typing import Any

from minibert.data import metrics
from minibert.data.evaluation import Evaluation
from minibert.errors import FileFormatError, InputError
from minibert.tasks.answers import QuestionAnswerer
from minibert.training.objective import Example
from minibert.training.objectives.supervised import Supervised


class Answers(Supervised):
    """A window that doesn't hold the whole answer is trained to point at [CLS]."""

    task_class, main_metric = QuestionAnswerer, "f1"
    metric_names = ("loss", "exact_match", "f1")

    def prepare(self) -> None:
        self.task.allow_long_questions()
        self.tokenize = lru_cache(maxsize=1)(self.task.tokenizer.splitter().ids_and_offsets)
        for source, _, rows, *_ in self.datasets:
            for question, *_ in rows:
                try:
                    self.task.question_windows(question, [])
                except InputError as error:
                    problem = f"the question {question[:40]!r} is too long; raise --max-length"
                    raise FileFormatError(f"{source}: {problem}") from error

    def row_examples(self, row: Any) -> list[Example]:
        ids, offsets = self.tokenize(row.context)
        first = last = -1
        if row.answers:  # the tokens that overlap the first answer
            first = bisect_right(offsets, row.answers[0][0], key=lambda offset: offset[1])
            last = bisect_left(offsets, row.answers[0][1], key=lambda offset: offset[0]) - 1
        examples = []
        for window in self.task.question_windows(row.question, ids):
            holds_it = window.span.start <= first <= last < window.span.stop
            start, end = (first + window.shift, last + window.shift) if holds_it else (0, 0)
            examples.append(Example(window, {"start_positions": start, "end_positions": end}))
        return examples

    def score(self, task: QuestionAnswerer, rows: list[Any]) -> Evaluation:
        """If every question has an answer, as in SQuAD 1.1, then "no answer" is not on offer."""
        runner, must_answer = self.noting_loss(task, rows), all(row.answers for row in rows)
        texts = [row.question for row in rows], [row.context for row in rows]
        answers = task(*texts, must_answer=must_answer)
        found = [each.text if each else "" for each in answers]
        names, outcomes, mistakes = ("no answer", "answer"), [], []
        for number, (row, text, answer) in enumerate(zip(rows, found, answers, strict=True), 1):
            outcomes.append((names[bool(row.answers)], names[bool(text)]))
            if not metrics.answer_metrics([text], [row])["exact_match"]:
                right = list(dict.fromkeys(row.context[start:end] for start, end in row.answers))
                mistakes.append(
                    {"number": number, "question": row.question, "context": row.context}
                    | {"label": right, "predicted": text}
                    | {"confidence": answer.score if answer else 0.0}
                )
        scores = {"loss": runner.loss} | metrics.answer_metrics(found, rows)
        return Evaluation(scores, () if must_answer else outcomes, mistakes)
