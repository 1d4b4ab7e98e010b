"""parity(): how far minibert is from transformers on one checkpoint, from tokenizer to logits."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from minibert.base.defaults import BERT
from minibert.base.files import PathLike
from minibert.base.terminal import table
from minibert.errors import CheckpointError, require_extra
from minibert.family.auto import AutoConfig, AutoModel, family_class
from minibert.model import BertModel
from minibert.tokenizer import AutoTokenizer

TEXTS = (
    "The capital of France is [MASK].",
    "hi",
    "Zoë's naïve café in İzmir sold 3½ crêpes for $12.50 — unbelievably quickly!",
    "東京タワー is tall;\t한국어, ΟΔΟΣ and Привет\u200b are\nnot English. 🙂",
)
FLOAT64_LIMIT = 1e-9
FLOAT32_LIMIT = 1e-4  # or three times the reference's own rounding error, if that is larger


class Difference(NamedTuple):
    stage: str
    float32: float
    float32_limit: float
    float64: float

    @property
    def passed(self) -> bool:
        return self.float32 <= self.float32_limit and self.float64 <= FLOAT64_LIMIT


@dataclass(frozen=True, repr=False)
class ParityReport:
    texts: int
    texts_tokenized_differently: int
    differences: list[Difference]

    @property
    def passed(self) -> bool:
        return not self.texts_tokenized_differently and all(d.passed for d in self.differences)

    def __repr__(self) -> str:
        rows: list[Sequence[str]] = [
            ("largest difference", "float32", "limit", "float64", "limit", "")
        ]
        for each in self.differences:
            rounded = (f"{number:.1e}" for number in (*each[1:], FLOAT64_LIMIT))
            rows.append((each.stage, *rounded, "ok" if each.passed else "TOO LARGE"))
        same = self.texts - self.texts_tokenized_differently
        verdict = (
            "minibert equals transformers."
            if self.passed
            else "minibert DIFFERS from transformers."
        )
        tokenizer = f"tokenizer: the same ids and offsets on {same} of {self.texts} texts"
        return "\n\n".join([tokenizer, table(rows), verdict])


@torch.no_grad()
def parity(name: PathLike = BERT, texts: Sequence[str] = TEXTS) -> ParityReport:
    """Run both libraries on the same texts, each from its own reading of the checkpoint."""
    require_extra("transformers", "parity")
    config, tokenizer = AutoConfig.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    head = next(iter(config.architectures or []), "").partition("For")[2]
    try:
        ours = family_class(config.model_type, f"For{head}", name).from_pretrained(name)
    except CheckpointError:  # it has no head, whatever its config says
        ours = None
    if ours is None or head == "MultipleChoice":
        ours = AutoModel.from_pretrained(name)
    texts = list(map(tokenizer.with_own_mask, texts))

    import transformers

    with _quiet(transformers.logging):
        theirs = getattr(transformers, type(ours).__name__).from_pretrained(
            name, attn_implementation="eager", dtype=torch.float32
        )
    encoded, expected = (
        each(list(texts), return_offsets_mapping=True)
        for each in (tokenizer, transformers.AutoTokenizer.from_pretrained(name))
    )
    mismatched = sum(
        any(encoded[key][row] != expected[key][row] for key in encoded) for row in range(len(texts))
    )
    batch = tokenizer(
        list(texts),
        padding=True,
        truncation=True,
        max_length=config.longest_input,
        return_tensors="pt",
    )
    with_pooler = isinstance(ours, BertModel) and ours.pooler is not None
    our32, their32 = (dict(_stages(model, batch, with_pooler)) for model in (ours, theirs))
    with StayingInFloat64():
        our64, their64 = (dict(_stages(x.double(), batch, with_pooler)) for x in (ours, theirs))
    differences = [
        Difference(
            stage,
            _largest(our32[stage] - their32[stage]),
            max(FLOAT32_LIMIT, 3 * _largest(their32[stage] - their64[stage])),
            _largest(our64[stage] - their64[stage]),
        )
        for stage in our32
    ]
    return ParityReport(len(texts), mismatched, differences)


class StayingInFloat64(TorchFunctionMode):
    """transformers' ModernBERT casts to float32 for its rotation, its softmax and its losses, even
    from float64. Within this mode it does not, so that one bound serves every model."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (Tensor.float, torch.nn.functional.softmax) and args[0].dtype == torch.float64:
            return args[0] if func is Tensor.float else func(*args, **kwargs | {"dtype": None})
        return func(*args, **kwargs or {})


@contextmanager
def _quiet(logging: Any) -> Iterator[None]:
    """transformers lists the weights that it leaves unused, which is no finding."""
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


def _stages(
    model: Any, batch: dict[str, Tensor], with_pooler: bool
) -> Iterator[tuple[str, Tensor]]:
    """Each output at the real tokens."""
    real = batch["attention_mask"].bool()
    out = model(**batch, output_hidden_states=True, output_attentions=True, return_dict=True)
    maps = out.attentions
    yield "embeddings", out.hidden_states[0][real]
    for layer, (weights, hidden) in enumerate(zip(maps, out.hidden_states[1:], strict=True)):
        yield f"layer {layer} attention", weights.transpose(1, 2)[real]
        yield f"layer {layer} output", hidden[real]
    if with_pooler:
        yield "pooler", out.pooler_output
    for key, value in out.items():
        if key.endswith("logits"):
            per_token = value.dim() == 3 or key in ("start_logits", "end_logits")
            yield key, value[real] if per_token else value


def _largest(difference: Tensor) -> float:
    return difference.abs().max().item()
