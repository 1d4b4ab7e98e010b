import pytest
import torch
import transformers
from hypothesis import settings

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


@pytest.fixture
def no_grad():
    with torch.no_grad():
        yield


def pytest_terminal_summary(terminalreporter):
    if MEASURED:
        terminalreporter.section("largest differences from the reference, on real weights")
        for line in MEASURED:
            terminalreporter.line(line)
