"""The GPU path: with a stand-in for CUDA anywhere, and for real where there is a GPU."""

import copy
import pickle
from collections import defaultdict
from itertools import pairwise, product

import pytest
import torch
from bench import checks
from support import (
    RELATIVES,
    applied,
    assert_threads_agree,
    gap,
    gradient_gap,
    random_batch,
    tiny_model,
)
from torch.nn import functional

from minibert import InputError, optimize
from minibert.speed import attention, graphs, search, steps

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
BATCHES = [random_batch(lengths) for lengths in ([9, 3, 14], [20, 5], [7], [2, 0, 28])] * 4


def varlen(query, key, value, starts, _, longest, __):
    context = torch.empty_like(query)
    assert starts[-1] == len(query)
    for start, stop in pairwise(starts.tolist()):
        assert 0 < stop - start <= longest
        q, k, v = (x[start:stop].transpose(0, 1) for x in (query, key, value))
        context[start:stop] = ((q @ k.mT / q.shape[2] ** 0.5).softmax(dim=2) @ v).transpose(0, 1)
    return context


class Recorder:
    def __init__(self, device, most_tokens):
        pass

    def record(self, encode, example):
        def replay(inputs):
            assert inputs.shape == example.shape
            return encode(inputs)

        return replay


@pytest.fixture
def stand_in(monkeypatch, no_grad):
    """All of the GPU path but CUDA itself."""
    monkeypatch.setattr("torch.nn.attention.varlen.varlen_attn", varlen)
    monkeypatch.setattr(attention, "has_variable_length", lambda *_: True)
    monkeypatch.setattr(graphs, "can_record", lambda device: True)
    monkeypatch.setattr(graphs, "Recorder", Recorder)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_cuda)])
def device(request, no_grad):
    if request.param == "cpu":
        request.getfixturevalue("stand_in")
    return request.param


def on(device, batch):
    return {name: x.to(device) for name, x in batch.items()}


def recorded(model, batch):
    fast = optimize(model)
    for _ in range(graphs.RECORD_AT):
        fast(**batch)
    assert fast.small_batches.replays
    return fast


def assert_same_answers(fast, model, bound=1e-5):
    batches = [on(model.device, batch) for batch in BATCHES]
    kept = [fast(**batch) for batch in batches]
    for found, batch in zip(kept, batches, strict=True):
        assert max(map(gap, found, model(**batch))) < bound


@pytest.mark.parametrize("family", ["Bert", *RELATIVES])
def test_graphs_give_the_same_answers(device, family):
    model = tiny_model(f"{family}Model").to(device)
    fast = optimize(model)
    assert_same_answers(fast, model)
    assert fast.small_batches.replays.keys() == {(3, 16), (2, 32), (1, 16), (3, 32)}
    assert_threads_agree(fast, device)
    for duplicate in (copy.deepcopy(fast), pickle.loads(pickle.dumps(fast))):
        assert_same_answers(duplicate, model)


@pytest.mark.parametrize("mode", [torch.inference_mode, torch.enable_grad])
def test_a_graph_serves_any_mode_and_any_mask(device, mode):
    model, batch = tiny_model("MPNetModel").to(device), on(device, BATCHES[0])
    with mode(), torch.autocast(device, torch.bfloat16):
        fast = recorded(model, batch)
    batch["attention_mask"] = batch["attention_mask"].float()
    batch["attention_mask"][2, [0, 5]] = 0
    assert gap(fast(**batch)[0], model(**batch)[0]) < 1e-5


def test_bad_input_never_reaches_a_graph(device):
    batch = on(device, BATCHES[0])
    fast = recorded(tiny_model().to(device), batch)
    for name in batch:
        with pytest.raises(InputError, match=f"{name} holds 9999"):
            fast(**batch | {name: batch[name] * 0 + 9999})
    with pytest.raises(InputError, match="attention_mask has shape"):
        fast(**batch | {"attention_mask": batch["attention_mask"][:, 1:]})


def test_a_graph_follows_later_changes_to_the_embeddings(device):
    model, batch = tiny_model().to(device), on(device, BATCHES[0])
    fast = recorded(model, batch)
    for change in (
        lambda words: words.weight.mul_(2),
        lambda words: setattr(words, "weight", torch.nn.Parameter(-words.weight, False)),
    ):
        for each in (model, fast):
            change(each.get_input_embeddings())
        assert gap(fast(**batch)[0], model(**batch)[0]) < 1e-5
    fast = recorded(model, batch)
    fast.get_input_embeddings().requires_grad_()
    with torch.enable_grad(), pytest.raises(InputError, match="optimised for inference"):
        fast(**batch)[0].sum().backward()


def test_graphs_have_few_shapes_and_little_padding():
    cache, shapes = graphs.Graphs(torch.device("cpu"), 4096), set()
    for sentences, length in product(range(1, 300), range(1, 513, 3)):
        cache.seen = defaultdict(lambda: graphs.RECORD_AT)
        if shape := cache.shape_for(sentences, length, 500):
            assert sentences <= shape[0] < 1.5 * sentences
            assert length <= shape[1] <= min(1.5 * length + 15, 500)
            shapes.add(shape)
    assert 50 < len(shapes) <= 110


@pytest.mark.large
def test_compiled_layer_norm(device):
    model = tiny_model().to(device)
    fast = optimize(model, compile=True)
    assert {"compile", "CUDA graphs"} < applied(fast) and not fast.optimizations.skipped
    assert_same_answers(fast, model)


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
        (f"{__name__}.Recorder.record", lambda *_: 1 / 0, "CUDA graphs"),
        (f"{__name__}.Recorder.record", lambda _, run, x: lambda y: run(x) * 0, "CUDA graphs"),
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


@pytest.mark.parametrize("name", ["BertModel", "MPNetModel", "ModernBertModel"])
@pytest.mark.parametrize("lengths", [[64, 40, 9], [192, 192]])
def test_no_masked_call_has_the_size_at_which_cudnn_gives_nan(monkeypatch, name, lengths):
    settings = {"max_position_embeddings": 200, "local_attention": 128}
    plain, model = tiny_model(name, **settings).double(), tiny_model(name, **settings).double()
    twin, sizes, attend = (
        optimize(model, training=True),
        [],
        functional.scaled_dot_product_attention,
    )

    def watched(q, k, v, mask, dropout):
        sizes.append(None if mask is None else k.shape[2] % 128)
        return attend(q, k, v, mask, dropout)

    monkeypatch.setattr(functional, "scaled_dot_product_attention", watched)
    for each in (plain, twin):
        sum(x.sin().mean() for x in each(**random_batch(lengths))).backward()
    assert sizes
    assert 64 not in sizes
    assert gradient_gap(model, plain) < 1e-9


def test_the_check_for_a_new_device_notices_a_wrong_kernel(monkeypatch, capsys):
    monkeypatch.setattr(checks, "LENGTHS", checks.LENGTHS[:4])
    assert checks.suite("cpu"), capsys.readouterr().out
    monkeypatch.setattr(attention, "_attend", lambda q, k, v, *_: v * torch.nan)
    assert not checks.suite("cpu")
    assert "skip padding was left out" in capsys.readouterr().out


@needs_cuda
def test_on_a_gpu(capsys):
    assert checks.suite("cuda"), capsys.readouterr().out
