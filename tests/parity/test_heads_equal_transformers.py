"""Every head gives transformers' logits, loss and gradients."""

import inspect

import pytest
import torch
import transformers
from support import gap, gradient_gap, random_batch, tiny_model, twins

import minibert

RAGGED = random_batch()
PADDING = RAGGED["attention_mask"] == 0
WORDS = RAGGED["input_ids"].masked_fill(PADDING | (RAGGED["input_ids"] % 3 == 0), -100)
TAGS = (RAGGED["input_ids"] % 3).masked_fill(PADDING, -100)
CLASSES = torch.tensor([0, 1, 1, 0, 0])
CHOICES = {name: x.view(2, 3, -1) for name, x in random_batch([4, 7, 5, 7, 2, 3]).items()}
SPANS = {"start_positions": torch.tensor([0, 2, 99]), "end_positions": torch.tensor([0, 5, 99])}

CASES = {
    "masked words": ("MaskedLM", {}, RAGGED | {"labels": WORDS}),
    "masked words, untied": (
        "MaskedLM",
        {"tie_word_embeddings": False},
        RAGGED | {"labels": WORDS},
    ),
    "next sentence": ("NextSentencePrediction", {}, RAGGED | {"labels": CLASSES}),
    "pre-training": ("PreTraining", {}, RAGGED | {"labels": WORDS, "next_sentence_label": CLASSES}),
    "one label": ("SequenceClassification", {"num_labels": 3}, RAGGED | {"labels": CLASSES}),
    "several labels": (
        "SequenceClassification",
        {"num_labels": 3},
        RAGGED | {"labels": torch.eye(5, 3).double()},
    ),
    "regression": (
        "SequenceClassification",
        {"num_labels": 1},
        RAGGED | {"labels": CLASSES.double() / 3},
    ),
    "tokens": ("TokenClassification", {"num_labels": 3}, RAGGED | {"labels": TAGS}),
    "choices": ("MultipleChoice", {}, CHOICES | {"labels": torch.tensor([2, 0])}),
    # transformers lets padding into this softmax, so the comparison has none.
    "answer spans": ("QuestionAnswering", {}, random_batch([8, 8, 8]) | SPANS),
}


@pytest.mark.parametrize("case", CASES)
def test_logits_loss_and_gradients(tmp_path, case):
    head, settings, batch = CASES[case]
    ours, theirs = twins(tmp_path, f"BertFor{head}", **settings)
    got, expected = ours(**batch), theirs(**batch)
    assert list(got.keys()) == list(expected.keys())
    for name, value in got.items():
        assert gap(value, expected[name], ~PADDING if value.dim() == 3 else None) < 1e-9, name
    (got.loss + expected.loss).backward()
    for model in (ours, theirs):
        if not model.config.tie_word_embeddings:  # this bias is used only through the tie
            model.cls.predictions.bias.grad = torch.zeros_like(model.cls.predictions.bias)
    assert gradient_gap(ours, theirs) < 1e-9
    assert ours.state_dict().keys() == theirs.state_dict().keys()


@pytest.mark.parametrize("name", ["BertModel", *sorted({f"BertFor{x[0]}" for x in CASES.values()})])
def test_every_argument_is_named_and_in_transformers_order(name):
    ours, theirs = (
        inspect.signature(getattr(library, name).forward).parameters.values()
        for library in (minibert, transformers)
    )
    # Trainer keeps only the columns that the signature names.
    for_decoders = {"encoder_hidden_states", "encoder_attention_mask", "past_key_values", "cache"}
    named = {x.name for x in theirs} - for_decoders - {"use_cache", "kwargs"}
    assert named <= {x.name for x in ours}
    positional = [x.name for x in ours if x.kind == x.POSITIONAL_OR_KEYWORD]
    assert len(positional) >= 6
    assert positional == [x.name for x in theirs][: len(positional)]


@pytest.mark.parametrize(
    ("head", "shapes"),
    [("MaskedLM", [(2, 5)]), ("NextSentencePrediction", [(2,)]), ("PreTraining", [(2, 5), (2,)])],
)
def test_a_pretraining_head_called_alone(tmp_path, head, shapes):
    inputs = [torch.randn(*shape, 32).double() for shape in shapes]
    got, expected = (model.cls(*inputs) for model in twins(tmp_path, f"BertFor{head}"))
    assert len(got) == len(expected)
    assert max(map(gap, got, expected)) < 1e-9


@pytest.mark.parametrize("case", ["masked words", "tokens", "answer spans"])
def test_padding_takes_no_part_in_the_loss(case):
    head, settings, batch = CASES[case]
    model = tiny_model(f"BertFor{head}", **settings).double()
    padded = {
        k: torch.nn.functional.pad(x, (0, 4)) if x.dim() == 2 else x for k, x in batch.items()
    }
    assert gap(model(**padded).loss, model(**batch).loss) < 1e-12


def test_a_batch_with_nothing_masked_has_a_loss_of_zero():
    model = tiny_model("BertForMaskedLM")
    loss = model(**RAGGED, labels=torch.full_like(WORDS, -100)).loss
    loss.backward()
    assert loss == 0
    assert all(p.grad.isfinite().all() for p in model.parameters())


def test_predicting_at_chosen_positions_gives_the_same_logits_and_loss():
    model = tiny_model("BertForMaskedLM").double()
    whole, chosen = (
        model(**RAGGED, labels=WORDS),
        model(**RAGGED, labels=WORDS, predict_at=WORDS >= 0),
    )
    assert gap(chosen.logits, whole.logits[WORDS >= 0]) < 1e-12
    assert gap(chosen.loss, whole.loss) < 1e-12
