"""A theory's curve, held against runs of the real network.

The theory is confirmed if its gap to the runs, plus their error, is within the aim.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .curve import ERRORS, Curve
from .question import Learning, Training
from .real.simulation import AIM, FINE, Simulation, student

# A long learning curve is checked at some evenly spread points, and at those where it bends most.
_SPREAD, _BENT = 8, 4
_STRETCHES = 4  # of those points, within each of which the gaps are averaged
_COARSEST, _FINEST, _STEP = 4 * AIM, 0.4 * AIM, 0.7  # the aims of the runs


class Verdict(NamedTuple):
    """The most that a curve is off by, as relative ``errors`` at each of its points.

    ``least`` and ``most`` bound its worst gap, as a share of the simulation's scale.
    """

    errors: dict[str, np.ndarray]
    least: float
    most: float

    @classmethod
    def unknown(cls, curve: Curve) -> "Verdict":
        return cls({name: np.full(len(curve.test), np.inf) for name in ERRORS}, -np.inf, np.inf)


def to_check(question: Learning | Training, curve: Curve) -> Learning | Training:
    """The question at the points that the runs are made at. Training passes all in one run."""
    n, first = np.unique(question.axis, return_index=True)
    if not isinstance(question, Learning) or len(n) <= _SPREAD + _BENT:
        return question
    logs = np.log(np.maximum(curve.test[first], np.finfo(float).tiny))
    bends = abs(np.diff(np.diff(logs) / np.diff(np.log(n))))
    spread = np.linspace(0, len(n) - 1, _SPREAD).round().astype(int)
    return replace(question, n=n[np.union1d(spread, 1 + np.argsort(bends)[-_BENT:])])


def gaps(curve: Curve, real: Simulation) -> dict[str, np.ndarray]:
    """A curve less the simulation, on the simulation's axis."""
    axis, first = np.unique(curve._axis[1], return_index=True)
    places = first[np.searchsorted(axis, real.axis)]
    return {name: getattr(curve, name)[places] - real.mean(name) for name in ERRORS}


def along(curve: Curve, real: Simulation, errors: np.ndarray) -> np.ndarray:
    """Errors on the simulation's axis at the curve's points: between two, the larger."""
    points = curve._axis[1]
    below, above = (
        np.searchsorted(real.axis, points, "right") - 1,
        np.searchsorted(real.axis, points),
    )
    return np.maximum(errors[below], errors[above])


def _bounds(gap: np.ndarray, real: Simulation, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The least and the most that a theory is off by at each point, as shares of the scale.

    The points of a learning curve have runs of their own, and a theory's error changes slowly along
    it. So the most is that of the average over a stretch, unless the point itself is further off.
    """
    scale, count = real.scale(name), len(gap)
    gap, error, spread = gap / scale, real.error(name) / scale, real.standard_error(name) / scale
    # Too few runs for an error still speak against a theory that is off by their whole size.
    least, most = abs(gap) - np.minimum(error, 1), abs(gap) + error
    if isinstance(real.question, Learning) and count > _STRETCHES:
        for some in np.array_split(np.arange(count), _STRETCHES):
            free = np.sum(real.runs[some] - 2)
            pooled = student(free) * np.linalg.norm(spread[some]) / len(some)
            most[some] = np.maximum(abs(gap[some].mean()) + pooled, abs(gap[some]))
            least[some] = np.maximum(abs(gap[some].mean()) - pooled, least[some])
    return least, most


def confirm(curve: Curve, real: Simulation) -> Verdict:
    """Make runs until they show the curve to be within the aim, or outside it.

    They go on only where they leave that open, and until they are finer than a result needs to be.
    """
    aims = np.full(len(real.axis), _COARSEST)
    real.refine(aims)
    if not real.started:
        return Verdict.unknown(curve)
    while True:
        bounds = {name: _bounds(gap, real, name) for name, gap in gaps(curve, real).items()}
        least, most = np.max(list(bounds.values()), axis=0)
        # Among many points and looks, some are off by chance. So those that seem to be go on
        # alone, until they are off by three times their error, or are as fine as a result.
        off = least > AIM
        refuted = np.any(off & ((2 * least - most > AIM) | (aims <= FINE)))
        undecided = off if off.any() else (most > AIM) & (aims > _FINEST)
        if refuted or not undecided.any() or not real.in_time or real.doubts:
            break
        aims[undecided] *= _STEP
        real.refine(aims)
    if real.doubts:  # such runs can tell against a theory, and not for it
        return Verdict.unknown(curve)._replace(least=least.max())
    errors = {name: bounds[name][1] * real.scale(name) / real.value(name) for name in ERRORS}
    return Verdict({k: along(curve, real, e) for k, e in errors.items()}, least.max(), most.max())
