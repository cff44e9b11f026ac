"""A result as plain data, for ``fc.save``: the problem, and what the fit found."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from .._posterior.posterior import Posterior
from .._posterior.task import Task
from .._sampling import stored
from .auto import as_run, attach_evidence
from .measured import MeasuredError, with_error
from .rerun import with_rerun
from .table import METHODS


def state(post: Posterior) -> dict[str, Any]:
    """For cross-entropy, ``y`` holds each point's place in ``classes``."""
    task, method = post._task, post.info["method"]
    classes = task.classes
    evidence = {} if post._annealed is None else {"evidence": np.array(post._annealed)}
    return {
        "method": method if method in METHODS else "sample",
        "net": task.net,
        "X": task.points,
        "y": task.targets,
        "noise": post.noise,
        "loss": task.loss,
        "classes": classes.tolist()
        if classes is not None and classes.dtype.kind in "OT"
        else classes,
        "columns": task.columns,
        "target columns": task.target_columns,
        "order": task.order,
        "seed": task.seed,
        "options": post._options,
        "info": {
            k: {} if isinstance(value, MeasuredError) else value for k, value in post.info.items()
        },
        "found": post._found() | evidence,
    }


def restore(saved: dict[str, Any]) -> Posterior:
    """Undo ``state``, without a warning."""
    name, found = saved["method"], dict(saved["found"])
    if name not in (*METHODS, "sample"):
        raise ValueError(f"The result is of method {name!r}, which this version does not know.")
    settings = {key: saved[key] for key in ("noise", "loss", "order", "seed")}
    task = Task.checked(saved["net"], saved["X"], saved["y"], **settings, zero_noise=True)
    classes, columns = saved["classes"], saved["columns"]
    if isinstance(classes, list):
        classes = np.fromiter(classes, dtype=object)
    task = replace(task, classes=classes, columns=columns and tuple(columns))
    task = replace(task, target_columns=saved.get("target columns"))
    if task.noises is not None and "why" in saved["info"]:
        task = as_run(task)
    evidence = found.pop("evidence", None)
    options = {key: value for key, value in saved["options"].items() if key != "seconds"}
    rebuild = stored.restore if name == "sample" else METHODS[name].restore
    post = rebuild(task, found, **options) if rebuild else METHODS[name].fit(task, **options)
    post._options, post.info = saved["options"], copy.deepcopy(saved["info"])
    if evidence is not None:
        value, error = map(float, evidence)
        post._annealed = value, error
    attach_evidence(post)
    return with_error(with_rerun(post))
