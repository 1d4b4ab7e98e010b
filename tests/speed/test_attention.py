"""Each attention kernel equals the attention that model.py writes out."""

from unittest.mock import Mock

import pytest
import torch
from hypothesis import example, given, strategies as st
from support import cosine, gap, random_batch, tiny_model

from minibert import optimize
from minibert.base.inputs import pairwise_mask
from minibert.packing import Packing
from minibert.speed import attention, buckets, onednn

needs_onednn = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


def projections(tokens, fused, dtype=torch.float32):
    qkv = torch.randn(tokens, 3, 4, 8, generator=torch.Generator().manual_seed(0)).to(dtype)
    return [x if fused else x.contiguous() for x in qkv.unbind(1)]


def by_hand(qkv, packing):
    query, key, value = (packing.unpack(x.flatten(1).double()) for x in qkv)
    attend = tiny_model().encoder.layer[0].attention.self.attend
    context, _ = attend(query, key, value, pairwise_mask(packing.mask, query))
    return packing.pack(context).unflatten(1, (4, 8))


@pytest.mark.parametrize("requires_grad", [False, True], ids=["by length", "block-diagonal"])
@given(lengths=st.lists(st.integers(0, 12), min_size=1, max_size=9).filter(any))
def test_the_fused_kernel(requires_grad, lengths):
    packing = Packing(random_batch(lengths)["attention_mask"].bool())
    qkv = torch.randn(3, sum(lengths), 4, 8, requires_grad=requires_grad).double()
    assert gap(attention.fused(*qkv, packing, 0.0), by_hand(qkv, packing)) < 1e-12


@needs_onednn
@pytest.mark.parametrize(("dtype", "bound"), [(torch.float32, 1e-5), (torch.bfloat16, 0.05)])
@given(
    lengths=st.lists(st.integers(0, 200), min_size=1, max_size=6).filter(any),
    fused=st.booleans(),
    filler=st.integers(0, 3),
)
@example(lengths=[256, 255, 250, 241, 1], fused=True, filler=0)  # too many for one bucket
def test_buckets(dtype, bound, lengths, fused, filler):
    packing, tokens = Packing(random_batch(lengths)["attention_mask"].bool()), sum(lengths)
    qkv = projections(tokens + filler, fused, dtype)
    got = buckets.attention(*qkv, packing.lengths)
    assert gap(got[:tokens], by_hand([x[:tokens] for x in qkv], packing)) < bound
    assert not got[tokens:].any()


@needs_onednn
@pytest.mark.parametrize("lengths", [[13, 12, 11], [140, 135, 130]])
def test_a_sentence_cannot_corrupt_the_others_in_its_bucket(lengths):
    qkv = projections(sum(lengths), fused=True)
    clean = buckets.attention(*qkv, lengths)
    middle = slice(lengths[0], lengths[0] + lengths[1])
    for x in qkv:
        x[middle] = torch.nan
    corrupted = buckets.attention(*qkv, lengths)
    corrupted[middle] = clean[middle]
    assert torch.equal(corrupted, clean)


@pytest.mark.parametrize(("precision", "bound"), [("float32", 1e-6), ("bfloat16", 1e-3)])
def test_a_model_reaches_the_buckets(monkeypatch, precision, bound):
    if not (onednn.suits(torch.float32) and onednn.suits(getattr(torch, precision))):
        pytest.skip(f"buckets are not used for {precision} on this processor")
    monkeypatch.setattr(onednn, "beats_mkl", lambda device: True)
    model, batch = tiny_model(), random_batch([60, 50, 50, 49, 48, 9])
    fast = optimize(model, precision)
    monkeypatch.setattr(buckets, "attention", Mock(wraps=buckets.attention))
    assert 1 - cosine(fast(**batch)[0], model(**batch)[0], batch["attention_mask"]) < bound
    assert buckets.attention.call_count == 2
