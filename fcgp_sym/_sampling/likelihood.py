"""Minus the log likelihood and its gradient, for weights in units of their prior deviation."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from .._base.blocks import blocks
from .._base.progress import progress
from .._codegen.network import CompiledNetwork, Tensors
from .._posterior.softmax import logits
from .._posterior.task import MSE
from .ridge import Ridge
from .setting import Problem, State


class Point(NamedTuple):
    """The loss at ``z``, less its ``constant``. ``fit`` is what ``state`` needs of the work."""

    z: np.ndarray
    loss: float
    gradient: np.ndarray
    fit: Any = None


class Likelihood:
    """As a function of all the tensors but those ``integrated`` out, laid end to end."""

    def __init__(
        self, problem: Problem, model: CompiledNetwork, integrated: list[str] | None = None
    ) -> None:
        self.problem, self.model = problem, model
        self.spans = model.spans([name for name in model.shapes if name not in (integrated or ())])
        sizes = [span.stop - span.start for span in self.spans.values()]
        self.size, self._scales = (
            sum(sizes),
            np.repeat([model.scales[w] for w in self.spans], sizes),
        )
        quadratic = problem.loss == MSE
        self.constant = quadratic * problem.y.size * math.log(2 * math.pi * problem.noise) / 2
        routine = model.affine.routine if integrated else model.program
        self._run = routine.bind(model.arrays({}, problem.X), dict.fromkeys(self.spans, 1))

    def __call__(self, z: np.ndarray) -> Point:
        theta = self._scales * z
        values, pullback = self._run(*[theta[span] for span in self.spans.values()])
        loss, cotangents, fit = self._loss(*values)
        parts = pullback(*cotangents)
        gradient = parts[0] if len(parts) == 1 else np.concatenate([z[:0], *parts])
        return Point(z, loss, gradient * self._scales, fit)

    def _loss(self, f: np.ndarray, *features: np.ndarray) -> tuple[float, Any, Any]:
        y = self.problem.y
        if self.problem.loss == MSE:
            error = f - y
            slope = error / self.problem.noise
            return float(np.vdot(error, slope)) / 2, [slope], None
        scores, chosen = special.log_softmax(logits(f[0]), axis=1), (np.arange(len(y)), y)
        slope = np.exp(scores)
        slope[chosen] -= 1
        slope = slope[:, -f[0, 0].size :].reshape(f.shape) / self.problem.noise
        return -float(scores[chosen].sum()) / self.problem.noise, [slope], None

    def weights(self, z: np.ndarray) -> Tensors:
        theta, shapes = self._scales * z, self.model.shapes
        return {name: theta[span].reshape(1, *shapes[name]) for name, span in self.spans.items()}

    def state(self, point: Point, rng: np.random.Generator) -> State:
        """All the weights."""
        return State(self.weights(point.z), {})


class Collapsed(Likelihood):
    """The quadratic loss with the readout integrated out: a GP's, given the other weights.

    With ``f = offset + J v`` and ``v ~ N(0, variance)``, the targets are Gaussian with the
    covariance ``variance (J J' + ridge)``. Outputs that share J are columns of one problem.
    """

    def __init__(self, problem: Problem, model: CompiledNetwork) -> None:
        super().__init__(problem, model, model.readout)
        self._variance = model.scales[model.readout[0]] ** 2
        self._ridge, self._own = problem.noise / self._variance, model.affine.own
        self._columns = problem.y[0].size if self._own else 1
        self._y = problem.y.reshape(-1, self._columns)

    def _matrix(self, offset: np.ndarray, features: tuple[np.ndarray, ...]) -> np.ndarray:
        rows = offset.size // self._columns
        if len(features) == 1:
            return features[0].reshape(rows, -1)
        return np.concatenate([part.reshape(rows, -1) for part in features], axis=1)

    def _loss(self, f: np.ndarray, *features: np.ndarray) -> tuple[float, Any, Any]:
        ridge = Ridge(self._matrix(f, features), self._ridge)
        residual = self._y - f.reshape(self._y.shape)
        mean, dual = ridge.solve(residual)
        dual = dual / -self._variance
        loss = self._columns * ridge.half_log_determinant() - float(np.vdot(residual, dual)) / 2
        slope = ridge.gain() if self._columns == 1 else self._columns * ridge.gain()
        slope += dual.dot(mean.T)
        if len(features) == 1:
            return loss, (dual, slope), (ridge, mean)
        cotangents, start = [dual], 0
        for part in features:
            cotangents.append(slope[:, start : (start := start + part.size // len(slope))])
        return loss, cotangents, (ridge, mean)

    def _tensors(self, v: np.ndarray) -> Tensors:
        """The readout's tensors, from a matrix with one row for each column of J."""
        model, tensors, start = self.model, {}, 0
        for name in model.readout:
            shape, axis = model.shapes[name], self._own.get(name)
            part = v[start : (start := start + math.prod(shape) // self._columns)]
            if axis is not None:
                part = np.moveaxis(part.reshape(*shape[:axis], *shape[axis + 1 :], -1), -1, axis)
            unit = model.scales[name] / math.sqrt(self._variance)
            tensors[name] = unit * part.reshape(1, *shape)
        return tensors

    def state(self, point: Point, rng: np.random.Generator) -> State:
        """With a draw of the readout, by Matheron's rule, and its mean."""
        ridge, mean = point.fit
        prior = math.sqrt(self._variance) * rng.standard_normal(mean.shape)
        noise = math.sqrt(self.problem.noise) * rng.standard_normal(self._y.shape)
        draw = mean + prior - ridge.solve(ridge.J @ prior + noise)[0]
        return State(self.weights(point.z) | self._tensors(draw), self._tensors(mean))

    def spread(self, draws: Tensors, count: int, X: np.ndarray, *, full: bool) -> np.ndarray:
        """For each draw, the variances of f at X given all weights but the readout.

        With ``full``, the sum of the covariance matrices over the draws.
        """
        model, fixed = self.model, dict.fromkeys(self.spans, 1)
        each = model.program.width + self._y.size + model.size
        parts = [slice(None)] if full else list(blocks(len(X), each // 8 + 1))
        train, *tests = (
            model.affine.routine.bind(model.arrays({}, points), fixed, gradient=False)
            for points in [self.problem.X, *(X[part] for part in parts)]
        )
        found: Any = 0 if full else []
        for index in progress(range(count if self.size else 1), desc="variance", unit="draw"):
            weights = [draws[name][index] for name in self.spans]
            f, *features = train(*weights)[0]
            ridge, roots = Ridge(self._matrix(f, tuple(features)), self._ridge), []
            for test in tests:
                f, *features = test(*weights)[0]
                F = ridge.root(self._matrix(f, tuple(features)))
                roots.append(F @ F.T if full else np.vecdot(F, F))
            found += roots[0] if full else [np.concatenate(roots)]
        if full:
            return np.kron(
                found * (1 if self.size else count), self._variance * np.eye(self._columns)
            )
        variances = self._variance * np.repeat(found, self._columns, axis=1)
        return np.broadcast_to(variances, (count, variances.shape[1]))


def likelihood(problem: Problem, model: CompiledNetwork) -> Likelihood:
    """With the readout integrated out, wherever that can be done."""
    collapses = model.readout and problem.loss == MSE
    return Collapsed(problem, model) if collapses else Likelihood(problem, model)


def working_floats(problem: Problem, model: CompiledNetwork, collapsed: bool) -> int:
    """About how many numbers a chain that follows the gradient holds."""
    floats = 24 * model.size + 3 * len(problem.X) * model.program.width
    if collapsed and problem.loss == MSE and model.readout:
        readout = sum(math.prod(model.shapes[name]) for name in model.readout)
        shared = problem.y[0].size if model.affine.own else 1
        floats += 8 * problem.y.size * readout // shared**2
    return floats
