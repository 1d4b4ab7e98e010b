"""Attention in bands equals the attention written out by hand."""

import pytest
import torch
from hypothesis import example, given, strategies as st
from support import gap, random_batch, tiny_model

from minibert import bands, onednn
from minibert.packing import Packing

pytestmark = [
    pytest.mark.usefixtures("no_grad"),
    pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN"),
]


def projections(tokens, fused, dtype=torch.float32):
    qkv = torch.randn(tokens, 3, 4, 8, generator=torch.Generator().manual_seed(0)).to(dtype)
    return [x if fused else x.contiguous() for x in qkv.unbind(1)]


@pytest.mark.parametrize(("dtype", "bound"), [(torch.float32, 1e-5), (torch.bfloat16, 0.05)])
@given(
    lengths=st.lists(st.integers(0, 200), min_size=1, max_size=6).filter(any),
    fused=st.booleans(),
    spare=st.integers(0, 3),
)
@example(lengths=[256, 255, 250, 241, 1], fused=True, spare=0)  # one width, too many for one band
def test_bands_equal_attention_by_hand(dtype, bound, lengths, fused, spare):
    packing, tokens = Packing(random_batch(lengths)["attention_mask"].bool()), sum(lengths)
    qkv = projections(tokens + spare, fused, dtype)
    attend = tiny_model().encoder.layer[0].attention.self.attend
    by_hand, _ = attend(*(x[:tokens].double() for x in qkv), packing)
    got = bands.attention(*qkv, packing.lengths)
    assert gap(got[:tokens], by_hand) < bound
    assert not got[tokens:].any()


@pytest.mark.parametrize("lengths", [[13, 12, 11], [140, 135, 130]])
def test_a_sentence_cannot_spoil_its_neighbours(lengths):
    qkv = projections(sum(lengths), fused=True)
    clean = bands.attention(*qkv, lengths)
    middle = slice(lengths[0], lengths[0] + lengths[1])
    for x in qkv:
        x[middle] = torch.nan
    spoilt = bands.attention(*qkv, lengths)
    spoilt[middle] = clean[middle]
    assert torch.equal(spoilt, clean)


@pytest.mark.parametrize(
    "replace",
    [
        lambda value: value,
        lambda value: value[:1].expand_as(value),
        lambda value: value.T.contiguous().T,
        lambda value: torch.cat([value, value], dim=1)[:, 1:33],
    ],
    ids=["unchanged", "one row for all", "transposed", "a slice"],
)
def test_a_hook_may_return_any_layout(monkeypatch, replace):
    monkeypatch.setattr(onednn, "suits", lambda dtype: True)
    model, batch = tiny_model(), random_batch([60, 50, 50, 49, 48, 9])
    attention = model.encoder.layer[0].attention.self
    attention.value.register_forward_hook(lambda *call: replace(call[2]))
    assert gap(model(**batch)[0], model(**batch, output_attentions=True)[0]) < 1e-5


def test_a_gradient_reaches_values_when_queries_are_frozen():
    model, batch = tiny_model().requires_grad_(False), random_batch([60] * 5)
    weight = model.encoder.layer[0].attention.self.value.weight.requires_grad_()
    with torch.enable_grad():
        fused, by_hand = (
            torch.autograd.grad(model(**batch, output_attentions=maps)[0].sin().mean(), weight)[0]
            for maps in (False, True)
        )
    assert gap(fused, by_hand) < 1e-6
