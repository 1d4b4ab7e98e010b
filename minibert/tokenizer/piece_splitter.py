"""From one text to its token ids, for the tokenizers that keep spaces: BPE and Unigram."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise

from minibert.tokenizer.bpe import ByteLevelBPE
from minibert.tokenizer.caches import CACHE_ENTRIES, LONGEST_CACHED
from minibert.tokenizer.normalizer import is_cjk, is_punctuation
from minibert.tokenizer.rewriting import Rewriter
from minibert.tokenizer.splitter import Offset, Splitter
from minibert.tokenizer.unigram import Unigram
from minibert.tokenizer.vocabulary import Vocabulary

CHUNK = re.compile(r"\s*\S*(?:[^\S ]\s*\S*)*")  # no word reaches from one of these into the next
Chunk = tuple[list[int], list[Offset], list[bool]]  # ids, offsets, and which start a word


class PieceSplitter(Splitter):
    def __init__(
        self,
        vocabulary: Vocabulary,
        normalizer: Rewriter,
        unknown: str,
        find_special: bool,
        model: ByteLevelBPE | Unigram,
        trim_offsets: bool,
    ) -> None:
        super().__init__(vocabulary, normalizer, unknown, find_special, trim_offsets)
        self.model, self.method = model, model.method
        self._cached = lru_cache(CACHE_ENTRIES)(self._chunk)
        self._edges = lru_cache(None)(self._edges_of)

    def ids(self, text: str) -> list[int]:
        return [token_id for ids, _, _ in self._all_chunks(text) for token_id in ids]

    def ids_and_offsets(self, text: str) -> tuple[list[int], list[Offset]]:
        ids: list[int] = []
        offsets: list[Offset] = []
        for stretch, places, added_id in self.stretches(text, normalize=True):
            if added_id is not None:
                ids.append(added_id)
                offsets.append(self._added_offset(stretch, places))
                continue
            for at, (chunk_ids, within, _) in self._chunks(stretch):
                ids += chunk_ids
                offsets += [(places[at + a], places[at + b - 1] + 1) for a, b in within]
        return ids, self._trimmed(ids, offsets) if self.trim_offsets else offsets

    def word_ids(self, text: str, ids: list[int]) -> list[int]:
        is_start = (each for _, _, starts in self._all_chunks(text) for each in starts)
        return list(accumulate(is_start, initial=-1))[1:]

    def word_slices(self, ids: list[int]) -> list[slice]:
        """Words as BERT has them, as far as the pieces allow: punctuation and CJK stand alone."""
        edges = list(map(self._edges, ids))
        starts = [0] * bool(ids)
        for at, ((_, before), (first, _)) in enumerate(pairwise(edges), start=1):
            # A piece that is only a space belongs to the word after it.
            if first == " " or (before != " " and "." in (before, first)):
                starts.append(at)
        words = [slice(*each) for each in pairwise([*starts, len(ids)])]
        return [word for word in words if self._text(ids[word]).strip()]

    def explain(self, word: str) -> tuple[list[str], str]:
        pieces = self.model.split(word)
        if isinstance(self.model, Unigram):
            scores = (self.model.scores.get(piece, self.model.unknown) for piece in pieces)
            return pieces, "log p = " + " ".join(f"{score:+.1f}" for score in scores)
        return pieces, f"{len(word)} bytes, {len(word) - len(pieces)} merges"

    def words(self, text: str) -> Iterator[tuple[str, bool]]:
        for stretch, _, added_id in self.stretches(text, normalize=True):
            if added_id is None:
                yield from ((word, False) for word, _ in self.model.words(stretch) if stretch)
            else:
                yield stretch.strip() or stretch, True

    def _all_chunks(self, text: str) -> Iterator[Chunk]:
        """An added token is a chunk and a word of its own, here with no offsets."""
        for stretch, _, added_id in self.stretches(text, normalize=True):
            if added_id is None:
                yield from (chunk for _, chunk in self._chunks(stretch))
            else:
                yield [added_id], [], [True]

    def _chunks(self, text: str) -> Iterator[tuple[int, Chunk]]:
        at = 0
        for chunk in filter(None, CHUNK.findall(text)):
            yield at, (self._cached if len(chunk) <= LONGEST_CACHED else self._chunk)(chunk)
            at += len(chunk)

    def _chunk(self, text: str) -> Chunk:
        ids, offsets, starts = [], [], []
        for word, places in self.model.words(text):
            at = 0
            for piece in self.model.split(word):
                ids.append(self.vocabulary.piece_ids.get(piece, self.unknown_id))
                offsets.append((places[at], places[at + len(piece) - 1] + 1))
                starts.append(at == 0)
                at += len(piece)
        return ids, offsets, starts

    def _trimmed(self, ids: Sequence[int], offsets: list[Offset]) -> list[Offset]:
        """RoBERTa's offsets leave out a piece's spaces, except one that was put before the text."""
        tokens, added = self.vocabulary.tokens, self.vocabulary.added
        for at, (token_id, (start, end)) in enumerate(zip(ids, offsets, strict=True)):
            token = tokens[token_id]
            if "Ġ" in token and token_id not in added:
                left, right = (len(token) - len(x) for x in (token.lstrip("Ġ"), token.rstrip("Ġ")))
                is_prefix = self.model.add_prefix_space and left == 1 and not (at and start)
                start = start if is_prefix else min(start + left, end)
                offsets[at] = start, max(end - right, start)
        return offsets

    def _text(self, ids: Sequence[int]) -> str:
        return self.model.join(["", *map(self.vocabulary.tokens.__getitem__, ids)])

    def _edges_of(self, token_id: int) -> tuple[str, str]:
        """What a token starts and ends with: a space, a letter ("a") or a word's edge (".")."""
        text = self._text([token_id])
        if text == " ":
            return " ", " "
        is_whole = token_id in self.vocabulary.added
        first, last = (
            "." if is_whole or x.isspace() or is_punctuation(x) or is_cjk(x) else "a"
            for x in (text[0], text[-1])
        )
        return " " if text[0].isspace() else first, last
