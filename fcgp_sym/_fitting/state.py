"""A result as plain data, for ``fc.save``: the problem, and what the fit found."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from .. import _sampling
from .._posterior.posterior import Posterior
from .._posterior.task import Task
from .table import METHODS


def state(post: Posterior) -> dict[str, Any]:
    """For cross-entropy, ``y`` holds each point's place in ``classes``."""
    task, method = post._task, post.info["method"]
    classes = task.classes
    return {
        "method": method if method in METHODS else "sample",
        "net": task.net,
        "X": task.points,
        "y": task.targets,
        "noise": task.noise,
        "loss": task.loss,
        "classes": classes.tolist() if classes is not None and classes.dtype == object else classes,
        "columns": task.columns,
        "order": task.order,
        "seed": task.seed,
        "options": post._options,
        "info": post.info,
        "found": post._found(),
    }


def restore(saved: dict[str, Any]) -> Posterior:
    """Undo ``state``, without a warning."""
    name, found, options = saved["method"], saved["found"], saved["options"]
    if name not in (*METHODS, "sample"):
        raise ValueError(f"The result is of method {name!r}, which this version does not know.")
    settings = {key: saved[key] for key in ("noise", "loss", "order", "seed")}
    task = Task.checked(saved["net"], saved["X"], saved["y"], **settings, zero_noise=True)
    classes, columns = saved["classes"], saved["columns"]
    if isinstance(classes, list):
        classes = np.array(classes, dtype=object)
    task = replace(task, classes=classes, columns=columns and tuple(columns))
    rebuild = _sampling.restore if name == "sample" else METHODS[name].restore
    post = rebuild(task, found, **options) if rebuild else METHODS[name].fit(task, **options)
    post._options, post.info = options, copy.deepcopy(saved["info"])
    return post
