"""Each relative of BERT computes what transformers' does, on tiny models and on real weights."""

import pytest
import torch
import transformers
from support import (
    PUBLISHED,
    RELATIVES,
    SENTENCES,
    gap,
    gradient_gap,
    random_batch,
    reference,
    tiny_model,
    twins,
)

import minibert
from minibert.analysis.parity import StayingInFloat64

FLOAT64 = 1e-9
DETAILS = {"output_hidden_states": True, "output_attentions": True}
RAGGED = random_batch([9, 3, 40, 9, 1])
del RAGGED["token_type_ids"]
REAL = RAGGED["attention_mask"].bool()
HEADS = {
    "MaskedLM": ({}, {"labels": RAGGED["input_ids"].masked_fill(~REAL, -100)}),
    "SequenceClassification": ({"num_labels": 3}, {"labels": torch.tensor([0, 1, 2, 0, 0])}),
    "TokenClassification": ({}, {"labels": (RAGGED["input_ids"] % 2).masked_fill(~REAL, -100)}),
    # transformers lets padding into this softmax, so the comparison has none.
    "QuestionAnswering": (
        {},
        {"start_positions": torch.tensor([0, 2, 1, 1, 99]), "end_positions": torch.arange(5)}
        | {"attention_mask": torch.ones_like(REAL).long()},
    ),
}


@pytest.fixture
def in_float64():
    with StayingInFloat64():
        yield


def largest_gaps(ours, theirs, batch):
    mask = batch["attention_mask"]
    got, expected = ours(**batch, **DETAILS), theirs(**batch, **DETAILS)
    assert set(got.keys()) == set(expected.keys()) - {"cross_attentions"}
    states = zip(got.hidden_states, expected.hidden_states, strict=True)
    maps = zip(got.attentions, expected.attentions, strict=True)
    found = {
        "hidden states": max(gap(a, b, mask) for a, b in states),
        "attention maps": max(gap(a.transpose(1, 2), b.transpose(1, 2), mask) for a, b in maps),
    }
    for name in got.keys() - {"hidden_states", "attentions"}:
        rows = mask if got[name].dim() == 3 else mask[:, 0] if name == "pooler_output" else None
        found[name] = gap(got[name], expected[name], rows)
    if "loss" in got:
        (got.loss + expected.loss).backward()
        # albert-base-v2 stores two different biases, and transformers never reads this one.
        found["gradients"] = gradient_gap(ours, theirs, unread=["predictions.bias"])
    return found


@pytest.mark.usefixtures("in_float64")
@pytest.mark.parametrize("family", RELATIVES)
class TestTinyModels:
    @pytest.mark.parametrize("head", HEADS)
    def test_every_state_the_loss_and_the_gradients(self, tmp_path, family, head):
        settings, inputs = HEADS[head]
        ours, theirs = twins(tmp_path, f"{family}For{head}", **settings)
        assert ours.state_dict().keys() == theirs.state_dict().keys()
        assert max(largest_gaps(ours, theirs, RAGGED | inputs).values()) < FLOAT64

    def test_left_padding_holes_and_embeddings_as_input(self, tmp_path, family):
        ours, theirs = twins(tmp_path, f"{family}Model")
        mask = torch.tensor([[0, 0, 1, 1, 1, 1], [1, 0, 1, 1, 0, 1], [1] * 6])
        ids = random_batch([6] * 3)["input_ids"].masked_fill(mask == 0, ours.config.pad_token_id)
        for given in ({"input_ids": ids}, {"inputs_embeds": ours.get_input_embeddings()(ids)}):
            batch = given | {"attention_mask": mask}
            assert max(largest_gaps(ours, theirs, batch).values()) < FLOAT64

    @pytest.mark.parametrize("tied", [True, False])
    def test_what_transformers_saves_loads(self, tmp_path, family, tied):
        name = f"{family}ForMaskedLM"
        ours, theirs = twins(tmp_path / "ours", name, torch.float32, tie_word_embeddings=tied)
        theirs.save_pretrained(tmp_path / "theirs")
        loaded = minibert.AutoModelForMaskedLM.from_pretrained(tmp_path / "theirs")
        assert type(loaded) is type(ours) and loaded.num_parameters() == theirs.num_parameters()
        assert loaded(**RAGGED).logits.equal(ours(**RAGGED).logits)

    def test_the_default_config_and_dropout(self, tmp_path, family):
        ours, theirs = (getattr(x, f"{family}Config")() for x in (minibert, transformers))
        shared = ours.to_dict().keys() & theirs.to_dict().keys() - {"architectures"}
        assert {x: getattr(ours, x) for x in shared} == {x: getattr(theirs, x) for x in shared}
        for head in HEADS:
            models = twins(tmp_path, f"{family}For{head}", hidden_dropout_prob=0.3)
            batch, logits = random_batch([7, 7]), []
            for model in models:  # the same draws show that dropout stands in the same places
                torch.manual_seed(0)
                logits.append(model.train()(batch["input_ids"])[0])
            assert gap(*logits) < FLOAT64


@pytest.mark.usefixtures("in_float64")
def test_modernberts_options(tmp_path):
    biases = dict.fromkeys(["norm_bias", "attention_bias", "mlp_bias", "classifier_bias"], True)
    settings = biases | {"classifier_pooling": "mean", "global_attn_every_n_layers": 2}
    settings |= {"local_rope_theta": 50.0, "global_rope_theta": 700.0, "num_labels": 3}
    ours, theirs = twins(tmp_path, "ModernBertForSequenceClassification", **settings)
    batch = RAGGED | HEADS["SequenceClassification"][1]
    assert max(largest_gaps(ours, theirs, batch).values()) < FLOAT64
    theirs.save_pretrained(tmp_path)
    loaded = type(ours).from_pretrained(tmp_path, dtype="auto")
    assert loaded(**batch).logits.equal(ours(**batch).logits)


@pytest.mark.usefixtures("no_grad")
def test_mpnets_farthest_buckets(tmp_path):
    ours, theirs = twins(tmp_path, "MPNetModel", max_position_embeddings=302)
    ids = random_batch([300])["input_ids"]
    assert gap(ours(ids)[0], theirs(ids)[0]) < FLOAT64
    with pytest.raises(minibert.InputError, match="1 to 300"):
        ours(random_batch([301])["input_ids"])


def test_a_relative_is_not_taken_for_another(tmp_path):
    tiny_model("RobertaModel").save_pretrained(tmp_path)
    for kind in (minibert.BertModel, minibert.XLMRobertaModel):
        with pytest.raises(minibert.CheckpointError, match=r"'roberta'.*Auto"):
            kind.from_pretrained(tmp_path)
    with pytest.raises(minibert.InputError, match="BertConfig"):
        minibert.BertModel(minibert.AutoConfig.from_pretrained(tmp_path))
    with pytest.raises(minibert.CheckpointError, match="no RobertaForMultipleChoice"):
        minibert.AutoModelForMultipleChoice.from_pretrained(tmp_path)
    with pytest.raises(minibert.CheckpointError, match="no RobertaForMaskedLM head"):
        minibert.AutoModelForMaskedLM.from_pretrained(tmp_path)


@pytest.mark.large
@pytest.mark.parametrize("key", PUBLISHED)
class TestRealWeights:
    def test_parity(self, key, within):
        report = minibert.parity(PUBLISHED[key])
        worst = max(report.differences, key=lambda each: each.float32 / each.float32_limit)
        within(f"{key}: {worst.stage}, float32", worst.float32, worst.float32_limit)
        assert report.passed, report

    @pytest.mark.usefixtures("in_float64")
    def test_every_state_the_loss_and_the_gradients(self, key, within):
        name, is_embedder = PUBLISHED[key], key in ("mpnet", "minilm")
        tokenizer = minibert.AutoTokenizer.from_pretrained(name)
        batch = tokenizer(SENTENCES[1:4], padding=True, return_tensors="pt")
        ours = (
            minibert.AutoModel if is_embedder else minibert.AutoModelForMaskedLM
        ).from_pretrained(name, dtype=torch.float64)
        theirs = reference(name, type(ours).__name__).double()
        if is_embedder:
            sum(each(**batch).pooler_output.sum() for each in (ours, theirs)).backward()
            within(f"{key}: gradients, float64", gradient_gap(ours, theirs), FLOAT64)
        else:
            batch["labels"] = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)
        for what, difference in largest_gaps(ours, theirs, batch).items():
            within(f"{key}: {what}, float64", difference, FLOAT64)
