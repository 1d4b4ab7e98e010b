"""Going between a row's tokens, its words and the characters of its texts."""

from typing import NamedTuple


class Span(NamedTuple):
    start: int
    end: int  # exclusive


class TokenFacts(NamedTuple):
    """For each position of one row. Special tokens and padding have no word and no sequence."""

    ids: list[int]
    tokens: list[str]
    offsets: list[tuple[int, int]]
    word_ids: list[int | None]
    sequence_ids: list[int | None]


class Alignment:
    """As in transformers, a look-up takes `(index)` for the first row, or `(row, index)`.
    `sequence_index` is 1 for the second text of a pair. What is not there is None."""

    def _facts(self, batch_index: int) -> TokenFacts:
        raise NotImplementedError

    def tokens(self, batch_index: int = 0) -> list[str]:
        return list(self._facts(batch_index).tokens)

    def word_ids(self, batch_index: int = 0) -> list[int | None]:
        """Which word of its text each token is part of."""
        return list(self._facts(batch_index).word_ids)

    def sequence_ids(self, batch_index: int = 0) -> list[int | None]:
        """Which text of the pair each token came from."""
        return list(self._facts(batch_index).sequence_ids)

    def token_to_word(self, row: int, token_index: int | None = None) -> int | None:
        facts, token = self._locate(row, token_index)
        return facts.word_ids[token]

    def token_to_sequence(self, row: int, token_index: int | None = None) -> int | None:
        facts, token = self._locate(row, token_index)
        return facts.sequence_ids[token]

    def token_to_chars(self, row: int, token_index: int | None = None) -> Span | None:
        facts, token = self._locate(row, token_index)
        return None if facts.sequence_ids[token] is None else Span(*facts.offsets[token])

    def char_to_token(
        self, row: int, char_index: int | None = None, sequence_index: int = 0
    ) -> int | None:
        facts, char = self._locate(row, char_index)
        for token, (start, end) in enumerate(facts.offsets):
            if start <= char < end and facts.sequence_ids[token] == sequence_index:
                return token
        return None

    def char_to_word(
        self, row: int, char_index: int | None = None, sequence_index: int = 0
    ) -> int | None:
        token = self.char_to_token(row, char_index, sequence_index)
        return None if token is None else self._locate(row, char_index)[0].word_ids[token]

    def word_to_tokens(
        self, row: int, word_index: int | None = None, sequence_index: int = 0
    ) -> Span | None:
        facts, word = self._locate(row, word_index)
        owners = zip(facts.word_ids, facts.sequence_ids, strict=True)
        tokens = [token for token, owner in enumerate(owners) if owner == (word, sequence_index)]
        return Span(tokens[0], tokens[-1] + 1) if tokens else None

    def word_to_chars(
        self, row: int, word_index: int | None = None, sequence_index: int = 0
    ) -> Span | None:
        offsets = self._locate(row, word_index)[0].offsets
        tokens = self.word_to_tokens(row, word_index, sequence_index)
        return tokens and Span(offsets[tokens.start][0], offsets[tokens.end - 1][1])

    def _locate(self, first: int, second: int | None) -> tuple[TokenFacts, int]:
        return (self._facts(0), first) if second is None else (self._facts(first), second)
