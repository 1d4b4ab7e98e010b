"""Reading and writing a checkpoint's tokenizer files, in the forms that transformers uses."""

from pathlib import Path
from typing import Any, NoReturn

from minibert.base.files import write_json
from minibert.base.layout import read_json
from minibert.errors import CheckpointError
from minibert.tokenizer.vocabulary import AddedToken, Vocabulary
from minibert.tokenizer.wordpiece import CONTINUATION, LONGEST_WORD

SPECIAL_TOKENS = (
    "unk_token",
    "sep_token",
    "pad_token",
    "cls_token",
    "mask_token",
    "bos_token",
    "eos_token",
)
MORE_SPECIAL_TOKENS = ("additional_special_tokens", "extra_special_tokens")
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
    "model_input_names",
)
# transformers' classes that split and frame text as BERT's does. Some leave out the segment ids.
WITH_SEGMENTS = ("Bert", "ConvBert", "Electra", "LayoutLM", "Lxmert", "MobileBert", "SqueezeBert")
FROM_THE_FILE = ("PreTrained", "TokenizersBackend")  # these do whatever tokenizer.json says
WITHOUT_SEGMENTS = ("DistilBert", *FROM_THE_FILE)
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


def read_tokenizer(folder: Path) -> dict[str, Any]:
    """The arguments of the tokenizer's constructor."""
    files = [read_json(folder / x) for x in ("special_tokens_map.json", "tokenizer_config.json")]
    config, model = files[0] | files[1], read_json(folder / "config.json")
    whole = read_json(folder / "tokenizer.json")  # its padding and truncation are not settings
    try:
        name = config.get("tokenizer_class") or model.get("tokenizer_class") or "BertTokenizer"
        kind = name.removesuffix("Fast").removesuffix("Tokenizer")
        if kind not in WITH_SEGMENTS + WITHOUT_SEGMENTS or config.get("auto_map"):
            _refuse(folder, f"the tokenizer class {config.get('auto_map') or name}")
        settings = _read_settings(config, whole, kind, model.get("max_position_embeddings", 512))
        if whole:
            _check_steps(folder, whole, settings if kind in FROM_THE_FILE else None)
        declared = list(dict.fromkeys(token for file in files for token in _declared(file)))
        named = [settings[name] for name in SPECIAL_TOKENS if name in settings]
        return settings | {
            "vocab": _read_vocabulary(folder, whole),
            "added_tokens_decoder": _read_added(folder, config, whole, named + declared),
            "additional_special_tokens": declared,
        }
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise CheckpointError(
            f"the tokenizer files in {folder} are malformed ({error!r}); fix or replace them"
        ) from error


def _refuse(folder: Path, what: str) -> NoReturn:
    raise CheckpointError(f"{folder} has {what}, and minibert has only BERT's; choose another")


def _check_steps(folder: Path, whole: dict[str, Any], settings: dict[str, Any] | None) -> None:
    """Given the `settings`, also check what transformers' own BertTokenizer would ignore."""
    expected: list[tuple[str, str, Any]] = [
        ("model", "type", "WordPiece"),
        ("model", "continuing_subword_prefix", CONTINUATION),
        ("normalizer", "type", "BertNormalizer"),
        ("pre_tokenizer", "type", "BertPreTokenizer"),
    ]
    if settings is not None:
        expected += [
            ("model", "max_input_chars_per_word", LONGEST_WORD),
            ("model", "unk_token", settings.get("unk_token", "[UNK]")),
            ("normalizer", "clean_text", True),
        ]
    for step, key, value in expected:
        found = whole[step].get(key, value) if whole.get(step) else None
        if found != value:
            _refuse(folder, f"a tokenizer whose {step} has the {key} {found!r}")
    if settings is not None:
        cls, sep = settings.get("cls_token", "[CLS]"), settings.get("sep_token", "[SEP]")
        if _rows(whole.get("post_processor") or {}) != _bert_rows(cls, sep):
            _refuse(folder, "a tokenizer whose post_processor frames texts in another way")


def _rows(processor: dict[str, Any]) -> list[list[tuple[str, int]]]:
    """How a post-processor lays out one text and a pair: each part, and its segment."""
    if processor.get("type") == "BertProcessing":
        return _bert_rows(processor["cls"][0], processor["sep"][0])
    return [
        [(part["id"], part["type_id"]) for each in processor.get(row, []) for part in each.values()]
        for row in ("single", "pair")
    ]


def _bert_rows(cls: str, sep: str) -> list[list[tuple[str, int]]]:
    single = [(cls, 0), ("A", 0), (sep, 0)]
    return [single, [*single, ("B", 1), (sep, 1)]]


def _read_vocabulary(folder: Path, whole: dict[str, Any]) -> list[str]:
    pieces = pieces_by_id(whole["model"]["vocab"]) if whole else []
    # A repeated line leaves a gap in tokenizer.json, which only vocab.txt can fill.
    if (not pieces or "" in pieces) and (folder / "vocab.txt").exists():
        pieces = read_pieces(folder / "vocab.txt")
    if not pieces:
        raise CheckpointError(f"{folder} has no vocabulary; it needs vocab.txt or tokenizer.json")
    return pieces


def _read_settings(
    config: dict[str, Any], whole: dict[str, Any], kind: str, positions: int
) -> dict[str, Any]:
    normalizer = whole.get("normalizer") or {}
    in_file = {ours: normalizer[its] for ours, its in NORMALIZER_NAMES.items() if its in normalizer}
    stated = {name: config[name] for name in SETTINGS if config.get(name) is not None}
    settings = stated | in_file if kind in FROM_THE_FILE else in_file | stated
    if kind in WITHOUT_SEGMENTS:
        settings.setdefault("model_input_names", ["input_ids", "attention_mask"])
    for name in settings.keys() & SPECIAL_TOKENS:
        settings[name] = _content(settings[name])
    if settings.get("model_max_length", 1e30) > 1e9:  # transformers writes 1e30 for "unknown"
        settings["model_max_length"] = positions
    return settings


def _declared(file: dict[str, Any]) -> list[str]:
    """The special tokens that a file names besides SPECIAL_TOKENS."""
    tokens = [
        value
        for name, value in file.items()
        if name.endswith("_token") and name not in SPECIAL_TOKENS and isinstance(value, str | dict)
    ]
    for name in MORE_SPECIAL_TOKENS:
        more = file.get(name) or []
        tokens += more.values() if isinstance(more, dict) else more
    return list(map(_content, tokens))


def _read_added(
    folder: Path, config: dict[str, Any], whole: dict[str, Any], special: list[str]
) -> dict[int, AddedToken]:
    entries = {
        index: {"content": content, "special": content in special}
        for content, index in read_json(folder / "added_tokens.json").items()
    }
    entries |= {entry["id"]: entry for entry in whole.get("added_tokens", [])}
    entries |= {int(key): entry for key, entry in config.get("added_tokens_decoder", {}).items()}
    return {
        index: AddedToken.like(entry, entry["content"] in special)
        for index, entry in sorted(entries.items())
    }


def _content(token: str | dict[str, str]) -> str:
    return token["content"] if isinstance(token, dict) else token


def write_tokenizer(folder: Path, vocabulary: Vocabulary, settings: dict[str, Any]) -> None:
    added = {index: token._asdict() for index, token in sorted(vocabulary.added.items())}
    cls, sep = (
        [settings[name], vocabulary.ids[settings[name]]] for name in ("cls_token", "sep_token")
    )
    lines = "".join(piece + "\n" for piece in vocabulary.pieces)
    (folder / "vocab.txt").write_bytes(lines.encode())
    named = [settings[name] for name in SPECIAL_TOKENS]
    more = [x.content for x in vocabulary.added.values() if x.special and x.content not in named]
    settings = settings | {"additional_special_tokens": more, "added_tokens_decoder": added}
    write_json(folder / "tokenizer_config.json", {"tokenizer_class": "BertTokenizer", **settings})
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
