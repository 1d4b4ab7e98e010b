"""What every model shares: initialising, loading, saving, and resizing the vocabulary."""

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from minibert.base import hub
from minibert.base.checkpoint import ALIASES, modern_name, read_weights
from minibert.base.files import PathLike, staged_folder, write_json
from minibert.base.outputs import Output
from minibert.config import BertConfig
from minibert.errors import CheckpointError, InputError

if TYPE_CHECKING:
    from minibert.model import BertModel

Model = TypeVar("Model", bound="BertPreTrainedModel")
Result = TypeVar("Result", bound=Output)
# These three name their head "classifier", so only the config tells their checkpoints apart.
CLASSIFIERS = {
    "BertForSequenceClassification",
    "BertForTokenClassification",
    "BertForMultipleChoice",
}


class BertPreTrainedModel(nn.Module):
    optimized_for: str | None = None  # the precision, in a model that optimize() returned

    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self.config = config

    @property
    def base_model(self) -> "BertModel":
        """The BertModel under the head, or this model if it has no head."""
        return cast("BertModel", getattr(self, "bert", self))

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def dtype(self) -> torch.dtype:
        return next(self.parameters()).dtype

    def num_parameters(self, only_trainable: bool = False) -> int:
        return sum(p.numel() for p in self.parameters() if p.requires_grad or not only_trainable)

    def finish(self, output: Result, return_dict: bool | None) -> Result:
        """`output` itself, or a plain tuple for a caller who asked for one."""
        as_object = self.config.return_dict if return_dict is None else return_dict
        return output if as_object else output.to_tuple()  # type: ignore[return-value]

    @torch.no_grad()
    def initialize(self, root: nn.Module) -> None:
        """BERT's initialisation: small normal weights, zero biases, a neutral LayerNorm."""
        for module in root.modules():
            if isinstance(module, nn.Linear | nn.Embedding):
                nn.init.normal_(module.weight, std=self.config.initializer_range)
            if isinstance(module, nn.LayerNorm):
                module.weight.fill_(1)
            if isinstance(module, nn.Embedding) and module.padding_idx is not None:
                module.weight[module.padding_idx].zero_()
            if isinstance(bias := getattr(module, "bias", None), Tensor):
                bias.zero_()

    # The vocabulary

    def get_input_embeddings(self) -> nn.Embedding:
        return self.base_model.embeddings.word_embeddings

    def set_input_embeddings(self, embeddings: nn.Embedding) -> None:
        self.base_model.embeddings.word_embeddings = embeddings
        self.config.vocab_size = embeddings.num_embeddings
        self.tie_weights()

    def get_output_embeddings(self) -> nn.Linear | None:
        return None if (head := self._word_head()) is None else head.decoder

    def tie_weights(self) -> None:
        """One matrix both reads words in and scores them on the way out."""
        if (head := self._word_head()) is not None and self.config.tie_word_embeddings:
            head.decoder.weight = self.get_input_embeddings().weight
            head.decoder.bias = head.bias

    def _word_head(self) -> Any:
        """The masked-word head, in the models that have one."""
        return getattr(getattr(self, "cls", None), "predictions", None)

    def resize_token_embeddings(self, new_num_tokens: int) -> nn.Embedding:
        """Grow or shrink the vocabulary. A new token starts as the mean of the old ones."""
        embeddings = self.get_input_embeddings()
        embeddings.weight = _resized(embeddings.weight, new_num_tokens)
        embeddings.num_embeddings = new_num_tokens
        if (head := self._word_head()) is not None:
            head.bias = _resized(head.bias, new_num_tokens)
            head.decoder.weight = _resized(head.decoder.weight, new_num_tokens)
            head.decoder.bias = _resized(head.decoder.bias, new_num_tokens)
            head.decoder.out_features = new_num_tokens
        self.set_input_embeddings(embeddings)
        return embeddings

    # Loading and saving

    @classmethod
    def from_pretrained(
        cls: type[Model],
        name: PathLike,
        *,
        config: BertConfig | None = None,
        dtype: torch.dtype = torch.float32,
        new_head: bool = False,
        **options: Any,
    ) -> Model:
        """Load from a Hub name or a folder, in eval mode.

        Other options are the Hub's, or override the config. A head that the checkpoint lacks is
        an error unless `new_head=True`, `num_labels=` or `id2label=` asks for a random one.
        """
        hub_options = hub.take_hub_options(options)
        build = {key: options.pop(key) for key in options.keys() & {"add_pooling_layer"}}
        new_head |= bool(options.keys() & {"num_labels", "id2label", "label2id"})
        saved = BertConfig.from_pretrained(name, **hub_options)
        if config is None:
            config = saved.overridden(**options)
        elif options:
            raise InputError(f"set {', '.join(options)} on the config that you pass")
        else:
            new_head |= config.id2label != saved.id2label
        weights = read_weights(hub.locate(name, hub.WEIGHTS_FILES, **hub_options))
        if any(key.startswith(f"encoder.layer.{saved.num_hidden_layers}.") for key in weights):
            raise CheckpointError(
                f"{name} has weights for encoder.layer.{saved.num_hidden_layers}, past the "
                "num_hidden_layers of its config.json; fix the config"
            )
        if CLASSIFIERS.intersection(saved.architectures or []) - {c.__name__ for c in cls.__mro__}:
            weights = {key: t for key, t in weights.items() if not key.startswith("classifier.")}

        with torch.device("meta"), _SkipInitialization():  # shapes only: no memory, no work
            model = cls(config, **build)
        if model.base_model is model and not any(key.startswith("pooler.") for key in weights):
            model.base_model.pooler = None
        model._load(weights, dtype, new_head, str(name))
        return model.eval()

    def _load(
        self, weights: dict[str, Tensor], dtype: torch.dtype, new_head: bool, source: str
    ) -> None:
        fresh = set()
        for name, empty in list(self.named_parameters()):  # a tied weight comes once
            key = modern_name(name)
            stored = weights.get(key)
            if stored is None and key in ALIASES and self.config.tie_word_embeddings:
                stored = weights.get(ALIASES[key])
            owner_name, _, attribute = name.rpartition(".")
            owner = self.get_submodule(owner_name)
            is_head = not key.startswith(
                ("embeddings.", "encoder.")
            )  # the pooler serves only heads
            if stored is not None and stored.shape == empty.shape and stored.is_floating_point():
                misaligned = stored.data_ptr() % stored.element_size() != 0  # old safetensors files
                value = stored.to(dtype, copy=misaligned).contiguous()
            elif is_head and new_head:
                value = torch.zeros(empty.shape, dtype=dtype)
                if attribute == "weight":
                    fresh.add(owner_name)
            elif stored is not None:
                raise CheckpointError(
                    f"{name} in {source} is {stored.dtype} {list(stored.shape)}, but its config "
                    f"needs floats of shape {list(empty.shape)}; use these weights' own config"
                )
            elif is_head:
                raise CheckpointError(
                    f"{source} has no {type(self).__name__} head ({name} is missing); choose a "
                    "checkpoint that was trained for this task, or pass num_labels= or "
                    "new_head=True to train one"
                )
            else:
                raise CheckpointError(
                    f"{source} lacks the weight {name}; download or save it again"
                )
            setattr(owner, attribute, nn.Parameter(value))
        for owner_name in sorted(fresh):
            self.initialize(self.get_submodule(owner_name))
        self.tie_weights()

    def save_pretrained(self, folder: PathLike) -> None:
        """Write config.json and model.safetensors. Until both are whole, the old files stay."""
        if self.optimized_for:
            raise InputError("an optimised model cannot be saved; save the one it was made from")
        config = copy.deepcopy(self.config)
        config.architectures = [type(self).__name__]
        weights = {name: p.detach().cpu().contiguous() for name, p in self.named_parameters()}
        with staged_folder(folder) as scratch:
            write_json(scratch / "config.json", config.to_dict())
            try:
                save_file(weights, scratch / "model.safetensors", metadata={"format": "pt"})
            except SafetensorError as error:  # it reports a full disk as an error of its own
                raise CheckpointError(
                    f"cannot write the weights ({error}); free some disk space"
                ) from error
            # safetensors makes its file private; other users should read it as they do the config.
            (scratch / "model.safetensors").chmod((scratch / "config.json").stat().st_mode)


class _SkipInitialization(TorchFunctionMode):
    """Even on the meta device a random fill is slow, because it imports torch's compiler."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if getattr(func, "__name__", "") in (
            "normal_",
            "uniform_",
            "kaiming_uniform_",
            "fill_",
            "zero_",
        ):
            return args[0] if args else kwargs["tensor"]
        return func(*args, **kwargs or {})


@torch.no_grad()
def _resized(old: Tensor, rows: int) -> nn.Parameter:
    added = old.mean(dim=0, keepdim=True).expand(max(rows - len(old), 0), *old.shape[1:])
    return nn.Parameter(torch.cat([old[:rows], added]), old.requires_grad)
