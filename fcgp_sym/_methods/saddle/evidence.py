"""The term of log Z that follows the Gaussian integral about the saddle point.

Its diagrams have a line that no product with F's derivatives can close. So T is moved along each
mode of that line in turn, and the Hessian's differences give the third and fourth derivatives.
"""

import numpy as np

from ..._base.progress import progress
from ...derive._shift.loops import DUMBBELL, EIGHT, SUNSET, evidence_diagrams
from .model import Model

_STEP = 0.01  # of a finite difference, in standard deviations
_FIRST_MODES = 16
_RTOL, _NEGLIGIBLE = 0.01, 1e-3  # the second is in nats


def next_term(model: Model, T: np.ndarray, modes: np.ndarray) -> float:
    """The derived diagrams at the saddle point T, where ``modes`` are as in ``Fluctuations``.

    The first mode is turned along the tadpole, where the third derivative is large. The others are
    turned at random, so that some of them are a fair sample of all. Their sum stops early once its
    standard error is under 1% of the result, or negligible.
    """
    point, others = model.at(T), len(modes) - 1
    plain = np.vdot(point.hessian(modes), modes)
    closed = point.third(modes)

    def along(mode: np.ndarray) -> float:
        below, above = (model.at(T + step * mode).hessian(modes) for step in (-_STEP, _STEP))
        sums = {
            EIGHT: (np.vdot(above + below, modes) - 2 * plain) / _STEP**2,
            DUMBBELL: (closed @ mode) ** 2,
            SUNSET: np.sum(((above - below) @ modes.T / (2 * _STEP)) ** 2),
        }
        return sum(float(c) * sums[lines] for lines, c in evidence_diagrams().items())

    random = np.random.default_rng(0).standard_normal((len(modes), others))
    turned = np.linalg.qr(np.column_stack([modes @ closed, random]))[0].T @ modes
    total = first = along(turned[0])
    terms = []
    for mode in progress(turned[1:], desc="evidence", unit=" modes"):
        terms.append(along(mode))
        total = first + others * float(np.mean(terms))
        if (done := len(terms)) >= _FIRST_MODES:
            error = others * np.std(terms, ddof=1) * np.sqrt(1 / done - 1 / others)
            if error <= max(_RTOL * abs(total), _NEGLIGIBLE):
                break
    return total
