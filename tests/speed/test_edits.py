"""optimize() honours subclasses, hooks and edits to the source, and speeds up what remains."""

import importlib
import shutil
import sys
from pathlib import Path
from types import MethodType

import pytest
import support
import torch
from support import applied, cosine, gap, random_batch, tiny_model
from torch import nn
from torch.nn.utils import parametrizations, prune

import minibert
from minibert import optimize
from minibert.model import BertEncoder, BertLayer, BertModel, BertSelfAttention

SIZES = {"max_position_embeddings": 512, "num_hidden_layers": 3}
SHORT, LONG = random_batch(), random_batch([300, 5, 140])
SHORT["attention_mask"][0, :2] = 0


def assert_optimize_keeps_the_answer(model, optimize=optimize):
    """For inference in two precisions, and for training. Returns the float32 copy."""
    fast, rounded, twin = optimize(model), optimize(model, "int8"), optimize(model, training=True)
    for batch in (SHORT, LONG):
        expected = model(**batch)[0]
        assert gap(fast(**batch)[0], expected) < 1e-5
        assert gap(twin(**batch)[0], expected) < 1e-5
        assert cosine(rounded(**batch)[0], expected, batch["attention_mask"]) > 0.999
    gradients = [
        torch.autograd.grad(
            each(**SHORT)[0].sin().mean(), model.parameters(), materialize_grads=True
        )
        for each in (model, twin)
    ]
    assert max(map(gap, *gradients)) < 1e-5
    assert "float32 weights" in applied(fast) and "int8 weights" in applied(rounded)
    return fast


class ScaledModel(BertModel):
    def forward(self, input_ids, attention_mask, token_type_ids=None):
        return (2 * super().forward(input_ids, attention_mask, token_type_ids)[0],)


class ReversedEncoder(BertEncoder):
    def forward(self, hidden, mask=None):
        for layer in reversed(self.layer):
            hidden = layer(hidden, mask)
        return minibert.base.outputs.EncoderOutput(hidden)


class PreNormLayer(BertLayer):
    def forward(self, hidden, mask=None):
        first, second = self.attention.output, self.output
        hidden = hidden + first.dense(self.attention.self(first.LayerNorm(hidden), mask)[0])
        return hidden + second.dense(self.intermediate(second.LayerNorm(hidden)))


class ConvolvingLayer(BertLayer):
    def __init__(self, config):
        super().__init__(config)
        self.conv = nn.Conv1d(32, 32, 3, padding=1)

    def forward(self, hidden, mask=None):
        return super().forward(hidden + self.conv(hidden.mT).mT, mask)


class LocalAttention(BertSelfAttention):
    def attend(self, query, key, value, mask):
        return super().attend(query, key, value, mask.triu(-128).tril(128))


class ReadsAWeight(BertSelfAttention):
    def forward(self, hidden, mask=None):
        return super().forward(hidden + self.key.weight[0], mask)


class ClippedLinear(nn.Linear):
    def forward(self, x):
        return super().forward(x).clamp(max=0.5)


def replace(path, make):
    def edit(model):
        for name, old in list(model.named_modules()):
            if Path(name).match(path):
                new = make(model.config, old)
                new.load_state_dict(old.state_dict(), strict=False)
                model.set_submodule(name, new.eval())

    return edit


def without_biases(model):
    for module in model.modules():
        if isinstance(module, nn.Linear | nn.LayerNorm):
            module.bias = None


def share_layers(model):
    model.encoder.layer = nn.ModuleList([model.encoder.layer[0]] * 3)


def patch_an_instance(model):
    block = model.encoder.layer[1].intermediate
    block.forward = MethodType(lambda self, x: self.dense(x).relu(), block)


# Each edit, and how many of the three layers can still skip padding.
EDITS = {
    "encoder": (replace("encoder", lambda config, _: ReversedEncoder(config)), 0),
    "pre-LayerNorm": (replace("*.layer.?", lambda config, _: PreNormLayer(config)), 0),
    "convolution": (replace("*.layer.1", lambda config, _: ConvolvingLayer(config)), 2),
    "local attention": (replace("*.0.*.self", lambda config, _: LocalAttention(config)), 2),
    "reads a weight": (replace("*.self", lambda config, _: ReadsAWeight(config)), 0),
    "linear": (replace("*.2.*.query", lambda *_: ClippedLinear(32, 32)), 2),
    "adapter": (replace("*.value", lambda _, old: nn.Sequential(old, nn.Linear(32, 32))), 3),
    "RMSNorm": (replace("*.LayerNorm", lambda *_: nn.RMSNorm(32)), 3),
    "softmax over queries": (replace("*.softmax", lambda *_: nn.Softmax(dim=2)), 0),
    "tanh GELU": (replace("*.activation", lambda *_: nn.GELU("tanh")), 3),
    "no biases": (without_biases, 3),
    "shared layers": (share_layers, 1),
    "instance method": (patch_an_instance, 2),
    "pruning": (lambda m: prune.l1_unstructured(m.encoder.layer[0].output.dense, "weight", 0.5), 2),
    "parametrization": (
        lambda m: parametrizations.spectral_norm(m.encoder.layer[0].output.dense).eval(),
        2,
    ),
}


def packed_layers(fast):
    return sum(change.step == "skip padding" for change in fast.optimizations.applied)


@pytest.mark.parametrize("name", EDITS)
def test_an_edited_module(name):
    model, (edit, still_packed) = tiny_model(**SIZES), EDITS[name]
    stock = model(**LONG)[0]
    edit(model)
    assert gap(model(**LONG)[0], stock) > 1e-4
    assert packed_layers(assert_optimize_keeps_the_answer(model)) == still_packed


def test_a_subclass_of_the_model():
    fast = assert_optimize_keeps_the_answer(ScaledModel(tiny_model(**SIZES).config).eval())
    assert type(fast) is ScaledModel and packed_layers(fast) == 3


def test_a_head_of_ones_own_may_read_every_row_and_take_any_arguments():
    class MeanClassifier(minibert.BertForSequenceClassification):
        def forward(self, batch, scale):
            return scale * self.classifier(self.bert(**batch)[0].mean(dim=1))

    model = MeanClassifier(tiny_model().config).eval()
    fast = optimize(model)
    assert "pack the batch once" in applied(fast)
    assert gap(fast(SHORT, 100), model(SHORT, 100)) < 1e-5


def test_a_model_that_cannot_be_checked_is_left_as_it_is():
    class NeedsMore(BertModel):
        def forward(self, input_ids, more):
            return super().forward(input_ids)[0] + more

    model = NeedsMore(tiny_model().config).eval()
    fast = optimize(model, "int8")
    assert "nothing can be checked" in str(fast.optimizations)
    assert torch.equal(fast(SHORT["input_ids"], 1), model(SHORT["input_ids"], 1))


def mix_positions(module, args, output):
    """A hook that shows the layout of what it is given."""
    x = output if isinstance(output, torch.Tensor) else output[0]
    x = x + x.roll(1, dims=1)
    if isinstance(output, torch.Tensor | tuple):
        return x if isinstance(output, torch.Tensor) else (x, *output[1:])
    setattr(output, output.keys()[0], x)
    return output


HOOKED = tiny_model("BertForSequenceClassification", num_hidden_layers=1)
CALLED = [name for name, each in HOOKED.named_modules() if not isinstance(each, nn.ModuleList)]


@pytest.mark.parametrize("name", CALLED)
def test_a_hook_on_any_module_added_before_or_after(name):
    model = tiny_model("BertForSequenceClassification", num_hidden_layers=1)
    twin_before = optimize(model, training=True)
    for each in (model, twin_before):
        each.get_submodule(name).register_forward_hook(mix_positions)
    expected = model(**SHORT).logits
    for fast in (optimize(model), optimize(model, training=True), twin_before):
        assert gap(fast(**SHORT).logits, expected) < 1e-5


def test_a_hook_sees_the_users_batches_and_no_others():
    class Recorder(list):
        def record(self, module, args, output):
            self.append(output.shape)

    model, seen = tiny_model(), Recorder()
    model.encoder.layer[1].output.register_forward_hook(seen.record)
    fast = optimize(model, "int8")
    fast(**SHORT)
    assert seen == [(5, 14, 32)]
    assert ("skip padding", "encoder.layer.1", "output has a hook") in fast.optimizations.skipped


def test_the_check_leaves_running_statistics_alone():
    model = tiny_model().train()
    model.pooler.dense = nn.Sequential(model.pooler.dense, norm := nn.BatchNorm1d(32))
    twin = optimize(model, training=True)
    assert norm.num_batches_tracked == 0
    twin(**SHORT)
    assert norm.num_batches_tracked == 1


@pytest.fixture
def edited(tmp_path, monkeypatch):
    """Import a copy of the package in which one piece of a file was replaced."""

    def ours():
        return [name for name in sys.modules if name.partition(".")[0] == "minibert"]

    def load(old, new, file="model.py"):
        path = shutil.copytree(Path(minibert.__file__).parent, tmp_path / "minibert") / file
        source = path.read_text(encoding="utf-8")
        assert source.count(old) == 1
        path.write_text(source.replace(old, new), encoding="utf-8")
        for name in ours():
            monkeypatch.delitem(sys.modules, name)
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setattr(support, "minibert", importlib.import_module("minibert"))
        return support.minibert

    yield load
    for name in ours():
        del sys.modules[name]


MASKING = "scores.masked_fill_(~mask,"
SCORING = "scores = query @ key.transpose(2, 3)"
LAYER_CALL = "layer(hidden_states, mask)"
FEEDING = "self.output(self.intermediate(hidden_states), hidden_states)"
CAUSAL = MASKING, "scores.masked_fill_(~mask.tril(),"
RELU = "self.activation(self.dense(hidden_states))", "self.dense(hidden_states).relu()"
ROTARY = """angle = torch.arange(query.shape[2])[:, None] / 10 ** torch.arange(4)
        turn = torch.polar(torch.ones_like(angle), angle)
        query, key = (
            torch.view_as_real(torch.complex(x[..., :4], x[..., 4:]) * turn).flatten(3)
            for x in (query, key)
        )
        """
# What is replaced, by what, and the steps that must then be undone.
SOURCE_EDITS = {
    "causal": (*CAUSAL, "skip padding"),
    "rotary": (SCORING, ROTARY + SCORING, "skip padding"),
    "local attention": (MASKING, "scores.masked_fill_(~mask.triu(-128).tril(128),", "skip padding"),
    "local attention in the first layer": (
        LAYER_CALL,
        "layer(hidden_states, mask.triu(-128).tril(128) if layer is self.layer[0] else mask)",
        "pack the batch once",
    ),
    "convolution": (FEEDING, f"{FEEDING} + hidden_states.roll(1, dims=-2)", "skip padding"),
    "ReLU": (*RELU, "fuse GELU"),
    "a second residual": (FEEDING, f"{FEEDING} + hidden_states", "skip unread rows"),
    "other positions": (
        "device=words.device)[None]",
        "device=words.device)[None] // 2",
        "pack the batch once",
    ),
}


@pytest.mark.parametrize("name", SOURCE_EDITS)
def test_an_edit_to_the_source(edited, name):
    old, new, step = SOURCE_EDITS[name]
    stock = tiny_model(**SIZES)(**LONG)[0]
    library = edited(old, new)
    model = tiny_model(**SIZES)
    assert gap(model(**LONG)[0], stock) > 0.01
    fast = assert_optimize_keeps_the_answer(model, library.optimize)
    assert [x.step for x in fast.optimizations.skipped if "undone" in x.reason][-1] == step


@pytest.mark.parametrize(
    ("old", "new", "symptom"),
    [
        ("weights @ value", "weights.detach() @ value", "gradient"),
        (
            LAYER_CALL,
            f"(hidden_states if self.training and torch.rand(()) < 1e-6 else {LAYER_CALL})",
            "random numbers",
        ),
    ],
    ids=["a stopped gradient", "LayerDrop"],
)
def test_an_edit_that_shows_only_in_training(edited, old, new, symptom):
    library = edited(old, new)
    assert library.optimize(tiny_model()).optimizations.skipped == []
    assert symptom in library.optimize(tiny_model(), training=True).optimizations.skipped[0].reason


def test_an_edit_that_finds_the_padding_from_the_ids(edited):
    old = "mask = pairwise_mask(attention_mask, hidden)"
    library = edited(
        old, f"{old} if attention_mask is not None else pairwise_mask(input_ids > 0, hidden)"
    )
    model, ids = tiny_model(), SHORT["input_ids"]
    assert gap(library.optimize(model)(ids)[0], model(ids, ids > 0)[0]) < 1e-5


def test_a_head_that_is_edited_to_read_every_row(edited):
    old = "self.classifier(self.dropout(out.pooler_output))  # [B, L]"
    library = edited(old, "self.classifier(out.last_hidden_state.mean(dim=1))", "heads.py")
    model = tiny_model("BertForSequenceClassification")
    assert gap(library.optimize(model)(**SHORT).logits, model(**SHORT).logits) < 1e-5


def test_a_buffer_that_an_edit_adds_survives_loading(edited, checkpoints):
    old = "self.softmax = nn.Softmax(dim=-1)"
    library = edited(old, f"{old}; self.register_buffer('causal', torch.ones(3, 3).tril())")
    model = library.BertModel.from_pretrained(checkpoints["bert"])
    assert model.encoder.layer[0].attention.self.causal.sum() == 6


def test_causal_bert_gives_one_answer_through_every_interface(edited, no_grad):
    library, text = edited(*CAUSAL), "The [MASK] of France is Paris."
    tokenizer = library.BertTokenizer.from_pretrained("bert-base-uncased")
    model = library.BertForMaskedLM.from_pretrained("bert-base-uncased")
    fill = library.FillMask.from_pretrained()
    answers = [vars(fill(text)[0][0]).values() for _ in range(2)]
    for each in (model, library.optimize(model)):
        score, best = each(**tokenizer(text, return_tensors="pt")).logits[0, 2].softmax(0).max(0)
        answers.append((tokenizer.decode(best), score.item()))
    score, token = library.explain(model, tokenizer, text).splitlines()[-1].split()[2:4]
    for answer in (*answers, (token, float(score))):
        assert tuple(answer) == ("the", pytest.approx(0.056, abs=5e-4))


def test_one_task_gives_the_edited_answer_twice(edited, checkpoints):
    def scores(fill):
        return [each.score for each in fill("the [MASK] sat", candidates=["cat"])[0]]

    stock = scores(minibert.FillMask.from_pretrained(checkpoints["bert"]))
    fill = edited(*RELU).FillMask.from_pretrained(checkpoints["bert"])
    assert scores(fill) == pytest.approx(scores(fill), rel=1e-4) != stock
    assert "float32 weights" in applied(fill.model)
