"""torch.export and ONNX, with the batch and the length left open."""

import onnxruntime
import pytest
import torch
from support import RELATIVES, gap, random_batch, tiny_model
from torch.export import Dim
from torch.utils._pytree import tree_leaves

import minibert
from minibert import InputError, optimize

OTHERS = [x for x in minibert.__all__ if x.startswith("BertFor")] + [f"{x}Model" for x in RELATIVES]
MODELS = ["BertModel", *(pytest.param(name, marks=pytest.mark.large) for name in OTHERS)]


def batches(name):
    """An example, and inputs of other shapes."""
    found = [random_batch(lengths) for lengths in ([9, 3], [62, 20, 1, 7], [5])]
    if name == "BertForMultipleChoice":
        return [{key: torch.stack([x, x.flip(0), x], 1) for key, x in b.items()} for b in found]
    return found


def shapes(example):
    batch, length = Dim("batch"), Dim("length")
    return {name: {0: batch, x.dim() - 1: length} for name, x in example.items()}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", MODELS)
def test_export_and_onnx_runtime(name, tmp_path):
    model, (example, *others) = tiny_model(name, num_hidden_layers=1), batches(name)
    program = torch.export.export(model, (), example, dynamic_shapes=shapes(example))
    torch.export.save(program, tmp_path / "model.pt2")
    exported = torch.export.load(tmp_path / "model.pt2").module()
    path = tmp_path / "model.onnx"
    torch.onnx.export(model, (), path, kwargs=example, dynamic_shapes=shapes(example))
    session = onnxruntime.InferenceSession(path)
    for batch in others:
        expected, found = model(**batch), exported(**batch)
        assert type(found) is type(expected) and max(map(gap, found, expected)) < 1e-5
        arrays = session.run(None, {key: x.numpy() for key, x in batch.items()})
        assert len(arrays) == len(expected)
        assert max(map(gap, map(torch.from_numpy, arrays), expected)) < 1e-4


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("as_twin", [False, True])
def test_strict_export_or_hidden_states(strict, as_twin):
    model = tiny_model("BertForSequenceClassification", output_hidden_states=not strict)
    example, other, _ = batches("")
    given = optimize(model, training=True) if as_twin else model
    program = torch.export.export(given, (), example, dynamic_shapes=shapes(example), strict=strict)
    found, expected = program.module()(**other), model(**other)
    assert len(tree_leaves(found)) == (1 if strict else 4)
    assert max(map(gap, tree_leaves(found), tree_leaves(expected))) < 1e-5


def test_a_copy_for_inference_says_what_to_export():
    with pytest.raises(InputError, match="the model it was made from"):
        torch.export.export(optimize(tiny_model(), "int8"), (), random_batch())
