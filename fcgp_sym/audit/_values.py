"""A formula's value at a point, with a bound on its error. Use this inside ``working``.

Rational values stay exact, so a step is hit exactly. Other values carry a radius, which each
function passes on by being evaluated at the ends of its arguments' ranges. So rounding never
passes for a difference, however large the arguments are or however much cancels.

FLINT's balls would replace only the sums and products here. They would need a table of functions of
their own, and their precision is one setting for all threads.
"""

import math
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, NamedTuple

import sympy as sp
from mpmath.libmp import NoConvergence
from sympy.core.function import AppliedUndef
from sympy.functions.elementary.hyperbolic import HyperbolicFunction, InverseHyperbolicFunction
from sympy.functions.elementary.trigonometric import (
    InverseTrigonometricFunction,
    TrigonometricFunction,
)
from sympy.matrices.exceptions import MatrixError

from .._base.checks import rationalise
from .._base.precision import mp, to_mpf
from .._codegen.printers import compiled

Point = dict[sp.Expr, sp.Expr]
DIGITS = 100
FLOAT_RTOL = 1e-12
STEPS = (sp.Max, sp.Min, sp.Abs, sp.sign, sp.Heaviside, sp.KroneckerDelta)
STAIRS = (sp.floor, sp.ceiling, sp.frac, sp.Mod)
_QUICK: tuple[type, ...] = (
    sp.Pow,
    sp.exp,
    sp.log,
    sp.erf,
    sp.erfc,
    sp.gamma,
    sp.factorial,
    sp.binomial,
    sp.atan2,
)
_QUICK += (TrigonometricFunction, InverseTrigonometricFunction, sp.re, sp.im, sp.conjugate, sp.arg)
_QUICK += (HyperbolicFunction, InverseHyperbolicFunction, *STEPS, *STAIRS)
_SMALL, _LARGE_BITS, _MOST_TERMS, _INTEGRAL_DIGITS = 2000, 200, 5000, 30


class UndefinedError(Exception):
    """The formula has no finite value here, or none that can be had quickly."""


class Ball(NamedTuple):
    """A SymPy Rational with the radius zero, or a number in ``mp``."""

    centre: Any
    radius: Any = 0

    @property
    def number(self) -> Any:
        return mp.mpf(self.centre.p) / self.centre.q if self.exact else self.centre

    @property
    def exact(self) -> bool:
        return isinstance(self.centre, sp.Rational)

    @property
    def error(self) -> Any:
        """Of ``number``. Whole numbers are spared, since (-1)^n must stay real."""
        whole = self.exact and self.centre.q == 1 and self.centre.p.bit_length() < mp.prec
        return self.radius if whole else self.radius + 16 * mp.eps * abs(self.number)


def total(parts: list[Ball]) -> Ball:
    if all(part.exact for part in parts):
        return Ball(sum((part.centre for part in parts), sp.S.Zero))
    return Ball(mp.fsum(part.number for part in parts), mp.fsum(part.error for part in parts))


def product(parts: list[Ball]) -> Ball:
    if all(part.exact for part in parts) or any(p.exact and p.centre == 0 for p in parts):
        return Ball(math.prod((part.centre for part in parts if part.exact), start=sp.S.One))
    centre, radius = mp.one, mp.zero
    for part in parts:
        radius = radius * (abs(part.number) + part.error) + abs(centre) * part.error
        centre *= part.number
    return Ball(centre, radius)


def _less(a: Ball, b: Ball) -> Ball:
    return total([a, Ball(-b.centre, b.radius)])


def apart(a: Ball, b: Ball, slack: Any = 0) -> bool:
    """Whether two values certainly differ, by more than ``slack``."""
    if a.exact and b.exact and not slack:
        return bool(a.centre != b.centre)
    gap = _less(a, b)
    return bool(abs(gap.number) > slack + gap.error)


@cache
def _function(kind: type, count: int) -> Callable[..., Any]:
    arguments = sp.symbols(f"x:{count}", cls=sp.Dummy)
    return compiled(arguments, [kind(*arguments, evaluate=False)], "mpmath")


def _applied(kind: type, parts: list[Ball]) -> Ball:
    sizes = [abs(part.number) for part in parts]
    if all(part.exact for part in parts):
        if issubclass(kind, STEPS + STAIRS):
            cheap = True
        elif kind is sp.Pow:
            base, power = (part.centre for part in parts)
            cheap = (base.p * base.q).bit_length() * abs(power) < 10 * _SMALL or abs(base) in (0, 1)
            cheap = cheap and power.q <= 2 and (power.q == 1 or abs(base.p) * base.q < 10**12)
        else:
            cheap = max(sizes) <= _SMALL and all(part.centre.q <= 2 for part in parts)
        if cheap and (found := kind(*(part.centre for part in parts))).is_Rational:
            return Ball(found)
        if cheap and found.has(sp.nan, sp.zoo, sp.oo, -sp.oo):
            raise UndefinedError
    sizes = sizes[1:] if kind is sp.Pow else [] if issubclass(kind, (sp.log, *STEPS)) else sizes
    if max(sizes, default=0) > (2**_LARGE_BITS if issubclass(kind, _QUICK) else _SMALL):
        raise UndefinedError
    function, at = _function(kind, len(parts)), [part.number for part in parts]
    centre, radius = mp.convert(function(*at)[0]), mp.zero
    for place, part in enumerate(parts):
        # Off the real line, a move sideways finds a branch cut.
        ways = (1, -1, mp.j, -mp.j) if isinstance(part.number, mp.mpc) else (1, -1)
        for way in ways if part.error else ():
            moved = [*at[:place], at[place] + way * part.error, *at[place + 1 :]]
            radius += abs(function(*moved)[0] - centre)
    if not mp.isfinite(centre + radius):
        raise UndefinedError
    return Ball(centre, 2 * radius)


class Values:
    """Evaluates formulas at one ``point``.

    ``draw(node)`` gives a value to a tensor's entry or to an undefined function, which then joins
    the point.
    """

    def __init__(self, point: Point, draw: Callable[[sp.Expr], sp.Expr]) -> None:
        self.point, self._draw, self._terms = dict(point), draw, 0
        self._known: dict[sp.Expr, Ball] = {}
        self._tables: dict[Any, list[tuple[list[Ball], Ball]]] = {}

    def __call__(self, formula: sp.Expr) -> list[Ball]:
        """The value, or a matrix's entries. Raises UndefinedError."""
        try:
            if formula.is_Matrix:
                return [self._value(entry, {}) for entry in self._written(formula, {})]
            return [self._value(formula, {})]
        except (ArithmeticError, ValueError, TypeError, IndexError, MatrixError, NoConvergence):
            raise UndefinedError from None

    def _written(self, node: sp.Expr, indices: Point) -> sp.Expr:
        """By SymPy, which knows every kind of matrix."""
        node = node.xreplace(self.point | indices)
        node = node.replace(sp.Identity, sp.ImmutableMatrix.eye).doit()
        return node.as_explicit() if node.is_Matrix else node

    def _value(self, node: sp.Expr, indices: Point) -> Ball:
        if node.is_Rational:
            return Ball(node)
        if node in indices:
            return Ball(indices[node])
        if indices:
            return self._computed(node, indices)
        if node not in self._known:
            self._known[node] = self._computed(node, indices)
        return self._known[node]

    def _computed(self, node: sp.Expr, indices: Point) -> Ball:
        def values(nodes: Iterable[sp.Expr]) -> list[Ball]:
            return [self._value(part, indices) for part in nodes]

        if isinstance(node, sp.Symbol):
            return self._value(self.point[node], {})
        if node.is_Float:
            number = to_mpf(rationalise(node))
            return Ball(number, FLOAT_RTOL * abs(number))
        if isinstance(node, sp.CRootOf):
            return Ball(to_mpf(node.eval_rational(n=DIGITS + 5)))
        if isinstance(node, sp.Indexed):
            return self._drawn(node.base.__getitem__, values(node.indices), node.base)
        if isinstance(node, AppliedUndef):
            return self._drawn(lambda at: node.func(*at), values(node.args), node.func)
        if node.is_Atom:
            return Ball(mp.j if node is sp.I else to_mpf(node))
        if node.is_Add or node.is_Mul:
            return (total if node.is_Add else product)(values(node.args))
        if isinstance(node, sp.UnevaluatedExpr):
            return values(node.args)[0]
        if isinstance(node, sp.Piecewise):
            for value, condition in node.args:
                if self._holds(condition, indices):
                    return self._value(value, indices)
            raise UndefinedError
        if isinstance(node, sp.Sum | sp.Product) and not sp.Tuple(*node.limits).has(sp.oo, -sp.oo):
            return self._loop(node, node.limits, indices)
        if any(part.is_Matrix for part in node.args):
            if (written := self._written(node, indices)).has(sp.MatrixExpr):
                raise UndefinedError
            return self._value(written, {})
        if (node.is_Pow or isinstance(node, sp.core.function.Application)) and all(
            isinstance(part, sp.Expr) for part in node.args
        ):
            return _applied(node.func, values(node.args))
        return self._by_sympy(node, indices)

    def _drawn(
        self, entry_at: Callable[[list[sp.Expr]], sp.Expr], places: list[Ball], name: Any
    ) -> Ball:
        """A table of random values, in which places that may be equal share theirs."""
        table = self._tables.setdefault((name, len(places)), [])
        for others, value in table:
            if not any(map(apart, places, others)):
                return value
        entry = entry_at([p.centre if p.exact else sp.N(complex(p.centre)) for p in places])
        self.point[entry] = self._draw(entry)
        table.append((places, self._value(self.point[entry], {})))
        return table[-1][1]

    def _loop(self, node: sp.Expr, limits: tuple[sp.Tuple, ...], indices: Point) -> Ball:
        if not limits:
            return self._value(node.function, indices)
        index, *ends = limits[-1]
        first, last = (self._value(end, indices) for end in ends)
        if not (first.exact and last.exact and first.centre.q == last.centre.q == 1):
            raise UndefinedError
        run = range(first.centre.p, last.centre.p + 1)
        self._terms += run.stop - run.start
        # A range that runs backwards is empty to some authors, and negative to others.
        if run.stop < run.start or self._terms > _MOST_TERMS:
            raise UndefinedError
        terms = [self._loop(node, limits[:-1], indices | {index: sp.Integer(k)}) for k in run]
        return (total if isinstance(node, sp.Sum) else product)(terms)

    def _holds(self, condition: sp.Basic, indices: Point) -> bool:
        if not condition.is_Relational:
            parts = [self._holds(part, indices) for part in condition.args]
            return bool(condition.func(*parts) if parts else condition)
        gap = _less(*(self._value(side, indices) for side in condition.args))
        if not gap.exact and abs(gap.number) <= gap.error:
            raise UndefinedError
        sign = 1 if isinstance(gap.number, mp.mpc) and condition.rel_op in ("==", "!=") else None
        return bool(condition.func(sign or int(mp.sign(gap.number)), 0))

    def _by_sympy(self, node: sp.Expr, indices: Point) -> Ball:
        """An integral, a series or a hypergeometric function, at moderate values only."""
        point = {s: v for s, v in (self.point | indices).items() if s in node.free_symbols}
        if any(value != 0 and not 1e-2 <= abs(value) <= 30 for value in point.values()):
            raise UndefinedError
        parts = node.subs(point).evalf(_INTEGRAL_DIGITS, strict=True).as_real_imag()
        if not all(part.is_Number and part.is_finite for part in parts):
            raise UndefinedError
        real, imaginary = map(to_mpf, parts)
        number = mp.mpc(real, imaginary) if imaginary else real
        return Ball(number, abs(number) * 10.0 ** (8 - _INTEGRAL_DIGITS))
