"""The docstrings' examples run, and each top-level function documents its arguments."""

import doctest
import importlib
import inspect
import re
from pathlib import Path

import numpy as np
import pytest
import sympy as sp

import fcgp_sym as fc

ROOT = Path(__file__).parents[2]
WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(ROOT.glob("fcgp_sym/**/*.py"))
    if ">>> " in path.read_text()
]


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_examples_print_what_they_show(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, attempted = doctest.testmod(
        importlib.import_module(module),
        globs={"fc": fc, "np": np, "sp": sp},
        optionflags=doctest.NORMALIZE_WHITESPACE,
    )
    assert attempted
    assert not failed


@pytest.mark.parametrize("name", [n for n in fc.__all__ if inspect.isfunction(getattr(fc, n))])
def test_a_function_documents_its_arguments_and_has_an_example(name):
    function = getattr(fc, name)
    prose, _, example = inspect.getdoc(function).partition(">>> ")
    named = set(re.findall(r"``\**(\w+)", prose))
    assert set(inspect.signature(function).parameters) - named == set()
    assert f"fc.{name}(" in example
