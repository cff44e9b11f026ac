"""The functions of a formula on arrays of floats, and their derivatives."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import sympy as sp
from scipy import special
from sympy.functions.special.polynomials import OrthogonalPolynomial

# Functions that only generated code holds.
select, above, reaches, equal, finite, shift, expit, softplus = sp.symbols(
    "select above reaches equal finite shift expit softplus", cls=sp.Function
)


def _real(value: np.ndarray) -> np.ndarray:
    return np.where(value.imag == 0, value.real, np.nan)


def _at_reciprocal(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x: function(1 / x)


def _reciprocal_of(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x: 1 / function(x)


def _polynomial(function: Callable[..., Any]) -> Callable[..., Any]:
    """A family whose first argument is a degree. SciPy's exact recurrences want an integer."""
    return lambda n, *rest: np.where(
        n == np.rint(n), function(np.rint(n).astype(int), *rest), np.nan
    )


_INTERNAL: dict[Any, Callable[..., Any]] = {
    select: np.where,
    above: lambda a, b: np.greater(a, b).astype(float),
    reaches: lambda a, b: np.greater_equal(a, b).astype(float),
    equal: lambda a, b: np.equal(a, b).astype(float),
    finite: lambda a: np.where(np.isfinite(a), a, 0.0),
    shift: np.maximum,
    expit: special.expit,
    softplus: lambda a: np.maximum(a, 0) + np.log1p(np.exp(-np.abs(a))),
}
_SAME_IN_NUMPY = "exp log sin cos tan sinh cosh tanh asin acos atan atan2 asinh acosh atanh sign"
_SAME_IN_SCIPY = "erf erfc erfi erfinv erfcinv gamma beta polygamma"
_BY_NAME: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _SAME_IN_NUMPY.split()},
    **{name: getattr(special, name) for name in _SAME_IN_SCIPY.split()},
    "Pow": np.power,
    "Abs": np.abs,
    "Max": np.maximum,
    "Min": np.minimum,
    "Heaviside": np.heaviside,
    "floor": np.floor,
    "ceiling": np.ceil,
    "Mod": np.mod,
    "frac": lambda x: np.mod(x, 1),
    "re": np.real,
    "im": np.imag,
    "conjugate": np.real,
    "arg": np.angle,
    "sinc": lambda x: np.sinc(x / np.pi),
    "sec": _reciprocal_of(np.cos),
    "csc": _reciprocal_of(np.sin),
    "cot": _reciprocal_of(np.tan),
    "sech": _reciprocal_of(np.cosh),
    "csch": _reciprocal_of(np.sinh),
    "coth": _reciprocal_of(np.tanh),
    "asec": _at_reciprocal(np.acos),
    "acsc": _at_reciprocal(np.asin),
    "acot": _at_reciprocal(np.atan),
    "asech": _at_reciprocal(np.acosh),
    "acsch": _at_reciprocal(np.asinh),
    "acoth": _at_reciprocal(np.atanh),
    "erf2": lambda a, b: special.erf(b) - special.erf(a),
    "LambertW": lambda x, k=0: _real(special.lambertw(x, np.rint(k).astype(int), 1e-15)),
    "loggamma": special.loggamma,
    "factorial": lambda x: special.gamma(x + 1),
    "binomial": special.binom,
    "RisingFactorial": special.poch,
    "FallingFactorial": lambda x, k: special.poch(x - k + 1, k),
    "lowergamma": lambda a, x: special.gamma(a) * special.gammainc(a, x),
    "uppergamma": lambda a, x: special.gamma(a) * special.gammaincc(a, x),
    "harmonic": lambda x: special.digamma(x + 1) + np.euler_gamma,
    "zeta": special.zeta,
    "Ei": special.expi,
    "li": lambda x: special.expi(np.log(x)),
    "Si": lambda x: special.sici(x)[0],
    "Ci": lambda x: np.where(x < 0, np.nan, special.sici(x)[1]),
    "Shi": lambda x: special.shichi(x)[0],
    "Chi": lambda x: np.where(x < 0, np.nan, special.shichi(x)[1]),
    "fresnels": lambda x: special.fresnel(x)[0],
    "fresnelc": lambda x: special.fresnel(x)[1],
    "airyai": lambda x: special.airy(x)[0],
    "airyaiprime": lambda x: special.airy(x)[1],
    "airybi": lambda x: special.airy(x)[2],
    "airybiprime": lambda x: special.airy(x)[3],
    "besselj": special.jv,
    "bessely": special.yv,
    "besseli": special.iv,
    "besselk": special.kv,
    "jn": _polynomial(special.spherical_jn),
    "yn": _polynomial(special.spherical_yn),
    "elliptic_k": special.ellipk,
    "elliptic_f": special.ellipkinc,
    "elliptic_e": lambda *args: (special.ellipe, special.ellipeinc)[len(args) - 1](*args),
    "betainc": lambda a, b, x, y: special.beta(a, b) * _BY_NAME["betainc_regularized"](a, b, x, y),
    "betainc_regularized": lambda a, b, x, y: special.betainc(a, b, y) - special.betainc(a, b, x),
    "hermite": _polynomial(special.eval_hermite),
    "hermite_prob": _polynomial(special.eval_hermitenorm),
    "legendre": special.eval_legendre,
    "assoc_legendre": lambda n, m, x: special.lpmv(m, n, x),
    "chebyshevt": special.eval_chebyt,
    "chebyshevu": special.eval_chebyu,
    "laguerre": special.eval_laguerre,
    "assoc_laguerre": special.eval_genlaguerre,
    "gegenbauer": special.eval_gegenbauer,
    "jacobi": special.eval_jacobi,
}

# Derivatives that SymPy lacks, or gives in a form that is slow or fails at some point.
_SLOPES: dict[str, Callable[..., tuple[Any, ...]]] = {
    "Pow": lambda a, b: (b * a ** (b - 1), finite(sp.log(a)) * a**b),
    "Max": lambda a, b: (above(a, b), reaches(b, a)),
    "Min": lambda a, b: (above(b, a), reaches(a, b)),
    "Mod": lambda a, b: (1, -sp.floor(a / b)),
    "sinc": lambda a: (-sp.jn(1, a),),
    "RisingFactorial": lambda a, k: (
        sp.rf(a, k) * (sp.digamma(a + k) - sp.digamma(a)),
        sp.rf(a, k) * sp.digamma(a + k),
    ),
    "FallingFactorial": lambda a, k: (
        sp.ff(a, k) * (sp.digamma(a + 1) - sp.digamma(a - k + 1)),
        sp.ff(a, k) * sp.digamma(a - k + 1),
    ),
    "harmonic": lambda a: (sp.polygamma(1, a + 1),),
    "select": lambda c, a, b: (0, select(c, 1, 0), select(c, 0, 1)),
    "expit": lambda a: (expit(a) * (1 - expit(a)),),
    "softplus": lambda a: (expit(a),),
    "legendre": lambda n, a: (0, select(n, sp.gegenbauer(n - 1, sp.S(3) / 2, a), 0)),
    "jn": lambda n, a: (0, n * sp.jn(n, a) / a - sp.jn(n + 1, a)),
    "yn": lambda n, a: (0, n * sp.yn(n, a) / a - sp.yn(n + 1, a)),
    **dict.fromkeys(["finite", "frac", "re", "conjugate"], lambda a: (1,)),
    **dict.fromkeys(
        "above reaches equal shift Heaviside sign floor ceiling im arg".split(),  # noqa: SIM905
        lambda *args: (0,) * len(args),
    ),
}


def is_internal(function: Any) -> bool:
    """Whether SymPy does not know the function."""
    return function in _INTERNAL


def numeric(function: Any) -> Callable[..., np.ndarray]:
    """A function of the grammar, or one of those above, for NumPy."""
    return _INTERNAL.get(function) or _BY_NAME[function.__name__]


@lru_cache(maxsize=1024)
def slope(function: Any, numbers: tuple[Any, ...], position: int) -> tuple[sp.Expr, list[Any]]:
    """A partial derivative and its arguments: ``numbers``, with a symbol in place of each None."""
    args = [sp.Symbol(f"a{at}", real=True) if n is None else n for at, n in enumerate(numbers)]
    if function.__name__ not in _SLOPES:
        found = function(*args).diff(args[position])
        # SymPy's rule for a family of polynomials lowers the degree, even that of the constant.
        lowers = issubclass(function, OrthogonalPolynomial)
        return select(args[0], found, 0) if lowers else found, args
    found = sp.sympify(_SLOPES[function.__name__](*args)[position], strict=True)
    # The norm of a vector that is zero whatever the weights are has the slope zero, not 0 / 0.
    root = function is sp.Pow and position == 0 and args[1].is_number and 0 < args[1] < 1
    return finite(found) if root else found, args
