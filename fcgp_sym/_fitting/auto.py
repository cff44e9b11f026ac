"""``method="auto"``: the most accurate method that is affordable."""

import math
from typing import Any

from .. import _sampling
from .._base.errors import ConvergenceError
from .._methods.method import Task
from .._methods.posterior import Posterior
from .table import METHODS, fit, why_not, with_order

SECONDS = 120.0
# A method is good enough once it puts its errors below these. Those of the cavity and the sampler
# are mostly Monte Carlo errors, which are known well and cost much to lower.
_AIM = {"mean": 0.005, "std": 0.025}
_RANDOM_AIM = {"mean": 0.012, "std": 0.045}
_MOST_GROWTH = 16


def auto(task: Task, seconds: float = SECONDS) -> Posterior:
    """Try the methods from the cheap to the costly, until one is good enough by its own estimate.

    Sampling comes last. What is affordable is judged by guesses, not by the clock, so the choice
    is the same on any machine.
    """
    results: list[Posterior] = []
    story: list[str] = []
    names = [name for name in _candidates(task) if task.noise or METHODS[name].zero_noise]
    for name in names:
        own = with_order(name, task)
        if (cost := METHODS[name].seconds(own)) > seconds and (results or name != names[-1]):
            story.append(f"{name!r} would take about {cost:.0f} s")
            continue
        try:
            results.append(fit(name, own))
        except (ConvergenceError, ValueError) as error:
            story.append(f"{name!r} gave no result ({str(error).rstrip('.')})")
            continue
        story.append(_account(repr(name), results[-1]))
        if _excess(results[-1], _RANDOM_AIM if name == "cavity" else _AIM) <= 1:
            return _told(results[-1], story, "It is accurate enough")
    if task.noise:
        if (cost := _sampling.seconds(task)) <= seconds or not results:
            results.append(_sampled(task, seconds / cost))
            story.append(_account("sampling", results[-1]))
        else:
            story.append(f"sampling would take about {cost:.0f} s")
    if not results:
        raise ValueError(
            f"noise must be positive here: {'; '.join(story) or 'no method works without it'}."
        )
    best = min(results, key=lambda post: _excess(post, _AIM))
    if best.info["method"] not in METHODS:
        return _told(best, story, "No theory that is affordable is accurate enough here")
    return _told(best, story, f"It is the most accurate that seconds={seconds:g} affords")


def _candidates(task: Task) -> list[str]:
    """The methods worth a try. The GP is left for last, unless it is exact."""
    degree = task.net.layers.degree
    if degree <= 1:
        names = ["gp", "saddle"]
    elif degree == 2:
        names = ["renormalised", "self-consistent", "one-loop", "cavity", "saddle", "gp"]
    else:
        names = ["renormalised", "cavity", "one-loop", "saddle", "gp"]
    return [
        n
        for n in names
        if n in METHODS and not why_not(n, task.net, with_order(n, task).order, task.loss)
    ]


def _sampled(task: Task, most: float) -> Posterior:
    """Draws; and if their error is too large, as many as it asks for, up to ``most`` times more."""
    post = _sampling.fit(task)
    growth = min(1.5 * _excess(post, _AIM) ** 2, most - 1, _MOST_GROWTH)
    if _excess(post, _AIM) > 1 and growth > 1.5:
        return _sampling.fit(task, draws=math.ceil(growth * post.info["draws"]))
    return post


def _excess(post: Posterior, aim: dict[str, float]) -> float:
    """The estimated errors over the aim. A result with a doubt of any other kind never meets it."""
    excess = max(post.info["error"][name] / most for name, most in aim.items())
    return max(excess, 2.0) if post.info["warnings"] else excess


def _account(name: str, post: Posterior) -> str:
    mean, std = (100 * post.info["error"][key] for key in ("mean", "std"))
    return f"{name} puts its errors at {mean:.2g}% in the mean and {std:.2g}% in the std"


def _told(post: Posterior, story: list[str], verdict: str) -> Any:
    method = post.info["method"]
    name = repr(method) if method in METHODS else "sampling"
    post.info["why"] = f"Chose {name}. {verdict}: {'; '.join(story)}."
    return post
