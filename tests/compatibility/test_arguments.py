"""The first lines of a script."""

import pytest
import torch
import transformers
from support import TINY, random_batch, save_tiny, tiny_model

import minibert
from minibert import (
    AutoConfig,
    AutoModel,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    BertConfig,
    CheckpointError,
    InputError,
)


@pytest.mark.parametrize("name", [x for x in minibert.__all__ if x.startswith("AutoModel")])
def test_an_auto_class_chooses_what_transformers_does(name, pretrained):
    ours, theirs = getattr(minibert, name), getattr(transformers, name)
    expected = type(theirs.from_pretrained(pretrained)).__name__
    assert type(ours.from_pretrained(pretrained, num_labels=2)).__name__ == expected
    assert type(ours.from_config(AutoConfig.from_pretrained(pretrained))).__name__ == expected


def test_arguments_that_change_nothing(pretrained):
    shared = {"trust_remote_code": False, "force_download": False, "token": None, "proxies": None}
    AutoTokenizer.from_pretrained(pretrained, use_fast=False, add_prefix_space=True, **shared)
    config = AutoConfig.from_pretrained(pretrained, finetuning_task="mrpc", **shared)
    model = AutoModel.from_pretrained(
        pretrained_model_name_or_path=pretrained,
        config=config,
        attn_implementation="sdpa",
        from_tf=False,
        low_cpu_mem_usage=True,
        use_safetensors=True,
        **shared,
    )
    assert model.config.finetuning_task == "mrpc"
    assert model.name_or_path == model.config._name_or_path == str(pretrained)
    batch = random_batch()
    assert model(**batch, head_mask=None, use_cache=False)[0].equal(model(**batch)[0])


@pytest.mark.parametrize("kind", [AutoConfig, AutoModel, AutoTokenizer])
@pytest.mark.parametrize("name", ["load_in_8bit", "from_tf", "num_label", "variant"])
def test_an_unsupported_argument_is_named(pretrained, kind, name):
    with pytest.raises(InputError, match=name):
        kind.from_pretrained(pretrained, **{name: True})


@pytest.mark.parametrize(
    "option",
    [
        {"attn_implementation": "flash_attention_2"},
        {"is_decoder": True},
        {"position_embedding_type": "relative_key"},
        {"dtype": "int8"},
        {"device_map": {"embeddings": "cpu", "encoder": "disk"}},
    ],
    ids=lambda option: next(iter(option)),
)
def test_an_unsupported_value_is_named(pretrained, option):
    with pytest.raises(InputError, match=next(iter(option))):
        AutoModel.from_pretrained(pretrained, **option)


def test_saving_refuses_what_it_would_not_do(pretrained, tmp_path):
    for kind in (AutoConfig, AutoModel, AutoTokenizer):
        with pytest.raises(InputError, match="push_to_hub"):
            kind.from_pretrained(pretrained).save_pretrained(tmp_path, push_to_hub=True)


@pytest.mark.parametrize("device_map", ["auto", "cpu", {"": "cpu"}, torch.device("cpu")], ids=str)
def test_a_device_map_with_one_device(pretrained, device_map):
    is_gpu = device_map == "auto" and torch.cuda.is_available()
    assert AutoModel.from_pretrained(pretrained, device_map=device_map).device.type == (
        "cuda" if is_gpu else "cpu"
    )


def test_dtypes(pretrained, tmp_path):
    for option in ({"torch_dtype": torch.bfloat16}, {"dtype": "bfloat16"}):
        assert AutoModel.from_pretrained(pretrained, **option).dtype == torch.bfloat16
    for library in (minibert, transformers):
        library.AutoModel.from_pretrained(pretrained, dtype=torch.float16).save_pretrained(tmp_path)
        assert AutoModel.from_pretrained(tmp_path, dtype="auto").dtype == torch.float16
        assert AutoModel.from_pretrained(tmp_path).dtype == torch.float32


def test_mismatched_sizes(pretrained):
    with pytest.raises(CheckpointError, match=r"token_type_embeddings.*ignore_mismatched_sizes"):
        AutoModel.from_pretrained(pretrained, type_vocab_size=5, num_labels=2)
    model = AutoModel.from_pretrained(pretrained, type_vocab_size=5, ignore_mismatched_sizes=True)
    assert 0.015 < model.embeddings.token_type_embeddings.weight.std() < 0.025
    assert model.get_input_embeddings().weight.std() > 0.1


def test_labels_on_a_config_ask_for_a_head(pretrained):
    load = AutoModelForSequenceClassification.from_pretrained
    config = AutoConfig.from_pretrained(pretrained)
    with pytest.raises(CheckpointError, match="num_labels="):
        load(pretrained, config=config)
    assert load(pretrained, config=config, num_labels=3).num_labels == 3
    config.num_labels = 2
    for each in (config, AutoConfig.from_pretrained(pretrained, num_labels=2)):
        assert load(pretrained, config=each).classifier.weight.any()


def test_a_config_from_transformers(pretrained):
    config = transformers.AutoConfig.from_pretrained(pretrained, num_labels=3)
    model = AutoModelForSequenceClassification.from_pretrained(pretrained, config=config)
    assert model.num_labels == 3
    with pytest.raises(InputError, match="import the config from minibert"):
        minibert.BertModel(config)


def test_a_config_as_json(tmp_path):
    config = BertConfig(**TINY, pooling="mean", label2id={"no": "0", "yes": "1"})
    config.to_json_file(tmp_path / "my.json")
    assert BertConfig.from_json_file(tmp_path / "my.json").to_dict() == config.to_dict()
    assert config.id2label == {0: "no", 1: "yes"} and config.use_return_dict


def test_an_output_is_a_dict_that_unpacks_as_a_tuple():
    output = tiny_model("BertForSequenceClassification")(**random_batch())
    (logits,) = output
    assert output.get("logits") is output["logits"] is output[0] is logits is dict(output)["logits"]
    assert output.loss is output.get("loss") is None
    output.loss = logits.sum()
    assert "loss" in output and type(output)({**output}).loss is output["loss"]


def test_a_loaded_model_has_its_own_config(pretrained, tmp_path):
    config = AutoConfig.from_pretrained(pretrained / "config.json")
    (tmp_path / "model.safetensors").write_bytes((pretrained / "model.safetensors").read_bytes())
    AutoModel.from_pretrained(tmp_path, config=config).resize_token_embeddings(200)
    assert config.vocab_size == TINY["vocab_size"]


def test_labels_as_scripts_set_them():
    config = BertConfig(id2label={0: 1, 1: 5}, problem_type="multi_label_classification")
    assert config.label2id[5] == 1
    config.label2id["PAD"] = -100
    assert config.to_dict()["label2id"] == {"1": 0, "5": 1, "PAD": -100}
    assert config.overridden(id2label={0: "a", 1: "b"}).problem_type == config.problem_type
    assert config.overridden(num_labels=3).problem_type is None
    config.label2id = {"b": 1, "a": 0}
    assert config.id2label == {0: "a", 1: "b"}


def test_a_pooler_that_the_checkpoint_lacks_can_be_asked_for(tmp_path):
    save_tiny(tmp_path, "BertForMaskedLM")
    assert AutoModel.from_pretrained(tmp_path).pooler is None
    assert AutoModel.from_pretrained(tmp_path, add_pooling_layer=True).pooler.dense.weight.any()
