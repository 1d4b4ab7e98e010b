"""The Hub's answers, and caches that others filled, against a small Hub on this machine."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlparse

import huggingface_hub
import pytest
from huggingface_hub import constants, hf_api
from support import add_cls_pooling, gap, save_tiny, tiny_model, tiny_tokenizer

from minibert import BertModel, BertTokenizer, CheckpointError, Classifier, Embedder

COMMIT, NAME = "c" * 40, "tests/tiny"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path, hub = unquote(urlparse(self.path).path), self.server
        files = {x.relative_to(hub.folder).as_posix(): x for x in hub.folder.rglob("*.*")}
        if hub.is_down:
            self.answer(503, b"")
        elif "/tree/" in path:
            entries = [
                {"type": "file", "path": name, "size": file.stat().st_size, "oid": self.oid(file)}
                for name, file in files.items()
            ]
            self.answer(200, json.dumps(entries).encode())
        elif path.startswith("/api/"):
            siblings = [{"rfilename": name} for name in files]
            self.answer(200, json.dumps({"id": NAME, "sha": COMMIT, "siblings": siblings}).encode())
        elif hub.is_gated:
            self.answer(403, b"", {"X-Error-Code": "GatedRepo"})
        elif file := files.get(path.split("/", 5)[5]):
            self.answer(200, file.read_bytes(), {"ETag": f'"{self.oid(file)}"'})
        else:
            self.answer(404, b"", {"X-Error-Code": "EntryNotFound"})

    do_HEAD = do_GET

    def oid(self, file):
        return hashlib.sha1(file.read_bytes()).hexdigest()

    def answer(self, status, body, headers=()):
        self.send_response(status)
        for each in {"Content-Length": len(body), "X-Repo-Commit": COMMIT, **dict(headers)}.items():
            self.send_header(*each)
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    def log_message(self, *args):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.folder, server.is_down, server.is_gated = save_tiny(tmp_path / "hub"), False, False
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    template = address + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(hf_api.api, "endpoint", address)
    monkeypatch.setattr("time.sleep", lambda seconds: None)  # between its tries
    yield server
    server.shutdown()
    server.server_close()


def cache_as_transformers_does():
    names = "config.json model.safetensors tokenizer.json tokenizer_config.json vocab.txt"
    for name in names.split():
        huggingface_hub.hf_hub_download(NAME, name)


def assert_pools_cls(embedder):
    expected = tiny_model()(**tiny_tokenizer()("a cat", return_tensors="pt"))[0][0, 0]
    assert gap(embedder("a cat"), expected) < 1e-6


@pytest.mark.parametrize("offline", [{}, {"local_files_only": True}])
def test_a_partial_cache_never_gives_mean_pooling(hub, offline):
    add_cls_pooling(hub.folder)
    cache_as_transformers_does()
    hub.is_down = True
    BertModel.from_pretrained(NAME, **offline), BertTokenizer.from_pretrained(NAME, **offline)
    with pytest.raises(CheckpointError, match="not cached whole"):
        Embedder.from_pretrained(NAME, **offline)
    hub.is_down = False
    assert_pools_cls(Embedder.from_pretrained(NAME))
    hub.is_down = True
    assert_pools_cls(Embedder.from_pretrained(NAME, **offline))


def test_a_cached_vocabulary_gets_its_settings_if_they_can_be_had(hub):
    huggingface_hub.hf_hub_download(NAME, "vocab.txt")
    assert BertTokenizer.from_pretrained(NAME, local_files_only=True).model_max_length == 512
    assert BertTokenizer.from_pretrained(NAME).model_max_length == 64


def test_a_classifier_that_transformers_cached_works_offline_unless_it_may_be_a_reranker(hub):
    save_tiny(hub.folder, "BertForSequenceClassification")
    cache_as_transformers_does()
    assert Classifier.from_pretrained(NAME, local_files_only=True)("hi").label
    shutil.rmtree(constants.HF_HUB_CACHE)
    save_tiny(hub.folder, "BertForSequenceClassification", num_labels=1)
    cache_as_transformers_does()
    with pytest.raises(CheckpointError, match="not cached whole"):
        Classifier.from_pretrained(NAME, local_files_only=True)


def test_a_model_in_a_subfolder(hub, cli, tmp_path):
    shutil.rmtree(hub.folder)
    save_tiny(hub.folder / "0_Transformer")
    add_cls_pooling(hub.folder, "0_Transformer")
    cli("download", NAME, "--output", tmp_path / "copy")
    for name in (NAME, hub.folder, tmp_path / "copy"):
        assert_pools_cls(Embedder.from_pretrained(name))
        assert BertModel.from_pretrained(name, subfolder="0_Transformer").config.hidden_size == 32
    with pytest.raises(CheckpointError, match="subfolder 0_Transformer"):
        BertModel.from_pretrained(hub.folder)


def test_force_download_replaces_a_damaged_copy(hub):
    weights = BertModel.from_pretrained(NAME).loaded_from / "model.safetensors"
    weights.resolve().write_bytes(b"cut off")
    with pytest.raises(CheckpointError, match="damaged"):
        BertModel.from_pretrained(NAME)
    model = BertModel.from_pretrained(NAME, force_download=True)
    assert gap(model.pooler.dense.bias, tiny_model().pooler.dense.bias) == 0


def test_a_gated_model_is_named(hub):
    hub.is_gated = True
    with pytest.raises(CheckpointError, match="gated; accept its terms"):
        BertModel.from_pretrained(NAME)


def test_a_tensorflow_checkpoint_is_named(hub):
    (hub.folder / "model.safetensors").rename(hub.folder / "tf_model.h5")
    for name in (NAME, hub.folder):
        with pytest.raises(CheckpointError, match="TensorFlow checkpoint"):
            BertModel.from_pretrained(name)
