"""What holds for every public derivation: it pickles, saves, fits a terminal, and compiles."""

import inspect
import pickle
import re
from pathlib import Path

from catalogue import FUNCTIONS, derivations, each_name
from tex import pdflatex

import fcgp_sym as fc


def test_the_listing_is_searched():
    assert {"derive.cumulant", "derive.ek_equations", "derive.ntk", "rmt.trace"} <= set(FUNCTIONS)


def test_the_manual_lists_every_function_by_what_it_derives():
    page = (Path(__file__).parents[2] / "docs/deriving.md").read_text()
    calls = "".join(re.findall(r"^\|.*\|(.*)\|$", page, re.MULTILINE))
    functions = {name for name in fc.derive.__all__ if inspect.isfunction(getattr(fc.derive, name))}
    assert set(re.findall(r"`(\w+)`", calls)) == functions


def assert_alike(copy, original):
    assert copy.title == original.title
    assert copy.steps == original.steps
    assert copy.conditions == original.conditions
    if not hasattr(original, "__next__"):  # pairings may be too many to write out
        assert copy.expr == original.expr


@each_name
def test_pickles(name):
    for original in derivations(name):
        copy = pickle.loads(pickle.dumps(original))
        assert type(copy) is type(original)
        assert_alike(copy, original)


@each_name
def test_saves(name, tmp_path):
    for original in derivations(name):
        fc.save(original, tmp_path / "file")
        copy = fc.load(tmp_path / "file")
        assert_alike(copy, original)
        assert type(original) is fc.Derivation or original._call, "the function needs @recorded"
    if name != "derive.ntk":  # making the call again costs seconds
        assert isinstance(copy, type(original))
        assert_alike(pickle.loads(pickle.dumps(copy)), original)


@each_name
def test_fits_a_terminal(name):
    for derivation in derivations(name):
        text = str(derivation)
        assert max(map(len, text.splitlines())) <= 100
        assert "\N{RIGHTWARDS ARROW WITH HOOK}" not in text


@each_name
def test_compiles(name, tmp_path):
    sources = [derivation.latex(document=True) for derivation in derivations(name)]
    assert max(len(line) for source in sources for line in source.splitlines()) <= 200
    # One run for them all: the documents differ only in their bodies.
    bodies = (re.split(r"\\(?:begin|end)\{document\}", source)[1] for source in sources[1:])
    shrunk = pdflatex(
        tmp_path, sources[0].replace(r"\end{document}", "".join(bodies) + r"\end{document}")
    )
    assert max(shrunk, default=0) <= 355, "breaking alone should do, without shrinking"
