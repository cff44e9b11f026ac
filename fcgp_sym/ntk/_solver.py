"""The physical root and the errors at it, from the lambdified derivation.

The unknowns are the positive odds p and q. The equation for phi is quadratic in q, with one
positive root; r = psi/phi then rises with p, so a bracket finds it. The formulas have no
subtraction, and the only loss of digits is in the root itself, near a peak of the test error. That
loss is measured.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from scipy.optimize.elementwise import find_root

from .._base.precision import mp
from .._codegen.scalar import lambdify
from .._numerics.roots import bracketed_root
from ..derive._ntk import errors as theory
from ..derive._ntk import kernel as kernel

_RANGE = 1e50  # floats serve parameters within this factor of 1
_LOG_ODDS = 160.0
_TRUSTED_GAIN = 1e4


class Parameters(NamedTuple):
    """The parameters, as arrays of floats or as mpmath numbers."""

    phi: Any
    psi: Any
    gamma: Any
    lam: Any
    delta: Any
    zeta: Any
    s: Any
    zeta_T: Any
    delta_T: Any
    noise: Any
    nu: Any


class _Formulas(NamedTuple):
    quadratic: Callable[..., Any]
    r: Callable[..., Any]  # r and r - 1, which keeps its digits at the threshold n1 = m
    slopes: Callable[..., Any]
    results: Callable[..., Any]


@cache
def _horner(polynomial: Any, depth: int = 0) -> sp.Expr:
    """A polynomial, nested in its variables: it is then quick both to compile and to run."""
    if polynomial.is_ground:
        return sp.Integer(polynomial.LC)
    x, total = polynomial.ring.symbols[depth], sp.S.Zero
    for power in range(polynomial.degree(depth), -1, -1):
        total = total * x + _horner(polynomial.coeff_wrt(depth, power), depth + 1)
    return total


def _nested(f: Any) -> sp.Expr:
    """A fraction, with the long factor that the costs' denominators share kept in one piece."""
    shared = theory.on_orthant()[theory.variance].denom
    rest, remainder = f.denom.div(shared)
    return _horner(f.numer) / (_horner(f.denom) if remainder else _horner(shared) * _horner(rest))


def _log_slope(f: Any, k: int) -> sp.Expr:
    """The derivative of log f in the logarithm of its kth variable."""
    top = f.numer.diff(k) * f.denom - f.numer * f.denom.diff(k)
    return f.field.symbols[k] * _horner(top) / (_horner(f.numer) * _horner(f.denom))


@cache
def _formulas(backend: str) -> _Formulas:
    p, q, at = theory.p, theory.q, theory.on_orthant()
    parameters = [getattr(kernel, name) for name in Parameters._fields]
    phi, r = at[kernel.phi], at[kernel.psi] / at[kernel.phi]

    relation = kernel.phi * phi.denom.as_expr() - phi.numer.as_expr()
    quadratic = [sp.collect(c, kernel.phi) for c in sp.Poly(relation, q).all_coeffs()]
    slopes = [_log_slope(f, k) for f in (phi, r) for k in (0, 1)]
    train = theory.train_from_costs()
    names = [kernel.tau1, kernel.tau2, *theory.COSTS]
    parts = lambdify([p, q, *parameters], [_nested(at[name]) for name in names], backend)
    totals = lambdify([*names, *parameters], [train, theory.TEST_ERROR, *names[:2]], backend)
    return _Formulas(
        lambdify([p, *parameters], quadratic, backend),
        lambdify([p, q, *parameters], [_nested(r), _nested(r - 1)], backend),
        lambdify([p, q, *parameters], slopes, backend),
        lambda p, q, *point: totals(*parts(p, q, *point), *point),
    )


def _odds(backend: str, log_p: Any, point: Any) -> tuple[Any, Any]:
    """p, and the positive root q of its quadratic in the form that does not cancel."""
    library = np if backend == "numpy" else mp
    p = library.exp(log_p)
    a, b, c = _formulas(backend).quadratic(p, *point)
    both = abs(b) + library.sqrt(b**2 - 4 * a * c)
    if backend == "numpy":
        return p, np.where(b > 0, -2 * c / both, both / (2 * a))
    return p, -2 * c / both if b > 0 else both / (2 * a)


def _log(x: np.ndarray, x_minus_one: np.ndarray) -> np.ndarray:
    return np.where(abs(x_minus_one) < 0.5, np.log1p(x_minus_one), np.log(x))


def in_floats(point: Parameters) -> np.ndarray:
    """The rows (train, test, tau1, tau2) for lam > 0, with NaN where floats cannot be trusted."""
    formulas = _formulas("numpy")

    def mismatch(log_p: np.ndarray, log_r: np.ndarray, *values: np.ndarray) -> np.ndarray:
        return _log(*formulas.r(*_odds("numpy", log_p, values), *values)) - log_r

    with np.errstate(all="ignore"):
        log_r = _log(point.psi / point.phi, (point.psi - point.phi) / point.phi)
        bracket, tolerances = (-_LOG_ODDS, _LOG_ODDS), {"xatol": 1e-15}
        root = find_root(mismatch, bracket, args=(log_r, *point), tolerances=tolerances)
        odds = _odds("numpy", root.x, point)
        results = np.array(formulas.results(*odds, *point))
        # How much a rounding error in log phi, or in log r, is amplified in log p and log q.
        phi_p, phi_q, r_p, r_q = formulas.slopes(*odds, *point)
        rounding = abs(r_p) + abs(r_q) + (abs(log_r) + abs(r_p)) * (abs(phi_p) + abs(phi_q))
        trusted = root.success & (rounding < _TRUSTED_GAIN * abs(phi_p * r_q - phi_q * r_p))
        for x in point:
            trusted &= (x == 0) | (abs(np.log(x)) < np.log(_RANGE))
    trusted &= np.isfinite(results).all(axis=0) & ((results[1] > _RANGE**-4) | (point.zeta_T == 0))
    return np.where(trusted, results, np.nan)


def in_mpmath(point: Parameters) -> list[Any]:
    """The same at one point, at mpmath's working precision."""
    formulas = _formulas("mpmath")

    def mismatch(log_p: Any) -> Any:
        return mp.log(formulas.r(*_odds("mpmath", log_p, point), *point)[0] * point.phi / point.psi)

    reach = mp.mpf(4)
    while mismatch(-reach) > 0 or mismatch(reach) < 0:
        reach *= 4
    # Shifted away from zero, the root's relative tolerance is an absolute one in log p.
    log_p = bracketed_root(lambda x: mismatch(x - 2 * reach), reach, 3 * reach) - 2 * reach
    return list(formulas.results(*_odds("mpmath", log_p, point), *point))
