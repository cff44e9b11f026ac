"""The physical root of the large-data equations of a sum of squares."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import sympy as sp

from .._base.checks import positive
from .._base.errors import ConvergenceError
from .._codegen.scalar import lambdify
from .._networks.network import Network
from .._numerics.roots import real_roots, to_digits
from ..derive._core.common import n as n_points
from ..derive._large_data import average as symbols
from ..derive._large_data.average import alpha, beta, in_data
from ..derive._large_data.equations import quadratic_equations
from ..derive._large_data.quadratic import QuadraticEK
from ..derive._large_data.spectrum import e as source_error
from ..derive._large_data.windows import windows
from ._spectrum import Spectrum, averages, checked_noise, few_points

_DATA = (n_points, symbols.noise, symbols.teacher_norm)


@dataclass(frozen=True)
class QuadraticSolution:
    """The discrepancy is ``alpha g + beta var_w |x|^2``, on training and test points alike.

    ``info["error"]`` estimates the relative errors of the ``"mean"`` output, and of the test error
    ``"mse"`` that this discrepancy has.
    """

    alpha: Any
    beta: Any
    info: dict[str, Any] = field(default_factory=dict, compare=False)


def solve_squares(
    net: Network, n: Any, noise: Any, norm: sp.Expr, dps: int | None
) -> QuadraticSolution:
    ek, n, noise = quadratic_equations(net), positive("n", n), checked_noise(noise, False)
    *found, e0, e1 = to_digits(lambda: _root(ek)(n, noise, norm), dps)
    errors = _errors(ek, np.array([*found, e0, e1], float), n, noise, norm)
    return QuadraticSolution(found[0], found[1], {"hidden": windows(net).hidden, "error": errors})


def _errors(
    ek: QuadraticEK, found: np.ndarray, n: sp.Expr, noise: sp.Expr, norm: sp.Expr
) -> dict[str, float]:
    """Sums of the sizes of what is left out: the posterior's variance as noise, and one loop."""
    kernel_and_gram, next_term = _finer(ek)
    eigenvalues, gram = np.split(np.array(kernel_and_gram(*found[2:], norm), float), [3])
    kernel = Spectrum(eigenvalues, np.array(list(ek.learned.values()), float))
    points, gram = float(n), gram.reshape(2, 2)

    def square(coefficients: np.ndarray) -> float:
        return max(coefficients @ gram @ coefficients, np.finfo(float).tiny)

    s = kernel.effective(points, float(noise))

    def with_one_loop() -> list[Any]:
        alpha, beta, *gaps = _root(ek)(n, points * s, norm)
        e = square(np.array([alpha, beta], float)) / points
        return [alpha, beta, *next_term(*gaps, s, e, norm)]

    slower, change = np.reshape(to_digits(with_one_loop, None), (2, 2))
    plain, output = square(found[:2]), square([1, 0] - slower)
    mean = sum(math.sqrt(square(move) / output) for move in (found[:2] - slower, change))
    finite = averages(kernel, 0, square(slower), s, points, float(noise), True)
    mse = abs(plain / finite.mse - 1) + abs(2 * change @ gram @ slower) / square(slower)
    return {"mean": mean, "mse": float(mse + few_points(finite.modes, points)[1])}


@lru_cache(maxsize=256)
def _finer(ek: QuadraticEK) -> tuple[Callable[..., Any], Callable[..., Any]]:
    norm = symbols.teacher_norm
    return (
        lambdify([*ek.gaps, norm], [*ek.learned, *ek.gram]),
        lambdify([*ek.gaps, symbols.s, source_error, norm], ek.next_term, "mpmath"),
    )


@lru_cache(maxsize=256)
def _root(ek: QuadraticEK) -> Callable[..., Sequence[Any]]:
    """Alpha, beta and the gaps. Given e_0, all but one equation are linear in the others."""
    (e0, e1), (first, second) = ek.gaps, (e.lhs - e.rhs for e in ek.in_gaps)
    known = sp.solve([second, e0 - ek.gaps[e0]], [alpha, beta])
    known[e1] = sp.factor(ek.gaps[e1].subs(known))
    polynomial = sp.Poly(sp.numer(sp.cancel(first.subs(known))), e0)
    coefficients = lambdify(_DATA, in_data(sp.Tuple(*polynomial.all_coeffs())), "mpmath")
    at = lambdify(
        (e0, *_DATA), in_data(sp.Tuple(known[alpha], known[beta], e0, known[e1])), "mpmath"
    )

    def root(*data: Any) -> Sequence[Any]:
        candidates = [at(gap, *data) for gap in real_roots(coefficients(*data)) if gap > 0]
        physical = [values for values in candidates if values[-1] > 0]
        if len(physical) != 1:
            raise ConvergenceError("No single root has both gaps positive; rescale n and noise.")
        return physical[0]

    return root
