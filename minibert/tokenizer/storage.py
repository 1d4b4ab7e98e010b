"""Reading and writing a checkpoint's tokenizer files, in the forms that transformers uses."""

from pathlib import Path
from typing import Any, NoReturn

from minibert.base.files import write_json
from minibert.base.layout import read_json
from minibert.base.ours import is_ours
from minibert.base.settings import FAMILIES
from minibert.errors import CheckpointError
from minibert.tokenizer.vocabulary import AddedToken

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
    "model_max_length",
    "padding_side",
    "truncation_side",
    "split_special_tokens",
    "clean_up_tokenization_spaces",
    "model_input_names",
)
# transformers' classes that split and frame text as BERT's does.
SAME_AS_BERTS = ("Bert", "ConvBert", "Electra", "LayoutLM", "Lxmert", "MobileBert", "SqueezeBert")
# And those that do whatever tokenizer.json says.
FROM_THE_FILE = ("PreTrained", "TokenizersBackend", "ModernBert")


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


class Saved:
    """The files of one checkpoint's tokenizer."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        names = "special_tokens_map.json", "tokenizer_config.json"
        self.files = [read_json(folder / name) for name in names]
        self.config, self.model = self.files[0] | self.files[1], read_json(folder / "config.json")
        self.whole = read_json(folder / "tokenizer.json")  # its padding and truncation are not read
        family = FAMILIES.get(self.model.get("model_type", "bert"), "Bert")
        self.named = self.config.get("tokenizer_class") or self.model.get("tokenizer_class")
        # transformers 5 takes BERT's own class for a DistilBERT that names none.
        self.class_name = self.named or f"{family.removeprefix('Distil')}Tokenizer"
        self.kind = self.class_name.removesuffix("Fast").removesuffix("Tokenizer")
        self.follows_the_file = self.kind in FROM_THE_FILE
        if self.config.get("auto_map"):
            self.refuse(f"the tokenizer class {self.config['auto_map']}")

    def refuse(self, what: str) -> NoReturn:
        raise CheckpointError(f"{self.folder} has {what}; try AutoTokenizer, or another checkpoint")

    def check_class(self, kind: type) -> type:
        """A class reads the files that were saved for it, and those that name no class."""
        names = {x.__name__.removesuffix("Fast").removesuffix("Tokenizer") for x in kind.__mro__}
        if "Bert" in names:
            names |= {*SAME_AS_BERTS, "DistilBert"}
        if self.named and not (self.follows_the_file or self.kind in names):
            self.refuse(f"the tokenizer class {self.class_name}")
        return kind

    def require(self, step: str, **expected: Any) -> None:
        for key, value in expected.items() if self.whole else ():
            found = self.whole[step].get(key, value) if self.whole.get(step) else None
            if found != value:
                self.refuse(f"a tokenizer whose {step} has the {key} {found!r}")

    def settings(self, own: tuple[str, ...]) -> dict[str, Any]:
        names = [name for name in SETTINGS + own if self.config.get(name) is not None]
        settings: dict[str, Any] = {
            x: _content(self.config[x]) if x in SPECIAL_TOKENS else self.config[x] for x in names
        }
        if settings.get("model_max_length", 1e30) > 1e9:  # transformers writes 1e30 for "unknown"
            settings["model_max_length"] = self.model.get("max_position_embeddings", 512)
        return settings

    def framing(self, settings: dict[str, Any]) -> tuple[int, int]:
        """How many separators stand between two texts, and the segment of the second."""
        cls, sep = settings.get("cls_token", "[CLS]"), settings.get("sep_token", "[SEP]")
        processor = self.whole.get("post_processor") or {}
        known = {"BertProcessing": (1, 1), "RobertaProcessing": (2, 0)}
        named = known.get(processor.get("type", ""))
        if named and [processor["cls"][0], processor["sep"][0]] == [cls, sep]:
            return named
        for framing in [(1, 1), (1, 0), (2, 0)]:
            if _template(cls, sep, *framing).items() <= processor.items():
                return framing
        self.refuse("a post_processor that frames texts in another way")

    def older_bpe_files(self) -> dict[str, Any]:
        if not ((self.folder / "vocab.json").exists() and (self.folder / "merges.txt").exists()):
            self.refuse("no tokenizer.json, nor vocab.json and merges.txt")
        vocab, path = read_json(self.folder / "vocab.json"), self.folder / "merges.txt"
        lines = path.read_text(encoding="utf-8-sig").splitlines()
        merges = [
            line.split() for line in lines if line.strip() and not line.startswith("#version")
        ]
        if not merges or not all(len(pair) == 2 and "".join(pair) in vocab for pair in merges):
            raise CheckpointError(f"{path} does not hold merges of vocab.json's pieces; replace it")
        return {"vocab": vocab, "merges": merges}

    def added_tokens(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Those that have an id, and more special ones, which may have none yet."""
        declared = list(dict.fromkeys(token for file in self.files for token in _declared(file)))
        special = [settings[name] for name in SPECIAL_TOKENS if name in settings] + declared
        entries = {
            index: {"content": content, "special": content in special}
            for content, index in read_json(self.folder / "added_tokens.json").items()
        }
        entries |= {entry["id"]: entry for entry in self.whole.get("added_tokens", [])}
        entries |= {int(key): x for key, x in self.config.get("added_tokens_decoder", {}).items()}
        added = {i: AddedToken.like(x, x["content"] in special) for i, x in sorted(entries.items())}
        return {"added_tokens_decoder": added, "additional_special_tokens": declared}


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


def _content(token: str | dict[str, str]) -> str:
    return token["content"] if isinstance(token, dict) else token


def _template(cls: str, sep: str, separators: int, second_segment: int) -> dict[str, Any]:
    """How tokenizer.json describes the rows of one text and of a pair."""
    single = [(cls, 0), ("A", 0), (sep, 0)]
    pair = [*single, *[(sep, 0)] * (separators - 1), ("B", second_segment), (sep, second_segment)]
    return {"type": "TemplateProcessing"} | {
        name: [
            {"Sequence" if part in ("A", "B") else "SpecialToken": {"id": part, "type_id": segment}}
            for part, segment in row
        ]
        for name, row in [("single", single), ("pair", pair)]
    }


def _post_processor(tokenizer: Any) -> dict[str, Any]:
    cls, sep = ([x, tokenizer.vocab[x]] for x in (tokenizer.cls_token, tokenizer.sep_token))
    framing = tokenizer.separators, tokenizer.second_segment
    if framing == (1, 1):
        return {"type": "BertProcessing", "cls": cls, "sep": sep}
    if tokenizer.splitter().trim_offsets:
        spaces = {
            "trim_offsets": True,
            "add_prefix_space": getattr(tokenizer, "add_prefix_space", False),
        }
        return {"type": "RobertaProcessing", "cls": cls, "sep": sep} | spaces
    special = {x: {"id": x, "ids": [index], "tokens": [x]} for x, index in (cls, sep)}
    return _template(cls[0], sep[0], *framing) | {"special_tokens": special}


def write_tokenizer(folder: Path, tokenizer: Any, steps: dict[str, Any]) -> None:
    tokens = sorted(tokenizer.vocabulary.added.items())
    added = {index: token._asdict() for index, token in tokens}
    named = tokenizer.special_tokens_map.values()
    kind = next(filter(is_ours, type(tokenizer).__mro__))
    config = {
        "tokenizer_class": kind.__name__,
        **{name: getattr(tokenizer, name) for name in SETTINGS + tokenizer.own_settings},
        "added_tokens_decoder": added,
    }
    if more := [x.content for _, x in tokens if x.special and x.content not in named]:
        config["additional_special_tokens"] = more
    write_json(folder / "tokenizer_config.json", config)
    listed = [{"id": index, **entry} for index, entry in added.items()]
    whole = {"version": "1.0", "added_tokens": listed, "post_processor": _post_processor(tokenizer)}
    write_json(folder / "tokenizer.json", whole | steps)
