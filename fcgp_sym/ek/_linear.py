"""Eq. 16 for one linear CNN, with an estimate of its error."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import sympy as sp

from .._base.checks import positive
from .._numerics.roots import to_digits
from ..derive._large_data.equations import require_channels
from ..derive._large_data.windows import Windows
from . import _white
from ._error import of_eq_16


@dataclass(frozen=True)
class LinearSolution:
    """The discrepancy is ``alpha_train`` or ``alpha_test`` times the target.

    ``Q`` is the hidden weights' variance along the teacher's filter. For a teacher with several
    channels, these three have one more axis, with one entry a channel.

    ``info["hidden"]`` names the weights that were taken as hidden. ``info["error"]`` estimates the
    relative errors of those three, by name, and of the ``"mean"`` output on test points.
    """

    alpha_train: Any
    alpha_test: Any
    Q: Any
    q_train: Any
    q_test: Any
    info: dict[str, Any] = field(default_factory=dict, compare=False)


def solve_eq_16(
    shape: Windows, n: Any, noise: Any, teacher_norm: Any, q: Any, dps: int | None
) -> LinearSolution:
    values = shape.values | {"n": positive("n", n), "noise": positive("noise", noise)}
    norms, several = _white.teacher_norms(teacher_norm)
    require_channels(shape, len(norms))
    gaussian_process = _white.gaussian_process(q)

    def channel(norm: sp.Expr) -> Sequence[Any]:
        _white.require_underfit(*(gp := gaussian_process(values)[:2]))
        return _white.root(values | {"teacher_norm": norm}, *gp)

    found = [to_digits(partial(channel, norm), dps) for norm in norms]
    q_train, q_test = to_digits(lambda: gaussian_process(values)[2:], dps)
    errors = {k: e if several else e.item() for k, e in of_eq_16(values, norms, found).items()}
    info = {"hidden": shape.hidden, "error": errors}
    train, test, Q = np.array(found).T if several else found[0]
    return LinearSolution(train, test, Q, q_train, q_test, info)
