"""optimize(compile=True) on a CPU. test_gpu.py has the rest."""

import os
import pickle
import subprocess
import sys

import pytest
from support import RELATIVES, applied, assert_threads_agree, gap, random_batch, tiny_model

from minibert import InputError, optimize
from minibert.model import BertEmbeddings
from minibert.speed import compiling, frozen

pytestmark = pytest.mark.usefixtures("no_grad")
BOUNDS = {"float32": 1e-5, "bfloat16": 0.1, "int8": 0.1}


@pytest.fixture
def compilations(monkeypatch):
    made, for_any_size = [], compiling.for_any_size
    monkeypatch.setattr(compiling, "for_any_size", lambda *x: made.append(1) or for_any_size(*x))
    return made


def assert_every_length_is_right(fast, model, bound):
    assert "compile" in applied(fast) and not fast.optimizations.skipped
    for length in range(1, model.config.longest_input + 1):
        batch = random_batch([length], seed=length)
        batch["attention_mask"][0, 2:4] = 0
        assert max(map(gap, fast(**batch), model(**batch))) < bound
    assert max(map(gap, fast(**random_batch()), model(**random_batch()))) < bound


def test_one_compilation_serves_every_length(compilations, monkeypatch):
    model = tiny_model(max_position_embeddings=compiling.LONGEST_SENTENCE + 5)
    fast = optimize(model, compile=True)
    assert_every_length_is_right(fast, model, BOUNDS["float32"])
    assert_threads_agree(fast)
    assert len(compilations) == 1

    batch = random_batch([9])
    with pytest.raises(InputError, match="input_ids holds"):
        fast(batch["input_ids"] + 9999)
    for each in (model, fast):
        each.get_input_embeddings().weight.neg_()
    monkeypatch.setattr(frozen.FrozenLinear, "forward", None)  # so only compiled code can answer
    assert gap(fast(**batch)[0], model(**batch)[0]) < 1e-5


@pytest.mark.large
@pytest.mark.parametrize(
    ("family", "precision"),
    [("Bert", "bfloat16"), ("Bert", "int8"), *((each, "float32") for each in RELATIVES)],
)
def test_each_precision_and_relative(family, precision):
    model = tiny_model(f"{family}Model")
    assert_every_length_is_right(optimize(model, precision, compile=True), model, BOUNDS[precision])


@pytest.mark.large
def test_a_pickle_compiles_again(compilations):
    model = tiny_model("BertForTokenClassification")
    fast = pickle.loads(pickle.dumps(optimize(model, compile=True)))
    assert_every_length_is_right(fast, model, BOUNDS["float32"])
    assert len(compilations) == 2


@pytest.mark.parametrize(
    "factor",
    [lambda ids: 2 if ids.shape[1] > 1000 else 1, lambda ids: 2 if ids.max() > 1000 else 1],
    ids=["on the length", "on a value"],
)
def test_code_that_branches_is_not_compiled(monkeypatch, factor):
    forward = BertEmbeddings.forward
    monkeypatch.setattr(BertEmbeddings, "forward", lambda x, *y: forward(x, *y) * factor(y[0]))
    model, batch = tiny_model(), random_batch([9])
    fast = optimize(model, compile=True)
    assert [each.step for each in fast.optimizations.skipped] == ["compile"]
    assert "compile" not in applied(fast)
    assert gap(fast(**batch)[0], model(**batch)[0]) < 1e-5


def test_a_twin_is_not_compiled():
    with pytest.raises(InputError, match="is for inference"):
        optimize(tiny_model(), training=True, compile=True)


def test_with_no_compiler_the_error_says_so(tmp_path):
    tiny_model().save_pretrained(tmp_path)
    code = "from minibert import *; optimize(BertModel.from_pretrained('.'), compile=True)"
    without = os.environ | {"CXX": "absent", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")}
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env=without, capture_output=True, text=True
    )
    assert "compile=True needs a C++ compiler" in done.stderr.splitlines()[-1]
