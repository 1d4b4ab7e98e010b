"""The options that mean the same in every command."""

import argparse
from collections.abc import Callable
from typing import Any, NoReturn

from minibert.base.options import PRECISIONS
from minibert.base.terminal import printable
from minibert.data.tables import QUOTES, SEPARATORS

Args = argparse.Namespace


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, **settings)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {printable(message)}; see {self.prog} --help\n")


def add_command(
    commands: Any, run: Callable[[Args], int | None], *examples: str, name: str = ""
) -> Parser:
    """Add the command that `run` is named for. Its docstring is the help."""
    name = name or run.__name__.replace("_", "-")
    description = "\n".join(line.strip() for line in (run.__doc__ or "").splitlines())
    parser: Parser = commands.add_parser(
        name,
        help=description.partition("\n")[0],
        description=description,
        epilog="example:\n" + "\n".join(f"  minibert {name} {example}" for example in examples),
    )
    parser.set_defaults(run=run)
    return parser


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"must be a whole number above 0, not {text!r}")
    return int(text)


def add_model(parser: Parser, default: str | None, shown: str = "%(default)s") -> None:
    parser.add_argument(
        "--model",
        default=default,
        metavar="NAME",
        help=f"a Hub name or a folder (default: {shown})",
    )


def add_device(parser: Parser) -> None:
    parser.add_argument(
        "--device", help="such as cpu, cuda:1 or mps (default: cuda if there is one)"
    )


def add_precision(parser: Parser, choices: tuple[str, ...] = PRECISIONS) -> None:
    parser.add_argument(
        "--precision", choices=choices, default="float32", help="(default: float32)"
    )


def add_json(parser: Parser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object a line")


def add_encoding(parser: Parser) -> None:
    parser.add_argument("--encoding", default="utf-8", help="of the files (default: utf-8)")


def add_columns(parser: Parser, pairs: bool) -> None:
    parser.add_argument(
        "--column",
        "--text-column",
        metavar="NAME",
        help="a table's column of texts, or its number from 1",
    )
    parser.set_defaults(pair_column=None)
    if pairs:
        parser.add_argument(
            "--pair-column", metavar="NAME", help="its column of second texts, or none"
        )
    header = parser.add_mutually_exclusive_group()
    header.add_argument("--header-line", type=positive, metavar="N", help="the line of the header")
    header.add_argument(
        "--no-header", dest="header_line", action="store_const", const=0, help="line 1 is data"
    )
    parser.add_argument("--separator", choices=SEPARATORS, metavar="S", help="tab , ; | or none")
    parser.add_argument("--quotes", choices=QUOTES, help="what a quote mark is in a TSV")


def add_input(parser: Parser, pairs: bool = False) -> None:
    parser.add_argument(
        "--input",
        metavar="FILE",
        help="a text a line, or a .csv, .tsv, .json or .jsonl table; - for standard input",
    )
    add_columns(parser, pairs)
    add_encoding(parser)
