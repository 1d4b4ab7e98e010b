"""optimize() keeps the results, on the private oneDNN operators and on the public path."""

import copy
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pydoc_data.topics import topics

import pytest
import torch
from support import SENTENCES, gap, random_batch, real_tokenizers, tiny_model

from minibert import BertModel, InputError, kernels, onednn, optimize
from minibert.speed import encoder, graphs, int8

PRECISIONS = ["float32", "bfloat16", "int8"]
HEADS = [
    "MaskedLM",
    "NextSentencePrediction",
    "PreTraining",
    "SequenceClassification",
    "TokenClassification",
    "QuestionAnswering",
]
pytestmark = pytest.mark.usefixtures("no_grad")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.fixture(params=["onednn", "public"])
def path(request, monkeypatch):
    if request.param == "public":
        monkeypatch.setattr(onednn, "suits", lambda dtype: False)
    monkeypatch.setattr(encoder, "CPU_CHUNK", dict.fromkeys(encoder.CPU_CHUNK, 16))
    monkeypatch.setattr(encoder, "EXACT_UP_TO", 10)


def cosine(a, b, mask):
    return torch.cosine_similarity(a, b, dim=-1)[mask.bool()].mean().item()


@pytest.mark.parametrize("name", ["BertModel"] + [f"BertFor{head}" for head in HEADS])
@pytest.mark.parametrize("details", [False, True])
def test_float32_gives_the_same_outputs(path, name, details):
    model, batch = tiny_model(name), random_batch([9, 3, 0, 30, 9, 1])
    batch["attention_mask"][0, :2] = 0
    batch |= {"output_hidden_states": details, "output_attentions": details}
    for got, expected in zip(optimize(model)(**batch), model(**batch), strict=True):
        got, expected = (torch.stack(x) if isinstance(x, tuple) else x for x in (got, expected))
        assert gap(got, expected) < 1e-5


def test_other_inputs_and_activations(path):
    model = tiny_model("BertForMultipleChoice", hidden_act="relu")
    inputs = {
        "inputs_embeds": torch.randn(2, 3, 7, 32),
        "position_ids": torch.randint(64, (2, 3, 7)),
    }
    assert gap(optimize(model)(**inputs).logits, model(**inputs).logits) < 1e-5


def test_the_last_layer_runs_only_on_the_rows_that_are_read(path):
    model, batch, rows = tiny_model("BertForMaskedLM"), random_batch(), []
    chosen = batch["input_ids"] % 7 == 1
    fast = optimize(model)
    fast.bert.encoder.layer[-1].output.register_forward_hook(
        lambda *call: rows.append(len(call[2]))
    )
    assert gap(fast(**batch, predict_at=chosen).logits, model(**batch).logits[chosen]) < 1e-5
    assert sum(rows) == chosen.sum() > 0


@pytest.mark.parametrize("checkpoint", ["bert-base-uncased", "bert-base-cased"])
def test_accuracy_on_real_weights(checkpoint, within):
    texts = SENTENCES + topics["objects"].split("\n\n")[2:8]
    batch = real_tokenizers(checkpoint)[0](texts, padding=True, return_tensors="pt")
    model = BertModel.from_pretrained(checkpoint)
    exact = copy.deepcopy(model).double()(**batch)[0]
    within(f"{checkpoint}: optimised float32", gap(optimize(model)(**batch)[0], exact), 1e-4)
    for precision, bound in (("bfloat16", 1e-4), ("int8", 1e-3)):
        similarity = cosine(optimize(model, precision)(**batch)[0], exact, batch.attention_mask)
        within(f"{checkpoint}: optimised {precision}, 1 - mean token cosine", 1 - similarity, bound)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("shape", [{}, {"hidden_size": 21, "num_attention_heads": 7}])
def test_each_precision_on_each_path(path, precision, shape):
    model, batch = tiny_model(**shape), random_batch([9, 60, 9, 0])
    got = optimize(model, precision)(**batch)[0]
    assert got.dtype == torch.float32
    assert cosine(got, model(**batch)[0], batch["attention_mask"]) > 0.999


@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
def test_an_offset_shared_by_all_keys_costs_no_accuracy(path, precision):
    """It changes no attention weight, but makes scores too large for bfloat16, as in e5-small."""
    model, batch = tiny_model(), random_batch([60, 50, 40])
    for layer in model.encoder.layer:
        layer.attention.self.key.bias += 300
    got = optimize(model, precision)(**batch)[0]
    assert cosine(got, model(**batch)[0], batch["attention_mask"]) > 0.999


def test_both_int8_paths_round_alike(monkeypatch):
    x = torch.randn(9, 32)
    private = optimize(tiny_model(), "int8").encoder.layer[0].intermediate
    monkeypatch.setattr(onednn, "suits", lambda dtype: False)
    assert gap(optimize(tiny_model(), "int8").encoder.layer[0].intermediate(x), private(x)) < 1e-4


@pytest.mark.skipif(not onednn.suits(torch.int8), reason="needs VNNI")
def test_the_fused_quantizer_equals_the_public_one():
    x = torch.randn(50, 37, generator=torch.Generator().manual_seed(0))
    x[0], x[1], x[2, 5] = 0, -3, 1e4  # rows with no span, and one with a spike
    (fused, *fused_scales), (levels, *scales) = onednn.quantize_rows(x), int8.quantize_rows(x)
    assert torch.equal(fused[:, :37].float(), levels)
    torch.testing.assert_close(fused_scales, scales)
    step, lowest = scales
    assert ((levels * step + lowest - x).abs() <= 0.501 * step).all()


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_batch_with_no_tokens(path, precision):
    fast, ids = optimize(tiny_model(), precision), torch.zeros(2, 3, dtype=torch.long)
    assert torch.equal(fast(ids, ids)[0], torch.zeros(2, 3, 32))
    assert fast(ids[:0])[0].shape == (0, 3, 32)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("autocast", [False, True])
def test_a_large_batch_in_one_chunk_with_spare_rows(precision, autocast):
    model, batch = tiny_model(max_position_embeddings=200), random_batch([100, 3, 91, 90, 17])
    fast, expected = optimize(model, precision), model(**batch)[0]
    with torch.autocast("cpu", enabled=autocast):
        got = fast(**batch)[0]
    assert cosine(got, expected, batch["attention_mask"]) > 0.999


@pytest.mark.parametrize("precision", PRECISIONS)
def test_autocast_does_not_mislead_the_trial_of_the_operators(precision):
    dtype = getattr(torch, precision)
    with torch.autocast("cpu"):
        under_autocast = onednn.suits.__wrapped__(dtype)
    assert under_autocast == onednn.suits(dtype)


def test_a_missing_operator_selects_the_public_path(monkeypatch):
    monkeypatch.setattr(torch.ops, "mkldnn", object(), raising=False)
    monkeypatch.setattr(torch.ops, "onednn", object(), raising=False)
    assert not any(onednn.suits.__wrapped__(getattr(torch, name)) for name in PRECISIONS)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_the_model_the_copy_and_torch_are_independent(path, precision):
    model, batch = tiny_model().train(), random_batch()
    before, random_state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    fast = optimize(model, precision)
    assert torch.equal(random_state, torch.get_rng_state())
    assert model.training
    assert all(
        p.requires_grad and torch.equal(p, before[name]) for name, p in model.named_parameters()
    )
    result = fast(**batch)[0]
    for parameter in model.parameters():
        parameter.zero_()
    assert torch.equal(fast(**batch)[0], result)


def assert_threads_agree(fast, device="cpu"):
    batches = [{k: x.to(device) for k, x in random_batch(seed=seed).items()} for seed in range(6)]
    expected = [fast(**batch)[0].clone() for batch in batches]
    with ThreadPoolExecutor(2) as pool:
        kept = list(pool.map(lambda batch: fast(**batch)[0], batches * 4))
    assert max(gap(a, b) for a, b in zip(kept, expected * 4, strict=True)) < (
        1e-5 if device == "cpu" else 1e-2
    )


@pytest.mark.parametrize("precision", PRECISIONS)
def test_two_threads_and_earlier_results(precision):
    assert_threads_agree(optimize(tiny_model(), precision))


def test_graph_buffers_with_a_stand_in_for_the_gpu(monkeypatch):
    """All of the GPU path but CUDA itself: sizes, spare rows, and the shared buffers."""

    def varlen(query, key, value, starts, _, longest, __):
        context = torch.full_like(query, torch.nan)  # rows of no sentence are left undefined
        for start, stop in pairwise(starts.tolist()):
            assert stop - start <= longest
            q, k, v = (x[start:stop].transpose(0, 1) for x in (query, key, value))
            context[start:stop] = ((q @ k.mT / q.shape[2] ** 0.5).softmax(dim=2) @ v).transpose(
                0, 1
            )
        return context

    def record(compute, device, shared):
        output = compute()
        return lambda: output.copy_(compute())

    model = tiny_model()
    batches = [random_batch(lengths) for lengths in ([9, 3, 14], [20, 5], [7], [2, 0, 28])] * 4
    expected = [model(**batch)[0] for batch in batches]
    monkeypatch.setattr("torch.nn.attention.varlen.varlen_attn", varlen)
    monkeypatch.setattr(kernels, "has_varlen_attention", lambda *_: True)
    monkeypatch.setattr(graphs, "record", record)
    monkeypatch.setattr(graphs, "wait_for", lambda device: None)
    fast = optimize(model)
    kept = [fast(**batch)[0] for batch in batches]
    assert max(gap(a, b) for a, b in zip(kept, expected, strict=True)) < 1e-5
    assert fast.encoder.graphs.graphs.keys() == {(32, 8), (16, 1)}
    assert_threads_agree(fast)


@needs_cuda
@pytest.mark.parametrize("precision", [*PRECISIONS, "float16"])
def test_on_a_gpu(precision):
    model = tiny_model().cuda()
    fast = optimize(model, precision)
    for lengths in ([9, 3, 14], [20, 5], [7], [64] * 80) * 4:
        batch = {name: x.cuda() for name, x in random_batch(lengths).items()}
        assert cosine(fast(**batch)[0], model(**batch)[0], batch["attention_mask"]) > 0.999
    assert_threads_agree(fast, "cuda")


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", ["attention.self.query", "attention.self.key", "output.dense"])
def test_a_wrapped_linear_layer_is_refused(precision, name):
    model = tiny_model()
    layer = model.encoder.layer[1]
    layer.set_submodule(name, torch.nn.Sequential(layer.get_submodule(name)))
    with pytest.raises(InputError, match="adapters"):
        optimize(model, precision)


def test_mistakes_are_named(tmp_path):
    fast = optimize(tiny_model())
    for call, message in [
        (lambda: optimize(tiny_model(), "float16"), "needs a GPU"),
        (lambda: optimize(fast), "not yet optimised"),
        (lambda: fast.save_pretrained(tmp_path), "cannot be saved"),
        (fast.double, "before optimize"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
