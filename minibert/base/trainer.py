"""Being recognised by transformers' Trainer, without importing transformers.

Trainer calls `save_pretrained` only on an instance of its own model class, and pads batches only
for an instance of its own tokenizer class. For any other it saves weights with no config, and
crashes on rows of unequal length.
"""

import sys
from functools import cache
from typing import TYPE_CHECKING, ClassVar


class KnownToTrainer:
    """`isinstance` tries an object's type, and then its `__class__`. So when Trainer's own module
    asks, that names a subclass of the class it looks for. All other code sees the true one."""

    counts_as: ClassVar[str]  # the name of transformers' class

    if not TYPE_CHECKING:

        @property
        def __class__(self):
            asker = sys._getframe(1).f_globals
            if asker.get("__name__") == "transformers.trainer" and self.counts_as in asker:
                return _subclass_of_both(type(self), asker[self.counts_as])
            return type(self)

        @__class__.setter
        def __class__(self, kind):  # torch's parametrizations assign it
            vars(object)["__class__"].__set__(self, kind)


@cache
def _subclass_of_both(ours: type, theirs: type) -> type:
    """It is never instantiated. Trainer reads its name, and the signature of its `forward`."""
    return type(ours.__name__, (ours, theirs), {})
