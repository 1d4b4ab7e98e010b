"""All of the tokenizer's speed: remembering what the rules gave, so that each is asked once."""

import string
from collections.abc import Callable, Sequence

from minibert.tokenizer.vocabulary import Vocabulary
from minibert.tokenizer.wordpiece import wordpiece

CACHE_ENTRIES = 100_000
LONGEST_CACHED = 48  # characters
SIMPLE = string.ascii_letters + string.digits


class CharacterTable(dict[int, str]):
    """A table for `str.translate` that asks `rule` about each character once."""

    def __init__(self, rule: Callable[[str], str]) -> None:
        self.rule = rule

    def __reduce__(self) -> tuple[type, tuple[object]]:
        """Empty, so that a hash of a tokenizer stays the same as it is used."""
        return CharacterTable, (self.rule,)

    def __missing__(self, code: int) -> str:
        if len(self) > 0xFFFF:  # more than any real text uses
            self.clear()
        self[code] = replacement = self.rule(chr(code))
        return replacement


class ChunkCache(dict[str, Sequence[int]]):
    """The ids of each chunk of text between two spaces, worked out when it is first met.

    A few thousand chunks make up most of any text, so most of tokenizing is this look-up.
    """

    def __init__(
        self, words: Callable[[str], list[str]], vocabulary: Vocabulary, unknown: str
    ) -> None:
        self.words = words
        self.piece_ids = vocabulary.piece_ids
        self.unknown = unknown
        # Most chunks are only ASCII letters and digits, which the rules at most lowercase.
        shortcuts = [each for each in (str, str.lower) if words(SIMPLE) == [each(SIMPLE)]]
        self.shortcut: Callable[[str], str] | None = shortcuts[0] if shortcuts else None

    def __missing__(self, chunk: str) -> Sequence[int]:
        piece_ids = self.piece_ids
        if chunk.isascii() and chunk.isalnum() and self.shortcut:
            words = [self.shortcut(chunk)]
        else:
            words = self.words(chunk)
        ids: list[int] = []
        for word in words:
            if word in piece_ids:
                ids.append(piece_ids[word])
            elif word in self:  # a word is a chunk too
                ids += self[word]
            else:
                for piece in wordpiece(word, piece_ids, self.unknown):
                    ids.append(piece_ids[piece])
        if len(chunk) <= LONGEST_CACHED:
            if len(self) >= CACHE_ENTRIES:
                self.clear()
            self[chunk] = tuple(ids)  # which the garbage collector soon stops visiting
        return ids
