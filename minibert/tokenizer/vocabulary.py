"""The table between tokens and ids."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from minibert.tokenizer.wordpiece import CONTINUATION


class AddedToken(NamedTuple):
    """A token that is looked for in the text before WordPiece runs, and never split."""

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
        self.pieces = pieces  # the lines of vocab.txt: a piece's id is its line number
        self.piece_ids = {piece: index for index, piece in enumerate(pieces)}
        self.added: dict[int, AddedToken] = {}
        bare = [piece.removeprefix(CONTINUATION) for piece in pieces]
        self.widths = list(map(len, bare))  # by id: how many characters of a word it covers
        self.starts_word = list(map(str.__eq__, pieces, bare))  # by id: it has no ##
        # The pieces and the added tokens together.
        self.tokens = list(pieces)
        self.ids = dict(self.piece_ids)

    def add(self, token: AddedToken, shown_as: str) -> int:
        """Register an added token. It gets a new id unless it is a piece already."""
        if token.content not in self.ids:
            self.ids[token.content] = len(self.tokens)
            self.tokens.append(shown_as)
            self.starts_word.append(True)
        token_id = self.ids[token.content]
        known = self.added.get(token_id, token)
        self.added[token_id] = known._replace(special=known.special or token.special)
        return token_id
