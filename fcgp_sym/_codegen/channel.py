"""One channel's units, and the terms beside the channels, compiled."""

import math
from functools import lru_cache

import numpy as np
import sympy as sp

from .._formulas.formula import Formula
from .._formulas.structure import Channels, Readout
from .activation import compiled
from .network import CompiledFormula, require_finite

_PROBES = 256
_ENTRIES, _DEVIATIONS = 2**16, 7.5


class ChannelUnits(CompiledFormula):
    """One channel's ``width`` units, as an integrand over its weights."""

    @property
    def width(self) -> int:
        return math.prod(self.output_shape)

    @property
    def held(self) -> int:
        return self.program.width

    def __call__(self, X: np.ndarray, white: np.ndarray, name: str = "X") -> np.ndarray:
        """By (point, row of standard normal numbers, unit)."""
        values = require_finite(self.outputs(self.unpack(white), X), name)
        return values.reshape(len(white), len(X), self.width).swapaxes(0, 1)

    def directions(self, X: np.ndarray) -> np.ndarray:
        """Orthonormal rows along which the values on X vary, the strongest first."""
        rng, rows = np.random.default_rng(0), []
        for _ in range(_PROBES // 32):
            with np.errstate(all="ignore"):
                values, gradient = self.program.with_gradient(self.arrays(self.prior(rng, 32), X))
                found = gradient(rng.standard_normal(values.shape), list(self.shapes))
            slopes = self.gradient([slope.reshape(32, -1) for slope in found.values()])
            rows.append(np.nan_to_num(slopes, posinf=0, neginf=0))
        _, sizes, axes = np.linalg.svd(np.vstack(rows), full_matrices=False)
        return axes[: np.sum(sizes > 1e-8 * sizes[0]) or len(axes)]


def parts_of(net: Formula) -> tuple[Channels, Readout]:
    """``net.layers.two_layers``, for a network that is known to have them."""
    assert net.layers.two_layers is not None
    return net.layers.two_layers


@lru_cache(maxsize=64)
def scaled_units(net: Formula) -> ChannelUnits:
    """One channel's units, times the readout's standard deviation."""
    readout = parts_of(net)[1]
    scaled = sp.sqrt(readout.entry.base.variance) * readout.unit
    return ChannelUnits(net, scaled, readout.units)


@lru_cache(maxsize=64)
def gaussian_rest(net: Formula) -> CompiledFormula:
    """The terms beside the channels, for each output."""
    return CompiledFormula(net, net.layers.split.rest, net.layers[-1].channels)


class TabulatedUnits:
    """``scaled_units`` on fixed points, to four digits and several times as fast.

    Each unit must be a function of one preactivation. That is taken in single precision, and the
    function is looked up in a table out to ``reach``. ``covered`` says whether that is far enough.
    """

    def __init__(self, net: Formula, X: np.ndarray, reach: float | None = None) -> None:
        readout = parts_of(net)[1]
        ridge, shape = readout.ridge, (len(X), scaled_units(net).width, -1, 1)
        assert ridge is not None
        free = (*readout.units, *ridge.pooled)
        gain = sp.sqrt(readout.entry.base.variance) * ridge.gain
        mean, slopes = CompiledFormula(net, ridge.z, free).linear_model(X)
        needed = float(np.max(abs(mean) + _DEVIATIONS * np.linalg.norm(slopes, axis=2)))
        self.reach = reach or 2 * needed or 1.0
        self.covered, step = needed <= self.reach, 2 * self.reach / _ENTRIES
        self._table = np.float32(
            compiled(ridge.activation)((np.arange(_ENTRIES) + 0.5) * step - self.reach)
        )
        self._slopes = (slopes.reshape(mean.size, -1) / step).astype(np.float32)
        self._start = np.float32((mean.reshape(-1, 1) + self.reach) / step)
        self._gain = np.float32(CompiledFormula(net, gain, free).linear_model(X)[0].reshape(shape))

    def __call__(self, white: np.ndarray) -> np.ndarray:
        places = self._slopes @ np.float32(white).T
        places += self._start
        values = self._table.take(places.astype(np.intp), mode="clip").reshape(
            *self._gain.shape[:3], -1
        )
        values *= self._gain
        return (values[:, :, 0] if values.shape[2] == 1 else values.sum(axis=2)).swapaxes(1, 2)
