"""Plain text, tokenized onto disk in chunks, so that memory does not grow with the corpus."""

import hashlib
import tempfile
from array import array
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from minibert.base.files import PathLike
from minibert.data.lines import Source
from minibert.data.texts import plain_lines
from minibert.errors import FileFormatError
from minibert.tokenizer import Tokenizer


class Chunk(NamedTuple):
    """Consecutive tokens of one document."""

    document: int
    ids: list[int]
    breaks: list[int]  # the places in it where a line starts


class Corpus:
    """An empty line, or the end of a file, ends a document."""

    def __init__(
        self, sources: Sequence[Source], tokenizer: Tokenizer, size: int, scratch: PathLike
    ) -> None:
        # A record is 32-bit numbers: the document, the length, then `size` ids. The first id
        # of each line is stored as its complement, ~id. The file vanishes with the process.
        self.file = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115
        self.record_bytes = 4 * (2 + size)
        self.counts = np.zeros(len(tokenizer), dtype=np.int64)  # of each id
        digest = hashlib.sha256()
        for document, marked in _chunks(sources, tokenizer, size):
            record = (
                array("i", [document, len(marked), *marked])
                .tobytes()
                .ljust(self.record_bytes, b"\0")
            )
            self.file.write(record)
            digest.update(record)
            np.add.at(self.counts, [max(i, ~i) for i in marked], 1)
        self.fingerprint = digest.hexdigest()
        self.length = self.file.tell() // self.record_bytes
        if self.length < 2:
            self.close()
            raise FileFormatError(
                f"{', '.join(map(str, sources))}: too little text to pair; add more"
            )

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> Chunk:
        self.file.seek(index * self.record_bytes)
        document, length, *marked = array("i", self.file.read(self.record_bytes))
        marked = marked[:length]
        return Chunk(
            document,
            [max(i, ~i) for i in marked],
            [at for at in range(1, length) if marked[at] < 0],
        )

    def close(self) -> None:
        self.file.close()


def _chunks(
    sources: Sequence[Source], tokenizer: Tokenizer, size: int
) -> Iterator[tuple[int, list[int]]]:
    splitter = tokenizer.splitter(split_special_tokens=True)  # a "[MASK]" in the corpus is text
    document = 0
    pending: list[int] = []
    for source in sources:
        for line in chain(plain_lines(source), [""]):
            if ids := splitter.ids(line if line.strip() else ""):
                pending += [~ids[0], *ids[1:]]
                full = len(pending) - len(pending) % size
                yield from ((document, pending[at : at + size]) for at in range(0, full, size))
                pending = pending[full:]
            else:
                if pending:
                    yield document, pending
                document, pending = document + 1, []
