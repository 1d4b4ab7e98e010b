"""A student against its teacher in every peer: SST-2's dev set, from token ids to logits."""

import tempfile
from functools import partial

import minibert
from bench.models import exported_peers, torch_contestant
from bench.race import new_worker, race
from minibert.data.labelled import read_labelled
from minibert.data.lines import Source

TEACHER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
AUTO = "AutoModelForSequenceClassification"


def distill(train, output):
    minibert.distill(TEACHER, train, output)


def suite(texts, settings):
    rows = read_labelled(Source(texts.data / "sst2/dev.tsv")).rows
    labels = [int(*row.label) for row in rows]
    encode = minibert.AutoTokenizer.from_pretrained(TEACHER).encode
    calibration_rows = encode([text for text, _ in texts.labelled(128)])
    contestant = partial(torch_contestant, settings=settings, auto=AUTO)

    def score(logits, _):
        return round((logits.reshape(-1, 2).argmax(axis=1) == labels).mean(), 3)

    with (
        tempfile.TemporaryDirectory() as folder,
        exported_peers(TEACHER, calibration_rows, settings, AUTO) as (exact, rounding),
    ):
        if not settings.student:
            with new_worker() as worker:
                worker.submit(distill, texts.data / "sst2/train.tsv", folder).result()
        ours = {"": TEACHER, ", the student": settings.student or folder}
        contestants = [
            contestant("transformers float32, sorted", TEACHER, "float32", "sorted"),
            *exact,
            *rounding,
            *(
                contestant(f"**minibert** {precision}{which}", name, precision, "whole")
                for which, name in ours.items()
                for precision in ("float32", "int8")
            ),
        ]
        workloads = {f"{len(rows)} sentences": encode(texts.sentences)}
        race(
            "A distilled classifier, with its accuracy",
            contestants,
            workloads,
            settings,
            judge=score,
        )
