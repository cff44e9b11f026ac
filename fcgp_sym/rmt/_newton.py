"""Newton's method for ``G = E[(Z - H(G))^-1]``, in floats or, on arrays of objects, in mpmath.

``_numerics.newton`` damps its steps on the merit function of one real problem. This equation has
none: it is complex, comes in batches, and has many roots. So the steps here are undamped and fail
at once, and the path that calls them shortens its own step, which keeps it on the physical root.
"""

from collections.abc import Iterable

import numpy as np

from .._algebra.pencil import SelfEnergy
from .._base.precision import mp
from ._layout import Cells, solve
from ._self_energy import Energy, Image

_CANCELLED = np.finfo(float).eps ** 0.5  # a sum this far below its terms is taken for zero
_ITERATIONS = 9
_LARGEST_POWER = 4


class FixedPoint:
    """The fixed point in numbers. Its unknown u holds the entries of G and K that H reads.

    Z is laid out by ``layout``; leading axes are independent problems. ``entries`` marks further
    blocks of Z that may come to differ from zero; True marks all, and all entries of K too.
    """

    def __init__(
        self, Z: np.ndarray, layout: Cells, energy: SelfEnergy, entries: np.ndarray | bool = False
    ) -> None:
        self.Z, self.layout = Z, layout
        marked = np.full((energy.size,) * 2, entries is True)
        marked[: energy.order, : energy.order] = (layout.norms(Z) != 0) | entries
        self.energy = Energy.of(energy, marked)
        self.mask = self.energy.pattern[layout.owner[:, None], layout.owner]

    def unknowns(self, state: np.ndarray) -> np.ndarray:
        """From G, followed on the diagonal by K."""
        return state[..., self.energy.j, self.energy.k]

    def image(self, u: np.ndarray, g: np.ndarray) -> Image:
        """What the unknowns become, given their resolvent."""
        return self.energy.at(u, self.mean(g))

    def mean(self, g: np.ndarray) -> np.ndarray:
        return self.layout.mean(g)

    def self_energy(self, u: np.ndarray) -> np.ndarray:
        return self.layout.expand(self.energy.scalars(u))

    def resolvent(self, u: np.ndarray) -> np.ndarray:
        """``(Z - H(G))^-1`` in each cell."""
        return np.where(self.mask, self.layout.inverse(self.Z - self.self_energy(u)), 0)

    def magnitude(self, u: np.ndarray) -> np.ndarray:
        """The size of each entry of ``Z - H`` that its rounding is relative to.

        An entry of H whose terms cancel, as some do for a projection, has the rounding of those.
        """
        H, terms = abs(self.energy.scalars(u)), self.energy.scalars(u, abs)
        return abs(self.Z) + abs(self.layout.expand(np.where(_CANCELLED * terms > H, terms, H)))

    def spread(self, u: np.ndarray, g: np.ndarray) -> np.ndarray:
        """The rounding error that the inverse leaves in G, in units of the precision."""
        return self.layout.bound(self.layout.product(size := abs(g), self.magnitude(u)), size)

    def misfit(self, u: np.ndarray, g: np.ndarray) -> np.ndarray:
        """The error in G, from the inverse's residual.

        Elimination rounds an entry that cancels to zero, as those of ``P (1 - P)`` do for a
        projection, far more than ``spread`` allows.
        """
        product = self.layout.product(self.Z - self.self_energy(u), g)
        return self.layout.bound(abs(g), abs(product - np.eye(g.shape[-1], dtype=int)))

    def jacobian(
        self,
        g: np.ndarray,
        right: np.ndarray | None = None,
        entries: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> np.ndarray:
        """The map from u to entries of ``E[g H(u) right]``: by default, to those that are read."""
        (j, k), H = entries or self.energy.read, self.energy.H
        by_link = self.layout.products(g, g if right is None else right, j, H.i, H.l, k)
        return self.energy.by_unknown(by_link)

    def substitute(self, order: Iterable[int]) -> tuple[np.ndarray, np.ndarray]:
        """u and the resolvent of a polynomial, whose block rows need only those before them."""
        g, identity = np.zeros_like(self.Z), np.eye(self.Z.shape[-1], dtype=int)
        u = np.zeros(len(self.energy.j), dtype=g.dtype)
        for block in order:
            rows, H = self.layout.slices[block], self.self_energy(u)
            lower = identity[rows] - self.Z[:, rows] + H[:, rows]
            g[:, rows] = (identity[rows] + lower @ g) * self.layout.present[:, rows]
            u = self.image(u, g).value
        return u, g

    def search(self, u: np.ndarray, tolerance: float) -> np.ndarray | None:
        """A root near u, or None.

        Steps in the logarithm suit the power laws far from a root; plain steps suit an entry that
        changes its sign.
        """
        root = self.newton(u, _ITERATIONS, tolerance, logarithmic=True)
        return self.newton(u, _ITERATIONS, tolerance) if root is None else root

    def newton(
        self,
        u: np.ndarray,
        iterations: int,
        tolerance: float = 0,
        logarithmic: bool = False,
        floor: float = 0,
    ) -> np.ndarray | None:
        """The root reached from u, or None. A relative step under ``tolerance`` ends it early.

        So does one under ``floor`` that has stopped shrinking: rounding allows no better.
        """
        last, stalled = np.inf, 0
        eps = mp.mpf(mp.eps) if u.dtype == object else np.finfo(float).eps
        try:
            with np.errstate(all="raise", under="ignore"):
                for _ in range(iterations):
                    g = self.resolvent(u)
                    local = self.image(u, g)
                    image, errors = local.value, self.spread(u, g)
                    if stalled:
                        errors = errors + self.misfit(u, g) / eps
                    scale, residual = local.error(errors), image - u
                    if (abs(residual) <= scale * (2 * eps)).all():
                        return u
                    slope = np.eye(u.shape[-1], dtype=int)
                    if logarithmic:
                        ratio = np.where(10 * abs(image) > scale, _steady_ratio(u, image), 1)
                        residual = np.where(ratio == 1, residual, image * np.log(ratio))
                        slope = slope * ratio[..., None]
                    unit = np.where(scale == 0, 1, scale)
                    # Rows are scaled by their largest term: an entry near zero has a tiny unit.
                    A = (slope - local.slope(self.jacobian(g))) * unit[..., None, :]
                    rows = abs(A).max(axis=-1, keepdims=True, initial=0)
                    step = solve(A / rows, residual[..., None] / rows)[..., 0] * unit
                    if logarithmic:
                        power = np.divide(step, u, out=np.zeros_like(u), where=ratio != 1)
                        power /= np.maximum(1, abs(power) / _LARGEST_POWER)
                        u = np.where(ratio == 1, u + step, u * np.exp(power))
                    else:
                        u = u + step
                    # An entry that is zero by cancellation keeps the rounding of the largest.
                    largest = abs(u).max(axis=-1, keepdims=True, initial=0)
                    zero = (stalled > 1) & (abs(u) + abs(step) < largest * (16 * eps))
                    size = np.where(zero, 0, abs(step) / unit).max(initial=0)
                    if size <= max(tolerance, eps**0.6) or 0.6 * last < size < floor:
                        return u
                    moved = abs(step).max() / (abs(u).max() or 1)
                    last, stalled = size, stalled + 1 if moved < eps**0.5 else 0
        except (np.linalg.LinAlgError, FloatingPointError, ZeroDivisionError):
            pass
        return None


def _steady_ratio(before: np.ndarray, now: np.ndarray) -> np.ndarray:
    """``now / before`` where the two have one sign, and 1 elsewhere."""
    return np.divide(now, before, out=np.ones_like(now), where=(now * before.conj()).real > 0)


def extrapolate(before: np.ndarray, now: np.ndarray, steps: float) -> np.ndarray:
    """Continue each entry as a power law, for ``steps`` times the step that led to ``now``."""
    return now * _steady_ratio(before, now) ** steps
