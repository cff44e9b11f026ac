"""The command ``fcgp-sym``."""

import subprocess
import sys

import pytest

from fcgp_sym._cli.main import MODELS, main

EXPECTED = {
    "linear-cnn": ["(1_i 2_j)(3_j 4_i)", "120 connected pairings", "Eq. 16"],
    "quadratic-fcn": ["48 connected pairings", "I.13"],
    "ntk": ["pencil", "validation score"],
}


@pytest.mark.parametrize("model", MODELS)
def test_derive(model, capsys):
    main(["derive", model])
    text = " ".join(capsys.readouterr().out.split())
    assert [words for words in EXPECTED.get(model, ["Order 4 has"]) if words not in text] == []
    main(["derive", model, "--latex"])
    latex = capsys.readouterr().out
    assert latex.count(r"\begin{aligned}") == latex.count(r"\end{aligned}") > 0
    assert latex.isascii()


def test_audit(capsys):
    main(["audit", "F.22", "B.5"])
    assert "1 of 2 agree" in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    ("arguments", "message"), [(["derive", "mlp"], "linear-cnn"), (["audit", "99"], "audit covers")]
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
