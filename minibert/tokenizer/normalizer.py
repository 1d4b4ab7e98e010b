"""From raw text to words: clean, set CJK apart, strip accents, lowercase, split at punctuation.

    "Héllo, 世界!"  ->  ["hello", ",", "世", "界", "!"]

Every rule looks at one character alone. So the rules are written for one character, and
`str.translate` applies them to a text from a table that fills as characters are met.
"""

import string
import unicodedata
from itertools import compress, count, groupby

from minibert.tokenizer.caches import CharacterTable

# The ideograph blocks. Kana and Hangul are not among them: they are split like any other script.
CJK_BLOCKS = [
    (0x3400, 0x4DBF),
    (0x4E00, 0x9FFF),
    (0xF900, 0xFAFF),
    (0x20000, 0x2A6DF),
    (0x2A700, 0x2B81F),
    (0x2B920, 0x2CEAF),  # Unicode's block starts at 2B820; transformers' starts here
    (0x2F800, 0x2FA1F),
]


def is_noise(char: str) -> bool:
    """Control, format, private-use and broken characters, which cleaning removes."""
    if char in "\t\n\r":
        return False
    return char == "\ufffd" or unicodedata.category(char) in ("Cc", "Cf", "Co", "Cs")


def is_cjk(char: str) -> bool:
    code = ord(char)
    return code >= 0x3400 and any(first <= code <= last for first, last in CJK_BLOCKS)


def is_punctuation(char: str) -> bool:
    """Unicode's punctuation, and ASCII symbols such as $ and ^ too."""
    return char in string.punctuation or unicodedata.category(char).startswith("P")


class Normalizer:
    def __init__(self, lowercase: bool, strip_accents: bool | None, space_cjk: bool) -> None:
        self.lowercase = lowercase
        self.strip_accents = lowercase if strip_accents is None else strip_accents
        self.space_cjk = space_cjk
        self._normalized = CharacterTable(self.normalize_character)
        self._spaced = CharacterTable(self._space_punctuation)
        self._widths = CharacterTable(self._width)
        self._kept_marks: set[str] = set()  # see _sort_marks

    def __reduce__(self) -> tuple[type, tuple[bool, ...]]:
        """Without its tables, which refer back to it."""
        return type(self), (self.lowercase, self.strip_accents, self.space_cjk)

    def normalize_character(self, char: str) -> str:
        """What one character becomes: nothing, one character or several."""
        if is_noise(char):
            return ""
        if char.isspace():
            return " "
        text = f" {char} " if self.space_cjk and is_cjk(char) else char
        if self.strip_accents:
            text = unicodedata.normalize("NFD", text)  # é -> e and a combining accent
            text = "".join(part for part in text if unicodedata.category(part) != "Mn")
            self._kept_marks.update(filter(unicodedata.combining, text))
        return text.lower() if self.lowercase else text

    def normalize(self, text: str) -> tuple[str, list[int]]:
        """The normalised text, and for each of its characters the index it came from."""
        parts = [self._normalized[ord(char)] for char in text]
        return "".join(parts), [index for index, part in enumerate(parts) for _ in part]

    def words(self, text: str) -> list[str]:
        """The normalised text, split at spaces and around punctuation."""
        spaced = text.translate(self._spaced)
        if self._kept_marks and not self._kept_marks.isdisjoint(spaced):
            spaced = self._sort_marks(text).translate(self._spaced)
        return spaced.split()

    def origins(self, text: str) -> list[int]:
        """For each character of `"".join(words(text))`, its index in `text`."""
        if self._kept_marks and not self._kept_marks.isdisjoint(text):
            text = self._sort_marks(text)
        widths = text.translate(self._widths).encode("ascii")
        if widths.strip(b"\0\1"):  # a character became several, as 한 becomes three letters
            return [index for index, width in enumerate(widths) for _ in range(width)]
        return list(compress(count(), widths))

    def _space_punctuation(self, char: str) -> str:
        parts = self.normalize_character(char)
        return "".join(f" {part} " if is_punctuation(part) else part for part in parts)

    def _width(self, char: str) -> str:
        return chr(len(self._spaced[ord(char)].replace(" ", "")))

    @staticmethod
    def _sort_marks(text: str) -> str:
        """The one step of NFD that looks at neighbours: it sorts runs of combining marks.

        It shows only with the two dozen rare marks that are not stripped as accents.
        """
        chars = list(text)
        places = [index for index, char in enumerate(text) if not is_noise(char)]
        for _, group in groupby(places, lambda index: unicodedata.combining(text[index]) > 0):
            run = list(group)
            marks = sorted((text[index] for index in run), key=unicodedata.combining)
            for index, mark in zip(run, marks, strict=True):
                chars[index] = mark
        return "".join(chars)
