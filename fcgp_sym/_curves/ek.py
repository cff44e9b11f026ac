"""``method="ek"``: the large-data equations, for a wide network on many points."""

import numpy as np

from .._networks.teacher import Teacher
from .._posterior.task import MSE
from ..derive._large_data.opening import reading, teacher_in_the_way, with_link
from ..ek._solution import stacked
from ..ek._solve import on_teacher
from .curve import Curve
from .question import MEAN, Learning, Theory
from .work import timed


def why_not(question: Learning) -> str | None:
    if not isinstance(question.data, Teacher):
        return "it needs a Teacher, and not a data set"
    if question.estimate != MEAN or question.loss != MSE:
        return "it is derived for the posterior mean and the square loss only"
    return question.net.layers.why_no_large_data or teacher_in_the_way(question.data)


def curve(question: Learning, *, seconds: float | None = None) -> Curve:
    """The points are solved in rising order, each from the last."""
    read, (points, places) = reading(question.net), np.unique(question.n, return_inverse=True)
    teacher = with_link(question.data, read.S)
    solutions = on_teacher(question.net, read, teacher, points, question.noise, True)
    each = timed("The large-data equations", solutions, len(points), seconds)
    found = stacked([each[place] for place in places], question.n.shape)
    error = found.info["error"]["mse"]
    info = {"method": "ek", "error": {"test": error, "train": error}, "warnings": []}
    info["gp"] = found.gp_mse
    return Curve(found.mse, found.train_mse, overlaps=found.overlaps, info=info)


THEORY: Theory[Learning] = Theory("ek", why_not, curve, ("seconds",))
