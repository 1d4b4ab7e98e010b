"""The table between tokens and ids."""

from typing import NamedTuple

from minibert.tokenizer.wordpiece import CONTINUATION

UNSUPPORTED_FLAGS = ("single_word", "lstrip", "rstrip")  # of transformers' AddedToken


class AddedToken(NamedTuple):
    """A token that is looked for in the text before WordPiece runs, and never split."""

    content: str
    special: bool  # like [MASK]: it can be skipped in decoding
    normalized: bool  # it is looked for in the normalised text, not the raw one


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
        self.added.setdefault(token_id, token)
        return token_id
