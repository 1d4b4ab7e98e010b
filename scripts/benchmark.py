"""Time minibert against each installed peer, and print the tables of docs/benchmark.md.

    python scripts/benchmark.py DATA [--suites model tasks ...]

DATA holds sst2/train.tsv, sst2/dev.tsv, stsb/train.csv, stsb/dev.csv, xquad/xquad.en.json,
wnut17/test.conll and udhr/*.txt.
With no DATA it checks every path on the device, and then times random weights on random ids.
That needs no network and no peer.
"""

import argparse
import os
import platform
from importlib import metadata
from pathlib import Path

from bench import (
    accuracy,
    distilled,
    family,
    memory,
    models,
    processes,
    tasks,
    tokenizing,
    training,
)
from bench.race import Settings
from bench.texts import Texts

SUITES = {
    "model": models.bert_base,
    "minilm": models.minilm,
    "distilled": distilled.suite,
    "accuracy": accuracy.suite,
    "tasks": tasks.suite,
    "tokenizer": tokenizing.suite,
    "commands": processes.suite,
    "training": training.suite,
    "memory": memory.suite,
    "family": family.models,
    "family-tokenizers": family.tokenizers,
}
LIBRARIES = {
    "torch",
    "transformers",
    "tokenizers",
    "sentence-transformers",
    "onnxruntime",
    "openvino",
    "nncf",
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--suites", nargs="+", choices=SUITES, help="on DATA; all by default")
    parser.add_argument("--only", default="", help="a regular expression for the contestants")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--device", default="cpu", help="for the suites of the model call")
    parser.add_argument("--student", help="a folder, to save the distilled suite 15 minutes")
    args = parser.parse_args()
    if args.suites and not args.data:
        parser.error("--suites needs DATA")

    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS"):
        os.environ[name] = str(args.threads)
    os.environ.update(TRANSFORMERS_VERBOSITY="error", HF_HUB_DISABLE_PROGRESS_BARS="1")
    os.environ["NNCF_CI"] = "1"  # or NNCF sends usage data
    versions = sorted(
        f"{d.name} {d.version}" for d in metadata.distributions() if d.name in LIBRARIES
    )
    print(f"{platform.machine()}, {args.threads} threads; {', '.join(versions)}")
    settings = Settings(args.rounds, args.threads, args.device, args.only, args.student)
    if not args.data:
        from bench import checks  # not above, or every worker would import torch

        passed = checks.suite(args.device)
        models.random_suite(settings)
        training.random_suite(settings)
        raise SystemExit(0 if passed else "a check FAILED; see the first table")
    texts = Texts(args.data)
    for name in args.suites or SUITES:
        SUITES[name](texts, settings)


if __name__ == "__main__":
    main()
