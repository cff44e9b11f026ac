"""The compiled network: its value, its gradient, and its weights packed into one vector."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, lru_cache

import numpy as np
import sympy as sp

from .._base.blocks import blocks
from .._base.checks import fits_in_memory
from .._formulas.formula import Formula
from .._formulas.structure import Layer, Limits
from .._formulas.symbols import Weights
from .einsum import contract
from .graph import DRAW
from .indexed import Affine, Program, definitions_of

Tensors = dict[str, np.ndarray]  # by name, each with a leading axis of draws


class Packing:
    """Some tensors laid end to end in a row of ``size`` numbers, in units of their deviations.

    ``last`` names, for any of them, an axis that comes last in the row.
    """

    def __init__(self, tensors: Iterable[Weights], last: Mapping[str, int] | None = None) -> None:
        tensors, self._last = list(tensors), last or {}
        self.shapes = {w.name: tuple(map(int, w.shape)) for w in tensors}
        self.scales = {w.name: math.sqrt(w.variance) for w in tensors}
        ends = list(itertools.accumulate(map(math.prod, self.shapes.values()), initial=0))
        self.spans = dict(zip(self.shapes, map(slice, ends, ends[1:]), strict=True))
        self.size = ends[-1]

    @cached_property
    def _scale(self) -> dict[np.dtype, np.ndarray]:
        """Each entry's deviation, in either precision."""
        scale = np.repeat([*self.scales.values()], [*map(math.prod, self.shapes.values())])
        return {np.dtype(kind): scale.astype(kind) for kind in (np.float32, np.float64)}

    def flat(self, z: np.ndarray) -> list[np.ndarray]:
        """For an inner loop: the entries of each tensor, for each row of z."""
        theta = self._scale[z.dtype] * z
        return [theta[:, span] for span in self.spans.values()]

    def gradient(self, slopes: Sequence[np.ndarray]) -> np.ndarray:
        """The gradient in z, from those in the arrays of ``flat``."""
        joined = np.concatenate(slopes, axis=1)
        return joined * self._scale[joined.dtype]

    def unpack(self, z: np.ndarray) -> Tensors:
        """The tensors for each row of z."""
        tensors = {}
        for name, shape in self.shapes.items():
            entries = self.scales[name] * z[:, self.spans[name]]
            if (axis := self._last.get(name)) is None:
                tensors[name] = entries.reshape(len(z), *shape)
            else:
                stored = entries.reshape(len(z), *shape[:axis], *shape[axis + 1 :], shape[axis])
                tensors[name] = np.moveaxis(stored, -1, 1 + axis)
        return tensors


def _orthogonal(gaussian: np.ndarray) -> np.ndarray:
    """Draws of an orthogonal tensor of unit variance (Mezzadri, arXiv math-ph/0609050)."""
    matrices = gaussian.reshape(*gaussian.shape[:2], -1)
    wide = matrices.shape[1] < matrices.shape[2]
    Q, R = np.linalg.qr(matrices.mT if wide else matrices)
    # Without these signs, Q would follow LAPACK's convention and not be uniform.
    Q *= np.copysign(math.sqrt(Q.shape[1]), R.diagonal(axis1=1, axis2=2))[:, None]
    return (Q.mT if wide else Q).reshape(gaussian.shape)


class CompiledFormula(Packing):
    """A network or a part of one, as a function of its weights and of points.

    The outputs are ``expr`` for each value of the ``free`` indices. It may read the ``layers``.
    Its ``weights`` are by default those that it holds.
    """

    def __init__(
        self,
        net: Formula,
        expr: sp.Expr,
        free: Limits,
        layers: Sequence[Layer] = (),
        weights: Sequence[Weights] = (),
    ) -> None:
        whole = sp.Tuple(expr, *(layer.preactivation for layer in layers))
        self._weights = {w.name: w for w in weights or sorted(whole.atoms(Weights), key=str)}
        super().__init__(self._weights.values())
        sizes = {index: int(last) + 1 for index, _, last in free}
        self.net, self.output_shape = net, tuple(sizes.values())
        self.program = Program(expr, sizes, definitions=definitions_of(layers))

    def packing(self, names: Iterable[str], last: Mapping[str, int] | None = None) -> Packing:
        """That of some of the tensors."""
        return Packing((self._weights[name] for name in names), last)

    def prior(self, rng: np.random.Generator, count: int = 1) -> Tensors:
        """Independent draws of the weights."""
        return self.as_prior(self.unpack(rng.standard_normal((count, self.size))))

    def as_prior(self, gaussian: Tensors) -> Tensors:
        """Draws of the prior, from those of Gaussian weights of the same variances."""
        return {
            name: self.scales[name] * _orthogonal(w) if self._weights[name].orthogonal else w
            for name, w in gaussian.items()
        }

    def arrays(self, weights: Tensors, X: np.ndarray) -> Tensors:
        """The arguments of the program."""
        return weights | {self.net.input.name: X}

    def outputs(self, weights: Tensors, X: np.ndarray) -> np.ndarray:
        """``f`` at (draws, points, *outputs), with working memory that grows with neither.

        A tensor with one draw is shared by all.
        """
        count, width = max(map(len, weights.values()), default=1), self.program.width
        drawn = sum(tensor[0].size for tensor in weights.values() if len(tensor) > 1)
        f = np.empty((count, len(X), *self.output_shape))
        with np.errstate(all="ignore"):  # a Piecewise also evaluates the cases that it discards
            for points in blocks(len(X), max(width, X[0].size)):
                part = X[points]
                for draws in blocks(count, max(drawn, width * len(part))):
                    some = {name: w[draws] if len(w) > 1 else w for name, w in weights.items()}
                    f[draws, points] = self.program(self.arrays(some, part))
        return f

    def linear_model(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For a formula of degree one: its mean by (point, output), and its slopes in z."""
        floats = (self.size + 1) * (self.size + 3 * len(X) * math.prod(self.output_shape))
        fits_in_memory("The covariance of the linear terms", floats, "use fewer points")
        f = self.outputs(self.unpack(np.eye(self.size + 1, self.size, -1)), X)
        f = np.moveaxis(require_finite(f).reshape(len(f), len(X), -1), 0, -1)
        return f[..., 0], f[..., 1:] - f[..., :1]


class CompiledNetwork(CompiledFormula):
    """A whole network, and what its formula is linear in.

    ``readout`` lists tensors in which it is affine all together, from the output down.
    """

    def __init__(self, net: Formula) -> None:
        net.require_numbers()
        *layers, last = net.layers
        super().__init__(net, last.preactivation, last.channels, layers, net.weights)
        used = {w.name for layer in net.layers for w in layer.weights}
        linear = [w.name for w in net.layers.linear_in]
        self.linear = [name for name in self.shapes if name in linear or name not in used]
        self.linear_in_input = self.program.degree([net.input.name]) == 1
        self.readout: list[str] = []
        for name in linear:
            if self.program.degree([name]) == self.program.degree([*self.readout, name]) == 1:
                self.readout.append(name)

    @cached_property
    def affine(self) -> Affine:
        """The formula as a function of the readout, in units of its first tensor's scale."""
        unit = self.scales[self.readout[0]]
        relative = {name: self.scales[name] / unit for name in self.readout}
        return self.program.affine({name: 1 if r == 1 else r for name, r in relative.items()})

    def coefficients(self, weights: Tensors) -> np.ndarray:
        """``B`` at (*outputs, 1 + entries) for one draw, where ``f(x) = B @ [1, *x]``."""
        net = self.net
        arrays = self.arrays(weights, np.zeros((1, *net.input_shape)))
        slope = sum(
            contract(
                term.factors,
                (DRAW, *self.program.free_labels, *term.axes),
                (1, *net.output_shape, *net.input_shape),
            )
            for term in self.program.linear_terms(arrays, net.input.name)
        )
        offset = self.program(arrays)[0, 0, ..., None]
        return np.concatenate([offset, np.reshape(slope, (*net.output_shape, -1))], axis=-1)


@lru_cache(maxsize=32)
def compiled(net: Formula) -> CompiledNetwork:
    """Generated code does not pickle, so each process builds its own."""
    return CompiledNetwork(net)


def require_finite(f: np.ndarray, name: str = "X") -> np.ndarray:
    """Return a network's outputs if they are all numbers."""
    if not np.isfinite(f).all():
        raise ValueError(
            f"{name} holds a point at which the network's output is NaN or overflows; rescale, or "
            "drop the points outside the formula's domain."
        )
    return f
