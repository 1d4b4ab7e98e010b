"""Each example script gives the same results when its import line names transformers."""

import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

SCRIPTS = sorted((Path(__file__).parents[2] / "scripts/examples").glob("*.py"))
pytestmark = pytest.mark.filterwarnings("ignore:.*pin_memory")


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
@pytest.mark.usefixtures("padding_out_of_the_span_loss")
def test_only_the_import_changes(script, pretrained, tmp_path, monkeypatch):
    def run(library):
        source = script.read_text(encoding="utf-8")
        assert source.count("minibert") == 1
        module = tmp_path / f"{script.stem}_{library}.py"
        module.write_text(source.replace("minibert", library), encoding="utf-8")
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setattr(sys, "argv", ["", str(pretrained), str(tmp_path / library)])
        return __import__(module.stem)

    def losses(run):
        history = run.trainer.state.log_history
        return [value for record in history for name, value in record.items() if "loss" in name]

    ours, theirs = run("minibert"), run("transformers")
    assert len(losses(ours)) > 5
    assert losses(ours) == pytest.approx(losses(theirs), abs=1e-5)
    assert np.abs(ours.logits - theirs.logits).max() < 1e-4
    assert ours.results == theirs.results
    saved = [load_file(Path(each.output) / "model.safetensors") for each in (ours, theirs)]
    assert len(saved[0]) == len(saved[1])
    type(theirs.model).from_pretrained(ours.output)
