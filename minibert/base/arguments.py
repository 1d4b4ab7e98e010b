"""Arguments that scripts pass to transformers, and that mean nothing here, or have another name."""

import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from minibert.errors import InputError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

OUR_NAMES = {
    "pretrained_model_name_or_path": "name",
    "save_directory": "folder",
    "torch_dtype": "dtype",
    "vocab_file": "vocab",
    "extra_special_tokens": "additional_special_tokens",
}
# These change no result, whatever their value.
NO_EFFECT = {
    *("use_fast", "add_prefix_space", "verbose"),
    *("trust_remote_code", "use_safetensors", "weights_only", "low_cpu_mem_usage"),
    *("safe_serialization", "save_function", "max_shard_size"),
    *("use_cache", "num_items_in_batch"),  # transformers' BERT ignores them too
}
# These change no result at one value. Nor does any argument that is None, such as head_mask=None.
NO_EFFECT_AT = {
    "do_basic_tokenize": True,
    "mean_resizing": True,
    "from_tf": False,
    "from_flax": False,
    "output_loading_info": False,
    "push_to_hub": False,
    "offload": False,
}


def refuse_unsupported(arguments: Mapping[str, Any], remedy: str = "leave it out") -> None:
    """For the arguments that are left over: one that could change the result is an error."""
    for name, value in arguments.items():
        if not (value is None or name in NO_EFFECT or value is NO_EFFECT_AT.get(name)):
            raise InputError(f"minibert does not support the argument {name}; {remedy}")


def transformers_arguments(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Let a function be called with transformers' names, and with what has no effect here."""
    known = inspect.signature(function).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in known.values())

    @wraps(function)
    def call(*args: Any, **given: Any) -> Result:
        if not given.keys() <= known.keys():
            given = {OUR_NAMES.get(name, name): value for name, value in given.items()}
            if not takes_any:
                refuse_unsupported({name: given.pop(name) for name in given.keys() - known.keys()})
        return function(*args, **given)

    return call
