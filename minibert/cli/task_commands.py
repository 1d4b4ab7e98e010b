"""A command for each task class. Output row n belongs to input row n."""

import heapq
from collections.abc import Callable, Iterable
from dataclasses import asdict
from functools import partial
from typing import Any

import minibert
from minibert.cli import arguments
from minibert.cli.arguments import Args, Parser, positive
from minibert.cli.rows import Input, Row, choose_source, is_table, numbered, read_rows
from minibert.defaults import CHECKPOINTS, RERANKER
from minibert.errors import InputError
from minibert.files import check_writable, write_npy
from minibert.options import check_has_mask
from minibert.readers import tables
from minibert.terminal import json_line, printable, table

SHOWN = 70  # characters of an input that a line of results repeats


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
    for row, masks in given.results(
        partial(_load, args), compute, lambda row: check_has_mask(row.text)
    ):
        masks = masks or []
        if args.json:
            print(
                json_line({"text": row.text, "masks": [list(map(asdict, each)) for each in masks]})
            )
        elif len(args.texts) == 1:  # there is room for a table
            print("\n\n".join(table((c.token, f"{c.score:.4f}") for c in each) for each in masks))
        else:
            guesses = (", ".join(f"{c.token} {c.score:.4f}" for c in each) for each in masks)
            print(printable("  |  ".join(guesses)))


def next_sentence(args: Args) -> None:
    """Give the probability that one text follows another.

    A file has a tab between the two texts of each line, or is a table.
    """
    if args.first is not None and args.second is None:
        raise InputError("there is only one text; give the second as another argument")
    given = Input.of(
        args, [] if args.first is None else [Row(1, args.first, args.second)], "always"
    )
    for row, score in given.results(
        partial(_load, args), lambda task, rows: task(_texts(rows), _pairs(rows))
    ):
        record = {"first": row.text, "second": row.pair, "probability": score}
        print(json_line(record) if args.json else "" if score is None else f"{score:.4f}")


def embed(args: Args) -> None:
    """Turn each text into a vector."""
    if args.output:
        check_writable(args.output, suffixes=[".npy"])
    given = Input.of(args, numbered(args.texts))
    vectors = given.results(
        partial(_load, args), lambda task, rows: task(_texts(rows)).numpy(), skip_empty=False
    )
    if args.output:
        write_npy(args.output, (vector for _, vector in vectors))
        return
    for row, vector in vectors:
        numbers = vector.tolist()
        record = {"text": row.text, "vector": numbers}
        print(json_line(record) if args.json else " ".join(f"{number:.6f}" for number in numbers))


def similarity(args: Args) -> None:
    """Rank texts by how close their meaning is to a query's."""
    given = Input.of(args, numbered(args.texts))
    _print_best(
        args,
        given.results(
            partial(_load, args),
            lambda task, rows: task.similarity(args.query, _texts(rows)).tolist(),
        ),
    )


def classify(args: Args) -> None:
    """Label texts or pairs, or rerank texts for a query."""
    if args.top_k and args.query is None:
        raise InputError("--top-k ranks texts for a query; add --query")
    if args.query is not None:
        args.model = args.model or RERANKER

    def compute(task: Any, rows: list[Row]) -> Any:
        if args.query is not None:
            if len(task.config.id2label) != 1:
                raise InputError(f"{args.model} gives classes, not one score; choose a reranker")
            return task(args.query, _texts(rows))
        if args.pair is not None:
            return task(_texts(rows), args.pair)
        singles, pairs = (
            [row for row in rows if (row.pair is None) == alone] for alone in (True, False)
        )
        of_singles, of_pairs = iter(task(_texts(singles))), iter(task(_texts(pairs), _pairs(pairs)))
        return [next(of_singles if row.pair is None else of_pairs) for row in rows]

    given = Input.of(
        args, numbered(args.texts), "maybe" if args.query is args.pair is None else "never"
    )
    predictions = given.results(partial(_load, args), compute)
    if args.top_k:
        _print_best(args, ((row, found and found.score) for row, found in predictions))
        return
    for row, found in predictions:
        if args.json:
            fields = vars(found) if found else {"label": None, "score": None, "scores": None}
            print(json_line({"text": row.text} | fields))
        elif found is None:
            print()
        else:
            print(f"{_labels(found)}  {printable(row.text, SHOWN)}")


def ner(args: Args) -> None:
    """Find the names of people, places and organisations."""
    given = Input.of(args, numbered(args.texts))
    for row, entities in given.results(partial(_load, args), lambda task, rows: task(_texts(rows))):
        if args.json:
            print(json_line({"text": row.text, "entities": list(map(vars, entities or []))}))
        else:
            found = ", ".join(f"{e.text} ({e.label} {e.start}:{e.end})" for e in entities or [])
            print(printable(found) or ("" if row.is_empty else "(no entities)"))


def answer(args: Args) -> None:
    """Find the answer to a question in a text of any length.

    With a QUESTION, a text file is one context and a table has a context in each row.
    Without one, each row holds a question and its context: two columns, or a tab between them.
    """

    def compute(task: Any, rows: list[Row]) -> Any:
        if args.show_windows:
            return [task.windows(row.text, row.pair) for row in rows]
        return task(_texts(rows), _pairs(rows), top_k=args.top_k or 1, must_answer=args.must_answer)

    def check(row: Row) -> None:
        if not row.text.strip():
            raise InputError("the question is empty; write one")

    load = partial(_load, args, max_question_length=args.max_question_length)
    for row, found in _questions(args).results(load, compute, check):
        records = list(map(vars, found or []))
        if args.json and (args.show_windows or args.top_k):
            print(
                json_line(
                    {"question": row.text, "windows" if args.show_windows else "answers": records}
                )
            )
        elif args.json:
            print(json_line({"question": row.text, "answer": next(iter(records), None)}))
        elif args.show_windows:
            for window in found or []:
                print(f"context {window.start}:{window.end}")
                print(
                    printable(
                        " ".join(
                            f"{t}/{s}"
                            for t, s in zip(window.tokens, window.token_type_ids, strict=True)
                        )
                    )
                )
        else:
            spans = "  |  ".join(
                f"{a.text} ({a.score:.4f}, {a.start}:{a.end})" for a in found or []
            )
            print(printable(spans) or ("" if row.is_empty else "(no answer)"))


def _questions(args: Args) -> Input:
    source = choose_source(args, args.context is not None)
    if source is None:
        return Input([Row(1, args.question, args.context)])
    if args.question is None:
        return Input(read_rows(args, source, pairs="always"), source)
    if not is_table(args, source):
        return Input([Row(1, args.question, source.text())], source)
    contexts = tables.read_table(source, [tables.context_column(args.column or args.pair_column)])
    return Input(
        (
            Row(line, args.question, tables.as_text(source, line, text))
            for line, (text,) in contexts
        ),
        source,
    )


def _load(args: Args, **options: Any) -> Any:
    options |= {
        name: getattr(args, name) for name in ("device", "precision", "truncate", "max_length")
    }
    return getattr(minibert, args.task).from_pretrained(args.model, **options)


def _texts(rows: list[Row]) -> list[str]:
    return [row.text for row in rows]


def _pairs(rows: list[Row]) -> list[str | None]:
    return [row.pair for row in rows]


def _labels(prediction: Any) -> str:
    """The best label, and with it any other that is more likely than not."""
    if len(prediction.scores) == 1:
        return f"{prediction.score:7.4f}"
    shown = {prediction.label: prediction.score} | {
        k: v for k, v in prediction.scores.items() if v > 0.5
    }
    width = min(max(map(len, prediction.scores)), 20)
    return printable(", ".join(f"{label:<{width}}  {score:.4f}" for label, score in shown.items()))


def _print_best(args: Args, scored: Iterable[tuple[Row, float | None]]) -> None:
    present = ((row, score) for row, score in scored if score is not None)
    for row, score in heapq.nlargest(args.top_k, present, key=lambda each: each[1]):
        record = {"line": row.line, "text": row.text, "score": score}
        print(
            json_line(record)
            if args.json
            else f"{score:7.4f}  {row.line:>5}  {printable(row.text, SHOWN)}"
        )
