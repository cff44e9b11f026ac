"""An expression at some values: the first moments of its spectrum, and its Stieltjes transform."""

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import sympy as sp

from .._algebra.pencil import linearize
from .._base.checks import exact
from .._base.precision import mp, to_mpf, working
from ._charts import in_a_chart, solved
from ._evaluation import CompiledPencil, Solution
from ._low_rank import has_low_rank, without_low_rank
from ._path import DIGITS, Stieltjes
from ._physical import NumericPencil

_FAR = 30  # widths from zero, past which a spectrum is moved there
_MP_COST = 1000  # of the largest pencil that mpmath helps with


def not_real() -> ValueError:
    return ValueError(
        "expr has no real spectrum at these values. It must be symmetric or Hermitian, or the "
        "product of such a matrix and a positive one; for its singular values, use "
        "expr.adjoint() * expr. For a complex matrix, .T is not the adjoint."
    )


def _turned(expr: sp.MatrixExpr) -> sp.MatrixExpr:
    """The cyclic order of a product that has the fewest random blocks; all have one spectrum.

    In ``B (A + B)^-1`` both B act on one vector. In the other order they do not, and cancel.
    """
    if not isinstance(expr, sp.MatMul):
        return expr
    scalar, factors = expr.as_coeff_matrices()
    starts = [k for k, factor in enumerate(factors) if k and factor.rows == expr.rows]
    orders = [expr, *(sp.MatMul(scalar, *factors[k:], *factors[:k]) for k in starts)]
    return min(orders, key=lambda order: len(linearize(order).random))


class Law:
    """``solution`` is that of the bulk, without parts up to ``max_rank``; ``full`` has them too.

    Positions are counted from ``shift``, so that a spectrum far from zero keeps its digits.
    """

    def __init__(self, expr: sp.MatrixExpr, values: Any, max_rank: int | None = 0) -> None:
        linearize(expr)  # shape errors then name the user's own expression
        self.values, self.max_rank, self.spiked = values, max_rank, False
        # The first blocks of this pencil are the inverse, so z enters as -z on their diagonal.
        inverse = CompiledPencil(linearize(sp.MatPow(_turned(expr), -1)))
        self.full = inverse.at(values)
        self.size = self.full.number(expr.rows)
        if has_low_rank(self.full, self.size, max_rank):
            inverse = CompiledPencil(linearize(sp.MatPow(expr, -1), commuting=False))
            self.spiked = True

        mean, rounding = self._moment(expr, np.inf)
        mean = 0.0 if abs(mean) < 10 * rounding < np.inf else mean
        centred = sp.MatAdd(expr, -exact("The mean", mean) * sp.Identity(expr.rows))
        (self.variance, _), (norm, error) = (
            self._moment(sp.MatMul(centred, other), 1e-10)
            for other in (centred, sp.Adjoint(centred))
        )
        if norm < (1e3 * rounding) ** 2:  # it may be no more than the rounding of the mean
            offset = self._moment(centred, 1e-10)[0]
            norm = norm if norm > 1.000001 * offset**2 else 0
        if norm <= 100 * error:  # one atom
            self.variance = norm = 0
        self.symmetric = abs(self.variance - norm) <= 1e-9 * norm + 10 * error
        self.width = norm**0.5 or abs(mean) or 1.0
        self.shift = mean if abs(mean) > _FAR * self.width else 0.0
        self.mean = mean - self.shift
        in_a_chart(inverse, self._start)

    def _bulk(self, solution: Solution) -> Solution:
        return without_low_rank(solution, self.size, self.max_rank) if self.spiked else solution

    def _moment(self, expr: sp.MatrixExpr, accuracy: float) -> tuple[float, float]:
        """The real part of a trace, and its error."""
        problem = CompiledPencil(linearize(expr, commuting=not self.spiked))
        solution = solved(problem, lambda problem: self._bulk(problem.at(self.values)))
        value, error = solution.estimate(accuracy)
        return value.real, error

    def _start(self, inverse: CompiledPencil, patient: bool) -> None:
        """Set ``stieltjes``, and the solution ``above`` the spectrum where every path starts."""
        if inverse is not self.full.problem:
            self.full = inverse.at(self.values)
        self.solution = self._bulk(self.full)
        self.stieltjes = self.in_floats(self.solution)
        if self.solution.fits_mpmath and self.solution.cost <= _MP_COST:
            self.stieltjes.sharper = cache(self.precise)
        self.above = self.stieltjes.start(self.mean + 8j * self.width, patient)

    def _shifted(self, pencil: NumericPencil, number: Any) -> Stieltjes:
        (output,) = self.solution.problem.pencil.outputs
        shares = {
            i: number(c.xreplace(self.full.values)) for (i, _), c in output.coefficients.items()
        }
        corner = Stieltjes(pencil, shares).corner
        shift = mp.mpf(self.shift) if number is to_mpf else self.shift
        return Stieltjes(replace(pencil, Z=pencil.Z - corner * shift), shares)

    def precise(self) -> Stieltjes:
        """At the working precision."""
        return self._shifted(self.solution.numeric(*self.solution.precise()), to_mpf)

    def in_floats(self, solution: Solution) -> Stieltjes:
        rounded = self._shifted(solution.pencil, float)
        if not (self.shift and solution.fits_mpmath):
            return rounded
        with working(DIGITS):
            Z = self._shifted(solution.numeric(*solution.precise()), to_mpf).pencil.Z
        Z = Z.astype(rounded.pencil.Z.dtype)
        return Stieltjes(
            replace(rounded.pencil, Z=Z), dict(zip(rounded.top, rounded.shares, strict=True))
        )
