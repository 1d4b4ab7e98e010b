"""Real text. `optimize` was tuned on the start of SST-2 and XQuAD, so it is timed on the ends."""

from pathlib import Path

from minibert.data.conll import read_conll
from minibert.data.labelled import read_labelled
from minibert.data.lines import Source
from minibert.data.squad import read_squad


class Texts:
    def __init__(self, data: Path) -> None:
        self.data = data
        self.sentences = [row.texts[0] for row in read_labelled(Source(data / "sst2/dev.tsv")).rows]
        self.questions = read_squad(Source(data / "xquad/xquad.en.json"))
        self.paragraphs = list(dict.fromkeys(each.context for each in self.questions))
        self.tweets = [
            " ".join(row.words) for row in read_conll(Source(data / "wnut17/test.conll"))
        ]
        files = sorted(data.glob("udhr/*.txt"))
        self.languages = [line for file in files for _, line in Source(file).lines()]

    def megabyte(self) -> list[str]:
        """English with no text twice: STS-B's sentences, XQuAD's paragraphs and its questions."""
        files = (self.data / f"stsb/{part}.csv" for part in ("train", "dev"))
        rows = [row for file in files for row in read_labelled(Source(file)).rows]
        sentences = [text for row in rows for text in row.texts]
        questions = [each.question for each in self.questions]
        return list(dict.fromkeys([*sentences, *self.paragraphs, *questions]))

    def labelled(self, count: int) -> list[tuple[str, int]]:
        rows = read_labelled(Source(self.data / "sst2/train.tsv")).rows[-count:]
        return [(row.texts[0], int(*row.label)) for row in rows]
