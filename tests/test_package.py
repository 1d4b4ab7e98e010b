"""The shape of the package: its public names, and which way its imports point."""

import ast
import re
from pathlib import Path

import minibert

PACKAGE = Path(minibert.__file__).parent
# A module may import from its own level and from those below it.
LEVELS = [
    "cli __main__",
    "training analysis",
    "tasks",
    "speed data",
    "packing",
    "family",
    "heads",
    "model",
    "tokenizer",
    "base config",
    "errors __init__",
]
LEVEL = {name: depth for depth, names in enumerate(LEVELS) for name in names.split()}


def imports(path, for_types_too=False):
    tree = ast.parse(path.read_text(encoding="utf-8"))
    if not for_types_too:
        tree.body = [
            node for node in tree.body if not ast.unparse(node).startswith("if TYPE_CHECKING")
        ]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_one_way():
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for name in imports(path):
            top, *rest = name.split(".")
            if top == "minibert" and rest and rest[0] in LEVEL:
                assert LEVEL[rest[0]] >= LEVEL[own], f"{path} imports {name}"


def test_only_the_comparison_with_transformers_imports_it():
    importers = {
        path.relative_to(PACKAGE).as_posix()
        for path in PACKAGE.rglob("*.py")
        if any(name.partition(".")[0] == "transformers" for name in imports(path))
    }
    assert importers == {"analysis/parity.py"}


def test_bert_is_written_from_scratch():
    for path in PACKAGE.rglob("*.py"):
        assert not re.search(
            r"nn\.(Transformer|MultiheadAttention)", path.read_text(encoding="utf-8")
        )


def test_every_public_name_loads_and_is_known_to_type_checkers():
    declared = [
        name.rpartition(".")[2]
        for name in imports(PACKAGE / "__init__.py", for_types_too=True)
        if name.startswith("minibert.")
    ]
    assert sorted(declared) == minibert.__all__
    assert all(callable(getattr(minibert, name)) for name in declared)
