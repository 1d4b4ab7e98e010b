"""The commands that look inside a model."""

from typing import Any

import minibert
from minibert.base import defaults
from minibert.base.files import check_writable
from minibert.base.options import choose_device
from minibert.base.terminal import json_line, printable
from minibert.cli import arguments
from minibert.cli.arguments import Args, add_command
from minibert.cli.rows import Input, numbered
from minibert.errors import require_extra


def add_commands(commands: Any) -> None:
    explain_parser = add_command(commands, explain, '"The capital of France is [MASK]."')
    explain_parser.add_argument("--layer", type=int, default=0, help="the layer to show, from 0")

    plot_parser = add_command(commands, plot, '"I love you" "I hate you" --output words.png')
    plot_parser.add_argument("texts", nargs="*", metavar="TEXT")
    plot_parser.add_argument("--output", required=True, metavar="FILE", help="a .png or .svg file")
    plot_parser.add_argument(
        "--layer",
        type=int,
        default=-1,
        help="how many layers have run: 0 is the embeddings (default: all)",
    )
    arguments.add_input(plot_parser)

    page_parser = add_command(commands, attention, '"The cat sat on the mat." --output maps.html')
    page_parser.add_argument("--output", required=True, metavar="FILE.html")

    for parser in (explain_parser, page_parser):
        parser.add_argument("text", metavar="TEXT")
        parser.add_argument("pair", nargs="?", metavar="PAIR")
    for parser in (explain_parser, plot_parser, page_parser):
        arguments.add_model(parser, defaults.BERT)
        arguments.add_device(parser)

    parser = add_command(commands, parity, "--model bert-base-cased")
    arguments.add_model(parser, defaults.BERT)
    arguments.add_json(parser)


def explain(args: Args) -> None:
    """Follow one input through BERT, step by step, with the real numbers."""
    has_mask = any(mask in f"{args.text} {args.pair}" for mask in ("[MASK]", "<mask>"))
    loaded = _load(args, "AutoModelForMaskedLM" if has_mask else "AutoModel")
    print(minibert.explain(*loaded, args.text, args.pair, layer=args.layer))


def plot(args: Args) -> None:
    """Draw the vectors of the words of some texts, in two dimensions."""
    require_extra("matplotlib", "plot")
    check_writable(args.output, suffixes=[".png", ".svg"])
    # A block is far more than a plot can hold, so plot_words refuses a file that has a second.
    rows = Input.of(args, numbered(args.texts)).without_empty_rows().blocks()
    texts = [row.text for row in next(rows, [])]
    figure = minibert.plot_words(*_load(args), texts, args.layer)
    from minibert.base.figures import save_figure

    save_figure(figure, args.output)
    print(printable(args.output))


def attention(args: Args) -> None:
    """Write a web page of every attention map for one input."""
    check_writable(args.output, suffixes=[".html", ".htm"])
    minibert.attention_page(*_load(args), args.text, args.pair).save(args.output)
    print(printable(args.output))


def parity(args: Args) -> int:
    """Compare minibert with transformers at every layer, and fail if they differ."""
    report = minibert.parity(args.model)
    if args.json:
        print(json_line({"stage": "tokenizer", "passed": not report.texts_tokenized_differently}))
        for difference in report.differences:
            print(json_line(difference._asdict() | {"passed": difference.passed}))
    else:
        print(report)
    return 0 if report.passed else 1


def _load(args: Args, class_name: str = "AutoModel") -> tuple[Any, Any]:
    device = choose_device(args.device)
    model = getattr(minibert, class_name).from_pretrained(args.model).to(device)
    return model, minibert.AutoTokenizer.from_pretrained(args.model)
