"""Reading and writing a checkpoint's tokenizer files, in the forms that transformers uses."""

from pathlib import Path
from typing import Any

from minibert.base.files import write_json
from minibert.base.hub import read_json
from minibert.errors import CheckpointError
from minibert.tokenizer.vocabulary import AddedToken, Vocabulary
from minibert.tokenizer.wordpiece import CONTINUATION, LONGEST_WORD

SPECIAL_TOKENS = ("unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
SETTINGS = (
    *SPECIAL_TOKENS,
    "do_lower_case",
    "strip_accents",
    "tokenize_chinese_chars",
    "model_max_length",
    "padding_side",
    "truncation_side",
    "split_special_tokens",
    "clean_up_tokenization_spaces",
)
# Our settings, and their names in tokenizer.json.
NORMALIZER_NAMES = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


def read_pieces(path: Path) -> list[str]:
    """The lines of vocab.txt. Only a line feed ends one: some vocabularies hold U+2028."""
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise CheckpointError(f"{path} is not UTF-8; save it as UTF-8") from error
    return [line.removesuffix("\r") for line in text.removesuffix("\n").split("\n")]


def pieces_by_id(ids: dict[str, int]) -> list[str]:
    if not all(isinstance(index, int) and 0 <= index < 2 * len(ids) for index in ids.values()):
        raise CheckpointError("a vocabulary's ids must count up from 0; fix or replace it")
    pieces = [""] * (max(ids.values(), default=-1) + 1)
    for piece, index in ids.items():
        pieces[index] = piece
    return pieces


def read_tokenizer(folder: Path) -> tuple[list[str], dict[str, Any], dict[int, AddedToken]]:
    """A checkpoint's pieces, its settings, and its added tokens by id."""
    config = read_json(folder / "special_tokens_map.json") | read_json(
        folder / "tokenizer_config.json"
    )
    whole = read_json(folder / "tokenizer.json")  # its padding and truncation are not settings
    try:
        _check_kind(folder, config, whole)
        pieces = _read_vocabulary(folder, whole)
        return pieces, _read_settings(folder, config, whole), _read_added(folder, config, whole)
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise CheckpointError(
            f"the tokenizer files in {folder} are malformed ({error!r}); fix or replace them"
        ) from error


def _check_kind(folder: Path, config: dict[str, Any], whole: dict[str, Any]) -> None:
    normalizer = (whole.get("normalizer") or {}).get("type") if whole else "BertNormalizer"
    algorithm = whole.get("model", {}).get("type", "WordPiece")
    other = [
        algorithm != "WordPiece" and algorithm,
        normalizer != "BertNormalizer" and f"{normalizer} normalizer",
        config.get("word_tokenizer_type", "basic") != "basic" and config["word_tokenizer_type"],
        config.get("subword_tokenizer_type") not in (None, "wordpiece") and "character",
    ]
    if kind := next(filter(None, other), None):
        raise CheckpointError(f"{folder} has a {kind} tokenizer; use one with BERT's WordPiece")


def _read_vocabulary(folder: Path, whole: dict[str, Any]) -> list[str]:
    pieces = pieces_by_id(whole["model"]["vocab"]) if whole else []
    # A repeated line leaves a gap in tokenizer.json, which only vocab.txt can fill.
    if (not pieces or "" in pieces) and (folder / "vocab.txt").exists():
        pieces = read_pieces(folder / "vocab.txt")
    if not pieces:
        raise CheckpointError(f"{folder} has no vocabulary; it needs vocab.txt or tokenizer.json")
    return pieces


def _read_settings(folder: Path, config: dict[str, Any], whole: dict[str, Any]) -> dict[str, Any]:
    normalizer = whole.get("normalizer", {})
    settings = {
        ours: normalizer[its] for ours, its in NORMALIZER_NAMES.items() if its in normalizer
    }
    settings |= {name: config[name] for name in SETTINGS if config.get(name) is not None}
    for name in settings.keys() & SPECIAL_TOKENS:
        settings[name] = _content(settings[name])
    if settings.get("model_max_length", 1e30) > 1e9:  # transformers writes 1e30 for "unknown"
        positions = read_json(folder / "config.json").get("max_position_embeddings", 512)
        settings["model_max_length"] = positions
    return settings


def _read_added(
    folder: Path, config: dict[str, Any], whole: dict[str, Any]
) -> dict[int, AddedToken]:
    extra = config.get("additional_special_tokens") or config.get("extra_special_tokens") or []
    special = set(map(_content, extra))
    entries = {
        index: {"content": content, "special": content in special}
        for content, index in read_json(folder / "added_tokens.json").items()
    }
    entries |= {entry["id"]: entry for entry in whole.get("added_tokens", [])}
    entries |= {int(key): entry for key, entry in config.get("added_tokens_decoder", {}).items()}
    added = {}
    for index, entry in sorted(entries.items()):
        if any(entry.get(flag) for flag in ("single_word", "lstrip", "rstrip")):
            raise CheckpointError(
                f"{folder} sets single_word, lstrip or rstrip on {entry['content']!r}, which "
                "minibert does not support; set them to false in the tokenizer files"
            )
        is_special = entry.get("special", False)
        added[index] = AddedToken(
            entry["content"], is_special, entry.get("normalized", not is_special)
        )
    return added


def _content(token: str | dict[str, str]) -> str:
    return token["content"] if isinstance(token, dict) else token


def write_tokenizer(folder: Path, vocabulary: Vocabulary, settings: dict[str, Any]) -> None:
    flags = {"single_word": False, "lstrip": False, "rstrip": False}
    added = {index: token._asdict() | flags for index, token in sorted(vocabulary.added.items())}
    cls, sep = (
        [settings[name], vocabulary.ids[settings[name]]] for name in ("cls_token", "sep_token")
    )
    lines = "".join(piece + "\n" for piece in vocabulary.pieces)
    (folder / "vocab.txt").write_bytes(lines.encode())
    write_json(
        folder / "tokenizer_config.json",
        {"tokenizer_class": "BertTokenizer", **settings, "added_tokens_decoder": added},
    )
    write_json(
        folder / "tokenizer.json",
        {
            "version": "1.0",
            "added_tokens": [{"id": index, **entry} for index, entry in added.items()],
            "normalizer": {
                "type": "BertNormalizer",
                "clean_text": True,
                **{its: settings[ours] for ours, its in NORMALIZER_NAMES.items()},
            },
            "pre_tokenizer": {"type": "BertPreTokenizer"},
            "post_processor": {"type": "BertProcessing", "cls": cls, "sep": sep},
            "decoder": {"type": "WordPiece", "prefix": CONTINUATION, "cleanup": True},
            "model": {
                "type": "WordPiece",
                "unk_token": settings["unk_token"],
                "continuing_subword_prefix": CONTINUATION,
                "max_input_chars_per_word": LONGEST_WORD,
                "vocab": vocabulary.piece_ids,
            },
        },
    )
