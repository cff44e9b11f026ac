"""Solve the equations of ``derive.self_consistent_equations``.

The observations are ``y = sum_c theta_c' A theta_c`` plus noise of variance one. With the loop
replaced by its tangent, ``tr(Sigma G) / 2 + m' Sigma m / 2 - h.m``, the rest of the free energy is
the saddle point's convex problem in u. That is the inner solve; the outer one updates the tangent.
"""

import contextlib
import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import LinearOperator, cg

from ..._base.blocks import CACHED, blocks
from ..._base.errors import ConvergenceError
from ..._codegen.forms import Contractions, Sizes
from ..._numerics.covariance import symmetric_root
from ..._numerics.newton import NewtonProblem, newton
from ..._posterior.factor import Factor
from ...derive._narrow.self_consistent import A, Z, pieces

_TOLERANCE = 1e-3  # on the relative change of the covariances, as a Frobenius norm
_MEMORY = 6  # steps that Anderson mixing looks back
_PATIENCE, _MOST_STEPS = 25, 400
_FLAT = 1e-2  # a fall of the free energy over so many steps, which no posterior resolves
_LENGTHS = (0.7, 0.3, 0.1, 0.02, 3e-3, 3e-4, 1e-5)  # of a plain step
_CG_ITERATIONS, _CG_FROM_FLOPS = 25, 1e7
_ADVICE = (
    "The self-consistent equations are out of reach when many precise data pin the output very far "
    "from the prior's scale; rescale X and y, raise noise, or use fc.sample."
)
INDEFINITE = f"The kernel lost its sign to rounding. {_ADVICE}"


@cache
def _compiled(name: str) -> Contractions:
    polynomial = getattr(pieces(), name)
    symmetric = name in ("source", "feedback", "stiffness")
    kind = {"as_block": name == "response", "symmetric": symmetric}
    return Contractions(polynomial, polynomial.letters & {A, Z}, **kind)


@dataclass(frozen=True)
class Forms:
    """The matrices A of some observations, as their blocks R."""

    R: np.ndarray
    sizes: Sizes

    def __call__(self, piece: str, **arrays: np.ndarray) -> np.ndarray:
        """Evaluate one of the derivation's ``Pieces``."""
        return _compiled(piece)({"A": self.R} | arrays, self.sizes)

    @property
    def flat(self) -> np.ndarray:
        return self.R.reshape(len(self.R), -1)

    def mixed(self, coefficients: np.ndarray) -> np.ndarray:
        """The blocks of linear combinations of the observations."""
        return (coefficients @ self.flat).reshape(-1, *self.R.shape[1:])

    def response(self, counts: tuple[int, ...], G: np.ndarray) -> np.ndarray:
        """The rows whose products with ``flat`` give the kernel."""
        total = np.zeros_like(self.R)
        for rows, (count, own) in itertools.product(self._chunks, zip(counts, G, strict=True)):
            total[rows] += count * self("response", A=self.R[rows], G=own)
        return total.reshape(len(total), -1)

    def feedback(self, W: np.ndarray, G: np.ndarray) -> np.ndarray:
        """The part of each kind's ``Sigma`` that comes through the kernel."""
        total, mixed = np.zeros_like(G), self.mixed(W)
        for rows, kind in itertools.product(self._chunks, range(len(G))):
            total[kind] += self("feedback", A=self.R[rows], Z=mixed[rows], G=G[kind])
        return total

    @property
    def _chunks(self) -> list[slice]:
        """Few enough observations for a contraction's temporaries to stay in the cache."""
        return list(blocks(len(self.R), self.R[0].size, CACHED))


class Fields(NamedTuple):
    """The discrepancy ``u``, each kind of channel's ``Sigma``, and the source ``h`` of the mean."""

    u: np.ndarray
    Sigma: np.ndarray
    h: np.ndarray


class ChannelMoments(NamedTuple):
    """Each kind's ``G``, the mean, ``sum_c <theta_c theta_c'>`` and the output, at some fields.

    ``barrier`` has the terms of the convex function of u whose gradient is that output.
    """

    fields: Fields
    G: np.ndarray
    m: np.ndarray
    total: np.ndarray
    f: np.ndarray
    barrier: list[float]
    log_det: float


class Solution(NamedTuple):
    """Moments, and what they make: the next ``Sigma`` and ``h``, and the inner Hessian's factor."""

    moments: ChannelMoments
    Sigma: np.ndarray
    h: np.ndarray
    free_energy: float
    rounding: float
    D: np.ndarray
    factor: Factor
    steps: int = 0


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

    def solve(self, fields: Fields, near: Solution | None = None) -> Solution:
        """Iterate the equations with Anderson mixing. A solution nearby speeds up the start.

        Mixing is quickest when left alone, but is drawn to saddles too. So once it has had its
        chance, the iteration goes on from the best point so far, and only downhill.
        """
        tried: list[np.ndarray] = []
        changes: list[np.ndarray] = []
        energies: list[float] = []
        best = now = self._feedback(self._fit(fields, near))
        for step in range(1, _MOST_STEPS):
            if step == _PATIENCE:
                now, tried, changes = best, [], []
            free, energies = step < _PATIENCE, [*energies, best.free_energy]
            flat = step > 2 * _PATIENCE and energies[-_PATIENCE] - energies[-1] < _FLAT
            moments, Sigma, h = now[:3]
            fields = moments.fields
            change = np.append(Sigma - fields.Sigma, h - fields.h)

            # Measure a change by its effect: in units of each channel's own spread.
            roots = np.array([symmetric_root(G) for G in moments.G])
            force = h - fields.h - (Sigma[0] - fields.Sigma[0]) @ moments.m
            effect = np.append(roots @ (Sigma - fields.Sigma) @ roots, roots[0] @ force)
            if flat or np.linalg.norm(effect) < _TOLERANCE:
                return now._replace(steps=step)

            if changes and np.linalg.norm(effect) > 2 * np.linalg.norm(changes[-1]):
                tried, changes = [], []
            plain = np.append(fields.Sigma, fields.h) + 0.7 * change
            tried, changes = [*tried[-_MEMORY:], plain], [*changes[-_MEMORY:], effect]
            mix = np.linalg.lstsq(np.diff(changes, axis=0).T, effect, rcond=1e-8)[0]
            leap = -mix @ np.diff(tried, axis=0)
            # Where the free energy curves down, mixing leaps the wrong way.
            leaps = [] if not leap.any() else [1] if free else [1, -1, 0.25]
            shorter = (plain - (0.7 - length) * change for length in _LENGTHS)
            candidates = itertools.chain((plain + size * leap for size in leaps), shorter)
            ceiling = np.inf if free else now.free_energy + now.rounding
            now = self._first_below(ceiling, candidates, now)
            best = min(best, now, key=lambda solution: solution.free_energy)
        raise ConvergenceError(f"The covariances did not settle. {_ADVICE}")

    def _first_below(
        self, ceiling: float, tangents: Iterable[np.ndarray], now: Solution
    ) -> Solution:
        u, size = now.moments.fields.u, len(now.h)
        for new in tangents:
            fields = Fields(u, new[:-size].reshape(now.Sigma.shape), new[-size:])
            with contextlib.suppress(ConvergenceError):
                if self.moments(fields._replace(u=0.9 * u)):
                    found = self._feedback(self._fit(fields, now))
                    if found.free_energy <= ceiling:
                        return found
        raise ConvergenceError(f"No step lowers the free energy. {_ADVICE}")

    def start(self, symmetric: Solution) -> Fields:
        """A first guess: the symmetric solution, with the first channel stiffened by its mean."""
        u, Sigma, _ = symmetric.moments.fields
        Sigma = np.repeat(Sigma, len(self.counts), axis=0)
        h = Sigma[0] @ self.pinned
        Sigma[0] += self.A("stiffness", J=self.A("J", m=self.pinned), D=symmetric.D)
        return Fields(u, Sigma, Sigma[0] @ self.pinned - h)

    def moments(self, fields: Fields) -> ChannelMoments | None:
        """None where a covariance would not be positive."""
        u, Sigma, h = fields
        V = self.A("source", u=u)
        precision = np.array([self.A("precision", V=V, Sigma=own) for own in Sigma])
        try:
            factors = np.linalg.cholesky(self.basis.T @ precision @ self.basis)
        except np.linalg.LinAlgError:
            return None
        halves = np.linalg.solve(factors, self.basis.T)
        G = halves.mT @ halves
        m = self.pinned + G[0] @ (h - precision[0] @ self.pinned)
        log_det = -2 * np.log(np.diagonal(factors, axis1=1, axis2=2)).sum(1) @ self.counts
        total = np.outer(m, m) + (G.T @ self.counts).T
        barrier = [log_det / 2, -m @ precision[0] @ m / 2, h @ m]
        return ChannelMoments(fields, G, m, total, self.A("mean", M=total), barrier, log_det)

    def _fit(self, fields: Fields, near: Solution | None) -> ChannelMoments:
        """Solve for u at fixed Sigma and h."""
        for shrink in [0, *np.geomspace(1e-3, 1, 11)]:
            if start := self.moments(fields._replace(u=(1 - shrink) * fields.u)):
                return newton(_Misfit(self, start, near), start).point
        raise ConvergenceError(f"A covariance turned negative. {_ADVICE}")

    def factors(
        self, moments: ChannelMoments, t: float = 1
    ) -> tuple[np.ndarray, np.ndarray, Factor]:
        """``t I + K``, J, and the factor of the inner Hessian ``t I + K + J G J'``."""
        kernel = self.A.flat @ self.A.response(self.counts, moments.G).T + t * np.eye(len(self.y))
        J = self.A("J", m=moments.m)
        return kernel, J, Factor(kernel + J @ moments.G[0] @ J.T, failure=INDEFINITE)

    def _feedback(self, moments: ChannelMoments) -> Solution:
        G, m, u = moments.G, moments.m, moments.fields.u
        kernel, J, hessian = self.factors(moments)
        factor = Factor(kernel, failure=INDEFINITE)
        D = factor.solve(np.eye(len(u)))
        stiffness = self.A("stiffness", J=J, D=D)
        # Far from the solution W can have negative directions; keep it a covariance.
        root = symmetric_root(G[0])
        explained, directions = np.linalg.eigh(root @ stiffness @ root)
        capped = root @ directions / np.sqrt(np.maximum(explained, 1))
        Sigma = self.A.feedback(self.A("W", D=D, J=J, G=capped @ capped.T), G)
        Sigma[0] += stiffness
        h = Sigma[0] @ m - self.A("force", Y=self.A("Y", D=D, J=J, G=G[0]))
        # The misfit is written with u, so that an error in u enters only at the second order.
        energy = (np.trace(moments.total) - moments.log_det) / 2 + u @ (self.y - moments.f - u / 2)
        loop = (factor.log_det + np.vdot(stiffness, G[0])) / 2
        rounding = 1e-7 + 1e-13 * (np.trace(moments.total) + abs(u) @ abs(self.y))
        return Solution(moments, Sigma, h, float(energy + loop), rounding, D, hessian)


class _Misfit(NewtonProblem):
    """``u = y - f``, along the central path of an interior-point method.

    The channels' log determinants are the barrier, tilted so that their minimum is the start. The
    misfit and the rest of the tilt come in with the strength t.
    """

    has_strength, patience, tolerance, advice = True, 50, 1e-5, _ADVICE

    def __init__(self, channels: Channels, start: ChannelMoments, near: Solution | None) -> None:
        self._channels, self._tilt = channels, start.f
        self._factor = near.factor if near else channels.factors(start)[2]
        self._scale = min(1, linalg.norm(channels.y)) or 1

    def _force(self, point: ChannelMoments, t: float) -> np.ndarray:
        return t * (self._channels.y - point.fields.u) + (1 - t) * self._tilt - point.f

    def residual(self, point: ChannelMoments, t: float) -> tuple[np.ndarray, float]:
        residual = self._force(point, t)
        size = residual / self._scale
        return residual, np.sqrt(abs(size @ self._factor.solve(size)))

    def step(
        self, point: ChannelMoments, t: float, residual: np.ndarray, rtol: float
    ) -> np.ndarray:
        channels, A = self._channels, self._channels.A
        if len(residual) * A.R.size > _CG_FROM_FLOPS:
            J = A("J", m=point.m)

            def product(v: np.ndarray) -> np.ndarray:
                response = Forms(A.mixed(v), A.sizes).response(channels.counts, point.G)
                return t * v + A.flat @ response[0] + J @ (point.G[0] @ (v @ J))

            H, M = (
                LinearOperator(2 * residual.shape, times, dtype=float)
                for times in (product, self._factor.solve)
            )
            step, unfinished = cg(H, residual, rtol=min(rtol, 1e-2), maxiter=_CG_ITERATIONS, M=M)
            if not unfinished:
                return step
        self._factor = channels.factors(point, t)[2]
        return self._factor.solve(residual)

    def moved(
        self, point: ChannelMoments, step: np.ndarray, fraction: float
    ) -> ChannelMoments | None:
        return self._channels.moments(point.fields._replace(u=point.fields.u + fraction * step))

    def merit(self, point: ChannelMoments, t: float) -> list[float]:
        u, y = point.fields.u, self._channels.y
        return [*point.barrier, t * u @ u / 2, -t * y @ u, (t - 1) * self._tilt @ u]

    def incline(self, point: ChannelMoments, t: float, step: np.ndarray) -> float:
        return -self._force(point, t) @ step
