"""WordPiece: from one word to the pieces of it that the vocabulary knows."""

from collections.abc import Container, Mapping

CONTINUATION = "##"  # marks a piece that continues a word
LONGEST_WORD = 100  # in characters; a longer word is unknown, which bounds the search


def wordpiece(
    word: str, vocabulary: Container[str], unknown: str = "[UNK]", reach: Mapping[str, int] = {}
) -> list[str]:
    """Take the longest known piece from the front of the word, again and again.

    >>> wordpiece("feeel", {"fee", "feel", "##e", "##el"})
    ['fee', '##el']

    It never goes back to try a shorter piece. If it gets stuck, the whole word is unknown.
    `reach` only saves tries: for a character, the length of the longest piece that starts with it.
    """
    if len(word) > LONGEST_WORD:
        return [unknown]
    pieces = []
    prefix, rest = "", word
    while rest:
        piece = prefix + (rest[: reach[rest[0]]] if rest[0] in reach else rest)
        while piece not in vocabulary:
            piece = piece[:-1]
            if piece == prefix:
                return [unknown]
        pieces.append(piece)
        prefix, rest = CONTINUATION, rest[len(piece) - len(prefix) :]
    return pieces
