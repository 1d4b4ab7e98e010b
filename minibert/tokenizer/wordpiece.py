"""WordPiece: from one word to the pieces of it that the vocabulary knows."""

from collections.abc import Container, Iterable, Mapping

CONTINUATION = "##"  # marks a piece that continues a word
LONGEST_WORD = 100  # in characters; a longer word is unknown, which bounds the search


def wordpiece(
    word: str, vocabulary: Container[str], unknown: str = "[UNK]", reach: Mapping[str, int] = {}
) -> list[str]:
    """Take the longest known piece from the front of the word, again and again.

    >>> wordpiece("feeel", {"fee", "feel", "##e", "##el"})
    ['fee', '##el']

    It never goes back to try a shorter piece. If it gets stuck, the whole word is unknown.
    `reach`, from `measure_reach`, only skips tries that are too long to match.
    """
    if len(word) > LONGEST_WORD:
        return [unknown]
    pieces = []
    prefix, rest = "", word
    while rest != prefix:
        piece = rest[: reach.get(rest[:4], 3)] if reach else rest
        while piece not in vocabulary:
            piece = piece[:-1]
            if piece == prefix:
                return [unknown]
        pieces.append(piece)
        prefix, rest = CONTINUATION, CONTINUATION + rest.removeprefix(piece)
    return pieces


def measure_reach(pieces: Iterable[str]) -> dict[str, int]:
    """For any four characters, the length of the longest piece that starts with them.

    Where there is none, only a piece of three or fewer can match.
    """
    return {piece[:4]: len(piece) for piece in sorted(pieces, key=len) if len(piece) >= 4}
