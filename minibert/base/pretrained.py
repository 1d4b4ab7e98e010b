"""The models' base class: initialising, resizing the vocabulary, loading and saving."""

import copy
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

import torch
from torch import Tensor, nn

from minibert.base.checkpoint import write_checkpoint
from minibert.base.files import PathLike
from minibert.base.loading import load_model
from minibert.config import BertConfig

if TYPE_CHECKING:
    from minibert.model import BertModel

Model = TypeVar("Model", bound="BertPreTrainedModel")


class BertPreTrainedModel(nn.Module):
    base_model_prefix = "bert"  # the attribute under which a head keeps its BertModel
    loaded_from: Path | None = None  # the checkpoint's folder

    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self.config = config

    @property
    def base_model(self) -> "BertModel":
        """The BertModel under the head, or this model if it has no head."""
        return cast("BertModel", getattr(self, self.base_model_prefix, self))

    @property
    def architecture(self) -> str:
        """The class name that a saved config.json holds."""
        return type(self).__name__

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def dtype(self) -> torch.dtype:
        return next(self.parameters()).dtype

    def num_parameters(self, only_trainable: bool = False) -> int:
        return sum(p.numel() for p in self.parameters() if p.requires_grad or not only_trainable)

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
            if isinstance(bias := getattr(module, "bias", None), nn.Parameter):
                bias.zero_()

    # The vocabulary. BertModel, and the heads that score words, override what concerns them.

    def get_input_embeddings(self) -> nn.Embedding:
        return self.base_model.get_input_embeddings()

    def set_input_embeddings(self, embeddings: nn.Embedding) -> None:
        self.base_model.set_input_embeddings(embeddings)
        self.tie_weights()

    def get_output_embeddings(self) -> nn.Linear | None:
        return None

    def tie_weights(self) -> None:
        """Make one parameter of those that the model uses in two places."""

    def resize_token_embeddings(self, new_num_tokens: int) -> nn.Embedding:
        """Grow or shrink the vocabulary. A new token starts as the mean of the old ones."""
        embeddings = self.get_input_embeddings()
        embeddings.weight = resized(embeddings.weight, new_num_tokens)
        embeddings.num_embeddings = new_num_tokens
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
        return load_model(cls, name, config, dtype, new_head, options)

    def save_pretrained(self, folder: PathLike) -> None:
        """Write config.json and model.safetensors. Until both are whole, the old files stay."""
        config = copy.deepcopy(self.config)
        config.architectures = [self.architecture]
        write_checkpoint(folder, config, self, self.loaded_from == Path(folder).resolve())


@torch.no_grad()
def resized(old: Tensor, rows: int) -> nn.Parameter:
    """`old` cut to so many rows, or extended with its mean row."""
    added = old.mean(dim=0, keepdim=True).expand(max(rows - len(old), 0), *old.shape[1:])
    return nn.Parameter(torch.cat([old[:rows], added]), old.requires_grad)
