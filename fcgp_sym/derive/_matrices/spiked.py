"""The Marchenko-Pastur law with one spike, from the fixed point of a linear pencil."""

from collections.abc import Callable
from functools import cache
from typing import Any

import sympy as sp

from ..._algebra.pencil import (
    SOURCE,
    CovarianceMatrix,
    Gaussian,
    dyson,
    eliminate,
    linearize,
    scalarize,
)
from ..._codegen.scalar import lambdify
from .._core.derivation import Derivation, Step, equation, recorded

r, z, Q, T, g = sp.symbols("r z Q T g", positive=True)


class SpikedLaw(Derivation):
    """The spectrum of an S x S sample covariance of C vectors, with ``r^2 = S / C``.

    The vectors have variance Q along one direction and 1 across it. The bulk has ``density`` in z
    between its ``edges``, and the share ``atom`` of the eigenvalues is zero. Where ``margin``
    is positive an eigenvalue stands at ``outlier``, and its eigenvector has the squared ``overlap``
    with that direction. ``expr`` is ``(outlier, overlap)``.
    """

    def __init__(self) -> None:
        C = sp.Symbol("C", positive=True)
        W = Gaussian("W", r**2 * C, C, 1 / C)
        resolvent = sp.Inverse(z * sp.Identity(W.rows) - W * W.T)
        system = scalarize(dyson(linearize(resolvent)))
        (curve,) = eliminate([*system.residuals, g - system.values[0]], list(system.unknowns), [g])

        a, b, c = sp.Poly(curve, g).all_coeffs()
        roots = map(sp.factor, sp.solve(b**2 - 4 * a * c, z))
        low, high = self.edges = tuple(sorted(roots, key=lambda edge: edge.subs(r, 1)))
        width = sp.cancel((4 * a * c - b**2) / ((z - low) * (high - z)))
        self.density = sp.sqrt(width * (z - low) * (high - z)) / (2 * sp.pi * abs(a))
        self.atom = sp.Max(0, sp.expand(sp.limit(-z * b / a, z, 0)))

        (position,) = sp.solve(curve.subs(g, (1 + T) / z), z)
        position = sp.factor(position)
        along = _along_spike(W)
        top, bottom = sp.fraction(along)
        bottom = sp.expand(bottom.subs(g, (1 + T) / z))
        (pole,) = sp.solve(bottom, T)
        residue = top.subs(g, (1 + T) / position) * position.diff(T) / bottom.diff(T)
        self.outlier, self.overlap = (sp.factor(e.subs(T, pole)) for e in (position, residue))
        self.margin = sp.expand(-position.diff(T)).subs(T, pole)

        steps = [
            Step(
                "Let W be S x C with independent N(0, 1/C) entries, and r^2 = S/C. For large sizes "
                "the normalised trace g of",
                resolvent,
                assumed=SOURCE,
            ),
            Step("follows from the fixed point of its linear pencil,", system.equations),
            Step("which leaves the Marchenko-Pastur equation:", equation(curve.collect(g), 0)),
            Step(
                "Between the zeros of its discriminant g is complex, and the density is |Im g|/pi:",
                (
                    *map(equation, ("z_min", "z_max"), self.edges),
                    equation("density", self.density),
                ),
            ),
            Step(
                "One root has a pole at z = 0. It is the physical one if its residue is positive, "
                "and that is the share of zero eigenvalues:",
                equation("atom", self.atom),
            ),
            Step(
                "Now give the columns of W the variance Q along a unit vector v. That changes the "
                "matrix by rank one and leaves the bulk as it is. The unchanged resolvent is "
                "isotropic, so the Sherman-Morrison formula gives the changed one along v:",
                equation("g_v", along),
                assumed="an isotropic resolvent",
            ),
            Step(
                "Write T = z g - 1, which vanishes at large z. The equation for g is linear in z, "
                "and the pole of g_v is at one value of T:",
                (equation(z, position), equation(T, pole)),
            ),
            Step(
                "Outside the bulk T falls as z grows, so the pole is on the physical branch where "
                "dz/dT < 0. This is the transition of Baik, Ben Arous & Peche:",
                sp.StrictGreaterThan(self.margin, 0),
            ),
            Step(
                "There the pole is an eigenvalue, and its residue is the squared overlap of the "
                "eigenvector with v:",
                (equation("outlier", self.outlier), equation("overlap", self.overlap)),
            ),
        ]
        super().__init__("Spiked Marchenko-Pastur law", sp.Tuple(self.outlier, self.overlap), steps)

    def lambdify(self, backend: str = "numpy") -> Callable[..., Any]:
        """The outlier and its overlap; below the transition, the bulk's edge and zero."""
        detached, (low, high) = sp.numer(sp.factor(self.margin)) > 0, self.edges
        outlier = sp.Piecewise((self.outlier, detached), (low, Q < 1), (high, True))
        overlap = sp.Piecewise((self.overlap, detached), (0, True))
        return lambdify(self.arguments, (outlier, overlap), backend, checked=True)


def _along_spike(W: Gaussian) -> sp.Expr:
    """The resolvent along the spike, by the rule that gives ``rmt.spectrum`` its outliers.

    A direction of no weight leaves the self-energy as it is. So its resolvent is the pencil's at
    the covariance's eigenvalue Q, with the self-energy that makes it g at the eigenvalue 1.
    """
    Sigma = CovarianceMatrix("Sigma", W.rows, W.rows, [1], [1])
    system = dyson(linearize(sp.Inverse(z * sp.Identity(W.rows) - Sigma * W * W.T)))
    entry = sp.cancel(system.matrix(lambda at: sp.Dummy()).inv()[0, 0])
    (G,) = entry.atoms(sp.Dummy)
    (bulk,) = sp.solve(entry.subs(Sigma.eigenvalue, 1) - g, G)
    return sp.factor(entry.subs({Sigma.eigenvalue: Q, G: bulk}))


@recorded("derive.spiked_spectrum")
@cache
def spiked_spectrum() -> SpikedLaw:
    """Derive the spectrum that models ``Sigma_W`` (Naveh & Ringel, IV.4 and App. G).

    Lambdifies to ``function(Q, r)``, the outlier and its overlap. Unless ``|Q - 1| > r`` no
    eigenvalue leaves the bulk, and they are its edge and zero. The result also has
    ``.density``, ``.edges`` and ``.atom``.
    """
    return SpikedLaw()
