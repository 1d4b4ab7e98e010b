"""QuestionAnswerer: the span of a context that answers a question."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any, overload

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from minibert.base.options import check_positive, check_question
from minibert.data.batches import Batch
from minibert.data.windows import QUESTION_STEP, QUESTION_TOKENS, QUESTION_WINDOW, Window
from minibert.heads import BertForQuestionAnswering
from minibert.tasks.task import Array, Task, Texts, as_columns, locate
from minibert.tokenizer import Tokenizer
from minibert.tokenizer.splitter import Offset


@dataclass(frozen=True)
class Answer:
    text: str  # the caller's context[start:end]
    start: int
    end: int
    score: float  # P(starts there) × P(ends there), over the whole context


@dataclass(frozen=True)
class QuestionWindow:
    """One row as the model reads it: [CLS] question [SEP] context[start:end] [SEP]."""

    question: str
    context: str
    start: int
    end: int
    tokens: list[str]
    input_ids: list[int]
    token_type_ids: list[int]


def best_spans(start: Array, end: Array, longest: int, count: int) -> list[tuple[float, int, int]]:
    """The `count` highest (start[i] + end[j], i, j) with i <= j < i + longest.

    The best start and the best end, each taken alone, can come in the wrong order.
    """
    longest = min(longest, len(start))
    if not longest:
        return []
    ends = sliding_window_view(np.append(end, [-np.inf] * (longest - 1)), longest)  # [i, j - i]
    sums, places = torch.from_numpy(start[:, None] + ends).flatten().topk(min(count, ends.size))
    return [
        (total, place // longest, place // longest + place % longest)
        for total, place in zip(sums.tolist(), places.tolist(), strict=True)
        if total > -np.inf
    ]


class QuestionAnswerer(Task):
    model_class = BertForQuestionAnswering
    takes_own_head = True
    window_length = QUESTION_WINDOW

    def __init__(
        self,
        model: BertForQuestionAnswering,
        tokenizer: Tokenizer,
        *,
        step: int = QUESTION_STEP,
        max_question_length: int = QUESTION_TOKENS,
        max_answer_length: int = 30,
        **options: Any,
    ) -> None:
        """The lengths are in tokens, and `step` is how far one window starts after the last."""
        check_positive(
            step=step, max_question_length=max_question_length, max_answer_length=max_answer_length
        )
        super().__init__(model, tokenizer, **options)
        self.step = step
        self.max_question_length = max_question_length
        self.max_answer_length = max_answer_length

    @overload
    def __call__(
        self,
        question: str,
        context: str,
        *,
        top_k: None = None,
        must_answer: bool = False,
        truncate: bool | None = None,
    ) -> Answer | None: ...
    @overload
    def __call__(
        self,
        question: str,
        context: str,
        *,
        top_k: int,
        must_answer: bool = False,
        truncate: bool | None = None,
    ) -> list[Answer]: ...
    @overload
    def __call__(
        self,
        question: Iterable[str],
        context: Iterable[str],
        *,
        top_k: None = None,
        must_answer: bool = False,
        truncate: bool | None = None,
    ) -> list[Answer | None]: ...
    @overload
    def __call__(
        self,
        question: Iterable[str],
        context: Iterable[str],
        *,
        top_k: int,
        must_answer: bool = False,
        truncate: bool | None = None,
    ) -> list[list[Answer]]: ...
    def __call__(
        self,
        question: Texts,
        context: Texts,
        *,
        top_k: int | None = None,
        must_answer: bool = False,
        truncate: bool | None = None,
    ) -> Answer | list[Any] | None:
        """The best Answer, or None if there is none. With `top_k`, a list of up to so many."""
        check_positive(top_k=top_k)
        (questions, contexts), is_single = as_columns(question, context)
        tokenize = cache(self.tokenizer.splitter().ids_and_offsets)  # questions share contexts
        groups = [
            self.question_windows(q, tokenize(c)[0], truncate)
            for q, c in zip(questions, contexts, strict=True)
        ]

        def read(model: Any, batch: Batch, _: list[int]) -> Array:
            out = model(**batch)
            logits = torch.stack([out["start_logits"], out["end_logits"]], dim=1)  # [B, 2, S]
            return logits.float().cpu().numpy()

        results: list[Any] = []
        for text, windows, logits in zip(
            contexts, groups, self.runner.run(groups, read), strict=True
        ):
            answers = self._answers(
                text, tokenize(text)[1], windows, logits, top_k or 1, must_answer
            )
            results.append(answers if top_k else next(iter(answers), None))
        return results[0] if is_single else results

    def windows(self, question: str, context: str) -> list[QuestionWindow]:
        """What the model is given for this question and context."""
        ids, offsets = self.tokenizer.splitter().ids_and_offsets(context)
        shown = []
        for window in self.question_windows(question, ids):
            held = offsets[window.span] or [(0, 0)]
            start, end = held[0][0], held[-1][1]
            tokens = self.tokenizer.convert_ids_to_tokens(window.input_ids)
            shown.append(
                QuestionWindow(
                    question,
                    context[start:end],
                    start,
                    end,
                    tokens,
                    window.input_ids,
                    window.token_type_ids,
                )
            )
        return shown

    def allow_long_questions(self) -> None:
        """For a whole file. SQuAD itself has a few past the usual limit, and none may be cut."""
        self.max_question_length = max(self.windower().max_length // 2, self.max_question_length)

    def question_windows(
        self, question: str, context_ids: list[int], truncate: bool | None = None
    ) -> list[Window]:
        check_question(question)
        question_ids = self._ids(question)
        return self.windower(truncate).question(
            question_ids, context_ids, self.max_question_length, self.step
        )

    def _answers(
        self,
        context: str,
        offsets: list[Offset],
        windows: list[Window],
        logits: list[Array],
        count: int,
        must_answer: bool,
    ) -> list[Answer]:
        spans = []
        # For the softmax: each token's highest start and end logit, and last those of "no answer".
        highest = np.full((2, len(offsets) + 1), -np.inf)
        highest[:, -1] = min((row[:, 0] for row in logits), key=np.sum)
        for window, row in zip(windows, logits, strict=True):
            in_context = row[:, window.positions(window.span)]
            np.maximum(highest[:, window.span], in_context, out=highest[:, window.span])
            # A window says "not here" by pointing at [CLS].
            to_beat = -np.inf if must_answer else row[:, 0].sum()
            # Ask for spares: the pieces of one character, such as 한, give the same span.
            for total, first, last in best_spans(
                in_context[0], in_context[1], self.max_answer_length, 9 * count
            ):
                if total > to_beat:
                    spans.append((total, window.span.start + first, window.span.start + last))

        normalizer = np.logaddexp.reduce(highest, axis=1).sum()
        answers: dict[Offset, Answer] = {}
        for total, first, last in sorted(spans, reverse=True):
            start, end = locate(context, offsets, first, last)
            if start < end:  # BPE has pieces that are only spaces
                score = float(np.exp(total - normalizer))
                answers.setdefault((start, end), Answer(context[start:end], start, end, score))
            if len(answers) == count:
                break
        return list(answers.values())
