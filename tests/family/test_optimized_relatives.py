"""optimize() on each relative: the same answers, with padding skipped."""

import copy
import pickle
from pydoc_data.topics import topics

import pytest
import torch
from support import NO_DROPOUT, PUBLISHED, RELATIVES, applied, cosine, gap, random_batch, tiny_model
from torch import nn

from minibert import AutoModel, AutoTokenizer, optimize
from minibert.family import modernbert

HEADS = ["Model", "ForMaskedLM", "ForSequenceClassification", "ForQuestionAnswering"]
LONG = {"max_position_embeddings": 702}
each_relative = pytest.mark.parametrize("family", RELATIVES)


def batches():
    """Few rows, rows for buckets and chunks, a row for bands, left padding, and holes."""
    found = [random_batch(x) for x in ([9, 3, 14, 0], [200, 37, 150, 16, 31] * 5, [700, 5])]
    found += [{name: x.flip(1) for name, x in found[0].items()}, random_batch([12, 12])]
    found[-1]["attention_mask"][0, 3:6] = 0
    return found


@each_relative
@pytest.mark.parametrize("head", HEADS)
@pytest.mark.usefixtures("no_grad")
def test_a_copy_for_inference(family, head):
    model = tiny_model(family + head, **LONG)
    fast = optimize(model)
    assert not fast.optimizations.skipped
    assert {"skip padding", "pack the batch once", "float32 weights"} <= applied(fast)
    for each in (fast, pickle.loads(pickle.dumps(fast)), copy.deepcopy(fast)):
        for batch in batches():
            assert max(map(gap, each(**batch), model(**batch))) < 2e-5
    found, expected = (x(**batch, output_attentions=True).attentions for x in (fast, model))
    assert gap(torch.stack(found), torch.stack(expected)) < 1e-5


@each_relative
@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
@pytest.mark.usefixtures("no_grad")
def test_lower_precisions(family, precision):
    model = tiny_model(f"{family}Model", **LONG)
    fast = optimize(model, precision)
    assert not fast.optimizations.skipped and f"{precision} weights" in applied(fast)
    for batch in batches():
        found = fast(**batch)[0]
        assert found.dtype == torch.float32
        assert 0.999 < cosine(found, model(**batch)[0], batch["attention_mask"]) < 1


@each_relative
@pytest.mark.parametrize("recompute", [False, True])
def test_a_twin_gives_the_same_gradients_and_saves(family, recompute, tmp_path):
    model = tiny_model(f"{family}ForMaskedLM", **LONG | NO_DROPOUT).double().train()
    twin = optimize(model, training=True)
    assert not twin.optimizations.skipped and twin.state_dict().keys() == model.state_dict().keys()
    if recompute:
        twin.gradient_checkpointing_enable()
    for batch in batches():
        found, expected = (
            torch.autograd.grad(x(**batch, labels=batch["input_ids"]).loss, [*x.parameters()])
            for x in (twin, model)
        )
        assert max(map(gap, found, expected)) < 1e-6  # rotary angles are float32
    twin.base_model.save_pretrained(tmp_path)
    assert AutoModel.from_pretrained(tmp_path).config.architectures == [f"{family}Model"]


def test_an_edit_to_a_relative_is_kept(monkeypatch):
    class Wider(modernbert.ModernBertAttention):
        def attend(self, query, key, value, mask):
            return super().attend(query, key, value * 2, mask.tril())

    model, batch = tiny_model("ModernBertModel"), random_batch()
    model.layers[1].attn.__class__ = Wider
    model.layers[2].mlp.act = nn.ReLU()
    fast = optimize(model)
    assert fast.optimizations.skipped[0][:2] == ("skip padding", "layers.1")
    assert gap(fast(**batch)[0], model(**batch)[0]) < 1e-5

    monkeypatch.setattr(modernbert.ModernBertAttention, "rotate", lambda self, x, cos, sin: x)
    assert "has been edited" in optimize(model).optimizations.skipped[0].reason


@pytest.mark.large
@pytest.mark.parametrize("key", PUBLISHED)
@pytest.mark.usefixtures("no_grad")
def test_accuracy_on_real_weights(key, within):
    model, tokenizer = (x.from_pretrained(PUBLISHED[key]) for x in (AutoModel, AutoTokenizer))
    texts = [" ".join(topics[name].split()[10:70]) for name in ("execmodel", "objects", "naming")]
    batch = tokenizer([*texts, "I feeel fine today."], padding=True, return_tensors="pt")
    expected = model(**batch)[0]
    for precision, bound in [("float32", 1e-6), ("bfloat16", 1e-3), ("int8", 1e-3)]:
        fast = optimize(model, precision)
        assert "pack the batch once" in applied(fast)
        cosines = torch.cosine_similarity(fast(**batch)[0], expected, dim=2)[
            batch.attention_mask > 0
        ]
        # In bfloat16 a rare token of ModernBERT's changes completely, and not on every processor.
        average = "median" if (key, precision) == ("modernbert", "bfloat16") else "mean"
        distance = 1 - getattr(cosines, average)().item()
        within(f"{key}: 1 - {average} token cosine, {precision}", distance, bound)
