"""The manual's code and the scripts in derivations/ run, and what the manual points to exists."""

import functools
import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import fcgp_sym as fc

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SCRIPTS = sorted(ROOT.glob("derivations/*.py"))
# A block of code, and the output that the page shows right after it, if any.
BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE)


def name(path):
    return path.name


@pytest.mark.parametrize("page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=name)
def test_code_runs_and_prints_what_the_page_shows(page, capsys):
    namespace = {}
    for code, shown in BLOCK.findall(page.read_text()):
        exec(compile(code, page.name, "exec"), namespace)
        printed = capsys.readouterr().out
        assert not shown or printed.split() == shown.split()
    plt.close("all")


def slow_if_it_samples(script):
    samples = re.search(r"\b(sample|compare|simulate)\(", script.read_text())
    return pytest.param(script, marks=[pytest.mark.slow] if samples else [])


@pytest.mark.parametrize("script", [slow_if_it_samples(script) for script in SCRIPTS], ids=name)
def test_script_runs(script, capsys):
    runpy.run_path(str(script), run_name="__main__")
    printed = capsys.readouterr().out
    assert printed
    assert not re.search(r"\bnan\b", printed)


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_map_of_equations_names_what_exists_and_every_script():
    text = (ROOT / "docs/papers.md").read_text()
    assert set(re.findall(r"`(\w+\.py)`", text)) == set(map(name, SCRIPTS))
    for path in re.findall(r"`((?:derive|ek|transition|ntk|rmt|plots)\.\w+)", text):
        assert callable(functools.reduce(getattr, path.split("."), fc))


def test_the_api_reference_is_current(capsys):
    runpy.run_path(str(ROOT / "docs/make_api.py"))
    assert capsys.readouterr().out == (ROOT / "docs/api.md").read_text(), "run: make api"
