import datasets
import pytest
import transformers
from support import NO_DROPOUT, save_tiny

datasets.disable_progress_bars()


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    """Like a published checkpoint, but tiny, and with no dropout."""
    return save_tiny(tmp_path_factory.mktemp("pretrained"), "BertForPreTraining", **NO_DROPOUT)


@pytest.fixture
def padding_out_of_the_span_loss(monkeypatch):
    """The documented difference: in transformers, padding takes part in the softmax."""
    kind = transformers.BertForQuestionAnswering
    build = kind.__init__

    def build_with_hooks(model, config):
        build(model, config)
        masks = []
        model.register_forward_pre_hook(
            lambda _, args, kwargs: masks.append(kwargs["attention_mask"]), with_kwargs=True
        )
        model.qa_outputs.register_forward_hook(
            lambda _, args, logits: logits.masked_fill(masks.pop()[:, :, None] == 0, -1e30)
        )

    monkeypatch.setattr(kind, "__init__", build_with_hooks)
