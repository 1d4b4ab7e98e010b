import pytest
import torch
import transformers
from hypothesis import settings
from support import save_tiny

from minibert.cli import main
from minibert.speed import int8

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

MEASURED = []


@pytest.fixture
def within(request):
    """Assert that a difference is within its bound, and list both at the end of the run."""

    def check(what, difference, bound):
        MEASURED.append(f"{what:<68}{difference:>9.1e}  <= {bound:.1e}")
        assert difference <= bound, what

    return check


@pytest.fixture(autouse=True)
def int8_at_any_size(monkeypatch):
    """Otherwise a tiny model in int8 would run in floats, and test nothing of int8."""
    monkeypatch.setattr(int8, "SMALL_MATRIX", 0)


@pytest.fixture
def no_grad():
    with torch.no_grad():
        yield


def pytest_terminal_summary(terminalreporter):
    if MEASURED:
        terminalreporter.section("largest differences from the reference, on real weights")
        for line in MEASURED:
            terminalreporter.line(line)


@pytest.fixture(scope="session")
def checkpoints(tmp_path_factory):
    """A tiny checkpoint for each command that needs its own kind of head."""
    root = tmp_path_factory.mktemp("tiny checkpoints é")
    kinds = {
        "bert": ("BertForPreTraining", {}),
        "classify": ("BertForSequenceClassification", {"id2label": {0: "bad", 1: "good"}}),
        "rerank": ("BertForSequenceClassification", {"num_labels": 1}),
        "ner": ("BertForTokenClassification", {"id2label": {0: "O", 1: "B-PER", 2: "I-PER"}}),
        "answer": ("BertForQuestionAnswering", {}),
    }
    return {
        name: save_tiny(root / name, kind, **settings) for name, (kind, settings) in kinds.items()
    }


@pytest.fixture
def cli(capsys):
    """Run a command line in this process. Return its output, or with `fails` its error."""

    def run(*argv, fails=False):
        capsys.readouterr()
        try:
            status = main(list(map(str, argv)))
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        assert bool(status) == fails, err
        if fails:
            assert err.count("\n") == 1, err
        return err if fails else out

    return run
