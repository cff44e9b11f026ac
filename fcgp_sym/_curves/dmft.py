"""The training curve on a fixed set, from the equations of ``derive.dmft_equations``.

One coordinate's process is linear, so its overlaps follow exactly. Only the training point's
process is sampled, on many paths. ``GaussianMatrix`` holds the memory terms and the noises of both.
It finds them by regression, so they also hold where the gradient jumps, as for ReLU.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from .._base.checks import fits_in_memory, integer, positive
from .._base.errors import TooLargeError
from .._base.progress import progress
from .._codegen.printers import compiled
from .._numerics.gaussian_matrix import GaussianMatrix
from .._numerics.gaussian_vector import triangular_root
from ..derive._dynamics.dmft import descent, point
from ..derive._dynamics.model import Model
from . import overlaps
from .curve import Curve
from .overlaps import Run, Start
from .question import Theory, Training

_AIM = 0.005  # the relative error at which the paths are enough
_FIRST_PATHS, _MOST_PATHS = 2**14, 2**20
# Work is counted, not timed, so that a seed gives one result.
_SPEED = 5e8  # products of a path with a kept vector, in a second
_MOST_DIRECTIONS = 4096  # of the weights; smooth formulas need far fewer than they take steps
_POINTS = 2**16  # of the test error's quasi-Monte Carlo rule
_PER_STEP = 30  # the formula's own work, in those products


class State(NamedTuple):
    """At one step. V and W hold coordinates, and the fields are at (filter, window, path)."""

    V: np.ndarray
    W: np.ndarray
    a: np.ndarray
    nu: np.ndarray
    lam: np.ndarray
    delta: np.ndarray
    train: float
    rank: int


@lru_cache(maxsize=32)
def _compiled(model: Model) -> tuple[Callable[..., list[np.ndarray]], ...]:
    """The labels; and a point's slopes, and then its error."""
    own, cut = point(model), len(model.nu) * model.student.N
    teacher = [*model.variables[:cut], *model.a_star, *own.noises]
    student = [*model.variables[cut:], *model.student.a, *own.labels]
    slopes = [*own.delta, *own.pulls, own.error]
    return compiled(teacher, own.drawn, "numpy"), compiled(student, slopes, "numpy")


def states(
    model: Model, question: Training, start: Start, paths: int, rng: np.random.Generator
) -> Iterator[State]:
    """One pass, from step zero to the last."""
    (K, k), N, last = start.M.shape, model.student.N, int(question.steps.max())
    assert question.n is not None
    most = min(k + K * (last + 1), paths * N // 4, _MOST_DIRECTIONS)
    fits_in_memory("DMFT", most * (paths * N + 6 * most), "lower paths")
    X = GaussianMatrix(question.n / int(model.student.fields.S), paths, N, k + K, most, rng)
    rows = triangular_root(np.block([[start.T, start.M.T], [start.M, start.Q]]))
    V, W = np.split(np.pad(rows, [(0, 0), (0, X.size - k - K)]), [k])
    (label, slopes), nu = _compiled(model), X.times(V)
    with np.errstate(all="ignore"):
        labels = label(*nu.reshape(-1, paths), *start.a_star, *X.normals(len(model.outputs)))
    H, H_a = map(np.diag, overlaps.rates(model, question))
    rule = question.momentum, question.weight_decay
    a, speed, speed_a = start.a, np.zeros(W.shape), np.zeros(start.a.shape)
    for step in range(last + 1):
        lam = X.times(W)
        with np.errstate(all="ignore"):
            found = np.array(np.broadcast_arrays(*slopes(*lam.reshape(-1, paths), *a, *labels)))
        delta, means = found[: K * N].reshape(lam.shape), found.mean(axis=1)
        overlaps.require_bounded(np.append(means, W @ W.T), start.size, question, step)
        yield State(V, W, a, nu, lam, delta, means[-1], X.rank)
        W, speed = descent(W, speed, X.transposed_times(delta), H[:, None], *rule)
        a, speed_a = descent(a, speed_a, means[K * N : -1], H_a, *rule)


class _Pass(NamedTuple):
    run: Run
    stuck: bool
    work: float


def _solved(
    model: Model, question: Training, paths: int, number: int, allowed: float = np.inf
) -> _Pass:
    start = overlaps.drawn(model, question, number)
    wanted, found, work = set(question.steps.tolist()), [], 0.0
    moved, stuck, last = np.inf, False, max(wanted)
    rng = np.random.default_rng([question.seed, number, paths])
    every = states(model, question, start, paths, rng)
    for step, state in enumerate(progress(every, total=last + 1, desc="DMFT")):
        M, Q = state.W @ state.V.T, state.W @ state.W.T
        if step == 0:
            first, waits = state.W, True
        if step in wanted:
            law = model.covariance(start.T, M, Q), np.concatenate([state.a, start.a_star])
            # The runs take two quadratures in turn, so that their spread covers that error too.
            test = model.errors(*law, bool(number % 2), _POINTS)[0]
            found.append(([test, state.train], M, Q, state.a))
            work += _PER_STEP * model.errors.cost(_POINTS)
        # An overlap is stuck if it stays near zero long after the filters have moved by a third.
        if np.sum((state.W - first) ** 2) > np.sum(first**2) / 9:
            moved = min(moved, step)
        waits = waits and overlaps.near_zero(model, start.T, M, Q)
        stuck = stuck or (waits and step >= 2 * moved + 5)
        work += (cost := state.lam.size * (state.rank + _PER_STEP))
        if work + cost * (last - step) > allowed:
            raise TooLargeError(
                f"DMFT remembers every step, and {last:,} of them would take too long; raise "
                "seconds, or take fewer steps at a higher rate."
            )
    return _Pass(Run(*map(np.array, zip(*found, strict=True))), stuck, work)


def why_not(question: Training) -> str | None:
    if isinstance(model := overlaps.model_of(question), str):
        return model
    if question.n is None:
        return "it needs n, the size of the fixed set"
    whole = question.batch is None or question.batch >= question.n
    return None if whole else "its equations take the whole set at each step, and not a batch"


def _extrapolated(fine: list[_Pass], rough: list[_Pass]) -> tuple[list[Run], np.ndarray, float]:
    """The runs at endless paths, the bias that is left, and the largest relative sampling error.

    ``rough`` has the same starts on a quarter of the paths, where the bias and the variance are
    both four times as large. Errors are extrapolated as logarithms, so that they stay positive.
    """
    errors, before = (np.array([own.run.errors for own in each]) for each in (fine, rough))
    floor = 1e-10 * errors.max() + 1e-300
    means = [np.maximum(each.mean(axis=0), floor) for each in (errors, before)]
    gain = np.log(means[0] / means[1])
    # To first order about the means, so that the runs' spread is that of the result.
    shares = (4 * errors / means[0] - before / means[1]) / 3
    runs = []
    for share, own, other in zip(shares, fine, rough, strict=True):
        rest = ((4 * a - b) / 3 for a, b in zip(own.run[1:], other.run[1:], strict=True))
        runs.append(Run(share * means[0] * np.exp(gain / 3), *rest))
    variance = np.var((errors - before) / means[0], axis=0, ddof=1) * 4 / 9 / len(fine)
    left = gain**2 / 3  # the next term of the expansion
    return runs, left * means[0], np.sqrt(left**2 + variance).max()


def curve(
    question: Training,
    *,
    runs: int = overlaps.FEWEST_DRAWS,
    paths: int | None = None,
    seconds: float = 300,
) -> Curve:
    """The mean of independent ``runs``, each on so many ``paths``, and with its own random start.

    Without ``paths``, those grow and then the runs do, until the error of sampling is half a
    percent or the work is a tenth of ``seconds``. Work that needs more than those is refused.
    """
    model = overlaps.model_of(question)
    assert isinstance(model, Model)
    work = float(positive("seconds", seconds)) * _SPEED
    runs, count = integer("runs", runs, minimum=2), _FIRST_PATHS
    if paths is not None:
        count = 1 << (integer("paths", paths, minimum=256) - 1).bit_length()

    def passes(count: int, numbers: range, allowed: float = np.inf) -> list[_Pass]:
        return [
            _solved(model, question, count, n, allowed)
            for n in progress(numbers, desc=f"{count} paths")
        ]

    rough = passes(count // 4, range(runs), work / runs / 5)
    fine = passes(count, range(runs))
    while paths is None:
        extrapolated, _, error = _extrapolated(fine, rough)
        needed, affordable = (error / _AIM) ** 2, work / 10 / sum(own.work for own in fine)
        if min(needed, affordable) < 4 or count == _MOST_PATHS:
            factor = min(max(needed, overlaps.too_few(extrapolated)), affordable)
            more = range(runs, min(int(runs * factor), overlaps.MOST_DRAWS))
            rough, fine = rough + passes(count // 4, more), fine + passes(count, more)
            break
        count *= 4
        rough, fine = fine, passes(count, range(runs))
    stuck = overlaps.often([own.stuck for own in fine])
    doubts = [overlaps.escape_warning(model, "the chance of a finite d")] if stuck else []
    extrapolated, bias, _ = _extrapolated(fine, rough)
    if paths is None and not stuck:
        doubts = overlaps.shortfall(extrapolated)
    info = {"method": "dmft", "warnings": doubts, "paths": count, "runs": len(fine)}
    return overlaps.averaged(model, question, extrapolated, lambda: bias, info)


THEORY = Theory("dmft", why_not, curve, ("runs", "paths", "seconds"), in_high_dimensions=True)
