"""Learning a WordPiece vocabulary: start from letters, and join the commonest neighbours.

    low ×5    lower ×2    newest ×6    widest ×3

    l ##o ##w    l ##o ##w ##e ##r    n ##e ##w ##e ##s ##t    w ##i ##d ##e ##s ##t

"##e ##s" stands 9 times, so "##es" is the first new piece. Then come "##est", "##ow" and "low".
Google never published BERT's own learner. This one counts as byte-pair encoding does.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise

from minibert.errors import InputError
from minibert.tokenizer.normalizer import is_cjk, is_punctuation
from minibert.tokenizer.wordpiece import CONTINUATION, LONGEST_WORD

SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
MOST_LETTERS = 10_000_000  # in the distinct words that are learnt from; it bounds time and memory

Pair = tuple[str, str]


def learn_pieces(word_counts: Counter[str], size: int) -> list[str]:
    """At most `size` pieces, in the order of their ids."""
    pieces = dict.fromkeys(SPECIAL_TOKENS + alphabet(word_counts))  # a set that keeps its order
    if size < len(pieces):
        raise InputError(
            f"the size is {size:,}, but the text's characters and the special tokens alone take "
            f"{len(pieces):,} pieces; raise it"
        )
    new_pieces = merges(commonest(word_counts))
    while len(pieces) < size and (piece := next(new_pieces, None)):
        pieces[piece] = None
    return list(pieces)


def alphabet(words: Iterable[str]) -> list[str]:
    """Every character, at a word's start and inside one, so that any word can be spelt."""
    chars = sorted({char for word in words for char in word})
    return chars + [CONTINUATION + x for x in chars if not (is_punctuation(x) or is_cjk(x))]


def commonest(word_counts: Counter[str]) -> dict[str, int]:
    chosen, letters = {}, 0
    for word in sorted(sorted(word_counts), key=word_counts.__getitem__, reverse=True):
        if len(word) <= LONGEST_WORD and (letters := letters + len(word)) <= MOST_LETTERS:
            chosen[word] = word_counts[word]
    return chosen


def merges(word_counts: Mapping[str, int]) -> Iterator[str]:
    """Join the commonest pair of neighbours in every word, yield the new piece, and repeat."""
    inner = {char: CONTINUATION + char for char in set("".join(word_counts))}
    words = [[word[0], *map(inner.__getitem__, word[1:])] for word in word_counts]
    weights = list(word_counts.values())
    counts: dict[Pair, int] = defaultdict(int)
    holders: dict[Pair, list[int]] = defaultdict(list)  # the words that hold a pair, or once did
    for number, word in enumerate(words):
        for pair in pairwise(word):
            counts[pair] += weights[number]
            holders[pair].append(number)

    queue = sorted((-count, pair) for pair, count in counts.items())  # ties go by the alphabet
    while queue:
        queued, best = heapq.heappop(queue)
        if -queued != counts[best]:  # its count has changed since it was queued
            if counts[best]:
                heapq.heappush(queue, (-counts[best], best))
            continue
        piece, new_pairs = best[0] + best[1].removeprefix(CONTINUATION), set()
        for number in set(holders.pop(best)):  # only these words are counted again
            old, new = words[number], joined(words[number], best, piece)
            for pair in pairwise(old):
                counts[pair] -= weights[number]
            for pair in pairwise(new):
                counts[pair] += weights[number]
                if piece in pair:
                    holders[pair].append(number)
                    new_pairs.add(pair)
            words[number] = new
        for pair in new_pairs:
            heapq.heappush(queue, (-counts[pair], pair))
        yield piece


def joined(word: list[str], pair: Pair, piece: str) -> list[str]:
    """The word with `piece` wherever it had `pair`."""
    result: list[str] = []
    for part in word:
        if part == pair[1] and result and result[-1] == pair[0]:
            result[-1] = piece
        else:
            result.append(part)
    return result
