"""What the tests of training share."""

import os
import random
import subprocess
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file
from support import TINY, gap, tiny_tokenizer

import minibert
from minibert import BertConfig
from minibert.training.distributed import ProcessGroup

QUICK = {"learning_rate": 5e-3, "epochs": 8, "batch_size": 16, "device": "cpu"}
FILLER = ["the", "a", "of", "is", "in", "and", "to", "it", "was", "on"]
CPU = ProcessGroup(torch.device("cpu"))


def sentence(rng, *words, length=5):
    chosen = rng.choices(FILLER, k=length)
    for word in words:
        chosen.insert(rng.randrange(len(chosen) + 1), word)
    return " ".join(chosen)


def write(path, make_row, header="", count=160):
    rng = random.Random(0)
    path.write_text(header + "".join(make_row(rng, number) + "\n" for number in range(count)))
    return path


def new_checkpoint(folder, **settings):
    torch.manual_seed(0)
    minibert.BertModel(BertConfig(**TINY | settings, initializer_range=0.1)).save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    return folder


def weights_gap(a, b):
    a, b = (load_file(folder / "model.safetensors") for folder in (a, b))
    return max(gap(a[name], b[name]) for name in a)


def run_in_two_processes(script, *arguments):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    local = ["--standalone", "--local-addr=127.0.0.1"]
    with_support = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
    subprocess.run(
        [*torchrun, *local, script, *arguments], check=True, timeout=300, env=with_support
    )
