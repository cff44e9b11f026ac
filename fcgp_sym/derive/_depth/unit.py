"""One unit of a fully connected layer, and averages over its preactivation ``z ~ N(0, K)``."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import sympy as sp
from sympy.core.function import UndefinedFunction

from ..._base.checks import flag, integer
from ..._base.precision import to_mpf
from ..._base.progress import progress
from ..._codegen.scalar import lambdify
from ..._codegen.singular import require_moment, value_at_zero
from ..._formulas.activations import ActivationLike, formula, jumps, slope, z
from ..._formulas.symbols import Scalar, as_variance
from ..._numerics.gaussian import expectation, precise
from ..._numerics.gaussian_table import closed_form
from ..._numerics.roots import to_digits
from .._core.derivation import Step, equation

K = sp.Symbol("K", positive=True)
# phi^2 less its value at zero, which keeps digits when K is small; and phi'^2.
square, steepness = sp.symbols("square steepness", cls=sp.Dummy)
_DENSITY = sp.exp(-(z**2) / (2 * K)) / sp.sqrt(K)
_integrands: dict[sp.Symbol, sp.Expr] = {}


@cache
def _average_of(monomial: sp.Expr) -> sp.Expr:
    if monomial == 1:
        return monomial
    name = sp.Dummy("mean", real=True)
    _integrands[name] = monomial
    return name


def mean(polynomial: sp.Expr) -> sp.Expr:
    """The average of a polynomial in z, ``square`` and ``steepness``; monomials get symbols."""
    terms = (term.as_independent(z, square, steepness, as_Add=False) for term in _terms(polynomial))
    return sp.Add(*(factor * _average_of(monomial) for factor, monomial in terms))


def _terms(expr: sp.Expr) -> Sequence[sp.Expr]:
    return [term for term in sp.Add.make_args(sp.expand(expr)) if term != 0]


def along_K(expr: sp.Expr) -> sp.Expr:
    """The derivative in K. It acts on the density, so the activation may have kinks."""
    score = sp.expand(_DENSITY.diff(K) / _DENSITY)
    averages = (name for name in expr.free_symbols if name in _integrands)
    return expr.diff(K) + sp.Add(*(expr.diff(m) * mean(_integrands[m] * score) for m in averages))


def primed(name: str, times: int, index: int | str = "") -> sp.Symbol:
    """A symbol that prints with that many primes."""
    return sp.Symbol(f"{name}{'prm' * times}{index and f'_{index}'}", real=True)


def next_layer(rule: dict[sp.Symbol, sp.Expr]) -> sp.Tuple:
    """A recursion as equations."""
    return sp.Tuple(*(equation(f"{name}_next", formula) for name, formula in rule.items()))


@dataclass(frozen=True)
class Unit:
    """The activation ``phi`` as a formula in z, and the variances of weights and biases."""

    phi: sp.Expr
    var_w: sp.Expr
    var_b: sp.Expr
    orthogonal: bool = False

    @staticmethod
    def of(
        activation: ActivationLike | None,
        var_w: Scalar,
        var_b: Scalar | None,
        orthogonal: bool = False,
    ) -> "Unit":
        """Read the arguments. None, or an undefined SymPy function, is any activation."""
        generic = sp.Function("phi") if activation is None else activation
        phi = generic(z) if isinstance(generic, UndefinedFunction) else formula(activation)
        require_moment(phi, 2, f"The activation {phi}")
        var_b = 0 if var_b is None else var_b
        variances = as_variance("var_w", var_w), as_variance("var_b", var_b)
        unit = Unit(phi, *variances, flag("orthogonal", orthogonal))
        if unit.var_w == 0:
            raise ValueError("var_w must be positive, not 0.")
        return unit

    @property
    def is_generic(self) -> bool:
        return bool(self.phi.atoms(sp.core.function.AppliedUndef))

    @property
    def at_zero(self) -> sp.Expr:
        return value_at_zero(self.phi)

    @property
    def next_kernel(self) -> sp.Expr:
        """What one unit adds to the next layer's kernel, as a polynomial for ``mean``."""
        return self.var_b + self.var_w * (square + self.at_zero**2)

    def step(self) -> Step:
        n, j = sp.symbols("n j", integer=True)
        units = sp.Sum(self.phi.xreplace({z: sp.IndexedBase("z")[j]}) ** 2, (j, 1, n))
        law = "independent and Gaussian, of a variance K"
        if self.orthogonal:
            law = "uniform on a sphere, plus Gaussian biases, and each has the variance K"
        return Step(
            f"Given the layer below, a layer's n preactivations z at one input are {law}. The next "
            "layer's variance is random:",
            equation("K_next", self.var_b + self.var_w * units / n),
        )

    def require_numbers(self) -> None:
        if self.is_generic or not (self.var_w.is_number and self.var_b.is_number):
            raise ValueError("Numbers need an activation, var_w and var_b; pass all three.")

    def compiled(
        self, state: Sequence[sp.Symbol], formulas: Sequence[sp.Expr], backend: str
    ) -> Callable[..., Any]:
        """A function of ``state``, which starts with K, for formulas made with ``mean``."""
        self.require_numbers()
        used = {m: _integrands[m] for m in sp.Tuple(*formulas).free_symbols if m in _integrands}
        parts = {square: self.phi**2 - self.at_zero**2}
        if sp.Tuple(*used.values()).has(steepness):
            if jumps(self.phi):
                raise ValueError(
                    f"activation must be continuous to have a slope; {self.phi} jumps."
                )
            require_moment(slope(self.phi), 2, f"The derivative of the activation {self.phi}")
            parts[steepness] = slope(self.phi) ** 2
        integrands = {name: monomial.xreplace(parts) for name, monomial in used.items()}
        if all(f.is_polynomial() or f.has(sp.Max, sp.Abs) for f in integrands.values()):
            closed = {name: closed_form(f, state[0]) for name, f in integrands.items()}
            if all(form is not None and not form.has(sp.Function) for form in closed.values()):
                exact = [formula.xreplace(closed) for formula in formulas]
                if self.orthogonal:  # so that what a sphere cancels leaves no rounding error
                    exact = list(map(sp.expand, exact))
                return lambdify(state, exact, backend)
        function = lambdify([*state, *integrands], list(formulas), backend)
        fs = list(integrands.values())
        if backend == "mpmath":
            return lambda *values: function(*values, *precise(fs, values[0]))
        return lambda *values: function(*values, *(expectation(f, values[0]) for f in fs))

    def iterate(
        self, rule: dict[sp.Symbol, sp.Expr], start: Sequence[Scalar], depth: int, dps: int | None
    ) -> tuple[Any, ...]:
        """The state after ``depth`` layers, in floats or to ``dps`` digits; it starts with K."""
        depth = integer("depth", depth, minimum=0)

        def run(backend: str, number: Callable[[Scalar], Any]) -> Sequence[Any]:
            step = self.compiled(list(rule), list(rule.values()), backend)
            state = [number(value) for value in start]
            for _ in progress(range(depth), desc="layers"):
                state = step(*state)
                if backend == "numpy" and not abs(np.log10(state[0])) * 2 * len(state) < 280:
                    raise ValueError(
                        f"The kernel reaches {state[0]:.1e}, where floats cannot hold its powers; "
                        "pass dps, or lower depth."
                    )
            return state

        if dps is not None:
            return tuple(to_digits(lambda: run("mpmath", to_mpf), dps))
        with np.errstate(all="ignore"):
            values = tuple(map(float, run("numpy", float)))
        if not np.isfinite(values).all():
            raise ValueError("The recursion overflows in floats; pass dps, or lower depth.")
        # A variance that a sphere cancels may be rounded to just below zero.
        pairs = zip(rule, values, strict=True)
        return tuple(max(value, 0.0) if name.is_nonnegative else value for name, value in pairs)
