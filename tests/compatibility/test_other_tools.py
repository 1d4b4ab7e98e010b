"""Tools that were written for transformers, or for any PyTorch model, work on ours."""

import copy
import json

import bertviz
import peft
import pytest
import torch
import transformers
from captum.attr import LayerConductance, LayerIntegratedGradients
from support import applied, gap, random_batch, tiny_model, tiny_tokenizer, twins
from torch import nn
from torch.func import functional_call, grad, jvp, vmap

import minibert
from minibert import InputError, optimize


@pytest.mark.parametrize("view", [bertviz.head_view, bertviz.model_view])
def test_bertviz(view):
    batch = tiny_tokenizer()("the cat sat", return_tensors="pt")
    maps = tiny_model()(**batch, output_attentions=True).attentions
    page = view(maps, batch.tokens(), html_action="return").data
    assert '"cat"' in page
    assert str(maps[1][0, 2, 3, 1].item()) in page


def test_captums_integrated_gradients_sum_to_the_change_in_output():
    model, batch = tiny_model("BertForSequenceClassification").double(), random_batch([7, 4])
    ids, mask = batch["input_ids"], batch["attention_mask"]
    method = LayerIntegratedGradients(lambda *inputs: model(*inputs).logits, model.bert.embeddings)
    credit = method.attribute(ids, ids * 0, target=1, additional_forward_args=(mask,), n_steps=200)
    change = (model(ids, mask).logits - model(ids * 0, mask).logits)[:, 1]
    assert gap(credit.sum(dim=(1, 2)), change) < 1e-4


def test_captums_conductance_of_a_layer(tmp_path):
    batch = random_batch([7, 4])
    embeds, mask = torch.randn(2, 7, 32).double(), batch["attention_mask"]

    def conductance(model):
        def logits(embeds, mask):
            return model(inputs_embeds=embeds, attention_mask=mask).logits

        method = LayerConductance(logits, model.bert.encoder.layer[0])
        return method.attribute(embeds, target=1, additional_forward_args=(mask,))

    ours, theirs = map(conductance, twins(tmp_path, "BertForSequenceClassification"))
    assert ours.shape == (2, 7, 32) and ours.any()
    assert gap(ours, theirs) < 1e-9


@pytest.mark.parametrize("task_type", [None, "SEQ_CLS"])
def test_lora_from_peft_trains_saves_and_merges(task_type, tmp_path):
    plain = tiny_model("BertForSequenceClassification")
    config = peft.LoraConfig(r=4, target_modules=["query", "value"], task_type=task_type)
    model = peft.get_peft_model(copy.deepcopy(plain), config)
    batch = random_batch() | {"labels": torch.tensor([0, 1, 1, 0, 1])}
    optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], lr=0.02)
    for _ in range(30):
        optimizer.zero_grad()
        model(**batch).loss.backward()
        optimizer.step()
    trained = model(**batch)
    assert trained.loss < plain(**batch).loss / 2
    assert gap(optimize(model.get_base_model())(**batch).logits, trained.logits) < 1e-4
    model.save_pretrained(tmp_path)
    merged = peft.PeftModel.from_pretrained(plain, tmp_path).merge_and_unload()
    assert gap(optimize(merged)(**batch).logits, trained.logits) < 1e-4


@pytest.mark.parametrize(
    "config",
    [
        peft.LoraConfig(task_type="SEQ_CLS", init_lora_weights=False),
        peft.PromptTuningConfig(task_type="SEQ_CLS", num_virtual_tokens=3),
    ],
    ids=["lora", "prompt"],
)
def test_an_adapter_names_its_base_and_loads_in_transformers(config, pretrained, tmp_path):
    base = minibert.BertForSequenceClassification.from_pretrained(pretrained, num_labels=2)
    base.gradient_checkpointing_enable()
    base.enable_input_require_grads()
    model, batch = peft.get_peft_model(base, config).train(), random_batch()
    model(**batch).logits.sum().backward()
    assert all(p.grad.any() for p in model.parameters() if p.requires_grad)
    model.save_pretrained(tmp_path)
    saved = json.loads((tmp_path / "adapter_config.json").read_text())
    assert saved["base_model_name_or_path"] == str(pretrained)
    theirs = peft.AutoPeftModelForSequenceClassification.from_pretrained(tmp_path)
    assert gap(theirs(**batch).logits, model(**batch).logits) < 1e-5


@pytest.mark.parametrize(
    ("task", "checkpoint"),
    [("text-classification", "classify"), ("token-classification", "ner"), ("fill-mask", "bert")],
)
def test_transformers_pipelines(task, checkpoint, checkpoints):
    theirs = transformers.pipeline(task, checkpoints[checkpoint].as_posix(), device="cpu")
    model = getattr(minibert, type(theirs.model).__name__).from_pretrained(checkpoints[checkpoint])
    ours = transformers.pipeline(task, model, tokenizer=tiny_tokenizer(), device="cpu")
    found, expected = (each("anna lives in [MASK].") for each in (ours, theirs))
    assert found and found == [pytest.approx(each, abs=1e-5) for each in expected]


def test_lora_with_a_training_twin_gives_the_same_gradients():
    config = peft.LoraConfig(r=4, target_modules=["query", "value"], init_lora_weights=False)
    batch, models = random_batch() | {"labels": torch.tensor([0, 1, 1, 0, 1])}, []
    for before, after in [(False, False), (True, False), (False, True)]:
        model = tiny_model("BertForSequenceClassification")
        model = optimize(model, training=True) if before else model
        torch.manual_seed(0)
        model = peft.get_peft_model(model, config).get_base_model()
        models.append(optimize(model, training=True) if after else model)
        models[-1](**batch).loss.backward()
    plain, *twins = ([p.grad for p in each.parameters() if p.requires_grad] for each in models)
    assert len(plain) == 8
    assert max(gap(a, b) for each in twins for a, b in zip(each, plain, strict=True)) < 1e-5
    assert "skip padding" in applied(models[-1])


@pytest.mark.large
def test_torch_compile():
    model = tiny_model(num_hidden_layers=1)
    compiled = torch.compile(model, dynamic=True, fullgraph=True)
    with torch.no_grad():
        for lengths in ([9, 3, 14], [5, 20, 0]):
            assert (
                gap(compiled(**random_batch(lengths))[0], model(**random_batch(lengths))[0]) < 1e-5
            )


def test_compiling_never_loses_the_hidden_states_in_silence():
    model, batch = tiny_model(), random_batch()
    expected = model(**batch, output_hidden_states=True, output_attentions=True)
    compiled = torch.compile(model, backend="eager")
    compiled(**batch)
    for _ in range(2):
        found = compiled(**batch, output_hidden_states=True, output_attentions=True)
        for name in ("hidden_states", "attentions"):
            assert gap(torch.stack(found[name]), torch.stack(expected[name])) < 1e-5
    model.encoder.layer[0].compile(backend="eager")
    with pytest.raises(InputError, match="compile the whole model"):
        model(**batch, output_attentions=True)


def test_a_forward_hook_sees_the_batch_as_it_was_given():
    model, seen = tiny_model(), []
    model.encoder.layer[1].register_forward_hook(lambda _, args, out: seen.append(out[:, 0]))
    hidden = model(**random_batch([2, 5])).last_hidden_state
    assert torch.equal(seen[0], hidden[:, 0])


@pytest.mark.filterwarnings("ignore:.*quantiz")
def test_dynamic_quantisation_reaches_every_linear_layer():
    model, batch = tiny_model("BertForSequenceClassification"), random_batch()
    quantised = torch.ao.quantization.quantize_dynamic(model, {nn.Linear})
    assert not any(isinstance(module, nn.Linear) for module in quantised.modules())
    assert 0 < gap(quantised(**batch).logits, model(**batch).logits) < 0.1


@pytest.mark.parametrize("as_twin", [False, True])
def test_a_gradient_for_each_example_with_vmap(as_twin):
    plain, batch = tiny_model("BertForSequenceClassification").double(), random_batch()
    model = optimize(plain, training=True) if as_twin else plain
    batch["labels"] = torch.tensor([0, 1, 1, 0, 1])

    def loss(parameters, row):
        return functional_call(model, parameters, (), {k: x[None] for k, x in row.items()}).loss

    found = vmap(grad(loss), in_dims=(None, 0))(dict(model.named_parameters()), batch)
    plain(**{name: x[1:2] for name, x in batch.items()}).loss.backward()
    assert max(gap(found[name][1], p.grad) for name, p in plain.named_parameters()) < 1e-12


def test_forward_mode_gradients():
    model, mask = tiny_model().double(), random_batch()["attention_mask"]
    embeds, direction = torch.randn(2, 5, 14, 32).double()

    def run(embeds):
        return model(inputs_embeds=embeds, attention_mask=mask).last_hidden_state

    slope = (run(embeds + 1e-6 * direction) - run(embeds - 1e-6 * direction)) / 2e-6
    assert gap(jvp(run, (embeds,), (direction,))[1], slope) < 1e-6


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace", "error::torch.jit.TracerWarning")
@pytest.mark.parametrize("name", ["BertModel", "BertForMaskedLM"])
def test_a_traced_model_takes_other_shapes(name):
    model = tiny_model(name, return_dict=False)
    traced = torch.jit.trace(model, tuple(random_batch([4, 4]).values()))
    other = random_batch([9, 20, 1]).values()
    assert max(map(gap, traced(*other), model(*other))) < 1e-5
