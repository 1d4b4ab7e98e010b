"""The options that the commands for training share."""

from typing import Any

from minibert.cli import arguments
from minibert.cli.arguments import Parser, positive
from minibert.data.labelled import TASKS
from minibert.training.recipe import TRAINING_PRECISIONS, Recipe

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
    "patience": (positive, "stop after so many epochs with no new best, and keep the best"),
}


def add_labelled_options(parser: Parser, default_task: str) -> None:
    parser.add_argument("--task", choices=TASKS, help=f"(default: {default_task})")
    arguments.add_columns(parser, pairs=True)
    parser.add_argument(
        "--label-column",
        nargs="+",
        metavar="NAME",
        help="its column of labels, a column of 0 and 1 for each label, or none for matching pairs",
    )
    labels: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "LABEL"}
    parser.add_argument("--skip-labels", **labels, help="leave out the rows that have these")
    parser.add_argument("--keep-labels", **labels, help="these are real, though they look missing")


def add_training_options(parser: Parser, **own_defaults: Any) -> None:
    parser.add_argument("--output", required=True, metavar="DIR", help="the folder for the model")
    parser.add_argument("--eval", metavar="FILE", help="held-out data, scored after each epoch")
    for name, (kind, meaning) in RECIPE_OPTIONS.items():
        default = own_defaults.get(name, getattr(Recipe, name))
        shown = "fitted to the job" if default is None and name in own_defaults else default
        parser.add_argument(
            "--" + name.replace("_", "-"),
            type=kind,
            default=default,
            metavar="X" if kind is float else "N",
            help=meaning if shown is None else f"{meaning} (default: {shown})",
        )
    parser.add_argument(
        "--keep-best",
        nargs="?",
        const=True,
        metavar="METRIC",
        help="save the epoch that is best on --eval, by this metric or the task's usual one",
    )
    parser.add_argument(
        "--gradient-checkpointing", action="store_true", help="trade time for memory"
    )
    parser.add_argument("--resume", action="store_true", help="go on from the saved state")
    parser.add_argument("--overwrite", action="store_true", help="replace a model that is there")
    add_running_options(parser, TRAINING_PRECISIONS)


def add_running_options(parser: Parser, precisions: tuple[str, ...]) -> None:
    parser.add_argument("--max-length", type=positive, metavar="N", help="tokens in a window")
    arguments.add_device(parser)
    arguments.add_precision(parser, precisions)
    arguments.add_encoding(parser)
    arguments.add_json(parser)
