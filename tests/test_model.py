import copy

import pytest
import torch
from hypothesis import given, strategies as st
from support import TINY, gap, gradient_gap, random_batch, tiny_model, tiny_tokenizer

from minibert import BertConfig, BertForMaskedLM, InputError, kernels, onednn
from minibert.packing import Packing

DEVICES = ["cpu"] + ["cuda"] * torch.cuda.is_available() + ["mps"] * torch.mps.is_available()


@pytest.mark.parametrize("length", [31, 33, 127, 129, 255, 257])
def test_a_sentence_does_not_depend_on_its_batch(length):
    model = tiny_model(max_position_embeddings=512)
    batch = random_batch([3, length])
    alone = model(**{name: x[:1, :3] for name, x in batch.items()}).last_hidden_state
    beside = model(**batch).last_hidden_state
    assert gap(beside[:1, :3], alone) < 1e-5
    assert not beside[0, 3:].any()


def test_the_layers_never_see_padding():
    model, rows = tiny_model(), []
    model.encoder.layer[0].register_forward_pre_hook(lambda _, args: rows.append(len(args[0])))
    model(**random_batch([2, 50, 0]))
    assert rows == [52]


@pytest.mark.parametrize("requires_grad", [False, True], ids=["by runs", "on shelves"])
@given(lengths=st.lists(st.integers(0, 12), min_size=1, max_size=9).filter(any))
def test_each_attention_kernel_equals_the_one_by_hand(requires_grad, lengths):
    packing = Packing(random_batch(lengths)["attention_mask"].bool())
    query, key, value = torch.randn(3, sum(lengths), 4, 8, requires_grad=requires_grad).double()
    by_hand, _ = tiny_model().encoder.layer[0].attention.self.attend(query, key, value, packing)
    assert gap(kernels.attention(query, key, value, packing, 0.0), by_hand) < 1e-12


def test_the_fast_linear_has_torchs_values_and_gradients(monkeypatch):
    monkeypatch.setattr(
        onednn, "suits", lambda dtype: hasattr(torch.ops.mkldnn, "_linear_pointwise")
    )
    ours, theirs = kernels.Linear(256, 192), torch.nn.Linear(256, 192)
    theirs.load_state_dict(ours.state_dict())
    x = torch.randn(100, 256, requires_grad=True)
    slopes = []
    for layer in (ours, theirs):
        (slope,) = torch.autograd.grad(layer(x).sin().mean(), x, create_graph=True)
        (layer(x).square().mean() + 1e3 * slope.square().sum()).backward()  # second order too
        slopes.append(slope)
    assert gap(ours(x), theirs(x)) < 1e-5
    assert gap(*slopes) < 1e-8
    assert gradient_gap(ours, theirs) < 1e-6
    assert gap(torch.func.grad(lambda x: ours(x).sin().mean())(x), slopes[1]) < 1e-8


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("dtype", "bound"), [(torch.float32, 1e-5), (torch.float16, 0.02), (torch.bfloat16, 0.15)]
)
@pytest.mark.parametrize("by_hand", [False, True])
def test_any_float_type_on_any_device(device, dtype, bound, by_hand):
    model, batch = tiny_model(), random_batch([9, 0, 4])
    exact = copy.deepcopy(model).double()(**batch)[0]
    batch = {name: x.to(device) for name, x in batch.items()}
    got = model.to(device, dtype)(**batch, output_attentions=by_hand)[0]
    assert got.dtype == dtype
    assert gap(got.cpu(), exact) < bound


def test_a_batch_of_nothing_but_padding():
    out = tiny_model()(torch.zeros(2, 3).long(), torch.zeros(2, 3))
    assert not out.last_hidden_state.any()
    assert out.pooler_output.isfinite().all()


def test_dropout_acts_only_in_training():
    batch = random_batch()
    for setting in ("hidden_dropout_prob", "attention_probs_dropout_prob"):
        model = tiny_model(
            **{"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0, setting: 0.1}
        )
        assert gap(model(**batch)[0], model(**batch)[0]) == 0
        assert gap(model.train()(**batch)[0], model(**batch)[0]) > 0.01


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_drops_its_share_at_every_place_and_keeps_the_mean(rate):
    torch.manual_seed(0)
    out = kernels.Dropout(rate)(torch.ones(100_000, 4))
    assert (out == 0).float().mean(dim=0).tolist() == pytest.approx([rate] * 4, abs=0.005)
    assert out.max().item() == pytest.approx(1 / (1 - rate), rel=1e-4)


def test_berts_initialisation():
    model = BertForMaskedLM(BertConfig(**TINY))
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            assert not parameter.any()
        elif "LayerNorm" in name:
            assert (parameter == 1).all()
        else:
            assert 0.014 < parameter.std() < 0.026
    assert not model.get_input_embeddings().weight[0].any()


def test_outputs_index_as_tuples():
    model, batch = tiny_model(), random_batch()
    out = model(**batch, output_attentions=True)
    hidden, pooled, maps = out
    assert hidden is out[0] is out["last_hidden_state"]
    assert pooled is out.pooler_output
    assert maps is out[-1]
    assert type(model(**batch, return_dict=False)) is tuple


def test_added_tokens_resize_the_embeddings_and_stay_tied(tmp_path):
    model, tokenizer = tiny_model("BertForMaskedLM"), tiny_tokenizer()
    before = model(**random_batch()).logits
    assert tokenizer.add_tokens(["zorb", "zorbs", "Quux", "zorb"]) == 3
    assert tokenizer.tokenize("ZORBS quux") == ["zorbs", "quux"]
    model.resize_token_embeddings(len(tokenizer))
    model.save_pretrained(tmp_path)
    for resized in (model, BertForMaskedLM.from_pretrained(tmp_path)):
        assert resized.get_output_embeddings().weight is resized.get_input_embeddings().weight
        assert gap(resized(**random_batch()).logits[..., :-3], before) < 1e-5
        assert resized(**tokenizer("zorb", return_tensors="pt")).logits.shape[2] == len(tokenizer)


IDS = torch.ones(1, 4).long()


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"input_ids": torch.ones(1, 65).long()}, "65 tokens.*64"),
        ({"input_ids": IDS * 999}, "input_ids holds 999"),
        ({"input_ids": -IDS}, "input_ids holds -1"),
        ({"input_ids": IDS, "token_type_ids": IDS * 2}, "token_type_ids holds 2"),
        ({"input_ids": IDS, "position_ids": IDS * 64}, "position_ids holds 64"),
        ({"input_ids": IDS, "attention_mask": IDS * -1e4}, "attention_mask holds"),
        ({"input_ids": IDS, "attention_mask": IDS[:, :2]}, "attention_mask has shape"),
        ({"input_ids": [1, 2]}, "return_tensors"),
        ({}, "either"),
    ],
)
def test_mistakes_are_named(inputs, message):
    with pytest.raises(InputError, match=message):
        tiny_model()(**inputs)


@pytest.mark.parametrize("name", ["BertModel", "BertForMaskedLM"])
def test_arguments_cannot_be_swapped_or_ignored(name):
    with pytest.raises(TypeError, match="positional"):
        tiny_model(name)(IDS, IDS, IDS)
    with pytest.raises(TypeError, match="head_mask"):
        tiny_model(name)(IDS, head_mask=IDS)
