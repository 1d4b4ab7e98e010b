import copy
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from support import TINY, gap, random_batch, tiny_model, tiny_tokenizer

import minibert
from minibert import BertConfig, BertForMaskedLM, InputError

DEVICES = ["cpu"] + ["cuda"] * torch.cuda.is_available() + ["mps"] * torch.mps.is_available()


@pytest.mark.parametrize("length", [31, 33, 127, 129, 255, 257])
def test_a_sentence_does_not_depend_on_its_batch(length):
    model = tiny_model(max_position_embeddings=512)
    batch = random_batch([3, length])
    alone = model(**{name: x[:1, :3] for name, x in batch.items()}).last_hidden_state
    beside = model(**batch).last_hidden_state
    assert gap(beside[:1, :3], alone) < 1e-5
    assert not beside[0, 3:].any()


def test_hidden_states_are_what_the_next_layer_used_and_zero_at_padding():
    model, batch, used = tiny_model(), random_batch(), []
    for layer in model.encoder.layer:
        layer.register_forward_pre_hook(lambda _, args: used.append(args[0]))
    out = model(**batch, output_hidden_states=True, output_attentions=True)
    assert list(map(id, out.hidden_states)) == list(map(id, [*used, out.last_hidden_state]))
    padding = batch["attention_mask"] == 0
    assert not any(x[padding].any() for x in out.hidden_states)
    assert not any(x.transpose(1, 2)[padding].any() for x in out.attentions)
    assert not tiny_model("BertForMaskedLM")(**batch).logits[padding].any()


def test_a_shared_layer_reports_each_of_its_calls():
    model = tiny_model(num_hidden_layers=3)
    model.encoder.layer = torch.nn.ModuleList([model.encoder.layer[0]] * 3)
    out = model(**random_batch(), output_hidden_states=True, output_attentions=True)
    assert (len(out.hidden_states), len(out.attentions)) == (4, 3)


def test_a_wrapped_layer_reports_its_attention():
    class Wrapper(torch.nn.Sequential):
        def forward(self, hidden, mask):
            return self[0](hidden, mask)

    model = tiny_model()
    model.encoder.layer[0] = Wrapper(model.encoder.layer[0])
    assert len(model(**random_batch(), output_attentions=True).attentions) == 2


def test_shapes_can_be_found_on_the_meta_device():
    batch = {name: x.to("meta") for name, x in random_batch().items()}
    assert tiny_model().to("meta")(**batch)[0].shape == (5, 14, 32)


def test_positions_to_predict_at_must_be_bool():
    batch = random_batch()
    with pytest.raises(InputError, match="bool"):
        tiny_model("BertForMaskedLM")(**batch, predict_at=batch["attention_mask"])


def test_a_call_does_not_collect_the_states_of_another_thread():
    model, batch = tiny_model(), random_batch()

    def call_from_another_thread(*_):
        hook.remove()
        with ThreadPoolExecutor(1) as pool:
            pool.submit(model, **random_batch([3])).result()

    hook = model.encoder.layer[1].register_forward_pre_hook(call_from_another_thread)
    assert [len(x) for x in model(**batch, output_hidden_states=True).hidden_states] == [5] * 3


@pytest.mark.parametrize("name", ["BertModel", "BertForMaskedLM", "BertForQuestionAnswering"])
@pytest.mark.parametrize(
    "spell",
    [
        lambda mask: mask.float(),
        lambda mask: mask[:, None].expand(-1, 14, -1),
        lambda mask: (mask[:, None] * mask[:, :, None]).float(),
        lambda mask: (mask[:, None] * mask[:, :, None])[:, None].bool(),
        lambda mask: (mask[:, None] * mask[:, :, None])[:, None].float(),
        lambda mask: (1.0 - mask[:, None, None]) * -1e4,
        lambda mask: mask[:, None, None].float().log(),
    ],
    ids=["floats", "3-D", "3-D floats", "4-D", "4-D floats", "additive", "additive, with -inf"],
)
def test_every_spelling_of_a_padding_mask_means_the_same(name, spell):
    model, batch = tiny_model(name), random_batch()
    batch["attention_mask"][0, :2] = 0
    respelt = batch | {"attention_mask": spell(batch["attention_mask"])}
    for got, expected in zip(model(**respelt), model(**batch), strict=True):
        assert torch.equal(got, expected)


def test_a_block_refuses_a_mask_that_it_would_misread():
    with pytest.raises(InputError, match=r"holds -0\.5"):
        tiny_model().encoder.layer[0](torch.zeros(1, 2, 32), torch.tensor([[[[0, -0.5]]]]))


def test_five_files_lead_from_ids_to_logits():
    model, batch, files = tiny_model("BertForMaskedLM"), random_batch(), set()
    sys.setprofile(lambda frame, *_: files.add(Path(frame.f_code.co_filename)))
    try:
        model(**batch)
    finally:
        sys.setprofile(None)
    ours = {path.name for path in files if Path(minibert.__file__).parent in path.parents}
    assert ours | {"config.py"} == {"config.py", "heads.py", "model.py", "inputs.py", "outputs.py"}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("dtype", "bound"), [(torch.float32, 1e-5), (torch.float16, 0.02), (torch.bfloat16, 0.15)]
)
def test_any_float_type_on_any_device(device, dtype, bound):
    model, batch = tiny_model(), random_batch([9, 0, 4])
    exact = copy.deepcopy(model).double()(**batch)[0]
    batch = {name: x.to(device) for name, x in batch.items()}
    got = model.to(device, dtype)(**batch)[0]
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
        ({"input_ids": IDS, "attention_mask": IDS[None, :, :3]}, r"\[1, 4, 4\]"),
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
        tiny_model(name)(None, IDS, IDS, IDS, torch.ones(1, 4, 32), IDS)
    with pytest.raises(InputError, match="head_mask"):
        tiny_model(name)(IDS, head_mask=IDS)
