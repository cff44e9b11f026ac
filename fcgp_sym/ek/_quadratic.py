"""The physical root of the large-data equations of a sum of squares."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import sympy as sp

from .._base.checks import positive
from .._base.errors import ApproximationWarning, ConvergenceError
from .._codegen.scalar import lambdify
from .._networks.network import Network
from .._numerics.roots import real_roots, to_digits
from ..derive._core.common import n as n_points
from ..derive._large_data import average as symbols
from ..derive._large_data.average import alpha, beta, in_data
from ..derive._large_data.equations import quadratic_equations
from ..derive._large_data.quadratic import QuadraticEK
from ..derive._large_data.windows import windows
from ._spectrum import Spectrum

_DATA = (n_points, symbols.noise, symbols.teacher_norm)
_MODES_PER_POINT = 0.25


@dataclass(frozen=True)
class QuadraticSolution:
    """The discrepancy is ``alpha g + beta var_w |x|^2``, on training and test points alike.

    ``info["error"]["mean"]`` is how far the mean output along the teacher would move if the
    posterior's variance counted as noise, as it does at finite n.
    """

    alpha: Any
    beta: Any
    info: dict[str, Any] = field(default_factory=dict, compare=False)


def solve_squares(
    net: Network, n: Any, noise: Any, norm: Any, dps: int | None
) -> QuadraticSolution:
    ek, n, noise = quadratic_equations(net), positive("n", n), positive("noise", noise)
    found = to_digits(lambda: _root(ek)(n, noise, norm), dps)
    kernel = Spectrum(np.array(ek.eigenvalues, float), np.array([1, ek.features - 1], float))
    # Sums are averages only if the points far outnumber the modes that they fit.
    if (modes := kernel.sums(float(noise / n))[1]) > _MODES_PER_POINT * n:
        warnings.warn(
            f"The kernel fits about {modes:.0f} modes with n={n} points, too few for the "
            "large-data limit, so the test error is larger. Raise n or noise, or use fc.solve.",
            ApproximationWarning,
            stacklevel=4,
        )
    effective = float(n) * kernel.effective(float(n), float(noise))
    slower = to_digits(lambda: _root(ek)(n, effective, norm), None)[0]
    error = abs(float(found[0]) - slower) / max(1 - slower, 1e-6)
    return QuadraticSolution(
        found[0], found[1], {"hidden": windows(net).hidden, "error": {"mean": error}}
    )


@lru_cache(maxsize=256)
def _root(ek: QuadraticEK) -> Callable[..., Sequence[Any]]:
    """Given e_0, two of the equations are linear in alpha and beta. That leaves a polynomial."""
    (e0, e1), (first, second) = ek.gaps, (e.lhs - e.rhs for e in ek.in_gaps)
    known = sp.solve([second, e0 - ek.gaps[e0]], [alpha, beta])
    known[e1] = sp.factor(ek.gaps[e1].subs(known))
    polynomial = sp.Poly(sp.numer(sp.cancel(first.subs(known))), e0)
    coefficients = lambdify(_DATA, in_data(sp.Tuple(*polynomial.all_coeffs())), "mpmath")
    at = lambdify((e0, *_DATA), in_data(sp.Tuple(known[e1], known[alpha], known[beta])), "mpmath")

    def root(*data: Any) -> Sequence[Any]:
        candidates = [at(gap, *data) for gap in real_roots(coefficients(*data)) if gap > 0]
        physical = [values for gap, *values in candidates if gap > 0]
        if len(physical) != 1:
            raise ConvergenceError("No single root has both gaps positive; rescale n and noise.")
        return physical[0]

    return root
