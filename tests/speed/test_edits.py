"""optimize() honours subclasses, hooks and edits to the source, and speeds up what remains."""

import importlib
import shutil
import sys
from collections import Counter
from functools import partial
from pathlib import Path
from types import MethodType

import pytest
import support
import torch
from support import applied, cosine, gap, random_batch, tiny_model
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.utils.checkpoint import checkpoint

import minibert
from minibert import optimize
from minibert.family import modernbert, mpnet, roberta
from minibert.model import BertEncoder, BertLayer, BertModel, BertPooler, BertSelfAttention
from minibert.speed import stock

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
    setattr(output, next(iter(output.keys())), x)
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


def test_a_hook_may_read_the_weights_below_it():
    def hook(layer, args, output):
        return output + layer.intermediate.dense.weight[0] + layer.attention.self.key.weight[0]

    model = tiny_model(**SIZES)
    model.encoder.layer[1].register_forward_hook(hook)
    assert_optimize_keeps_the_answer(model)


def by_closure(forward):
    return lambda *args: forward(*args)


@pytest.mark.parametrize(
    "wrap",
    [
        by_closure,
        lambda forward: lambda x, mask, inner=forward: inner(x, mask),
        lambda forward: partial(checkpoint, forward, use_reentrant=False),
    ],
    ids=["closure", "default", "partial"],
)
def test_a_wrapped_method_calls_the_copy_and_not_the_original(wrap):
    model = tiny_model(num_hidden_layers=1)
    model.embeddings.dropout.p = 0
    layer, expected = model.encoder.layer[0], model(**SHORT)[0]
    layer.forward = wrap(layer.forward)
    twin = optimize(model, training=True).train()
    assert gap(twin(**SHORT)[0], expected) > 0.01  # its dropout is on
    fast = optimize(model.train())
    nn.init.zeros_(layer.output.dense.weight)
    assert gap(fast(**SHORT)[0], expected) < 1e-5


def test_a_model_that_reads_what_its_own_hook_kept():
    class Tapped(minibert.BertForSequenceClassification):
        def __init__(self, config):
            super().__init__(config)
            tap = self.bert.encoder.layer[0]
            tap.register_forward_hook(lambda _, args, output: setattr(self, "kept", output))

        def forward(self, input_ids):
            self.bert(input_ids)
            return self.kept

    model, ids = Tapped(tiny_model().config).eval(), SHORT["input_ids"]
    model(ids)
    assert gap(optimize(model)(ids[:2, :4]), model(ids[:2, :4])) < 1e-5


def test_what_a_head_of_ones_own_holds_is_changed_only_if_it_is_checked():
    class TwoTowers(minibert.BertForSequenceClassification):
        def forward(self, first, second):
            return self.bert(**first)[1] + self.other(**second)[1]

    model = TwoTowers(tiny_model().config).eval()
    model.other = tiny_model(seed=1)
    fast = optimize(model)
    assert {change.module.split(".")[0] for change in fast.optimizations.applied} == {"bert"}
    assert gap(fast(SHORT, SHORT), model(SHORT, SHORT)) < 1e-5


class MeanPooler(BertPooler):
    def forward(self, hidden, mask=None):
        return self.dense(hidden.mean(dim=1))


@pytest.mark.parametrize(
    "edit",
    [
        replace("*.pooler", lambda config, _: MeanPooler(config)),
        replace("*.encoder", lambda config, _: ReversedEncoder(config)),
        replace("*.layer.1", lambda config, _: BertLayer(config)),
        replace("*.softmax", lambda *_: nn.Softmax(dim=2)),
    ],
    ids=["pooler", "encoder", "stock layer", "softmax"],
)
@pytest.mark.parametrize("training", [False, True])
def test_a_module_that_is_put_in_afterwards(edit, training):
    model = tiny_model("BertForSequenceClassification")
    fast = optimize(model, training=training)
    edit(model)
    for name, module in list(model.named_modules()):
        if isinstance(module, MeanPooler | ReversedEncoder | nn.Softmax) or name.endswith("r.1"):
            fast.set_submodule(name, module)
    assert gap(fast(**SHORT).logits, model(**SHORT).logits) < 1e-5


def test_a_global_hook_that_is_added_afterwards_sees_the_batch():
    twin, shapes = optimize(tiny_model(), training=True), set()

    def record(module, args, output):
        if isinstance(module, nn.LayerNorm):
            shapes.add(output.shape)

    with nn.modules.module.register_module_forward_hook(record):
        twin(**SHORT)
    assert shapes == {(5, 14, 32)}


def test_the_check_leaves_a_blocks_own_state_alone():
    class Counting(nn.Identity):
        def forward(self, x):
            self.calls += 1
            self.shapes[x.shape] += 1
            return x

    model = tiny_model()
    block = model.embeddings.dropout = Counting()
    block.calls, block.shapes = torch.zeros(()), Counter()
    optimize(model), optimize(model, training=True)
    assert (block.calls, block.shapes) == (0, {})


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
# What is replaced, by what, and the steps that must then be left out.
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
    assert fast.optimizations.skipped[0].step == step


@pytest.mark.parametrize("name", SOURCE_EDITS)
def test_the_check_alone_also_catches_an_edit_to_the_source(edited, monkeypatch, name):
    old, new, step = SOURCE_EDITS[name]
    library = edited(old, new)
    monkeypatch.setattr("minibert.speed.steps.is_edited", lambda kind: False)
    fast = assert_optimize_keeps_the_answer(tiny_model(**SIZES), library.optimize)
    assert [x.step for x in fast.optimizations.skipped if "undone" in x.reason][-1] == step


def test_the_fingerprints_are_those_of_the_source():
    modules = minibert.model, minibert.heads, roberta, mpnet, modernbert
    classes = {name: x for module in modules for name, x in vars(module).items()}
    found = {name: stock.fingerprint(classes[name]) for name in stock.FINGERPRINTS}
    assert found == stock.FINGERPRINTS


def test_a_comment_is_no_edit(edited):
    library = edited(
        SCORING, f'"A note."\n        # Another.\n        {SCORING.replace("= ", "=  ")}'
    )
    assert library.optimize(tiny_model()).optimizations.skipped == []


def test_an_edit_that_does_nothing_until_training_has_changed_the_weights(edited):
    library = edited(SCORING, "scores = (query @ key.transpose(2, 3)).clamp(max=200)")
    model = tiny_model()
    twin = library.optimize(model, training=True)
    with torch.no_grad():
        model.encoder.layer[0].attention.self.query.weight *= 1000
    assert gap(twin(**SHORT)[0], model(**SHORT)[0]) < 1e-3


def test_a_patch_to_a_class_that_is_switched_on_later(monkeypatch):
    attend, causal = BertSelfAttention.attend, []

    def patched(self, query, key, value, mask):
        return attend(self, query, key, value, mask.tril() if causal else mask)

    monkeypatch.setattr(BertSelfAttention, "attend", patched)
    model = tiny_model()
    fast = optimize(model)
    causal.append(True)
    assert gap(fast(**SHORT)[0], model(**SHORT)[0]) < 1e-5


def test_a_loss_that_is_edited_to_read_every_row(edited):
    old = "self.loss_for(logits, labels)"
    library = edited(old, f"{old} + out.last_hidden_state.square().mean()", "heads.py")
    model, batch = (
        tiny_model("BertForSequenceClassification"),
        SHORT | {"labels": torch.arange(5) % 2},
    )
    assert gap(library.optimize(model, training=True)(**batch).loss, model(**batch).loss) < 1e-5


@pytest.mark.parametrize(
    ("old", "new", "symptom"),
    [
        (FEEDING, FEEDING.replace("te(hidden_states)", "te(hidden_states.detach())"), "gradient"),
        (
            "self.attention(hidden_states, attention_mask)",
            "self.attention(hidden_states * (not self.training or "
            "(torch.rand(len(hidden_states)) < 2).all()), attention_mask)",
            "random numbers",
        ),
    ],
    ids=["a stopped gradient", "a draw for each sentence"],
)
def test_an_edit_that_shows_only_in_training(edited, monkeypatch, old, new, symptom):
    library = edited(old, new)
    monkeypatch.setattr("minibert.speed.steps.is_edited", lambda kind: False)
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
