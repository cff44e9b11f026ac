"""Imports point one way, as docs/architecture.md says."""

import ast
import importlib.util
from pathlib import Path

import fcgp_sym

ROOT = Path(fcgp_sym.__file__).parent
FOLDERS = """_base _networks _algebra _codegen _numerics derive _methods _sampling _fitting rmt ntk
ek transition audit plots _comparison _storage estimators _cli __main__ __init__""".split()  # noqa: SIM905


def imports(path, package):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level:
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}".split(".")[1] for alias in node.names)


def test_no_module_imports_from_a_later_folder():
    upward = set()
    for path in ROOT.rglob("*.py"):
        parts = path.relative_to(ROOT).with_suffix("").parts
        used = imports(path, ".".join([ROOT.name, *parts[:-1]]))
        upward |= {(parts[0], p) for p in used if FOLDERS.index(p) > FOLDERS.index(parts[0])}
    assert upward == set()


def test_no_module_is_loose():
    assert {path.stem for path in ROOT.glob("*.py")} == {"__init__", "__main__"}
    assert {path.stem for path in ROOT.glob("derive/*.py")} == {"__init__"}
