import json
import os
import shutil
from pathlib import Path

import huggingface_hub
import pytest
import torch
from safetensors.torch import load_file, save_file
from support import gap, random_batch, reference, save_tiny, tiny_model

import minibert
from minibert import (
    BertConfig,
    BertForMaskedLM,
    BertForSequenceClassification,
    BertModel,
    BertTokenizer,
    CheckpointError,
)

SMALL = "google/bert_uncased_L-2_H-128_A-2"


@pytest.fixture
def folder(tmp_path):
    return save_tiny(tmp_path / "tiny é", "BertForPreTraining")


def edit_weights(folder, change):
    weights = {name: x.clone() for name, x in load_file(folder / "model.safetensors").items()}
    save_file(change(weights), folder / "model.safetensors")


def edit_config(folder, without=(), **settings):
    config = json.loads((folder / "config.json").read_text()) | settings
    (folder / "config.json").write_text(
        json.dumps({k: v for k, v in config.items() if k not in without})
    )


def assert_loads_whole(folder):
    expected = tiny_model("BertForPreTraining")(**random_batch()).prediction_logits
    assert gap(BertForMaskedLM.from_pretrained(folder)(**random_batch()).logits, expected) < 1e-6


def test_an_old_checkpoint(folder):
    def age(weights):
        weights["bert.embeddings.position_ids"] = torch.arange(64)[None]
        return {
            k.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): x
            for k, x in weights.items()
        }

    edit_weights(folder, age)
    edit_config(folder, without=["model_type", "architectures"])
    assert_loads_whole(folder)


def test_with_and_without_the_prefix_and_the_pooler(tmp_path, folder):
    assert BertModel.from_pretrained(folder).pooler is not None
    assert BertModel.from_pretrained(save_tiny(tmp_path / "mlm", "BertForMaskedLM")).pooler is None
    bare = save_tiny(tmp_path / "bare")
    with_head = BertForSequenceClassification.from_pretrained(bare, num_labels=3)
    assert gap(with_head.bert(**random_batch())[1], tiny_model()(**random_batch())[1]) == 0


def test_shards_from_transformers(folder, tmp_path):
    reference(folder, "BertForPreTraining").save_pretrained(tmp_path, max_shard_size="20KB")
    assert len(list(tmp_path.glob("model-*.safetensors"))) > 2
    assert_loads_whole(tmp_path)


def test_a_pickled_checkpoint(folder):
    (folder / "model.safetensors").unlink()
    torch.save(tiny_model("BertForPreTraining").state_dict(), folder / "pytorch_model.bin")
    assert_loads_whole(folder)


@pytest.mark.parametrize(
    ("tied", "stored"),
    [(True, ["weight"]), (True, ["bias"]), (False, ["weight"]), (False, ["weight", "bias"])],
)
def test_a_decoder_that_is_stored_apart(folder, tmp_path, tied, stored):
    decoder = torch.nn.Linear(32, BertConfig.from_pretrained(folder).vocab_size).state_dict()
    edit_weights(folder, lambda x: x | {f"cls.predictions.decoder.{k}": decoder[k] for k in stored})
    edit_config(folder, tie_word_embeddings=tied)
    batch = random_batch([6])
    expected = reference(folder, "BertForMaskedLM")(**batch).logits
    BertForMaskedLM.from_pretrained(folder).save_pretrained(tmp_path)
    for each in (folder, tmp_path):
        assert gap(BertForMaskedLM.from_pretrained(each)(**batch).logits, expected) < 1e-5


def test_what_an_earlier_release_saved_with_an_auto_map_still_loads(folder):
    edit_config(folder, auto_map={"AutoModel": "own.Bert"})
    assert_loads_whole(folder)


def test_a_pickle_never_runs_code(folder):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(folder / "ran"),)

    (folder / "model.safetensors").unlink()
    torch.save({"x": MakesAFolder()}, folder / "pytorch_model.bin")
    with pytest.raises(CheckpointError, match="nothing in it but tensors"):
        BertModel.from_pretrained(folder)
    assert not (folder / "ran").exists()


@pytest.mark.parametrize("shard", ["../outside.safetensors", "{tmp}/outside.safetensors"])
def test_an_index_cannot_point_outside_its_folder(folder, tmp_path, shard):
    (folder / "model.safetensors").rename(tmp_path / "outside.safetensors")
    index = {"weight_map": {"x": shard.format(tmp=tmp_path)}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(CheckpointError, match="outside its folder"):
        BertModel.from_pretrained(folder)


def test_loading_draws_no_random_number(folder):
    before = torch.get_rng_state()
    model = BertForMaskedLM.from_pretrained(folder)
    assert torch.equal(before, torch.get_rng_state())
    assert not model.training
    assert all(p.requires_grad and p.dtype == torch.float32 for p in model.parameters())


KEY = "bert.encoder.layer.1.output.dense.weight"


@pytest.mark.parametrize(
    "change",
    [
        lambda weights: {k: x for k, x in weights.items() if k != KEY},
        lambda weights: weights | {KEY: torch.zeros(3, 3)},
    ],
    ids=["missing", "misshapen"],
)
def test_a_bad_weight_is_named(folder, change):
    edit_weights(folder, change)
    with pytest.raises(CheckpointError, match=KEY):
        BertForSequenceClassification.from_pretrained(folder, num_labels=2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model_type": "roberta"}, "roberta"),
        ({"without": ["model_type"], "architectures": ["RobertaModel"]}, "RobertaModel"),
        ({"position_embedding_type": "relative_key"}, "relative_key"),
        ({"auto_map": {"AutoModel": "own.Bert"}, "transformers_version": "4.30"}, "auto_map"),
        ({"is_decoder": True}, "is_decoder"),
        ({"hidden_act": "mish"}, "mish"),
        ({"hidden_size": "big"}, "hidden_size"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers"),
        ({"num_hidden_layers": 1}, "encoder.layer.1"),
        ({"hidden_size": 65536}, "number of parameters"),
        ({"without": ["id2label"], "num_labels": 10**12}, "num_labels"),
        ({"id2label": {"1": "a", "5": "b"}}, "count up"),
    ],
)
def test_a_config_that_we_cannot_follow_is_refused_by_name(folder, settings, message):
    edit_config(folder, **settings)
    with pytest.raises(CheckpointError, match=message):
        BertModel.from_pretrained(folder)


@pytest.mark.parametrize(
    ("file", "message"), [("config.json", "not valid JSON"), ("model.safetensors", "cut off")]
)
def test_a_cut_off_file(folder, file, message):
    (folder / file).write_bytes((folder / file).read_bytes()[:-20])
    with pytest.raises(CheckpointError, match=message):
        BertModel.from_pretrained(folder)


@pytest.mark.parametrize(
    "head", ["SequenceClassification", "TokenClassification", "QuestionAnswering", "MultipleChoice"]
)
def test_a_random_head_must_be_asked_for(folder, head):
    kind = getattr(minibert, f"BertFor{head}")
    with pytest.raises(CheckpointError, match=f"no BertFor{head} head"):
        kind.from_pretrained(folder)
    for request in ({"num_labels": 2}, {"id2label": {0: "a", 1: "b", 2: "c"}}, {"new_head": True}):
        *_, weight, bias = kind.from_pretrained(folder, **request).parameters()
        assert 0.01 < weight.std() < 0.03
        assert not bias.any()


def test_a_token_classifier_is_not_mistaken_for_a_text_classifier(tmp_path):
    with pytest.raises(CheckpointError, match="no BertForSequenceClassification head"):
        BertForSequenceClassification.from_pretrained(
            save_tiny(tmp_path, "BertForTokenClassification")
        )


def test_the_config_keeps_labels_and_unknown_entries(folder):
    edit_config(folder, language="english")
    BertConfig.from_pretrained(folder, id2label={0: "no", 1: "yes"}).save_pretrained(folder)
    config = BertConfig.from_pretrained(folder)
    assert (config.num_labels, config.label2id) == (2, {"no": 0, "yes": 1})
    assert config.extras == {"language": "english"}


def test_saving_over_the_folder_that_the_model_came_from(folder):
    model = minibert.BertForPreTraining.from_pretrained(folder)
    model.save_pretrained(folder)
    assert_loads_whole(folder)
    before = model(**random_batch())[0]
    tiny_model(seed=1).save_pretrained(folder)
    assert gap(model(**random_batch())[0], before) == 0


def test_an_interrupted_save_leaves_the_earlier_checkpoint_whole(folder, monkeypatch):
    def die_halfway(weights, path, metadata):
        path.write_bytes(b"half")
        raise KeyboardInterrupt

    before = {path: path.read_bytes() for path in folder.iterdir()}
    monkeypatch.setattr("minibert.base.checkpoint.save_file", die_halfway)
    with pytest.raises(KeyboardInterrupt):
        tiny_model(hidden_size=8).save_pretrained(folder)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_ctrl_c_between_two_renames_still_leaves_a_whole_checkpoint(folder, monkeypatch):
    rename = Path.replace

    def rename_then_interrupt(source, target):
        monkeypatch.undo()
        rename(source, target)
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", rename_then_interrupt)
    with pytest.raises(KeyboardInterrupt):
        tiny_model(hidden_size=8).save_pretrained(folder)
    assert BertModel.from_pretrained(folder).config.hidden_size == 8


def test_the_hub_is_asked_only_for_what_is_needed_and_only_once(tmp_path, monkeypatch):
    def cached():
        return {path.name for path in tmp_path.glob("*/snapshots/*/*")}

    BertTokenizer.from_pretrained(SMALL, cache_dir=tmp_path)
    assert cached() == {"config.json", "vocab.txt"}
    with pytest.raises(CheckpointError, match="not cached"):
        BertModel.from_pretrained(SMALL, cache_dir=tmp_path, local_files_only=True)
    BertModel.from_pretrained(SMALL, cache_dir=tmp_path)
    assert cached() == {"config.json", "vocab.txt", "model.safetensors"}

    monkeypatch.setattr(
        huggingface_hub, "snapshot_download", lambda *_, **__: pytest.fail("went online")
    )
    (snapshot,) = tmp_path.glob("*/snapshots/*")
    for revision in (None, snapshot.name):
        assert (
            BertModel.from_pretrained(
                SMALL, cache_dir=tmp_path, revision=revision
            ).config.hidden_size
            == 128
        )
    shutil.rmtree(snapshot.parent.parent / "trees", ignore_errors=True)  # older releases have none
    assert len(BertTokenizer.from_pretrained(SMALL, cache_dir=tmp_path)) == 30522
