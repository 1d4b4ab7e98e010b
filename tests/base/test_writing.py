"""A kill, a second writer or an old file never leaves a folder that holds a wrong model."""

import errno
import importlib.util
import json
import os
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from support import (
    add_cls_pooling,
    contents,
    gap,
    kills,
    random_batch,
    reference,
    save_tiny,
    tiny_model,
    tiny_tokenizer,
)

from minibert import BertConfig, BertModel, BertTokenizer, CheckpointError, Embedder, InputError
from minibert.base import files, locks
from minibert.base.options import choose_device


@pytest.fixture
def folder(tmp_path):
    return save_tiny(tmp_path / "model")


def test_a_kill_at_any_file_operation_leaves_the_old_or_the_new(folder, tmp_path):
    add_cls_pooling(folder)
    model = tiny_model(hidden_size=8)
    model.save_pretrained(finished := shutil.copytree(folder, tmp_path / "finished"))
    outcomes = []
    for killed in kills(model.save_pretrained, folder):
        BertConfig.from_pretrained(killed)
        outcomes.append([contents(folder), contents(finished)].index(contents(killed)))
        model.save_pretrained(killed)
        assert contents(killed) == contents(finished)
    assert outcomes == sorted(outcomes) and outcomes.count(0) > 3 < outcomes.count(1)


def test_two_writers_do_not_mix_their_files(folder):
    models = [tiny_model(hidden_size=size) for size in (8, 16)]
    with ThreadPoolExecutor(2) as pool:
        for _ in range(20):
            list(pool.map(lambda model: model.save_pretrained(folder), models))
            assert BertModel.from_pretrained(folder).config.hidden_size in (8, 16)
    assert not list(folder.glob(".*"))


def test_loading_changes_nothing_outside_the_folder(folder, tmp_path):
    (tmp_path / "mine.txt").write_text("mine")
    (folder / "link").symlink_to(tmp_path)
    (folder / files.PENDING / "old/link").mkdir(parents=True)
    (folder / files.PENDING / "old/link/mine.txt").touch()
    with pytest.raises(CheckpointError, match="link"):
        BertModel.from_pretrained(folder)
    assert (tmp_path / "mine.txt").exists()


def test_what_loads_is_what_was_saved(folder):
    (folder / "model.safetensors").unlink()
    reference(save_tiny(folder.parent / "other")).save_pretrained(folder, max_shard_size="20KB")
    add_cls_pooling(folder)
    (folder / "added_tokens.json").write_text(json.dumps({"zorb": len(tiny_tokenizer())}))
    (folder / "notes.txt").write_text("mine")
    save_tiny(folder, seed=1)
    assert len(BertTokenizer.from_pretrained(folder)) == len(tiny_tokenizer())
    expected = Embedder(tiny_model(seed=1), tiny_tokenizer())("a cat")
    assert gap(Embedder.from_pretrained(folder)("a cat"), expected) < 1e-6
    assert contents(folder).keys() == {*contents(folder.parent / "other"), "notes.txt"}


def test_a_model_saved_over_its_own_folder_keeps_its_pooling(folder):
    add_cls_pooling(folder)
    BertModel.from_pretrained(folder).save_pretrained(folder)
    assert Embedder.from_pretrained(folder).pooling.modes == ("cls",)


class TestStandIns:
    """These copy the documented behaviour of systems on which the code has never run."""

    @pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
    def test_windows_replaces_no_file_that_is_mapped(self, folder, monkeypatch):
        def replace(source, target, real=os.replace):
            if str(target) in Path("/proc/self/maps").read_text():
                raise PermissionError(errno.EACCES, "Access is denied")
            real(source, target)

        monkeypatch.setattr(os, "replace", replace)
        monkeypatch.setattr("minibert.base.checkpoint.sys", SimpleNamespace(platform="win32"))
        model = BertModel.from_pretrained(folder)
        model.save_pretrained(folder)
        assert gap(model(**random_batch())[0], tiny_model()(**random_batch())[0]) == 0

    def test_a_folder_that_windows_denies_is_tried_once(self, tmp_path, monkeypatch):
        tries = []

        def deny(*args, **options):
            tries.append(args)
            raise PermissionError(errno.EACCES, "Access is denied")

        monkeypatch.setattr(os, "mkdir", deny)
        monkeypatch.delattr(tempfile, "_get_candidate_names")  # there, tempfile would try them all
        with pytest.raises(InputError, match="Access is denied"):
            files.check_writable(tmp_path / "v.npy")
        assert len(tries) == 1

    def test_the_lock_on_windows(self, tmp_path, monkeypatch):
        fcntl, opened = pytest.importorskip("fcntl"), []

        def locking(descriptor, mode, size):
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise PermissionError(errno.EACCES, "Permission denied") from None
            opened.append(descriptor)

        def unlink(path, missing_ok=False):
            try:
                os.fstat(opened[-1])
            except OSError:
                return os.unlink(path)
            raise PermissionError(errno.EACCES, "The file is in use")

        spec = importlib.util.spec_from_file_location("windows_locks", locks.__file__)
        with monkeypatch.context() as patch:
            patch.setitem(sys.modules, "msvcrt", SimpleNamespace(locking=locking, LK_NBLCK=2))
            patch.setattr(sys, "platform", "win32")
            spec.loader.exec_module(windows := importlib.util.module_from_spec(spec))
        monkeypatch.setattr(Path, "unlink", unlink)
        with windows.locked(tmp_path / "lock"), pytest.raises(InputError):
            windows.locked(tmp_path / "lock", InputError()).__enter__()
        assert opened and not (tmp_path / "lock").exists()

    def test_a_gpu_that_the_build_has_no_kernels_for(self, monkeypatch):
        def ones(size, device):
            if "cuda" in str(device):
                raise RuntimeError("CUDA error: no kernel image is available for execution")
            return torch.zeros(size)

        monkeypatch.setattr(torch, "ones", ones)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch.mps, "is_available", lambda: False)
        assert choose_device(None).type == "cpu"
        with pytest.raises(InputError, match=r"no kernel image.*use cpu$"):
            choose_device("cuda")
