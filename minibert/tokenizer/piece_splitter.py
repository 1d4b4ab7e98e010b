"""From one text to its token ids, for the tokenizers that keep spaces: BPE and Unigram."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise, repeat

from minibert.tokenizer.bpe import ByteLevelBPE
from minibert.tokenizer.caches import Cache
from minibert.tokenizer.normalizer import is_cjk, is_punctuation
from minibert.tokenizer.rewriting import Rewriter
from minibert.tokenizer.splitter import Offset, Splitter, trimmed
from minibert.tokenizer.unigram import Unigram
from minibert.tokenizer.vocabulary import Vocabulary

CHUNK = re.compile(r"\s*\S*(?:[^\S ]\s*\S*)*")  # no word reaches from one of these into the next


def _chunks(text: str) -> Iterable[str]:
    if text.isprintable() and "  " not in text:  # then CHUNK would cut before every space
        return filter(None, text.replace(" ", "\n ").split("\n"))
    return filter(None, CHUNK.findall(text))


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
        self.cache = Cache(self._ids_of_chunk)
        self.word_cache = Cache(self._ids_of_word)  # "end", "end," and "end." share this work
        self.layouts = Cache(self._layout)
        self._edges = lru_cache(None)(self._edges_of)

    def ids(self, text: str) -> list[int]:
        cache = self.cache
        ids: list[int] = []
        for stretch, _, added_id in self.stretches(text, normalize=True):
            if added_id is not None:
                ids.append(added_id)
                continue
            for chunk in _chunks(stretch):
                ids += cache[chunk]
        return ids

    def ids_and_offsets(self, text: str) -> tuple[list[int], list[Offset]]:
        ids: list[int] = []
        offsets: list[Offset] = []
        for stretch, places, added_id in self.stretches(text, normalize=True):
            if added_id is not None:
                is_prefixed = self.model.add_prefix_space and not ids
                ids.append(added_id)
                offsets.append(self._added_offset(stretch, places, is_prefixed))
                continue
            at = 0
            for chunk in _chunks(stretch):
                for token_id, first, last, _ in self.layouts[chunk]:
                    ids.append(token_id)
                    offsets.append((places[at + first], places[at + last] + 1))
                at += len(chunk)
        return ids, self._trimmed(ids, offsets) if self.trim_offsets else offsets

    def word_ids(self, text: str, ids: list[int]) -> list[int]:
        starts = []
        for stretch, _, added_id in self.stretches(text, normalize=True):
            if added_id is None:
                starts += [each[-1] for chunk in _chunks(stretch) for each in self.layouts[chunk]]
            else:
                starts.append(True)
        return list(accumulate(starts, initial=-1))[1:]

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
                yield from ((word, False) for word in self.model.words(stretch) if stretch)
            else:
                yield stretch.strip() or stretch, True

    def _ids_of_word(self, word: str) -> tuple[int, ...]:
        unknown = repeat(self.unknown_id)
        return tuple(map(self.vocabulary.piece_ids.get, self.model.split(word), unknown))

    def _ids_of_chunk(self, chunk: str) -> tuple[int, ...]:
        ids: list[int] = []
        for word in self.model.words(chunk):
            ids += self.word_cache[word]
        return tuple(ids)

    def _layout(self, chunk: str) -> tuple[tuple[int, int, int, bool], ...]:
        """For each piece: its id, its first character, its last, and whether it starts a word."""
        origins, layout, end = self.model.origins(chunk), [], 0
        for word in self.model.words(chunk):
            ids, word_start = self.word_cache[word], end
            if self.unknown_id in ids:  # which does not tell how much it stands for
                pieces = self.model.split(word)
            else:
                pieces = list(map(self.vocabulary.pieces.__getitem__, ids))
            for token_id, piece in zip(ids, pieces, strict=True):
                start, end = end, end + len(piece)
                layout.append((token_id, origins[start], origins[end - 1], start == word_start))
        return tuple(layout)

    def _trimmed(self, ids: Sequence[int], offsets: list[Offset]) -> list[Offset]:
        tokens, added = self.vocabulary.tokens, self.vocabulary.added
        for at, (token_id, offset) in enumerate(zip(ids, offsets, strict=True)):
            token = tokens[token_id]
            if "Ġ" in token and token_id not in added:
                is_prefixed = self.model.add_prefix_space and not (at and offset[0])
                offsets[at] = trimmed(offset, token, "Ġ", is_prefixed)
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
