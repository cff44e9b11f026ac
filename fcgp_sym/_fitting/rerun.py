"""A run for ``weights`` and ``kernel``, where the plain call's result holds no weights."""

import time

from .._posterior.posterior import SECONDS, Posterior
from .._sampling.enough import Aim, shortfall
from .auto import with_some_noise
from .copies import as_copy
from .real import AIM, sampled

_MIXED = Aim(ess=200, draws=400)


def _rerun(post: Posterior, may_narrow: bool) -> Posterior:
    task = with_some_noise(post._task)
    deadline = time.monotonic() + post._options.get("seconds", SECONDS)
    if not may_narrow:
        return sampled(task, task.net, _MIXED, deadline)
    if (run := as_copy(task, deadline)) is None:
        return post._own_run
    if not run.info["warnings"] and AIM.excess(run.info) > 1:
        run.info["warnings"].append(shortfall(run.info))
    return run


def with_rerun(post: Posterior) -> Posterior:
    if "why" in post.info or "chains" in post.info:
        post._rerun = _rerun
    return post
