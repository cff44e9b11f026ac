"""The edges and atoms of a spectrum, and its density between them.

On the real axis the Stieltjes transform s is analytic but at a few singular points. The axis is cut
into panels until a polynomial gives s on each, which leaves no room for a band to hide. Where one
does not, the nearest singularity is hunted down from above, and becomes the end of two panels.
Their variable t takes its root out, and its series gives s close to it. The search widens until the
mass, the mean and the variance are all accounted for.
"""

import copy
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from .._base.progress import progress
from ._law import Law, not_real
from ._path import ACCURACY, PathPoints, Work, lost
from ._singular import Singular, hunt, zoom

_NODES = 32
_X, _W = legendre.leggauss(_NODES)
_T = (_X + 1) / 2
_NORMS = np.sqrt(np.arange(_NODES) + 0.5)
_ORTHONORMAL = legendre.legvander(_X, _NODES - 1).T * _W * _NORMS[:, None]
_STRIDE = 3  # nodes
_TOLERANCE, _DENSE_TOLERANCE = 1e-11, 1e-8
_MISSING = 2e-8  # of the mass, and of the variance
_WORK, _WORK_PER_ROW = 10_000, 300  # each eigenvalue of a fixed matrix may have its own band
_MIDDLE = 0.4871  # where to cut an interval: at no point that a symmetry would single out


class Panel(NamedTuple):
    """At ``x = start + (stop - start) t^order`` the density is ``t^power`` times a polynomial.

    That has the Legendre ``coefficients`` for t from 0 to 1; in a gap there are none.
    """

    start: float
    stop: float
    order: int
    power: int
    coefficients: np.ndarray

    def x(self, t: np.ndarray) -> np.ndarray:
        return self.start + (self.stop - self.start) * t**self.order

    def density(self, x: np.ndarray) -> np.ndarray:
        t = abs((x - self.start) / (self.stop - self.start)) ** (1 / self.order)
        with np.errstate(divide="ignore"):
            return np.maximum(0, t**self.power * legendre.legval(2 * t - 1, self.coefficients))

    def mass(self, t: np.ndarray) -> np.ndarray:
        """The mass per unit of t."""
        slope = abs(self.stop - self.start) * self.order * t ** (self.order - 1 + self.power)
        return slope * legendre.legval(2 * t - 1, self.coefficients)


def _fit(values: np.ndarray, noise: np.ndarray, tolerance: float) -> np.ndarray | None:
    """Legendre coefficients, if they fall to the tolerance or to the noise."""
    coefficients = _ORTHONORMAL @ values
    allowed = tolerance * abs(values).max() + 10 * (abs(_ORTHONORMAL[-4:]) @ noise).max()
    return coefficients * _NORMS if abs(coefficients[-4:]).max() <= allowed else None


class Support:
    """The ``panels`` in rising order, the ``singular`` points, and the ``atoms``' masses."""

    def __init__(self, law: Law, max_work: float | None = None) -> None:
        self.law, self.path = law, copy.copy(law.stieltjes)
        self.path.work = Work(max_work or _WORK + _WORK_PER_ROW * self.path.pencil.Z[..., 0].size)
        self.panels: list[Panel] = []
        self.singular: dict[float, Singular] = {}
        self.tolerance = _DENSE_TOLERANCE if self.path.dense else _TOLERANCE
        low, high = law.mean - 3.1 * law.width, law.mean + 3.3 * law.width
        with progress(desc="spectrum", unit=" panels") as self.bar:
            self._cover(low, high)
            while not self._complete():
                if high - low > 1e9 * law.width:
                    raise self._failure()
                wider = low - 1.5 * (high - low), high + 1.5 * (high - low)
                self._cover(wider[0], low)
                self._cover(high, wider[1])
                low, high = wider
        self.panels.sort(key=lambda panel: panel.start + panel.stop)

    def _failure(self) -> Exception:
        return lost() if self.law.symmetric else not_real()

    def _complete(self) -> bool:
        bands = [panel for panel in self.panels if panel.coefficients.size]
        x = np.concatenate([[*self.atoms], *(panel.x(_T) for panel in bands)])
        mass = np.concatenate(
            [[*self.atoms.values()], *(panel.mass(_T) * _W / 2 for panel in bands)]
        )
        law = self.law
        moments = [mass @ ((x - law.mean) / law.width) ** k for k in range(3)]
        rounding = 1e-14 * abs(law.mean + law.shift) / law.width  # of the mean that floats gave
        missing = abs(np.subtract(moments, [1, 0, law.variance / law.width**2]))
        return bool(
            (missing < max(_MISSING, 100 * self.tolerance) + np.array([0, rounding, 0])).all()
        )

    def _cover(self, low: float, high: float) -> None:
        waiting = [(low, high, self.law.above)]
        while waiting:
            left, right, hover = waiting.pop()
            if right - left < 1e-13 * abs(left) + 1e-60 * self.law.width:
                raise self._failure()
            cut = left + _MIDDLE * (right - left)
            start, stop = (right, left) if right in self.singular else (left, right)
            if within := [x for x in self.singular if left < x < right]:
                cut = within[0]
            elif stop not in self.singular:
                hover = self._hover(hover, cut + 0.5j * (right - left))
                if self._resolve(hover, start, stop):
                    self.bar.update()
                    continue
                place = left, right, self.singular.values()
                found = hunt(self.path, hover, *place)
                if not found and (lower := zoom(self.path, hover, *place)):
                    found = hunt(self.path, lower, *place)
                if found:
                    self.singular[found.x] = found
                    clear = found.trail.z.imag > 1e-6 * found.radius
                    self._check_real(found.trail.take(clear))
                    if found.x == start:
                        cut = start + (stop - start) / 6.3
                    elif left < found.x < right:
                        cut = found.x
            waiting += [(left, cut, hover), (cut, right, hover)]

    def _hover(self, parent: PathPoints, z: complex) -> PathPoints:
        """The solution at z above an interval; where a series gives s, the one before will do."""
        if any(abs(z - x) + 1.1 * z.imag < other.radius for x, other in self.singular.items()):
            return parent
        centre = self.law.mean if parent is self.law.above else z.real
        if (hover := self.path.walk(parent, z, centre)) is None:
            raise self._failure()
        self._check_real(hover)
        return hover

    def _check_real(self, above: PathPoints) -> None:
        if not (self.law.symmetric or self.path.physical(above)):
            raise not_real()

    def _nodes(
        self, hover: PathPoints, x: np.ndarray, centre: float, clear: float
    ) -> PathPoints | None:
        """Land at the middle two nodes, and walk outwards, if no singularity is too near."""
        path, length, count = self.path.suited(hover), 2 * hover.z[0].imag, len(x)
        side = (np.arange(count) >= count // 2) * 1
        middle = np.array([max(count // 2 - 1, 0), count // 2])
        here = path.walk(hover.take([0, 0]), x[middle] + 0.01j * length, x[middle])
        if here is None or (here.reach < clear * np.ptp(x)).all():
            return None
        if (here := path.land(here, 1e-3 * length)).z.imag.any():
            return None
        # Dear for whole matrices; if symmetric, a wrong root would show in the moments.
        if not (path.dense and self.law.symmetric) and not path.physical(here):
            if self.law.symmetric:
                return None
            raise not_real()
        if in_gap := (abs(here.s.imag) <= 100 * here.noise).all():
            here = self._in_gap(here)
        # Stride to some nodes in turn; then take all the others at once, each from the one before.
        found, away = here.take(side), abs(np.arange(count) - middle[side])
        for k in range(_STRIDE, count // 2, _STRIDE):
            if (here := path.walk(here, x[away == k], centre, shortest=0.2)) is None:
                return None
            found.put(away >= k, here.take(side[away >= k]))
        if (rest := found.z != x).any():
            if (here := path.walk(found.take(rest), x[rest], centre, shortest=0.4)) is None:
                return None
            found.put(rest, here)
        return self._in_gap(found) if in_gap else found

    def _in_gap(self, here: PathPoints) -> PathPoints:
        """Without the rounding in the imaginary parts. Of a complex pencil, only s is real."""
        real = np.arange(here.v.shape[1]) == here.v.shape[1] - 1
        real |= not self.law.full.is_complex
        v, dv, ddv = (np.where(real, x.real, x) for x in (here.v, here.dv, here.ddv))
        return here._replace(v=v, dv=dv, ddv=ddv)

    def _values(self, hover: PathPoints, panel: Panel) -> tuple[np.ndarray, np.ndarray] | None:
        """s and its error at a panel's nodes: from a series where one holds, or else solved."""
        x, s, noise = panel.x(_T), np.empty(_NODES, dtype=complex), np.empty(_NODES)
        end, solved = self.singular.get(panel.start), np.ones(_NODES, dtype=bool)
        for other in self.singular.values():
            offsets = panel.start - other.x + (panel.stop - panel.start) * _T**panel.order
            if (near := abs(offsets) < other.radius).any():
                s[near], noise[near] = other.at(offsets[near])
                solved &= ~near
        if solved.any():
            centre, clear = (end.x, 0.08) if end else (2 * panel.start - panel.stop, 0.2)
            if not (found := self._nodes(hover, x[solved], centre, clear)):
                return None
            if found.noise.max() > max(ACCURACY, 100 * self.tolerance) * abs(found.s).max():
                return None
            blur = np.spacing(abs(x[solved])) + (end.error if end else 0)
            s[solved], noise[solved] = found.s, found.noise + blur * abs(found.dv[:, -1])
        return s, noise

    def _resolve(self, hover: PathPoints, start: float, stop: float) -> bool:
        """Add the panel from ``start``, which may be singular, if a polynomial gives s on it."""
        panel, weight = Panel(start, stop, 1, 0, np.empty(0)), np.ones(_NODES)
        if end := self.singular.get(start):
            powers = end.powers[end.along(stop - start).imag != 0]
            panel = panel._replace(order=end.order, power=min(powers.tolist(), default=0))
            weight = _T**end.order
        if (values := self._values(hover, panel)) is None:
            return False
        s, noise = values
        if _fit(s.real * weight, noise * weight, self.tolerance) is None:
            return False
        if s.imag.any():
            weight = _T**-panel.power
            coefficients = _fit(s.imag / np.pi * weight, noise * weight, self.tolerance)
            if coefficients is None:
                return False
            panel = panel._replace(coefficients=coefficients)
        self.panels.append(panel)
        return True

    @property
    def atoms(self) -> dict[float, float]:
        """The mass of each, in rising order."""
        return {x: point.mass for x, point in sorted(self.singular.items()) if point.mass}

    @property
    def edges(self) -> list[float]:
        """The points where a band meets a gap."""
        pairs = pairwise(self.panels)
        return [
            max(a.start, a.stop) for a, b in pairs if a.coefficients.size != b.coefficients.size
        ]

    @property
    def gaps(self) -> list[tuple[float, float]]:
        edges = self.edges
        ends = pairwise([-np.inf, *sorted({*edges, *self.atoms}), np.inf])
        return [(a, b) for a, b in ends if np.searchsorted(edges, a, side="right") % 2 == 0]
