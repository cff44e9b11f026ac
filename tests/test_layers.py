"""Imports point one way, as docs/architecture.md says."""

import ast
import importlib.util
from pathlib import Path

import fcgp_sym

LAYERS = [
    "_checks _errors _extras _futures _printed _printing _progress",
    "_networks",
    "_wick _pencil",
    "_codegen _roots",
    "_derivation",
    "derive",
    "_solve _sample ek transition rmt ntk",
    "_compare",
    "audit plots",
    "_figures",
    "_cli __main__ __init__",
]
RANK = {part: rank for rank, layer in enumerate(LAYERS) for part in layer.split()}


def imports(path, package):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level:
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}".split(".")[1] for alias in node.names)


def test_no_module_imports_from_a_later_layer():
    root, upward = Path(fcgp_sym.__file__).parent, set()
    for path in root.rglob("*.py"):
        parts = path.relative_to(root).with_suffix("").parts
        used = imports(path, ".".join([root.name, *parts[:-1]]))
        upward |= {(parts[0], part) for part in used if RANK[part] > RANK[parts[0]]}
    # The comparison's .plot() is a shortcut that imports when it is called.
    assert upward == {("_compare", "plots")}
