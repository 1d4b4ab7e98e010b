"""The docs cannot go stale: their examples run, and their excerpts are the source.

    ```python                 is run, a page's blocks in one namespace
    ```output                 is what the block before it prints
    ```console                holds `$ minibert ...` commands and what they print
    ```python source=PATH     stands in that file, line for line

UPDATE_DOCS=1 pytest tests/test_docs.py writes what is printed into the pages.
"""

import os
import re
import shlex
from pathlib import Path

import pytest
import torch

import minibert
from minibert import CheckpointError
from minibert.base.defaults import CHECKPOINTS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(.+)\n((?s:.*?))^```$", re.MULTILINE)
DECIMAL = re.compile(r"(-?\d+\.\d+)")
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def agree(shown, printed):
    """The same text. Another processor may round the last digit of a decimal the other way."""
    a, b = (DECIMAL.split(" ".join(text.split())) for text in (shown, printed))
    return a[::2] == b[::2] and all(
        abs(float(x) - float(y)) < 1.5 * 10.0 ** -len(x.partition(".")[2])
        for x, y in zip(a[1::2], b[1::2], strict=True)
    )


@every_page
def test_examples_print_what_the_page_shows(page, cli, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text(encoding="utf-8"), {}
    for task in (
        ("Classifier", "QuestionAnswerer") if page.name in ("README.md", "tasks.md") else ()
    ):
        try:
            minibert.BertModel.from_pretrained(CHECKPOINTS[task])
        except CheckpointError as error:
            pytest.skip(str(error))

    def check(block):
        kind, body = block.groups()
        if kind == "python":
            capsys.readouterr()
            exec(compile(body, str(page), "exec"), namespace)
        if kind not in ("output", "console"):
            return block[0]
        commands = re.findall(r"^\$ minibert (.*)", body, re.MULTILINE)
        printed = (
            "".join(f"$ minibert {c}\n{cli(*shlex.split(c))}" for c in commands)
            or capsys.readouterr().out
        )
        assert os.environ.get("UPDATE_DOCS") or agree(body, printed), (
            f"{page.name} should show:\n{printed}"
        )
        return f"```{kind}\n{printed}```"

    with torch.enable_grad():  # undoes a page's torch.set_grad_enabled(False)
        updated = BLOCK.sub(check, text)
    if os.environ.get("UPDATE_DOCS"):
        page.write_text(updated, encoding="utf-8")


@every_page
def test_excerpts_are_the_source_and_links_lead_somewhere(page):
    def flush_left(text):
        return "\n".join(line.strip() for line in text.splitlines())

    text = page.read_text(encoding="utf-8")
    for kind, body in BLOCK.findall(text):
        if path := kind.partition("source=")[2]:
            assert flush_left(body) in flush_left((ROOT / path).read_text(encoding="utf-8"))
    for target in re.findall(r"\]\((?!http|#)([^)#]+)", BLOCK.sub("", text)):
        assert (page.parent / target).exists(), target


def test_the_reference_covers_every_public_name():
    reference = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert [name for name in minibert.__all__ if not re.search(rf"`{name}\b", reference)] == []


def test_ci_runs_the_readmes_two_commands():
    blocks = BLOCK.findall((ROOT / "README.md").read_text(encoding="utf-8"))
    commands = [body for kind, body in blocks if kind == "sh"]
    assert len(commands) == 2
    assert all(command in (ROOT / ".ci/run").read_text() for command in commands)
