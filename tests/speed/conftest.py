import pytest
import torch

from minibert.model import BertOutput
from minibert.speed import onednn, packed, steps, trainable


@pytest.fixture(params=["onednn", "public"])
def path(request, monkeypatch):
    """The private operators or the public ones, with sizes so small that tiny models reach all."""
    precision = request.node.callspec.params.get("precision", "float32")
    if request.param == "public":
        monkeypatch.setattr(onednn, "suits", lambda dtype: False)
    elif not onednn.suits(getattr(torch, precision)):
        pytest.skip(f"oneDNN is not used for {precision} on this processor")
    # What only pays with AVX-512 is right without it too.
    monkeypatch.setattr(onednn, "_has_avx512", lambda: True)
    monkeypatch.setattr(steps, "CPU_CHUNK", dict.fromkeys(steps.CPU_CHUNK, 16))
    monkeypatch.setattr(packed, "ONE_CHUNK_UP_TO", 10)
    monkeypatch.setattr(trainable, "FEWEST_MULTIPLICATIONS", 1)


@pytest.fixture
def rows_seen(monkeypatch):
    """How many rows reach the end of each layer. A hook would make the model stop packing."""
    forward, counts = BertOutput.forward, []

    def counting(self, hidden_states, input_tensor):
        counts.append(input_tensor.shape[:-1].numel())
        return forward(self, hidden_states, input_tensor)

    monkeypatch.setattr(BertOutput, "forward", counting)
    return counts
