"""The `minibert` command. A command imports what it needs only when it runs."""

import gc
import io
import os
import sys
from collections.abc import Sequence

from minibert import __version__
from minibert.base.terminal import printable
from minibert.cli import analysis_commands, basic_commands, task_commands, training_commands
from minibert.cli.arguments import Parser
from minibert.errors import MinibertError


def main(argv: Sequence[str]) -> int:
    """Run one command line, and return its exit status."""
    parser = Parser(
        prog="minibert",
        description="BERT from scratch in PyTorch.",
        epilog='example:\n  minibert fill-mask "The capital of France is [MASK]."\n\n'
        "minibert COMMAND --help shows a command's options and an example.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (basic_commands, task_commands, analysis_commands, training_commands):
        module.add_commands(commands)
    if argv and argv[0] in commands.choices:  # only this way can options stand between texts
        args = commands.choices[argv[0]].parse_intermixed_args(argv[1:])
    else:
        args = parser.parse_args(argv or ["--help"])
    try:
        status = args.run(args)
        sys.stdout.flush()
        return status or 0
    except BrokenPipeError:  # the reader has what it wanted, as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (MinibertError, OSError) as error:
        print(f"minibert: {printable(str(error))}", file=sys.stderr)
        return 1


def run() -> None:
    """The entry point, which has the process to itself."""
    # Importing torch makes millions of lasting objects. Searching them for garbage, as they are
    # made and again at exit, would take a fifth of a short command's time.
    gc.set_threshold(200_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # as for input, whatever the locale says
    try:
        status = main(sys.argv[1:])
    except KeyboardInterrupt:
        status = 130
    gc.freeze()
    sys.exit(status)
