"""The command ``fcgp-sym``."""

import re
import subprocess
import sys

import pytest
from tex import pdflatex

from fcgp_sym._cli.main import MODELS, main

MINE = """
import sympy as sp
import fcgp_sym as fc
from my_sizes import WIDTH

print("building")
c = sp.Symbol("c", integer=True)
a, w, x = fc.weights("a", WIDTH), fc.weights("w", WIDTH), fc.inputs("x", ())
net = fc.Network(sp.Sum(a[c] * w[c] * x, (c, 0, WIDTH - 1)))
smooth = lambda: fc.FCN(activation="erf")
"""


@pytest.fixture
def mine(tmp_path):
    (tmp_path / "my_sizes.py").write_text("import sympy\nWIDTH = sympy.Symbol('my width')")
    (tmp_path / "mine.py").write_text(MINE)
    yield tmp_path / "mine.py"
    sys.modules.pop("my_sizes", None)


@pytest.mark.parametrize("model", MODELS)
def test_derive(model, capsys, tmp_path):
    main(["derive", model])
    assert " = " in capsys.readouterr().out
    main(["derive", model, "--latex"])
    latex = capsys.readouterr().out
    assert latex.count(r"\begin{aligned}") == latex.count(r"\end{aligned}") > 0
    assert latex.isascii()
    # The paragraphs go into a plain article that has the packages which their first line names.
    packages = re.match(r"% Needs (\S+)\.", latex)[1]
    article = rf"\documentclass{{article}}{packages}\begin{{document}}\sloppy"
    pdflatex(tmp_path, f"{article}\n{latex}\\end{{document}}")


def test_a_users_own_network(mine, capsys, tmp_path):
    path = list(sys.path)
    main(["derive", f"{mine}:net", "--only", "cumulants", "--order", "6"])
    out, err = capsys.readouterr()
    assert re.findall(r"Order (\d) has (\d+)", out) == [("2", "1"), ("4", "6"), ("6", "120")]
    assert ("generating" not in out, err, sys.path) == (True, "building\n", path)
    main(["derive", f"{mine}:net", "--only", "cgf", "shift", "--latex", "--document"])
    document = capsys.readouterr().out
    assert re.findall(r"section\*\{(.*)\}", document) == [
        "Cumulant generating function",
        "Target shift",
    ]
    assert pdflatex(tmp_path, document) == []


def test_what_does_not_apply_is_left_out_with_its_reason(mine, capsys):
    main(["derive", f"{mine}:smooth"])
    out, err = capsys.readouterr()
    assert "Fourth cumulant" in out
    assert "Left out cumulants: net is not polynomial" in err


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("{}:other", [], "its networks are: net"),
        ("{}.py:net", [], "There is no file"),
        ("{}:smooth", ["--only", "cgf"], "cgf: net is not polynomial"),
        ("{}:net", ["--only", "all"], "large-data"),
        ("{}:net", ["--order", "0"], "at least 1"),
        ("ntk", ["--only", "cgf"], "for networks"),
    ],
)
def test_bad_arguments(model, options, message, mine, capsys):
    with pytest.raises(SystemExit) as stop:
        main(["derive", model.format(mine), *options])
    assert stop.value.code
    assert message in capsys.readouterr().err


def test_audit(capsys):
    main(["audit", "F.22", "B.5"])
    assert "1 of 2 agree" in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["derive", "lstm"], "linear-cnn"), (["audit", "99"], "audit covers")],
)
def test_a_wrong_name_lists_the_right_ones(arguments, message, capsys):
    with pytest.raises(SystemExit) as stop:
        main(arguments)
    assert stop.value.code
    assert message in capsys.readouterr().err


def test_help_imports_no_scientific_library():
    command = [sys.executable, "-X", "importtime", "-m", "fcgp_sym", "--help"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "derive" in run.stdout
    assert not any(name in run.stderr for name in ("sympy", "numpy", "scipy"))
