"""A program written against the release keeps working."""

import json
import runpy
from pathlib import Path

import pytest

HERE = Path(__file__).parent
BY_POSITION = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def accepts_old_calls(new, old):
    """Each old parameter keeps its name, place and default, and each new one is optional."""
    if old is None or new is None:
        return old is None
    now = {name: (kind, default) for name, kind, default in new}
    for place, (name, kind, default) in enumerate(old):
        if name not in now or default not in (None, now[name][1]):
            return False
        if kind in BY_POSITION and new[place][:2] != [name, kind]:
            return False
    added = (now[name] for name in now.keys() - {name for name, _, _ in old})
    return all(default is not None or kind.startswith("VAR_") for kind, default in added)


def test_the_released_surface_is_still_there():
    released = json.loads((HERE / "released.json").read_text())
    today = runpy.run_path(str(HERE / "surface.py"))["surface"]()
    assert sorted(released.keys() - today.keys()) == []
    assert [name for name, old in released.items() if not accepts_old_calls(today[name], old)] == []


X, NOISE = ["X", "POSITIONAL_OR_KEYWORD", None], ["noise", "KEYWORD_ONLY", "1.0"]


@pytest.mark.parametrize(
    ("new", "accepted"),
    [
        ([X, NOISE, ["seed", "KEYWORD_ONLY", "0"]], True),
        ([X, NOISE, ["seed", "KEYWORD_ONLY", None]], False),
        ([X, ["noise", "KEYWORD_ONLY", "0.1"]], False),
        ([["net", "POSITIONAL_OR_KEYWORD", "None"], X, NOISE], False),
        ([X], False),
    ],
)
def test_the_check_sees_a_break(new, accepted):
    assert accepts_old_calls(new, [X, NOISE]) == accepted
