"""From a tag for each word to the entities that they spell, in IOB1, IOB2, BIOES or BILOU."""

from collections.abc import Sequence

OPENS = "BSU"  # begin, single, unit
CLOSES = "ELSU"  # end, last


def split_tag(tag: str) -> tuple[str, str]:
    """ "B-PER" -> ("B", "PER"). A tag with no prefix reads as inside, and "O" as no entity."""
    if len(tag) > 2 and tag[0] in "BIELSU" and tag[1] in "-_":
        return tag[0], tag[2:]
    if tag in ("B", "I"):
        return tag, "ENTITY"
    return ("O", "") if tag == "O" else ("I", tag)


def tag_spans(tags: Sequence[str]) -> list[tuple[str, int, int]]:
    """(label, first word, last word + 1) for each entity.

    One rule reads every scheme: a word continues the entity before it, unless its tag opens
    one, the label changes, or that entity was closed.
    """
    spans: list[tuple[str, int, int]] = []
    open_label = ""
    for index, tag in enumerate(tags):
        prefix, label = split_tag(tag)
        if label and label == open_label and prefix not in OPENS:
            spans[-1] = (label, spans[-1][1], index + 1)
        elif label:
            spans.append((label, index, index + 1))
        open_label = "" if prefix in CLOSES else label
    return spans
