"""Newton's method for ``G = E[(Z - H(G))^-1]``, in floats or, on arrays of objects, in mpmath.

``_numerics.newton`` damps its steps on the merit function of one real problem. This equation has
none: it is complex, comes in batches, and has many roots. So the steps here are undamped and fail
at once, and the path that calls them shortens its own step, which keeps it on the physical root.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from .._algebra.pencil import support
from .._base.precision import mp
from ._layout import Cells, solve

_CANCELLED = np.finfo(float).eps ** 0.5  # a sum this far below its terms is taken for zero
_ITERATIONS = 9
_LARGEST_POWER = 4


class FixedPoint:
    """The fixed point in numbers. Its unknown u holds the entries of G that H reads.

    Z is laid out by ``layout``; leading axes are independent problems. For each link (i, l, j, k),
    ``H[i, l]`` has the term ``factor * G[j, k]``. ``entries`` marks further blocks of Z that may
    come to differ from zero.
    """

    def __init__(
        self,
        Z: np.ndarray,
        layout: Cells,
        links: Sequence[tuple[int, int, int, int]],
        factors: np.ndarray,
        entries: np.ndarray | bool = False,
    ) -> None:
        n, table = len(layout.dims), np.array(links, dtype=int).reshape(-1, 4)
        entries = np.argwhere((layout.norms(Z) != 0) | entries)
        self.pattern = support(n, map(tuple, entries), table[factors != 0].tolist())
        live = (factors != 0) & self.pattern[table[:, 2], table[:, 3]]
        # Equal links are merged, and all are sorted by the entry of G that they read.
        keys = np.ravel_multi_index(table[live].T[[2, 3, 0, 1]], (n,) * 4)
        merged, which = np.unique(keys, return_inverse=True)
        self.Z, self.layout, self.factors = Z, layout, np.zeros(len(merged), dtype=factors.dtype)
        np.add.at(self.factors, which, factors[live])
        j, k, self.i, self.l = np.unravel_index(merged, (n,) * 4)
        read, self.firsts, self.reads = np.unique(j * n + k, return_index=True, return_inverse=True)
        self.j, self.k = np.divmod(read, n)
        self.mask = self.pattern[layout.owner[:, None], layout.owner]

    def unknowns(self, G: np.ndarray) -> np.ndarray:
        return G[..., self.j, self.k]

    def mean(self, g: np.ndarray) -> np.ndarray:
        return self.layout.mean(g)

    def self_energy(self, u: np.ndarray) -> np.ndarray:
        return self.layout.expand(self.scalars(u))

    def scalars(self, u: np.ndarray, sign: Callable[..., np.ndarray] = np.asarray) -> np.ndarray:
        """H, with a number for each block."""
        terms = sign(u[..., self.reads] * self.factors)
        H = np.zeros((*u.shape[:-1], *self.pattern.shape), dtype=terms.dtype)
        np.add.at(H.T, (self.l, self.i), terms.T)
        return H

    def resolvent(self, u: np.ndarray) -> np.ndarray:
        """``(Z - H(G))^-1`` in each cell."""
        return np.where(self.mask, self.layout.inverse(self.Z - self.self_energy(u)), 0)

    def magnitude(self, u: np.ndarray) -> np.ndarray:
        """The size of each entry of ``Z - H`` that its rounding is relative to.

        An entry of H whose terms cancel, as some do for a projection, has the rounding of those.
        """
        H, terms = abs(self.scalars(u)), self.scalars(u, abs)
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
        """The map from u to entries of ``E[g H(u) right]``: by default, the equation's slope."""
        j, k = entries or (self.j, self.k)
        by_link = self.layout.products(g, g if right is None else right, j, self.i, self.l, k)
        terms = by_link * self.factors
        return terms if len(self.j) == len(self.i) else np.add.reduceat(terms, self.firsts, axis=-1)

    def substitute(self, order: Iterable[int]) -> np.ndarray:
        """The resolvent of a polynomial, in which each block row needs only those before it."""
        g, identity = np.zeros_like(self.Z), np.eye(self.Z.shape[-1], dtype=int)
        for block in order:
            rows = self.layout.slices[block]
            H = self.self_energy(self.unknowns(self.mean(g)))
            lower = identity[rows] - self.Z[:, rows] + H[:, rows]
            g[:, rows] = (identity[rows] + lower @ g) * self.layout.present[:, rows]
        return g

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
                    image = self.unknowns(self.mean(g))
                    scale, residual = self.unknowns(self.spread(u, g)), image - u
                    if stalled:
                        scale = scale + self.unknowns(self.misfit(u, g)) / eps
                    if (abs(residual) <= scale * (2 * eps)).all():
                        return u
                    slope = np.eye(len(self.j), dtype=int)
                    if logarithmic:
                        ratio = np.where(10 * abs(image) > scale, _steady_ratio(u, image), 1)
                        residual = np.where(ratio == 1, residual, image * np.log(ratio))
                        slope = slope * ratio[..., None]
                    unit = np.where(scale == 0, 1, scale)
                    # Rows are scaled by their largest term: an entry near zero has a tiny unit.
                    A = (slope - self.jacobian(g)) * unit[..., None, :]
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
