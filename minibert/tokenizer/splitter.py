"""From one text to its token ids and, on request, to where each token stands in the text.

Added tokens, such as [MASK], are found first and never split. The stretches between them go
through the normalizer and WordPiece, or BPE or Unigram in piece_splitter.py.
"""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate, compress, count, groupby, pairwise
from typing import Any

from minibert.tokenizer.caches import ChunkCache
from minibert.tokenizer.normalizer import Normalizer
from minibert.tokenizer.vocabulary import SPACES, AddedToken, Vocabulary, is_space
from minibert.tokenizer.wordpiece import CONTINUATION, wordpiece

Offset = tuple[int, int]  # text[start:end]
# A stretch of a text: its characters, the index that each had in the text, and its id if it is
# an added token.
Stretch = tuple[str, Sequence[int], int | None]


class AddedTokenFinder:
    """Cuts a text at some added tokens: the leftmost first, and of those the longest."""

    def __init__(self, tokens: dict[str, tuple[int, AddedToken]]) -> None:
        self.tokens = tokens
        # In this order a token comes before any that it starts with. Those that start alike are
        # grouped, so that `re` rules them out together.
        groups = groupby(sorted(filter(None, tokens), reverse=True), lambda token: token[:2])
        choices = (f"(?:{'|'.join(map(re.escape, group))})" for _, group in groups)
        self.pattern = re.compile("|".join(choices) or "(?!)")

    def cut(self, text: str, places: Sequence[int]) -> Iterator[Stretch]:
        done = 0
        for match in self.pattern.finditer(text) if self.tokens else ():
            (start, end), (token_id, token) = match.span(), self.tokens[match[0]]
            neighbours = text[start - 1 : start] + text[end : end + 1]
            if token.single_word and any(map(_is_in_a_word, neighbours)):
                continue
            while token.lstrip and start > done and is_space(text[start - 1]):
                start -= 1
            while token.rstrip and end < len(text) and is_space(text[end]):
                end += 1
            yield text[done:start], places[done:start], None
            yield text[start:end], places[start:end], token_id
            done = end
        yield text[done:], places[done:], None


def _is_in_a_word(char: str) -> bool:
    return char.isalpha() or unicodedata.category(char) in ("Nd", "Nl", "Mn", "Mc", "Me", "Pc")


class Splitter(ABC):
    method: str  # in one line, for explain()

    def __init__(
        self,
        vocabulary: Vocabulary,
        normalizer: Any,
        unknown: str,
        find_special: bool,
        trim_offsets: bool,  # a token's offsets leave out its spaces
    ) -> None:
        self.vocabulary, self.normalizer, self.trim_offsets = vocabulary, normalizer, trim_offsets
        self.unknown_id = vocabulary.ids[unknown]
        raw, normalized = {}, {}
        for token_id, token in vocabulary.added.items():
            if token.special and not find_special:
                continue
            if token.normalized:
                normalized[normalizer.normalize(token.content)[0]] = token_id, token
            else:
                raw[token.content] = token_id, token
        self.raw_tokens = AddedTokenFinder(raw)
        self.normalized_tokens = AddedTokenFinder(normalized)

    @abstractmethod
    def ids(self, text: str) -> list[int]: ...

    @abstractmethod
    def ids_and_offsets(self, text: str) -> tuple[list[int], list[Offset]]: ...

    @abstractmethod
    def word_ids(self, text: str, ids: list[int]) -> list[int]:
        """For each of a text's tokens, the number of its word, as transformers counts them."""

    @abstractmethod
    def word_slices(self, ids: list[int]) -> list[slice]:
        """For each word, which of the tokens are its pieces."""

    @abstractmethod
    def words(self, text: str) -> Iterator[tuple[str, bool]]:
        """Each word, normalised, and whether it is an added token."""

    @abstractmethod
    def explain(self, word: str) -> tuple[list[str], str]:
        """The pieces of one of those words, and how they were found."""

    def ids_by_word(self, words: Sequence[str]) -> list[list[int]]:
        """For words that are already split, as if they stood with spaces between them."""
        return [self.ids(" " * bool(at and word) + word) for at, word in enumerate(words)]

    def stretches(self, text: str, normalize: bool = False) -> Iterator[Stretch]:
        """The text, cut at its added tokens. It is normalised if asked, or if one needs that."""
        for stretch, places, added_id in self.raw_tokens.cut(text, range(len(text))):
            if added_id is None and (normalize or self.normalized_tokens.tokens):
                normalized, origins = self.normalizer.normalize(stretch)
                if not isinstance(origins, range):  # some character has moved
                    places = [places[i] for i in origins]
                yield from self.normalized_tokens.cut(normalized, places)
            else:
                yield stretch, places, added_id

    def _added_offset(self, token: str, places: Sequence[int], is_prefixed: bool = False) -> Offset:
        offset = places[0], places[-1] + 1
        return trimmed(offset, token, SPACES, is_prefixed) if self.trim_offsets else offset


def trimmed(offset: Offset, token: str, spaces: str, is_prefixed: bool) -> Offset:
    """RoBERTa's offsets leave out a token's spaces, except one that may be add_prefix_space's."""
    start, end = offset
    left, right = len(token) - len(token.lstrip(spaces)), len(token) - len(token.rstrip(spaces))
    start = start if is_prefixed and left == 1 else min(start + left, end)
    return start, max(end - right, start)


class WordPieceSplitter(Splitter):
    method = "WordPiece: take the longest known piece, then go on"
    normalizer: Normalizer

    def __init__(self, vocabulary: Vocabulary, *args: Any, **options: Any) -> None:
        super().__init__(vocabulary, *args, **options)
        self.unknown = vocabulary.tokens[self.unknown_id]
        self.cache = ChunkCache(self.normalizer.words, vocabulary, self.unknown)

    @cached_property
    def widths(self) -> list[int]:
        """By id: how many characters of a word it covers. Ids alone don't need this table."""
        return [len(piece.removeprefix(CONTINUATION)) for piece in self.vocabulary.pieces]

    @cached_property
    def starts_word(self) -> list[bool]:
        """By id: whether it is an added token, or a piece with no ##."""
        starts = [not piece.startswith(CONTINUATION) for piece in self.vocabulary.pieces]
        return starts + [True] * (len(self.vocabulary.tokens) - len(starts))

    def ids(self, text: str) -> list[int]:
        if self._is_plain(text):
            return self._split(text)
        ids: list[int] = []
        for stretch, _, added_id in self.stretches(text):
            ids += self._split(stretch) if added_id is None else [added_id]
        return ids

    def ids_and_offsets(self, text: str) -> tuple[list[int], list[Offset]]:
        if self._is_plain(text):
            ids = self._split(text)
            return ids, self._piece_offsets(text, ids)
        ids = []
        offsets: list[Offset] = []
        for stretch, places, added_id in self.stretches(text):
            if added_id is None:
                piece_ids = self._split(stretch)
                ids += piece_ids
                within = self._piece_offsets(stretch, piece_ids)
                offsets += [(places[start], places[end - 1] + 1) for start, end in within]
            else:
                ids.append(added_id)
                offsets.append(self._added_offset(stretch, places))
        return ids, offsets

    def word_ids(self, text: str, ids: list[int]) -> list[int]:
        return list(accumulate(map(self.starts_word.__getitem__, ids), initial=-1))[1:]

    def word_slices(self, ids: list[int]) -> list[slice]:
        starts = compress(count(), map(self.starts_word.__getitem__, ids))
        return [slice(start, stop) for start, stop in pairwise([*starts, len(ids)])]

    def words(self, text: str) -> Iterator[tuple[str, bool]]:
        for stretch, _, added_id in self.stretches(text):
            words = self.normalizer.words(stretch) if added_id is None else [stretch.strip()]
            yield from ((word, added_id is not None) for word in words)

    def explain(self, word: str) -> tuple[list[str], str]:
        tried, known = [], self.vocabulary.piece_ids

        class WatchedVocabulary:
            def __contains__(self, piece: object) -> bool:
                tried.append(f"{piece} {'✓' if piece in known else '✗'}")
                return piece in known

        pieces = wordpiece(word, WatchedVocabulary(), self.unknown)
        return pieces, "  ".join(tried) or "too long to try"

    def _is_plain(self, text: str) -> bool:
        """Whether the text is sure to hold no added token."""
        return not self.normalized_tokens.tokens and not self.raw_tokens.pattern.search(text)

    def _split(self, text: str) -> list[int]:
        cache = self.cache
        ids: list[int] = []
        for chunk in text.split(" "):
            ids += cache[chunk]
        return ids

    def _piece_offsets(self, text: str, ids: list[int]) -> list[Offset]:
        """Laid end to end, the pieces spell the text's words. So count characters along them."""
        widths = list(map(self.widths.__getitem__, ids))
        if self.unknown_id in ids:  # [UNK] is as wide as the word it stands for
            words = self.normalizer.words(text)
            for index, word_id in enumerate(self.word_ids(text, ids)):
                if ids[index] == self.unknown_id:
                    widths[index] = len(words[word_id])
        origins = self.normalizer.origins(text)
        return [
            (origins[end - width], origins[end - 1] + 1)
            for width, end in zip(widths, accumulate(widths), strict=True)
        ]
