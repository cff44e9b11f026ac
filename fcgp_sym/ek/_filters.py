"""A quadrature over one channel's filter, and the modes of the input that the filters reach.

The nodes are even in ``log r`` and in ``artanh t``. There every density is smooth and falls off at
both ends, so the trapezoid rule converges exponentially, and a peak far in the tail is as well
resolved as the bulk. A Gaussian rule would not see it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import islice, pairwise
from typing import Any

import numpy as np
import scipy.special
import sympy as sp

from .._codegen import printers
from .._codegen.scalar import lambdify
from .._codegen.singular import require_moment
from .._numerics.gaussian import (
    REACH,
    expectation,
    hermite_coefficients,
    integrand,
    profile,
    require_integrable,
    rule,
)
from ..derive._large_data import tilt as theory

_RARE = 1e-13  # the prior's mass beyond the first nodes


@cache
def formulas() -> dict[str, Callable[..., Any]]:
    law, t = theory.tilt(), theory
    by_field = {k: getattr(law, k) for k in ("exponent", "mean", "along", "across")}
    # These run at each of Newton's steps, so they are bare: each returns a list of one.
    bare = {
        k: printers.compiled([t.J, t.N, t.C, t.var_a], [f], "numpy") for k, f in by_field.items()
    }
    return bare | {
        "changes": lambdify([t.J, t.dJ, t.h_along, t.h_across, t.N, t.C, t.var_a], law.changes),
        "log_prior": lambdify([t.r, t.sine, t.S, t.var_w], t.LOG_PRIOR),
        "angular": lambdify([t.j, t.p, t.t, t.sine], law.angular),
        "share": lambdify([t.p, t.l, t.S], t.SHARE),
        "count": lambdify([t.l, t.S], t.COUNT),
    }


def hermite_table(f: sp.Expr, radii: np.ndarray, degree: int) -> tuple[np.ndarray, np.ndarray]:
    """For each r: the Hermite coefficients of ``f(r z)`` up to a degree, and its mean square."""
    require_integrable(f, 2)
    cuts = profile(f, REACH * radii.max()).cuts
    x, weights = rule(cuts / radii[:, None], step=8 / math.sqrt(max(degree, 16)))
    values = integrand(f)(radii[:, None] * x)
    table = np.transpose([*islice(hermite_coefficients(x, weights * values), degree + 1)])
    square = np.sum(weights * values**2, axis=1)
    table[abs(table) < 1e-13 * np.sqrt(square)[:, None]] = 0
    return table, square


def link_table(link: sp.Expr, degree: int) -> tuple[np.ndarray, float]:
    """A teacher's Hermite coefficients, and its mean square."""
    require_moment(link, 2, f"teacher must be finite, and {link}")
    try:
        with np.errstate(all="ignore"):
            square = expectation(link**2)
        return hermite_table(link, np.ones(1), degree)[0][0], square
    except ValueError:
        raise ValueError(
            f"teacher must be finite and real, with a finite mean square, and {link} is not."
        ) from None


@dataclass(frozen=True)
class Mesh:
    """Where the nodes lie and how closely, and the highest degrees of the modes.

    r is in units of ``sqrt(var_w)``. ``across`` bounds the degree p, and ``degree`` bounds j + p.
    """

    lowest: float
    highest: float
    thinnest: float  # the least norm across the teacher's filter
    r_step: float
    t_step: float
    degree: int = 32
    across: int = 8

    @classmethod
    def of_prior(cls, S: int) -> "Mesh":
        def quantile(size: int, inverse: Callable[[float, float], float]) -> float:
            return math.sqrt(2 * inverse(max(size, 1) / 2, _RARE) / S)

        lowest, thinnest = (quantile(size, scipy.special.gammaincinv) for size in (S, S - 1))
        highest = max(3, quantile(S + 4, scipy.special.gammainccinv))
        steps = 0.8 / math.sqrt(2 * S + 16), 0.8 / math.sqrt(S + 32)
        return cls(0.9 * lowest, highest, 0.9 * thinnest, *steps)

    def axes(self, S: int) -> tuple[np.ndarray, np.ndarray]:
        """``log r`` and ``artanh t``. One dimension has the two directions alone."""
        log_r = np.arange(math.log(self.lowest), math.log(self.highest), self.r_step)
        half = math.ceil(math.asinh(self.highest / self.thinnest) / self.t_step)
        return log_r, self.t_step * np.arange(-half, half + 1) if S > 1 else np.array([-40.0, 40])


class Filters:
    """The nodes of a mesh, with the prior's log weights and the features of the symmetric modes.

    A symmetric mode is a Hermite function of degree j along the teacher's filter, times a Laguerre
    function of degree p/2 in the squared norm across it. ``present`` marks them in a table whose
    rows are the ``degrees`` j + p that the activation has, and whose columns are p/2.
    """

    def __init__(self, f: sp.Expr, N: int, S: int, var_w: float, mesh: Mesh) -> None:
        self.log_r, self.angle = mesh.axes(S)
        self.r, self.t = math.sqrt(var_w) * np.exp(self.log_r), np.tanh(self.angle)
        self.sine, self.overlap = 1 / np.cosh(self.angle), math.sqrt(S) * np.outer(self.r, self.t)
        self.log_prior = formulas()["log_prior"](self.r[:, None], self.sine, S, var_w)
        self.log_prior += self.log_r[:, None] + 2 * np.log(self.sine)
        self.log_norm = scipy.special.logsumexp(self.log_prior)

        table, self.square = hermite_table(f, self.r, mesh.degree)
        # A constant is the same function in every window, so it has only the one combination.
        self.constant = table[:, 0] ** 2
        table[:, 0] *= math.sqrt(N)
        self.degrees = np.flatnonzero(table.any(axis=0))
        self.radial = table[:, self.degrees]
        m, p = np.meshgrid(self.degrees, np.arange(mesh.across * (S > 1) + 1), indexing="ij")
        self.angular = formulas()["angular"](
            np.maximum(m - p, 0)[..., None], p[..., None], self.t, self.sine
        )
        self.angular[(p > m)[..., None] | (abs(self.angular) < 1e-40)] = 0  # denormals are slow
        self.present = (p <= m)[:, ::2]
        self.j, self.p = ((array[:, ::2])[self.present] for array in (m - p, p))
        self.shares = np.sqrt(formulas()["share"](p[0, ::2], 0, S))
        self._symmetric = self.angular[:, ::2] * self.shares[:, None]

    def field(self, u: np.ndarray) -> np.ndarray:
        """J at each node, for a source with these coefficients."""
        table = np.zeros(self.present.shape)
        table[self.present] = u
        return self.radial @ (table[:, None] @ self._symmetric)[:, 0]

    def means(self, weights: np.ndarray) -> np.ndarray:
        """The weighted sum of each symmetric mode's feature."""
        return (self._symmetric @ (self.radial.T @ weights)[..., None])[..., 0][self.present]

    def squares(self, weights: np.ndarray) -> np.ndarray:
        """The diagonal of ``products``, as a table over the degrees j + p and p."""
        return np.einsum("mpt,mpt,mt->mp", self.angular, self.angular, self.radial.T**2 @ weights)

    def products(self, weights: np.ndarray, rows: np.ndarray, p: np.ndarray) -> np.ndarray:
        """The weighted sums of products of some features, without their shares.

        ``rows`` must not fall. Only the lower triangle is filled.
        """
        totals = weights.sum(axis=0)
        used = np.flatnonzero(totals > 1e-13 * totals.max())
        degrees, place = np.unique(rows, return_inverse=True)
        radial = self.radial[:, degrees]
        by_angle = (weights.T[used, None] * radial.T) @ radial
        angular, products = self.angular[rows, p][:, used], np.zeros((len(rows), len(rows)))
        for first, end in pairwise(np.searchsorted(place, np.arange(len(degrees) + 1))):
            others = by_angle[:, place[first], place[:end]] * angular[:end].T
            products[first:end, :end] = angular[first:end] @ others
        return products

    def quadratic_form(self, matrix: np.ndarray, rows: np.ndarray, p: np.ndarray) -> np.ndarray:
        """At each node, ``phi' matrix phi`` for some features phi, without their shares."""
        degrees, starts = np.unique(rows, return_index=True)
        angular, radial = self.angular[rows, p], self.radial[:, degrees]
        form = np.zeros(self.overlap.shape)
        for k, (first, end) in enumerate(pairwise([*starts, len(rows)])):
            pairs = matrix[:, first:end] @ angular[first:end] * angular
            form += radial[:, [k]] * (radial @ np.add.reduceat(pairs, starts))
        return form


filters = lru_cache(maxsize=16)(Filters)
