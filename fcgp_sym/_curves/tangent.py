"""Gradient descent on the network linearised at its start, at any step.

In units of the root of its rate, each weight has the rate one. The loss is then a fixed quadratic
form, and each eigenvector of its Hessian moves by itself. A draw costs one gradient a point and one
eigendecomposition, whose size is the points times the outputs, or the weights if they are fewer.
"""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import reduce

import numpy as np
import scipy.linalg

from .._base.blocks import blocks
from .._base.checks import fits_in_memory, integer, positive
from .._codegen.network import compiled
from .._kernels.jacobian import Jacobian
from .._networks.teacher import Teacher
from .._posterior.posterior import SECONDS
from .._posterior.task import MSE
from .._training.descent import DivergenceError
from .curve import ERRORS, Curve
from .question import DataSet, Theory, Training
from .real.data import CONTROLS, size
from .real.simulation import FADED, FINE, Simulation, too_few_draws
from .real.training import Setting
from .work import PRODUCTS, require_time

_TRIED, _MOST_ZOOMS = 256, 16
_PER_OCTAVE = 4  # steps at which a mean over draws looks for its best
_TIED = 1e-12  # on a plateau, rounding must not pick the best step


def why_not(question: Training) -> str | None:
    if question.loss != MSE:
        return f"the loss is {question.loss}, and only the square loss keeps the steps linear"
    if isinstance(question.data, Teacher) and question.n is None:
        return "each step takes fresh points, and it needs a fixed set, which n gives"
    if question.batch is not None:
        return f"batch={question.batch} makes the steps random, and it needs the whole set in each"
    return None


def _is_random(question: Training) -> bool:
    return question.start is None or isinstance(question.data, Teacher)


def _trained(question: Training) -> list[str]:
    return [name for name, rate in question.rate.items() if rate]


def exact(question: Training) -> bool:
    """A formula that is linear in all that is trained is its own linearisation."""
    linear = compiled(question.net).program.degree(_trained(question)) <= 1
    return linear and not _is_random(question)


def distances(curvatures: np.ndarray, momentum: float, steps: np.ndarray) -> np.ndarray:
    """How far each mode has gone after each number of steps, for a slope of one at the start.

    The step's matrix is squared over and over. Unlike the closed form, that needs no care at zero
    curvature or at critical damping.
    """
    step = np.zeros((len(curvatures), 3, 3))  # acts on (velocity, distance, 1)
    step[:, :2, 0], step[:, :2, 1], step[:, :, 2] = momentum, -curvatures[:, None], 1
    step[:, 1, 1] += 1
    states = np.zeros((len(curvatures), 3, len(steps)))
    states[:, 2] = 1
    for bit in range(int(steps.max()).bit_length()):
        states = np.where(steps >> bit & 1, step @ states, states)
        step = step @ step
    return states[:, 1]


def _coordinates(
    jacobian: Jacobian, rates: dict[str, float], start: dict[str, np.ndarray], rows: int
) -> tuple[np.ndarray, np.ndarray]:
    """The gradients and the start, for some tensors, in a basis of the space where they can move.

    That space is spanned by the start, and the gradients of the first ``rows``.
    """
    origin = np.concatenate([start[name].ravel() / rate**0.5 for name, rate in rates.items()])
    if len(origin) <= rows:
        return np.hstack(
            [jacobian.columns(name) * rate**0.5 for name, rate in rates.items()]
        ), origin
    kernel = reduce(np.add, (rate * jacobian.kernel(name, rows) for name, rate in rates.items()))
    # The start counts as one more gradient, scaled to their size.
    scale = math.sqrt((kernel.diagonal().max() or 1) / (origin @ origin or 1))
    along = scale * np.sum([jacobian.along[name] for name in rates], axis=0)
    cross = np.column_stack([kernel, along])
    gram = np.vstack([cross[:rows], np.append(along[:rows], scale**2 * origin @ origin)])
    factor, pivots, rank, _ = scipy.linalg.lapack.dpstrf(gram, lower=True)
    products = np.vstack([cross, gram[-1]])[:, pivots[:rank] - 1]
    found = scipy.linalg.solve_triangular(factor[:rank, :rank], products.T, lower=True).T
    return found[:-1], found[-1] / scale


class Linearised:
    """One start, on one training set and one test set."""

    def __init__(
        self, question: Training, start: dict[str, np.ndarray], train: DataSet, test: DataSet
    ) -> None:
        self.momentum, self.rows = question.momentum, train.y.size
        rates = {name: question.rate[name] for name in _trained(question)}
        decays = {name: rate * question.weight_decay for name, rate in rates.items()}
        groups = {
            d: {name: rates[name] for name in rates if decays[name] == d} for d in decays.values()
        }
        modes = min(len(groups) * (self.rows + 1), sum(start[name].size for name in rates))
        floats = modes * (4 * (self.rows + test.y.size) + 4 * modes)
        fits_in_memory("The tangent kernel's modes", floats, "use fewer points")

        X, y = train if test is train else map(np.concatenate, zip(train, test, strict=True))
        jacobian = Jacobian(question.net, start, X, list(rates))
        self.misses, self.tested = jacobian.outputs - y.ravel(), test.y.size
        parts, origins = zip(
            *(_coordinates(jacobian, own, start, self.rows) for own in groups.values()), strict=True
        )
        features, decay = np.hstack(parts), np.repeat(list(groups), list(map(len, origins)))
        fitted = features[: self.rows]
        slope = self.misses[: self.rows] @ fitted / self.rows + decay * np.concatenate(origins)
        curvatures, vectors = np.linalg.eigh(fitted.T @ fitted / self.rows + np.diag(decay))
        # A direction without curvature has no slope either, but for rounding.
        kept = curvatures > len(curvatures) * np.finfo(float).eps * curvatures.max(initial=0)
        self.curvatures, vectors = curvatures[kept][::-1], vectors[:, kept][:, ::-1]
        self.moves = features @ (vectors * (slope @ vectors))  # of each output, by each mode

    @property
    def headroom(self) -> float:
        """The factor on all rates at which the steps turn unstable."""
        return 2 * (1 + self.momentum) / self.curvatures[0] if self.curvatures.size else math.inf

    def errors(self, steps: np.ndarray) -> np.ndarray:
        """The test and the training errors, in two rows."""
        found = []
        for some in blocks(len(steps), sum(self.moves.shape)):
            moved = self.moves @ distances(self.curvatures, self.momentum, steps[some])
            squares = (self.misses[:, None] - moved) ** 2
            found.append([squares[-self.tested :].mean(axis=0), squares[: self.rows].mean(axis=0)])
        return np.hstack(found)


def _diverges(question: Training, headroom: float) -> DivergenceError:
    def shown(factor: float) -> str:
        rates = {name: f"{factor * question.rate[name]:.4g}" for name in _trained(question)}
        if len(set(question.rate.values())) == 1:
            return rates.popitem()[1]
        return "{" + ", ".join(f"{name!r}: {rate}" for name, rate in rates.items()) + "}"

    return DivergenceError(
        f"The linearised network diverges with rate={shown(1)}. Lower the rate to under "
        f"{shown(headroom)}, or scale the data to order one."
    )


def _lowest(errors: np.ndarray) -> int:
    return int(np.argmax(errors <= errors.min() * (1 + _TIED)))


def best_step(test: Callable[[np.ndarray], np.ndarray], asked: np.ndarray) -> tuple[int, float]:
    """The step with the lowest test error, up to the last one asked. Grids close in on it."""
    spread = np.geomspace(1, max(asked.max(), 1), _TRIED).astype(int)
    steps = np.unique(np.concatenate([asked, np.arange(_TRIED), spread]))
    steps = steps[steps <= asked.max()]
    for _ in range(_MOST_ZOOMS):
        errors = test(steps)
        at = _lowest(errors)
        best, low, high = steps[[at, max(at - 1, 0), min(at + 1, len(steps) - 1)]]
        if max(best - low, high - best) <= 1:
            break
        steps = np.union1d(low + np.linspace(0, high - low, _TRIED // 8).astype(int), best)
    return int(best), float(errors[at])


def _stable(question: Training, own: Setting) -> Linearised:
    run = Linearised(question, own.start, own.train, own.test)
    if run.headroom < 1:
        raise _diverges(question, run.headroom)
    return run


def _single(question: Training) -> tuple[np.ndarray, dict]:
    """The errors and the info, where nothing is drawn."""
    run = _stable(question, Setting(question, 0, np.random.default_rng(question.seed)))
    errors = run.errors(question.steps)
    info = {"error": dict(zip(ERRORS, 0 * errors, strict=True)), "headroom": float(run.headroom)}
    if question.test is not question.data:
        best = best_step(lambda steps: run.errors(steps)[0], question.steps)
        info["best_step"], info["best_test"] = best
    return errors, info


def _averaged(
    question: Training, draws: int | None, test_points: int, seconds: float
) -> tuple[np.ndarray, dict]:
    """The same as a mean over draws, which are sized as a simulation's runs are."""
    headrooms = []

    def trainer(_: Training, steps: np.ndarray, rng: np.random.Generator, left: float) -> list:
        deadline = time.monotonic() + left
        run = _stable(question, own := Setting(question, test_points, rng))
        headrooms.append(run.headroom)
        shared = {"size": size(own.train.y, MSE)} | own.controls(CONTROLS, deadline)
        return [dict(zip(ERRORS, at, strict=True)) | shared for at in run.errors(steps).T]

    last = max(int(question.steps.max()), 1)
    grid = np.geomspace(1, last, _PER_OCTAVE * last.bit_length()).astype(int)
    steps = np.union1d(question.steps, grid[grid < last])
    mean = Simulation(replace(question, steps=steps), None, seconds, trainer=trainer)
    asked = np.searchsorted(steps, question.steps)
    doubts = []
    if draws is None:
        mean.refine(math.inf)
        first = mean.curve(math.inf).test
        slack = np.maximum(FADED * first.max() / mean.value("test"), 1)
        mean.refine(np.where(np.isin(steps, question.steps), FINE * slack, math.inf))
        doubts = too_few_draws((mean.reached / slack)[asked].max(), len(headrooms))
    else:
        mean.extend(draws)
    whole = mean.curve(math.inf)
    spreads = {name: (mean.standard_error(name) / mean.value(name))[asked] for name in ERRORS}
    info = {"error": spreads, "headroom": float(min(headrooms)), "draws": len(headrooms)}
    info["warnings"] = doubts
    if question.test is not question.data:
        at = _lowest(whole.test)
        info["best_step"], info["best_test"] = int(steps[at]), float(whole.test[at])
    return np.array([whole.test[asked], whole.train[asked]]), info


def _work(question: Training, test_points: int) -> float:
    """The products in one kernel: each hidden unit, on each pair with a training point."""
    data, test, model = question.data, question.test, compiled(question.net)
    points = len(data.X) if isinstance(data, DataSet) else question.n or 0
    others = test_points if test is None else len(test.X) * (test is not data)
    return float(min(points, model.size)) * (points + others) * model.program.width


def curve(
    question: Training,
    *,
    draws: int | None = None,
    test_points: int = 1000,
    seconds: float = SECONDS,
) -> Curve:
    """The mean over ``draws`` of whatever is not given: the start, and a teacher's points.

    By default they go on to a standard error of 2%. After ``seconds`` no further one is begun.
    """
    draws = None if draws is None else integer("draws", draws)
    tests, limit = integer("test_points", test_points), float(positive("seconds", seconds))
    way_out = "use fewer points or a narrower network"
    require_time("The tangent kernel", _work(question, tests) / PRODUCTS, limit, way_out)
    options = draws, tests, limit
    errors, info = _averaged(question, *options) if _is_random(question) else _single(question)
    info = {"method": "tangent", "warnings": []} | info
    return Curve(errors[0], errors[1], steps=question.steps, info=info)


THEORY = Theory("tangent", why_not, curve, options=("draws", "test_points", "seconds"), exact=exact)
