"""learn_vocabulary(): from a corpus to a tokenizer. tokenizer/learning.py has the algorithm."""

from collections import Counter
from numbers import Integral

from minibert.base.settings import check_range
from minibert.data.memory import Data, text_sources
from minibert.data.texts import plain_lines
from minibert.errors import FileFormatError
from minibert.tokenizer import BertTokenizer
from minibert.tokenizer.learning import SPECIAL_TOKENS, learn_pieces
from minibert.tokenizer.normalizer import Normalizer

LARGEST_VOCABULARY = 10_000_000


def learn_vocabulary(
    texts: Data, size: int = 30_000, *, lowercase: bool = True, encoding: str = "utf-8"
) -> BertTokenizer:
    """A tokenizer of at most `size` pieces, from texts, a file or several files.

    With `lowercase` it strips accents too, as bert-base-uncased does.
    """
    check_range("size", size, Integral, len(SPECIAL_TOKENS) + 1, LARGEST_VOCABULARY)
    normalizer, counts = Normalizer(lowercase, None, True), Counter[str]()
    for source in text_sources(texts, "train", encoding):
        has_text = False
        for line in plain_lines(source):
            counts.update(words := normalizer.words(line))
            has_text |= bool(words)
        if not has_text:
            raise FileFormatError(f"there is no text in {source}; add some")
    return BertTokenizer(learn_pieces(counts, size), do_lower_case=lowercase)
