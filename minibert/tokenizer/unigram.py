"""Unigram: every piece has a probability, and a word is split in its likeliest way.

A word starts with ▁, which stands for the space before it.

    "lowest"  ->  ▁low est  (log p = -17),  not  ▁lo west  (-19)
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from minibert.tokenizer.vocabulary import SPACES

MARK = "▁"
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
        for end in range(start + 1, min(start + longest, len(word)) + 1):
            score = scores.get(word[start:end], unknown if end == start + 1 else None)
            if score is not None and best[start] + score > best[end]:
                best[end], last[end] = best[start] + score, start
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

    def words(self, text: str) -> Iterator[tuple[str, list[int]]]:
        """Each word, and for each of its characters the index in `text`."""
        for match in self.part.finditer(text):
            part, places = match[0].replace(" ", MARK), list(range(*match.span()))
            if self.add_prefix_space and not part.startswith(MARK):
                part, places = MARK + part, [places[0], *places]
            for word in re.finditer(f"{MARK}[^{MARK}]*|[^{MARK}]+", part):
                yield word[0], places[word.start() : word.end()]

    def split(self, word: str) -> list[str]:
        """Unknown characters that stand together become one unknown piece."""
        pieces = unigram(word, self.scores, self.longest, self.unknown)
        runs = groupby(pieces, self.scores.__contains__)
        return [piece for is_known, run in runs for piece in (run if is_known else ["".join(run)])]

    def join(self, pieces: Sequence[str]) -> str:
        first = "".join(pieces[:1]).replace(MARK, "" if self.add_prefix_space else " ")
        return first + "".join(pieces[1:]).replace(MARK, " ")
