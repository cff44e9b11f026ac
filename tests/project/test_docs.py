"""The manual's code and the scripts in derivations/ run, and what the manual points to exists."""

import functools
import json
import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import fcgp_sym as fc

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
OTHER_TEXTS = [
    ROOT / "CHANGELOG.md",
    *sorted(ROOT.glob("fcgp_sym/**/*.md")),
    *sorted(ROOT.glob("notebooks/*.ipynb")),
]
SCRIPTS = sorted(ROOT.glob("derivations/*.py"))
# A block of code, and the output that the page shows right after it, if any.
BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE)
LINK = re.compile(r"\]\((([\w./-]*)(?:#([\w-]+))?)\)")
SUPPRESSION = re.compile(r"catch_warnings|simplefilter|filterwarnings|errstate|seterr|warn=False")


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
def test_no_code_suppresses_a_warning(page):
    code = "".join(code for code, _ in BLOCK.findall(page.read_text()))
    assert SUPPRESSION.findall(code) == []


def prose(path):
    """The Markdown of a page or a notebook, without its blocks of code."""
    text = path.read_text()
    if path.suffix == ".ipynb":
        cells = json.loads(text)["cells"]
        text = "\n".join("".join(c["source"]) for c in cells if c["cell_type"] == "markdown")
    return re.sub(r"^```.*?^```", "", text, flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """The names that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    broken = []
    for link, path, anchor in LINK.findall(prose(page)):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    return broken


@pytest.mark.parametrize("page", PAGES + OTHER_TEXTS, ids=name)
def test_links_lead_somewhere(page):
    assert broken_links(page) == []


def test_a_missing_page_or_heading_is_found(tmp_path):
    (tmp_path / "other.md").write_text("## `fc.solve`, in short\n```python\n# code\n```\n")
    good, bad = ["#top", "other.md#fcsolve-in-short"], ["#end", "gone.md", "other.md#code"]
    (tmp_path / "page.md").write_text("# Top\n" + " ".join(f"[a]({to})" for to in good + bad))
    assert broken_links(tmp_path / "page.md") == bad


def test_the_map_of_equations_names_what_exists_and_every_script():
    text = (ROOT / "docs/papers.md").read_text()
    assert set(re.findall(r"`(\w+\.py)`", text)) == set(map(name, SCRIPTS))
    for path in re.findall(r"`((?:derive|ek|transition|ntk|rmt|plots)\.\w+)", text):
        assert callable(functools.reduce(getattr, path.split("."), fc))


def test_the_api_reference_is_current(capsys):
    runpy.run_path(str(ROOT / "docs/make_api.py"))
    assert capsys.readouterr().out == (ROOT / "docs/api.md").read_text(), "run: make api"
