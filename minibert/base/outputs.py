"""What the models return, and how the optional parts of it are collected."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, ClassVar, TypeVar

from torch import Tensor, nn
from torch.utils import _pytree as pytree

from minibert.base.arguments import refuse_unsupported
from minibert.errors import InputError

Result = TypeVar("Result", bound="Output")
Layers = tuple[Tensor, ...] | None  # a tensor for each layer, if they were asked for


class Output(dict[str, Any]):
    """A dict of the fields that are not None. It is also read by attribute, and as a tuple."""

    fields: ClassVar[list[str]]
    iterates_names = False

    def __init_subclass__(cls) -> None:
        cls.fields = list(cls.__annotations__)
        pytree.register_pytree_node(  # so that torch.export and torch.func can take it apart
            cls,
            lambda output: (list(output.values()), list(output.keys())),
            lambda values, names: cls(**dict(zip(names, values, strict=True))),
            serialized_type_name=f"minibert.{cls.__name__}",
            flatten_with_keys_fn=lambda output: (
                [(pytree.MappingKey(name), x) for name, x in output.items()],
                list(output.keys()),
            ),
        )

    def __init__(self, *values: Any, **named: Any) -> None:
        if len(values) == 1 and not isinstance(values[0], Tensor):  # libraries rebuild it as a dict
            named, values = dict(values[0]), ()
        given = [*zip(self.fields, values, strict=False), *named.items()]
        super().__init__({name: x for name, x in given if x is not None})

    def to_tuple(self) -> tuple[Any, ...]:
        return tuple(self.values())

    def __getitem__(self, key: int | slice | str) -> Any:
        return super().__getitem__(key) if isinstance(key, str) else self.to_tuple()[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.keys() if self.iterates_names else self.values())

    def __getattr__(self, name: str) -> Any:
        if name not in self and name not in self.fields:
            raise AttributeError(f"{type(self).__name__} has no {name}, only {self.fields}")
        return self.get(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self.fields:
            super().__setattr__(name, value)
        elif value is None:
            self.pop(name, None)
        else:
            self[name] = value


class EncoderOutput(Output):
    last_hidden_state: Tensor  # [B, S, H]
    pooler_output: Tensor | None  # [B, H]
    hidden_states: Layers  # [B, S, H] for the embeddings and after each layer
    attentions: Layers  # [B, N, S, S] for each layer


class HeadOutput(Output):
    loss: Tensor | None
    logits: Tensor
    hidden_states: Layers
    attentions: Layers


class PreTrainingOutput(Output):
    loss: Tensor | None
    prediction_logits: Tensor  # [B, S, vocabulary]
    seq_relationship_logits: Tensor  # [B, 2]
    hidden_states: Layers
    attentions: Layers


class SpanOutput(Output):
    loss: Tensor | None
    start_logits: Tensor  # [B, S]
    end_logits: Tensor  # [B, S]
    hidden_states: Layers
    attentions: Layers


class Requested:
    """What one call of a model asks for. Its config decides where the call passes None."""

    def __init__(
        self,
        model: Any,
        /,
        output_attentions: bool | None = None,
        output_hidden_states: bool | None = None,
        return_dict: bool | None = None,
        **others: Any,
    ) -> None:
        if others:
            refuse_unsupported(others)
        config = model.config
        self.attentions = _or(output_attentions, config.output_attentions)
        self.hidden_states = _or(output_hidden_states, config.output_hidden_states)
        self.return_dict = _or(return_dict, config.return_dict)
        self.is_replica = getattr(model, "_is_replica", False)

    def form(self, output: Result) -> Result:
        """`output` itself, or a plain tuple for a caller who asked for one."""
        if self.is_replica:  # nn.DataParallel gathers its replicas' outputs by iterating a dict
            output.iterates_names = True
        return output if self.return_dict else output.to_tuple()  # type: ignore[return-value]

    @contextmanager
    def recording(self, bert: Any) -> Iterator[tuple[list[Tensor], list[Tensor]]]:
        """Two lists that grow within the block: what each layer is given, and the attention
        weights. Hooks fill them, so that no block, ours or a user's, needs an argument for it."""
        inputs: list[Tensor] = []
        weights: list[Tensor] = []
        if not (self.hidden_states or self.attentions):
            yield inputs, weights
            return
        modules, thread = dict(list(bert.named_modules())[1:]), threading.get_ident()
        if any(each._compiled_call_impl or hasattr(each, "_orig_mod") for each in modules.values()):
            raise InputError(
                "a block that is compiled on its own ignores hooks, so it gives no hidden states "
                "or attentions; compile the whole model instead"
            )

        def keep_input(module: nn.Module, args: Any, kwargs: Any) -> None:
            if thread == threading.get_ident():  # other threads may be running the same model
                inputs.append((*args, *kwargs.values())[0])

        def keep_weights(module: nn.Module, args: Any, output: Any) -> None:
            if thread == threading.get_ident():
                weights.append(output[1])

        with ExitStack() as hooks:
            for layer in set(bert.layers_in_order() if self.hidden_states else ()):  # may be shared
                hooks.enter_context(layer.register_forward_pre_hook(keep_input, with_kwargs=True))
            for name, module in modules.items():
                if self.attentions and is_attention(name, module):
                    hooks.enter_context(module.register_forward_hook(keep_weights))
            yield inputs, weights


def is_attention(path: str, module: nn.Module) -> bool:
    return path.endswith("attention.self") or hasattr(module, "attend")


def _or(given: bool | None, default: bool) -> bool:
    return default if given is None else given
