"""Formulas in a few Gaussian weights, and quasi-Monte Carlo averages over those weights."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import scipy.special
import sympy as sp
from scipy.stats import qmc

from .._base.checks import fits_in_memory
from .._networks.grammar import range_of
from .._networks.symbols import Weights
from .indexed import Program

REPLICAS = 8
_BLOCK_ENTRIES = 2**21
_PROBES = 256
_BITS = 30
_WIDENING = 3


class WhiteFormula:
    """A formula as a function of points and of ``size`` standard normal numbers for its weights.

    The result has the axes (points, draws, values of the ``free`` indices), and ``width`` of those.
    """

    def __init__(self, expr: sp.Expr, free: Sequence[sp.Tuple], input_name: str) -> None:
        self._program = Program(expr, {over[0]: int(range_of(over)) for over in free})
        self._free = tuple(int(range_of(over)) for over in free)
        self._input, self._weights = input_name, sorted(expr.atoms(Weights), key=str)
        self.width, self.held = math.prod(self._free), self._program.width
        self._ends = np.cumsum([0, *(int(sp.Mul(*w.shape)) for w in self._weights)])
        self.size = int(self._ends[-1])

    def weights(self, white: np.ndarray) -> dict[str, np.ndarray]:
        """Each weight tensor, with a leading axis of draws."""
        return {
            w.name: math.sqrt(w.variance) * white[:, start:stop].reshape(-1, *map(int, w.shape))
            for w, start, stop in zip(self._weights, self._ends, self._ends[1:], strict=False)
        }

    def __call__(self, X: np.ndarray, white: np.ndarray, name: str = "X") -> np.ndarray:
        with np.errstate(all="ignore"):
            values = self._program(self.weights(white) | {self._input: X})
        if not math.isfinite(values.sum()):
            raise ValueError(f"net is not finite on {name} for some of its weights; rescale it.")
        values = np.broadcast_to(values, (len(white), len(X), *self._free))
        return values.reshape(len(white), len(X), self.width).swapaxes(0, 1)

    def affine(self, X: np.ndarray, name: str = "X") -> tuple[np.ndarray, np.ndarray]:
        """For a formula of degree one: its mean, and its slopes along a last axis."""
        floats = (self.size + 1) * (self.size + 3 * len(X) * self.width)
        fits_in_memory("The preactivations' covariance", floats, "use fewer points")
        values = self(X, np.eye(self.size + 1, self.size, -1), name).swapaxes(1, 2)
        return values[..., 0], values[..., 1:] - values[..., :1]

    def directions(self, X: np.ndarray) -> np.ndarray:
        """Orthonormal rows along which the values on X vary, the strongest first."""
        rng, rows = np.random.default_rng(0), []
        names = [w.name for w in self._weights]
        for _ in range(_PROBES // 32):
            arrays = self.weights(rng.standard_normal((32, self.size))) | {self._input: X}
            with np.errstate(all="ignore"):
                values, gradient = self._program.with_gradient(arrays)
                found = gradient(rng.standard_normal(values.shape), names)
            parts = [math.sqrt(w.variance) * found[w.name].reshape(32, -1) for w in self._weights]
            rows.append(np.nan_to_num(np.hstack(parts), posinf=0, neginf=0))
        _, sizes, axes = np.linalg.svd(np.vstack(rows), full_matrices=False)
        return axes[: np.sum(sizes > 1e-8 * sizes[0]) or len(axes)]


class Nodes:
    """Independent, seeded scramblings of Sobol's sequence, as a rule for a standard normal vector.

    The sequence runs along the ``directions`` that matter on X, and pseudo-random numbers fill any
    others. It is spread a little wider than the prior, because fourth moments live in the tails.
    """

    def __init__(self, formula: WhiteFormula, X: np.ndarray) -> None:
        self._axes = formula.directions(X)
        each = max(len(X) * formula.held, formula.size)
        self.rank = len(self._axes)
        self.block = 2 ** int(np.clip(np.log2(_BLOCK_ENTRIES / each), 10, 12))

    def blocks(self, replica: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """``block`` nodes at a time, without end, and their probabilities, which sum to one."""
        (rank, size), rng = self._axes.shape, np.random.default_rng(replica)
        sobol, excess = qmc.Sobol(rank, bits=_BITS, rng=rng), _WIDENING / (rank + 2)
        while True:
            along = scipy.special.ndtri(sobol.random(self.block) + 0.5 ** (_BITS + 1))
            p = np.exp(np.einsum("mr,mr->m", along, along) * (-excess / 2))
            white = along @ (math.sqrt(1 + excess) * self._axes)
            if rank < size:
                others = rng.standard_normal((self.block, size))
                white += others - (others @ self._axes.T) @ self._axes
            yield white, p / p.sum()


def standard_error(replicas: np.ndarray) -> np.ndarray:
    """That of the mean over the first axis."""
    return replicas.std(axis=0, ddof=1) / math.sqrt(len(replicas))
