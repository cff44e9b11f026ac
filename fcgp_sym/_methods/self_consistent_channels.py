"""Gaussian channels whose covariances are solved together with the kernel that they make.

The observations are ``y = sum_c theta_c' A theta_c`` plus noise of variance one. Channel c has
covariance ``G_c``, and the first may have a mean ``m``. They minimise the free energy

    sum_c (tr G_c - log det G_c) / 2 + |m|^2 / 2 + |y - f|^2 / 2
        + log det(1 + K) / 2 + tr(J' D J G_1) / 2

    f = m' A m + sum_c tr(A G_c),   K = sum_c 2 tr(A G_c A G_c),   J = 2 A m,   D = (1 + K)^-1

The first line alone gives the saddle point. The second is the one-loop term, here minimised with
the rest and not added afterwards. At the minimum, with ``u = y - f`` and ``W = D - D J G_1 J' D``,

    G_c^-1 = 1 - 2 u.A + Sigma_c,      Sigma_c = 4 sum W A G_c A,   plus J' D J for c = 1
    G_1^-1 m = h,                      h = Sigma_1 m - 2 sum A D J G_1
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import LinearOperator, cg

from .._base.errors import ConvergenceError
from .self_consistent_form import Forms

_TOLERANCE = 1e-3  # on the relative change of the covariances, as a Frobenius norm
_MEMORY = 6  # steps that Anderson mixing looks back


class Fields(NamedTuple):
    """The discrepancy ``u``, each kind of channel's ``Sigma``, and the source ``h`` of the mean."""

    u: np.ndarray
    Sigma: np.ndarray
    h: np.ndarray


class Moments(NamedTuple):
    """Each kind's ``G``, the mean, ``sum_c <theta_c theta_c'>``, and the convex function of u."""

    G: np.ndarray
    m: np.ndarray
    total: np.ndarray
    dual: float
    log_det: float


class Solution(NamedTuple):
    fields: Fields
    moments: Moments
    free_energy: float
    D: np.ndarray
    steps: int


@dataclass(frozen=True)
class Channels:
    """``counts`` channels of each kind, free to move along the orthonormal columns of ``basis``.

    Outside of that span, the first channel is held at ``pinned`` and the others at zero.
    """

    A: Forms
    y: np.ndarray
    counts: tuple[int, ...]
    basis: np.ndarray
    pinned: np.ndarray

    def solve(self, fields: Fields, D: np.ndarray | None = None) -> Solution:
        """Iterate the equations with Anderson mixing. ``D`` from nearby speeds up the start."""
        tried: list[np.ndarray] = []
        changes: list[np.ndarray] = []
        for step in range(1, 301):
            fields, moments = self._fit(fields, D)
            Sigma, h, D, one_loop = self._feedback(moments)
            change = np.append(Sigma - fields.Sigma, h - fields.h)

            # Measure a change by its effect: in units of each channel's own spread.
            roots = np.array([_root(G) for G in moments.G])
            force = h - fields.h - (Sigma[0] - fields.Sigma[0]) @ moments.m
            effect = np.append(roots @ (Sigma - fields.Sigma) @ roots, roots[0] @ force)
            if np.linalg.norm(effect) < _TOLERANCE:
                error = self.y - self.A.trace(moments.total)
                energy = (np.trace(moments.total) - moments.log_det + error @ error) / 2
                return Solution(fields, moments, float(energy + one_loop), D, step)

            if changes and np.linalg.norm(effect) > 2 * np.linalg.norm(changes[-1]):
                tried, changes = [], []
            plain = np.append(fields.Sigma, fields.h) + 0.7 * change
            tried, changes = [*tried[-_MEMORY:], plain], [*changes[-_MEMORY:], effect]
            mix = np.linalg.lstsq(np.diff(changes, axis=0).T, effect, rcond=1e-8)[0]
            mixed = plain - mix @ np.diff(tried, axis=0)
            for new in (mixed, *(plain - back * change for back in (0, 0.4, 0.6, 0.68))):
                fields = Fields(fields.u, new[: -len(h)].reshape(Sigma.shape), new[-len(h) :])
                if self._moments(fields._replace(u=0.9 * fields.u)) is not None:
                    break
        raise _not_converged()

    def start(self, symmetric: Solution) -> Fields:
        """A first guess: the symmetric solution, with the first channel stiffened by its mean."""
        u, Sigma, _ = symmetric.fields
        J = 2 * self.A.times(self.pinned)
        Sigma = np.repeat(Sigma, len(self.counts), axis=0)
        h = Sigma[0] @ self.pinned
        Sigma[0] += J.T @ symmetric.D @ J
        return Fields(u, Sigma, Sigma[0] @ self.pinned - h)

    def _moments(self, fields: Fields) -> Moments | None:
        """None where a covariance would not be positive."""
        u, Sigma, h = fields
        precision = np.eye(self.A.size) - 2 * self.A.combine(u) + Sigma
        try:
            factors = np.linalg.cholesky(self.basis.T @ precision @ self.basis)
        except np.linalg.LinAlgError:
            return None
        halves = np.linalg.solve(factors, self.basis.T)
        G = halves.mT @ halves
        m = self.pinned + G[0] @ (h - precision[0] @ self.pinned)
        log_det = -2 * np.log(np.diagonal(factors, axis1=1, axis2=2)).sum(1) @ self.counts
        dual = (log_det - m @ precision[0] @ m + u @ u) / 2 + h @ m - self.y @ u
        return Moments(G, m, np.outer(m, m) + np.tensordot(self.counts, G, 1), dual, log_det)

    def _fit(self, fields: Fields, D: np.ndarray | None) -> tuple[Fields, Moments]:
        """Solve for u at fixed Sigma and h: a convex problem, as the saddle point is."""
        for shrink in [0, *np.geomspace(1e-3, 1, 11)]:
            trial = fields._replace(u=(1 - shrink) * fields.u)
            if (moments := self._moments(trial)) is not None:
                break
        else:
            raise _not_converged()
        fields, scale = trial, min(1, self.y @ self.y) or 1
        for _ in range(200):
            gradient = self.A.trace(moments.total) + fields.u - self.y
            direction = -cg(self._hessian(moments), gradient, rtol=1e-3, maxiter=200, M=D)[0]
            decrement = -gradient @ direction
            if decrement < 1e-10 * scale:
                return fields, moments
            for length in 0.5 ** np.arange(50):
                trial = fields._replace(u=fields.u + length * direction)
                found = self._moments(trial)
                # Near the minimum a full step is safe, and rounding would hide its gain.
                if found and (
                    decrement < 1e-3 or found.dual < moments.dual - length * decrement / 4
                ):
                    fields, moments = trial, found
                    break
            else:
                break
            if decrement < 1e-6 * scale:
                return fields, moments
            if D is None:
                D = self._feedback(moments)[2]
        raise _not_converged()

    def _hessian(self, moments: Moments) -> LinearOperator:
        G, m = moments.G, moments.m

        def product(v: np.ndarray) -> np.ndarray:
            source = 2 * self.A.combine(v)
            moved = np.outer(G[0] @ source @ m, m)
            return v + self.A.trace(np.tensordot(self.counts, G @ source @ G, 1) + moved + moved.T)

        return LinearOperator(2 * self.y.shape, product, dtype=float)

    def _feedback(self, moments: Moments) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        """``Sigma``, ``h``, ``D`` and the one-loop part of the free energy."""
        G, m, identity = moments.G, moments.m, np.eye(len(self.y))
        try:
            factor = np.linalg.cholesky(identity + self.A.kernel(self.counts, G))
        except np.linalg.LinAlgError:
            raise _not_converged() from None
        D = linalg.cho_solve((factor, True), identity)
        J = 2 * self.A.times(m)
        DJ = D @ J
        # Far from the solution W can have negative directions; keep it a covariance.
        root = _root(G[0])
        explained, directions = np.linalg.eigh(root @ J.T @ DJ @ root)
        seen = DJ @ root @ directions / np.sqrt(np.maximum(explained, 1))
        Sigma = self.A.sandwiches(D - seen @ seen.T, G)
        Sigma[0] += J.T @ DJ
        h = Sigma[0] @ m - 2 * self.A.gather(DJ @ G[0])
        return Sigma, h, D, np.log(np.diag(factor)).sum() + np.vdot(J, DJ @ G[0]) / 2


def _root(G: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(G)
    return vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T


def _not_converged() -> ConvergenceError:
    return ConvergenceError(
        "The self-consistent equations did not converge. That happens when many precise data "
        "pin the output far from the prior's scale; raise noise, or use fc.sample."
    )
