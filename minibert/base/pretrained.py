"""The models' base class: initialising, resizing the vocabulary, loading and saving."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, cast

import torch
from torch import Tensor, nn

from minibert.base.arguments import transformers_arguments
from minibert.base.checkpoint import saved_tensors, write_checkpoint
from minibert.base.files import PathLike
from minibert.base.inputs import check_words_scored
from minibert.base.loading import load_model
from minibert.base.ours import is_ours
from minibert.base.recomputing import Recomputing
from minibert.base.trainer import KnownToTrainer
from minibert.config import BertConfig
from minibert.errors import InputError

if TYPE_CHECKING:
    from minibert.model import BertModel

Model = TypeVar("Model", bound="BertPreTrainedModel")


class BertPreTrainedModel(Recomputing, KnownToTrainer):
    """Subclass it to put your own layers on a BertModel. End the constructor with post_init()."""

    config_class: ClassVar[type[BertConfig]] = BertConfig
    base_model_prefix = "bert"  # the attribute under which a head keeps its BertModel
    body_class: ClassVar[Any] = None  # a relative's class in place of that BertModel
    loaded_from: Path | None = None  # the checkpoint's folder
    _tied_weights_keys: ClassVar[Mapping[str, str]] = {}  # {name: the name whose weight it shares}

    # What Trainer reads
    counts_as = "PreTrainedModel"
    main_input_name = "input_ids"
    _keys_to_ignore_on_save = None

    def __init__(self, config: BertConfig, *for_subclass: Any, **also: Any) -> None:
        super().__init__()
        kind = self.config_class
        if not isinstance(config, BertConfig) or (
            is_ours(type(self)) and config.stock_type() != kind.stock_type()
        ):
            raise InputError(
                f"{type(self).__name__} needs a {kind.__name__}, not a {type(config)}; "
                "import the config from minibert, and load a checkpoint with from_pretrained"
            )
        self.config = config
        self.name_or_path = config.name_or_path  # peft records it in an adapter

    @property
    def base_model(self) -> "BertModel":
        """The BertModel under the head, or this model if it has no head."""
        if (bert := self._modules.get(self.base_model_prefix)) is None:
            inner = (x.base_model for x in self.children() if isinstance(x, BertPreTrainedModel))
            bert = next(inner, self)
        return cast("BertModel", bert)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def dtype(self) -> torch.dtype:
        return next(self.parameters()).dtype

    def num_parameters(self, only_trainable: bool = False, exclude_embeddings: bool = False) -> int:
        tables = [x for x in self.modules() if exclude_embeddings and isinstance(x, nn.Embedding)]
        counted = set(self.parameters()) - {table.weight for table in tables}
        return sum(p.numel() for p in counted if p.requires_grad or not only_trainable)

    # Initial weights

    @torch.no_grad()
    def post_init(self) -> None:
        """Initialise the modules that no model has initialised or loaded yet, and tie weights."""
        for module in self.modules():
            if not getattr(module, "_is_hf_initialized", False):  # transformers' models say so too
                self._init_weights(module)
                vars(module)["_is_hf_initialized"] = True
        self.tie_weights()

    init_weights = post_init

    def _init_weights(self, module: nn.Module) -> None:
        """BERT's initialisation: small normal weights, and zero biases."""
        if isinstance(module, nn.Linear | nn.Embedding):
            nn.init.normal_(module.weight, std=self.config.initializer_range)
        if isinstance(module, nn.Linear) and module.bias is not None:
            nn.init.zeros_(module.bias)
        if isinstance(module, nn.Embedding) and module.padding_idx is not None:
            nn.init.zeros_(module.weight[module.padding_idx])

    # The vocabulary. The heads that score words override what concerns them.

    def get_input_embeddings(self) -> nn.Embedding:
        return self.base_model.embeddings.word_embeddings

    def set_input_embeddings(self, embeddings: nn.Embedding) -> None:
        self.base_model.embeddings.word_embeddings = embeddings
        size = getattr(embeddings, "num_embeddings", self.config.vocab_size)
        self.config.vocab_size = self.base_model.config.vocab_size = size
        self.tie_weights()

    def get_output_embeddings(self) -> nn.Linear | None:
        return None

    def tie_weights(self) -> None:
        """Make one parameter of those that the model uses in two places."""
        if self.config.tie_word_embeddings and isinstance(self._tied_weights_keys, Mapping):
            for name, source in self._tied_weights_keys.items():
                path, _, leaf = name.rpartition(".")
                setattr(self.get_submodule(path), leaf, self.get_parameter(source))

    @transformers_arguments
    def resize_token_embeddings(
        self, new_num_tokens: int | None = None, pad_to_multiple_of: int | None = None
    ) -> nn.Embedding:
        """Grow or shrink the vocabulary. A new token starts as the mean of the old ones."""
        embeddings = self.get_input_embeddings()
        size = new_num_tokens or len(embeddings.weight)
        size += -size % (pad_to_multiple_of or 1)
        embeddings.weight, embeddings.num_embeddings = _resized(embeddings.weight, size), size
        if (decoder := self.get_output_embeddings()) is not None:
            old = len(decoder.weight)
            for module in self.modules():  # its holder may have a bias for each word too
                if module is decoder or (module is not self and decoder in module.children()):
                    for name, x in list(module.named_parameters(recurse=False)):
                        setattr(module, name, _resized(x, size) if len(x) == old else x)
            decoder.out_features = size
        self.set_input_embeddings(embeddings)
        return embeddings

    def enable_input_require_grads(self) -> None:
        self.get_input_embeddings().register_forward_hook(_require_grad)

    # Loading and saving

    @classmethod
    @transformers_arguments
    def from_pretrained(
        cls: type[Model],
        name: PathLike,
        *arguments: Any,
        config: BertConfig | PathLike | None = None,
        dtype: torch.dtype | str | None = torch.float32,
        device_map: Any = None,
        new_head: bool = False,
        ignore_mismatched_sizes: bool = False,
        **options: Any,
    ) -> Model:
        """Load from a Hub name or a folder, in eval mode.

        Other options are the Hub's, override the config, or go to a subclass's constructor. A stock
        head that the checkpoint lacks is an error unless `new_head=True`, `num_labels=` or
        `id2label=` asks for a random one. Your own layers stay as their constructor made them.
        """
        allowed = new_head, ignore_mismatched_sizes
        return load_model(cls, name, arguments, options, config, dtype, device_map, *allowed)

    @transformers_arguments
    def save_pretrained(
        self,
        folder: PathLike,
        is_main_process: bool = True,
        state_dict: Mapping[str, Tensor] | None = None,
    ) -> None:
        """Write config.json and model.safetensors. Until both are whole, the old files stay."""
        if is_main_process:
            if isinstance(decoder := self.get_output_embeddings(), nn.Linear):
                check_words_scored(self.config, len(decoder.weight))
            # optimize() puts in subclasses, which are no architectures of their own.
            kind = next(x for x in type(self).__mro__ if "minibert.speed" not in x.__module__)
            config = self.config.overridden(architectures=[kind.__name__])
            came_from_it = self.loaded_from == Path(folder).resolve()
            write_checkpoint(folder, config, saved_tensors(self, state_dict), came_from_it)


@torch.no_grad()
def _resized(old: Tensor, rows: int) -> nn.Parameter:
    """`old` cut to so many rows, or extended with its mean row."""
    added = old.mean(dim=0, keepdim=True).expand(max(rows - len(old), 0), *old.shape[1:])
    return nn.Parameter(torch.cat([old[:rows], added]), old.requires_grad)


def _require_grad(module: nn.Module, args: Any, output: Tensor) -> None:
    output.requires_grad_()
