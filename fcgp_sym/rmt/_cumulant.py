"""Means and joint cumulants of traces, exact at any size."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import numpy as np
import sympy as sp

from .._algebra.pencil import (
    CovarianceMatrix,
    Gaussian,
    Speller,
    diagonal,
    joint_spectrum,
    leaves,
    under_roots,
)
from .._algebra.wick.diagrams import MAX_WORK, TooMuchWorkError
from .._algebra.wick.traces import Word, surfaces, terms_of
from .._base.checks import exact, positive
from ..derive._core.derivation import Derivation, Step, equation, recorded
from ._arrays import (
    array_of,
    check_shapes,
    fixed_symbols,
    length,
    named,
    number_at,
    on_arrays,
    read_values,
)
from ._trace import Trace, as_function


class Cumulant(Derivation):
    """A mean or a joint cumulant of traces, exact at any size. Make it with ``rmt.cumulant``.

    ``expr`` is a polynomial in the sizes, the variances and traces of the fixed matrices. It is
    the sum of ``by_genus``, a dict from each genus to its part. Genus 0 is the leading order, and
    each half a unit costs one power of the sizes: real matrices have surfaces of every half genus,
    as they need not be orientable.
    """

    def __init__(self, traces: tuple[sp.Expr, ...], max_work: float) -> None:
        parts: dict[sp.Rational, list[sp.Expr]] = defaultdict(list)
        pairings: Counter[sp.Rational] = Counter()
        terms = terms_of(traces, max_work)
        trace_of = cache(partial(_trace_of, Speller(traces)))
        for genus, count, factor, faces in surfaces(terms, len(traces), max_work):
            parts[genus].append(sp.Mul(count, factor, *map(trace_of, faces)))
            pairings[genus] += count
        totals = {genus: sp.expand(sp.Add(*parts[genus]), deep=False) for genus in sorted(parts)}
        self.traces = traces
        self.by_genus = {genus: _tidy(total) for genus, total in totals.items() if total != 0}
        result, name = _tidy(sp.Add(*totals.values())), "mu" if len(traces) == 1 else "kappa"
        what = "mean of" if len(traces) == 1 else "joint cumulant of"
        kept = (
            "" if len(traces) == 1 else " The cumulant keeps those that connect all its arguments."
        )
        listed = self.by_genus or {0: sp.S.Zero}
        steps = [
            Step(f"Let {name} be the {what}", traces),
            Step(
                "By Wick's theorem, sum over the pairings of the Gaussian matrices. Each glues the "
                f"traces into a surface.{kept} A face gives a size, or a trace of fixed matrices. "
                f"There are {pairings.total():,} pairings; by genus, which is half an integer "
                "where the surface cannot be oriented, they give",
                tuple(equation(f"{name}_{float(g):g}", x) for g, x in listed.items()),
            ),
            Step("In all, exactly at any size,", equation(name, result)),
        ]
        super().__init__(f"The {what} {'a trace' if len(traces) == 1 else 'traces'}", result, steps)

    def evaluate(self, values: Mapping[Any, Any] | None = None) -> Any:
        """The value as a float. ``values`` is as in ``Trace.evaluate``, with real numbers."""
        given, traces = named(values), self.expr.atoms(sp.Trace)
        # The spelling rests on the roots and inverses, so check those too that it has taken out.
        powers = [
            x
            for x in sp.Tuple(*self.traces).atoms(sp.MatPow)
            if fixed_symbols(x) and not x.has(Gaussian)
            if all(matrix.name in given for matrix in fixed_symbols(x))
        ]
        needed = sp.Tuple(self.expr, *powers)
        matrices = fixed_symbols(needed)
        shapes = [size for x in needed.atoms(sp.MatrixSymbol) for size in x.shape]
        symbols = [x for x in sp.Tuple(needed, *shapes).free_symbols if not x.is_Matrix]
        arrays, fixed = read_values(values, symbols, matrices)
        sizes = {size for x in sp.Tuple(*self.traces).atoms(sp.MatrixSymbol) for size in x.shape}

        def value(*given: Any) -> float:
            at = {x: exact(f"values[{x}]", v) for x, v in zip(symbols, given, strict=True)}
            number = partial(number_at, at)
            check_shapes(fixed, number)
            for size in sizes:
                if size.free_symbols <= at.keys():
                    length(size, number)
            known = {x: array_of(x, fixed, number).matrix for x in needed.atoms(sp.MatrixSymbol)}
            for power in powers:
                on_arrays(power, known, number)
            sums = {x: sp.Rational(np.trace(on_arrays(x.arg, known, number))) for x in traces}
            return number(self.expr.xreplace(sums))

        return np.vectorize(value, otypes=[float])(*arrays)[()] if arrays else value()

    def lambdify(self, backend: str = "numpy") -> Callable[..., Any]:
        """``expr`` as a function of ``arguments``. With fixed matrices, that is ``evaluate``."""
        if self.expr.has(sp.Trace) and backend == "numpy":
            return as_function(self.arguments, self.evaluate)
        if self.expr.has(sp.Trace):
            raise ValueError("backend must be 'numpy' where there are fixed matrices.")
        return super().lambdify(backend)


def _tidy(polynomial: sp.Expr) -> sp.Expr:
    traces = {trace: sp.Dummy() for trace in sorted(polynomial.atoms(sp.Trace), key=str)}
    plain = sp.factor_terms(sp.together(sp.expand(polynomial.xreplace(traces))))
    return plain.xreplace({name: trace for trace, name in traces.items()})


def _trace_of(speller: Speller, word: Word) -> sp.Expr:
    """The trace of a product of fixed matrices, as a number if their entries are known."""
    if all(isinstance(x, sp.MatrixBase) for x, _ in word):
        return sp.MatMul(*(letter.as_matrix() for letter in word)).doit().trace()
    scalar, product = speller.trace([letter.as_matrix() for letter in word])
    inside = list({x for leaf in leaves(product) for x in under_roots(leaf)})
    if not all(isinstance(x, CovarianceMatrix) for x in inside):
        return scalar * sp.Trace(product)
    entry, eigenvalues = diagonal(product), [x.eigenvalue for x in inside]
    terms = (
        share * entry.xreplace(dict(zip(eigenvalues, at, strict=True)))
        for share, at in joint_spectrum(inside)
    )
    if (mean := sp.Add(*terms)).has(sp.zoo, sp.nan):
        raise ValueError(f"traces is singular: {product} inverts a zero eigenvalue. Add a ridge.")
    return scalar * product.rows * mean


@recorded("rmt.cumulant")
def cumulant(*traces: Any, max_work: float = MAX_WORK) -> Cumulant:
    """Derive the joint cumulant of traces, exactly at any size; of one trace, its mean.

    Each is a ``sympy.Trace`` of a polynomial in ``gaussian`` and fixed matrices, or a sum or
    product of such; a matrix stands for its trace. They are not divided by the size. Two traces
    give their covariance. Work of 1e5 takes a few seconds, and more than ``max_work`` is refused.
    """
    limit = float(positive("max_work", max_work))
    if any(isinstance(trace, Trace) for trace in traces):
        raise ValueError(
            "traces has a result of rmt.trace, which is normalised and of leading order. Write "
            "sympy.Trace(matrix) in its place."
        )
    if not traces or not all(isinstance(trace, sp.Expr) for trace in traces):
        raise ValueError(
            "traces must be one or more SymPy traces, as in cumulant(sympy.Trace(X * X.T)), not "
            f"{', '.join(type(trace).__name__ for trace in traces) or 'nothing'}."
        )
    if any(trace.is_Matrix and trace.is_square is False for trace in traces):
        raise ValueError("traces has a matrix that is not square, and so has no trace.")
    try:
        return Cumulant(tuple(sp.Trace(x) if x.is_Matrix else x for x in traces), limit)
    except TooMuchWorkError:
        raise ValueError(
            f"These traces are past the limit max_work={limit:g} (work of 1e5 takes a few "
            "seconds); lower the powers, raise max_work, or use rmt.trace for the leading order."
        ) from None
