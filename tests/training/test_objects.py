"""Training a model object, on rows in memory."""

import signal

import peft
import pytest
import torch
from support import TINY, contents, gap, reference, tiny_model, tiny_tokenizer
from torch import nn
from training_support import QUICK, weights_gap

import minibert
from minibert import (
    BertForSequenceClassification,
    Classifier,
    InputError,
    evaluate,
    finetune,
    optimize,
    pretrain,
)

ROWS = [("it was good", "yes"), ("it was bad", "no")] * 24


def classifier(base, kind=BertForSequenceClassification):
    torch.manual_seed(0)
    return kind.from_pretrained(base, num_labels=2)


def train(model, output, **options):
    return finetune(model, ROWS, output, tokenizer=tiny_tokenizer(), **QUICK | options)


def test_rows_and_an_object_give_the_model_of_a_file_and_a_name(base, reviews, tmp_path):
    rows = [line.split(",") for line in reviews.read_text().splitlines()[1:]]
    model, tokenizer = classifier(base), tiny_tokenizer()
    model.save_pretrained(base)  # with the labels below, so that both runs start from this head
    model.config.overridden(id2label={0: "Disliked", 1: "Liked"}).save_pretrained(base)
    options = QUICK | {"epochs": 2, "max_length": 20}
    history = finetune(model, rows, tmp_path / "a", tokenizer=tokenizer, **options)
    assert history == finetune(base, reviews, tmp_path / "b", **options)
    assert weights_gap(tmp_path / "a", tmp_path / "b") == 0
    assert Classifier(model, tokenizer)("good") == Classifier.from_pretrained(tmp_path / "b")(
        "good"
    )
    assert (model.training, model.classifier.weight.grad) == (False, None)
    assert tokenizer.model_max_length == 64


def test_frozen_parameters_stay_as_they_are(base, tmp_path):
    model = classifier(base)
    model.bert.embeddings.requires_grad_(False)
    model.bert.encoder.layer[0].requires_grad_(False)
    before = {name: x.clone() for name, x in model.named_parameters()}
    train(model, tmp_path / "out", gradient_checkpointing=True)
    for name, x in model.named_parameters():
        assert torch.equal(x, before[name]) != x.requires_grad, name


def test_a_subclass_is_trained_and_scored_by_its_own_loss(base, tmp_path):
    class WithPenalty(BertForSequenceClassification):
        def __init__(self, config):
            super().__init__(config)
            self.extra = nn.Parameter(torch.tensor(3.0))

        def loss_for(self, logits, labels):
            return super().loss_for(logits, labels) + self.extra**2

    last = train(model := classifier(base, WithPenalty), tmp_path / "out", eval=ROWS)[-1]
    assert model.extra**2 < last["eval_loss"] < 9
    with pytest.raises(InputError, match="of the class WithPenalty"):
        evaluate(tmp_path / "out", ROWS)
    assert WithPenalty.from_pretrained(tmp_path / "out").extra == model.extra


class Averaging(minibert.BertPreTrainedModel):
    def __init__(self, config):
        super().__init__(config)
        self.bert, self.last = minibert.BertModel(config), nn.Linear(config.hidden_size, 2)
        self.post_init()

    def forward(self, input_ids, attention_mask, token_type_ids=None, labels=None):
        logits = self.last(self.bert(input_ids, attention_mask)[0].sum(dim=1))
        loss = None if labels is None else nn.functional.cross_entropy(logits, labels)
        return {"loss": loss, "logits": logits}


def test_a_head_of_ones_own(base, tmp_path):
    model = classifier(base, Averaging)
    assert train(model, tmp_path / "out", class_weights="balanced")[-1]["train_f1"] == 1
    assert evaluate(model, ROWS, tokenizer=tiny_tokenizer(), task="classification")["f1"] == 1


def with_lora(base):
    settings = peft.LoraConfig(task_type="SEQ_CLS", r=4, target_modules=["query", "value"])
    return peft.get_peft_model(classifier(base), settings)


def test_lora_is_trained_alone_resumed_and_saved_both_ways(base, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(
            with_lora(base), tmp_path / "out", on_epoch=lambda _: signal.raise_signal(signal.SIGINT)
        )
    with pytest.raises(InputError, match="another model"):
        train(classifier(base), tmp_path / "out", resume=True)
    model = with_lora(base)
    before = {name: x.clone() for name, x in model.named_parameters()}
    history = train(model, tmp_path / "out", resume=True)
    assert history == train(with_lora(base), tmp_path / "whole")
    for name, x in model.named_parameters():
        assert torch.equal(x, before[name]) != x.requires_grad, name

    batch = tiny_tokenizer()(["it was good"], return_tensors="pt")
    merged = reference(tmp_path / "out", "BertForSequenceClassification")
    adapted = peft.PeftModel.from_pretrained(classifier(base), tmp_path / "out/adapter")
    for other in (merged, adapted):
        assert gap(other(**batch).logits, model.eval()(**batch).logits) < 1e-5
    scores = evaluate(model, ROWS, tokenizer=tiny_tokenizer())
    assert scores["loss"] == pytest.approx(history[-1]["train_loss"], abs=1e-5)
    train(classifier(base), tmp_path / "out", overwrite=True)
    assert not [name for name in contents(tmp_path / "out") if "adapter" in name]


def test_pretraining_an_object_on_texts(base, book, tmp_path):
    torch.manual_seed(0)
    model = minibert.BertForPreTraining.from_pretrained(base, new_head=True)
    documents = book.read_text().replace("\n\n", "\n\0").split("\0")
    history = pretrain(iter(documents), tmp_path / "a", model=model, tokenizer=tiny_tokenizer())
    assert history == pretrain(book, tmp_path / "b", model=base, device="cpu")
    assert weights_gap(tmp_path / "a", tmp_path / "b") == 0


def test_what_cannot_be_trained_is_named(base, tmp_path):
    train(classifier(base), tmp_path / "out", epochs=1)
    with pytest.raises(InputError, match="has finished; load"):
        train(classifier(base), tmp_path / "out", epochs=1, resume=True)
    prompted = peft.PromptTuningConfig(task_type="SEQ_CLS", num_virtual_tokens=2)
    for model, message in [
        (tiny_model(), "needs a BertForSequenceClassification"),
        (tiny_model("BertForSequenceClassification", num_labels=3), "num_labels=2"),
        (tiny_model("BertForSequenceClassification", id2label={0: "a", 1: "b"}), "no label 'yes'"),
        (classifier(base).requires_grad_(False), "frozen"),
        (optimize(classifier(base)), "is optimised"),
        (peft.get_peft_model(classifier(base), prompted), "LoRA"),
        (nn.Linear(2, 2), "is a Linear"),
    ]:
        with pytest.raises(InputError, match=message):
            train(model, tmp_path / "other")
    with pytest.raises(InputError, match=r"no file b\.txt"):
        pretrain(["b.txt", "c.txt"], tmp_path / "other", config=minibert.BertConfig(**TINY))
