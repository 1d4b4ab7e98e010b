"""The objectives for labelled files. Each cuts text into the windows that its task class reads,
and is scored through that class, so training and inference cannot drift apart."""

from abc import abstractmethod
from bisect import bisect_left, bisect_right
from functools import lru_cache
from itertools import accumulate, chain
from typing import Any, ClassVar

from minibert.data import metrics
from minibert.data.labelled import Dataset
from minibert.data.labels import in_order
from minibert.data.tags import split_tag, tag_spans
from minibert.data.windows import QUESTION_TOKENS, Windower
from minibert.errors import FileFormatError, InputError
from minibert.heads import IGNORE
from minibert.tasks.answers import QuestionAnswerer, score_answerer
from minibert.tasks.classifier import Classifier
from minibert.tasks.entities import EntityTagger
from minibert.tasks.task import Task
from minibert.training.objective import SAMPLE_SIZE, Example, InMemory, seeded


class Supervised(InMemory):
    task_class: ClassVar[type[Task]]

    def __init__(
        self, train: Dataset, held_out: Dataset | None, labels: list[str], windower: Windower
    ) -> None:
        self.task, self.labels, self.windower = train.task, labels, windower
        self.ids = windower.tokenizer.splitter().ids
        self.label_ids = {label.casefold(): index for index, label in enumerate(labels)}
        super().__init__([example for row in train.rows for example in self.row_examples(row)])
        self.scored_on = "train" if held_out is None else "eval"
        self.scored_rows = (
            held_out.rows
            if held_out
            else seeded().sample(train.rows, min(SAMPLE_SIZE, len(train.rows)))
        )

    @staticmethod
    def head_settings(train: Dataset, held_out: Dataset | None) -> tuple[list[str], str | None]:
        """The head's labels and its problem type. Raises if the files cannot be trained on."""
        return [], None

    @abstractmethod
    def row_examples(self, row: Any) -> list[Example]: ...

    def reader(self, model: Any) -> Any:
        tokenizer, length = self.windower.tokenizer, self.windower.max_length
        return self.task_class(model, tokenizer, precision="float32", max_length=length)


class Classes(Supervised):
    """One label, several, or a number. Every window of a long row carries the row's label."""

    task_class = Classifier

    @staticmethod
    def head_settings(train: Dataset, held_out: Dataset | None) -> tuple[list[str], str | None]:
        if held_out and len(held_out.rows[0].texts) != len(train.rows[0].texts):
            raise FileFormatError(
                f"only one of {train.source} and {held_out.source} has pairs; make them alike"
            )
        if train.task == "regression":
            return ["score"], "regression"
        labels = in_order({label for row in train.rows for label in row.label})
        if len(labels) < 2:
            raise FileFormatError(f"{train.source} has the labels {labels}; a classifier needs two")
        known = {label.casefold() for label in labels}
        for row in held_out.rows if held_out else []:
            if held_out and (
                unknown := [label for label in row.label if label.casefold() not in known]
            ):
                raise held_out.source.error(
                    row.line, f"no training row has the label {unknown[0]!r}; fix it"
                )
        return labels, (
            "multi" if train.task == "multi-label" else "single"
        ) + "_label_classification"

    def row_examples(self, row: Any) -> list[Example]:
        target = row.label
        if self.task != "regression":
            ids = [self.label_ids[label.casefold()] for label in row.label]
            target = (
                ids[0]
                if self.task == "classification"
                else [float(i in ids) for i in range(len(self.labels))]
            )
        cut: Any = self.windower.single if len(row.texts) == 1 else self.windower.pair
        return [Example(window, {"labels": target}) for window in cut(*map(self.ids, row.texts))]

    def evaluate(self, model: Any) -> metrics.Metrics:
        found = self.reader(model)(*zip(*(row.texts for row in self.scored_rows), strict=True))
        right = [row.label for row in self.scored_rows]
        if self.task == "regression":
            return metrics.regression_metrics([each.score for each in found], right)
        chosen = [
            {each.label}
            if self.task == "classification"
            else {k for k, v in each.scores.items() if v > 0.5}
            for each in found
        ]
        right = [{self.labels[self.label_ids[x.casefold()]] for x in row} for row in right]
        # Of two classes, papers report the F1 of the positive one. Only the user knows which it is.
        return metrics.class_metrics(chosen, right, self.labels if len(self.labels) == 2 else ())


class Entities(Supervised):
    """Tags of any scheme are trained as IOB2, on the first piece of each word."""

    task_class = EntityTagger

    @staticmethod
    def head_settings(train: Dataset, held_out: Dataset | None) -> tuple[list[str], str | None]:
        kinds = sorted({split_tag(tag)[1] for row in train.rows for tag in row.tags} - {""})
        if not kinds:
            raise FileFormatError(f"{train.source} has no entity; tag some words")
        return ["O", *(f"{prefix}-{kind}" for kind in kinds for prefix in "BI")], None

    def row_examples(self, row: Any) -> list[Example]:
        splitter = self.windower.tokenizer.splitter()
        pieces = splitter.ids_by_word(row.words)
        ids, starts = list(chain(*pieces)), list(accumulate(map(len, pieces), initial=0))
        tags = ["O"] * len(ids)
        for kind, first, stop in tag_spans(row.tags):
            for token in range(starts[first], starts[stop]):
                tags[token] = f"{'B' if token == starts[first] else 'I'}-{kind}"
        # The file's word "@ada" is two words to BERT, and each will be tagged on its own.
        labels = [IGNORE] * len(ids)
        for word in splitter.word_slices(ids):
            labels[word.start] = self.label_ids[tags[word.start].casefold()]
        return [
            Example(w, {}, [IGNORE, *labels[w.span], IGNORE]) for w in self.windower.single(ids)
        ]

    def evaluate(self, model: Any) -> metrics.Metrics:
        tagged = self.reader(model).word_tags([row.words for row in self.scored_rows])
        found = [[tag.upper() for tag in tags] for tags, _ in tagged]
        right = [[tag.upper() for tag in row.tags] for row in self.scored_rows]
        return metrics.entity_metrics(found, right)


class Answers(Supervised):
    """A window that doesn't hold the whole answer is trained to point at [CLS]."""

    task_class = QuestionAnswerer

    def __init__(
        self, train: Dataset, held_out: Dataset | None, labels: list[str], windower: Windower
    ) -> None:
        # SQuAD itself has a few questions past the usual 64 tokens, and none may be cut.
        self.longest_question = max(windower.max_length // 2, QUESTION_TOKENS)
        self.tokenize = lru_cache(maxsize=1)(windower.tokenizer.splitter().ids_and_offsets)
        ids = windower.tokenizer.splitter().ids
        for source, _, rows, *_ in filter(None, (train, held_out)):
            for question, *_ in rows:
                try:
                    windower.question(ids(question), [], self.longest_question)
                except InputError as error:
                    problem = f"the question {question[:40]!r} is too long; raise --max-length"
                    raise FileFormatError(f"{source}: {problem}") from error
        super().__init__(train, held_out, labels, windower)

    def row_examples(self, row: Any) -> list[Example]:
        ids, offsets = self.tokenize(row.context)
        first = last = -1
        if row.answers:  # the tokens that overlap the first answer
            first = bisect_right(offsets, row.answers[0][0], key=lambda offset: offset[1])
            last = bisect_left(offsets, row.answers[0][1], key=lambda offset: offset[0]) - 1
        examples = []
        for window in self.windower.question(self.ids(row.question), ids, self.longest_question):
            holds_it = window.span.start <= first <= last < window.span.stop
            start, end = (first + window.shift, last + window.shift) if holds_it else (0, 0)
            examples.append(Example(window, {"start_positions": start, "end_positions": end}))
        return examples

    def evaluate(self, model: Any) -> metrics.Metrics:
        answerer = self.reader(model)
        answerer.max_question_length = self.longest_question
        return score_answerer(answerer, self.scored_rows)


OBJECTIVES: dict[str, type[Supervised]] = {
    "classification": Classes,
    "multi-label": Classes,
    "regression": Classes,
    "ner": Entities,
    "qa": Answers,
}
