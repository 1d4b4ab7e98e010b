"""Normalising for BPE and Unigram: the steps that a tokenizer.json may list, one after another.

Each step rewrites small parts of the text, and keeps track of where each character came from.
"""

import base64
import re
import struct
import unicodedata
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from minibert.tokenizer.caches import CharacterTable, shortcut_for

# In place of text[start:end], a new string, and for each of its characters the index it came from.
Edit = tuple[int, int, str, Sequence[int]]
Step = Callable[[str], Iterable[Edit]]
PRINTABLE = "".join(map(chr, range(32, 127)))


class Rewriter:
    def __init__(self, steps: list[Step]) -> None:
        self.steps = steps
        # Most English is printable ASCII with nothing to replace, which is at most lowercased.
        self.shortcut = shortcut_for(lambda text: self._rewrite(text)[0], PRINTABLE)
        self.replaced = [step.old.lower() for step in steps if isinstance(step, Replace)]

    def normalize(self, text: str) -> tuple[str, Sequence[int]]:
        """The normalised text, and for each of its characters the index it came from."""
        is_simple = text.isascii() and text.isprintable()
        if is_simple and self.shortcut and not any(map(text.lower().__contains__, self.replaced)):
            return self.shortcut(text), range(len(text))
        return self._rewrite(text)

    def _rewrite(self, text: str) -> tuple[str, Sequence[int]]:
        places: Sequence[int] = range(len(text))
        for step in self.steps:
            parts, kept, done = list[str](), list[int](), 0
            for start, end, new, origins in step(text):
                parts += text[done:start], new
                kept += [*places[done:start], *map(places.__getitem__, origins)]
                done = end
            if parts:
                text, places = "".join(parts) + text[done:], [*kept, *places[done:]]
        return text, places


class Replace:
    def __init__(self, old: str, new: str) -> None:
        self.old, self.new = old, new

    def __call__(self, text: str) -> Iterator[Edit]:
        for match in re.finditer(re.escape(self.old), text):
            yield *match.span(), self.new, [match.end() - 1] * len(self.new)


class EachCharacter:
    def __init__(self, rule: Callable[[str], str]) -> None:
        self.rule, self.changes = rule, CharacterTable(partial(_changes, rule))

    def __call__(self, text: str) -> Iterator[Edit]:
        for match in re.finditer("c", text.translate(self.changes)):
            new = self.rule(text[match.start()])
            yield *match.span(), new, [match.start()] * len(new)


def _changes(rule: Callable[[str], str], char: str) -> str:
    return "." if rule(char) == char else "c"


def without_accents(char: str) -> str:
    """NFKD, which also turns ﬁ into fi and ½ into 1⁄2, and then no marks."""
    parts = unicodedata.normalize("NFKD", char)
    return "".join(part for part in parts if unicodedata.category(part)[0] != "M")


def compose(text: str) -> Iterator[Edit]:
    """NFC: a letter and its accent become one character."""
    if not unicodedata.is_normalized("NFC", text):
        for match in re.finditer(".[mj]*", text.translate(_KINDS)):
            start, end = match.span()
            if (new := unicodedata.normalize("NFC", text[start:end])) != text[start:end]:
                yield start, end, new, _composed_origins(text[start:end], new, start)


def _composed_origins(old: str, new: str, start: int) -> list[int]:
    """NFC takes characters apart, sorts their accents and joins them again. As in transformers, a
    new character uses up one place of `old` for each first part in it, or else shares the last."""
    is_first = defaultdict[str, deque[bool]](deque)  # for each time that a part occurs
    for char in old:
        for index, part in enumerate(unicodedata.normalize("NFD", char)):
            is_first[part].append(index == 0)
    origins, place = [], start
    for char in new:
        used = sum(is_first[part].popleft() for part in unicodedata.normalize("NFD", char))
        origins.append(place if used else place - 1)
        place += used
    return origins


def _kind(char: str) -> str:
    """m joins the character before it, as an accent does; j is a Hangul letter that NFC may join;
    nothing joins a control character, 0; and b is any other."""
    category = unicodedata.category(char)
    if category[0] == "M" or char in "\u200c\u200d\u0e33\u0eb3\uff9e\uff9f":
        return "m"
    if "\U0001f3fb" <= char <= "\U0001f3ff" or "\U000e0020" <= char <= "\U000e007f":
        return "m"  # skin tones, and the letters of a flag
    if "\u1160" <= char <= "\u11ff":
        return "j"
    return "0" if category in ("Cc", "Cf", "Zl", "Zp") else "b"


_KINDS = CharacterTable(_kind)


class StoredTable:
    """SentencePiece's normalisation, much like NFKC. It is stored with the vocabulary, as a trie
    over bytes, so that it does not change with Unicode's version."""

    def __init__(self, stored: str) -> None:
        data = base64.b64decode(stored)
        end = 4 + int.from_bytes(data[:4], "little")
        self.nodes: list[int] = list(struct.unpack(f"<{end // 4 - 1}I", data[4:end]))
        self.strings = data[end:]  # each ends in a zero byte
        self.each_character = EachCharacter(self.rewrite)

    def rewrite(self, text: str) -> str:
        """What the shortest start of `text` that is in the table becomes, or else `text`."""

        def children(node: int) -> int:
            return (node >> 10) << (8 if node & 512 else 0)

        at = children(self.nodes[0])
        for byte in text.encode(errors="replace"):
            node = self.nodes[at ^ byte]
            if not byte or node & 0x800000FF != byte:
                break
            at ^= byte ^ children(node)
            if node & 256:  # a whole key; its first child holds where its string is
                start = self.nodes[at] & 0x7FFFFFFF
                return self.strings[start : self.strings.index(0, start)].decode()
        return text

    def __call__(self, text: str) -> Iterator[Edit]:
        """As in transformers, a letter with its accents is looked up whole only if it is short."""
        edits = {edit[0]: edit for edit in self.each_character(text)}
        clusters = re.finditer("[^0]m+", "" if text.isascii() else text.translate(_KINDS))
        for match in (*clusters, *re.finditer("\r\n", text)):
            start, end = match.span()
            old = text[start:end]
            if len(old.encode(errors="replace")) < 6 and (new := self.rewrite(old)) != old:
                for at in range(start, end):
                    edits.pop(at, None)
                edits[start] = start, end, new, [min(start + i, end - 1) for i in range(len(new))]
        return iter(sorted(edits.values()))
