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
from ._fluctuating import of_eq_16
from ._spectrum import checked_noise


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
    gaussian_process = _white.gaussian_process(q)
    noise = checked_noise(noise, isinstance(q, str) and q == "exact")
    values = shape.values | {"n": positive("n", n), "noise": noise}
    norms, several = _white.teacher_norms(teacher_norm)
    require_channels(shape, len(norms))

    def channel(norm: sp.Expr) -> Sequence[Any]:
        """The fields of the solution, for one of the teacher's channels."""
        given = values | {"teacher_norm": norm}
        if noise == 0:
            return _white.without_noise(given)
        train, test, *factors = gaussian_process(values)
        _white.require_underfit(train, test)
        return *_white.root(given, train, test), *factors

    found = [to_digits(partial(channel, norm), dps) for norm in norms]
    errors = of_eq_16(values, np.array(norms, float), np.transpose(found)[:3], one_teacher=True)
    info = {
        "hidden": shape.hidden,
        "error": {name: error if several else error.item() for name, error in errors.items()},
    }
    train, test, Q = np.array(found).T[:3] if several else found[0][:3]
    q_train, q_test = found[0][3:]
    return LinearSolution(train, test, Q, q_train, q_test, info)
