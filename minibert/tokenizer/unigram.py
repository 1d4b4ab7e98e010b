"""Unigram: every piece has a probability, and a word is split in its likeliest way.

A word starts with ▁, which stands for the space before it.

    "lowest"  ->  ▁low est  (log p = -17),  not  ▁lo west  (-19)
"""

import math
import re
from collections.abc import Mapping, Sequence
from itertools import groupby

from minibert.tokenizer.vocabulary import SPACES

MARK = "▁"
WORD = re.compile(f"{MARK}[^{MARK}]*|[^{MARK}]+")
UNKNOWN_PENALTY = 10  # an unknown character scores this much less than the rarest piece


def unigram(word: str, scores: Mapping[str, float], longest: int, unknown: float) -> list[str]:
    """The pieces with the highest sum of log-probabilities, found by the Viterbi algorithm.

    >>> unigram("lowest", {"low": -8, "est": -9, "lo": -9, "west": -10}, 4, -99)
    ['low', 'est']

    The best split of `word[:end]` is the best split of a shorter start, and one more piece.
    """
    best = [0.0] + [-math.inf] * len(word)  # the score of each start of the word
    last = [0] * len(best)  # and where its last piece begins
    for start in range(len(word)):
        piece = ""
        for char in word[start : start + longest]:
            piece += char
            if piece in scores or piece == char:  # one character may be unknown
                end, score = start + len(piece), best[start] + scores.get(piece, unknown)
                if score > best[end]:
                    best[end], last[end] = score, start
    pieces, end = [], len(word)
    while end:
        pieces.append(word[last[end] : end])
        end = last[end]
    return pieces[::-1]


class Unigram:
    method = "Unigram: take the likeliest split"

    def __init__(
        self, scores: dict[str, float], add_prefix_space: bool, merge_spaces: bool
    ) -> None:
        self.scores, self.longest = scores, max(map(len, scores))
        self.unknown = min(scores.values()) - UNKNOWN_PENALTY
        self.add_prefix_space = add_prefix_space
        self.part = re.compile(f"[^{SPACES}]+" if merge_spaces else "(?s).+")

    def words(self, text: str) -> list[str]:
        words = []
        for part in self.part.findall(text):
            words += WORD.findall(self._prefix(part) + part.replace(" ", MARK))
        return words

    def origins(self, text: str) -> list[int]:
        """For each character of the words, its index in `text`."""
        places = []
        for part in self.part.finditer(text):
            places += [part.start()] * len(self._prefix(part[0])) + [*range(*part.span())]
        return places

    def _prefix(self, part: str) -> str:
        return MARK if self.add_prefix_space and part[0] not in (" ", MARK) else ""

    def split(self, word: str) -> list[str]:
        """Unknown characters that stand together become one unknown piece."""
        pieces = unigram(word, self.scores, self.longest, self.unknown)
        if all(map(self.scores.__contains__, pieces)):
            return pieces
        runs = groupby(pieces, self.scores.__contains__)
        return [piece for is_known, run in runs for piece in (run if is_known else ["".join(run)])]

    def join(self, pieces: Sequence[str]) -> str:
        first = "".join(pieces[:1]).replace(MARK, "" if self.add_prefix_space else " ")
        return first + "".join(pieces[1:]).replace(MARK, " ")
