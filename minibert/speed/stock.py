"""Telling a stock module from one that a user has changed, at run time or in the source."""

import ast
import hashlib
import inspect
import textwrap
from collections.abc import Iterator
from functools import cache
from types import CodeType
from typing import Any

from torch import nn

from minibert.base.ours import is_ours

# torch's modules that treat each token alone, or only hold others.
TOKENWISE = {
    *(nn.Linear, nn.Embedding, nn.LayerNorm, nn.RMSNorm, nn.Dropout, nn.Identity, nn.Softmax),
    *(nn.GELU, nn.ReLU, nn.SiLU, nn.Tanh),
    *(nn.ModuleList, nn.ModuleDict, nn.ParameterDict, nn.Sequential),
}
LORA = "peft.tuners.lora.layer.Linear"  # so does this one, of peft's
HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
GLOBAL_HOOKS = [getattr(nn.modules.module, f"_global{name}") for name in HOOKS]

# The classes whose code a step skips. Running both models cannot find every edit to them: a cap on
# the attention scores may do nothing until training has made the scores large. To change one for
# good, make its replacement match, and then take its new fingerprint from the test that fails.
FINGERPRINTS = {
    "BertSelfAttention": "1f929fcef55e",
    "BertSelfOutput": "5d9106785b0f",
    "BertAttention": "ccef5528b02e",
    "BertIntermediate": "17ddb744c65a",
    "BertOutput": "2bcdabfb4d98",
    "BertLayer": "da5cd200e3a9",
    "BertEncoder": "3bbd879b0fe8",
    "BertPooler": "d5dc7f6262b7",
    "BertModel": "8a024cd81bb7",
    "BertForMaskedLM": "0228742678b4",
    "BertForNextSentencePrediction": "b6de2fc2bf66",
    "BertForPreTraining": "aca1d59bd8a6",
    "BertForSequenceClassification": "3cd42fc4c05d",
    "RobertaClassificationHead": "9407f00a2eb2",
    "BiasedSoftmax": "feacb5d938f7",
    "ModernBertAttention": "0d22eacb7650",
    "BertForMultipleChoice": "cf05d748f4b3",
}


def hooks_of(module: nn.Module) -> Iterator[dict[int, Any]]:
    return (getattr(module, name) for name in HOOKS)


def why_not_stock(module: nn.Module) -> str | None:
    """How a user has changed this module at run time."""
    kind = type(module)
    full_name = f"{kind.__module__}.{kind.__name__}"
    if not (kind in TOKENWISE or full_name == LORA or is_ours(kind)):
        return f"is of an unknown class, {full_name}"
    if any(hooks_of(module)) or any(GLOBAL_HOOKS):
        return "has a hook"
    for name, value in vars(module).items():
        if callable(value) and callable(getattr(kind, name, None)):
            return f"has its own {name}"
    if any(type(each) is not nn.Parameter for each in module.parameters(recurse=False)):
        return "has weights of a tensor subclass"
    return None


def is_edited(kind: type) -> bool:
    return kind.__name__ in FINGERPRINTS and fingerprint(kind) != FINGERPRINTS[kind.__name__]


def fingerprint(kind: type) -> str:
    """A hash of the class's methods, but for its constructor. Comments and layout don't count."""
    methods = [
        _syntax(method.__code__)
        for name, method in sorted(vars(kind).items())
        if inspect.isfunction(method) and not name.startswith("__")
    ]
    return hashlib.sha256(repr(methods).encode()).hexdigest()[:12]


@cache
def _syntax(code: CodeType) -> Any:
    try:
        return _outline(ast.parse(textwrap.dedent(inspect.getsource(code))))
    except (OSError, SyntaxError):  # a patch that was typed at a prompt has no source
        return None


def _outline(node: Any) -> Any:
    """The tree as lists. Unlike ast.dump(), it is the same in every version of Python."""
    if isinstance(node, list):
        return [_outline(each) for each in node if not _is_docstring(each)]
    if isinstance(node, ast.AST):
        fields = {name: x for name, x in ast.iter_fields(node) if x not in (None, [])}
        return [type(node).__name__, *((name, _outline(x)) for name, x in fields.items())]
    return node


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
