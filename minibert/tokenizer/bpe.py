"""Byte-level BPE: spell a word in bytes, then merge neighbours in the order that was learnt.

All 256 bytes are in the vocabulary, so no text is unknown. A word keeps the space before it.

    " lowest"  ->  Ġ l o w e s t  ->  Ġl ow est  ->  Ġlow est
"""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from heapq import heapify, heappop, heappush
from itertools import pairwise

from minibert.tokenizer.caches import CharacterTable
from minibert.tokenizer.vocabulary import is_space

# The vocabulary writes each byte as a visible character. So a space is Ġ, and a line feed Ċ.
_VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_HIDDEN = [byte for byte in range(256) if byte not in _VISIBLE]
SYMBOL_OF = {x: chr(x) for x in _VISIBLE} | {x: chr(256 + i) for i, x in enumerate(_HIDDEN)}
BYTE_OF = {symbol: byte for byte, symbol in SYMBOL_OF.items()}

# A word is an English ending, or a run of letters, of digits, of other signs, or of spaces.
WORD = re.compile(
    r"'(?:[stmd]|re|ve|ll)| ?[a-zA-Z]+| ?\d+| ?[^\sa-zA-Z\d]+|\s+(?!\S)|\s+", re.ASCII
)


def _stand_in(char: str) -> str:
    """An ASCII character of the same kind, since `re` has no class for Unicode's letters."""
    kind = unicodedata.category(char)[0]
    return (
        char if char.isascii() else "\t" if is_space(char) else {"L": "x", "N": "0"}.get(kind, "!")
    )


def _spell(char: str) -> str:
    return "".join(SYMBOL_OF[byte] for byte in char.encode(errors="replace"))


_STAND_INS, _SPELLINGS = CharacterTable(_stand_in), CharacterTable(_spell)


def bpe(symbols: Sequence[str], ranks: Mapping[tuple[str, str], int]) -> list[str]:
    """Merge the pair of neighbours with the lowest rank, again and again.

    >>> bpe("lowest", {("e", "s"): 0, ("es", "t"): 1, ("l", "o"): 2, ("lo", "w"): 3})
    ['low', 'est']

    The pairs wait in a heap, so that a long word is not searched again after every merge.
    """
    end = len(symbols)
    pieces = [*symbols, ""]  # a merged piece stands at its first symbol, and leaves "" at the rest
    before, after = [end, *range(end)], [*range(1, end + 1), end]  # the neighbours of each piece
    heap = [(ranks[pair], left) for left, pair in enumerate(pairwise(symbols)) if pair in ranks]
    heapify(heap)
    while heap:
        rank, left = heappop(heap)
        right = after[left]
        # A pair is out of date if either piece has been merged with another since.
        if right < end and rank == ranks.get((pieces[left], pieces[right])):
            pieces[left], pieces[right] = pieces[left] + pieces[right], ""
            after[left], before[after[right]] = after[right], left
            for at in (before[left], left):  # the merged piece is in two new pairs
                if (pair := (pieces[at], pieces[after[at]])) in ranks:
                    heappush(heap, (ranks[pair], at))
    return list(filter(None, pieces))


class ByteLevelBPE:
    method = "BPE: merge neighbouring bytes, in the order that was learnt"

    def __init__(self, merges: Sequence[tuple[str, str]], add_prefix_space: bool) -> None:
        self.ranks = {pair: rank for rank, pair in enumerate(merges)}
        self.add_prefix_space = add_prefix_space

    def words(self, text: str) -> list[str]:
        """Each word, in symbols."""
        text = self._prefix(text) + text
        words, start = [], 0
        for match in WORD.findall(text.translate(_STAND_INS)):
            words.append(text[start : start + len(match)].translate(_SPELLINGS))
            start += len(match)
        return words

    def origins(self, text: str) -> list[int]:
        """For each symbol of the words, the index of its character in `text`."""
        places = [at for at, char in enumerate(text) for _ in _SPELLINGS[ord(char)]]
        return [0] * len(self._prefix(text)) + places

    def _prefix(self, text: str) -> str:
        return " " if self.add_prefix_space and not text.startswith(" ") else ""

    def split(self, word: str) -> list[str]:
        return bpe(word, self.ranks)

    def join(self, pieces: Sequence[str]) -> str:
        """An added token may hold characters that stand for no byte."""
        spelt = (
            bytes(map(BYTE_OF.__getitem__, x)) if set(x) <= BYTE_OF.keys() else x.encode()
            for x in pieces
        )
        return b"".join(spelt).decode(errors="replace")
