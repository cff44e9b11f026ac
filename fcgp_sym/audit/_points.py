"""Where to try a claim: at ordinary values, at edges, at large ones, and around each step."""

import contextlib
import itertools
import random
from collections.abc import Iterable, Iterator
from functools import cache

import sympy as sp
from sympy.core.assumptions import check_assumptions
from sympy.solvers.solveset import invert_real

from .._base.checks import rationalise
from ._values import DIGITS, STAIRS, STEPS, Point

CASES = (*STEPS, *STAIRS, sp.Piecewise)
COMPLEX = (sp.I, sp.re, sp.im, sp.conjugate, sp.arg, sp.Adjoint)
_NODES, _FEWEST, _MOST = 20_000, 12, 150


def named(expr: sp.Basic) -> set[sp.Expr]:
    """The free scalar and matrix symbols, with the sizes of the matrices."""
    sizes = sp.Tuple(*(m.shape for m in expr.atoms(sp.MatrixExpr))).free_symbols
    labels = {base.label for base in expr.atoms(sp.IndexedBase)}
    scalars = {s for s in expr.free_symbols if isinstance(s, sp.Symbol)} - labels
    return scalars | sizes | expr.atoms(sp.MatrixSymbol)


@cache
def _candidates(kind: str) -> list[sp.Expr]:
    rng, half = random.Random(0), sp.S.Half
    if kind == "edge":
        values = [*map(sp.Integer, [1, 1, 2, 3, 4, 9]), half, sp.sqrt(2), sp.pi]
    elif kind == "large":
        values = [sp.Integer(10**k + j) for k in (2, 3, 4, 6, 9, 12, 18, 30) for j in (0, 1)]
        values += [sp.Integer(sp.nextprime(10**k)) for k in (2, 4, 9)]
        values += [v for k in (4, 9, 30) for v in (sp.Rational(1, 10**k), 10**k + half)]
    else:
        scales = [sp.Integer(10) ** k for k in (-3, -2, -1, -1, -1, 0, 0, 1, 2)]
        values = [s * sp.Rational(rng.randrange(1, 10**6), 10**5 + 3) for s in 12 * scales]
        values += map(sp.Integer, range(2, 42))
    return [*values, *(-value for value in values), *[sp.S.Zero] * 4 * (kind == "edge")]


@cache
def _pool(facts: frozenset[tuple[str, bool]], kind: str, off_the_line: bool) -> list[sp.Expr]:
    """The candidates of a kind that meet the assumptions."""

    def allowed(values: Iterable[sp.Expr]) -> list[sp.Expr]:
        return [v for v in values if check_assumptions(v, **dict(facts)) is not False]

    plain = _candidates(kind)
    found = allowed(plain)
    if off_the_line or not found:
        others = random.Random(1).sample(plain, len(plain))
        found += allowed(a + sp.I * b for a, b in zip(plain, others, strict=True))
    for unit in (sp.sqrt(2), sp.pi, sp.I):
        found = found or allowed(unit * value for value in plain)
    return found


def solutions(formula: sp.Expr, symbol: sp.Symbol, point: Point) -> list[sp.Expr] | None:
    """All the real zeros in one symbol, the others being at ``point``; None if they are unknown."""
    others = {other: value for other, value in point.items() if other != symbol}
    variable = sp.Dummy(real=True)
    formula = rationalise(formula).xreplace(others | {symbol: variable})
    top = sp.numer(sp.together(formula))
    if top.free_symbols != {variable}:
        return None if top.free_symbols or top == 0 else []
    polynomial = top.as_poly(variable)
    if polynomial is not None and (polynomial.domain.is_ZZ or polynomial.domain.is_QQ):
        return list(dict.fromkeys(polynomial.real_roots())) if polynomial.degree() <= 30 else None
    with contextlib.suppress(ValueError, NotImplementedError, TypeError):
        left, values = invert_real(top, 0, variable)
        if left == variable and isinstance(values, sp.FiniteSet | type(sp.EmptySet)):
            return sorted(values, key=str)
    return None


def _switches(formulas: sp.Tuple) -> Iterator[sp.Expr]:
    """Expressions that vanish where a formula changes from one case to another."""
    for node in sp.ordered(formulas.atoms(*STEPS, *STAIRS, sp.Rel)):
        if isinstance(node, sp.Max | sp.Min | sp.KroneckerDelta | sp.Rel):
            yield from (a - b for a, b in itertools.combinations(node.args[:5], 2))
        elif isinstance(node, STAIRS):
            ratio = node.args[0] / node.args[1] if isinstance(node, sp.Mod) else node.args[0]
            yield from (ratio - stair for stair in (0, 1, 2, -1))
        else:
            yield node.args[0]


class Points:
    """Seeded points for some formulas. Every value meets all the assumptions of its symbol.

    A symbol with none is real, unless the formulas speak of complex numbers. Sizes of matrices and
    ends of sums are small whole numbers. ``symmetric`` makes square matrices so.
    """

    def __init__(self, formulas: sp.Tuple, symmetric: bool) -> None:
        self._formulas, self._symmetric, self._rng = formulas, symmetric, random.Random(0)
        self._matrices = sorted(formulas.atoms(sp.MatrixSymbol), key=str)
        self.symbols = sorted(named(formulas) - {*self._matrices}, key=str)
        shapes = [m.shape for m in formulas.atoms(sp.MatrixExpr)]
        powers = [power.exp for power in formulas.atoms(sp.MatPow)]
        limits = [loop.limits for loop in formulas.atoms(sp.Sum, sp.Product)]
        self._sizes = sp.Tuple(*shapes, *powers).free_symbols
        self._ends = sp.Tuple(*limits).free_symbols
        self._tensors = formulas.has(sp.MatrixExpr, sp.Indexed)
        declared = (s.is_complex and not s.is_real for s in self.symbols)
        self.complex = formulas.has(*COMPLEX) or any(declared)
        nodes = sum(1 for _ in sp.preorder_traversal(formulas))
        nodes *= 1 + 10 * len(limits) + 100 * formulas.has(sp.MatrixExpr, sp.Integral, sp.oo)
        self._count = max(_FEWEST, min(_MOST, _NODES // nodes))

    def allows(self, symbol: sp.Symbol, value: sp.Expr) -> bool:
        if symbol in self._sizes and not (value.is_Integer and 1 <= value <= 12):
            return False
        return check_assumptions(value, against=symbol) is not False

    def draw(self, node: sp.Expr, kind: str = "ordinary") -> sp.Expr:
        """A value for a symbol, a tensor's entry or an undefined function."""
        if node in self._sizes or node in self._ends:
            top = 5 if self._tensors else 12
            first = 0 if node.is_integer or node.is_nonnegative else 1
            run = {"edge": range(first, 4), "large": range(top, 5 * top)}.get(kind)
            run = range(2, top + 1) if run is None or (self._tensors and kind == "large") else run
            pools = (
                [v for v in map(sp.Integer, r) if self.allows(node, v)] for r in (run, range(13))
            )
            if pool := next(filter(None, pools), None):
                return self._rng.choice(pool)
        facts = node.assumptions0 or getattr(node.func, "_kwargs", {})
        for wanted in (kind, "ordinary", "edge"):
            pool = _pool(frozenset(facts.items()), wanted, self.complex)
            if self._tensors and wanted == "large":
                pool = [v for v in pool if abs(v) < 2000]
            if pool:
                return self._rng.choice(pool)
        raise ValueError(f"No finite number has the assumptions of {node}; drop some of them.")

    def _matrix(self, matrix: sp.MatrixSymbol, point: Point) -> sp.ImmutableMatrix:
        scale = self._rng.choice((1, 10, 100, 1000))

        def entry(*_: int) -> sp.Expr:
            real, imaginary = (sp.Rational(self._rng.randint(-99, 99), 17 * scale) for _ in "ri")
            return real + sp.I * imaginary * int(self.complex)

        rows, columns = sp.Tuple(*matrix.shape).xreplace(point)
        value = sp.ImmutableMatrix(max(rows, 0), max(columns, 0), entry)
        return value + value.T if self._symmetric and rows == columns else value

    def _completed(self, point: Point) -> Point:
        return point | {matrix: self._matrix(matrix, point) for matrix in self._matrices}

    def of(self, *kinds: str) -> Point:
        """A point whose values are each of one of these kinds."""
        return self._completed({s: self.draw(s, self._rng.choice(kinds)) for s in self.symbols})

    def _with(self, point: Point, symbol: sp.Symbol, values: Iterable[sp.Expr]) -> Iterator[Point]:
        scalars = {s: point[s] for s in self.symbols}
        for value in dict.fromkeys(values):
            if self.allows(symbol, value):
                yield self._completed(scalars | {symbol: value})

    def _around_steps(self) -> Iterator[Point]:
        for switch in _switches(self._formulas):
            for symbol in sorted((s for s in named(switch) if not s.is_Matrix), key=str):
                # A sum meets a step in its index if it runs far enough.
                ends = sorted(self._ends & {*self.symbols}, key=str)
                moved = [symbol] if symbol in self.symbols else ends
                for kind in ("ordinary", "edge") * min(3, len(self.symbols)):
                    point = self.of(kind)
                    loose = {s: self.draw(s, "edge") for s in sp.ordered(named(switch) - {*point})}
                    for root in solutions(switch, symbol, point | loose) or ():
                        near = sp.Rational(root if root.is_Rational else root.n(DIGITS // 2))
                        tiny = (abs(near) or 1) / sp.Integer(10) ** 20
                        whole = (sp.floor(near) + k for k in range(-1, 3))
                        exact = [] if root.has(sp.CRootOf) else [root]
                        values = [*exact, *whole, near - tiny, near + tiny, 2 * near, near / 2]
                        for other in moved:
                            yield from self._with(point, other, values)

    def _one_at_a_time(self) -> Iterator[Point]:
        """Zero and the largest values for each symbol; for a lone one, a run of whole numbers."""
        for symbol in self.symbols:
            values = [0, 1, -1]
            if not self._tensors and symbol not in self._ends:
                values += [sign * (10**k + j) for k in (3, 30) for sign in (1, -1) for j in (0, 1)]
            if len(self.symbols) == 1 and self._count > _MOST // 2:
                values += range(-12, 65)
            if symbol in self._ends and not (symbol.is_integer or symbol.is_nonnegative):
                values = [value for value in values if value > 0]
            yield from self._with(self.of("ordinary"), symbol, map(sp.Integer, values))

    def __iter__(self) -> Iterator[Point]:
        """Simple points come first, so that a counterexample is easy to read."""
        if not self.symbols and not self._tensors:
            yield {}
            return
        mixes = [("edge",), ("ordinary",), ("ordinary",), ("edge", "ordinary", "large"), ("large",)]
        for kinds in itertools.islice(itertools.cycle(mixes), self._count):
            yield self.of(*kinds)
        yield from self._one_at_a_time()
        yield from self._around_steps()
