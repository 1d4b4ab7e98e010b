"""From one text to its token ids and, on request, to where each token stands in the text.

Added tokens, such as [MASK], are found first and never split. The stretches between them go
through the normalizer and WordPiece.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, compress, count, pairwise

from minibert.tokenizer.caches import ChunkCache
from minibert.tokenizer.normalizer import Normalizer
from minibert.tokenizer.vocabulary import AddedToken, Vocabulary

Offset = tuple[int, int]  # text[start:end]
# A stretch of a text: its characters, the index that each had in the text, and its id if it is
# an added token.
Stretch = tuple[str, Sequence[int], int | None]


class AddedTokenFinder:
    """Cuts a text at some added tokens: the leftmost first, and of those the longest."""

    def __init__(self, tokens: dict[str, tuple[int, AddedToken]]) -> None:
        self.tokens = tokens
        longest_first = sorted(filter(None, tokens), key=len, reverse=True)
        self.pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

    def cut(self, text: str, places: Sequence[int]) -> Iterator[Stretch]:
        done = 0
        for match in self.pattern.finditer(text):
            (start, end), (token_id, token) = match.span(), self.tokens[match[0]]
            neighbours = text[start - 1 : start] + text[end : end + 1]
            if token.single_word and any(map(_is_in_a_word, neighbours)):
                continue
            while token.lstrip and start > done and text[start - 1].isspace():
                start -= 1
            while token.rstrip and end < len(text) and text[end].isspace():
                end += 1
            yield text[done:start], places[done:start], None
            yield text[start:end], places[start:end], token_id
            done = end
        yield text[done:], places[done:], None


def _is_in_a_word(char: str) -> bool:
    return char.isalpha() or unicodedata.category(char) in ("Nd", "Nl", "Mn", "Mc", "Me", "Pc")


class Splitter:
    def __init__(
        self, vocabulary: Vocabulary, normalizer: Normalizer, unknown: str, find_special: bool
    ) -> None:
        self.vocabulary = vocabulary
        self.normalizer = normalizer
        self.unknown_id = vocabulary.piece_ids[unknown]
        self.cache = ChunkCache(normalizer.words, vocabulary, unknown)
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
                offsets.append((places[0], places[-1] + 1))
        return ids, offsets

    def word_ids(self, ids: Iterable[int]) -> list[int]:
        """For each token, the number of the word it is part of."""
        return list(accumulate(map(self.vocabulary.starts_word.__getitem__, ids), initial=-1))[1:]

    def word_slices(self, ids: list[int]) -> list[slice]:
        """For each word, which of the tokens are its pieces."""
        starts = compress(count(), map(self.vocabulary.starts_word.__getitem__, ids))
        return [slice(start, stop) for start, stop in pairwise([*starts, len(ids)])]

    def stretches(self, text: str) -> Iterator[Stretch]:
        """The text, cut at its added tokens."""
        for stretch, places, added_id in self.raw_tokens.cut(text, range(len(text))):
            if added_id is None and self.normalized_tokens.tokens:
                normalized, origins = self.normalizer.normalize(stretch)
                yield from self.normalized_tokens.cut(normalized, [places[i] for i in origins])
            else:
                yield stretch, places, added_id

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
        widths = list(map(self.vocabulary.widths.__getitem__, ids))
        if self.unknown_id in ids:  # [UNK] is as wide as the word it stands for
            words = self.normalizer.words(text)
            for index, word_id in enumerate(self.word_ids(ids)):
                if ids[index] == self.unknown_id:
                    widths[index] = len(words[word_id])
        origins = self.normalizer.origins(text)
        return [
            (origins[end - width], origins[end - 1] + 1)
            for width, end in zip(widths, accumulate(widths), strict=True)
        ]
