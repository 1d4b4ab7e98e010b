"""Telling minibert's own classes from a user's subclasses of them."""


def is_ours(kind: type) -> bool:
    return kind.__module__.startswith("minibert.")
