"""Score a tagger on a CoNLL file, as raw text and as the corpus's words.

python scripts/entity_f1.py eng.testb [--model NAME]

The raw text is the words with spaces between them. Labels are compared by their first three
letters, so that person is PER.
"""

import argparse
from itertools import accumulate
from unittest.mock import patch

from minibert import EntityTagger
from minibert.data.conll import read_conll
from minibert.data.lines import Source
from minibert.data.metrics import f1
from minibert.data.tags import tag_spans


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--model")
    args = parser.parse_args()
    tagger, rows = EntityTagger.from_pretrained(args.model), read_conll(Source(args.file))
    texts = [" ".join(row.words) for row in rows]

    def report(name, results, in_characters):
        found, right = [], []
        for number, (row, entities) in enumerate(zip(rows, results, strict=True)):
            starts = list(accumulate((len(word) + 1 for word in row.words), initial=0))
            for label, first, stop in tag_spans(row.tags):
                place = (starts[first], starts[stop] - 1) if in_characters else (first, stop)
                right.append((number, label[:3].upper(), *place))
            found += [(number, e.label[:3].upper(), e.start, e.end) for e in entities]
        print(f"{f1(found, right):.1%}  {name}", flush=True)

    with patch("minibert.tasks.entities.spans_in_text", lambda tags, *_: tag_spans(tags)):
        report("raw text, with each tag as the model gave it", tagger(texts), True)
    report("raw text", tagger(texts), True)
    report("words", tagger([row.words for row in rows], is_split_into_words=True), False)


if __name__ == "__main__":
    main()
