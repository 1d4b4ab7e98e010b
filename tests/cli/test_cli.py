import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from minibert import BertForSequenceClassification, BertTokenizer, Embedder
from minibert.base.terminal import json_line
from minibert.cli import main, rows

COMMANDS = """tokenize fill-mask next-sentence embed similarity classify ner answer
explain plot attention finetune evaluate distill vocabulary pretrain parity download"""
MINIBERT = [sys.executable, "-m", "minibert"]


@pytest.fixture
def run(cli, checkpoints):
    """Run a command on the tiny checkpoint that suits it, and parse its JSON."""

    def run(command, *argv):
        out = cli(
            command, "--model", checkpoints.get(command, checkpoints["bert"]), *argv, "--json"
        )
        return [json.loads(line) for line in out.splitlines()]

    return run


@pytest.fixture
def file(tmp_path):
    def write(content, name="my données.txt"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


def test_paris(cli):
    assert cli("fill-mask", "The capital of France is [MASK].").split()[:2] == ["paris", "0.4168"]


def test_tokenize_shows_a_table(cli):
    lines = [line.split() for line in cli("tokenize", "I feeel", "Fine").splitlines()]
    assert lines[0] == ["piece", "id", "segment", "offsets", "text"]
    assert lines[4] == ["##el", "2884", "0", "5:7", "el"]
    assert lines[6] == ["fine", "2986", "1", "0:4", "Fine"]


@pytest.mark.parametrize("command", COMMANDS.split())
def test_help_has_an_example(cli, command):
    assert f"example:\n  minibert {command} " in cli(command, "--help")


@pytest.mark.parametrize("argv", [["--help"], ["tokenize", "hi"], ["fill-mask", "no mask"]])
def test_torch_is_not_imported(argv):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", *MINIBERT[1:], *argv], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "minibert" in imported
    assert "torch" not in imported


@pytest.mark.parametrize(
    "command", ["fill-mask", "next-sentence", "embed", "classify", "ner", "answer"]
)
def test_output_row_n_belongs_to_input_row_n(run, cli, checkpoints, file, command, monkeypatch):
    monkeypatch.setattr(rows, "BLOCK_ROWS", 2)
    lines = ["[MASK] cat\tsat", "", "", " ", "a\u2028[MASK]\x0c\t" + "dog " * 99, "hi [MASK]\tyou"]
    path = file("\ufeff" + "\r\n".join(lines))
    records = run(command, "--input", path)
    inputs = (
        [line.split("\t")[0] for line in lines] if command in ("next-sentence", "answer") else lines
    )
    assert [next(iter(record.values())) for record in records] == inputs
    readable = cli(
        command, "--model", checkpoints.get(command, checkpoints["bert"]), "--input", path
    )
    assert len(readable.splitlines()) == len(lines)


@pytest.mark.parametrize(
    ("name", "content", "options", "lines"),
    [
        ("a.CSV", 'id;Text \n1;"good; film"\n\n2;bad\n', [], [2, 4]),
        ("a.jsonl", '{"text": "good; film"}\n{"text": "bad"}', [], [1, 2]),
        ("a.json", '{"text": "good; film"}\n{"text": "bad"}', [], [1, 2]),
        ("a.json", '[\n{"text": "good; film"},\n{"text": "bad"}]', [], [2, 3]),
        ("a.tsv", "1\tgood; film\n2\tbad", ["--column", "2"], [1, 2]),
        ("a.txt", "x\ty\ngood; film\t1\nbad\t2", ["--column", "X"], [2, 3]),
        ("a.txt", "good; film\nbad".encode("utf-16"), ["--encoding", "utf-16"], [1, 2]),
    ],
)
def test_tables_give_what_arguments_give(run, file, name, content, options, lines):
    records = run("classify", "--input", file(content, name), *options)
    assert [record.pop("line") for record in records] == lines
    assert records == run("classify", "good; film", "bad")


def test_pairs_from_a_table(run, file):
    path = file("premise,hypothesis\ncat,dog\n", "a.csv")
    (found,), (paired,) = run("classify", "--input", path), run("classify", "cat", "--pair", "dog")
    assert found["scores"] == paired["scores"] != run("classify", "cat")[0]["scores"]


@pytest.fixture
def piped(monkeypatch):
    def piped(content):
        reader, writer = os.pipe()
        os.write(writer, content.encode())
        os.close(writer)
        monkeypatch.setattr(sys, "stdin", open(reader))  # noqa: SIM115

    return piped


@pytest.mark.parametrize(
    ("content", "options", "texts"),
    [
        ("id,feedback\n1,good\n", ["--column", "feedback"], ["good"]),
        ('{"text": "good"}\n', [], ["good"]),
        ("text\ngood\n", ["--no-header"], ["text", "good"]),
        ("The style, content, and the tone\n", [], ["The style, content, and the tone"]),
        ("{a} [b]\n", [], ["{a} [b]"]),
    ],
)
def test_what_a_pipe_holds(run, piped, content, options, texts):
    piped(content)
    assert [record["text"] for record in run("classify", *options)] == texts


@pytest.mark.parametrize("header", ["text", "id,feedback", "Review ID;Review text", "text, label"])
def test_a_piped_header_is_not_scored(cli, piped, header):
    piped(f"{header}\nmore\n")
    assert "--column NAME" in cli("classify", "--model", "./missing", fails=True)


@pytest.mark.parametrize(("start", "options"), [("", []), ("n,text\n1,", ["--column", "text"])])
def test_a_slow_pipe_gets_each_answer_before_it_goes_on(checkpoints, start, options):
    command = [*MINIBERT, "classify", "--model", checkpoints["classify"], *options]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process, ThreadPoolExecutor(1) as pool:
        try:
            print(f"{start}great", file=process.stdin, flush=True)
            assert pool.submit(process.stdout.readline).result(timeout=120).endswith("great\n")
        finally:
            process.stdin.close()
        assert process.wait() == 0


@pytest.mark.parametrize(
    ("command", "bad_row"),
    [("classify", b"caf\xe9"), ("answer", b"who " * 70 + b"\tgo"), ("answer", b"no tab")],
)
def test_the_results_before_a_bad_row_are_printed(capsys, checkpoints, file, command, bad_row):
    path = file(b"who\tanna\n" * 3000 + bad_row + b"\nwho\tbob\n")
    assert main([command, "--model", str(checkpoints[command]), "--input", str(path)]) == 1
    out, err = capsys.readouterr()
    assert out.count("\n") == 3000 and "line 3001" in err


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_a_weight_that_is_not_finite_is_an_error(cli, checkpoints, tmp_path, precision):
    model = BertForSequenceClassification.from_pretrained(checkpoints["classify"])
    model.bert.encoder.layer[0].output.dense.weight.data[3, 3] = float("nan")
    model.save_pretrained(shutil.copytree(checkpoints["classify"], tmp_path / "broken"))
    options = "--model", tmp_path / "broken", "--precision", precision, "--json"
    assert "not finite" in cli("classify", "hi", *options, fails=True)
    assert json_line({"gap": [float("nan"), float("inf")]}) == '{"gap": [null, null]}'


def test_embed_writes_a_matrix(run, file, checkpoints, tmp_path):
    texts = ["hi", "", "a cat"] * 40
    run("embed", "--input", file("\n".join(texts)), "--output", tmp_path / "v.npy")
    expected = Embedder.from_pretrained(checkpoints["bert"])(texts).numpy()
    np.testing.assert_allclose(np.load(tmp_path / "v.npy"), expected, atol=1e-5)


def test_a_failed_write_leaves_the_earlier_output(cli, file, checkpoints, monkeypatch):
    monkeypatch.setattr(rows, "BLOCK_ROWS", 10)
    earlier, source = file("earlier", "v.npy"), file(b"a cat sat on a mat\n" * 500 + b"\xff")
    cli("embed", "--model", checkpoints["bert"], "--input", source, "--output", earlier, fails=True)
    assert earlier.read_text() == "earlier"
    assert set(earlier.parent.iterdir()) == {earlier, source}


def test_ranking(run, file, checkpoints):
    path = file("bob\n\nthe cat sat\nlondon\n")
    best, _ = run("similarity", "the cat sat", "--input", path, "--top-k", 2)
    assert best == {"line": 3, "text": "the cat sat", "score": pytest.approx(1)}
    rerank = ("classify", "--model", checkpoints["rerank"], "--query", "cat", "--input", path)
    scores = [each["score"] for each in run(*rerank) if each["text"]]
    assert [each["score"] for each in run(*rerank, "--top-k", 9)] == sorted(scores, reverse=True)


def test_a_text_file_is_one_context_for_a_question(run, file):
    path, context = file("anna lives\r\nin paris"), "anna lives\nin paris"
    (found,) = run("answer", "who", "--input", path, "--must-answer")
    assert found["answer"]["text"] == context[found["answer"]["start"] : found["answer"]["end"]]
    (shown,) = run("answer", "who", "--input", path, "--show-windows")
    assert [window["context"] for window in shown["windows"]] == [context]


@pytest.mark.parametrize("command", ["tokenize", "classify", "ner", "explain"])
def test_control_characters_do_not_reach_the_terminal(cli, checkpoints, command):
    argv = (
        command,
        "--model",
        checkpoints.get(command, checkpoints["bert"]),
        "a\x1b[2Jb\x9bc\u202ed\udcff",
    )
    printed = cli(*argv) + (cli(*argv, "--json") if command != "explain" else "")
    assert not set(printed) & set("\x1b\x9b\u202e\udcff")


def test_a_tokenizer_with_no_segment_ids_shows_what_the_model_gets(cli, checkpoints, tmp_path):
    folder = shutil.copytree(checkpoints["bert"], tmp_path / "model")
    names = ["input_ids", "attention_mask"]
    BertTokenizer.from_pretrained(folder, model_input_names=names).save_pretrained(folder)
    lines = cli("tokenize", "--model", folder, "cat", "Dog").splitlines()
    assert lines[4].split()[2:] == ["0", "0:3", "Dog"]
    assert "dog" in cli("explain", "--model", folder, "cat", "Dog")


def test_download_makes_a_folder_that_works(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = "google/bert_uncased_L-2_H-128_A-2"
    folder = cli("download", name).strip()
    assert sorted(os.listdir(tmp_path / "weights" / name)) == [
        "config.json",
        "model.safetensors",
        "vocab.txt",
    ]
    assert cli("fill-mask", "--model", folder, "a [MASK]") == cli(
        "fill-mask", "--model", name, "a [MASK]"
    )
    assert "--overwrite" in cli("download", name, fails=True)


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["fill-mask", "no mask"], "no [MASK]"),
        (["fill-mask", "--input", "{text}"], "line 1: there is no [MASK]"),
        (["fill-mask", "[MASK]", "--top-k", "0"], "above 0"),
        (["fill-mask", "[MASK]", "--device", "cuda:77"], "no device cuda:77"),
        (["fill-mask", "[MASK]", "--precision", "float16", "--device", "cpu"], "needs a GPU"),
        (["fill-mask", "[MASK]"], "is not a folder"),
        (["classify", "hi", "--model", "{bert}"], "no BertForSequenceClassification head"),
        (["classify", "--input", "missing.txt"], "no file missing.txt"),
        (["classify", "--input", "{latin}"], "--encoding"),
        (["classify", "--input", "{text}", "--encoding", "klingon"], "not an encoding"),
        (["classify", "--input", "{text}", "hi"], "only one"),
        (["next-sentence", "--input", "{text}"], "one tab"),
        (["next-sentence", "alone"], "only one text"),
        (["embed", "hi", "--output", "{text}/v.npy"], "cannot write"),
        (["plot", "hi", "--output", "plot.gif"], ".png or .svg"),
        (["finetune", "--train", "{text}", "--output", "{bert}"], "already holds a model"),
        (["tokenize", "hi", "--model", "not a name"], "check its spelling"),
        (["tokenize", "hi", "--model", "google-bert/bert-base-uncasd"], "check its spelling"),
    ],
)
def test_a_mistake_is_one_line(cli, file, checkpoints, argv, message):
    """The model is one that can't load, so these errors are shown to come before it would."""
    paths = {
        "text": file("hi"),
        "latin": file(b"caf\xe9", "latin.txt"),
        "bert": checkpoints["bert"],
    }
    assert message in cli(
        argv[0], "--model", "./missing", *(each.format(**paths) for each in argv[1:]), fails=True
    )


@pytest.mark.parametrize(
    ("module", "argv"),
    [("matplotlib", ["plot", "a b", "--output", "a.png"]), ("transformers", ["parity"])],
)
def test_a_missing_extra(cli, monkeypatch, module, argv):
    monkeypatch.setitem(sys.modules, module, None)
    assert f"pip install '.[{argv[0]}]'" in cli(*argv, fails=True)


def test_offline_with_nothing_cached(tmp_path):
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    result = subprocess.run(
        [*MINIBERT, "tokenize", "hi"], env=offline, capture_output=True, text=True
    )
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "is not cached" in result.stderr


@pytest.mark.parametrize(
    ("stop", "status"),
    [(lambda p: p.stdout.close(), 141), (lambda p: p.send_signal(signal.SIGINT), 130)],
)
def test_a_closed_pipe_and_ctrl_c_end_quietly(file, checkpoints, stop, status):
    # A background job ignores SIGINT, and its children would too.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with file("a cat\n" * 100_000).open() as lines:
        command = [*MINIBERT, "tokenize", "--model", checkpoints["bert"]]
        process = subprocess.Popen(
            command, stdin=lines, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )
    process.stdout.readline()
    stop(process)
    assert process.communicate(timeout=60)[1] == b""
    assert process.returncode == status
