"""SymPy's code printers, mended where they fail on arrays, lose digits or trust a name.

No name of a user's reaches the generated code: a symbol's name could be any text.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import scipy.special
import sympy as sp
from sympy.core.function import AppliedUndef
from sympy.printing.numpy import SciPyPrinter
from sympy.printing.pycode import MpmathPrinter
from sympy.utilities.lambdify import MPMATH_TRANSLATIONS

from .._base.precision import mp, to_mpf, working

_LOOPS = (sp.Sum, sp.Product, sp.Integral)
# Functions that mpmath has with SymPy's meaning, by their number of arguments. A name alone is no
# guide: mpmath's euler and catalan are constants.
_ALIKE = {
    1: "acot acoth acsc acsch airyai airybi arg asec asech cot coth csc csch erfi erfinv im li re "
    "sec sech sinc zeta fibonacci harmonic Chi Ci Ei Shi Si LambertW ceiling conjugate elliptic_e "
    "elliptic_k fresnelc fresnels",
    2: "binomial chebyshevt chebyshevu expint hermite legendre polygamma polylog zeta LambertW "
    "FallingFactorial RisingFactorial elliptic_e elliptic_f elliptic_pi hankel1 hankel2",
    3: "gegenbauer assoc_laguerre elliptic_pi lerchphi",
    4: "jacobi",
}
_RENAMED = MPMATH_TRANSLATIONS | {"assoc_laguerre": "laguerre"}
_UFUNCS = {
    sp.Heaviside: np.heaviside,
    sp.binomial: scipy.special.binom,
    sp.conjugate: np.conjugate,
    sp.erfcinv: scipy.special.erfcinv,
    sp.erfi: scipy.special.erfi,
    sp.erfinv: scipy.special.erfinv,
}
_RECIPROCALS = {
    sp.cot: sp.tan,
    sp.coth: sp.tanh,
    sp.csc: sp.sin,
    sp.csch: sp.sinh,
    sp.sec: sp.cos,
    sp.sech: sp.cosh,
}
_REWRITTEN = (sp.gamma, sp.erf, sp.erfinv, sp.besselj, sp.li, sp.hermite, sp.Piecewise)


def _refusal(expr: Any) -> ValueError:
    return ValueError(
        f"{type(expr).__name__} cannot be evaluated numerically, in {expr}; write the formula "
        "without it."
    )


class _Shared:
    """What both printers do alike. ``names`` maps each symbol to its name in the code."""

    _print: Callable[[Any], str]

    def __init__(self, arguments: Sequence[Any]) -> None:
        settings = {"inline": True, "fully_qualified_modules": isinstance(self, MpmathPrinter)}
        super().__init__(settings)  # type: ignore[call-arg]
        self.names = {symbol: f"v{place}" for place, symbol in enumerate(arguments)}
        self.helpers: dict[str, Any] = {}

    def _print_Symbol(self, symbol: Any) -> str:
        return self.names.setdefault(symbol, f"local{len(self.names)}")

    _print_Dummy = _print_MatrixSymbol = _print_Symbol

    def _print_Indexed(self, entry: Any) -> str:
        return self.names.get(entry) or self._print_not_supported(entry)

    def _print_not_supported(self, expr: Any) -> str:
        raise _refusal(expr)

    emptyPrinter = _print_Basic = _print_not_supported

    def _call(self, function: Callable[..., Any], arguments: Sequence[Any]) -> str:
        self.helpers[name := f"helper{len(self.helpers)}"] = function
        return f"{name}({', '.join(map(self._print, arguments))})"

    def _print_Mod(self, expr: Any) -> str:
        return "(({}) % ({}))".format(*map(self._print, expr.args))

    def _print_frac(self, expr: Any) -> str:
        return self._print_Mod(sp.Tuple(*expr.args, 1))

    def _print_KroneckerDelta(self, expr: Any) -> str:
        return "(1.0*(({}) == ({})))".format(*map(self._print, expr.args[:2]))

    def _print_DiracDelta(self, expr: Any) -> str:
        raise _refusal(expr)


class _Mpmath(_Shared, MpmathPrinter):
    """Prints calls on ``mpmath``, which in the generated code is the package's own context."""

    def _print_Function(self, expr: Any) -> str:
        name = type(expr).__name__
        if hasattr(expr, "_imp_"):
            return self._call(expr._imp_, expr.args)
        if isinstance(expr, AppliedUndef):
            raise _refusal(expr)
        if name in _ALIKE.get(len(expr.args), "").split():
            return self._call(getattr(mp, _RENAMED.get(name, name)), expr.args)
        for target in _REWRITTEN:
            if not (written := expr.rewrite(target, deep=False)).has(expr):
                return f"({self._print(written)})"
        raise _refusal(expr)

    _print_harmonic = _print_bernoulli = _print_euler = _print_catalan = _print_Function

    def _print_Integer(self, number: Any) -> str:
        """Python's own integers would divide to a double."""
        return f"mpmath.mpf({number.p})"

    def _print_KroneckerDelta(self, expr: Any) -> str:
        return f"mpmath.mpf{super()._print_KroneckerDelta(expr)}"

    def _print_laguerre(self, expr: Any) -> str:
        return self._call(mp.laguerre, [expr.args[0], sp.S.Zero, expr.args[1]])

    def _print_Sum(self, expr: Any) -> str:
        text = self._print(expr.function)
        for index, *ends in expr.limits:
            name, (first, last) = self._print(index), map(self._print, ends)
            if sp.Tuple(*ends).has(sp.oo, -sp.oo):
                total = "nsum" if isinstance(expr, sp.Sum) else "nprod"
                text = f"mpmath.{total}(lambda {name}: {text}, [{first}, {last}])"
            else:
                total = "fsum" if isinstance(expr, sp.Sum) else "fprod"
                text = f"mpmath.{total}({text} for {name} in mpmath.arange({first}, {last} + 1))"
        return text

    _print_Product = _print_Sum


def _entry_by_entry(function: Callable[..., Any], *arrays: np.ndarray) -> np.ndarray:
    def at(*point: Any) -> complex:
        try:
            return complex(function(*map(mp.convert, point))[0])
        except (ValueError, ZeroDivisionError):  # a pole
            return complex("nan")

    with working(20):
        values = np.asarray(np.frompyfunc(at, len(arrays), 1)(*arrays), dtype=complex)
    return _as_given(values, *arrays)


def _as_given(values: np.ndarray, *arrays: np.ndarray) -> np.ndarray:
    """Real for real arguments, with NaN where there is no real value, as NumPy's own do."""
    if any(map(np.iscomplexobj, arrays)):
        return values
    return np.where(abs(values.imag) <= 1e-17 * abs(values.real), values.real, np.nan)


def _hermite(degree: Any, x: Any) -> np.ndarray:
    whole = np.asarray(degree).astype(int)
    return np.where(whole == degree, scipy.special.eval_hermite(whole, x), np.nan)


def _lambert(x: Any, branch: Any = 0) -> np.ndarray:
    return _as_given(scipy.special.lambertw(x, np.asarray(branch).astype(int)), x)


class _NumPy(_Shared, SciPyPrinter):
    """What SciPy lacks goes to mpmath, one entry at a time."""

    def _in_mpmath(self, expr: Any) -> str:
        if expr.is_number:
            with working(20):
                return repr(float(to_mpf(compiled([], [expr], "mpmath")()[0])))
        symbols = sorted(expr.free_symbols, key=str)
        return self._call(partial(_entry_by_entry, compiled(symbols, [expr], "mpmath")), symbols)

    def _print_Function(self, expr: Any) -> str:
        if hasattr(expr, "_imp_"):
            return self._call(expr._imp_, expr.args)
        if isinstance(expr, AppliedUndef):
            raise _refusal(expr)
        if ufunc := _UFUNCS.get(type(expr)):
            return self._call(ufunc, expr.args)
        if inverse := _RECIPROCALS.get(type(expr)):
            return f"(1/{self._print(inverse(*expr.args, evaluate=False))})"
        return self._in_mpmath(expr)

    def _print_Sum(self, expr: Any) -> str:
        fixed = all(end.is_Integer for limits in expr.limits for end in limits[1:])
        return self._print(expr.doit(deep=False)) if fixed else self._in_mpmath(expr)

    def _print_Trace(self, expr: Any) -> str:
        return self._call(np.trace, expr.args)

    def _print_Determinant(self, expr: Any) -> str:
        return self._call(np.linalg.det, expr.args)

    def _print_factorial(self, expr: Any) -> str:
        return self._print(sp.gamma(expr.args[0] + 1, evaluate=False))

    def _print_hermite(self, expr: Any) -> str:
        """SciPy's takes only an integer type for the degree."""
        return self._call(_hermite, expr.args)

    def _print_LambertW(self, expr: Any) -> str:
        return self._call(_lambert, expr.args)

    _print_Product = _print_Integral = _print_bernoulli = _print_harmonic = _in_mpmath
    _print_lowergamma = _print_uppergamma = _in_mpmath


def compiled(arguments: Sequence[Any], entries: list[Any], backend: str) -> Callable[..., Any]:
    """The bare function, which returns a list and takes floating-point arrays or ``mp`` numbers."""
    printer = (_NumPy if backend == "numpy" else _Mpmath)(arguments)
    # Common subexpressions would be hoisted out of their loop, or out of a branch not taken.
    scopes = (*_LOOPS, sp.MatrixExpr, *([sp.Piecewise] if backend == "mpmath" else []))
    looped = any(entry.has(*scopes) for entry in entries)
    function = sp.lambdify(
        sp.symbols(f"v:{len(arguments)}"),
        entries,
        ["scipy", "numpy"] if backend == "numpy" else "mpmath",
        printer,
        use_imps=False,
        cse=not looped and partial(sp.cse, symbols=sp.numbered_symbols(cls=sp.Dummy), list=False),
        docstring_limit=0,
    )
    function.__globals__.update(printer.helpers, mpmath=mp)
    return function
