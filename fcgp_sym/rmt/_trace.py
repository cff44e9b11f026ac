"""The normalised trace of a matrix expression, as a derivation that can be evaluated."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import sympy as sp

from .._algebra.pencil import Dyson, Pencil, dyson, linearize, scalarize
from .._base.checks import choice, integer
from .._base.precision import mp, working
from .._base.progress import progress
from .._codegen.scalar import BACKENDS, by_name
from ..derive._core.derivation import Derivation, Step, equation
from ._evaluation import Problem, Solution, read_values


def matrix_expression(expr: Any) -> sp.MatrixExpr:
    if not isinstance(expr, sp.MatrixExpr):
        raise ValueError(
            "expr must be a SymPy matrix expression made from rmt.gaussian, rmt.covariance and "
            f"sympy.Identity, not {type(expr).__name__}."
        )
    return expr


def trace(expr: sp.MatrixExpr) -> "Trace":
    """Derive the equations for ``tr(expr) / size`` when all sizes are large.

    ``expr`` is any square expression in ``gaussian`` and ``covariance`` matrices and
    ``sympy.Identity``, made of sums, products, transposes, inverses and scalar factors. Its linear
    pencil gives the fixed point ``(Z - H(G)) G = 1`` of Far, Oraby, Bryc and Speicher (2006). The
    result is the leading order as the sizes grow, with each variance times a size held fixed.
    """
    pencil = linearize(matrix_expression(expr))
    return Trace(expr, pencil, dyson(pencil), ())


class Trace(Derivation):
    """A normalised trace, or a derivative of one. Make it with ``rmt.trace``.

    ``matrix`` is the expression traced and ``pencil`` its linear pencil, a SymPy block matrix.
    ``expr`` gives the trace in terms of ``unknowns``, which solve ``equations``.
    """

    def __init__(
        self, matrix: sp.MatrixExpr, pencil: Pencil, system: Dyson, by: tuple[sp.Symbol, ...]
    ) -> None:
        self._problem, self._system, self._by = Problem(pencil, system), scalarize(system), by
        self.matrix, self.pencil = matrix, pencil.as_matrix()
        self.unknowns, self.equations = tuple(self._system.unknowns), self._system.equations
        (value,) = self._system.values
        super().__init__("A normalised trace", value, self._steps(value))

    def _steps(self, value: sp.Expr) -> list[Step]:
        pencil, tau = self._problem.pencil, sp.Symbol("tau")
        fixed_point = (
            "Let G[i, j] be the normalised trace of block (i, j) of the pencil's inverse. For "
            "large sizes (Z - H(G)) G = 1, where Z is the constant part of the pencil and H pairs "
            "each Gaussian matrix with its transpose. "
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
        return [
            Step("Let tau be the trace, divided by the size, of", self.matrix),
            Step(
                "Name each intermediate vector in the product of this matrix with a vector. They "
                f"solve a linear system with blocks of sizes {', '.join(map(str, pencil.sizes))}, "
                "the linear pencil",
                self.pencil,
            ),
            Step(fixed_point + "Without the unknowns that vanish or repeat:", self.equations),
            Step(
                "At the physical solution",
                equation(sp.Derivative(tau, *self._by) if self._by else tau, value),
            ),
        ]

    @property
    def arguments(self) -> tuple[sp.Symbol, ...]:
        """The sizes and other parameters, in order of name."""
        return self._problem.parameters

    def evaluate(self, values: Mapping[Any, Any] | None = None, *, dps: int | None = None) -> Any:
        """The trace at the physical solution, as a float or to ``dps`` digits.

        ``values`` maps each symbol, or its name, to a real or complex number. Arrays broadcast.
        """
        arrays = read_values(values, self.arguments)
        shape = arrays[0].shape if arrays else ()
        points = list(np.ndindex(shape))
        results = [
            Solution(self._problem, [array[point] for array in arrays]).trace(dps)
            for point in (progress(points, desc="evaluating") if shape else points)
        ]
        return np.reshape(results, shape) if shape else results[0]

    def solve(
        self, values: Mapping[Any, Any] | None = None, *, dps: int | None = None
    ) -> dict[sp.Symbol, Any]:
        """The physical value of each of ``unknowns``, at one set of values."""
        solution = solution_at(self._problem, values)

        def compute() -> list[Any]:
            G = solution.in_mpmath()[0]
            return [G[entry] for entry in self._system.unknowns.values()]

        return dict(zip(self.unknowns, solution.to_digits(compute, dps), strict=True))

    def diff(self, parameter: sp.Symbol | str, *, order: int = 1) -> "Trace":
        """The derivative in a parameter or a size, with its own equations and ``evaluate``."""
        symbols = {symbol.name: symbol for symbol in self.arguments}
        symbol = symbols[choice("parameter", str(parameter), symbols)]
        system = self._problem.system
        for _ in range(integer("order", order)):
            system = system.diff(symbol)
        return Trace(self.matrix, self._problem.pencil, system, self._by + (symbol,) * order)

    def lambdify(self, backend: str = "numpy") -> Callable[..., Any]:
        """``evaluate`` as a function of ``arguments``; "mpmath" works at the caller's precision."""
        choice("backend", backend, BACKENDS)
        names = [symbol.name for symbol in self.arguments]

        def function(*first: Any, **named: Any) -> Any:
            values = dict(zip(names, by_name(names, first, named), strict=True))
            with working():
                dps = None if backend == "numpy" else mp.dps
            return self.evaluate(values, dps=dps)

        return function


def solution_at(problem: Problem, values: Any) -> Solution:
    """The solution at values that must be single numbers."""
    arrays = read_values(values, problem.parameters)
    if any(array.ndim for array in arrays):
        raise ValueError("values must hold single numbers here; only evaluate takes arrays.")
    return Solution(problem, [array[()] for array in arrays])
