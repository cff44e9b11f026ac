"""Imports point one way, in the order of the table of folders in docs/architecture.md."""

import ast
import graphlib
import importlib.util
import re
from pathlib import Path

import fcgp_sym

ROOT = Path(fcgp_sym.__file__).parent


def imports(path):
    """The dotted names that a module imports from the package, wherever the statement stands."""
    package = ".".join([ROOT.name, *path.relative_to(ROOT).parts[:-1]])
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level:
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}".split(".")[1:] for alias in node.names)


def test_no_module_imports_from_a_later_folder():
    table = (ROOT.parent / "docs/architecture.md").read_text().split("| folder |")[1]
    cells = re.findall(r"^\| (`.*?) \|", table.split("\n\n")[0], re.MULTILINE)
    order = re.findall(r"`(\w+)`", " ".join(cells))
    upward = set()
    for path in ROOT.glob("*/**/*.py"):
        own = path.relative_to(ROOT).parts[0]
        used = {parts[0] for parts in imports(path)}
        upward |= {(own, other) for other in used if order.index(other) > order.index(own)}
    assert upward == set()


def test_no_modules_or_folders_import_each_other():
    """Among the members of any one folder, the imports have no circle."""
    graph = {}
    for path in ROOT.glob("*/**/*.py"):
        own = path.relative_to(ROOT).with_suffix("").parts
        for parts in imports(path):
            pairs = enumerate(zip(own, parts, strict=False), start=1)
            depth = next((depth for depth, (a, b) in pairs if a != b), len(own))
            graph.setdefault(own[:depth], set()).add(tuple(parts[:depth]))
    graphlib.TopologicalSorter(graph).prepare()
