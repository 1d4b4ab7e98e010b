"""Tools that were written for transformers, or for any PyTorch model, work on ours."""

import copy

import bertviz
import peft
import pytest
import torch
from captum.attr import LayerIntegratedGradients
from support import gap, random_batch, tiny_model, tiny_tokenizer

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
    with pytest.raises(InputError, match="merge"):
        optimize(model.get_base_model())
    model.save_pretrained(tmp_path)
    merged = peft.PeftModel.from_pretrained(plain, tmp_path).merge_and_unload()
    assert gap(optimize(merged)(**batch).logits, trained.logits) < 1e-4


def test_torch_compile():
    model = tiny_model(num_hidden_layers=1)
    compiled = torch.compile(model, dynamic=True)
    with torch.no_grad():
        for lengths in ([9, 3, 14], [5, 20, 0]):
            assert (
                gap(compiled(**random_batch(lengths))[0], model(**random_batch(lengths))[0]) < 1e-5
            )


def test_a_forward_hook_sees_a_row_for_each_real_token():
    model, seen = tiny_model(), []
    model.encoder.layer[1].output.register_forward_hook(
        lambda module, args, result: seen.append(result)
    )
    hidden = model(**random_batch([2, 5])).last_hidden_state
    assert torch.equal(seen[0], torch.cat([hidden[1], hidden[0, :2]]))  # the longest comes first
