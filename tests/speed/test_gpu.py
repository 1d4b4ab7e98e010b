"""The GPU path: with a stand-in for CUDA anywhere, and for real where there is a GPU."""

from itertools import pairwise

import pytest
import torch
from support import (
    applied,
    assert_threads_agree,
    cosine,
    gap,
    gradient_gap,
    random_batch,
    tiny_model,
)

from minibert import optimize
from minibert.speed import attention, graphs, search, steps

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
BATCHES = [random_batch(lengths) for lengths in ([9, 3, 14], [20, 5], [7], [2, 0, 28])] * 4


def varlen(query, key, value, starts, _, longest, __):
    context = torch.full_like(query, torch.nan)  # rows of no sentence are left undefined
    for start, stop in pairwise(starts.tolist()):
        assert stop - start <= longest
        q, k, v = (x[start:stop].transpose(0, 1) for x in (query, key, value))
        context[start:stop] = ((q @ k.mT / q.shape[2] ** 0.5).softmax(dim=2) @ v).transpose(0, 1)
    return context


def record(compute, device, shared):
    output = compute()
    return lambda: output.copy_(compute())


@pytest.fixture
def stand_in(monkeypatch, no_grad):
    """All of the GPU path but CUDA itself: sizes, filler rows, and the shared buffers."""
    monkeypatch.setattr("torch.nn.attention.varlen.varlen_attn", varlen)
    monkeypatch.setattr(attention, "has_variable_length", lambda *_: True)
    monkeypatch.setattr(graphs, "record", record)
    monkeypatch.setattr(graphs, "wait_for", lambda device: None)


def assert_same_answers(fast, model, bound=1e-5):
    kept = [fast(**batch)[0] for batch in BATCHES]
    assert max(gap(a, model(**b)[0]) for a, b in zip(kept, BATCHES, strict=True)) < bound


def test_graph_buffers(stand_in):
    model = tiny_model()
    fast = optimize(model)
    assert_same_answers(fast, model)
    assert fast.graphs.graphs.keys() == {(32, 8), (16, 1)}
    assert_threads_agree(fast)


def test_float16_residuals(stand_in, monkeypatch):
    monkeypatch.setattr(search, "check_precision", lambda *_: None)
    monkeypatch.setitem(steps.CPU_CHUNK, torch.float16, 1024)
    model = tiny_model()
    fast = optimize(model, "float16")
    assert {"float16 residuals", "CUDA graphs"} < applied(fast)
    assert_same_answers(fast, model, 0.02)
    out = fast(**BATCHES[0], output_attentions=True, output_hidden_states=True)
    assert {x.dtype for x in (*out[:2], *out.attentions, *out.hidden_states)} == {torch.float32}


@pytest.mark.parametrize(
    ("target", "broken", "step"),
    [
        ("torch.nn.attention.varlen.varlen_attn", lambda q, k, v, *_: v, "FlashAttention"),
        ("torch.nn.attention.varlen.varlen_attn", lambda q, *_: q * torch.nan, "FlashAttention"),
        ("minibert.speed.graphs.record", lambda *_: 1 / 0, "CUDA graphs"),
        ("minibert.speed.graphs.record", lambda run, *_: run().clone, "CUDA graphs"),
    ],
    ids=["wrong attention", "NaN", "recording fails", "replaying does nothing"],
)
def test_a_broken_kernel_is_undone(stand_in, monkeypatch, target, broken, step):
    monkeypatch.setattr(target, broken)
    model = tiny_model()
    fast = optimize(model)
    assert step not in applied(fast) and "skip padding" in applied(fast)
    assert "undone" in next(x.reason for x in fast.optimizations.skipped if x.step == step)
    assert_same_answers(fast, model)


@needs_cuda
@pytest.mark.parametrize("precision", ["float32", "bfloat16", "int8", "float16"])
def test_on_a_gpu(precision, no_grad):
    model = tiny_model().cuda()
    fast = optimize(model, precision)
    assert fast.optimizations.skipped == []
    for lengths in ([9, 3, 14], [20, 5], [7], [64] * 80) * 4:
        batch = {name: x.cuda() for name, x in random_batch(lengths).items()}
        assert cosine(fast(**batch)[0], model(**batch)[0], batch["attention_mask"]) > 0.999
    assert_threads_agree(fast, "cuda")


@needs_cuda
def test_the_twin_on_a_gpu():
    plain, model = tiny_model().cuda(), tiny_model().cuda()
    twin = optimize(model, training=True)
    assert twin.optimizations.skipped == []
    for each in (plain, twin):
        out = each(**{name: x.cuda() for name, x in random_batch().items()})
        (out[0].sin().mean() + out[1].mean()).backward()
    assert gradient_gap(model, plain) < 1e-5
