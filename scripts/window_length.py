"""How the length of a window changes what an entity tagger finds.

python scripts/window_length.py xquad.en.json [--model NAME]
"""

import argparse
import re

from minibert import EntityTagger
from minibert.data.lines import Source
from minibert.data.metrics import f1
from minibert.data.squad import read_squad

FILLER = "the weather was mild and nothing much happened on that day . ".split()  # noqa: SIM905
NAMES = {"Angela Merkel", "Barack Obama"}


def spans(tagger, parts):
    """The entities in (document number, offset, text) parts, at their places in the documents."""
    found = tagger([text for *_, text in parts])
    return [
        (n, e.label, at + e.start, at + e.end)
        for (n, at, _), each in zip(parts, found, strict=True)
        for e in each
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("squad_file", help="the source of running text")
    parser.add_argument("--model")
    args = parser.parse_args()
    tagger = EntityTagger.from_pretrained(args.model)
    paragraphs = list(dict.fromkeys(each.context for each in read_squad(Source(args.squad_file))))
    documents = [(n, 0, " ".join(paragraphs[20 * n : 20 * n + 10])) for n in range(6)]
    sentence = re.compile(r".+?(?:(?<=[a-z]{3}\.) (?=[A-Z])|$)", re.DOTALL)
    by_sentence = spans(
        tagger, [(n, m.start(), m[0]) for n, _, text in documents for m in sentence.finditer(text)]
    )
    probes = [
        " ".join([*(FILLER * 50)[:before], ". Angela Merkel met Barack Obama.", *FILLER * 3])
        for before in range(0, 500, 25)
    ]

    print(
        f"window, F1 against the {len(by_sentence)} entities found by sentence, names found of 40"
    )
    for tagger.max_length in (64, 128, 192, 256, 384, 512):
        names = sum(len(NAMES & {entity.text for entity in each}) for each in tagger(probes))
        print(tagger.max_length, f"{f1(spans(tagger, documents), by_sentence):.3f}", names)


if __name__ == "__main__":
    main()
