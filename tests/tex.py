"""A real TeX, for the tests of LaTeX output."""

import os
import re
import shutil
import subprocess

import pytest


def pdflatex(folder, source):
    """Compile main.pdf, which must fit its pages. Gives the widths of the formulas that shrank."""
    if not shutil.which("pdflatex"):
        assert not os.environ.get("FCGP_REQUIRE_TEX"), "pdflatex is missing"
        pytest.skip("there is no pdflatex here, so the LaTeX was not compiled")
    (folder / "main.tex").write_text(source, encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape"]
    run = subprocess.run([*command, "main.tex"], cwd=folder, capture_output=True, timeout=120)
    log = (folder / "main.log").read_text(errors="replace")
    assert run.returncode == 0, log[-1500:]
    assert "Missing character" not in log
    assert max(map(float, re.findall(r"Overfull \\.box \(([\d.]+)pt", log)), default=0) <= 10
    return [*map(float, re.findall(r"Shrunk from ([\d.]+)pt", log))]
