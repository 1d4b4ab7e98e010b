"""optimize() keeps the results, on the private oneDNN operators and on the public path."""

import copy
import gc
import pickle
from pydoc_data.topics import topics
from unittest.mock import Mock

import pytest
import torch
from support import (
    SENTENCES,
    assert_threads_agree,
    cosine,
    gap,
    random_batch,
    real_tokenizers,
    tiny_model,
)
from torch.multiprocessing.reductions import StorageWeakRef

from minibert import BertModel, InputError, optimize
from minibert.speed import int8, onednn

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


@pytest.mark.parametrize("name", ["BertModel"] + [f"BertFor{head}" for head in HEADS])
@pytest.mark.parametrize("details", [False, True])
def test_float32_gives_the_same_outputs(path, name, details):
    model, batch = tiny_model(name), random_batch([9, 3, 0, 30, 9, 1])
    batch["attention_mask"][0, :2] = 0
    batch |= {"output_hidden_states": details, "output_attentions": details}
    fast = optimize(model)
    assert fast.optimizations.skipped == []
    for got, expected in zip(fast(**batch), model(**batch), strict=True):
        got, expected = (torch.stack(x) if isinstance(x, tuple) else x for x in (got, expected))
        assert gap(got, expected) < 1e-5


def test_other_inputs_and_activations(path):
    model = tiny_model("BertForMultipleChoice", hidden_act="relu")
    inputs = {
        "inputs_embeds": torch.randn(2, 3, 7, 32),
        "position_ids": torch.randint(64, (2, 3, 7)),
    }
    assert gap(optimize(model)(**inputs).logits, model(**inputs).logits) < 1e-5


def test_embeddings_that_need_a_gradient_in_a_large_ragged_batch():
    model, mask = tiny_model(), random_batch([60, 50, 40, 55, 58, 3])["attention_mask"]
    inputs = {"inputs_embeds": torch.randn(6, 60, 32, requires_grad=True), "attention_mask": mask}
    with torch.enable_grad():
        assert gap(optimize(model)(**inputs)[0], model(**inputs)[0]) < 1e-5


def test_the_last_layer_runs_only_on_the_rows_that_are_read(path, rows_seen):
    model, batch = tiny_model("BertForMaskedLM", num_hidden_layers=1), random_batch()
    chosen, first = batch["input_ids"] % 7 == 1, torch.arange(14) == 0
    fast, expected = optimize(model), model(**batch).logits[chosen]
    rows_seen.clear()
    assert gap(fast(**batch, predict_at=chosen).logits, expected) < 1e-5
    assert sum(rows_seen) == (chosen | first).sum() > 5


def test_the_bert_under_a_classifier_still_gives_every_row(monkeypatch):
    model, batch = tiny_model("BertForSequenceClassification"), random_batch()
    fast, expected = optimize(model), model.bert(**batch)[0]
    fast(**batch)
    assert gap(fast.bert(**batch)[0], expected) < 1e-5
    with pytest.raises(InputError):
        fast(**batch, wrong=1)
    assert gap(fast.bert(**batch)[0], expected) < 1e-5
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(fast.bert.pooler, "forward", Mock(side_effect=KeyboardInterrupt))
        fast(**batch)
    assert gap(fast.bert(**batch)[0], expected) < 1e-5


@pytest.mark.parametrize("inputs", [{}, {"output_hidden_states": True}])
def test_the_layers_never_compute_padding(rows_seen, inputs):
    fast = optimize(tiny_model())
    rows_seen.clear()
    fast(**random_batch([2, 50, 0]), **inputs)
    assert rows_seen == [52, 52]


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_mask_for_each_pair_and_blocks_called_alone(path, precision):
    model, batch, x = tiny_model(), random_batch(), torch.randn(5, 14, 32)
    fast, real = optimize(model, precision), batch["attention_mask"]
    causal = batch | {"attention_mask": real[:, None] * torch.ones(14, 14).tril()}
    for call in (
        lambda bert: bert(**causal)[0],
        lambda bert: bert.encoder(x, real)[0],
        lambda bert: bert.encoder.layer[0](x, real),
        lambda bert: bert.encoder.layer[0].attention(x, real)[0],
    ):
        assert call(fast).dtype == torch.float32
        assert cosine(call(fast), call(model), real) > 0.999


@pytest.mark.parametrize("checkpoint", ["bert-base-uncased", "bert-base-cased"])
def test_accuracy_on_real_weights(checkpoint, within):
    texts = SENTENCES + topics["objects"].split("\n\n")[2:8]
    batch = real_tokenizers(checkpoint)[0](texts, padding=True, return_tensors="pt")
    model = BertModel.from_pretrained(checkpoint)
    exact = copy.deepcopy(model).double()(**batch)[0]
    within(f"{checkpoint}: optimised float32", gap(optimize(model)(**batch)[0], exact), 1e-4)
    for precision, bound in (("bfloat16", 1e-4), ("int8", 1e-3)):
        fast = optimize(model, precision)
        assert fast.optimizations.skipped == []
        similarity = cosine(fast(**batch)[0], exact, batch.attention_mask)
        within(f"{checkpoint}: optimised {precision}, 1 - mean token cosine", 1 - similarity, bound)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("shape", [{}, {"hidden_size": 21, "num_attention_heads": 7}])
def test_each_precision_on_each_path(path, precision, shape):
    model, batch = tiny_model(**shape), random_batch([9, 60, 9, 0])
    fast = optimize(model, precision)
    assert fast.optimizations.skipped == []
    got = fast(**batch)[0]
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


needs_int8 = pytest.mark.skipif(not onednn.suits(torch.int8), reason="needs AVX2")


@needs_int8
@pytest.mark.parametrize("has_vnni", {False, onednn._has_vnni()})
def test_both_int8_paths_round_alike(monkeypatch, has_vnni):
    monkeypatch.setattr(onednn, "_has_vnni", lambda: has_vnni)
    x = torch.randn(9, 32)
    private = optimize(tiny_model(), "int8").encoder.layer[0].intermediate
    monkeypatch.setattr(onednn, "suits", lambda dtype: False)
    public = pickle.loads(pickle.dumps(private))
    assert private.matrix.is_prepacked and not public.matrix.is_prepacked
    assert gap(public(x), private(x)) < 1e-4


@needs_int8
@pytest.mark.parametrize("made_with_vnni", [False, True])
@pytest.mark.parametrize(("outputs", "inputs"), [(5, 2), (21, 77), (96, 386), (64, 3072)])
def test_int8_never_saturates_without_vnni(monkeypatch, made_with_vnni, outputs, inputs):
    """Large weights of one sign meet inputs at the highest level, on any machine."""
    torch.manual_seed(0)
    weight = (1 - torch.rand(outputs, inputs) / 50) * torch.randn(outputs, 1).sign()
    x = (torch.arange(inputs) != torch.randint(inputs, (40, 1))).float()
    monkeypatch.setattr(onednn, "_has_vnni", lambda: made_with_vnni)
    saved = pickle.dumps(int8.Int8Linear(weight, None, None, rotate=False))
    monkeypatch.setattr(onednn, "_has_vnni", lambda: False)
    linear = pickle.loads(saved)
    assert linear.matrix.is_prepacked != made_with_vnni
    torch.testing.assert_close(linear(x), x @ weight.T, rtol=0.01, atol=0)


def test_a_small_matrix_is_rounded_only_on_many_rows(monkeypatch):
    def up(precision):
        return optimize(tiny_model(), precision).encoder.layer[0].intermediate

    x, always = torch.randn(12, 32), up("int8")
    monkeypatch.setattr(int8, "SMALL_MATRIX", 1 << 20)
    dtype = int8.fastest_float(x.device)
    monkeypatch.setitem(int8.FEWEST_MULTIPLICATIONS, dtype, 10 * 32 * 48)
    for linear in (up("int8"), pickle.loads(pickle.dumps(up("int8")))):
        assert torch.equal(linear(x[:8]), up(str(dtype).removeprefix("torch."))(x[:8]))
        assert torch.equal(linear(x), always(x))


@pytest.mark.skipif(not onednn.suits(torch.float32), reason="oneDNN is not used on this processor")
@pytest.mark.parametrize(("length", "uses_onednn"), [(9, True), (300, False)])
def test_with_only_avx2_many_rows_go_to_mkl(monkeypatch, length, uses_onednn):
    monkeypatch.setattr(onednn, "_has_avx512", lambda: False)
    model, batch = tiny_model(max_position_embeddings=300), random_batch([length])
    fast = optimize(model)
    monkeypatch.setattr(fast, "pooler", None)
    monkeypatch.setattr(onednn, "linear", Mock(wraps=onednn.linear))
    assert gap(fast(**batch)[0], model(**batch)[0]) < 1e-5
    assert onednn.linear.called == uses_onednn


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
    if not onednn.suits(dtype):
        pytest.skip(f"oneDNN is not used for {precision} on this processor")
    with torch.autocast("cpu"):
        under_autocast = onednn.suits.__wrapped__(dtype)
    assert under_autocast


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


@pytest.mark.parametrize("precision", PRECISIONS)
def test_two_threads_and_earlier_results(precision):
    assert_threads_agree(optimize(tiny_model(), precision))


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_copy_or_a_pickle_is_whole(path, precision):
    fast, batch = optimize(tiny_model("BertForSequenceClassification"), precision), random_batch()
    expected = fast(**batch).logits
    for copied in (copy.deepcopy(fast), pickle.loads(pickle.dumps(fast))):
        assert torch.equal(copied(**batch).logits, expected)
        assert copied.optimizations == fast.optimizations


def test_the_copy_does_not_keep_the_plain_weights_in_memory():
    model = tiny_model()
    storage = StorageWeakRef(model.encoder.layer[0].output.dense.weight.untyped_storage())
    gc.disable()  # a cycle would hold them until the next full collection
    try:
        model = optimize(model, "int8")
        assert storage.expired()
    finally:
        gc.enable()


def test_mistakes_are_named_and_do_no_harm(tmp_path):
    model, batch = tiny_model("BertForSequenceClassification"), random_batch()
    fast = optimize(model)
    before, embeds = fast(**batch).logits, torch.randn(1, 3, 32, requires_grad=True)
    for call, message in [
        (lambda: optimize(model, "float16"), "needs a GPU"),
        (lambda: optimize(model, "int8", training=True), "autocast"),
        (lambda: optimize(torch.nn.Sequential(model)), "the one inside it"),
        (lambda: optimize(fast), "already optimised"),
        (lambda: fast.save_pretrained(tmp_path), "cannot be saved"),
        (fast.state_dict, "cannot be saved"),
        (fast.bert.encoder.state_dict, "cannot be saved"),
        (lambda: fast.load_state_dict(tiny_model(seed=1).state_dict(), strict=False), "or loaded"),
        (fast.half, "before optimize"),
        (lambda: fast(inputs_embeds=embeds).logits.sum().backward(), "training=True"),
    ]:
        with torch.enable_grad(), pytest.raises(InputError, match=message):
            call()
    assert torch.equal(fast(**batch).logits, before)
