"""A command for each task class. Output row n belongs to input row n."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import groupby
from typing import Any

import minibert
from minibert.base.defaults import CHECKPOINTS, RERANKER
from minibert.base.files import check_writable, write_npy
from minibert.base.options import check_has_mask, check_question
from minibert.base.terminal import json_line
from minibert.cli import arguments, reports
from minibert.cli.arguments import Args, Parser, positive
from minibert.cli.rows import Input, Row, choose_source, layout, numbered, read_rows
from minibert.data import tables
from minibert.data.columns import CONTEXTS, Column
from minibert.data.texts import is_table
from minibert.errors import InputError

Results = Iterable[tuple[Row, Any]]


def add_commands(commands: Any) -> None:
    def add(run: Callable[[Args], None], task: str, *examples: str, pairs: bool = False) -> Parser:
        parser = arguments.add_command(commands, run, *examples)
        parser.set_defaults(task=task)
        arguments.add_model(parser, None, CHECKPOINTS[task])
        arguments.add_device(parser)
        arguments.add_precision(parser)
        arguments.add_input(parser, pairs)
        arguments.add_json(parser)
        parser.add_argument("--max-length", type=positive, metavar="N", help="tokens in a window")
        parser.add_argument("--truncate", action="store_true", help="read only the first window")
        return parser

    def add_top_k(parser: Parser, default: int | None, meaning: str) -> None:
        parser.add_argument("--top-k", type=positive, default=default, metavar="K", help=meaning)

    texts: dict[str, Any] = {"nargs": "*", "metavar": "TEXT"}

    parser = add(fill_mask, "FillMask", '"The capital of France is [MASK]."')
    parser.add_argument("texts", **texts)
    add_top_k(parser, 5, "guesses for each mask (default: 5)")
    parser.add_argument("--candidates", nargs="+", metavar="WORD", help="score just these words")

    parser = add(next_sentence, "NextSentence", '"It began to rain." "We ran inside."', pairs=True)
    parser.add_argument("first", nargs="?", metavar="FIRST")
    parser.add_argument("second", nargs="?", metavar="SECOND")

    parser = add(embed, "Embedder", "--input sentences.txt --output vectors.npy")
    parser.add_argument("texts", **texts)
    parser.add_argument("--output", metavar="FILE.npy", help="write a float32 matrix, a row a text")
    parser.add_argument("--prompt-name", metavar="NAME", help="one of the checkpoint's prompts")

    parser = add(similarity, "Embedder", '"a pet" "The cat sleeps." "Stocks fell."')
    parser.add_argument("query", metavar="QUERY")
    parser.add_argument("texts", **texts)
    add_top_k(parser, 10, "how many of the best to show (default: 10)")

    parser = add(
        classify,
        "Classifier",
        '"A wonderful film."',
        '--query "Who wrote Emma?" --input passages.txt',
        pairs=True,
    )
    parser.add_argument("texts", **texts)
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--pair", metavar="TEXT", help="a second text, read with each text")
    either.add_argument("--query", metavar="TEXT", help=f"rerank the texts for it, with {RERANKER}")
    add_top_k(parser, None, "with --query: show only the best, in order")

    parser = add(ner, "EntityTagger", '"Ada Lovelace was born in London."')
    parser.add_argument("texts", **texts)
    parser.add_argument(
        "--words", action="store_true", help="only spaces split words; places then count words"
    )

    parser = add(
        answer,
        "QuestionAnswerer",
        '"Where was Ada born?" "Ada was born in London."',
        '"Who signed it?" --input report.txt',
        pairs=True,
    )
    parser.add_argument("question", nargs="?", metavar="QUESTION")
    parser.add_argument("context", nargs="?", metavar="CONTEXT")
    add_top_k(parser, None, "give up to K answers")
    parser.add_argument("--must-answer", action="store_true", help="never say there is no answer")
    parser.add_argument(
        "--max-question-length",
        type=positive,
        default=64,
        metavar="N",
        help="in tokens (default: 64)",
    )
    parser.add_argument(
        "--show-windows", action="store_true", help="show the model's inputs instead"
    )


def fill_mask(args: Args) -> None:
    """Guess the word behind each [MASK]."""

    def compute(task: Any, rows: list[Row]) -> Any:
        return task(_texts(rows), args.top_k, candidates=args.candidates)

    given = Input.of(args, numbered(args.texts))
    results = given.results(_loader(args), compute, lambda row: check_has_mask(row.text))
    _print(args, results, partial(reports.masks, as_table=len(args.texts) == 1))


def next_sentence(args: Args) -> None:
    """Give the probability that one text follows another.

    A file has a tab between the two texts of each line, or is a table.
    """
    if args.first is not None and args.second is None:
        raise InputError("there is only one text; give the second as another argument")
    rows = [] if args.first is None else [Row(1, args.first, args.second, is_argument=True)]
    _print(args, Input.of(args, rows, "always").results(_loader(args), _call), reports.probability)


def embed(args: Args) -> None:
    """Turn each text into a vector."""
    if args.output:
        check_writable(args.output, suffixes=[".npy"])

    def compute(task: Any, rows: list[Row]) -> Any:
        return task(_texts(rows), prompt_name=args.prompt_name)

    results = Input.of(args, numbered(args.texts)).results(_loader(args), compute, skip_empty=False)
    if args.output:
        write_npy(args.output, (vector.numpy() for _, vector in results))
    else:
        _print(args, results, reports.vector)


def similarity(args: Args) -> None:
    """Rank texts by how close their meaning is to a query's."""

    def compute(task: Any, rows: list[Row]) -> Any:
        return task.similarity(args.query, _texts(rows)).tolist()

    _print_best(args, Input.of(args, numbered(args.texts)).results(_loader(args), compute))


def classify(args: Args) -> None:
    """Label texts or pairs, or rerank texts for a query."""
    if args.top_k and args.query is None:
        raise InputError("--top-k ranks texts for a query; add --query")
    if args.query is not None:
        args.model = args.model or RERANKER

    def compute(task: Any, rows: list[Row]) -> Any:
        if args.query is None:
            return _call(task, rows) if args.pair is None else task(_texts(rows), args.pair)
        if len(task.config.id2label) != 1:
            raise InputError(f"{args.model} gives classes, not one score; choose a reranker")
        return task(args.query, _texts(rows))

    pairs = "maybe" if args.query is None and args.pair is None else "never"
    results = Input.of(args, numbered(args.texts), pairs).results(_loader(args), compute)
    if args.top_k:
        _print_best(args, ((row, found and found.score) for row, found in results))
    else:
        _print(args, results, reports.prediction)


def ner(args: Args) -> None:
    """Find the names of people, places and organisations."""

    def compute(task: Any, rows: list[Row]) -> Any:
        if args.words:
            return task([row.text.split() for row in rows], is_split_into_words=True)
        return task(_texts(rows))

    results = Input.of(args, numbered(args.texts)).results(_loader(args), compute)
    _print(args, results, reports.entities)


def answer(args: Args) -> None:
    """Find the answer to a question in a text of any length.

    With a QUESTION, a text file is one context and a table has a context in each row.
    Without one, each row holds a question and its context: two columns, or a tab between them.
    """

    def compute(task: Any, rows: list[Row]) -> Any:
        if args.show_windows:
            return [task.windows(row.text, row.pair) for row in rows]
        return _call(task, rows, top_k=args.top_k or 1, must_answer=args.must_answer)

    load = _loader(args, max_question_length=args.max_question_length)
    results = _questions(args).results(load, compute, lambda row: check_question(row.text))
    as_answers = partial(reports.answers, several=bool(args.top_k))
    _print(args, results, reports.windows if args.show_windows else as_answers)


def _questions(args: Args) -> Input:
    source = choose_source(args, args.context is not None)
    if source is None:
        return Input([Row(1, args.question, args.context, is_argument=True)])
    if args.question is None:
        return Input(read_rows(args, source, pairs="always"), source)
    if not is_table(source, args.column, args.pair_column, layout(args)):
        return Input([Row(1, args.question, source.text())], source)
    column = Column("--column", CONTEXTS, args.column or args.pair_column)
    cells = tables.read_table(source, [column], layout(args))
    rows = (Row(n, args.question, tables.as_text(source, n, text)) for n, (text,), _ in cells)
    return Input(rows, source)


def _loader(args: Args, **options: Any) -> Callable[[], Any]:
    for name in ("device", "precision", "truncate", "max_length"):
        options[name] = getattr(args, name)
    return lambda: getattr(minibert, args.task).from_pretrained(args.model, **options)


def _texts(rows: list[Row]) -> list[str]:
    return [row.text for row in rows]


def _call(task: Any, rows: list[Row], **options: Any) -> Iterator[Any]:
    """The task's result for each row, whether it is one text or a pair."""
    for is_pair, group in groupby(rows, lambda row: row.pair is not None):
        _, texts, pairs, _ = zip(*group, strict=True)
        yield from task(texts, pairs, **options) if is_pair else task(texts, **options)


def _print(args: Args, results: Results, report: Callable[[Row, Any], reports.Report]) -> None:
    for row, found in results:
        record, readable = report(row, found)
        print(json_line(record | row.place) if args.json else readable)


def _print_best(args: Args, scores: Results) -> None:
    present = ((row, score) for row, score in scores if score is not None)
    _print(args, heapq.nlargest(args.top_k, present, key=lambda each: each[1]), reports.ranked)
