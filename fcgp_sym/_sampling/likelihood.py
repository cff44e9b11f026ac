"""A network's loss as a function of its weights, in units of their prior deviation."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np

from .._base.blocks import blocks
from .._codegen.network import CompiledNetwork, Tensors, compiled
from .._networks.network import Network
from .._posterior.ridge import Ridge
from .._posterior.softmax import cross_entropy, curvature
from .._posterior.task import MSE, Task
from .target import Given, Target, batches, in_batches, part

MAP = "map"  # stands for the weights of a network that is affine in its input


class Likelihood(Target):
    """The loss of all the tensors, laid end to end. ``net`` is the task's, or a narrower copy."""

    single = False  # whether the loss and the readout's model are worked out in single precision

    def __init__(self, task: Task, net: Network, integrated: Sequence[str] = ()) -> None:
        super().__init__(task)
        self.net, model = net, compiled(net)
        self.moving = model.packing(name for name in model.shapes if name not in integrated)
        self.size = self.moving.size
        self.shapes = {f"draws/{name}": shape for name, shape in model.shapes.items()}
        self.work = len(task.points) * model.program.width + 4 * model.size
        self._integrates = bool(integrated)
        if task.loss == MSE:
            self.constant = task.rows * math.log(2 * math.pi * task.noise) / 2 - task.log_jacobian

    @cached_property
    def model(self) -> CompiledNetwork:
        return compiled(self.net)

    def in_single_precision(self) -> "Likelihood":
        twin = copy.copy(self)
        twin.single = self.size > 0
        return twin

    def _bind(self, points: np.ndarray, count: int, gradient: bool = False) -> Callable:
        """The function from ``count`` draws of the moving tensors to f, and to its pullback."""
        routine = self.model.affine.routine if self._integrates else self.model.program
        draws = dict.fromkeys(self.moving.spans, count)
        return routine.bind(
            self.model.arrays({}, points), draws, gradient=gradient, single=self.single
        )

    @cached_property
    def _on_training_points(self) -> Callable[[int], Callable]:
        return lru_cache(8)(lambda count: self._bind(self.task.points, count, gradient=True))

    def _evaluated(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        run = self._on_training_points(len(z))
        values, pullback = run(*self.moving.flat(z))
        loss, cotangents = self._loss(*values)
        if not self.size:
            return loss.repeat(len(z)), z
        return loss, self.moving.gradient(pullback(*cotangents))

    def _loss(self, f: np.ndarray, *features: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        y, noise = self.task.targets, self.task.noise
        if self.task.loss != MSE:
            loss, slope = cross_entropy(f, y)
            return loss / noise, [slope / noise]
        error = np.subtract(f, y, dtype=f.dtype).reshape(len(f), -1)
        slope = error / self.task.variances(error.shape[1])
        return np.vecdot(error, slope) / 2, [slope.reshape(f.shape)]

    def weights(self, z: np.ndarray) -> Tensors:
        return self.moving.unpack(z)

    def kept(self, z: np.ndarray, rng: np.random.Generator) -> Tensors:
        return {f"draws/{name}": tensor for name, tensor in self.weights(z).items()}

    def _at(self, tensors: Tensors, points: np.ndarray) -> np.ndarray:
        count, model = len(next(iter(tensors.values()))), self.model
        if {name: tensor.shape[1:] for name, tensor in tensors.items()} == model.shapes:

            def some(rows: np.ndarray) -> np.ndarray:
                return model.outputs({name: w[rows] for name, w in tensors.items()}, points)

            return in_batches(some, count, max(model.size, len(points) * model.program.width))
        B = tensors[MAP].reshape(-1, 1 + points[0].size)
        f = B[:, 1:] @ points.reshape(len(points), -1).T + B[:, :1]
        return np.moveaxis(f.reshape(count, *self.net.output_shape, len(points)), -1, 1)

    def outputs(self, kept: Tensors, points: np.ndarray, *, jointly: bool = True) -> np.ndarray:
        return self._at(part(kept, "draws"), points)

    def means(self, kept: Tensors, points: np.ndarray) -> np.ndarray:
        """f is linear in the tensors whose conditional means are kept, so those average it."""
        return self._at(part(kept, "draws") | part(kept, "means"), points)

    def given(self, kept: Tensors, points: np.ndarray) -> Given:
        f = self.outputs(kept, points)
        return Given(self.means(kept, points) if part(kept, "means") else f, f, 0.0)


class Collapsed(Likelihood):
    """The quadratic loss with the readout integrated out: a GP's, given the other weights.

    With ``f = offset + J v`` and ``v ~ N(0, variance)``, the targets are Gaussian with the
    covariance ``variance (J J' + ridge)``. Outputs that share J are columns of one problem.
    On the training points the rows are whitened, so that one ridge serves them all.
    """

    def __init__(self, task: Task, net: Network) -> None:
        model = compiled(net)
        super().__init__(task, net, model.readout)
        self.shapes |= {f"means/{name}": model.shapes[name] for name in model.readout}
        self._variance = model.scales[model.readout[0]] ** 2
        self._ridge, self._own = task.noise / self._variance, model.affine.own
        self._columns = task.targets[0].size if self._own else 1
        self._y = task.targets.reshape(-1, self._columns)
        rows, self._units = len(self._y), (model.size - self.size) // self._columns
        # A product of matrices does many operations in the time of one pass over an array.
        self.work += rows * self._units * (4 + min(rows, self._units) / 16)
        self._at_a_point = model.program.width + 2 * (self._units + rows) * self._columns

    def _matrix(self, offset: np.ndarray, features: Sequence[np.ndarray]) -> np.ndarray:
        rows = offset[0].size // self._columns
        if len(features) == 1 and len(features[0]) >= len(offset):
            return features[0].reshape(len(features[0]), rows, -1)
        parts = [each.reshape(len(each), rows, -1) for each in features]
        count = max(len(offset), *map(len, parts))
        return np.concatenate([np.broadcast_to(p, (count, *p.shape[1:])) for p in parts], axis=2)

    def _loss(self, f: np.ndarray, *features: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        whitened = self.task.whitened
        ridge = Ridge(whitened(self._matrix(f, features), 1), self._ridge)
        mean, dual = ridge.solve(self._left(f))
        # As a sum of squares, the misfit loses no digits to a small noise.
        v, u = mean.reshape(len(mean), -1), dual.reshape(len(mean), -1)
        misfit = (np.vecdot(v, v) + self._ridge * np.vecdot(u, u)) / self._variance
        loss = self._columns * ridge.half_log_determinant() + misfit / 2
        dual = dual / -self._variance
        slope = ridge.gain()
        if self._columns == 1:
            slope += np.multiply(dual, mean.mT, out=np.empty_like(slope))
        else:
            slope = self._columns * slope + dual @ mean.mT
        slope = whitened(slope, 1)
        cotangents, start = [whitened(dual, 1)], 0
        for each in features:
            stop = start + each[0].size // len(self._y)
            cotangents.append(slope[:, :, start:stop])
            start = stop
        return loss, cotangents

    def _fitted(self, weights: Tensors, rows: np.ndarray) -> tuple[Ridge, np.ndarray]:
        """For some draws, the readout's linear model, and the targets that are left to it."""
        run = self._on_training_points(len(rows))
        f, *features = run(*[weights[name][rows] for name in self.moving.spans])[0]
        J = self.task.whitened(self._matrix(f, features), 1)
        ridge = Ridge(np.broadcast_to(J, (len(rows), *J.shape[1:])), self._ridge)
        return ridge, self._left(f)

    def _left(self, offset: np.ndarray) -> np.ndarray:
        left = np.subtract(self._y, offset.reshape(-1, *self._y.shape), dtype=offset.dtype)
        return self.task.whitened(left, 1)

    def _tensors(self, v: np.ndarray) -> Tensors:
        """The readout's tensors, from matrices with one row for each column of J."""
        readout = self.model.packing(self.model.readout, self._own)
        return readout.unpack(v.reshape(len(v), -1) / math.sqrt(self._variance))

    def _readouts(self, ridge: Ridge, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A draw of the readout by Matheron's rule, and its mean, along the second axis."""
        shapes = ((len(ridge.J), rows, self._columns) for rows in (self._units, len(self._y)))
        prior, noise = (rng.standard_normal(shape, ridge.J.dtype) for shape in shapes)
        prior *= math.sqrt(self._variance)
        mean, pulled = ridge.solve(y)[0], ridge.J @ prior + math.sqrt(self.task.noise) * noise
        return np.stack([mean + prior - ridge.solve(pulled)[0], mean], axis=1)

    def _with_readouts(self, weights: Tensors, readouts: np.ndarray) -> Tensors:
        draw, mean = map(self._tensors, readouts.swapaxes(0, 1).astype(float))
        found = {f"draws/{name}": tensor for name, tensor in (weights | draw).items()}
        return found | {f"means/{name}": tensor for name, tensor in mean.items()}

    def kept(self, z: np.ndarray, rng: np.random.Generator) -> Tensors:
        weights = self.weights(z)

        def readouts(rows: np.ndarray) -> np.ndarray:
            return self._readouts(*self._fitted(weights, rows), rng)

        return self._with_readouts(weights, in_batches(readouts, len(z), self.work))

    def watched(
        self, z: np.ndarray, rng: np.random.Generator, points: np.ndarray
    ) -> tuple[Tensors, Given]:
        """One factorisation of each draw serves both."""
        weights, found = self.weights(z), []
        for rows in batches(len(z), self.work + len(points) * self._at_a_point):
            ridge, y = self._fitted(weights, rows)
            readouts, (f, J) = self._readouts(ridge, y, rng), self._linear(weights, rows, points)
            means, roots = J @ readouts[:, 1] + f.reshape(len(f), -1, self._columns), ridge.root(J)
            found.append((readouts, means, self._variance * np.vecdot(roots, roots)))
        readouts, means, variances = (np.concatenate(a)[: len(z)] for a in zip(*found, strict=True))
        means = means.reshape(len(z), len(points), *self.net.output_shape)
        variances = variances.repeat(self._columns, axis=1).reshape(means.shape)
        return self._with_readouts(weights, readouts), Given(means, means, variances)

    def _linear(
        self, weights: Tensors, rows: np.ndarray, X: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """For some draws, the offset and J on other points."""
        run = self._bind(X, len(rows))
        f, *features = run(*[weights[name][rows] for name in self.moving.spans])[0]
        return f, self._matrix(f, features)

    def _roots(self, ridge: Ridge, weights: Tensors, rows: np.ndarray, X: np.ndarray) -> np.ndarray:
        return math.sqrt(self._variance) * ridge.root(self._linear(weights, rows, X)[1])

    def given(self, kept: Tensors, points: np.ndarray) -> Given:
        means = self.means(kept, points)
        return Given(means, means, self.variances(part(kept, "draws"), points))

    def variances(self, weights: Tensors, points: np.ndarray) -> np.ndarray:
        """Those of f under the readout's law, for each draw of the other weights."""
        count = len(next(iter(weights.values())))
        parts = list(blocks(len(points), self._at_a_point))

        def variances(rows: np.ndarray) -> np.ndarray:
            ridge = self._fitted(weights, rows)[0]
            roots = (self._roots(ridge, weights, rows, points[some]) for some in parts)
            return np.hstack([np.vecdot(F, F) for F in roots])

        found = in_batches(variances, count, self.work + parts[0].stop * self._at_a_point)
        return found.repeat(self._columns, axis=1).reshape(count, -1, *self.net.output_shape)

    def covariance(self, kept: Tensors, points: np.ndarray) -> np.ndarray:
        weights, total = part(kept, "draws"), np.zeros(())
        count = len(next(iter(weights.values())))
        each = self.work + len(points) * (self.model.program.width + self._units + len(self._y))
        for some in blocks(count, each):
            rows = np.arange(some.start, some.stop)
            F = self._roots(self._fitted(weights, rows)[0], weights, rows, points)
            total = total + np.tensordot(F, F, ((0, 2), (0, 2)))
        return np.kron(total / count, np.eye(self._columns))


class Classes(Likelihood):
    """The cross-entropy of a network with a readout v. Its mean is averaged with less noise.

    The slope of the energy in v has the mean zero, given the other weights. So a step of Newton's
    method from a draw leaves the mean of v as it is, for any Hessian that does not depend on v; and
    it undoes most of the draw's own noise. With one curvature for all points, that step is a ridge
    regression on the outputs less their slopes over the curvature.
    """

    @cached_property
    def _regression(self) -> Collapsed:
        task, shape = self.task, self.net.output_shape
        targets, noise = (
            np.zeros((len(task.points), *shape)),
            task.noise / curvature(math.prod(shape)),
        )
        regression = Collapsed(replace(task, targets=targets, classes=None, noise=noise), self.net)
        regression.single = self.single
        return regression

    def watched(
        self, z: np.ndarray, rng: np.random.Generator, points: np.ndarray
    ) -> tuple[Tensors, Given]:
        weights, regression = self.weights(z), self._regression

        def stepped(rows: np.ndarray) -> np.ndarray:
            ridge, less_offset = regression._fitted(weights, rows)
            (f,), _ = self._on_training_points(len(rows))(*self.moving.flat(z[rows]))
            slope = cross_entropy(f, self.task.targets)[1] / curvature(f[0, 0].size)
            y = (f - slope).reshape(len(rows), *less_offset.shape[1:]) + less_offset
            if y.shape[2] > 1:  # the loss does not see the sum of the outputs
                y -= y.mean(axis=2, keepdims=True)
            return ridge.solve(y)[0]

        means = regression._tensors(in_batches(stepped, len(z), regression.work).astype(float))
        kept = self.kept(z, rng) | {f"means/{name}": tensor for name, tensor in means.items()}
        return kept, self.given(kept, points)


def likelihood(task: Task, net: Network) -> Likelihood:
    """With the readout integrated out, wherever that can be done."""
    if not compiled(net).readout:
        return Likelihood(task, net)
    return (Collapsed if task.loss == MSE else Classes)(task, net)
