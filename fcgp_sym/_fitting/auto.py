"""``method="auto"``: the most accurate method that is affordable."""

import math
from typing import Any

from .. import _sampling
from .._base.errors import ConvergenceError
from .._methods.cavity import has_bulk
from .._posterior.posterior import Posterior, ratio
from .._posterior.task import MSE, Task
from .table import METHODS, fit, why_not, with_order

SECONDS = 120.0
# A method is good enough once it puts its errors below these. The cavity's are mostly Monte
# Carlo errors, which are known well and cost much to lower.
_AIM = {"mean": 0.005, "std": 0.025}
_CAVITY_AIM = {"mean": 0.012, "std": 0.045}
_SAMPLING_AIM, _QUADRATIC_SAMPLING_AIM, _FINEST = 0.01, 0.006, 0.004
_CHECK_ERROR, _CHECK_SECONDS, _CHECK_POINTS = 0.02, 6.0, 32


def auto(task: Task, seconds: float = SECONDS) -> Posterior:
    """Try the theories in turn, until one is good enough by its own estimate; then sample.

    What is affordable is judged by guesses and not by the clock, so that a seed fixes the choice.
    """
    results: list[Posterior] = []
    story: list[str] = []

    def attempt(name: str, limit: float = seconds) -> bool:
        own = with_order(name, task)
        if not (task.noise or METHODS[name].zero_noise) or why_not(
            name, own.net, own.order, own.loss
        ):
            return False
        try:
            if (cost := METHODS[name].seconds(own)) > limit:
                story.append(f"{name!r} would take about {cost:.0f} s")
                return False
            results.append(fit(name, own))
        except (ConvergenceError, ValueError) as error:
            story.append(f"{name!r} gave no result ({str(error).rstrip('.')})")
            return False
        story.append(_account(repr(name), results[-1]))
        good = _excess(results[-1], _CAVITY_AIM if name == "cavity" else _AIM) <= 1
        if good and name == "cavity" and _sampling.seconds(task) <= seconds / 2:
            good = _confirmed(results[-1], task, min(seconds / 2, _CHECK_SECONDS))
            story.append(f"a short sampled run {'agrees' if good else 'disagrees'} with it")
        return good

    first, last = _candidates(task)
    if any(map(attempt, first)):
        return _told(results[-1], story, "It is accurate enough")
    cost = _sampling.seconds(task) if task.noise else math.inf
    if cost > seconds:
        story.append(
            f"sampling would take about {cost:.0f} s" if task.noise else "sampling needs noise"
        )
        if any(map(attempt, last)):
            return _told(results[-1], story, "It is accurate enough")
        if not results:
            attempt("gp", math.inf)
    if task.noise and (cost <= seconds or not results):
        results.append(_sampled(task, seconds, results))
        story.append(_account("sampling", results[-1]))
    if not results:
        raise ValueError(f"No method works with noise=0 here: {'; '.join(story)}.")
    best = min(results, key=lambda post: _excess(post, _CAVITY_AIM))
    if best.info["method"] not in METHODS:
        return _told(best, story, "No affordable theory is accurate enough here")
    return _told(best, story, f"It is the most accurate that seconds={seconds:g} affords")


def _candidates(task: Task) -> tuple[list[str], list[str]]:
    """The theories to try before sampling, and those to try only if that costs too much."""
    degree = task.net.layers.degree
    if task.loss != MSE:
        return ["saddle"] * (degree <= 2), ["saddle"] * (degree > 2) + ["gp"]
    if degree <= 1:
        return ["gp"], []
    if degree == 2:
        return ["renormalised", "one-loop", "self-consistent"], ["cavity", "gp"]
    # Without a bulk of small channels the cavity is itself a sampler, and a slower one.
    if has_bulk(task.net):
        return ["renormalised", "cavity"], ["one-loop", "gp"]
    return ["renormalised"], ["cavity", "one-loop", "gp"]


def _confirmed(post: Posterior, task: Task, seconds: float) -> bool:
    """Hold a result against a short sampled run, and raise its errors to the gap that is found.

    The cavity's own estimate cannot see a rare kind of channel that its particles never reached.
    """
    run = _sampling.fit(task, error=_CHECK_ERROR, max_seconds=seconds)
    points = task.stand_ins(_CHECK_POINTS)
    (*theory, _), (*sampled, noise) = (one._predicted(points, True) for one in (post, run))
    for name, ours, theirs in zip(("mean", "std"), theory, sampled, strict=True):
        gap = math.sqrt(max(ratio(ours - theirs, theirs) ** 2 - 2 * noise[name] ** 2, 0))
        post.info["error"][name] = max(post.info["error"][name], gap)
    return _excess(post, _CAVITY_AIM) <= 1.5


def _sampled(task: Task, seconds: float, theories: list[Posterior]) -> Posterior:
    """Degree two is cheap to sample well. A deep network may be only 2 or 3% from a kernel's
    mean, and then a second run resolves that gap."""
    layers = task.net.layers
    aim = _QUADRATIC_SAMPLING_AIM if layers.degree <= 2 else _SAMPLING_AIM
    run = _sampling.fit(task, error=aim, max_seconds=seconds)
    if not theories or (layers.channels and not layers.channels.shared) or not run.info["mixed"]:
        return run
    points = task.stand_ins(_CHECK_POINTS)
    theory, sampled = (one._predicted(points, False)[0] for one in (theories[0], run))
    finer = max(ratio(theory - sampled, sampled) / 4, _FINEST)
    if not 1.3 * finer < run.info["error"]["mean"] <= aim:
        return run
    second = _sampling.fit(task, error=finer, max_seconds=seconds)
    return min(run, second, key=lambda post: _excess(post, _CAVITY_AIM))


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
