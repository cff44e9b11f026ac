"""``method="auto"``: a theory where it is exact or confirmed, and else the real network."""

import math
import time

import numpy as np

from .._base.errors import ConvergenceError
from .._codegen.poles import require_moments
from .._posterior.posterior import SECONDS, Posterior, ratio
from .._posterior.task import Task
from .._sampling.enough import shortfall
from . import copies
from .real import AIM, sampled
from .table import exact_method, fit, why_not

_NO_NOISE = 1e-12  # of the targets' mean square: what a run takes for the limit of zero noise
_INTERPOLATES = 1e-3


def auto(task: Task, seconds: float = SECONDS) -> Posterior:
    """The first of these that applies, by the formula's structure and its sizes alone.

    1. A theory that is exact for the formula.
    2. The wide limit, where a narrower copy shows it to be within the aim.
    3. The run of a copy, for a network too wide to run, where a still narrower one agrees.
    4. The run of the network itself.

    The clock only ends a run, so a seed fixes the result unless the time runs out.
    """
    task.net.layers.require_gaussian("method='auto', which needs a sampler,")
    require_moments(task.net.layers, 2)
    deadline, exact = time.monotonic() + seconds, exact_method(task)
    passes_through = task.exact & (exact != "gp")
    task = as_run(task)
    if exact:
        post = _told(fit(exact, task), "It is exact for this formula.")
    else:
        post = _measured(task, deadline)
        attach_evidence(post)
    post._options = {"seconds": seconds}
    judged = passes_through.any() and post.info.get("mixed", True)
    if judged and (missed := _missed(post, passes_through)) > _INTERPOLATES:
        raise ValueError(
            "noise must be positive here: net does not pass through these targets, and misses them "
            f"by {missed:.2%}."
        )
    return post


def as_run(task: Task) -> Task:
    """Only the GP takes zero noise exactly; all else takes its limit."""
    return task if exact_method(task) == "gp" else with_some_noise(task)


def with_some_noise(task: Task) -> Task:
    """With so little in place of zero that a run gives the limit."""
    if not task.exact.any():
        return task
    size = float(np.mean(_scale(task, task.exact) ** 2))
    return task.with_noise_for_zero(_NO_NOISE * (size or 1))


def _scale(task: Task, some: np.ndarray) -> np.ndarray:
    """The targets that set the scale for some exact points: their own, unless those are zero."""
    return task.targets[some] if task.targets[some].any() else task.targets


def _missed(post: Posterior, some: np.ndarray) -> float:
    targets = post._task.targets
    if not targets.any():
        return 0.0
    mean = post._moments_at(post._train, False)[0].reshape(targets.shape)
    return ratio((targets - mean)[some], _scale(post._task, some))


def _measured(task: Task, deadline: float) -> Posterior:
    """The best result that the time allows. One that misses the aim says so."""
    found: list[Posterior] = []
    refusals: list[Exception] = []
    for attempt in (_wide_limit, _copy, _network, _series):
        if found and attempt is not _series and time.monotonic() > deadline:
            continue
        try:
            post = attempt(task, deadline)
        except (ValueError, ConvergenceError) as error:
            # A theory may refuse what a run takes, and the series may serve where no run can.
            refusals += [error] if attempt in (_copy, _network) else []
            continue
        if post is not None:
            found.append(post)
            if attempt is not _series and _meets(post):
                return post
    if not found:
        raise refusals[-1]
    best = min(found, key=lambda post: AIM.excess(post.info))
    if not best.info["warnings"] and not _meets(best):
        best.info["warnings"].append(shortfall(best.info))
    return best


def _meets(post: Posterior) -> bool:
    """A large run settles for a rougher aim."""
    within = AIM.excess(post.info) <= 1 or post.info.get("settled", False)
    return within and post.info.get("mixed", True)


def _wide_limit(task: Task, deadline: float) -> Posterior | None:
    if (post := copies.against_copy(task, deadline)) is None:
        return None
    copy = post.info["copy"]
    return _told(
        post,
        f"It is the limit of infinite width. A copy of {copy['width']} units is {copy['gap']:.1%} "
        f"from that in the mean, and the network is {copy['factor']:,.0f} times nearer.",
    )


def _copy(task: Task, deadline: float) -> Posterior | None:
    if (post := copies.as_copy(task, deadline)) is None:
        return None
    return _told(
        post,
        f"The network is too wide to run, so this is a copy of {post.info['width']} units. Its "
        "error includes what its gap to a narrower copy leaves.",
    )


def _network(task: Task, deadline: float) -> Posterior:
    return _told(sampled(task, task.net, AIM, deadline), "No theory is exact for this formula.")


def _series(task: Task, deadline: float) -> Posterior | None:
    """The last resort for identical channels of degree two: quick, and with a next term."""

    def solve(some: Task) -> Posterior:
        return fit("one-loop", some)

    if why_not("self-consistent", task.net, None, task.loss):
        return None
    if not copies.in_time(solve, task, max(deadline, time.monotonic() + 1)):
        return None
    post = _told(solve(task), "No run has an error as small as its next term.")
    post.info["warnings"].append(
        "No run of the network has confirmed this result in the time and memory allowed. Raise "
        "seconds, or name the method."
    )
    return post


def _told(post: Posterior, reason: str) -> Posterior:
    method = post.info["method"]
    name = "sampling" if "chains" in post.info else repr(method)
    post.info["why"] = f"Chose {name}. {reason}"
    return post


def attach_evidence(post: Posterior) -> None:
    """A result that stands for a wider or a narrower network takes its evidence from copies."""
    if "copy" in post.info or math.isfinite(post.info.get("width", math.inf)):
        post._anneal = copies.evidence
