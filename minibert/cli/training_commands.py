"""The commands that train a model."""

import sys
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

import minibert
from minibert.base import defaults
from minibert.base.terminal import json_line, printable
from minibert.cli import arguments
from minibert.cli.arguments import Args, Parser, add_command, positive
from minibert.data.labelled import TASKS
from minibert.training.recipe import PRETRAINING_DEFAULTS, TRAINING_PRECISIONS, Recipe

RECIPE_OPTIONS = {
    "epochs": (positive, "passes over the data"),
    "learning_rate": (float, "at its peak"),
    "batch_size": (positive, "rows in a step, over all processes"),
    "warmup": (float, "the share of steps over which the rate rises"),
    "weight_decay": (float, "of AdamW"),
    "max_grad_norm": (float, "gradients are clipped to this"),
    "seed": (int, "the same seed gives the same model"),
    "accumulate": (positive, "run each batch in this many parts, to save memory"),
    "save_every": (positive, "steps between saves of the state"),
}


def add_commands(commands: Any) -> None:
    parser = add_command(
        commands, finetune, "--train reviews.csv --eval dev.csv --output weights/reviews"
    )
    parser.add_argument(
        "--train", required=True, metavar="FILE", help="a table, a CoNLL file or a SQuAD file"
    )
    _add_training_options(parser, Recipe())
    parser.add_argument("--task", choices=TASKS, help="(default: what the file shows)")
    arguments.add_columns(parser, pairs=True)
    parser.add_argument(
        "--label-column",
        nargs="+",
        metavar="NAME",
        help="its column of labels, or a column of 0 and 1 for each label",
    )
    labels: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "LABEL"}
    parser.add_argument("--skip-labels", **labels, help="leave out the rows that have these")
    parser.add_argument("--keep-labels", **labels, help="these are real, though they look missing")

    parser = add_command(
        commands, pretrain, "--train book.txt --output weights/tiny --layers 2 --hidden-size 128"
    )
    parser.add_argument(
        "--train",
        required=True,
        nargs="+",
        metavar="FILE",
        help="plain text, with an empty line between documents",
    )
    _add_training_options(parser, Recipe(**PRETRAINING_DEFAULTS))
    parser.add_argument("--whole-words", action="store_true", help="hide a word's pieces together")
    sizes = parser.add_argument_group("from random weights, with only the tokenizer of --model")
    sizes.add_argument("--from-scratch", action="store_true", help="any of the sizes implies this")
    sizes.add_argument("--layers", type=positive, metavar="N", help="(default: 12)")
    sizes.add_argument("--hidden-size", type=positive, metavar="N", help="(default: 768)")
    sizes.add_argument("--heads", type=positive, metavar="N", help="(default: hidden size / 64)")
    sizes.add_argument(
        "--intermediate-size", type=positive, metavar="N", help="(default: 4 × hidden size)"
    )


def _add_training_options(parser: Parser, recipe: Recipe) -> None:
    parser.add_argument("--output", required=True, metavar="DIR", help="the folder for the model")
    parser.add_argument("--eval", metavar="FILE", help="held-out data, scored after each epoch")
    arguments.add_model(parser, defaults.BERT)
    for name, (kind, meaning) in RECIPE_OPTIONS.items():
        parser.add_argument(
            "--" + name.replace("_", "-"),
            type=kind,
            default=getattr(recipe, name),
            metavar="X" if kind is float else "N",
            help=meaning + " (default: %(default)s)",
        )
    parser.add_argument("--max-length", type=positive, metavar="N", help="tokens in a window")
    parser.add_argument(
        "--gradient-checkpointing", action="store_true", help="trade time for memory"
    )
    parser.add_argument("--resume", action="store_true", help="go on from the saved state")
    parser.add_argument("--overwrite", action="store_true", help="replace a model that is there")
    arguments.add_device(parser)
    arguments.add_precision(parser, TRAINING_PRECISIONS)
    arguments.add_encoding(parser)
    arguments.add_json(parser)


def finetune(args: Args) -> None:
    """Train a classifier, an entity tagger or a question answerer on a labelled file."""
    columns = "column", "pair_column", "label_column", "header_line", "quotes", "separator"
    _train(minibert.finetune, args, "task", *columns, "skip_labels", "keep_labels")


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


def _train(function: Any, args: Args, *own_options: str) -> None:
    def report(epoch: dict[str, Any]) -> None:
        parts = (
            f"{name} {value:.4f}" if isinstance(value, float) else f"{name} {value}"
            for name, value in epoch.items()
        )
        print(json_line(epoch) if args.json else printable("  ".join(parts)), flush=True)

    shared = ["model", "train", "output", "eval", "encoding", "device", "resume", "overwrite"]
    names = [*shared, *own_options, *(field.name for field in fields(Recipe))]
    try:
        function(**{name: getattr(args, name) for name in names}, on_epoch=report)
    except KeyboardInterrupt:
        from minibert.training.run import STATE_FILE

        if Path(args.output, STATE_FILE).exists():
            print("minibert: stopped; add --resume to go on", file=sys.stderr)
        raise
    print(f"the model is in {printable(args.output)}", file=sys.stderr)
