"""The tokenizers of BERT's relatives, and choosing one by a checkpoint's files.

PreTrainedTokenizerFast does what a tokenizer.json says. As in transformers, each of its subclasses
takes only the vocabulary from that file, and knows its own steps.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from minibert.base.arguments import transformers_arguments
from minibert.base.files import PathLike
from minibert.errors import CheckpointError
from minibert.tokenizer import rewriting, storage
from minibert.tokenizer.bert import BertTokenizer
from minibert.tokenizer.bpe import ByteLevelBPE
from minibert.tokenizer.piece_splitter import PieceSplitter
from minibert.tokenizer.tokenizer import CLITICS, Tokenizer
from minibert.tokenizer.unigram import MARK, Unigram

Json = dict[str, Any]

NO_SEGMENTS: Json = {"model_input_names": ["input_ids", "attention_mask"]}
ANGLE_BRACKETS = NO_SEGMENTS | {
    **{"cls_token": "<s>", "bos_token": "<s>", "sep_token": "</s>", "eos_token": "</s>"},
    **{"pad_token": "<pad>", "mask_token": "<mask>", "unk_token": "<unk>"},
}
# Options of a model in tokenizer.json that we run only when they are off.
OFF = "dropout continuing_subword_prefix end_of_word_suffix byte_fallback ignore_merges"


class DistilBertTokenizer(BertTokenizer):
    defaults = NO_SEGMENTS


class MPNetTokenizer(BertTokenizer):
    defaults = ANGLE_BRACKETS | {"unk_token": "[UNK]"}
    separators, second_segment = 2, 0


class PreTrainedTokenizerFast(Tokenizer):
    """`steps` holds the normalizer, the pre_tokenizer and the model of a tokenizer.json."""

    defaults = NO_SEGMENTS
    trim_offsets = False
    normalizer: rewriting.Rewriter

    def __init__(self, steps: Json, **settings: Any) -> None:
        self.steps, model = steps, steps["model"]
        self.normalizer = rewriting.Rewriter(_normalizing_steps(steps))
        self.model = _model(steps)
        for name in settings.keys() & {"separators", "second_segment", "trim_offsets"}:
            setattr(self, name, settings.pop(name))
        vocab = model["vocab"]
        pieces = storage.pieces_by_id(vocab) if isinstance(vocab, dict) else [x for x, _ in vocab]
        super().__init__(pieces, **self.defaults | settings)

    @property
    def add_prefix_space(self) -> bool:
        return self.model.add_prefix_space

    def convert_tokens_to_string(self, tokens: Sequence[str]) -> str:
        return self.model.join(tokens)

    def piece_text(self, token_id: int) -> str:
        token = self.vocabulary.tokens[token_id]
        return self.model.join([token]).strip() or token

    def _cleaned(self, text: str) -> str:
        """BPE decodes a text exactly, so it is left alone."""
        if isinstance(self.model, Unigram):
            for clitic in CLITICS:
                text = text.replace(" " + clitic, clitic)
            text = text.replace(" ' ", "'")
        return text

    def _new_splitter(self, find_special: bool) -> PieceSplitter:
        parts = self.vocabulary, self.normalizer, self.unk_token
        return PieceSplitter(*parts, find_special, self.model, self.trim_offsets)

    @classmethod
    def _arguments(cls, saved: storage.Saved) -> Json:
        settings = saved.settings(())
        separators, second_segment = saved.framing(settings)
        steps = {name: saved.whole.get(name) for name in ("normalizer", "pre_tokenizer", "model")}
        processor = saved.whole["post_processor"]
        is_trimmed = processor["type"] == "RobertaProcessing" and processor["trim_offsets"]
        layout = {"separators": separators, "second_segment": second_segment}
        return settings | layout | {"steps": steps, "trim_offsets": is_trimmed}

    def _write_steps(self, folder: Path) -> Json:
        is_bpe = isinstance(self.model, ByteLevelBPE)
        last = (_byte_level if is_bpe else _metaspace)(self.add_prefix_space)
        model = self.steps["model"] | {"type": "BPE" if is_bpe else "Unigram"}
        return self.steps | {"model": model, "decoder": last}


class RobertaTokenizer(PreTrainedTokenizerFast):
    defaults = ANGLE_BRACKETS
    own_settings = ("add_prefix_space", "trim_offsets")
    separators, second_segment = 2, 0

    def __init__(
        self,
        vocab: dict[str, int],
        merges: Sequence[Any],
        add_prefix_space: bool = False,
        trim_offsets: bool = True,
        **settings: Any,
    ) -> None:
        model = {"type": "BPE", "vocab": vocab, "merges": merges}
        steps = {"model": model, "pre_tokenizer": _byte_level(add_prefix_space)}
        super().__init__(steps, trim_offsets=trim_offsets, **settings)

    @classmethod
    def _arguments(cls, saved: storage.Saved) -> Json:
        model = saved.whole.get("model") or saved.older_bpe_files()
        return saved.settings(cls.own_settings) | {x: model[x] for x in ("vocab", "merges")}


class XLMRobertaTokenizer(PreTrainedTokenizerFast):
    defaults = ANGLE_BRACKETS
    own_settings: tuple[str, ...] = ("add_prefix_space",)
    separators, second_segment = 2, 0

    def __init__(
        self,
        vocab: Sequence[tuple[str, float]],
        normalizers: Sequence[Json] = (),
        add_prefix_space: bool = True,
        **settings: Any,
    ) -> None:
        unknown = [piece for piece, _ in vocab].index((self.defaults | settings)["unk_token"])
        before = [{"type": "WhitespaceSplit"}, _metaspace(add_prefix_space)]
        steps = {
            "normalizer": {"type": "Sequence", "normalizers": list(normalizers)},
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": before},
            "model": {"type": "Unigram", "vocab": vocab, "unk_id": unknown},
        }
        super().__init__(steps, **settings)

    @classmethod
    def _arguments(cls, saved: storage.Saved) -> Json:
        if not saved.whole:
            raise CheckpointError(
                f"{saved.folder} has no tokenizer.json, and minibert reads no SentencePiece file; "
                "load and save the tokenizer with transformers once"
            )
        tables = [x for x in _listed(saved.whole["normalizer"]) if x["type"] == "Precompiled"]
        vocab = saved.whole["model"]["vocab"]
        return saved.settings(cls.own_settings) | {"vocab": vocab, "normalizers": tables}


class AlbertTokenizer(XLMRobertaTokenizer):
    defaults = NO_SEGMENTS | {
        **{"bos_token": "[CLS]", "eos_token": "[SEP]"},
        **{"unk_token": "<unk>", "pad_token": "<pad>"},
    }
    own_settings = ("add_prefix_space", "do_lower_case", "keep_accents")
    separators, second_segment = 1, 1

    def __init__(
        self,
        vocab: Sequence[tuple[str, float]],
        normalizers: Sequence[Json] = (),
        do_lower_case: bool = True,
        keep_accents: bool = False,
        **settings: Any,
    ) -> None:
        self.do_lower_case, self.keep_accents = do_lower_case, keep_accents
        quotes = [
            {"type": "Replace", "pattern": {"String": x}, "content": '"'} for x in ("``", "''")
        ]
        names = ["NFKD", "StripAccents"] * (not keep_accents) + ["Lowercase"] * do_lower_case
        super().__init__(vocab, [*quotes, *({"type": x} for x in names), *normalizers], **settings)


BertTokenizerFast = BertTokenizer
DistilBertTokenizerFast = DistilBertTokenizer
MPNetTokenizerFast = MPNetTokenizer
RobertaTokenizerFast = RobertaTokenizer
XLMRobertaTokenizerFast = XLMRobertaTokenizer
AlbertTokenizerFast = AlbertTokenizer


class AutoTokenizer:
    @staticmethod
    @transformers_arguments
    def from_pretrained(name: PathLike, **options: Any) -> Any:
        """Load the tokenizer that a checkpoint's files name."""
        return Tokenizer.load(name, options, _class_for)


def _class_for(saved: storage.Saved) -> type[Tokenizer]:
    if saved.follows_the_file:
        vocab = (saved.whole.get("model") or {}).get("vocab")
        is_wordpiece = isinstance(vocab, dict) and "merges" not in saved.whole["model"]
        return BertTokenizer if is_wordpiece or not saved.whole else PreTrainedTokenizerFast
    known = [DistilBertTokenizer, MPNetTokenizer, RobertaTokenizer, XLMRobertaTokenizer]
    by_kind = {x.__name__.removesuffix("Tokenizer"): x for x in (*known, AlbertTokenizer)}
    if saved.kind not in (*by_kind, *storage.SAME_AS_BERTS):
        saved.refuse(f"the tokenizer class {saved.class_name}")
    return by_kind.get(saved.kind, BertTokenizer)


def _byte_level(add_prefix_space: bool) -> Json:
    return {"type": "ByteLevel", "add_prefix_space": add_prefix_space, "trim_offsets": True}


def _metaspace(add_prefix_space: bool) -> Json:
    scheme = "always" if add_prefix_space else "never"
    return {"type": "Metaspace", "replacement": MARK, "prepend_scheme": scheme}


def _listed(step: Json | None) -> list[Json]:
    if step and step["type"] == "Sequence":
        parts = step.get("normalizers") or step.get("pretokenizers") or []
        return [each for part in parts for each in _listed(part)]
    return [step] if step else []


def _lacking(what: str) -> CheckpointError:
    return CheckpointError(f"this tokenizer has {what}, which minibert lacks; choose another")


def _normalizing_steps(steps: Json) -> list[rewriting.Step]:
    listed, found = _listed(steps.get("normalizer")), list[rewriting.Step]()
    while listed:
        step = listed.pop(0)
        if step["type"] == "NFKD" and listed[:1] == [{"type": "StripAccents"}]:
            found.append(rewriting.EachCharacter(rewriting.without_accents))
            del listed[0]
        elif step["type"] == "Lowercase":
            found.append(rewriting.EachCharacter(str.lower))
        elif step["type"] == "NFC":
            found.append(rewriting.compose)
        elif step["type"] == "Precompiled":
            found.append(rewriting.StoredTable(step["precompiled_charsmap"]))
        elif step["type"] == "Replace" and "String" in step["pattern"]:
            found.append(rewriting.Replace(step["pattern"]["String"], step["content"]))
        else:
            raise _lacking(f"the normalizer {step['type']} {step.get('pattern', '')}".strip())
    return found


def _model(steps: Json) -> ByteLevelBPE | Unigram:
    model, before = steps["model"], _listed(steps["pre_tokenizer"])
    kind = model.get("type") or ("BPE" if "merges" in model else "Unigram")
    names, last = [step["type"] for step in before], before[-1] if before else {}
    if option := next(filter(model.get, OFF.split()), None):
        raise _lacking(f"a model with {option}")
    if (kind, names) == ("BPE", ["ByteLevel"]) and last.get("use_regex", True):
        merges: Any = [tuple(x.split(" ") if isinstance(x, str) else x) for x in model["merges"]]
        return ByteLevelBPE(merges, last["add_prefix_space"])
    if kind == "Unigram" and names in (["Metaspace"], ["WhitespaceSplit", "Metaspace"]):
        scheme = last.get("prepend_scheme", "always" if last.get("add_prefix_space") else "never")
        if scheme == "first" or last["replacement"] != MARK or not last.get("split", True):
            raise _lacking(f"the pre_tokenizer {last}")
        return Unigram(dict(model["vocab"]), scheme == "always", merge_spaces=len(names) == 2)
    raise _lacking(f"the model {kind} after the pre_tokenizer {', '.join(names) or None}")
