"""A run for ``weights`` and ``kernel``, where the plain call's result holds no weights."""

import time

from .._posterior.posterior import SECONDS, Posterior
from .._sampling.enough import Aim
from .copies import as_copy
from .real import sampled

_MIXED = Aim(ess=200, draws=400)


def _rerun(post: Posterior, may_narrow: bool) -> Posterior:
    task, deadline = post._task, time.monotonic() + post._options.get("seconds", SECONDS)
    if not task.noise or task.exact.any():
        raise post._lacks("weights at zero noise", "pass a small positive noise")
    if may_narrow:
        return as_copy(task, deadline) or post._own_run
    return sampled(task, task.net, _MIXED, deadline)


def with_rerun(post: Posterior) -> Posterior:
    if "why" in post.info or "chains" in post.info:
        post._rerun = _rerun
    return post
