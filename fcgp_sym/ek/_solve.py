"""The physical roots of the equivalent-kernel equations."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import sympy as sp

from .._base.checks import positive
from .._base.errors import ApproximationWarning, ConvergenceError
from .._codegen.scalar import lambdify
from .._networks.network import Network, require_network
from .._numerics.roots import bracketed_root, real_roots, to_digits
from ..derive._core.common import n as n_points
from ..derive._cumulants.series import z
from ..derive._large_data import average as symbols
from ..derive._large_data.average import alpha, beta, in_data, lam, x
from ..derive._large_data.equations import ek_equations
from ..derive._large_data.linear import LinearEK
from ..derive._large_data.quadratic import QuadraticEK
from ..derive._shift.weights import weight_covariance
from ._factors import factors, require_underfit

_DATA = (n_points, symbols.noise, symbols.teacher_norm)
_MODES_PER_POINT = 0.25


@dataclass(frozen=True)
class LinearSolution:
    """The discrepancy is ``alpha_train`` or ``alpha_test`` times the target.

    ``Q`` is the hidden weights' variance along the teacher's filter. For a teacher with several
    channels, these three are arrays with one entry a channel.
    """

    alpha_train: Any
    alpha_test: Any
    Q: Any
    q_train: Any
    q_test: Any


@dataclass(frozen=True)
class QuadraticSolution:
    """The discrepancy is ``alpha g + beta var_w |x|^2``, on training and test points alike."""

    alpha: Any
    beta: Any


def solve(
    net: Network,
    *,
    n: Any,
    noise: Any = 1,
    teacher_norm: Any = 1,
    q: Any = "exact",
    dps: int | None = None,
) -> Any:
    """Solve ``derive.ek_equations`` on the physical branch, for n Gaussian inputs.

    - ``teacher_norm``: for a linear CNN, the root mean square of the target; a sequence gives a
      teacher with several channels, by its singular values. For a sum of squares, the teacher's
      squared norm over that of all the student's units under the prior.
    - ``q``: the correction for finite n. "exact" takes it from Marchenko-Pastur, and "series" takes
      q_train from Naveh & Ringel's E.9. A number or a pair ``(q_train, q_test)`` is used as given;
      1 is the plain equivalent kernel. A sum of squares has no such correction.
    - ``dps``: return mpmath numbers right to this many digits, in place of floats.
    """
    require_network(net).require_numbers()
    data = (positive("n", n), positive("noise", noise))
    norms, several = teacher_norms(teacher_norm)
    ek = ek_equations(net, teacher_channels=len(norms))
    if isinstance(ek, QuadraticEK):
        if not (np.ndim(q) == 0 and q in ("exact", 1)):
            raise ValueError(f"The equations of this net have no factor q; leave q={q!r} out.")
        _warn_of_few_points(ek, *data)
        return QuadraticSolution(*to_digits(lambda: _quadratic(ek)(*data, *norms), dps))

    corrections = lambdify(_DATA[:2], factors(ek, q), "mpmath")

    def channel(norm: sp.Expr) -> list[Any]:
        return to_digits(lambda: _linear(net)((*data, norm), *corrections(*data)), dps)

    train, test, Q = np.array([*map(channel, norms)]).T if several else channel(*norms)
    return LinearSolution(train, test, Q, *to_digits(lambda: corrections(*data), dps))


def _warn_of_few_points(ek: QuadraticEK, n: sp.Expr, noise: sp.Expr) -> None:
    """Sums are averages only if the points far outnumber the modes that they fit."""
    learned = ek.eigenvalues[1] / (ek.eigenvalues[1] + noise / n)
    if (modes := float(ek.features * learned**2)) > _MODES_PER_POINT * n:
        warnings.warn(
            f"The kernel fits about {modes:.0f} modes with n={n} points, too few for the "
            "large-data limit, so the test error is larger. Raise n or noise, or use fc.solve.",
            ApproximationWarning,
            stacklevel=3,
        )


def teacher_norms(teacher_norm: Any) -> tuple[list[sp.Expr], bool]:
    """The norm of each of the teacher's channels, and whether they came as a sequence."""
    several = np.ndim(teacher_norm) > 0
    norms = [
        positive("teacher_norm", norm) for norm in (teacher_norm if several else [teacher_norm])
    ]
    if not norms:
        raise ValueError("teacher_norm is empty; give one norm for each of the teacher's channels.")
    return norms, several


@lru_cache(maxsize=256)
def _linear(net: Network) -> Callable[..., Sequence[Any]]:
    """The right side falls as alpha rises, so there is one root below the pole x = 1."""
    ek, covariance = ek_equations(net), weight_covariance(net)
    assert isinstance(ek, LinearEK)

    def compiled(expr: sp.Expr) -> Callable[..., Any]:
        expr = in_data(expr.subs(x, ek.load).subs(lam, ek.eigenvalue))
        return lambdify((alpha, symbols.q, *_DATA), expr, "mpmath")

    rhs, Q = compiled(ek.rhs), compiled(covariance.prior * covariance.gain.subs(z, x))
    cleared = compiled(sp.cancel((1 - x) * (alpha - ek.rhs)))
    pole = compiled(1 / sp.sqrt(ek.load.subs(alpha, 1)))

    def root(data: Sequence[Any], q_train: Any, q_test: Any) -> Sequence[Any]:
        for q in (q_train, q_test):
            require_underfit(rhs(0, q, *data))
        train = bracketed_root(lambda a: cleared(a, q_train, *data), 0, min(1, pole(0, 0, *data)))
        return train, rhs(train, q_test, *data), Q(train, q_train, *data)

    return root


@lru_cache(maxsize=256)
def _quadratic(ek: QuadraticEK) -> Callable[..., Sequence[Any]]:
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
