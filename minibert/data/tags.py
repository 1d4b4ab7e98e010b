"""From a tag for each word to the entities that they spell, in IOB1, IOB2, BIOES or BILOU."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise

from minibert.tokenizer.normalizer import is_punctuation

OPENS = "BSU"  # begin, single, unit
CLOSES = "ELSU"  # end, last
APOSTROPHES = "'’"  # with no space around it, one never parts two names: O'Neill
SIGILS = "@#$"  # these start a word: @ada
INITIALS = re.compile(r"\.[^\W\d]\.")  # the end of U.S.

Span = tuple[str, int, int]  # an entity's label, its first word, and the word after its last


def split_tag(tag: str) -> tuple[str, str]:
    """ "B-PER" -> ("B", "PER"). A tag with no prefix reads as inside, and "O" as no entity."""
    if len(tag) > 2 and tag[0] in "BIELSU" and tag[1] in "-_":
        return tag[0], tag[2:]
    if tag in ("B", "I"):
        return tag, "ENTITY"
    return ("O", "") if tag == "O" else ("I", tag)


def tag_spans(tags: Sequence[str]) -> list[Span]:
    return _spans(map(split_tag, tags))


def _spans(tags: Iterable[tuple[str, str]]) -> list[Span]:
    """One rule reads every scheme: a word continues the entity before it, unless its tag opens
    one, the label changes, or that entity was closed."""
    spans: list[Span] = []
    open_label = ""
    for index, (prefix, label) in enumerate(tags):
        if label and label == open_label and prefix not in OPENS:
            spans[-1] = (label, spans[-1][1], index + 1)
        elif label:
            spans.append((label, index, index + 1))
        open_label = "" if prefix in CLOSES else label
    return spans


def spans_in_text(tags: Sequence[str], text: str, places: Sequence[tuple[int, int]]) -> list[Span]:
    """tag_spans() for BERT's own words, each of which stands at one of the `places` in `text`.

    BERT makes a word of each punctuation mark. A tagger was trained on a corpus's words, such as
    "J." and "Jean-Paul", so it never learnt to tag the marks inside them, or what follows those.
    """
    words = [text[start:end] for start, end in places]
    is_mark = [len(word) == 1 and is_punctuation(word) for word in words]
    touches_next = [*(a[1] == b[0] for a, b in pairwise(places)), False]
    fixed = [*map(split_tag, tags), ("O", "")]
    for at in range(1, len(words)):
        (_, label), (prefix, own), (next_prefix, next_label) = fixed[at - 1 : at + 2]
        if not (label and is_mark[at] and touches_next[at - 1]):
            continue
        leads_on = touches_next[at] and next_label == label
        # Two whole names with an untagged mark between them are two: London-Paris.
        is_bridge = leads_on and (next_prefix not in OPENS or words[at] in APOSTROPHES)
        start = places[at][0]
        ends_initials = INITIALS.fullmatch(text, max(start - 2, 0), start + 1)
        if own == label or is_bridge or ends_initials:
            fixed[at - 1] = "B" if fixed[at - 1][0] in OPENS else "I", label
            fixed[at] = "E" if prefix in CLOSES and not leads_on else "I", label
            if leads_on:
                fixed[at + 1] = "E" if next_prefix in CLOSES else "I", label

    spans = []
    for label, first, stop in _spans(fixed):
        while first < stop and is_mark[first]:
            is_sigil = words[first] in SIGILS and touches_next[first]
            if is_sigil and first + 1 < stop and not is_mark[first + 1]:
                break
            first += 1
        if first < stop:
            spans.append((label, first, stop))
    return spans
