"""BertTokenizer: WordPiece behind the interface of tokenizer.py."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from minibert.base.arguments import transformers_arguments
from minibert.base.files import PathLike
from minibert.errors import CheckpointError
from minibert.tokenizer import storage
from minibert.tokenizer.normalizer import Normalizer
from minibert.tokenizer.splitter import WordPieceSplitter
from minibert.tokenizer.tokenizer import CLITICS, Tokenizer
from minibert.tokenizer.wordpiece import CONTINUATION, LONGEST_WORD

# Our settings, and their names in tokenizer.json.
NORMALIZER_NAMES = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


class BertTokenizer(Tokenizer):
    """Turns text into the ids that BERT reads, and back.

    `vocab` is the path of a vocab.txt, a list of pieces, or a dict from piece to id.
    Unless told, it lowercases if the vocabulary has no capitals, and strips accents if it
    lowercases.
    """

    own_settings = tuple(NORMALIZER_NAMES)
    normalizer: Normalizer

    @transformers_arguments
    def __init__(
        self,
        vocab: PathLike | Sequence[str] | dict[str, int],
        do_lower_case: bool | None = None,
        *,
        strip_accents: bool | None = None,
        tokenize_chinese_chars: bool = True,
        **settings: Any,
    ) -> None:
        if isinstance(vocab, str | os.PathLike):
            vocab = storage.read_pieces(Path(vocab))
        pieces = storage.pieces_by_id(vocab) if isinstance(vocab, dict) else list(vocab)
        settings = self.defaults | settings
        if (unknown := settings.get("unk_token", "[UNK]")) not in pieces:
            raise CheckpointError(f"the vocabulary has no {unknown}; add it or set unk_token")
        if do_lower_case is None:
            do_lower_case = not any(piece.isalpha() and piece != piece.lower() for piece in pieces)
        self.do_lower_case = do_lower_case
        self.strip_accents = strip_accents
        self.tokenize_chinese_chars = tokenize_chinese_chars
        self.normalizer = Normalizer(do_lower_case, strip_accents, tokenize_chinese_chars)
        super().__init__(pieces, **settings)

    def convert_tokens_to_string(self, tokens: Sequence[str]) -> str:
        parts = list(tokens[:1])
        for token in tokens[1:]:
            joins = token.startswith((CONTINUATION, *CLITICS))
            parts.append(token.removeprefix(CONTINUATION) if joins else " " + token)
        return "".join(parts)

    def _cleaned(self, text: str) -> str:
        return text.replace(" ' ", "'")

    def _new_splitter(self, find_special: bool) -> WordPieceSplitter:
        parts = self.vocabulary, self.normalizer, self.unk_token
        return WordPieceSplitter(*parts, find_special, trim_offsets=self.separators == 2)

    @classmethod
    def _arguments(cls, saved: storage.Saved) -> dict[str, Any]:
        saved.require("model", type="WordPiece", continuing_subword_prefix=CONTINUATION)
        saved.require("normalizer", type="BertNormalizer")
        saved.require("pre_tokenizer", type="BertPreTokenizer")
        normalizer = saved.whole.get("normalizer") or {}
        in_file = {x: normalizer[its] for x, its in NORMALIZER_NAMES.items() if its in normalizer}
        stated = saved.settings(cls.own_settings)
        if saved.follows_the_file:  # transformers' BertTokenizer would ignore these
            unknown = stated.get("unk_token", "[UNK]")
            saved.require("model", max_input_chars_per_word=LONGEST_WORD, unk_token=unknown)
            saved.require("normalizer", clean_text=True)
            if saved.framing(stated) != (1, 1):
                saved.refuse("a post_processor that frames texts in another way")
            stated |= in_file
        if (
            saved.follows_the_file or saved.kind == "DistilBert"
        ) and "model_input_names" not in stated:
            stated["model_input_names"] = ["input_ids", "attention_mask"]
        pieces = storage.pieces_by_id(saved.whole["model"]["vocab"]) if saved.whole else []
        # A repeated line leaves a gap in tokenizer.json, which only vocab.txt can fill.
        if (not pieces or "" in pieces) and (saved.folder / "vocab.txt").exists():
            pieces = storage.read_pieces(saved.folder / "vocab.txt")
        if not pieces:
            raise CheckpointError(
                f"{saved.folder} has no vocabulary; it needs vocab.txt or tokenizer.json"
            )
        return in_file | stated | {"vocab": pieces}

    def _write_steps(self, folder: Path) -> dict[str, Any]:
        lines = "".join(piece + "\n" for piece in self.vocabulary.pieces)
        (folder / "vocab.txt").write_bytes(lines.encode())
        return {
            "normalizer": {
                "type": "BertNormalizer",
                "clean_text": True,
                **{its: getattr(self, ours) for ours, its in NORMALIZER_NAMES.items()},
            },
            "pre_tokenizer": {"type": "BertPreTokenizer"},
            "decoder": {"type": "WordPiece", "prefix": CONTINUATION, "cleanup": True},
            "model": {
                "type": "WordPiece",
                "unk_token": self.unk_token,
                "continuing_subword_prefix": CONTINUATION,
                "max_input_chars_per_word": LONGEST_WORD,
                "vocab": self.vocabulary.piece_ids,
            },
        }
