"""Newton's method for ``G = E[(Z - H(G))^-1]``, in floats or, on arrays of objects, in mpmath.

``_numerics.newton`` damps its steps on the merit function of one real problem. This equation has
none: it is complex, comes in batches, and has many roots. So the steps here are undamped and fail
at once, and the path that calls them shortens its own step, which keeps it on the physical root.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._algebra.pencil import support
from .._base.precision import mp

_ITERATIONS = 9
_LARGEST_POWER = 4


class FixedPoint:
    """The fixed point in numbers. Its unknown u holds the entries of G that H reads.

    Z has the axes (..., eigenvalue, row, column); leading axes are independent problems. For each
    link (i, l, j, k), ``H[i, l]`` has the term ``factor * G[j, k]``.
    """

    def __init__(
        self, Z: np.ndarray, weights: np.ndarray, links: Sequence[Any], factors: np.ndarray
    ) -> None:
        n = Z.shape[-1]
        table = np.array(links, dtype=int).reshape(-1, 4)
        entries = np.argwhere((Z != 0).reshape(-1, n, n).any(axis=0))
        self.pattern = support(n, map(tuple, entries), table[factors != 0].tolist())
        live = (factors != 0) & self.pattern[table[:, 2], table[:, 3]]
        self.Z, self.weights, self.factors = Z, weights, factors[live]
        self.i, self.l, j, k = table[live].T
        read, self.reads = np.unique(j * n + k, return_inverse=True)
        self.j, self.k = np.divmod(read, n)

    def unknowns(self, G: np.ndarray) -> np.ndarray:
        return G[..., self.j, self.k]

    def mean(self, g: np.ndarray) -> np.ndarray:
        return (g * self.weights[:, None, None]).sum(axis=-3)

    def self_energy(self, u: np.ndarray) -> np.ndarray:
        terms = u[..., self.reads] * self.factors
        H = np.zeros((*u.shape[:-1], *self.pattern.shape), dtype=terms.dtype)
        np.add.at(H.T, (self.l, self.i), terms.T)
        return H[..., None, :, :]

    def resolvent(self, u: np.ndarray) -> np.ndarray:
        """``(Z - H(G))^-1`` at each eigenvalue."""
        M = self.Z - self.self_energy(u)
        identity = np.broadcast_to(np.eye(M.shape[-1], dtype=int), M.shape)
        return np.where(self.pattern, _solve(M, identity), 0)

    def jacobian(self, g: np.ndarray) -> np.ndarray:
        """The derivative of the right side in u."""
        by_link = self.mean(g[..., self.j[:, None], self.i] * g[..., self.l, self.k[:, None]])
        total = np.zeros((*by_link.shape[:-1], len(self.j)), dtype=by_link.dtype)
        np.add.at(total.T, self.reads, (by_link * self.factors).T)
        return total

    def search(self, u: np.ndarray, tolerance: float) -> np.ndarray | None:
        """A root near u, or None.

        Steps in the logarithm suit the power laws far from a root; plain steps suit an entry that
        changes its sign.
        """
        root = self.newton(u, _ITERATIONS, tolerance, logarithmic=True)
        return self.newton(u, _ITERATIONS, tolerance) if root is None else root

    def newton(
        self, u: np.ndarray, iterations: int, tolerance: float = 0, logarithmic: bool = False
    ) -> np.ndarray | None:
        """The root reached from u, or None. A relative step under ``tolerance`` ends it early."""
        eps = mp.mpf(mp.eps) if u.dtype == object else np.finfo(float).eps
        try:
            with np.errstate(all="raise", under="ignore"):
                for _ in range(iterations):
                    g = self.resolvent(u)
                    image = self.unknowns(self.mean(g))
                    # Each entry is judged against the rounding error that the inverse leaves in it.
                    spread = abs(g) @ (abs(self.Z) + abs(self.self_energy(u))) @ abs(g)
                    scale, residual = self.unknowns(self.mean(spread)), image - u
                    if (abs(residual) <= scale * (2 * eps)).all():
                        return u
                    slope = np.eye(len(self.j), dtype=int)
                    if logarithmic:
                        ratio = np.where(10 * abs(image) > scale, _steady_ratio(u, image), 1)
                        residual = np.where(ratio == 1, residual, image * np.log(ratio))
                        slope = slope * ratio[..., None]
                    unit = np.where(scale == 0, 1, scale)
                    A = (slope - self.jacobian(g)) * unit[..., None, :] / unit[..., None]
                    step = _solve(A, (residual / unit)[..., None])[..., 0] * unit
                    if logarithmic:
                        power = np.divide(step, u, out=np.zeros_like(u), where=ratio != 1)
                        power /= np.maximum(1, abs(power) / _LARGEST_POWER)
                        u = np.where(ratio == 1, u + step, u * np.exp(power))
                    else:
                        u = u + step
                    if (abs(step) <= unit * max(tolerance, eps**0.6)).all():
                        return u
        except (np.linalg.LinAlgError, FloatingPointError, ZeroDivisionError):
            pass
        return None


def _steady_ratio(before: np.ndarray, now: np.ndarray) -> np.ndarray:
    """``now / before`` where the two have one sign, and 1 elsewhere."""
    return np.divide(now, before, out=np.ones_like(now), where=(now * before.conj()).real > 0)


def extrapolate(before: np.ndarray, now: np.ndarray, steps: Any) -> np.ndarray:
    """Continue each entry as a power law, for ``steps`` times the step that led to ``now``."""
    return now * _steady_ratio(before, now) ** steps


def _solve(A: np.ndarray, B: np.ndarray) -> np.ndarray:
    """Solve ``A X = B`` along the last two axes."""
    if A.dtype != object:
        return np.linalg.solve(A, B)
    # mpmath's own solver calls a badly scaled matrix singular, and takes no advantage of zeros.
    X, n = np.empty(B.shape, dtype=object), A.shape[-1]
    for index in np.ndindex(A.shape[:-2]):
        rows = np.concatenate([A[index], B[index]], axis=1)
        for k in range(n):
            pivot = k + int(np.argmax(abs(rows[k:, k])))
            rows[[k, pivot]] = rows[[pivot, k]]
            used = np.flatnonzero(rows[k])
            rows[k, used] *= 1 / mp.convert(rows[k, k])
            for other in np.flatnonzero(rows[:, k]):
                if other != k:
                    rows[other, used] -= rows[k, used] * rows[other, k]
                    rows[other, k] = 0
        X[index] = rows[:, n:]
    return X
