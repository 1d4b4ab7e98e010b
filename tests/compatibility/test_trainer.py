"""transformers' Trainer, and accelerate, on every head."""

import copy
import pickle

import numpy as np
import pytest
import torch
import transformers
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from datasets import Dataset
from datasets.fingerprint import Hasher
from support import NO_DROPOUT, applied, gap, random_batch, save_tiny, tiny_model, tiny_tokenizer
from torch.nn.parallel import scatter_gather
from transformers import Trainer, TrainingArguments

import minibert
from minibert import optimize

pytestmark = pytest.mark.filterwarnings("ignore:.*pin_memory")

WORDS = ["the", "cat", "sat", "on", "a", "zorb", "in", "paris", "and", "it", "was", "good"]
PAIRS = [(" ".join(WORDS[i : i + 1 + i % 4]), " ".join(WORDS[: 1 + i % 5])) for i in range(12)]
LABELS = {
    "SequenceClassification": lambda ids: {"label": len(ids) % 2},
    "NextSentencePrediction": lambda ids: {"labels": len(ids) % 2},
    "TokenClassification": lambda ids: {"labels": [x % 2 for x in ids]},
    "QuestionAnswering": lambda ids: {"start_positions": 1, "end_positions": len(ids) - 2},
    "MaskedLM": lambda ids: {},
    "PreTraining": lambda ids: {"next_sentence_label": len(ids) % 2},
    "MultipleChoice": lambda ids: {"label": len(ids[0]) % 2},
}
COLLATORS = {
    "TokenClassification": transformers.DataCollatorForTokenClassification,
    "MaskedLM": lambda x: transformers.DataCollatorForLanguageModeling(x, mlm_probability=0.6),
    "PreTraining": lambda x: transformers.DataCollatorForLanguageModeling(x, mlm_probability=0.6),
    "MultipleChoice": transformers.DataCollatorForMultipleChoice,
}


def make_trainer(library, head, source, output, change=lambda model: model, **settings):
    tokenizer = library.AutoTokenizer.from_pretrained(source)
    model = getattr(library, f"AutoModelFor{head}").from_pretrained(source)

    def encode(row):
        a, b = row["pair"]
        encoded = tokenizer([a, b], [b, a]) if head == "MultipleChoice" else tokenizer(a, b)
        return {**encoded, **LABELS[head](encoded["input_ids"])}

    data = Dataset.from_dict({"pair": PAIRS}).map(encode, remove_columns="pair")
    settings = {
        "learning_rate": 1e-3,
        "max_steps": 4,
        "per_device_train_batch_size": 3,
        "logging_steps": 1,
        "eval_strategy": "steps",
        "eval_steps": 2,
        "save_steps": 2,
        "disable_tqdm": True,
        "use_cpu": True,
    } | settings
    collator = COLLATORS[head](tokenizer) if head in COLLATORS else None
    arguments = TrainingArguments(output, **settings)
    return Trainer(change(model), arguments, collator, data, data, processing_class=tokenizer)


def losses(trainer):
    history = trainer.state.log_history
    return [x[name] for x in history for name in ("loss", "eval_loss") if name in x]


def twin(model):
    return optimize(model, training=True)


@pytest.mark.parametrize("head", LABELS)
@pytest.mark.usefixtures("padding_out_of_the_span_loss")
def test_training_equals_transformers_and_saves_and_resumes(head, tmp_path):
    source = save_tiny(tmp_path / "source", f"BertFor{head}", **NO_DROPOUT)
    settings = {
        "gradient_accumulation_steps": 2,
        "gradient_checkpointing": True,
        "load_best_model_at_end": True,
    }
    theirs = make_trainer(transformers, head, source, tmp_path / "theirs", **settings)
    theirs.train()
    for name, change in {"plain": lambda x: x, "twin": twin}.items():
        ours = make_trainer(minibert, head, source, tmp_path / name, change, **settings)
        ours.train()
        assert ours.model.is_gradient_checkpointing
        assert losses(ours) == pytest.approx(losses(theirs), abs=2e-5) and len(losses(ours)) == 6
        assert ours.state.total_flos == theirs.state.total_flos

        ours.save_model(tmp_path / "saved")
        best = ours.state.best_model_checkpoint
        assert minibert.AutoTokenizer.from_pretrained(best).vocab == ours.processing_class.vocab
        for library in (minibert, transformers):
            kind = getattr(library, f"BertFor{head}")
            for folder in (best, tmp_path / "saved"):
                loaded = kind.from_pretrained(folder).state_dict()
                assert all(x.equal(loaded[key]) for key, x in ours.model.state_dict().items())

        resumed = make_trainer(minibert, head, source, tmp_path / "again", change, **settings)
        resumed.train(resume_from_checkpoint=str(tmp_path / name / "checkpoint-2"))
        theirs_resumed = make_trainer(transformers, head, source, tmp_path / "again", **settings)
        theirs_resumed.train(resume_from_checkpoint=str(tmp_path / name / "checkpoint-2"))
        assert losses(resumed) == pytest.approx(losses(theirs_resumed), abs=2e-5)


@pytest.mark.parametrize("change", [lambda x: x, twin, optimize], ids=["plain", "twin", "copy"])
@pytest.mark.parametrize("labelled", [True, False])
def test_predicting_pairs_keeps_their_segments(checkpoints, tmp_path, change, labelled):
    def predict(library, change):
        source = checkpoints["classify"]
        trainer = make_trainer(library, "SequenceClassification", source, tmp_path, change)
        data = trainer.eval_dataset
        return trainer.predict(data if labelled else data.remove_columns("label")).predictions

    assert np.abs(predict(minibert, change) - predict(transformers, lambda x: x)).max() < 1e-5


def test_accumulated_batches_are_averaged_on_request(tmp_path):
    def averaging(model):
        model.accepts_loss_kwargs = False
        return model

    def run(size):
        head = "SequenceClassification"
        source = save_tiny(tmp_path / "source", f"BertFor{head}", **NO_DROPOUT)
        sizes = {"per_device_train_batch_size": size, "gradient_accumulation_steps": 12 // size}
        trainer = make_trainer(minibert, head, source, tmp_path, averaging, **sizes)
        trainer.train()
        return losses(trainer)

    assert run(4) == pytest.approx(run(12), abs=1e-5)


@pytest.mark.parametrize("change", [lambda x: x, twin], ids=["plain", "twin"])
def test_mixed_precision_label_smoothing_and_grouping(checkpoints, tmp_path, change):
    settings = {"bf16": True, "label_smoothing_factor": 0.1, "max_steps": 12}
    head = "SequenceClassification"
    trainer = make_trainer(minibert, head, checkpoints["classify"], tmp_path, change, **settings)
    before = trainer.evaluate()["eval_loss"]
    trainer.train()
    assert trainer.evaluate()["eval_loss"] < before


def test_only_trainer_takes_them_for_its_own_classes():
    model, tokenizer = tiny_model(), tiny_tokenizer()
    assert not isinstance(model, transformers.PreTrainedModel)
    assert not isinstance(tokenizer, transformers.PreTrainedTokenizerBase)
    for each in (model, tokenizer):
        assert each.__class__ is type(each) is type(pickle.loads(pickle.dumps(each)))
    model.__class__ = type("Renamed", (minibert.BertModel,), {})
    assert type(model).__name__ == "Renamed"


def test_a_tokenizers_hash_does_not_change_with_use():
    """datasets.map finds its cache by it."""
    tokenizer = tiny_tokenizer()
    before = Hasher.hash(tokenizer)
    tokenizer("Héllo, wörld", return_offsets_mapping=True)
    assert Hasher.hash(tokenizer) == before


@pytest.mark.parametrize("precision", ["no", "bf16"])
def test_accelerate(precision, tmp_path, request):
    AcceleratorState._reset_state(reset_partial_state=True)
    request.addfinalizer(lambda: AcceleratorState._reset_state(reset_partial_state=True))
    accelerator = Accelerator(cpu=True, mixed_precision=precision)
    tokenizer, plain = tiny_tokenizer(), tiny_model("BertForMaskedLM")
    rows = [tokenizer(*pair) for pair in PAIRS]
    loader = torch.utils.data.DataLoader(rows, 4, collate_fn=COLLATORS["MaskedLM"](tokenizer))
    optimizer = torch.optim.AdamW(plain.parameters(), 1e-3)
    model, optimizer, loader = accelerator.prepare(plain, optimizer, loader)
    for batch in loader:
        output = model(**batch)
        assert output.logits.dtype == torch.float32 and output.hidden_states is None
        accelerator.backward(output.loss)
        optimizer.step()
    accelerator.unwrap_model(model).save_pretrained(
        save_directory=tmp_path,
        is_main_process=accelerator.is_main_process,
        save_function=accelerator.save,
        state_dict=accelerator.get_state_dict(model),
        safe_serialization=True,
    )
    loaded = minibert.BertForMaskedLM.from_pretrained(tmp_path).state_dict()
    assert all(x.equal(loaded[name]) for name, x in plain.state_dict().items())
    plain.save_pretrained(tmp_path / "other process", is_main_process=False)
    assert not (tmp_path / "other process").exists()


def test_the_outputs_of_replicas_are_gathered(monkeypatch):
    """nn.DataParallel's last step, with a stand-in for the copy between GPUs."""
    monkeypatch.setattr(scatter_gather.Gather, "apply", lambda _, dim, *parts: torch.cat(parts))
    model, batch = tiny_model(), random_batch()
    replica = model._replicate_for_data_parallel()
    hidden, pooled = scatter_gather.gather([replica(**batch), replica(**batch)], "cpu")
    assert pooled.equal(model(**batch).pooler_output.repeat(2, 1)) and len(hidden) == 10


@pytest.mark.parametrize("order", ["plain", "before optimize", "after optimize"])
@pytest.mark.parametrize("output_attentions", [False, True])
def test_gradient_checkpointing_gives_the_same_gradients(order, output_attentions):
    def gradients(recompute):
        model = tiny_model("BertForSequenceClassification").train()
        if recompute and order != "after optimize":
            model.gradient_checkpointing_enable({"use_reentrant": True})
            model = copy.deepcopy(model)
        if order != "plain":
            model = twin(model)
            assert "pack the batch once" in applied(model)
        if recompute and order == "after optimize":
            model.gradient_checkpointing_enable()
        torch.manual_seed(0)
        kept = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x) or x, lambda x: x):
            logits = model(**random_batch(), output_attentions=output_attentions).logits
        logits.square().sum().backward()
        model.gradient_checkpointing_disable()
        assert not any("forward" in vars(each) for each in model.modules())
        return [p.grad for p in model.parameters()], len(kept)

    (expected, many), (found, few) = gradients(False), gradients(True)
    assert max(map(gap, found, expected)) < 1e-6
    assert few == many if output_attentions else few < many / 2
