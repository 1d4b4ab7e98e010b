"""WordPiece: from one word to the pieces of it that the vocabulary knows."""

from collections.abc import Container

CONTINUATION = "##"  # marks a piece that continues a word
LONGEST_WORD = 100  # in characters; a longer word is unknown, which bounds the search


def wordpiece(word: str, vocabulary: Container[str], unknown: str = "[UNK]") -> list[str]:
    """Take the longest known piece from the front of the word, again and again.

    >>> wordpiece("feeel", {"fee", "feel", "##e", "##el"})
    ['fee', '##el']

    It never goes back to try a shorter piece. If it gets stuck, the whole word is unknown.
    """
    if len(word) > LONGEST_WORD:
        return [unknown]
    pieces = []
    rest, prefix = word, ""
    while rest:
        piece = prefix + rest
        while piece not in vocabulary:
            piece = piece[:-1]  # try one character fewer
            if piece == prefix:  # not even one character is known
                return [unknown]
        pieces.append(piece)
        rest, prefix = rest[len(piece) - len(prefix) :], CONTINUATION
    return pieces
