"""The eigenvalues that parts of low rank put in the gaps of a spectrum.

Those parts have no weight, so the self-energy is the bulk's. The outliers are the poles of
``g = (Z - z - H(G))^-1`` with the parts put back into Z, and their residues give the overlaps.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from .._algebra.pencil import SelfEnergy
from .._base.progress import progress
from ._law import Law
from ._layout import Cells, Dense
from ._low_rank import shared_counts
from ._path import PathPoints, Stieltjes, lost

_RATIO = 4.0  # of the distances of two probes from the end of their gap
_NEAREST, _FARTHEST = 13, 14  # powers of that ratio
_SKETCH = 40


class Outlier(NamedTuple):
    """An eigenvalue outside the bulk.

    ``overlap`` is the squared length of its eigenvector's projection on the low-rank directions.
    """

    position: float
    overlap: float


class _Spikes:
    """The pencil with its low-rank parts, in the cells where they are."""

    def __init__(self, law: Law) -> None:
        self.law, self.bulk, basis = law, law.stieltjes, law.full.basis
        assert basis
        self.thin, self.space = basis.thin, basis.space
        full, bulk = law.in_floats(law.full).pencil, self.bulk.pencil
        change = np.where(full.layout.present, full.Z - np.where(bulk.layout.present, bulk.Z, 0), 0)
        self.cells = np.flatnonzero(
            change.any(axis=(1, 2)) | full.layout.weights[:, self.thin].any(axis=1)
        )
        self.counts = np.concatenate([*map(shared_counts, basis.groups), [1]])[self.cells]
        dense = isinstance(full.layout, Dense)
        self.layout = full.layout if dense else Cells(full.layout.weights[self.cells])
        self.full = replace(full, Z=full.Z[self.cells], layout=self.layout)
        self.directions = {
            t: self._directions(change[0], t) if dense else np.ones((1, 1)) for t in self.bulk.top
        }
        self.columns = self._columns()
        rows = len(self.layout.owner)
        self.sketch = np.random.default_rng(0).normal(size=(rows, min(rows, _SKETCH)))

    def _columns(self) -> dict[tuple[int, ...], complex]:
        """The links through a thin block, each weighted by the squared length of a column."""
        pencil = self.full
        thin = {x: c for x, c in pencil.random.items() if self.thin[x[1]] or self.thin[x[2]]}
        energy = SelfEnergy.of(pencil.order, thin, lambda letter: pencil.weights[letter.adjoint()])
        return {link: c for link, c in energy.first_order().items() if self.thin[link[2]]}

    def _directions(self, change: np.ndarray, top: int) -> np.ndarray:
        """A basis of the low-rank directions in the space of one of the first blocks."""
        slices = [self.layout.slices[i] for i in np.flatnonzero(self.space == self.space[top])]
        parts = np.hstack([side[rows] for rows in slices for side in (change, change.conj().T)])
        return scipy.linalg.orth(parts, rcond=1e-9)

    def _resolvent(self, here: PathPoints) -> np.ndarray:
        H = self.bulk.point.self_energy(here.v[0, :-1])
        return self.layout.inverse(self.full.Z - here.z[0] * self.bulk.corner - H)

    def distances(self, here: PathPoints) -> np.ndarray:
        """For each cell, the steps from z to the poles of the pencil's tangent in z."""
        g = self._resolvent(here)
        slope = self.bulk.corner + self.bulk.point.self_energy(here.dv[0, :-1])
        if g.shape[-1] > _SKETCH:  # the bulk has no pole here, and the difference has a low rank
            g = g - self.bulk.at(here.z).resolvent(here.v[:, :-1])[0]
            span = np.linalg.qr(g @ self.sketch)[0]
            g, slope = span.conj().mT @ g, slope @ span
        with np.errstate(all="ignore"):
            return np.nan_to_num(1 / np.linalg.eigvals(g @ slope), nan=np.inf, posinf=np.inf)

    def along(self, here: PathPoints, cell: int) -> complex:
        """The resolvent's trace over the low-rank directions."""
        g, at = self._resolvent(here)[cell], self.layout.slices
        total = sum(np.trace(P.conj().T @ g[at[t], at[t]] @ P) for t, P in self.directions.items())
        # A thin random matrix points in no direction of the cells: the resolvent is isotropic.
        G = self.bulk.point.mean(self.bulk.at(here.z).resolvent(here.v[:, :-1]))[0]
        for (i, l, j, k), factor in self.columns.items():
            if tops := [t for t in self.directions if self.space[t] == self.space[i]]:
                total += factor * (G[tops, i] @ G[l, tops]) * np.trace(g[at[j], at[k]])
        return total


def _hover(path: Stieltjes, here: PathPoints, x: float, end: float) -> PathPoints:
    """The solution just above x in a gap, where no pole is hit exactly."""
    height = max(1e-7 * abs(x - end), 1e-12 * abs(x))
    if (found := path.walk(here, x + 1j * height, end)) is None:
        raise lost()
    return found


def _from_end(spikes: _Spikes, end: float, reach: float, unbounded: bool) -> list[Any]:
    """The outliers between one end of a gap and ``end + reach``: (cell, position, overlaps)."""
    law, path = spikes.law, spikes.bulk
    found: list[Any] = []
    top = abs(reach) * _RATIO**_FARTHEST if unbounded else abs(reach)
    first = path.walk(law.above, end + reach + 1j * abs(reach), end + reach)
    if first is None:
        raise lost()
    first = path.land(first, 0)

    def distance(x: Any) -> Any:
        return (x - end) * np.sign(reach)

    def polish(here: PathPoints, cell: int, x: float) -> None:
        """Newton's method from x; the tangent at the pole then shows its close neighbours."""
        for _ in range(30):
            known = (abs(x - other) < 1e-6 * distance(x) for c, other, _ in found if c == cell)
            if not nearest < distance(x) < 1.5 * top or any(known):
                return
            here = _hover(path, here, x, end)
            steps, height = spikes.distances(here)[cell], here.z[0].imag
            step = steps[abs(steps).argmin()]
            if not abs(step.imag + height) < distance(x):
                return
            x = x + step.real
            if abs(step) < 1.001 * height:
                count = int((abs(steps) < 10 * height).sum())
                overlap = float(np.real(step * spikes.along(here, cell))) / count
                found.append((cell, x, [max(0.0, overlap)] * count * int(spikes.counts[cell])))
                for other in steps[(abs(steps) >= 10 * height) & (abs(steps) < distance(x))]:
                    polish(here, cell, x + other.real)
                return

    nearest = max(abs(reach) * _RATIO ** -(_NEAREST + 1), 1e-10 * abs(end))
    for powers in (range(0, -_NEAREST, -1), range(1, _FARTHEST * unbounded)):
        here = first
        for power in powers:
            x = end + reach * _RATIO**power
            if distance(x) > nearest:
                here = _hover(path, here, x, end)
                for (cell, _), step in np.ndenumerate(spikes.distances(here)):
                    ratio = distance(x + step.real) / distance(x) if np.isfinite(step) else 0
                    if 1 / _RATIO < ratio < _RATIO and abs(step.imag) < distance(x):
                        polish(here, cell, x + step.real)
    return found


def outliers(law: Law, gaps: list[tuple[float, float]]) -> tuple[Outlier, ...]:
    """The outliers in rising order, each as often as it occurs. The outer gaps are infinite."""
    spikes, found = _Spikes(law), []
    for low, high in progress(gaps, desc="outliers"):
        unbounded = not np.isfinite(high - low)
        reach = law.width if unbounded else (high - low) / 2
        inside: list[Any] = []
        for end, sign in ((low, 1), (high, -1)):
            for cell, x, overlaps in (
                _from_end(spikes, end, sign * reach, unbounded) if np.isfinite(end) else ()
            ):
                if all(c != cell or abs(x - other) > 1e-6 * reach for c, other in inside):
                    found += [Outlier(float(x + law.shift), overlap) for overlap in overlaps]
                    inside += [(cell, x)] if sign > 0 else []
    return tuple(sorted(found))
