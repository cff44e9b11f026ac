"""The training curve of SGD on fresh points."""

import time

import numpy as np

from .._base.checks import integer, positive
from .._base.progress import progress
from ..derive._dynamics.model import Model
from . import overlaps
from .curve import Curve
from .overlaps import Run
from .question import Theory, Training
from .sgd_flow import Flow

_MOST_DRAWS = 2**12
# The share of `seconds` in which starts are drawn. Many do not mend a curve that noise decides.
_FOR_DRAWS, _IF_STUCK = 1 / 2, 1 / 100


def why_not(question: Training) -> str | None:
    if isinstance(model := overlaps.model_of(question), str):
        return model
    if question.n is not None:
        return "it takes fresh points at each step, and n fixes a set"
    if model.kinked and question.start is not None:
        W, scalars = model.student.split(question.start)[0], set(model.rates[1])
        if len(np.unique(W, axis=0)) < len(W) and not any(
            np.ptp(question.start[a]) for a in scalars
        ):
            return "start has two equal units, which at a kink the equations cannot keep together"
    return "its equations have no momentum" if question.momentum else None


def _followed(flow: Flow, steps: np.ndarray, deadline: float) -> tuple[Run, bool]:
    """The run, and whether the noise of SGD decides its escape."""
    # By the time SGD has seen d points, an overlap that the mean gradient moves has left zero.
    seen, checks = max(flow.d // flow.batch, 2), steps[:0]
    if steps[-1] > seen and overlaps.near_zero(flow.model, *flow.start[:3]):
        checks = np.geomspace(seen, steps[-1], 6).astype(int)
    every = np.union1d(steps, [*checks, *checks // 2]).astype(int)
    states = dict(zip(every, flow.states(every, deadline), strict=True))
    # One that only passes through zero, from a start of the wrong sign, was not there earlier.
    stuck = any(all(flow.left_to_noise(k, states[at]) for at in (k, k // 2)) for k in checks)
    return flow.run([states[step] for step in steps]), stuck


def curve(
    question: Training, *, draws: int | None = None, points: int = 2**14, seconds: float = 300
) -> Curve:
    """A random start or teacher is averaged over ``draws``; by default, to a standard error of 2%.

    ``points`` is the size of the quasi-Monte Carlo rule, for the means that need one. The solver
    gives up after ``seconds``.
    """
    model = overlaps.model_of(question)
    assert isinstance(model, Model)
    most = _MOST_DRAWS if draws is None else integer("draws", draws, minimum=2)
    points = 1 << (integer("points", points, minimum=16) - 1).bit_length()
    began, limit = time.monotonic(), float(positive("seconds", seconds))
    steps, runs, waits = np.unique(question.steps), [], []
    for number in progress(range(most if overlaps.is_random(model, question) else 1), desc="draws"):
        flow = Flow(model, question, overlaps.drawn(model, question, number), points)
        run, waited = _followed(flow, steps, began + limit)
        runs.append(run)
        waits.append(waited)
        stuck, spent = overlaps.often(waits), (time.monotonic() - began) / limit
        if draws is None and len(runs) > 1 and spent > _FOR_DRAWS:
            break
        due = draws is None and len(runs) >= overlaps.FEWEST_DRAWS and len(runs).bit_count() == 1
        if due and (overlaps.too_few(runs) <= 1 or (stuck and spent > _IF_STUCK)):
            break

    def gap() -> np.ndarray:
        rough = Flow(model, question, flow.start, points, fine=False)
        return rough.run(rough.states(steps)).errors - runs[-1].errors

    doubts = [overlaps.escape_warning(model, "the noise of SGD")] if stuck else []
    if draws is None and not stuck:
        doubts = overlaps.shortfall(runs)
    info = {"method": "online", "warnings": doubts, "draws": len(runs)}
    return overlaps.averaged(model, question, runs, gap, info)


THEORY = Theory("online", why_not, curve, ("draws", "points", "seconds"), in_high_dimensions=True)
