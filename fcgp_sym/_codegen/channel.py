"""Formulas in a few Gaussian weights, as functions of standard normal numbers."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import sympy as sp

from .._base.checks import fits_in_memory
from .._formulas.formula import Formula
from .._formulas.grammar import range_of
from .._formulas.structure import Channels, Readout
from .._formulas.symbols import Weights
from .activation import compiled
from .indexed import Program

_PROBES = 256
_ENTRIES, _DEVIATIONS = 2**16, 7.5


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


def parts_of(net: Formula) -> tuple[Channels, Readout]:
    """``net.layers.two_layers``, for a network that is known to have them."""
    assert net.layers.two_layers is not None
    return net.layers.two_layers


@lru_cache(maxsize=64)
def scaled_units(net: Formula) -> WhiteFormula:
    """One channel's units, times the readout's standard deviation."""
    readout = parts_of(net)[1]
    scaled = sp.sqrt(readout.entry.base.variance) * readout.unit
    return WhiteFormula(scaled, readout.units, net.input.name)


def gaussian_rest(net: Formula) -> WhiteFormula:
    """The terms beside the channels, for each output."""
    return WhiteFormula(parts_of(net)[0].rest, net.layers[-1].channels, net.input.name)


class TabulatedUnits:
    """``scaled_units`` on fixed points, to four digits and several times as fast.

    Each unit must be a function of one preactivation. That is taken in single precision, and the
    function is looked up in a table out to ``reach``. ``covered`` says whether that is far enough.
    """

    def __init__(self, net: Formula, X: np.ndarray, reach: float | None = None) -> None:
        readout = parts_of(net)[1]
        ridge, shape = readout.ridge, (len(X), scaled_units(net).width, -1, 1)
        assert ridge is not None
        free, gain = (
            (*readout.units, *ridge.pooled),
            sp.sqrt(readout.entry.base.variance) * ridge.gain,
        )
        mean, slopes = WhiteFormula(ridge.z, free, net.input.name).affine(X)
        needed = float(np.max(abs(mean) + _DEVIATIONS * np.linalg.norm(slopes, axis=2)))
        self.reach = reach or 2 * needed or 1.0
        self.covered, step = needed <= self.reach, 2 * self.reach / _ENTRIES
        self._table = np.float32(
            compiled(ridge.activation)((np.arange(_ENTRIES) + 0.5) * step - self.reach)
        )
        self._slopes = (slopes.reshape(mean.size, -1) / step).astype(np.float32)
        self._start = np.float32((mean.reshape(-1, 1) + self.reach) / step)
        self._gain = np.float32(
            WhiteFormula(gain, free, net.input.name).affine(X)[0].reshape(shape)
        )

    def __call__(self, white: np.ndarray) -> np.ndarray:
        places = self._slopes @ np.float32(white).T
        places += self._start
        values = self._table.take(places.astype(np.intp), mode="clip").reshape(
            *self._gain.shape[:3], -1
        )
        values *= self._gain
        return (values[:, :, 0] if values.shape[2] == 1 else values.sum(axis=2)).swapaxes(1, 2)
