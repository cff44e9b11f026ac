"""The edges and atoms of a spectrum, and its density between them.

On the real axis the Stieltjes transform s is analytic but at a few singular points. The axis is cut
into panels until a polynomial gives s on each, which leaves no room for a band to hide. Where one
does not, the nearest singularity is hunted down from above, and becomes the end of two panels.
Their variable t takes its root out, and its series gives s close to it. The search widens until the
mass, the mean and the variance are all accounted for.

A Haar matrix's cavity has poles between the bands. There the intervals that may hold the most mass
go first, and the search ends as soon as those three moments match.
"""

import copy
from collections.abc import Iterable
from dataclasses import dataclass, replace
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
_OLDEST = 8  # halvings in a band, after which a singular point is looked for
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


def density_of(panels: Iterable[Panel], x: np.ndarray) -> np.ndarray:
    """At any points, in a band or not."""
    density = np.zeros(x.shape)
    for panel in panels:
        if panel.coefficients.size:
            inside = (min(panel[:2]) <= x) & (x <= max(panel[:2]))
            density[inside] = panel.density(x[inside])
    return density


def _fit(values: np.ndarray, noise: np.ndarray, tolerance: float) -> np.ndarray | None:
    """Legendre coefficients, if they fall to the tolerance or to the noise."""
    coefficients = _ORTHONORMAL @ values
    allowed = tolerance * abs(values).max() + 10 * (abs(_ORTHONORMAL[-4:]) @ noise).max()
    return coefficients * _NORMS if abs(coefficients[-4:]).max() <= allowed else None


@dataclass(eq=False)
class _Interval:
    """One that has no panel yet. ``above`` is the solution at ``z`` or, until needed, higher up.

    ``nodes`` are the solutions on the axis of a panel that did not fit. If all lie in a band, the
    halves start from them, and ``age`` counts those halvings.
    """

    left: float
    right: float
    above: PathPoints
    nodes: PathPoints | None = None
    age: int = 0

    @property
    def cut(self) -> float:
        return self.left + _MIDDLE * (self.right - self.left)

    @property
    def z(self) -> complex:
        return self.cut + 0.5j * (self.right - self.left)


class Support:
    """The ``panels`` in rising order, the ``singular`` points, and the ``atoms``' masses."""

    def __init__(self, law: Law, max_work: float | None = None) -> None:
        self.law, self.path = law, copy.copy(law.stieltjes)
        self.path.work = Work(max_work or _WORK + _WORK_PER_ROW * self.path.pencil.Z[..., 0].size)
        self.panels: list[Panel] = []
        self.singular: dict[float, Singular] = {}
        self.tolerance = _DENSE_TOLERANCE if self.path.dense else _TOLERANCE
        # Walks along the axis meet a cavity's poles. Whole rows come from above, if that is cheap.
        self.in_rows = self.path.has_cavity and self.path.is_small
        self.nodes = self.masses = np.empty(0)  # a quadrature rule for the bands that are known
        low, high = law.mean - 3.1 * law.width, law.mean + 3.3 * law.width
        self.waiting = [_Interval(low, high, law.above)]
        with progress(desc="spectrum", unit=" panels") as self.bar:
            while (interval := self._next()) or not self._complete():
                if interval:
                    self.waiting.remove(interval)
                    self._cover(interval)
                    continue
                if high - low > 1e9 * law.width:
                    raise self._failure()
                wider = low - 1.5 * (high - low), high + 1.5 * (high - low)
                self.waiting += [_Interval(high, wider[1], law.above)]
                self.waiting += [_Interval(wider[0], low, law.above)]
                low, high = wider
        self.panels += [Panel(gap.left, gap.right, 1, 0, np.empty(0)) for gap in self.waiting]
        self.panels.sort(key=lambda panel: panel.start + panel.stop)

    def _failure(self) -> Exception:
        return lost() if self.law.symmetric else not_real()

    def _known(self) -> tuple[np.ndarray, np.ndarray]:
        """The positions and masses of the part of the law that has been found."""
        atoms = self.atoms
        return np.append(self.nodes, [*atoms]), np.append(self.masses, [*atoms.values()])

    def _complete(self) -> bool:
        law, (x, mass) = self.law, self._known()
        moments = [mass @ ((x - law.mean) / law.width) ** k for k in range(3)]
        rounding = 1e-14 * abs(law.mean + law.shift) / law.width  # of the mean that floats gave
        missing = abs(np.subtract(moments, [1, 0, law.variance / law.width**2]))
        return bool(
            (missing < max(_MISSING, 100 * self.tolerance) + np.array([0, rounding, 0])).all()
        )

    def _next(self) -> _Interval | None:
        """The interval to cover now; None if no mass that is missing lies in any of them.

        Between the bands a Haar matrix's cavity has poles, which no panel gets across. So there the
        intervals with the most mass go first, and those that are left at the end are gaps.
        """
        if not (self.waiting and self.path.has_cavity):
            return self.waiting[-1] if self.waiting else None
        ends = {x for panel in self.panels if panel.coefficients.size for x in panel[:2]}
        for interval in reversed(self.waiting):
            if self._is_due(interval, ends):
                return interval
        if self._complete():
            return None
        x, mass = self._known()
        bounds = []  # on the mass in each, from the part of Im s above it that is not explained
        for interval in self.waiting:
            above = self._hover(interval)
            z = above.z[0]
            bounds.append(2.1 * z.imag * abs((above.s[0] - mass @ (1 / (x - z))).imag))
        if sum(bounds) < max((1 - mass.sum()) / 2, self.tolerance):
            return None
        return self.waiting[int(np.argmax(bounds))]

    def _is_due(self, interval: _Interval, ends: set[float]) -> bool:
        """Whether a band runs on into it, past one of the panels' ``ends``, or it takes no work."""
        left, right = interval.left, interval.right
        for x, side in ((left, 1), (right, -1)):
            if self.singular[x].along(side).imag.any() if x in self.singular else x in ends:
                return True
        within = any(left < x < right for x in self.singular)
        return within or bool(interval.nodes) or self._in_series(interval.z)

    def _cover(self, interval: _Interval) -> None:
        """Give the interval a panel, or else cut it in two, if possible at a singular point."""
        left, right, cut = interval.left, interval.right, interval.cut
        if right - left < 1e-13 * abs(left) + 1e-60 * self.law.width:
            raise self._failure()
        start, stop = (right, left) if right in self.singular else (left, right)
        if within := [x for x in self.singular if left < x < right]:
            cut = within[0]
        elif stop not in self.singular:
            if self._resolve(interval, start, stop):
                self.bar.update()
                return
            if interval.nodes and interval.nodes.in_band.all() and interval.age < _OLDEST:
                interval.age += 1
                cut = start + (stop - start) / 4.1 if start in self.singular else cut
            else:
                found = self._between_nodes(interval)
                found = found or self._find(self._hover(interval), left, right)
                interval.nodes, interval.age = None, 0
                if found and found.x == start:
                    cut = start + (stop - start) / 6.3
                elif found and left < found.x < right:
                    cut = found.x
        self.waiting += [replace(interval, right=cut), replace(interval, left=cut)]

    def _between_nodes(self, interval: _Interval) -> Singular | None:
        """Look for an edge wherever a band ends, and for an atom wherever s falls in a gap."""
        if not interval.nodes:
            return None
        nodes, inside = interval.nodes.take(np.argsort(interval.nodes.z.real)), None
        x, band = nodes.z.real, nodes.in_band
        for k in np.flatnonzero(np.diff(band) | ((np.diff(nodes.s.real) < 0) & ~band[1:])):
            z = (x[k] + x[k + 1]) / 2 + 1j * (x[k + 1] - x[k])
            hover = self.path.walk(self._hover(interval), z, z.real)
            found = hover and self._find(hover, x[k], x[k + 1])
            inside = found if found and interval.left < found.x < interval.right else inside
        return inside

    def _find(self, hover: PathPoints, left: float, right: float) -> Singular | None:
        """Add the singular point that the solution above an interval leads to."""
        place = left, right, self.singular.values()
        found = hunt(self.path, hover, *place)
        if not found and (lower := zoom(self.path, hover, *place)):
            found = hunt(self.path, lower, *place)
        if found:
            self.singular[found.x] = found
            self._check_real(found.trail.take(found.trail.z.imag > 1e-6 * found.radius))
        return found

    def _in_series(self, z: complex) -> bool:
        return any(abs(z - x) + 1.1 * z.imag < other.radius for x, other in self.singular.items())

    def _hover(self, interval: _Interval) -> PathPoints:
        """The solution above an interval; where a series gives s, the one before will do."""
        parent, z = interval.above, interval.z
        if parent.z[0] != z and not self._in_series(z):
            wide = parent is self.law.above and z.imag > self.law.width
            centre = self.law.mean if wide else z.real
            if (hover := self.path.walk(parent, z, centre)) is None:
                raise self._failure()
            self._check_real(hover)
            interval.above = hover
        return interval.above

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
        if not self._is_physical(here):
            return None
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

    def _landed(self, hover: PathPoints, x: np.ndarray) -> PathPoints | None:
        """Come down on all nodes at once, which gets past poles and ripples between them."""
        path, length = self.path.suited(hover), 2 * hover.z[0].imag
        row = path.walk(hover.take([0] * len(x)), x + 1j * length / _NODES, x)
        if not row or (found := path.land(row, 1e-6 * length)).z.imag.any():
            return None
        if not self._is_physical(found.take([len(x) // 2])):
            return None
        return found if found.in_band.any() else self._in_gap(found)

    def _is_physical(self, here: PathPoints) -> bool:
        # Dear for whole matrices; if symmetric, a wrong root would show in the moments.
        physical = (self.path.dense and self.law.symmetric) or self.path.physical(here)
        if not (physical or self.law.symmetric):
            raise not_real()
        return physical

    def _in_gap(self, here: PathPoints) -> PathPoints:
        """Without the rounding in the imaginary parts. Of a complex pencil, only s is real."""
        real = np.arange(here.v.shape[1]) == here.v.shape[1] - 1
        real |= not self.law.full.is_complex
        v, dv, ddv = (np.where(real, x.real, x) for x in (here.v, here.dv, here.ddv))
        return here._replace(v=v, dv=dv, ddv=ddv)

    def _values(self, interval: _Interval, panel: Panel) -> tuple[np.ndarray, np.ndarray] | None:
        """s and its error at a panel's nodes: from a series where one holds, or else solved."""
        x, s, noise = panel.x(_T), np.empty(_NODES, dtype=complex), np.empty(_NODES)
        end, solved = self.singular.get(panel.start), np.ones(_NODES, dtype=bool)
        known, interval.nodes = interval.nodes, None
        for other in self.singular.values():
            offsets = panel.start - other.x + (panel.stop - panel.start) * _T**panel.order
            if (near := abs(offsets) < other.radius).any():
                s[near], noise[near] = other.at(offsets[near])
                solved &= ~near
        if solved.any():
            centre, clear = (end.x, 0.08) if end else (2 * panel.start - panel.stop, 0.2)
            found = None
            if known:
                nearest = known.take(abs(x[solved, None] - known.z).argmin(axis=1))
                found = self.path.suited(known).walk(nearest, x[solved], centre, shortest=0.4)
            if not found and self.in_rows:
                found = self._landed(self._hover(interval), x[solved])
            elif not found:
                found = self._nodes(self._hover(interval), x[solved], centre, clear)
            if not found:
                return None
            if found.noise.max() > max(ACCURACY, 100 * self.tolerance) * abs(found.s).max():
                return None
            interval.nodes = found
            blur = np.spacing(abs(x[solved])) + (end.error if end else 0)
            s[solved], noise[solved] = found.s, found.noise + blur * abs(found.dv[:, -1])
        return s, noise

    def _resolve(self, interval: _Interval, start: float, stop: float) -> bool:
        """Add the panel from ``start``, which may be singular, if a polynomial gives s on it."""
        panel, weight = Panel(start, stop, 1, 0, np.empty(0)), np.ones(_NODES)
        if end := self.singular.get(start):
            powers = end.powers[end.along(stop - start).imag != 0]
            panel = panel._replace(order=end.order, power=min(powers.tolist(), default=0))
            weight = _T**end.order
        if (values := self._values(interval, panel)) is None:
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
            self.nodes = np.append(self.nodes, panel.x(_T))
            self.masses = np.append(self.masses, panel.mass(_T) * _W / 2)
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
