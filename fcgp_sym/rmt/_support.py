"""The edges and atoms of a spectrum, and its density between them.

On the real axis the Stieltjes transform s is analytic but at edges and atoms, where it follows a
power law. The axis is cut into panels until a polynomial gives s on each, which leaves no room for
a band to hide. Where one does not, the nearest singularity is hunted down from above, and becomes
the end of two panels; their variable t takes its root out. The search widens until the mass, the
mean and the variance are all accounted for.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import legendre

from .._base.progress import progress
from ._law import Law, not_real
from ._path import PathPoints, lost
from ._singular import Singular, hunt, position

_NODES = 32
_X, _W = legendre.leggauss(_NODES)
_T = (_X + 1) / 2
_NORMS = np.sqrt(np.arange(_NODES) + 0.5)
_ORTHONORMAL = legendre.legvander(_X, _NODES - 1).T * _W * _NORMS[:, None]
_STRIDES = 3, 6, 9, 12, 14  # nodes from the middle
_TOLERANCE, _DENSE_TOLERANCE = 1e-11, 1e-8
_MISSING = 2e-8  # of the mass, and of the variance
_MOST_PANELS = 2000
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

    def x(self, t: Any) -> Any:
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

    def __init__(self, law: Law) -> None:
        self.law, self.path = law, law.stieltjes
        self.panels: list[Panel] = []
        self.singular: dict[float, Singular] = {}
        self.atoms: dict[float, float] = {}
        self.tried, self.tolerance = 0, _DENSE_TOLERANCE if self.path.dense else _TOLERANCE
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
        waiting: list[tuple[Any, Any, PathPoints, int]] = [(low, high, self.law.above, 0)]
        while waiting:
            left, right, parent, attempt = waiting.pop()
            lo, hi = position(left), position(right)
            cut: Any = lo + _MIDDLE * (hi - lo)
            centre = self.law.mean if parent is self.law.above else cut
            hover = self.path.walk(parent, cut + 0.5j * (hi - lo), centre)
            self.tried += 1
            if (
                hover is None
                or self.tried > _MOST_PANELS + 100 * self.path.pencil.Z[..., 0].size
                or hi - lo < 1e-13 * abs(cut) + 1e-60 * self.law.width
            ):
                raise self._failure()
            if not (self.law.symmetric or self.path.physical(hover)):
                raise not_real()
            if not (isinstance(left, Singular) and isinstance(right, Singular)):
                end, stop = (right, lo) if isinstance(right, Singular) else (left, hi)
                if self._resolve(hover, end, stop, attempt):
                    self.bar.update()
                    continue
                found = hunt(self.path, hover, left, right)
                if found is left or found is right:
                    cut, attempt = found.x + (stop - found.x) / 6.3, attempt + 1
                elif found:
                    cut = self.singular[found.x] = found
            waiting += [(left, cut, hover, attempt), (cut, right, hover, attempt)]

    def _nodes(
        self, hover: PathPoints, x: np.ndarray, centre: float, clear: float
    ) -> PathPoints | None:
        """Land at the middle two nodes, and walk outwards, if no singularity is too near."""
        path, half, length = self.path, _NODES // 2, abs(x[-1] - x[0])
        pair = x[half - 1 : half + 1]
        here = path.walk(hover.take([0, 0]), pair + 0.01j * length, pair)
        if here is None or (here.reach < clear * length).all():
            return None
        if (here := path.land(here, 1e-3 * length)).z.imag.any():
            return None
        # Dear for whole matrices; if symmetric, a wrong root would show in the moments.
        if not (path.dense and self.law.symmetric) and not path.physical(here):
            if self.law.symmetric:
                return None
            raise not_real()
        if (abs(here.s.imag) <= 100 * here.noise).all():
            here = here._replace(v=here.v.real + 0j, dv=here.dv.real + 0j, ddv=here.ddv.real + 0j)
        # Stride to some nodes in turn; then take all the others at once, each from the one before.
        found, away = here.take([0] * half + [1] * half), abs(np.arange(_NODES) - half + 0.5) // 1
        for k in _STRIDES:
            if (here := path.walk(here, x[away == k], centre, shortest=0.2)) is None:
                return None
            found.put(away >= k, here.take((np.arange(_NODES) >= half)[away >= k] * 1))
        rest = found.z != x
        if (here := path.walk(found.take(rest), x[rest], centre, shortest=0.4)) is None:
            return None
        found.put(rest, here)
        return found

    def _resolve(self, hover: PathPoints, end: Any, stop: float, attempt: int) -> bool:
        """Add the panel from ``end``, which may be singular, if a polynomial gives s on it."""
        start, order, powers, alpha = position(end), 1, [0], None
        if isinstance(end, Singular):
            # An atom hides the power law of an edge that lies under it: try orders in turn.
            alpha = end.alpha
            order = (2, 2, 3, 2, 4, 2, 5)[attempt % 7] if alpha == 1 else alpha.denominator
            powers = [1 - order] if alpha == 1 else [int(-order * alpha), 1 - order]
        panel = Panel(start, stop, order, 0, np.empty(0))
        x = panel.x(_T)
        centre, clear = (2 * start - stop, 0.2) if alpha is None else (start, 0.08)
        if (x == start).any() or not (found := self._nodes(hover, x, centre, clear)):
            return False
        blur = np.spacing(abs(x)) + (0 if alpha is None else end.error)
        s, noise = found.s, found.noise + blur * abs(found.dv[:, -1])
        weight = 1 if alpha is None else (x - start) / (stop - start)
        if (pole := _fit(s.real * weight, noise * weight, self.tolerance)) is None:
            return False
        if s.imag.any():
            fits = (
                (p, _fit(s.imag / np.pi / _T**p, noise / _T**p, self.tolerance)) for p in powers
            )
            power, coefficients = next((fit for fit in fits if fit[1] is not None), (0, None))
            if coefficients is None:
                return False
            panel = panel._replace(power=power, coefficients=coefficients)
        if alpha == 1:
            self.atoms.setdefault(start, float((start - stop) * legendre.legval(-1, pole)))
        self.panels.append(panel)
        return True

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
