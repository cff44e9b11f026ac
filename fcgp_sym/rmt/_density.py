"""The spectral density of a symmetric expression, by Stieltjes inversion."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import sympy as sp

from .._algebra.pencil import Gaussian, dyson, linearize
from .._base.checks import real_array
from .._base.errors import ConvergenceError
from .._base.progress import progress
from ._evaluation import Problem
from ._physical import NumericPencil, contraction, physical_start
from ._trace import matrix_expression, solution_at

_HEIGHTS = 1e-10, 1e-12  # of z above the real axis, relative to |x|
_ENTRIES_AT_ONCE = 200_000


def density(expr: sp.MatrixExpr, x: Any, values: Mapping[Any, Any] | None = None) -> Any:
    """The limiting density of the eigenvalues of a symmetric expression, at the points x.

    It is ``Im tr (expr - z)^-1 / (pi size)`` as z falls to x. It is infinite at an atom, and its
    integral elsewhere is one minus the mass of the atoms.
    """
    points = real_array("x", x)
    if not matrix_expression(expr).has(Gaussian):
        raise ValueError("expr has no Gaussian matrix, so its spectrum is discrete: no density.")
    linearize(expr)  # shape errors then name the user's own expression
    square, norm = (
        solution_at(_problem(sp.MatMul(expr, other)), values).trace(None)
        for other in (expr, sp.Transpose(expr))
    )
    if isinstance(norm, complex) or abs(square - norm) > 1e-11 * norm:
        raise ValueError(
            "expr must be real and symmetric to have a density; for its singular values, use "
            "expr.T * expr."
        )
    # The first block of this pencil is the inverse, so z enters as -z in the top left corner.
    pencil = solution_at(_problem(sp.MatPow(expr, -1)), values).pencil
    batches = 1 + points.size * pencil.Z.size // _ENTRIES_AT_ONCE
    parts = np.array_split(points.ravel(), min(batches, max(points.size, 1)))
    results = [_invert(pencil, part, norm**0.5 or 1.0) for part in progress(parts) if part.size]
    return np.reshape(np.concatenate([[], *results]), points.shape)[()]


def _problem(expr: sp.MatrixExpr) -> Problem:
    pencil = linearize(expr)
    return Problem(pencil, dyson(pencil))


def _invert(pencil: NumericPencil, x: np.ndarray, scale: float) -> np.ndarray:
    """Follow the physical root from high above the spectrum down to each x."""
    corner = np.zeros(pencil.Z.shape)
    corner[:, 0, 0] = 1
    top = 8 * max(scale, abs(x).max())
    high = replace(pencil, Z=pencil.Z - 1j * top * corner)
    point, unit = high.fixed_point(), np.where(x == 0, scale, abs(x))
    u = np.tile(point.unknowns(physical_start(high)), (len(x), 1))
    y, ratio, densities = np.full(len(x), top), 0.5, []
    for height in _HEIGHTS:
        while (y > height * unit).any():
            lower = np.maximum(ratio * y, height * unit)
            point.Z = pencil.Z - np.multiply.outer(x + 1j * lower, corner)
            new = point.newton(u, 8)
            if new is not None:
                g = point.resolvent(new)
                stieltjes = point.mean(g)[:, 0, 0]
                if (stieltjes.imag > -1e-9 * abs(stieltjes)).all():
                    u, y, ratio = new, lower, max(ratio**1.3, 0.01)
                    continue
            ratio **= 0.5
            if ratio > 0.99:
                raise _lost()
        densities.append(stieltjes.imag / np.pi)
    if (contraction(high.doubled(), g) > 1 + 1e-4).any():
        raise _lost()
    # Off the support the density falls with the height, and at an atom or a hard edge it grows.
    before, after = densities
    return np.select([after <= abs(before) / 2, after > 2 * abs(before)], [0, np.inf], after)


def _lost() -> ConvergenceError:
    return ConvergenceError(
        "The physical root was lost on the way to the real axis; move x slightly, away from an "
        "edge or an atom of the spectrum."
    )
