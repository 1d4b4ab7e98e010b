"""Most of the tokenizer's speed: remembering what the rules gave, so that each is asked once."""

import string
from collections.abc import Callable
from typing import TypeVar

from minibert.tokenizer.vocabulary import Vocabulary
from minibert.tokenizer.wordpiece import wordpiece

CACHE_ENTRIES = 100_000
LONGEST_CACHED = 48  # characters
SIMPLE = string.ascii_letters + string.digits

T = TypeVar("T")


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


class Cache(dict[str, T]):
    """What `rule` gives for each short string, worked out when it is first met.

    A few thousand words make up most of any text, so most of tokenizing is this look-up.
    Rules return tuples, which the garbage collector soon stops visiting.
    """

    def __init__(self, rule: Callable[[str], T]) -> None:
        self.rule = rule

    def __missing__(self, key: str) -> T:
        value = self.rule(key)
        if len(key) <= LONGEST_CACHED:
            if len(self) >= CACHE_ENTRIES:
                self.clear()
            self[key] = value
        return value


class ChunkCache(Cache[tuple[int, ...]]):
    """WordPiece's ids for each chunk of text between two spaces."""

    def __init__(
        self, words: Callable[[str], list[str]], vocabulary: Vocabulary, unknown: str
    ) -> None:
        self.words = words
        self.piece_ids = vocabulary.piece_ids
        self.unknown = unknown
        # Most chunks are only ASCII letters and digits, which the rules at most lowercase.
        self.shortcut = shortcut_for(lambda text: " ".join(words(text)), SIMPLE)

    def rule(self, chunk: str) -> tuple[int, ...]:
        piece_ids = self.piece_ids
        if chunk.isascii() and chunk.isalnum() and self.shortcut:
            word = self.shortcut(chunk)
            if (piece_id := piece_ids.get(word)) is not None:
                return (piece_id,)
            words = [word]
        else:
            words = self.words(chunk)
        ids: list[int] = []
        for word in words:
            if word in piece_ids:
                ids.append(piece_ids[word])
            elif known := self.get(word):  # a word is a chunk too
                ids += known
            else:
                for piece in wordpiece(word, piece_ids, self.unknown):
                    ids.append(piece_ids[piece])
        return tuple(ids)


def shortcut_for(rule: Callable[[str], str], alphabet: str) -> Callable[[str], str] | None:
    """A built-in that does to the characters of `alphabet` what `rule` does, if there is one."""
    return next((x for x in (str.__str__, str.lower) if x(alphabet) == rule(alphabet)), None)
