"""The commands that train a model, score one, or learn a vocabulary."""

import os
import sys
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

import minibert
from minibert.base import defaults, layout
from minibert.base.files import check_writable, is_same_file
from minibert.base.options import PRECISIONS
from minibert.base.terminal import json_line, printable
from minibert.cli import arguments
from minibert.cli.arguments import Args, add_command, positive
from minibert.cli.training_options import (
    add_labelled_options,
    add_running_options,
    add_training_options,
)
from minibert.data.labelled import TASKS
from minibert.errors import InputError
from minibert.training.recipe import (
    DISTILLING_DEFAULTS,
    PRETRAINING_DEFAULTS,
    Recipe,
)

LABELLED_FILE = "a table, a CoNLL file or a SQuAD file"

TABLE_OPTIONS = ("column", "pair_column", "header_line", "quotes", "separator")
LABELLED_OPTIONS = ("task", *TABLE_OPTIONS, "label_column", "skip_labels", "keep_labels")


def add_commands(commands: Any) -> None:
    for add in (_add_finetune, _add_evaluate, _add_distill, _add_vocabulary, _add_pretrain):
        add(commands)


def _add_finetune(commands: Any) -> None:
    parser = add_command(
        commands,
        finetune,
        "--train reviews.csv --eval dev.csv --output weights/reviews --keep-best",
        "--task embedding --train pairs.csv --output weights/vectors",
    )
    parser.add_argument("--train", required=True, metavar="FILE", help=LABELLED_FILE)
    arguments.add_model(parser, defaults.BERT)
    add_training_options(parser)
    add_labelled_options(parser, "what the file shows")
    parser.add_argument(
        "--class-weights",
        nargs="+",
        action="extend",
        metavar="LABEL=X",
        help="what a mistake on each class counts for, or balanced (default: 1 each)",
    )


def _add_evaluate(commands: Any) -> None:
    parser = add_command(
        commands, evaluate, "--model weights/reviews --input test.csv --mistakes wrong.csv"
    )
    parser.add_argument("--model", required=True, metavar="NAME", help="a Hub name or a folder")
    parser.add_argument("--input", required=True, metavar="FILE", help=LABELLED_FILE)
    parser.add_argument(
        "--mistakes",
        metavar="FILE",
        help="write the wrong rows here, most confident first: .csv, .tsv or .jsonl",
    )
    add_labelled_options(parser, "the model's")
    add_running_options(parser, PRECISIONS)


def _add_distill(commands: Any) -> None:
    parser = add_command(
        commands, distill, "--model weights/reviews --train texts.txt --output weights/small"
    )
    parser.add_argument("--model", required=True, metavar="NAME", help="the teacher")
    parser.add_argument(
        "--train",
        required=True,
        nargs="+",
        type=Path,
        metavar="FILE",
        help="a text a line, or any file that finetune reads; no label is needed or used",
    )
    add_training_options(parser, **DISTILLING_DEFAULTS, epochs=None, learning_rate=None)
    parser.add_argument("--task", choices=TASKS, help="(default: the model's)")
    arguments.add_columns(parser, pairs=True)
    sizes = parser.add_argument_group("the student")
    sizes.add_argument("--layers", type=positive, metavar="N", help="(default: half the teacher's)")
    sizes.add_argument(
        "--intermediate-size", type=positive, metavar="N", help="(default: a quarter of its)"
    )
    sizes.add_argument(
        "--student", metavar="NAME", help="a checkpoint to start from, with the same vocabulary"
    )


def _add_vocabulary(commands: Any) -> None:
    parser = add_command(
        commands, vocabulary, "--train book.txt --size 8000 --output weights/words"
    )
    parser.add_argument(
        "--train", required=True, nargs="+", type=Path, metavar="FILE", help="plain text"
    )
    parser.add_argument("--output", required=True, metavar="DIR", help="the tokenizer's folder")
    parser.add_argument(
        "--size", type=positive, default=30_000, metavar="N", help="pieces (default: %(default)s)"
    )
    parser.add_argument("--cased", action="store_true", help="keep capitals and accents")
    parser.add_argument("--overwrite", action="store_true", help="replace a vocabulary there")
    arguments.add_encoding(parser)


def _add_pretrain(commands: Any) -> None:
    parser = add_command(
        commands, pretrain, "--train book.txt --output weights/tiny --layers 2 --hidden-size 128"
    )
    parser.add_argument(
        "--train",
        required=True,
        nargs="+",
        type=Path,
        metavar="FILE",
        help="plain text, with an empty line between documents",
    )
    arguments.add_model(parser, defaults.BERT)
    add_training_options(parser, **PRETRAINING_DEFAULTS)
    parser.add_argument("--whole-words", action="store_true", help="hide a word's pieces together")
    sizes = parser.add_argument_group("from random weights, with only the tokenizer of --model")
    sizes.add_argument("--from-scratch", action="store_true", help="any of the sizes implies this")
    sizes.add_argument("--layers", type=positive, metavar="N", help="(default: 12)")
    sizes.add_argument("--hidden-size", type=positive, metavar="N", help="(default: 768)")
    sizes.add_argument("--heads", type=positive, metavar="N", help="(default: hidden size / 64)")
    sizes.add_argument(
        "--intermediate-size", type=positive, metavar="N", help="(default: 4 × hidden size)"
    )


def finetune(args: Args) -> None:
    """Train a classifier, a tagger, a question answerer or an embedder on a labelled file."""
    weights = args.class_weights and _class_weights(args.class_weights)
    _train(partial(minibert.finetune, class_weights=weights), args, *LABELLED_OPTIONS)


def _class_weights(given: list[str]) -> Any:
    if given == ["balanced"]:
        return "balanced"
    try:
        return {label: float(x) for label, x in (each.rsplit("=", 1) for each in given)}
    except ValueError as error:
        raise InputError("--class-weights takes balanced, or pairs such as spam=5 ham=1") from error


def evaluate(args: Args) -> None:
    """Score a model on a labelled file: its metrics, each class's, and a confusion matrix."""
    from minibert.data.evaluation import check_mistakes_path

    if args.mistakes:
        check_mistakes_path(args.mistakes, args.input)
    names = (*LABELLED_OPTIONS, "encoding", "max_length", "precision", "device")
    result = minibert.evaluate(args.model, args.input, **{x: getattr(args, x) for x in names})
    details = {"classes": result.classes, "confusion": result.confusion} if result.classes else {}
    if args.mistakes:
        result.save_mistakes(args.mistakes)
        print(f"{len(result.mistakes):,} rows are in {printable(args.mistakes)}", file=sys.stderr)
    print(json_line(result | details) if args.json else result)


def distill(args: Args) -> None:
    """Make a smaller, faster model that answers as a trained one does, from unlabelled text."""
    own = "task", *TABLE_OPTIONS, "layers", "intermediate_size", "student"
    result = _train(minibert.distill, args, *own)
    summary = {name: value for name, value in vars(result).items() if name != "history"}
    if os.environ.get("RANK", "0") == "0":  # under torchrun, once
        print(json_line(summary) if args.json else result)


def vocabulary(args: Args) -> None:
    """Learn a WordPiece vocabulary from plain text, for pretrain's --model."""
    check_writable(folder := Path(args.output), is_folder=True)
    if any((folder / name).exists() for name in layout.WEIGHTS_FILES):
        raise InputError(f"the model in {folder} needs its own vocabulary; choose another folder")
    if not args.overwrite:
        layout.refuse_to_overwrite(folder)
    if any(is_same_file(x, folder / name) for x in args.train for name in layout.TOKENIZER_FILES):
        raise InputError("the vocabulary would overwrite its input; choose another folder")
    tokenizer = minibert.learn_vocabulary(
        args.train, args.size, lowercase=not args.cased, encoding=args.encoding
    )
    tokenizer.save_pretrained(folder)
    why = "" if len(tokenizer) == args.size else "; every word of the text is one piece"
    print(f"{len(tokenizer):,} pieces are in {printable(args.output)}{why}", file=sys.stderr)


def pretrain(args: Args) -> None:
    """Train on plain text, as BERT was: masked words and next sentences."""
    config = None
    if args.from_scratch or args.layers or args.hidden_size or args.heads or args.intermediate_size:
        hidden = args.hidden_size or 768
        config = minibert.BertConfig(
            num_hidden_layers=args.layers or 12,
            hidden_size=hidden,
            num_attention_heads=args.heads or max(hidden // 64, 1),
            intermediate_size=args.intermediate_size or 4 * hidden,
        )
    _train(partial(minibert.pretrain, config=config), args, "whole_words")


def _train(function: Any, args: Args, *own_options: str) -> Any:
    def report(epoch: dict[str, Any]) -> None:
        parts = (
            f"{name} {value:.4f}" if isinstance(value, float) else f"{name} {value}"
            for name, value in epoch.items()
        )
        print(json_line(epoch) if args.json else printable("  ".join(parts)), flush=True)

    shared = ["model", "train", "output", "eval", "encoding", "device", "resume", "overwrite"]
    names = [*shared, *own_options, *(field.name for field in fields(Recipe))]
    options = {name: x for name in names if (x := getattr(args, name)) is not None}
    try:
        result = function(**options, on_epoch=report)
    except KeyboardInterrupt:
        from minibert.training.run import STATE_FILE

        if Path(args.output, STATE_FILE).exists():
            print("minibert: stopped; add --resume to go on", file=sys.stderr)
        raise
    print(f"the model is in {printable(args.output)}", file=sys.stderr)
    return result
