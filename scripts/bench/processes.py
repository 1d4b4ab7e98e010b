"""Whole commands, from start to exit, with the checkpoint cached and the network off."""

import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench.race import mebibytes, new_worker, print_table
from minibert.base.defaults import CHECKPOINTS

QUESTION = "The capital of France is [MASK]."
PIPELINE = "import transformers; print(transformers.pipeline({!r}, {!r})({}))"
ENCODE = (
    "import numpy; from sentence_transformers import SentenceTransformer; "
    "numpy.save({!r}, SentenceTransformer({!r}).encode({}))"
)


def measure(arguments):
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL, env=offline)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{arguments} failed; run the tasks suite first, to cache the checkpoints")
    return time.perf_counter() - start, mebibytes(usage)


def suite(texts, settings):
    if not importlib.util.find_spec("sentence_transformers"):
        return
    rows = []
    with tempfile.TemporaryDirectory() as scratch, new_worker() as worker:
        file, vectors = str(Path(scratch, "lines.txt")), str(Path(scratch, "vectors.npy"))
        Path(file).write_text("\n".join(texts.sentences[-256:]), encoding="utf-8")
        lines = f"sorted(open({file!r}).read().splitlines(), key=len)"
        commands = {
            "`fill-mask`, one text": (
                ["fill-mask", QUESTION],
                PIPELINE.format("fill-mask", CHECKPOINTS["FillMask"], repr(QUESTION)),
            ),
            "`classify`, 256 lines": (
                ["classify", "--input", file],
                PIPELINE.format(
                    "text-classification", CHECKPOINTS["Classifier"], f"{lines}, batch_size=16"
                ),
            ),
            "`embed`, 256 lines": (
                ["embed", "--input", file, "--output", vectors],
                ENCODE.format(vectors, CHECKPOINTS["Embedder"], lines),
            ),
        }
        for title, (ours, peer) in commands.items():
            both = [["-c", peer], ["-m", "minibert", *ours]]
            rounds = [list(worker.map(measure, both)) for _ in range(settings.rounds)]
            best = list(map(min, zip(*rounds, strict=True)))
            cells = [f"{seconds:.2f} s, {memory:,.0f} MiB" for seconds, memory in best]
            rows.append([title, *cells, f"{best[0][0] / best[1][0]:.2f}×"])
    print_table("Whole commands", ["", "peer's script", "**minibert**", "speed"], rows)
