"""A linear network of any depth, on inputs with a covariance: what ``solve`` returns."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from .._base.progress import progress
from ..derive._large_data.windows import Windows
from ._filters import link_table
from ._fluctuating import of_test_error
from ._scaled import ScaledKernel, State
from ._spectrum import checked_spectrum, few_points, per_mode
from ._teacher import Curve


@dataclass(frozen=True, eq=False)
class CovarianceSolution(Curve):
    """A ``Curve`` for a linear network that is deep, or whose inputs have a covariance.

    The data multiply the kernel by ``scale`` in the teacher's combination of a CNN's windows, and
    by ``scale_across`` in the others. ``learned`` has one more axis, for the eigenvectors of the
    covariance: the share of the target along each that the mean output has.
    """

    scale: np.ndarray
    learned: np.ndarray
    scale_across: np.ndarray


def _problem(
    shape: Windows,
    noise: float,
    finite_n: bool,
    link: sp.Expr,
    spectrum: ArrayLike | None,
    alignment: ArrayLike | None,
) -> ScaledKernel:
    N, S = int(shape.N), int(shape.S)
    variances = np.ones(S) if spectrum is None else checked_spectrum("spectrum", spectrum)
    if len(variances) != S:
        raise ValueError(
            f"spectrum must have one eigenvalue for each of a window's {S} entries, not "
            f"{len(variances)}."
        )
    direction = np.ones(S) if alignment is None else per_mode("alignment", alignment, S)
    if not (direction * variances).any():
        raise ValueError("alignment is zero wherever spectrum is not, so there is no target.")
    direction = direction / abs(direction).max()
    g = direction * np.sqrt(variances)
    (constant, slope), square = link_table(link, 1)
    if not slope:
        raise ValueError("teacher has no linear part, so a linear net learns none of it.")
    outside = square - slope**2 + (N - 1) * constant**2
    return ScaledKernel(
        N,
        np.array(shape.widths, float),
        float(shape.var_a * shape.var_w) / (N * S) * variances,
        slope * g / np.linalg.norm(g),
        direction / np.linalg.norm(direction),
        outside * (outside > 1e-12 * square),
        noise,
        finite_n,
    )


def _estimate(problem: ScaledKernel, found: State, n: float) -> float:
    """The test error's relative error, from the white two-layer problem that is most like this.

    That one learns as many modes, as far, and its target pulls as hard on the kernel's scale.
    """
    if not problem.finite_n:
        exact = (finite := replace(problem, finite_n=True)).solve(n)
        return abs(found.mse / exact.mse - 1) + _estimate(finite, exact, n)
    if not found.s:  # least squares, which no prior changes
        return float(few_points(found.modes, n)[1]) if found.mse else 0
    shares, rest = found.learned, found.s / (found.scales[0] * problem.lam + found.s)
    S, missed = round(shares.sum() ** 2 / (shares @ shares)), shares @ rest / shares.sum()
    lam = found.s * (shares @ shares) / (shares @ rest) / found.scales[0]
    norm = math.sqrt(problem.g**2 @ (shares * rest) * shares.sum() / (missed * shares @ shares))
    beside = max(problem.g**2 @ rest**2 - (norm * missed) ** 2, 0) + problem.outside
    C, first = 1 / np.sum(1 / problem.widths), np.eye(1, S)[0]
    white = ScaledKernel(
        problem.N, np.array([C]), np.full(S, lam), norm * first, first, beside, problem.noise, True
    )
    sizes = {"N": problem.N, "S": S, "C": C, "n": n, "noise": problem.noise, "var_w": 1}
    alike = white.solve(n)
    sizes |= {"var_a": lam * problem.N * S}
    return of_test_error(sizes, norm, beside, alike.mse, alike.gain, found.modes)


def solve_linear(
    shape: Windows,
    points: np.ndarray,
    noise: float,
    finite_n: bool,
    link: sp.Expr,
    spectrum: ArrayLike | None,
    alignment: ArrayLike | None,
) -> CovarianceSolution:
    problem, rows, learned = _problem(shape, noise, finite_n, link, spectrum, alignment), [], []
    for n in progress(points.ravel(), desc="learning curve", unit="point"):
        with np.errstate(all="ignore"):
            found, wide = problem.solve(n), problem.at(np.ones(2), n)
            error = _estimate(problem, found, n)
        output = np.sum((found.learned * problem.g) ** 2)
        mean = error * math.sqrt(found.mse / max(output, found.mse)) / 2
        numbers = found.mse, wide.mse, found.alpha_train, found.alpha_test
        rows.append(
            [*numbers, float(shape.var_w) * found.gain, found.s, *found.scales, mean, error]
        )
        learned.append(found.learned)
    if not np.isfinite(rows).all():
        raise ValueError("The curve overflows; rescale spectrum, teacher_norm and noise.")
    *columns, scale, across, mean, error = (c.reshape(points.shape)[()] for c in np.transpose(rows))
    info = {"hidden": shape.hidden, "error": {"mean": mean, "mse": error}}
    shares = np.reshape(learned, (*points.shape, -1))
    fields: list[Any] = [points[()], *columns, info, scale, shares, across]
    return CovarianceSolution(*fields)
