"""The one table of special functions: each on floats and in mpmath, with SymPy's meaning.

SciPy's functions of the same name differ from SymPy's off the positive axis, or have no value
there. So a function runs only if it is listed here, and a test holds each row to mpmath on both
sides of zero. Real arguments give a real value, or NaN where the true one is complex.
"""

import uuid
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from mpmath.libmp import NoConvergence
from numpy.typing import ArrayLike
from scipy import special

from .._base.precision import mp, working
from .symbols import Scalar

Numeric = Callable[..., Any]
Slopes = Callable[..., tuple[Scalar, ...]]
_BUT_LAST = slice(-1)


class Special(NamedTuple):
    """A function on real arrays, and on numbers of ``mp``.

    Without ``floats`` it is too slow for a network. The ``orders`` are the arguments in which it
    has no derivative. ``slopes`` gives the partial derivatives, where SymPy has none or gives them
    in a form that fails at some point. If ``analytic``, ``floats`` takes complex arrays too.
    """

    floats: Numeric | None
    precise: Numeric
    orders: slice = slice(0)
    slopes: Slopes | None = None
    analytic: bool = False


class loggamma(sp.loggamma):
    """SymPy's, which would write a large argument's factorial out in all its digits."""

    @classmethod
    def eval(cls, x: sp.Expr) -> sp.Expr | None:
        return None if x.is_Rational and x > 10 else sp.loggamma.eval(x)


def entry_by_entry(precise: Numeric, *arrays: ArrayLike) -> np.ndarray:
    """A function of ``mp`` on arrays. If those are real, so is the result, or else NaN."""

    def at(*point: Any) -> complex:
        try:
            return complex(precise(*map(mp.convert, point)))
        except (ValueError, ZeroDivisionError, NoConvergence):  # a pole
            return complex("nan")

    with working(20), np.errstate(all="ignore"):
        values = np.asarray(np.frompyfunc(at, len(arrays), 1)(*arrays), dtype=complex)
    return values if any(map(np.iscomplexobj, arrays)) else _real(values)


def _real(values: np.ndarray) -> np.ndarray:
    return np.where(abs(values.imag) <= 1e-17 * abs(values.real), values.real, np.nan)


def _completed(floats: Numeric, precise: Numeric) -> Numeric:
    """A function of which SciPy covers only some arguments. Where it gives NaN, mpmath serves."""

    def everywhere(*arguments: ArrayLike) -> np.ndarray:
        arrays = np.broadcast_arrays(*arguments)
        with np.errstate(all="ignore"):
            values = np.array(floats(*arrays), dtype=float)
        if (missing := np.isnan(values) & np.isfinite(arrays).all(axis=0)).any():
            values[missing] = entry_by_entry(precise, *(array[missing] for array in arrays))
        return values

    return everywhere


def _in_part(floats: Numeric, precise: Numeric, *rest: Any) -> Special:
    return Special(_completed(floats, precise), precise, *rest)


def _whole(function: Numeric) -> Numeric:
    """For a first argument of 0, 1, 2, ... SciPy's exact recurrences want an integer type."""

    def of_degree(n: np.ndarray, *rest: np.ndarray) -> np.ndarray:
        degree = np.abs(n).astype(int)
        return np.where(degree == n, function(degree, *rest), np.nan)

    return of_degree


def _polynomial(floats: Numeric, precise: Numeric) -> Special:
    """A family that has the degrees 0, 1, 2, ... and no others."""

    def of_degree(n: Any, *rest: Any) -> Any:
        return precise(n, *rest) if mp.isint(n) and n >= 0 else mp.nan

    return Special(_whole(_completed(floats, precise)), of_degree, _BUT_LAST)


def _assoc_legendre(n: np.ndarray, m: np.ndarray, x: np.ndarray) -> np.ndarray:
    """SciPy's own has no value beyond one, where an even order gives a polynomial."""
    k = np.abs(m)
    front = np.where(m < 0, 1 / special.poch(n - k + 1, 2 * k), np.power(-1.0, k))
    front = front * 2.0**k * special.poch(0.5, k) * np.power(1.0 - x * x, k / 2)
    return np.where(k % 1, np.nan, front * special.eval_gegenbauer(n - k, k + 0.5, x))


def _precise_polygamma(n: Any, x: Any) -> Any:
    """At other orders than 0, 1, 2, ... SymPy's is the function of Espinosa and Moll."""
    if mp.isint(n) and n >= 0:
        return mp.psi(n, x)
    return (mp.zeta(n + 1, x, 1) + (mp.euler + mp.digamma(-n)) * mp.zeta(n + 1, x)) / mp.gamma(-n)


def _not_below_zero(function: Numeric) -> Numeric:
    """SciPy drops the imaginary part that these have on the negative axis."""
    return lambda x: np.where(x < 0, np.nan, function(x)[1])


def _spherical(bessel: Numeric, parity: int, n: np.ndarray, x: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        size = np.abs(x)
        values = np.sqrt(np.pi / 2 / size) * bessel(n + 0.5, size)
        values = np.where(x < 0, np.power(-1.0, n + parity) * values, values)
    return np.where((x == 0) & (n >= 0), np.equal(n, 0), values) if parity == 0 else values


def _precise_jn(n: Any, x: Any) -> Any:
    """As a power series, because the Bessel function's root has the wrong sign below zero."""
    series = mp.hypercomb(lambda b: [([], [], [], [b], [], [b], -(x**2) / 4)], [n + 1.5])
    return mp.sqrt(mp.pi) / 2 * (x / 2) ** n * series


def _precise_yn(n: Any, x: Any) -> Any:
    if mp.isint(n):
        return (-1) ** (n + 1) * _precise_jn(-n - 1, x)
    return mp.sqrt(mp.pi / 2) / mp.sqrt(x) * mp.bessely(n + 0.5, x)


def _uppergamma(a: np.ndarray, x: np.ndarray) -> np.ndarray:
    """A negative order comes down from a positive one, for as many steps as keep its digits."""
    order = np.where(a < 0, a % 1, a)
    values = np.where(order, special.gamma(order) * special.gammaincc(order, x), special.exp1(x))
    for _ in range(3):
        lower = order - a > 0.5
        order = order - lower
        values = np.where(lower, (values - x**order * np.exp(-x)) / order, values)
    return np.where(order - a > 0.5, np.nan, values)


def _betainc_regularized(
    a: np.ndarray, b: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    inside = special.betainc(a, b, high) - special.betainc(a, b, low)
    return np.where((a > 0) & (b > 0), inside, np.nan)


def _unless_zero(n: sp.Expr, value: sp.Expr) -> sp.Expr:
    return sp.Piecewise((0, sp.Eq(n, 0)), (value, True))


def _spherical_slopes(f: type[sp.Function], n: sp.Expr, x: sp.Expr) -> tuple[Scalar, ...]:
    """In a form that does not divide by x."""
    return 0, (_unless_zero(n, n * f(n - 1, x)) - (n + 1) * f(n + 1, x)) / (2 * n + 1)


def _legendre_slopes(n: sp.Expr, x: sp.Expr) -> tuple[Scalar, ...]:
    """In a form that holds at x = 1 too. The degrees n and -1 - n give one function."""
    degree = abs(n + sp.S.Half) - sp.S.Half
    return 0, _unless_zero(degree, sp.gegenbauer(degree - 1, sp.S(3) / 2, x))


def _signed(floats: Numeric, precise: Numeric, slopes: Slopes | None = None) -> Special:
    """A family of polynomials whose degree may be any integer."""

    def of_degree(n: np.ndarray, *rest: np.ndarray) -> np.ndarray:
        return np.where(n % 1, np.nan, floats(np.rint(n).astype(int), *rest))

    return Special(of_degree, precise, _BUT_LAST, slopes)


def _flat(*arguments: sp.Expr) -> tuple[int, ...]:
    return (0,) * len(arguments)


def _one(x: sp.Expr) -> tuple[int]:
    return (1,)


_jn_slopes, _yn_slopes = (partial(_spherical_slopes, f) for f in (sp.jn, sp.yn))
_any = partial(Special, analytic=True)

FUNCTIONS: dict[type, Special] = {
    # Elementary
    sp.exp: _any(np.exp, mp.exp),
    sp.log: _any(np.log, mp.log),
    sp.sin: _any(np.sin, mp.sin),
    sp.cos: _any(np.cos, mp.cos),
    sp.tan: _any(np.tan, mp.tan),
    sp.sinh: _any(np.sinh, mp.sinh),
    sp.cosh: _any(np.cosh, mp.cosh),
    sp.tanh: _any(np.tanh, mp.tanh),
    sp.asin: _any(np.asin, mp.asin),
    sp.acos: _any(np.acos, mp.acos),
    sp.atan: _any(np.atan, mp.atan),
    sp.asinh: _any(np.asinh, mp.asinh),
    sp.acosh: _any(np.acosh, mp.acosh),
    sp.atanh: _any(np.atanh, mp.atanh),
    sp.sec: _any(lambda x: 1 / np.cos(x), mp.sec),
    sp.csc: _any(lambda x: 1 / np.sin(x), mp.csc),
    sp.cot: _any(lambda x: 1 / np.tan(x), mp.cot),
    sp.sech: _any(lambda x: 1 / np.cosh(x), mp.sech),
    sp.csch: _any(lambda x: 1 / np.sinh(x), mp.csch),
    sp.coth: _any(lambda x: 1 / np.tanh(x), mp.coth),
    sp.asec: _any(lambda x: np.acos(1 / x), mp.asec),
    sp.acsc: _any(lambda x: np.asin(1 / x), mp.acsc),
    sp.acot: _any(lambda x: np.atan(1 / x), mp.acot),
    sp.asech: _any(lambda x: np.acosh(1 / x), mp.asech),
    sp.acsch: _any(lambda x: np.asinh(1 / x), mp.acsch),
    sp.acoth: _any(lambda x: np.atanh(1 / x), mp.acoth),
    sp.sinc: _any(lambda x: np.sinc(x / np.pi), mp.sinc, slopes=lambda x: (-sp.jn(1, x),)),
    sp.atan2: Special(np.atan2, mp.atan2),
    # Piecewise
    sp.Abs: _any(np.abs, abs),
    sp.sign: _any(np.sign, mp.sign, slopes=_flat),
    sp.Max: Special(lambda *values: reduce(np.maximum, values), max),
    sp.Min: Special(lambda *values: reduce(np.minimum, values), min),
    sp.Heaviside: Special(np.heaviside, lambda x, half: mp.mpf(x > 0) if x else half, slopes=_flat),
    sp.KroneckerDelta: _any(lambda i, j, *_: 1.0 * (i == j), lambda i, j, *_: mp.mpf(i == j)),
    sp.floor: Special(np.floor, mp.floor, slopes=_flat),
    sp.ceiling: Special(np.ceil, mp.ceil, slopes=_flat),
    sp.frac: Special(lambda x: np.mod(x, 1), mp.frac, slopes=_one),
    sp.Mod: Special(np.mod, lambda x, y: x % y, slopes=lambda x, y: (1, -sp.floor(x / y))),
    sp.re: _any(np.real, mp.re, slopes=_one),
    sp.im: _any(lambda x: np.where(np.isnan(x), np.nan, np.imag(x)), mp.im, slopes=_flat),
    sp.arg: _any(np.angle, mp.arg, slopes=_flat),
    sp.conjugate: _any(np.conjugate, mp.conj, slopes=_one),
    # Error and gamma functions
    sp.erf: _any(special.erf, mp.erf),
    sp.erfc: _any(special.erfc, mp.erfc),
    sp.erfi: _any(special.erfi, mp.erfi),
    sp.erf2: _any(lambda x, y: special.erf(y) - special.erf(x), lambda x, y: mp.erf(y) - mp.erf(x)),
    sp.erfinv: Special(special.erfinv, mp.erfinv),
    sp.erfcinv: Special(special.erfcinv, lambda x: mp.erfinv(1 - x)),
    sp.gamma: _any(special.gamma, mp.gamma),
    sp.loggamma: _any(special.loggamma, mp.loggamma),
    loggamma: _any(special.loggamma, mp.loggamma),
    sp.factorial: _any(lambda x: special.gamma(x + 1), mp.factorial),
    sp.polygamma: _in_part(_whole(special.polygamma), _precise_polygamma, _BUT_LAST),
    sp.lowergamma: _in_part(
        lambda a, x: special.gamma(a) * special.gammainc(a, x),
        lambda a, x: x**a / a * mp.hyp1f1(a, a + 1, -x),
        _BUT_LAST,
    ),
    sp.uppergamma: _in_part(_uppergamma, mp.gammainc, _BUT_LAST),
    sp.beta: Special(special.beta, mp.beta),
    sp.betainc: _in_part(
        lambda a, b, *ends: special.beta(a, b) * _betainc_regularized(a, b, *ends),
        mp.betainc,
        slice(2),
    ),
    sp.betainc_regularized: _in_part(
        _betainc_regularized, partial(mp.betainc, regularized=True), slice(2)
    ),
    sp.binomial: _in_part(special.binom, mp.binomial),
    sp.RisingFactorial: Special(
        special.poch,
        mp.rf,
        slopes=lambda x, k: (
            sp.rf(x, k) * (sp.digamma(x + k) - sp.digamma(x)),
            sp.rf(x, k) * sp.digamma(x + k),
        ),
    ),
    sp.FallingFactorial: Special(
        lambda x, k: special.poch(x - k + 1, k),
        mp.ff,
        slopes=lambda x, k: (
            sp.ff(x, k) * (sp.digamma(x + 1) - sp.digamma(x - k + 1)),
            sp.ff(x, k) * sp.digamma(x - k + 1),
        ),
    ),
    sp.harmonic: _in_part(
        lambda x, m=1: np.where(m == 1, special.digamma(x + 1) + np.euler_gamma, np.nan),
        lambda x, m=1: mp.harmonic(x) if m == 1 else mp.zeta(m) - mp.zeta(m, x + 1),
        slice(1, 2),
        lambda x, m=1: (m * sp.zeta(m + 1, x + 1), 0),
    ),
    sp.zeta: _in_part(special.zeta, mp.zeta, slice(1)),
    # Polynomials
    sp.hermite: _polynomial(special.eval_hermite, mp.hermite),
    sp.hermite_prob: _polynomial(
        special.eval_hermitenorm, lambda n, x: mp.hermite(n, x / mp.sqrt(2)) / mp.sqrt(2) ** n
    ),
    sp.laguerre: _polynomial(special.eval_laguerre, lambda n, x: mp.laguerre(n, 0, x)),
    sp.assoc_laguerre: _polynomial(special.eval_genlaguerre, mp.laguerre),
    sp.gegenbauer: _signed(special.eval_gegenbauer, mp.gegenbauer),
    sp.jacobi: _polynomial(special.eval_jacobi, mp.jacobi),
    sp.chebyshevt: _signed(special.eval_chebyt, mp.chebyt),
    sp.chebyshevu: _signed(special.eval_chebyu, mp.chebyu),
    sp.legendre: _signed(special.eval_legendre, mp.legendre, _legendre_slopes),
    sp.assoc_legendre: Special(_assoc_legendre, mp.legenp, _BUT_LAST),
    # Bessel and Airy functions
    sp.besselj: _any(special.jv, mp.besselj, _BUT_LAST),
    sp.bessely: _any(special.yv, mp.bessely, _BUT_LAST),
    sp.besseli: _any(special.iv, mp.besseli, _BUT_LAST),
    sp.besselk: _any(special.kv, mp.besselk, _BUT_LAST),
    sp.jn: Special(partial(_spherical, special.jv, 0), _precise_jn, _BUT_LAST, _jn_slopes),
    sp.yn: Special(partial(_spherical, special.yv, 1), _precise_yn, _BUT_LAST, _yn_slopes),
    sp.airyai: _any(lambda x: special.airy(x)[0], mp.airyai),
    sp.airyaiprime: _any(lambda x: special.airy(x)[1], partial(mp.airyai, derivative=1)),
    sp.airybi: _any(lambda x: special.airy(x)[2], mp.airybi),
    sp.airybiprime: _any(lambda x: special.airy(x)[3], partial(mp.airybi, derivative=1)),
    # Others
    sp.LambertW: Special(
        lambda x, k=0: _real(special.lambertw(x, np.rint(k).astype(int), 1e-15)),
        lambda x, k=0: mp.lambertw(x, int(k)),
        slice(1, 2),
        lambda x, k=0: (sp.exp(-sp.LambertW(x, k)) / (1 + sp.LambertW(x, k)), 0),
    ),
    sp.Ei: Special(special.expi, mp.ei),
    sp.expint: _in_part(lambda n, x: x ** (n - 1.0) * _uppergamma(1 - n, x), mp.expint, _BUT_LAST),
    sp.li: Special(lambda x: special.expi(np.log(x)), mp.li),
    sp.Si: Special(lambda x: special.sici(x)[0], mp.si, slopes=lambda x: (sp.sinc(x),)),
    sp.Ci: Special(_not_below_zero(special.sici), mp.ci),
    sp.Shi: Special(lambda x: special.shichi(x)[0], mp.shi),
    sp.Chi: Special(_not_below_zero(special.shichi), mp.chi),
    sp.fresnels: _any(lambda x: special.fresnel(x)[0], mp.fresnels),
    sp.fresnelc: _any(lambda x: special.fresnel(x)[1], mp.fresnelc),
    sp.elliptic_k: Special(special.ellipk, mp.ellipk),
    sp.elliptic_f: _in_part(special.ellipkinc, mp.ellipf),
    sp.elliptic_e: _in_part(
        lambda *at: special.ellipeinc(*at) if at[1:] else special.ellipe(*at), mp.ellipe
    ),
    # Only in scalar formulas, such as a claim for the audit
    sp.catalan: Special(None, lambda n: mp.binomial(2 * n, n) / (n + 1)),
    sp.factorial2: Special(None, mp.fac2),
    sp.fibonacci: Special(None, mp.fib),
    sp.polylog: Special(None, mp.polylog),
    sp.lerchphi: Special(None, mp.lerchphi),
    sp.elliptic_pi: Special(None, mp.ellippi),
    sp.hankel1: Special(None, mp.hankel1),
    sp.hankel2: Special(None, mp.hankel2),
    sp.Li: Special(None, partial(mp.li, offset=True)),
}


class _OnArrays(sp.Function):
    """A function that brings its own row."""

    row: Special


def on_arrays(value: Numeric, slope: Numeric | None = None) -> type:
    """A function for a formula that is only ever evaluated, from two functions of arrays."""
    slopes = None if slope is None else on_arrays(slope)
    row = Special(value, value, slopes=slopes and (lambda x: (slopes(x),)))
    # Generated code tells functions apart by their names.
    return type(f"on_arrays_{uuid.uuid4().hex}", (_OnArrays,), {"row": row})


def row_for(function: type) -> Special:
    """The row of a function that has one."""
    return function.row if issubclass(function, _OnArrays) else FUNCTIONS[function]


def row_of(expr: sp.Basic) -> Special | None:
    """The row for a call of a function; None if it has none."""
    if isinstance(expr, _OnArrays):
        return expr.row
    is_polynomial = isinstance(expr, sp.fibonacci) and len(expr.args) > 1
    return None if is_polynomial else FUNCTIONS.get(type(expr))


def derivative(expr: sp.Expr, x: sp.Symbol) -> sp.Expr:
    """``expr.diff(x)`` by the table's ``slopes``. Steps count as flat."""
    calls = (f for f in sp.ordered(expr.atoms(sp.Function)) if f.has(x))
    rules = {f: row.slopes for f in calls if (row := row_of(f)) and row.slopes}
    names = {f: sp.Dummy(real=True) for f in rules}
    outer = expr.xreplace(names)
    total = outer.diff(x)
    for f, name in names.items():
        if outer.has(name):
            parts = zip(rules[f](*f.args), f.args, strict=False)
            total += outer.diff(name) * sp.Add(*(s * derivative(a, x) for s, a in parts if s != 0))
    return total.xreplace({name: f for f, name in names.items()})
