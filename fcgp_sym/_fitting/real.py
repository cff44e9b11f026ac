"""The real network, run to the precision that the plain call aims for."""

import numpy as np

from .._networks.network import Network
from .._posterior.classifier import Classifier
from .._posterior.posterior import Posterior, ratio
from .._posterior.task import Task
from .._sampling.draws import Draws
from .._sampling.enough import Aim, default_setting, enough
from .._sampling.group import STAND_INS
from .._sampling.large.run import is_large, large_run
from .._sampling.run import sampler_for, target_for

AIM = Aim(mean=0.01, std=0.02, probability=0.0075)
# Past this work for one gradient, an exact draw of each tensor in turn is the cheaper move.
_GIBBS_FROM = 10**6


def sampled(task: Task, net: Network, aim: Aim, deadline: float, temperature: float = 1) -> Draws:
    """A run of the task's network, or of a narrower copy, until it meets the aim."""
    method = sampler_for(net, "auto", task.loss) if temperature == 1 else "nuts"
    target = target_for(task, net, method)
    if method == "gibbs" and target.work < _GIBBS_FROM:
        collapsed = target_for(task, net, "nuts")
        if collapsed.work < _GIBBS_FROM:
            method, target = "nuts", collapsed
    target.temperature = temperature
    if method == "nuts" and is_large(target):
        return large_run(target, aim, deadline, task.executor)
    return enough(task, target, default_setting(target, method), aim, deadline)


def gaps(post: Posterior, reference: Posterior) -> dict[str, float]:
    """How far a result lies from another on stand-ins for new points, as relative 2-norms.

    For classes there is also the mean total variation distance between their probabilities.
    """

    def between(points: np.ndarray) -> dict[str, float]:
        ours, theirs = (each._shaped(*each._moments_at(points, True)) for each in (post, reference))
        size = np.hypot(*theirs) if reference._task.centred else theirs[0]
        found = {
            "mean": ratio(ours[0] - theirs[0], size),
            "std": ratio(ours[1] - theirs[1], theirs[1]),
        }
        if isinstance(post, Classifier) and isinstance(reference, Classifier):
            apart = post._averaged(points) - reference._averaged(points)
            found["probability"] = float(np.abs(apart).sum()) / (2 * len(points))
        return found

    return reference._task.on_stand_ins(between, STAND_INS)[1]
