"""The table between tokens and ids."""

from collections.abc import Mapping
from typing import Any, NamedTuple

# Unicode's white space. Python's isspace() also takes four control characters.
SPACES = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)
is_space = SPACES.__contains__


class AddedToken(NamedTuple):
    """A token that is looked for in the text before it is split, and kept whole."""

    content: str
    special: bool  # like [MASK]: it can be skipped in decoding
    normalized: bool  # it is looked for in the normalised text, not the raw one
    single_word: bool = False  # it is not found within a longer word
    lstrip: bool = False  # it takes in the spaces on its left
    rstrip: bool = False

    @classmethod
    def like(cls, settings: Mapping[str, Any], special: bool) -> "AddedToken":
        """From the settings that transformers stores. Some may be missing."""
        is_special = bool(settings.get("special"))
        flags = (bool(settings.get(name)) for name in cls._fields[3:])
        normalized = bool(settings.get("normalized", not is_special))
        return cls(settings["content"], is_special or special, normalized, *flags)


class Vocabulary:
    def __init__(self, pieces: list[str]) -> None:
        self.pieces = pieces  # a piece's id is its place: its line in vocab.txt
        self.piece_ids = {piece: index for index, piece in enumerate(pieces)}
        self.added: dict[int, AddedToken] = {}
        # The pieces and the added tokens together.
        self.tokens = list(pieces)
        self.ids = dict(self.piece_ids)

    def add(self, token: AddedToken, shown_as: str) -> int:
        """Register an added token. It gets a new id unless it is a piece already."""
        if token.content not in self.ids:
            self.ids[token.content] = len(self.tokens)
            self.tokens.append(shown_as)
        token_id = self.ids[token.content]
        known = self.added.get(token_id, token)
        self.added[token_id] = known._replace(special=known.special or token.special)
        return token_id
