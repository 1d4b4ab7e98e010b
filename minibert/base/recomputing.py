"""Gradient checkpointing: keep only each layer's input, and run the layer again going back."""

from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from minibert.base.arguments import transformers_arguments


class Recomputing(nn.Module):
    """The switch, under the names that transformers has had for it."""

    checkpoint_every = 0  # layers; 0 while it is off

    @transformers_arguments
    def gradient_checkpointing_enable(
        self,
        gradient_checkpointing_kwargs: object = None,  # unread: any of them gives these gradients
        every_n_layers: int = 1,
        activation_checkpointing_kwargs: object = None,
    ) -> None:
        self.gradient_checkpointing_disable()
        self.checkpoint_every = every_n_layers
        models = [x for x in self.modules() if isinstance(x, Recomputing)]
        layers = dict.fromkeys(layer for model in models for layer in model.layers_in_order())
        for layer in list(layers)[::every_n_layers]:
            layer.forward = partial(_recomputed, layer, vars(layer).get("forward"))

    def gradient_checkpointing_disable(self) -> None:
        for module in self.modules():
            vars(module).pop("checkpoint_every", None)
            if getattr(forward := module.forward, "func", None) is _recomputed:
                del module.forward
                if patched := forward.args[1]:  # type: ignore[attr-defined]
                    module.forward = patched

    @property
    def is_gradient_checkpointing(self) -> bool:
        return self.checkpoint_every > 0

    activation_checkpointing_enable = gradient_checkpointing_enable
    activation_checkpointing_disable = gradient_checkpointing_disable
    is_activation_checkpointing = is_gradient_checkpointing

    def layers_in_order(self) -> list[nn.Module]:
        """The encoder's layers as they run. One that is shared comes several times."""
        model: Any = self
        bert = model.base_model
        return list(model.encoder.layer) if bert is model else bert.layers_in_order()


def _recomputed(layer: nn.Module, patched: Any, *args: Any, **options: Any) -> Any:
    forward = patched or partial(type(layer).forward, layer)
    # A hook inside the layer would be called twice, or be gone by the second run.
    _, *inside = layer.modules()
    is_hooked = any(each._forward_hooks or each._forward_pre_hooks for each in inside)
    if is_hooked or not (layer.training and torch.is_grad_enabled()):
        return forward(*args, **options)
    return checkpoint(forward, *args, use_reentrant=False, **options)
