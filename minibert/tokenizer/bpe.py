"""Byte-level BPE: spell a word in bytes, then merge neighbours in the order that was learnt.

All 256 bytes are in the vocabulary, so no text is unknown. A word keeps the space before it.

    " lowest"  ->  Ġ l o w e s t  ->  Ġl ow est  ->  Ġlow est
"""

import heapq
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence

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


_STAND_INS = CharacterTable(_stand_in)


def bpe(symbols: Sequence[str], ranks: Mapping[tuple[str, str], int]) -> list[str]:
    """Merge the pair of neighbours with the lowest rank, again and again.

    >>> bpe("lowest", {("e", "s"): 0, ("es", "t"): 1, ("l", "o"): 2, ("lo", "w"): 3})
    ['low', 'est']

    The pairs wait in a heap, so that a long word is not searched again after every merge.
    """
    pieces = list(symbols)  # a merged piece stands at its first symbol, and leaves "" at the rest
    before, after = list(range(-1, len(pieces))), list(range(1, len(pieces) + 1))
    heap: list[tuple[int, int]] = []

    def rank_at(left: int) -> int | None:
        is_pair = left >= 0 and after[left] < len(pieces)
        return ranks.get((pieces[left], pieces[after[left]])) if is_pair else None

    def offer(left: int) -> None:
        if (rank := rank_at(left)) is not None:
            heapq.heappush(heap, (rank, left))

    for left in range(len(pieces)):
        offer(left)
    while heap:
        rank, left = heapq.heappop(heap)
        if rank == rank_at(left):  # neither piece has been merged with another since
            right = after[left]
            pieces[left], pieces[right] = pieces[left] + pieces[right], ""
            after[left], before[after[right]] = after[right], left
            offer(before[left])
            offer(left)
    return list(filter(None, pieces))


class ByteLevelBPE:
    method = "BPE: merge neighbouring bytes, in the order that was learnt"

    def __init__(self, merges: Sequence[tuple[str, str]], add_prefix_space: bool) -> None:
        self.ranks = {pair: rank for rank, pair in enumerate(merges)}
        self.add_prefix_space = add_prefix_space

    def words(self, text: str) -> Iterator[tuple[str, list[int]]]:
        """Each word in symbols, and for each symbol the index of its character in `text`."""
        places = list(range(len(text)))
        if self.add_prefix_space and not text.startswith(" "):
            text, places = " " + text, [0, *places]
        for match in WORD.finditer(text.translate(_STAND_INS)):
            spelt = [(text[at].encode(errors="replace"), places[at]) for at in range(*match.span())]
            word = "".join(SYMBOL_OF[byte] for char, _ in spelt for byte in char)
            yield word, [place for char, place in spelt for _ in char]

    def split(self, word: str) -> list[str]:
        return bpe(word, self.ranks)

    def join(self, pieces: Sequence[str]) -> str:
        """An added token may hold characters that stand for no byte."""
        spelt = (
            bytes(map(BYTE_OF.__getitem__, x)) if set(x) <= BYTE_OF.keys() else x.encode()
            for x in pieces
        )
        return b"".join(spelt).decode(errors="replace")
