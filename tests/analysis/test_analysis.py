import copy
import itertools
import json

import pytest
import torch
from support import gap, random_batch, tiny_model, tiny_tokenizer
from torch.nn import functional

import minibert
from minibert import InputError, activation_names, intervene, mask_heads, trace
from minibert.analysis.word_plot import principal_components

BATCH = random_batch()
REAL = BATCH["attention_mask"]


@pytest.fixture
def model():
    return tiny_model().double()


def test_every_activation_follows_from_those_before_it(model):
    run = trace(model, BATCH, "*")
    assert list(run) == activation_names(model)
    summed = sum(run[f"embeddings.{name}"] for name in ("word", "position", "segment"))
    assert gap(model.embeddings.LayerNorm(summed), run["layers.0.input"], REAL) < 1e-12
    at, layer = (
        {name.rpartition(".")[2]: x for name, x in run.items() if ".1." in name},
        model.encoder.layer[1],
    )
    both_real = (REAL[:, None, :, None] * REAL[:, None, None, :]).expand_as(at["scores"])
    assert (
        gap(
            torch.einsum("bind,bjnd->bnij", at["query"], at["key"]) / 8**0.5,
            at["scores"],
            both_real,
        )
        < 1e-12
    )
    assert gap(at["weights"], model(**BATCH, output_attentions=True).attentions[1]) < 1e-12
    for name, expected in {
        "input": run["layers.0.output"],
        "value": layer.attention.self.value(at["input"]).unflatten(2, (4, 8)),
        "heads": torch.einsum("bnij,bjnd->bind", at["weights"], at["value"]),
        "middle": layer.attention.output.LayerNorm(at["input"] + at["attention_update"]),
        "gelu": functional.gelu(layer.intermediate.dense(at["middle"])),
        "output": layer.output.LayerNorm(at["middle"] + at["feed_forward_update"]),
    }.items():
        assert gap(at[name], expected, REAL) < 1e-12, name
    assert gap(run.output[0], model(**BATCH)[0]) < 1e-12


def test_a_trace_keeps_what_is_asked_knows_its_tokens_and_has_gradients(model):
    batch = tiny_tokenizer()(["i love cats", "hi"], padding=True, return_tensors="pt")
    run = trace(model, batch, "layers.*.weights", "layers.0.gelu")
    assert set(run) == {"layers.0.weights", "layers.1.weights", "layers.0.gelu"}
    assert run.tokens[1] == ["[CLS]", "hi", "[SEP]", "[PAD]", "[PAD]", "[PAD]"]
    assert all(
        grad.any()
        for grad in torch.autograd.grad(run.output.pooler_output.sum(), list(run.values()))
    )


def test_the_layers_show_zeros_at_padding_and_a_trace_changes_nothing(model):
    model.encoder.layer[0].attention.register_forward_hook(  # an edit that reads the padding
        lambda _, args, out: (out[0] + out[0].roll(-1, dims=1), out[1])
    )
    run = trace(model, BATCH, "layers.*")
    assert torch.equal(run.output[0], model(**BATCH)[0])
    for name, x in run.items():
        x = x.transpose(1, 2) if name.endswith("weights") else x
        assert name.endswith("scores") or not x[REAL == 0].any(), name


def test_a_masked_head_equals_zeroed_weights(model):
    pruned = copy.deepcopy(model)
    pruned.encoder.layer[1].attention.output.dense.weight.data[:, 16:24] = 0
    with mask_heads(model, {1: [2]}):
        assert gap(model(**BATCH)[0], pruned(**BATCH)[0]) < 1e-12
    assert gap(model(**BATCH)[0], pruned(**BATCH)[0]) > 0.01


def test_doubling_a_query_equals_doubling_its_scores_or_its_weights(model):
    doubled = copy.deepcopy(model)
    for parameter in doubled.encoder.layer[0].attention.self.query.parameters():
        parameter.data *= 2
    for name in ("layers.0.query", "layers.0.scores"):
        with intervene(model, {name: lambda x: 2 * x}):
            assert gap(model(**BATCH)[0], doubled(**BATCH)[0]) < 1e-12


def test_patching_from_another_run(model):
    other = trace(model, random_batch(seed=1), "layers.0.output")
    with intervene(model, other):
        assert gap(model(**BATCH)[0], other.output[0]) < 1e-12


def test_the_model_is_as_before_after_an_exception(model):
    before = model(**BATCH)[0]
    with (
        pytest.raises(InputError, match="replaced by None"),
        intervene(model, {"layers.*.weights": lambda x: None}),
    ):
        model(**BATCH)
    assert torch.equal(model(**BATCH)[0], before)
    assert not any(m._forward_hooks or m._forward_pre_hooks for m in model.modules())


def test_word_vectors_pool_pieces_and_layers(model):
    tokenizer = tiny_tokenizer()
    states = model(
        **tokenizer("The Cats.", return_tensors="pt"), output_hidden_states=True
    ).hidden_states
    found = minibert.word_vectors(model, tokenizer, "The Cats.", layers=[0, -1])
    assert found.words == ["The", "Cats", "."]
    assert gap(found.vectors[1], (states[0] + states[2])[0, 2:4].mean(dim=0) / 2) < 1e-6
    long, empty = minibert.word_vectors(model, tokenizer, ["cats " * 200, ""])
    assert (long.vectors.shape, empty.vectors.shape) == ((200, 32), (0, 32))


def test_nearest_tokens(model):
    tokenizer, table = tiny_tokenizer(), model.get_input_embeddings().weight.data
    table[tokenizer.vocab["dog"]] = 2 * table[tokenizer.vocab["cat"]]
    assert minibert.nearest_tokens(model, tokenizer, "Cat")[0] == minibert.Candidate(
        "dog", pytest.approx(1)
    )


def test_explain_shows_real_values(cli):
    text = cli("explain", "I feeel that the capital of France is [MASK].")
    assert "feeel ✗  feee ✗  fee ✓  ##el ✓" in text
    best = json.loads(cli("fill-mask", "I feeel that the capital of France is [MASK].", "--json"))[
        "masks"
    ][0][0]
    assert text.splitlines()[-1].split()[:4] == [
        "layer",
        "11",
        f"{best['score']:.4f}",
        best["token"],
    ]


def test_principal_components_of_a_known_cloud():
    points, explained = principal_components(
        torch.tensor([[0, 4.0, 7], [0, -2, 7], [1, 1, 7], [-1, 1, 7]])
    )
    assert explained == pytest.approx([0.9, 0.1])
    assert gap(points.abs(), torch.tensor([[3, 0], [3, 0], [0, 1], [0, 1]])) < 1e-9


def test_labels_never_overlap_and_dollars_stay_text(model):
    figure = minibert.plot_words(model, tiny_tokenizer(), ["i love you $\\x$"] * 8, layer=0)
    assert figure._repr_png_().startswith(b"\x89PNG")
    boxes = [label.get_window_extent() for label in figure.axes[0].texts]
    assert len(boxes) == 56
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
    assert "% of the variance" in figure.axes[0].get_xlabel()


@pytest.mark.parametrize(("name", "start"), [("a.png", b"\x89PNG"), ("a.SVG", b"<?xml")])
def test_the_plot_command(cli, checkpoints, tmp_path, name, start):
    cli("plot", "i love you", "hi", "--model", checkpoints["bert"], "--output", tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(start)


def test_the_parity_command_passes_and_can_fail(cli, checkpoints, monkeypatch, capsys):
    for folder in checkpoints.values():
        assert cli("parity", "--model", folder).endswith("minibert equals transformers.\n")
    monkeypatch.setattr("minibert.model.activation", lambda name: torch.nn.GELU("tanh"))
    assert minibert.cli.main(["parity", "--model", str(checkpoints["bert"])]) == 1
    assert "TOO LARGE" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: trace(model, BATCH, "layers.2.gelu"), r"layers\.\{0\.\.1\}"),
        (lambda model: trace(minibert.optimize(model), BATCH, "*"), "plain one"),
        (lambda model: mask_heads(model, {0: [4]}), "0 to 3"),
        (lambda model: minibert.word_vectors(model, tiny_tokenizer(), "hi", 3), "to 2"),
        (lambda model: minibert.plot_words(model, tiny_tokenizer(), "hi " * 301), "301"),
        (lambda model: minibert.attention_page(model, tiny_tokenizer(), "hi " * 300), "302 tokens"),
    ],
)
def test_mistakes_are_named(model, call, message):
    with pytest.raises(InputError, match=message):
        call(model)
