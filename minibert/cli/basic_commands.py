"""The commands that need no model in memory, and so never import torch."""

import sys
from pathlib import Path
from typing import Any

from minibert.base import defaults, hub, layout
from minibert.base.files import check_writable, finish_saving
from minibert.base.terminal import json_line, printable, table
from minibert.cli.arguments import Args, add_command, add_input, add_json, add_model
from minibert.cli.rows import Input, Row
from minibert.family.auto import AutoConfig


def add_commands(commands: Any) -> None:
    parser = add_command(commands, tokenize, '"I feeel fine today"', '"Who wrote it?" "Ada did."')
    parser.add_argument("text", nargs="?", metavar="TEXT")
    parser.add_argument("pair", nargs="?", metavar="PAIR")
    add_model(parser, defaults.BERT)
    add_input(parser, pairs=True)
    add_json(parser)

    parser = add_command(commands, download, "bert-base-uncased")
    parser.add_argument("name", metavar="NAME", help="a model on the Hugging Face Hub")
    parser.add_argument("--output", metavar="DIR", help="(default: weights/NAME)")
    parser.add_argument("--revision", help="a branch, tag or commit")
    parser.add_argument("--overwrite", action="store_true", help="replace a model that is there")


def tokenize(args: Args) -> None:
    """Show the pieces, ids, segments and offsets of a text or a pair."""
    from minibert.tokenizer import AutoTokenizer

    given = [] if args.text is None else [Row(1, args.text, args.pair, is_argument=True)]
    blocks = Input.of(args, given, pairs="maybe").blocks()
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    for block in blocks:
        for row in block:
            _print_pieces(tokenizer, row, args.json)
        sys.stdout.flush()  # for a slow pipe


def _print_pieces(tokenizer: Any, row: Row, as_json: bool) -> None:
    encoded = tokenizer(row.text, row.pair, return_offsets_mapping=True)
    columns = {
        "tokens": tokenizer.convert_ids_to_tokens(encoded.input_ids),
        "ids": encoded.input_ids,
        "segments": encoded.get("token_type_ids", [0] * len(encoded.input_ids)),
        "offsets": encoded.offset_mapping,
    }
    if as_json:
        print(json_line(columns | row.place))
        return
    lines = [("piece", "id", "segment", "offsets", "text")]
    facts = zip(*columns.values(), encoded.sequence_ids(), strict=True)
    for token, token_id, segment, (start, end), is_second in facts:
        source = (row.pair or "" if is_second else row.text)[start:end]
        lines.append((token, token_id, segment, f"{start}:{end}" if end else "", source))
    print(table(lines), end="\n" if row.is_argument else "\n\n")


def download(args: Args) -> None:
    """Copy a checkpoint from the Hub into a folder, for use offline."""
    folder = Path(args.output or Path("weights") / args.name)
    check_writable(folder, is_folder=True)
    finish_saving(folder)
    if not args.overwrite:
        layout.refuse_to_overwrite(folder)
    where = {"revision": args.revision}
    subfolder = layout.model_subfolder(hub.locate(args.name, ["modules.json"], **where))
    AutoConfig.from_pretrained(args.name, subfolder=subfolder, **where)  # can we run it at all?
    hub.download(args.name, folder, args.revision)
    print(printable(str(folder)))
