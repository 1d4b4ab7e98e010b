"""Our BERT computes what transformers' does: part by part, then whole, then on real weights.

The tiny models run in float64, where rounding is too small to hide a mistake.
"""

from pydoc_data.topics import topics

import pytest
import torch
from support import SENTENCES, gap, gradient_gap, random_batch, real_tokenizers, reference, twins
from torch import nn

import minibert
from minibert.model import BertOutput

FLOAT64 = 1e-9
FLOAT32 = 1e-4
DETAILS = {"output_hidden_states": True, "output_attentions": True}
SHAPES = {
    "plain": {},
    "one-head": {"num_attention_heads": 1, "num_hidden_layers": 1},
    "odd-sizes": {"hidden_size": 21, "num_attention_heads": 7, "intermediate_size": 5},
    "deep": {"num_hidden_layers": 6, "type_vocab_size": 3},
    "tanh-gelu": {"hidden_act": "gelu_new", "layer_norm_eps": 1e-5},
    "relu": {"hidden_act": "relu"},
}


@torch.no_grad()
def gaps(ours, theirs, batch):
    """The largest difference in each kind of output."""
    mask = batch["attention_mask"]
    got, expected = ours(**batch, **DETAILS), theirs(**batch, **DETAILS)
    states = zip(got.hidden_states, expected.hidden_states, strict=True)
    maps = zip(got.attentions, expected.attentions, strict=True)
    starts_real = mask[:, 0]  # transformers pools the first column, even if it is padding
    return {
        "hidden states": max(gap(a, b, mask) for a, b in states),
        "attention maps": max(gap(a.transpose(1, 2), b.transpose(1, 2), mask) for a, b in maps),
        "pooler": gap(got.pooler_output, expected.pooler_output, starts_real),
    }


@pytest.mark.usefixtures("no_grad")
class TestEachComponent:
    @pytest.fixture(autouse=True)
    def build(self, tmp_path):
        self.ours, self.theirs = twins(tmp_path)
        self.x = torch.randn(2, 5, 32, dtype=torch.float64)

    def compare(self, path, *inputs):
        got, expected = (each.get_submodule(path)(*inputs) for each in (self.ours, self.theirs))
        assert isinstance(got, torch.Tensor) == isinstance(expected, torch.Tensor)
        assert gap(got[0], expected[0]) < FLOAT64 and gap(got[-1], expected[-1]) < FLOAT64

    def test_embeddings(self):
        batch = random_batch()
        del batch["attention_mask"]
        assert gap(self.ours.embeddings(**batch), self.theirs.embeddings(**batch)) < FLOAT64

    def test_self_attention(self):
        self.compare("encoder.layer.0.attention.self", self.x)

    def test_self_output(self):
        self.compare("encoder.layer.0.attention.output", self.x, self.x.flip(1))

    def test_attention(self):
        self.compare("encoder.layer.0.attention", self.x)

    def test_intermediate(self):
        self.compare("encoder.layer.0.intermediate", self.x)

    def test_output(self):
        self.compare("encoder.layer.0.output", torch.randn(2, 5, 48).double(), self.x)

    def test_layer(self):
        self.compare("encoder.layer.1", self.x)

    def test_encoder(self):
        self.compare("encoder", self.x)

    def test_pooler(self):
        self.compare("pooler", self.x)

    @pytest.mark.parametrize("path", ["encoder.layer.0.attention", "encoder.layer.0", "encoder"])
    def test_with_transformers_additive_mask(self, path):
        self.compare(path, self.x, torch.full((2, 1, 5, 5), -torch.inf).triu(1).double())


@pytest.mark.parametrize("shape", SHAPES)
def test_every_layer_of_a_tiny_model(tmp_path, shape):
    assert max(gaps(*twins(tmp_path, **SHAPES[shape]), random_batch()).values()) < FLOAT64


def test_left_padding_holes_and_a_row_with_no_token(tmp_path):
    ours, theirs = twins(tmp_path)
    batch = random_batch([6] * 4)
    batch["attention_mask"] = torch.tensor(
        [[0, 0, 1, 1, 1, 1], [1, 0, 1, 1, 0, 1], [0] * 6, [1] * 6]
    )
    assert max(gaps(ours, theirs, batch).values()) < FLOAT64
    out = ours(**batch, **DETAILS)
    assert all(x.isfinite().all() for x in (*out[:2], *out.attentions))
    first_real = out.last_hidden_state[:1, 2:]
    assert gap(out.pooler_output[:1], theirs.pooler(first_real)) < FLOAT64


@pytest.mark.parametrize("dimensions", [3, 4])
def test_a_mask_for_each_pair_of_tokens(tmp_path, dimensions):
    ours, theirs = twins(tmp_path)
    ids = random_batch([7, 7, 7])["input_ids"]
    allowed = (torch.rand(3, 1, 7, 7) < 0.5) | torch.eye(7, dtype=torch.bool)
    got = ours(ids, allowed.long() if dimensions == 4 else allowed[:, 0].long())
    expected = theirs(ids, allowed.double().log())
    assert max(gap(got[0], expected[0]), gap(got[1], expected[1])) < FLOAT64
    assert gap(got[0], ours(ids)[0]) > 0.01


def test_the_gradient_of_each_hidden_state_and_attention_map(tmp_path):
    batch, gradients = random_batch(), []
    real = batch["attention_mask"]
    for model in twins(tmp_path):
        out = model(**batch, **DETAILS)
        for x in (*out.hidden_states, *out.attentions):
            x.retain_grad()
        (out.last_hidden_state[real.bool()].sin().sum() + out.pooler_output.sum()).backward()
        gradients.append([x.grad for x in out.hidden_states] + [x.grad * x for x in out.attentions])
    assert all(x.any() for x in gradients[0])
    assert max(map(gap, *gradients)) < FLOAT64


def test_position_ids_and_inputs_embeds(tmp_path):
    batch = random_batch()
    ids = batch.pop("input_ids")
    batch |= {"inputs_embeds": torch.randn(*ids.shape, 32).double(), "position_ids": ids % 64}
    assert max(gaps(*twins(tmp_path), batch).values()) < FLOAT64


class TestTheProofCanFail:
    """Each classic mistake, made on purpose, is caught by the comparison above."""

    def assert_caught(self, tmp_path, spoil):
        ours, theirs = twins(tmp_path)
        for module in list(ours.modules()):
            spoil(module)
        assert gaps(ours, theirs, random_batch())["hidden states"] > 1000 * FLOAT64

    def test_tanh_for_erf_gelu(self, tmp_path):
        self.assert_caught(
            tmp_path, lambda m: isinstance(m, nn.GELU) and setattr(m, "approximate", "tanh")
        )

    def test_the_wrong_layer_norm_epsilon(self, tmp_path):
        self.assert_caught(
            tmp_path, lambda m: isinstance(m, nn.LayerNorm) and setattr(m, "eps", 1e-5)
        )

    def test_a_missing_scale(self, tmp_path, monkeypatch):
        monkeypatch.setattr("minibert.model.math", type("NoRoot", (), {"sqrt": lambda size: 1}))
        self.assert_caught(tmp_path, lambda module: None)

    def test_a_dropped_residual(self, tmp_path, monkeypatch):
        monkeypatch.setattr(BertOutput, "forward", lambda self, x, _: self.LayerNorm(self.dense(x)))
        self.assert_caught(tmp_path, lambda module: None)


@pytest.mark.parametrize("checkpoint", ["bert-base-uncased", "bert-base-cased"])
class TestRealWeights:
    def load(self, checkpoint, name="BertModel"):
        return getattr(minibert, name).from_pretrained(checkpoint), reference(checkpoint, name)

    def batch(self, checkpoint, texts=SENTENCES):
        return real_tokenizers(checkpoint)[0](
            texts, padding=True, truncation=True, return_tensors="pt"
        )

    def test_every_layer_on_sentences(self, checkpoint, within):
        ours, theirs = self.load(checkpoint)
        for dtype, bound in (("float32", FLOAT32), ("float64", FLOAT64)):
            models = (model.to(getattr(torch, dtype)) for model in (ours, theirs))
            for what, difference in gaps(*models, self.batch(checkpoint)).items():
                within(f"{checkpoint}: {what}, {dtype}", difference, bound)

    def test_512_tokens_judged_against_float64(self, checkpoint, within, no_grad):
        """On long rows float32 rounding exceeds 1e-4 in transformers too, so it is no judge."""
        ours, theirs = self.load(checkpoint)
        theirs.set_attn_implementation("sdpa")  # its default
        prose = [topics[name] for name in ("execmodel", "objects", "import", "naming")]
        batch = self.batch(checkpoint, prose)
        assert batch.attention_mask.sum() == 4 * 512

        def states(model):
            return torch.stack(model(**batch, output_hidden_states=True).hidden_states)

        rounded = states(ours), states(theirs)
        exact = states(theirs.double())
        within(f"{checkpoint}: 512 tokens, float64", gap(states(ours.double()), exact), FLOAT64)
        for what, size in (("largest", torch.max), ("mean", torch.mean)):
            our_error, their_error = (size((x - exact).abs()).item() for x in rounded)
            within(f"{checkpoint}: 512 tokens, {what} float32 error", our_error, 3 * their_error)

    def test_logits_loss_and_every_gradient(self, checkpoint, within):
        ours, theirs = (model.double() for model in self.load(checkpoint, "BertForMaskedLM"))
        batch = self.batch(checkpoint)
        labels = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)
        got, expected = (model(**batch, labels=labels) for model in (ours, theirs))
        (got.loss + expected.loss).backward()
        within(
            f"{checkpoint}: logits, float64",
            gap(got.logits, expected.logits, batch.attention_mask),
            FLOAT64,
        )
        within(f"{checkpoint}: loss, float64", gap(got.loss, expected.loss), FLOAT64)
        within(f"{checkpoint}: gradients, float64", gradient_gap(ours, theirs), FLOAT64)
