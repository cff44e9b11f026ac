"""The normalised trace of a matrix expression, as a derivation that can be evaluated."""

import warnings
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
import sympy as sp

from .._algebra.pencil import SOURCE, System, in_traces, linearize, scalarize
from .._base.checks import choice, integer
from .._base.errors import ApproximationWarning
from .._base.precision import mp, working
from .._base.progress import progress
from .._codegen.scalar import BACKENDS, by_name
from ..derive._core.derivation import Derivation, Step, equation, recorded
from ._charts import solved
from ._evaluation import CompiledPencil, Solution
from ._finite import next_order

_MOST_NEXT_ORDER = 0.01


def matrix_expression(expr: Any) -> sp.MatrixExpr:
    if not isinstance(expr, sp.MatrixExpr):
        raise ValueError(
            "expr must be a SymPy matrix expression made from rmt.gaussian, rmt.haar, "
            f"rmt.covariance, MatrixSymbol and Identity, not {type(expr).__name__}. An array goes "
            "in values, for a MatrixSymbol."
        )
    return expr


def _warn_of_small_sizes(traces: list[Any], terms: list[complex | None]) -> None:
    """Warn of the trace whose next order is the largest share of it."""
    shares = [
        (abs(term) / abs(trace) if trace else np.inf, complex(trace).real, term.real)
        for trace, term in zip(traces, terms, strict=True)
        if term
    ]
    share, trace, term = max(shares, default=(0, 0, 0))
    if None in terms:
        finding = "The sizes may be small: expr is too long for its next order to be computed."
    elif share > _MOST_NEXT_ORDER:
        finding = (
            f"The sizes are small: the trace is {trace:.3g} to leading order, and the next order "
            f"adds about {term:.2g}."
        )
    else:
        return
    warnings.warn(
        f"{finding} For a polynomial, rmt.cumulant is exact at any size. Pass warn=False if the "
        "sizes only stand for their ratios.",
        ApproximationWarning,
        stacklevel=3,
    )


@recorded("rmt.trace")
def trace(expr: sp.MatrixExpr) -> "Trace":
    """Derive the equations for ``tr(expr) / size`` when all sizes are large.

    ``expr`` is any square expression in ``gaussian``, ``haar`` and ``covariance`` matrices, fixed
    ones (``sympy.MatrixSymbol``) and ``sympy.Identity``, made of sums, products, transposes,
    adjoints, inverses, blocks, slices and scalar factors. Its linear pencil gives the fixed point
    ``(Z - H(G)) G = 1`` of Far, Oraby, Bryc and Speicher (2006). The result is the leading order as
    the sizes grow, with each variance times a size held fixed. For a polynomial, ``cumulant`` is
    exact at any size.

    Fixed matrices are real, and need not be square or symmetric, nor commute. A symmetric one with
    no negative eigenvalue may have any power. Those that commute cost one eigendecomposition, and
    one that only stands between Gaussian matrices a singular value decomposition; the last eight
    are kept. Otherwise each step inverts the pencil at its full size, and a trace is refused unless
    about six digits are right. A float32 matrix is symmetric if it is so to its own precision.

    >>> X = fc.rmt.gaussian("X", 500, 1000)
    >>> round(fc.rmt.trace((X * X.T / 1000).inv()).evaluate(), 6)
    2.0
    """
    if isinstance(expr, sp.Trace):
        raise ValueError("expr must be the matrix itself, without sympy.Trace around it.")
    return Trace(expr, CompiledPencil(linearize(matrix_expression(expr))))


class Trace(Derivation):
    """A normalised trace to leading order, or a derivative of one. Make it with ``rmt.trace``.

    ``matrix`` is the expression traced and ``pencil`` its linear pencil, a SymPy block matrix.
    ``expr`` gives the trace in terms of ``unknowns``, which solve ``equations``.
    """

    def __init__(self, matrix: sp.MatrixExpr, problem: CompiledPencil | None = None) -> None:
        if problem is None:
            raise ValueError(
                "rmt.Trace is what rmt.trace(matrix) returns. For rmt.cumulant, write "
                "sympy.Trace(matrix)."
            )
        # The rest is derived when it is asked for: evaluate needs none of it.
        self.title, self.matrix, self._problem = "A normalised trace", matrix, problem
        self._by = problem.by

    @cached_property
    def _system(self) -> System:
        pencil, system = self._problem.pencil, self._problem.system
        return in_traces(system, pencil.sizes) if pencil.fixed else scalarize(system)

    @cached_property
    def pencil(self) -> sp.BlockMatrix:
        return self._problem.pencil.as_matrix()

    @cached_property
    def unknowns(self) -> tuple[sp.Symbol, ...]:
        return tuple(self._system.unknowns)

    @cached_property
    def equations(self) -> tuple[sp.Eq, ...]:
        return self._system.equations

    @cached_property
    def expr(self) -> sp.Expr:
        return self._system.values[0]

    @cached_property
    def steps(self) -> tuple[Step, ...]:  # type: ignore[override]
        pencil, tau = self._problem.pencil, sp.Symbol("tau")
        fixed_point = (
            "Let G[i, j] be the normalised trace of block (i, j) of the pencil's inverse. For "
            "large sizes (Z - H(G)) G = 1, where Z is the constant part of the pencil and H pairs "
            "each random matrix with its adjoint. "
        )
        source = SOURCE
        if self._problem.system.self_energy.ports:
            source += "; Nica and Speicher, Proposition 15.1"
            fixed_point += (
                "For a Haar matrix H reads the cavity K = A - A S K in place of G, where A has the "
                "entries of G between the matrix and its adjoint, and S is the self-energy of the "
                "adjoint. Where K has a pole, the trace is the limit. "
            )
        if self._system.pointwise:
            fixed_point += (
                "A covariance stands for one of its eigenvalues, and g for G before the average "
                "over them. "
            )
        if self._by:
            fixed_point += (
                f"For each derivative, in {', '.join(map(str, self._by))}, G doubles to "
                "[[G, dG], [0, G]]. "
            )
        if pencil.fixed:
            fixed_point += "Z holds the fixed matrices, so invert by blocks, and take the traces:"
        else:
            fixed_point += "Without the unknowns that vanish or repeat:"
        return (
            Step("Let tau be the trace, divided by the size, of", self.matrix),
            Step(
                "Name each intermediate vector in the product of this matrix with a vector. They "
                f"solve a linear system with blocks of sizes {', '.join(map(str, pencil.sizes))}, "
                "the linear pencil",
                self.pencil,
            ),
            Step(fixed_point, self.equations, assumed=source),
            Step("This is the leading order in the sizes; the next is of relative order 1/size."),
            Step(
                "At the physical solution",
                equation(sp.Derivative(tau, *self._by) if self._by else tau, self.expr),
            ),
        )

    @property
    def arguments(self) -> tuple[sp.Symbol, ...]:
        """The sizes, the other parameters and the fixed matrices, in order of name."""
        return tuple(sorted(self._problem.parameters + self._problem.symbols, key=str))

    def evaluate(
        self, values: Mapping[Any, Any] | None = None, *, dps: int | None = None, warn: bool = True
    ) -> Any:
        """The trace at the physical solution, as a float or to ``dps`` digits.

        ``values`` maps each symbol, or its name, to a real or complex number; arrays of them
        broadcast. It maps each fixed matrix to an array, which also gives that matrix's sizes.
        ``dps`` needs fixed matrices that are diagonal, or very small.

        It warns if the sizes are so small that the next order passes 1% of the leading one, or if
        the expression is too long for that order. Pass ``warn=False`` if the sizes only stand for
        their ratios.
        """
        arrays, fixed = self._problem.read(values)
        shape = arrays[0].shape if arrays else ()
        points, results, terms = list(np.ndindex(shape)), [], []
        for point in progress(points, desc="evaluating") if shape else points:
            numbers = [array[point] for array in arrays]
            solution = solved(self._problem, partial(Solution, values=numbers, fixed=fixed))
            results.append(solution.trace(dps))
            terms.append(next_order(solution, self._by) if warn else 0)
        _warn_of_small_sizes(results, terms)
        return np.reshape(results, shape) if shape else results[0]

    def solve(
        self, values: Mapping[Any, Any] | None = None, *, dps: int | None = None
    ) -> dict[sp.Symbol, Any]:
        """The physical value of each of ``unknowns``, at one set of values.

        It raises where a Haar matrix's cavity is infinite, as for ``(U + c)^-1`` with ``|c| < 1``.
        ``evaluate`` still gives the trace there.
        """
        solution, entries = self._problem.at(values), self._system.unknowns.values()
        if dps is not None:
            solution.without_rounding()

        def compute() -> list[Any]:
            G = solution.in_mpmath().G
            return [G[entry] for entry in entries]

        if solution.fits_mpmath:
            return dict(zip(self.unknowns, solution.to_digits(compute, dps), strict=True))
        solution.trace(None)  # raises unless floats can be trusted
        assert solution.root
        return {x: solution.root.G[at].item() for x, at in self._system.unknowns.items()}

    @recorded(".diff")
    def diff(self, parameter: sp.Symbol | str, *, order: int = 1) -> "Trace":
        """The derivative in a parameter or a size, with its own equations and ``evaluate``."""
        symbols = {symbol.name: symbol for symbol in self._problem.parameters}
        symbol = symbols[choice("parameter", str(parameter), symbols)]
        if symbol in self._problem.inner:
            raise ValueError(
                f"parameter {symbol} is inside a root or a block of a fixed matrix, where it has "
                "no derivative here; take differences of evaluate."
            )
        if any(x.has(symbol) for x in sp.Tuple(*self._problem.scalars).atoms(sp.conjugate)):
            raise ValueError(
                f"parameter {symbol} is conjugated in expr, which has no derivative; declare it as "
                f"Symbol('{symbol}', real=True)."
            )
        by = self._by + (symbol,) * integer("order", order)
        return Trace(self.matrix, CompiledPencil(self._problem.pencil, by))

    def lambdify(self, backend: str = "numpy") -> Callable[..., Any]:
        """``evaluate`` as a function of ``arguments``; "mpmath" works at the caller's precision."""
        choice("backend", backend, BACKENDS)

        def evaluate(values: dict[str, Any]) -> Any:
            with working():
                dps = None if backend == "numpy" else mp.dps
            return self.evaluate(values, dps=dps)

        return as_function(self.arguments, evaluate)


def as_function(arguments: tuple[Any, ...], evaluate: Callable[[Any], Any]) -> Callable[..., Any]:
    """``evaluate``, with its values given by position or by name."""
    names = [symbol.name for symbol in arguments]
    return lambda *first, **named: evaluate(
        dict(zip(names, by_name(names, first, named), strict=True))
    )
