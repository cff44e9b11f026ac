"""The eigenvalues that parts of low rank put in the gaps of a spectrum.

Those parts have no weight, so the self-energy is the bulk's. The outliers are the poles of
``g = (Z - z - H(G))^-1`` with the parts put back into Z, and their residues give the overlaps.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from .._algebra.pencil import SelfEnergy
from .._base.progress import progress
from ._arrays import is_symmetric
from ._law import Law
from ._layout import Cells, Dense
from ._low_rank import shared_counts
from ._path import PathPoints, Stieltjes, lost
from ._self_energy import HaarImage

_RATIO = 4.0  # of the distances of two probes from the end of their gap
_NEAREST, _FARTHEST = 13, 14  # powers of that ratio
_HALF = 0.5129  # of a gap, where the probes start: at no point that a symmetry would single out
_SLANT = 0.1  # the height of a probe over its distance from the end
_OUTWARD = 1.9  # the longest step away from an end; where an atom is all it sees, Newton doubles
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
        # Whether G has a meaning between spaces: singular values stand between two bases.
        self.one_basis = dense or all(
            array.diagonal or is_symmetric(array.matrix) for array in basis.arrays.values()
        )
        self.directions = {
            space: self._directions(change[0], space) if dense else np.ones((1, 1))
            for space in set(self.space)
        }
        self.columns = self._columns()
        rows = len(self.layout.owner)
        self.sketch = np.random.default_rng(0).normal(size=(rows, min(rows, _SKETCH)))

    def _columns(self) -> dict[tuple[int, ...], complex]:
        """The Gaussian links through a thin block, weighted by the squared length of a column."""
        pencil = self.full
        thin = {x: c for x, c in pencil.random.items() if self.thin[x[1]] or self.thin[x[2]]}
        energy = SelfEnergy.of(pencil.order, thin, lambda letter: pencil.weights[letter.adjoint()])
        links = energy.links.items()
        return {link: c for link, c in links if link[2] < pencil.order and self.thin[link[2]]}

    def _directions(self, change: np.ndarray, space: int) -> np.ndarray:
        """A basis of the low-rank directions in a space."""
        slices = [self.layout.slices[i] for i in np.flatnonzero(self.space == space)]
        parts = np.hstack([side[rows] for rows in slices for side in (change, change.conj().T)])
        return scipy.linalg.orth(parts, rcond=1e-9)

    def _resolvent(self, here: PathPoints) -> np.ndarray:
        H = self.bulk.point.self_energy(here.v[0, :-1])
        return self.layout.inverse(self.full.Z - here.z[0] * self.bulk.corner - H)

    def distances(self, here: PathPoints) -> np.ndarray:
        """For each cell, Newton's steps from z to the poles.

        They are those of the difference from the bulk, which has a low rank. The bulk has no pole
        here, and a pole of H drops out of the difference.
        """
        g = self._resolvent(here) - self.bulk.at(here.z).resolvent(here.v[:, :-1])[0, self.cells]
        slope = self.bulk.corner + self.bulk.point.self_energy(here.dv[0, :-1])
        if g.shape[-1] > _SKETCH:
            span = np.linalg.qr(g @ self.sketch)[0]
            g, slope = span.conj().mT @ g, slope @ span
        with np.errstate(all="ignore"):
            return np.nan_to_num(1 / np.linalg.eigvals(g @ slope), nan=np.inf, posinf=np.inf)

    def along(self, here: PathPoints, cell: int) -> complex:
        """The resolvent's trace over the low-rank directions."""
        g, at, u = self._resolvent(here)[cell], self.layout.slices, here.v[:, :-1]

        def inside(j: int, k: int) -> complex:
            P = self.directions[self.space[j]]
            return np.trace(P.conj().T @ g[at[j], at[k]] @ P)

        total = sum(inside(t, t) for t in self.bulk.top)
        image = self.bulk.point.image(u, self.bulk.at(here.z).resolvent(u))
        # A thin random matrix points in no direction of the cells: the resolvent is isotropic.
        for (i, l, j, k), factor in self.columns.items():
            tops, G = [t for t in self.bulk.top if self.space[t] == self.space[i]], image.G[0]
            total += factor * (G[tops, i] @ G[l, tops]) * np.trace(g[at[j], at[k]])
        if isinstance(image, HaarImage):
            total += sum(factor * inside(j, k) for factor, j, k in self._turned(image))
        return total

    def _turned(self, image: HaarImage) -> Iterator[tuple[complex, int, int]]:
        """The same for a direction e that a Haar matrix U brings from another space.

        The pole of ``e* U* G U e`` is that of ``K g K``, with K from the first blocks to U's ports:
        a factor for each pair of blocks (j, k) of g. It is divided by the squared length of U e.
        """
        energy, (G,), (M,), (N,) = self.full.energy, image.G, image.M, image.N
        n, ports = energy.order, energy.ports
        shares = {r - n: share for link, share in energy.reads.items() for r in link[:2]}
        # The entries of G between the first blocks and each port; none if the two spaces differ.
        blocks, top = np.array([port.block for port in ports]), self.bulk.top
        alike = (self.space[top, None] == self.space[blocks]) | self.one_basis
        rows, cols = ((side[top][:, blocks] * alike).sum(axis=0) for side in (G, G.T))
        reached = (rows != 0) | (cols != 0)
        for (i, l, j, k), factor in energy.returns.items():
            own = [r for r in shares if reached[r] and ports[r].matrix == ports[i - n].matrix]
            if own and ports[j - n].cols == ports[k - n].cols and not reached[j - n]:
                weights = [shares[r] for r in own]
                into, out = (
                    (rows[own] * weights) @ N[own, i - n],
                    M[l - n, own] * weights @ cols[own],
                )
                length = sum({ports[r].cols: shares[r] for r in own}.values())
                yield factor * into * out / length, blocks[j - n], blocks[k - n]


def _hover(path: Stieltjes, here: PathPoints, z: complex, end: float) -> PathPoints:
    """The solution at z above a gap. The way keeps clear of the axis, where a cavity has poles."""
    (start,) = here.z
    height = max(start.imag, z.imag, _SLANT * abs(z.real - start.real) / 2)
    legs = [(start.real + 1j * height, start.real), (z.real + 1j * height, end), (z, z.real)]
    for stop, centre in legs:
        if stop != here.z[0]:
            here = _walked(path, here, stop, centre)
    return here


def _walked(path: Stieltjes, here: PathPoints, z: complex, centre: float) -> PathPoints:
    if (found := path.walk(here, z, centre, shortest=_SLANT / 40)) is None:
        raise lost()
    return found


def _from_end(spikes: _Spikes, end: float, reach: float, unbounded: bool) -> list[Any]:
    """The outliers between one end of a gap and ``end + reach``: (cell, position, overlaps)."""
    law, path = spikes.law, spikes.bulk
    found: list[Any] = []
    top = abs(reach) * _RATIO**_FARTHEST if unbounded else abs(reach)
    first = _walked(path, law.above, end + reach + 1j * abs(reach), end + reach)

    def distance(x: Any) -> Any:
        return (x - end) * np.sign(reach)

    def polish(here: PathPoints, cell: int, x: float) -> None:
        """Newton's method from x; the tangent at the pole then shows its close neighbours."""
        move = abs(x - here.z[0].real)
        for _ in range(30):
            known = (abs(x - other) < 1e-6 * distance(x) for c, other, _ in found if c == cell)
            if not nearest < distance(x) < 1.5 * top or any(known):
                return
            lowest = max(1e-7 * distance(x), 1e-12 * abs(x))  # no pole is hit exactly
            height = max(lowest, _SLANT * min(move, distance(x)))
            here = _hover(path, here, x + 1j * height, end)
            steps = spikes.distances(here)[cell]
            step = steps[abs(steps).argmin()]
            if not abs(step.imag + height) < distance(x):
                return
            x, move = x + step.real, abs(step.real)
            if height == lowest and abs(step) < 1.001 * height:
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
                here = _walked(path, here, x + 1j * _SLANT * distance(x), end)
                for (cell, _), step in np.ndenumerate(spikes.distances(here)):
                    ratio = distance(x + step.real) / distance(x) if np.isfinite(step) else 0
                    if 1 / _RATIO < ratio < _OUTWARD and abs(step.imag) < distance(x):
                        polish(here, cell, x + step.real)
    return found


def outliers(law: Law, gaps: list[tuple[float, float]]) -> tuple[Outlier, ...]:
    """The outliers in rising order, each as often as it occurs. The outer gaps are infinite."""
    spikes, found = _Spikes(law), []
    for low, high in progress(gaps, desc="outliers"):
        unbounded = not np.isfinite(high - low)
        reach = _HALF * (2 * law.width if unbounded else high - low)
        inside: list[Any] = []
        for end, sign in ((low, 1), (high, -1)):
            for cell, x, overlaps in (
                _from_end(spikes, end, sign * reach, unbounded) if np.isfinite(end) else ()
            ):
                if all(c != cell or abs(x - other) > 1e-6 * reach for c, other in inside):
                    found += [Outlier(float(x + law.shift), overlap) for overlap in overlaps]
                    inside += [(cell, x)] if sign > 0 else []
    return tuple(sorted(found))
