"""Models and configs of one's own."""

import copy
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from support import TINY, gap, random_batch, save_tiny, tiny_model
from torch import nn

from minibert import (
    BertConfig,
    BertForMaskedLM,
    BertForSequenceClassification,
    BertLayer,
    BertModel,
    BertOnlyMLMHead,
    BertPreTrainedModel,
    CheckpointError,
    InputError,
    optimize,
)


def add_layers(model, weights):
    """Every way of giving a weight its first values."""
    model.convolution = nn.Conv1d(32, 8, 3)
    model.lstm = nn.LSTM(8, 4)
    model.norm = nn.BatchNorm1d(8)
    model.gate = nn.Parameter(torch.ones(3))
    model.loss = nn.CrossEntropyLoss(weight=torch.tensor(weights))
    model.table = nn.Embedding(5, 4, padding_idx=2)
    model.square = nn.Linear(4, 4)
    nn.init.eye_(model.square.weight)
    model.square.bias.data.fill_(2).mul_(3)
    model.square.bias.data[1:3] = 1
    model.twin = copy.deepcopy(model.convolution)
    model.unregistered = [nn.LayerNorm(4)]


class WithLayers(BertPreTrainedModel):
    def __init__(self, config, weights=(1.0, 2.0)):
        super().__init__(config)
        self.bert = BertModel(config)
        add_layers(self, weights)


def test_new_layers_keep_their_constructors_values_and_are_saved(pretrained, tmp_path):
    model = WithLayers.from_pretrained(pretrained, (3.0, 4.0))
    add_layers(expected := nn.Module(), (3.0, 4.0))
    for name, x in expected.state_dict().items():
        found = model.state_dict()[name]
        if name.startswith(("convolution", "lstm", "twin", "table")):  # these are random
            assert found.all() or name == "table.weight"
            assert 0.3 < found.abs().mean() / x.abs().mean() < 3, name
        else:
            assert found.equal(x), name
    assert model.twin.weight.equal(model.convolution.weight)
    assert model.table.weight.any(dim=1).tolist() == [True, True, False, True, True]
    assert model.unregistered[0].weight.tolist() == [1] * 4
    batch = random_batch()
    assert model.bert(**batch)[0].equal(BertModel.from_pretrained(pretrained)(**batch)[0])

    model.norm.running_mean += 1
    model.save_pretrained(tmp_path)
    before = torch.get_rng_state()
    loaded = WithLayers.from_pretrained(tmp_path, weights=(0.0, 0.0)).state_dict()
    assert all(x.equal(loaded[name]) for name, x in model.state_dict().items())
    assert not before.equal(torch.get_rng_state())  # deepcopy read a layer, so it was filled


class Simple(BertPreTrainedModel):
    def __init__(self, config):
        super().__init__(config)
        self.bert = BertModel(config).requires_grad_(False)
        self.classifier = nn.Linear(config.hidden_size, config.num_labels)
        self.init_weights()

    def forward(self, input_ids, **inputs):
        return self.classifier(self.bert(input_ids, **inputs).pooler_output)


def test_only_what_is_new_is_drawn(pretrained):
    torch.manual_seed(0)
    model = Simple.from_pretrained(pretrained)
    torch.manual_seed(0)
    assert model.classifier.weight.equal(torch.empty(2, 32).normal_(std=0.02))
    assert not model.classifier.bias.any()
    assert model.num_parameters(only_trainable=True) == 66


def test_a_trained_stock_head_is_kept_in_a_class_of_ones_own(checkpoints):
    source, batch = checkpoints["classify"], random_batch()
    expected = BertForSequenceClassification.from_pretrained(source)(**batch).logits
    assert Simple.from_pretrained(source)(**batch).equal(expected)
    assert gap(optimize(Simple.from_pretrained(source))(**batch), expected) < 1e-5


def test_a_stock_head_in_a_subclass_must_still_be_asked_for(pretrained):
    class Gated(BertForSequenceClassification):
        def __init__(self, config):
            super().__init__(config)
            self.gate = nn.Parameter(torch.ones(1))
            self.classifier.bias.data.fill_(-4)

    with pytest.raises(CheckpointError, match="no Gated head"):
        Gated.from_pretrained(pretrained)
    model = Gated.from_pretrained(pretrained, num_labels=2)
    assert model.classifier.bias.tolist() == [-4, -4] and model.gate == 1


def test_a_pooler_is_new_only_with_a_new_head(tmp_path):
    class Pooled(BertPreTrainedModel):
        def __init__(self, config):
            super().__init__(config)
            self.bert = BertModel(config)

    save_tiny(tmp_path, "BertForMaskedLM")
    assert 0.015 < Simple.from_pretrained(tmp_path).bert.pooler.dense.weight.std() < 0.025
    with pytest.raises(CheckpointError, match="pooler"):
        Pooled.from_pretrained(tmp_path)


def test_new_parts_inside_the_encoder(pretrained, tmp_path):
    class Deeper(BertModel):
        def __init__(self, config):
            super().__init__(config)
            self.encoder.layer.append(BertLayer(config))
            self.encoder.layer[0].output.scale = nn.Parameter(torch.full([2], 0.5))
            self.post_init()

    model = Deeper.from_pretrained(pretrained)
    assert model.encoder.layer[0].output.scale.tolist() == [0.5, 0.5]
    assert 0.015 < model.encoder.layer[2].output.dense.weight.std() < 0.025
    model.save_pretrained(tmp_path)
    batch = random_batch()
    assert Deeper.from_pretrained(tmp_path)(**batch)[0].equal(model(**batch)[0])


def test_bert_is_loaded_under_any_attribute(pretrained, tmp_path):
    class TwoTowers(BertPreTrainedModel):
        def __init__(self, config):
            super().__init__(config)
            self.queries, self.passages = BertModel(config), BertModel(config)

    model, stock = TwoTowers.from_pretrained(pretrained), BertModel.from_pretrained(pretrained)
    assert model.base_model is model.queries
    model.queries.pooler.dense.bias.data += 1
    model.save_pretrained(tmp_path)
    loaded = TwoTowers.from_pretrained(tmp_path)
    assert all(map(torch.equal, loaded.passages.parameters(), stock.parameters()))
    assert loaded.queries.pooler.dense.bias.equal(stock.pooler.dense.bias + 1)


def test_post_init_spares_a_model_that_the_constructor_loaded(pretrained):
    class Holder(BertPreTrainedModel):
        def __init__(self, config):
            super().__init__(config)
            self.ours = BertModel.from_pretrained(pretrained).encoder
            self.theirs = transformers.BertModel.from_pretrained(pretrained).encoder
            self.post_init()

    model, stock = Holder(BertConfig(**TINY)), BertModel.from_pretrained(pretrained)
    for encoder in (model.ours, model.theirs):
        assert all(map(torch.equal, encoder.parameters(), stock.encoder.parameters()))


def test_a_word_head_of_ones_own_is_tied_and_resized(pretrained, tmp_path):
    class Words(BertPreTrainedModel):
        _tied_weights_keys: ClassVar = {
            "cls.predictions.decoder.weight": "bert.embeddings.word_embeddings.weight",
            "cls.predictions.decoder.bias": "cls.predictions.bias",
        }

        def __init__(self, config):
            super().__init__(config)
            self.bert, self.cls = BertModel(config), BertOnlyMLMHead(config)
            self.post_init()

        def get_output_embeddings(self):
            return self.cls.predictions.decoder

    models = [kind.from_pretrained(pretrained) for kind in (Words, BertForMaskedLM)]
    for model in models:
        model.resize_token_embeddings(150, pad_to_multiple_of=8)
        assert model.get_output_embeddings().weight is model.get_input_embeddings().weight
    models[0].save_pretrained(tmp_path)
    found, expected = (
        x(**random_batch()).logits for x in (BertForMaskedLM.from_pretrained(tmp_path), models[1])
    )
    assert found.equal(expected) and found.shape[2] == 152


def test_resizing_from_inside_is_an_error_until_the_head_is_resized_too(tmp_path):
    model = tiny_model("BertForMaskedLM")
    model.bert.resize_token_embeddings(150)
    for use in (lambda: model(**random_batch()), lambda: model.save_pretrained(tmp_path)):
        with pytest.raises(InputError, match="resize_token_embeddings on the whole model"):
            use()
    assert not any(tmp_path.iterdir())
    model.resize_token_embeddings(150)
    model.save_pretrained(tmp_path)
    assert BertForMaskedLM.from_pretrained(tmp_path)(**random_batch()).logits.shape[2] == 150


@pytest.mark.parametrize("prefix", ["module.", "_orig_mod.", "module._orig_mod."])
def test_weights_that_were_saved_from_a_wrapper(tmp_path, prefix):
    path = save_tiny(tmp_path, "BertForMaskedLM") / "model.safetensors"
    save_file({prefix + name: x.clone() for name, x in load_file(path).items()}, path)
    found, expected = BertForMaskedLM.from_pretrained(tmp_path), tiny_model("BertForMaskedLM")
    assert all(map(torch.equal, found.parameters(), expected.parameters()))


def test_a_missing_constructor_argument_is_named(pretrained):
    class Needy(BertModel):
        def __init__(self, config, width):
            super().__init__(config)

    with pytest.raises(InputError, match="width"):
        Needy.from_pretrained(pretrained)


def test_a_field_of_ones_own_is_an_attribute_in_both_libraries(tmp_path):
    model = tiny_model(filters=[2, 3])
    model.config.pooling = "mean"
    model.config.num_labels = np.int64(3)
    model.save_pretrained(tmp_path)
    for kind in (BertConfig, transformers.BertConfig):
        config = kind.from_pretrained(tmp_path)
        assert (config.pooling, config.filters, config.num_labels) == ("mean", [2, 3], 3)
    assert BertModel.from_pretrained(tmp_path, pooling="max").config.extras["pooling"] == "max"
    assert not hasattr(model.config, "polling")
    model.config.weights = torch.ones(2)
    with pytest.raises(InputError, match="cannot store tensor"):
        model.save_pretrained(tmp_path)
    assert BertConfig.from_pretrained(tmp_path).pooling == "mean"


class WithConstructor(BertConfig):
    model_type = "pooled-bert"

    def __init__(self, pooling="cls", **settings):
        super().__init__(**settings)
        self.pooling = pooling


class WithDefault(BertConfig):
    pooling: str = "cls"


@dataclass
class AsDataclass(BertConfig):
    pooling: str = "cls"


@pytest.mark.parametrize("kind", [WithConstructor, WithDefault, AsDataclass])
def test_a_config_class_of_ones_own(kind, pretrained, tmp_path):
    class Model(BertModel):
        config_class = kind

    assert Model.from_pretrained(pretrained).config.pooling == "cls"
    Model.from_pretrained(pretrained, pooling="mean", num_labels=3).save_pretrained(tmp_path)
    config = Model.from_pretrained(tmp_path).config
    assert (type(config), config.pooling, config.num_labels) == (kind, "mean", 3)


def test_a_config_class_may_set_its_fields_first():
    class Early(BertConfig):
        def __init__(self, width=7, **settings):
            self.width = width
            super().__init__(**settings)

    assert Early.from_dict(Early(3).to_dict()).width == 3


def test_the_usual_names_are_free_for_a_subclass():
    model = tiny_model("BertForSequenceClassification")
    for name in ("loss", "score", "encode", "head", "body", "architecture", "layers", "pooled"):
        setattr(model, name, module := nn.Identity())
        assert getattr(model, name) is module
    model.bert.pooler = nn.Identity()  # it takes no mask
    assert model.bert(**random_batch()).pooler_output.shape == (5, 14, 32)


def test_labels_never_replace_a_trained_layer_of_another_size(pretrained, tmp_path):
    class Wide(Simple):
        def __init__(self, config, width=8):
            super().__init__(config)
            self.extra = nn.Linear(width, width)

    Wide.from_pretrained(pretrained, width=6, num_labels=3).save_pretrained(tmp_path)
    for labels in (3, 4):
        with pytest.raises(CheckpointError, match=r"extra\.weight"):
            Wide.from_pretrained(tmp_path, num_labels=labels)
    assert Wide.from_pretrained(tmp_path, width=6, num_labels=4).classifier.out_features == 4


def test_a_model_that_takes_nothing_from_the_checkpoint_is_refused(pretrained):
    class Misnamed(BertPreTrainedModel):
        def __init__(self, config):
            super().__init__(config)
            self.block = BertLayer(config)

    with pytest.raises(CheckpointError, match="no weight"):
        Misnamed.from_pretrained(pretrained)
