"""``fc.kernel``: by the recursion where there is one, and else by Monte Carlo over the prior."""

import math
import warnings
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from .._base.blocks import blocks
from .._base.checks import choice, fits_in_memory, integer
from .._base.errors import ApproximationWarning
from .._base.frames import columns_of, matched
from .._base.progress import progress
from .._codegen.network import Tensors, compiled
from .._codegen.poles import require_moments
from .._formulas.structure.wide import COV, NTK
from .._networks.network import Network, require_network
from .recursion import recursion

KINDS = {"nngp": COV, "ntk": NTK}
_BATCHES, _DRAWS, _FEWEST_DRAWS = 32, 2**15, 2**10
_MOST_WEIGHTS = 2e8  # that the default number of draws may come to
_MOST_READOUTS = 64
_AT_ONCE = 2**22  # weights that are drawn together; a saved result's kernel depends on it
_STEP = 1e-6
_DOUBTFUL = 0.05


def kernel(
    net: Network,
    X: ArrayLike,
    X2: ArrayLike | None = None,
    *,
    kind: str = "nngp",
    return_error: bool = False,
    draws: int | None = None,
    seed: int = 0,
) -> Any:
    """The kernel of a network at infinite width: its prior covariance, or its tangent kernel.

    - ``net``: the network, with numbers for its sizes and variances.
    - ``X``, ``X2``: the points of the rows and of the columns. ``X2`` defaults to ``X``.
    - ``kind``: "nngp" for the prior covariance of f, or "ntk" for the dot product of its gradients
      in weights of unit variance.
    - ``return_error``: return the pair (kernel, standard error of each entry).
    - ``draws``, ``seed``: for a formula without a recursion, the number of networks to draw from
      its prior, and their seed. The default is 32,768, or fewer if it has very many weights.

    Returns an array of shape ``(n, n2)``. Several outputs with readouts of their own are
    uncorrelated, and share that kernel. For outputs that share weights in another way, the shape is
    ``(n, outputs, n2, outputs)``.

    The numbers come from the recursion that ``derive.kernel_recursion`` prints, and their standard
    error is zero. A formula without one gets the average over drawn networks, at its own widths.
    Without ``return_error``, a standard error of over 5% then warns.

    An activation is refused if a pole leaves it no mean square, or if it overflows or oscillates
    too fast on the data. So is a peak steeper than about ``abs(z) ** -0.28``, which floats cannot
    integrate. For the tangent kernel the same goes for its derivative, and it may not jump. At
    nearly equal points, a kink leaves the tangent kernel half the digits of a float.

    >>> fc.kernel(fc.FCN(d=2, C=8, activation="relu"), [[1, 0], [0, 1]]).round(4)
    array([[0.25  , 0.0796],
           [0.0796, 0.25  ]])
    """
    points = require_network(net).points(X)
    others = None if X2 is None else net.points(matched(X2, columns_of(X), "X2"), "X2")
    draws = None if draws is None else integer("draws", draws, minimum=2 * _BATCHES)
    source = source_of(net, choice("kind", kind, KINDS), draws, integer("seed", seed, minimum=0))
    H, shape = source.outputs, (len(points), len(points if others is None else others))
    fits_in_memory(
        f"The {shape[0]:,} x {shape[1]:,} kernel", H**2 * math.prod(shape), "use fewer points"
    )
    sides = source.blocks(points), None if others is None else source.blocks(others)
    if isinstance(source, Sampled):
        K, error, share = source.with_error(*sides)
        if share > _DOUBTFUL and not return_error:
            warnings.warn(
                f"From {source.draws:,} draws of the prior, the kernel has a relative standard "
                f"error of {share:.0%}; raise draws.",
                ApproximationWarning,
                stacklevel=2,
            )
    else:
        K = source.matrix(*sides)
        error = np.zeros(K.shape) if return_error else K
    axes = shape if H == 1 else (shape[0], H, shape[1], H)
    return (K.reshape(axes), error.reshape(axes)) if return_error else K.reshape(axes)


class Source(Protocol):
    """A network's kernel and mean. They take points in the form that ``blocks`` gives."""

    def blocks(self, X: np.ndarray) -> Any: ...

    def matrix(self, left: Any, right: Any = None) -> np.ndarray: ...

    def mean(self, blocks: Any, /) -> np.ndarray: ...


def source_of(net: Network, kind: str = "nngp", draws: int | None = None, seed: int = 0) -> Any:
    """A ``Recursion``, or else ``Sampled``, which has the same methods."""
    require_moments(net.layers, 2, tangent=kind == "ntk")
    graph = net.layers.wide(KINDS[kind])
    return Sampled(net, kind, draws, seed) if isinstance(graph, str) else recursion(net, graph)


class Sampled:
    """The kernel as an average over seeded draws of the prior, which do not depend on the points.

    For the tangent kernel, each draw gives its derivative along a random direction. For the
    covariance, the lower layers of a large network serve many draws of its readout.
    """

    def __init__(self, net: Network, kind: str, draws: int | None, seed: int) -> None:
        self._net, self._tangent, self._seed = net, kind == "ntk", seed
        self._network = network = compiled(net)
        self.outputs = 1 if net.layers.own_readouts else math.prod(net.output_shape)
        for link in (link for layer in net.layers for link in layer.links if self._tangent):
            if link.source is not None and link.jumps:
                raise ValueError(
                    f"net has no tangent kernel, because {link.reads} jumps; use a continuous "
                    "activation, or kind='nngp'."
                )
        sizes = {name: math.prod(shape) for name, shape in network.shapes.items()}
        readout = max(
            (w.name for w in net.layers[-1].weights if w in net.layers.linear_in),
            key=sizes.__getitem__,
            default="",
        )
        shared = network.size - sizes.get(readout, 0)
        sharing = bool(readout) and shared > 512 and not self._tangent
        self._readout = readout if sharing else None
        self._each = min(_MOST_READOUTS, sizes[readout]) if sharing else 1
        affordable = max(_FEWEST_DRAWS, int(_MOST_WEIGHTS * self._each / network.size))
        self._networks = math.ceil((draws or min(_DRAWS, affordable)) / (_BATCHES * self._each))
        self.draws = _BATCHES * self._networks * self._each
        fits_in_memory("A draw of the weights", 4 * network.size, "use a smaller network")

    def blocks(self, X: np.ndarray) -> np.ndarray:
        return X

    def _gaussian(self, rng: np.random.Generator, count: int) -> Tensors:
        return {
            name: self._network.scales[name]
            * rng.standard_normal((self._each if name == self._readout else count, *shape))
            for name, shape in self._network.shapes.items()
        }

    def _values(self, rng: np.random.Generator, count: int, X: np.ndarray) -> np.ndarray:
        w = self._network.as_prior(self._gaussian(rng, count))
        if not self._tangent:
            return self._network.outputs(w, X)
        v = self._gaussian(rng, count)
        ends = ({name: w[name] + h * v[name] for name in w} for h in (_STEP, -_STEP))
        up, down = (self._network.outputs(end, X) for end in ends)
        return (up - down) / (2 * _STEP)

    def _batches(self, X: np.ndarray) -> Iterator[np.ndarray]:
        """Independent batches of values, by (draw, point, output)."""
        parts = list(blocks(self._networks, self._network.size, 1 if self._readout else _AT_ONCE))
        for batch in progress(range(_BATCHES), desc="kernel, prior draws"):
            rng = np.random.default_rng([self._seed, batch])
            with np.errstate(all="ignore"):
                values = np.concatenate([self._values(rng, p.stop - p.start, X) for p in parts])
                if not math.isfinite(np.vdot(values, values) ** 2):
                    raise ValueError(
                        "net is not finite on these points for some of its weights; rescale them."
                    )
            yield values.reshape(len(values), len(X), -1)

    def _rows(self, values: np.ndarray) -> np.ndarray:
        """By ((point, output), sample); outputs that are copies count as more samples."""
        return values.transpose(1, 2, 0).reshape(values.shape[1] * self.outputs, -1)

    def with_error(
        self, left: np.ndarray, right: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """The kernel, its standard error, and the typical ratio of that to ``sqrt(K11 K22)``."""
        X, split = left if right is None else np.vstack([left, right]), len(left) * self.outputs
        a, b = slice(split), slice(0 if right is None else split, None)
        floats = 4 * split * (len(X) * self.outputs - b.start)
        fits_in_memory("The kernel and its error", floats, "use fewer points")
        pivot: np.ndarray | int | None = None
        total, squares, mean, power = np.zeros((4, 1))
        for f in map(self._rows, self._batches(X)):
            if pivot is None:  # near the mean, so that taking the rest of that off costs no digits
                pivot = 0 if self._tangent else f.mean(axis=1, keepdims=True)
            f = f - pivot
            K = f[a] @ f[b].T / f.shape[1]
            total, squares = total + K / _BATCHES, squares + K**2 / _BATCHES
            mean, power = mean + f.mean(axis=1) / _BATCHES, power + np.mean(f**2, axis=1) / _BATCHES
        error = np.sqrt(np.maximum(squares - total**2, 0) / (_BATCHES - 1))
        share = np.linalg.norm(error) / (math.sqrt(power[a].sum() * power[b].sum()) or 1)
        return total if self._tangent else total - np.outer(mean[a], mean[b]), error, float(share)

    def matrix(self, left: np.ndarray, right: np.ndarray | None = None) -> np.ndarray:
        return self.with_error(left, right)[0]

    def variance(self, X: np.ndarray) -> np.ndarray:
        means, spreads = zip(
            *((f.mean(1), f.var(1)) for f in map(self._rows, self._batches(X))), strict=True
        )
        return np.mean(spreads, axis=0) + np.var(means, axis=0)

    def mean(self, X: np.ndarray) -> np.ndarray:
        """By (point, output). It is zero if each term of the output has weights of its own."""
        if self._net.layers.has_readout:
            return np.zeros((len(X), self.outputs))
        return np.mean([f.mean(axis=0) for f in self._batches(X)], axis=0)
