"""Means and joint cumulants of traces, entries and determinants, exact at any size."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import sympy as sp

from .._algebra.moments import Expansion, check_exists
from .._algebra.pencil import RandomMatrix
from .._algebra.wick.diagrams import MAX_WORK, TooMuchWorkError
from .._base.checks import integer, positive
from ..derive._core.derivation import Derivation, Step, equation, recorded
from ..derive._matrices.weingarten import GROUPS, SOURCE, weingarten_equation
from ._arrays import fixed_symbols, length, named
from ._scalars import Estimate, Point, points, sampled
from ._trace import Trace, as_function

_MOST_SHOWN = 12  # Weingarten functions; derive.weingarten prints all


class Cumulant(Derivation):
    """A mean or a joint cumulant, exact at any size. Make it with ``rmt.cumulant``.

    ``expr`` has the sizes, the variances, and traces and entries of the fixed matrices. It holds
    under ``conditions``: a Haar matrix is at least as large as its degree, which is half its
    number of factors, and an inverse's moment exists. ``evaluate`` is also right below the
    degree.

    For traces of polynomials in Gaussian and fixed matrices, ``expr`` is the sum of ``by_genus``,
    a dict from each genus to its part; otherwise that is None. Genus 0 is the leading order, and
    each half a unit costs one power of the sizes: real matrices have surfaces of every half genus,
    as they need not be orientable.
    """

    def __init__(self, traces: tuple[sp.Expr, ...], max_work: float) -> None:
        self.traces = traces
        self._sum = found = Expansion(traces, max_work)
        self.by_genus = found.by_genus() if found.has_genus else None
        degrees: dict[sp.Expr, int] = {}
        for weight in found.weights:
            degrees[weight.size] = max(degrees.get(weight.size, 0), sum(weight.mu))
        self._degrees = tuple(
            sp.GreaterThan(n, k, evaluate=False)
            for n, k in degrees.items()
            if k > 1 and not (n.is_Integer or (n - k).is_nonnegative)
        )
        self._exists = {x: rule for x, rule in found.exists.items() if rule.free_symbols}
        result, name = found.total(), "mu" if len(traces) == 1 else "kappa"
        what = "mean of" if len(traces) == 1 else "joint cumulant of"
        conditions = (*self._exists.values(), *self._degrees)
        steps = [
            Step(f"Let {name} be the {what}", traces),
            *self._pairing_steps(name),
            Step(
                "In all," if conditions else "In all, exactly at any size,", equation(name, result)
            ),
        ]
        only_traces = found.has_genus or all(isinstance(x, sp.Trace) for x in traces)
        kind = "trace" if only_traces else "scalar"
        title = f"The {what} {f'a {kind}' if len(traces) == 1 else f'{kind}s'}"
        super().__init__(title, result, steps, conditions=conditions)

    def _pairing_steps(self, name: str) -> Iterator[Step]:
        found = self._sum
        kept = " The cumulant keeps those that connect all its arguments." * (len(self.traces) > 1)
        if self.by_genus is not None:
            listed = self.by_genus or {0: sp.S.Zero}
            yield Step(
                "By Wick's theorem, sum over the pairings of the Gaussian matrices. Each glues the "
                f"traces into a surface.{kept} A face gives a size, or a trace of fixed matrices. "
                f"There are {sum(found.tally.values()):,} pairings; by genus, which is half an "
                "integer where the surface cannot be oriented, they give",
                tuple(equation(f"{name}_{float(g):g}", x) for g, x in listed.items()),
            )
            return
        yield Step(
            "Write each argument in traces: an entry by unit vectors, and a determinant by "
            "Newton's identities. Sum over the pairings of each random matrix with its conjugate. "
            "A loop of indices gives a size, or a trace or an entry of fixed matrices."
            + " The cumulant follows from the moments."
            * (len(self.traces) > 1)
        )
        if found.weights:
            groups = dict.fromkeys(f"{GROUPS[x.field]}({x.size})" for x in found.weights)
            weights = sorted(found.weights, key=lambda x: (x.field, str(x.size), sum(x.mu), x.mu))
            many = len(weights) > _MOST_SHOWN
            shown = tuple(weingarten_equation(x.mu, x.size, x.field) for x in weights[:_MOST_SHOWN])
            yield Step(
                "The rows and the columns of a Haar matrix pair separately. The lengths of the "
                "loops that the two pairings form give their weight, a Weingarten function of "
                f"{' or '.join(groups)}. "
                + (f"Of the {len(weights)} needed, the first are" if many else "These are"),
                shown,
                assumed=SOURCE,
            )
        if self._degrees:
            yield Step(
                "At a smaller size some partitions drop out of these functions, and evaluate "
                "leaves them out. The formulas hold for",
                self._degrees,
            )
        if found.wishart:
            yield Step(
                "A Wishart matrix does not change if its factor is turned by a Haar matrix, and "
                "Stein's lemma then pairs that factor off. The pairings of its inverse are "
                "weighted by Weingarten functions at a negative size, and a power of its "
                "determinant only changes the number of its columns."
                + " The moments exist for"
                * bool(self._exists),
                tuple(self._exists.values()) or None,
                assumed="Matsumoto, arXiv 1004.4717; Bartlett's decomposition",
            )

    @property
    def arguments(self) -> tuple[sp.Symbol, ...]:
        """The symbols of ``expr`` and of its ``conditions``, in order of name."""
        return tuple(sorted(sp.Tuple(self.expr, *self.conditions).free_symbols, key=str))

    def evaluate(self, values: Mapping[Any, Any] | None = None) -> Any:
        """The value as a float, or as a complex number if it is not real.

        ``values`` is as in ``Trace.evaluate``, and a fixed matrix may be complex. A Haar matrix may
        be smaller than its degree. Sizes at which the moment does not exist are refused.
        """
        # The spelling rests on the roots and inverses, so check those too that it has taken out.
        given = named(values)
        powers = [
            x
            for x in sp.Tuple(*self.traces).atoms(sp.MatPow)
            if fixed_symbols(x) and not x.has(RandomMatrix)
            if all(matrix.name in given for matrix in fixed_symbols(x))
        ]
        needed = sp.Tuple(self.expr, *self.conditions, *powers)
        grid = points(needed, sp.Tuple(*self.traces), values, self._sum.real)
        found = np.vectorize(partial(self._value, powers), otypes=[complex])(grid)
        return (found if found.imag.any() else found.real)[()]

    def _value(self, powers: list[sp.MatPow], point: Point) -> complex:
        self._check(point)
        for power in powers:
            point.matrix(power, point.arrays(power))
        if all(rule.xreplace(point.at) for rule in self._degrees):
            return point.exactly(self.expr)
        return point.exactly(self._sum.total(point.at))

    def _check(self, point: Point) -> None:
        at = point.at
        for size in {n for x in sp.Tuple(*self.traces).atoms(sp.MatrixSymbol) for n in x.shape}:
            if size.free_symbols <= at.keys():
                length(size, point.number)
        for part in self._sum.selections:
            start, count, size = sp.Tuple(part.start, part.count, part.size).xreplace(at)
            whole = all(x.is_Integer or not x.is_number for x in (start, count))
            if not whole or any(x.is_negative for x in (start, count - 1, size - start - count)):
                raise ValueError(
                    "values must keep each index and slice whole and within its matrix, but one "
                    f"takes {count} from {start} on, of {size}. Indices start at 0."
                )
        for matrix, rule in self._exists.items():
            check_exists(matrix, rule.func(*sp.Tuple(*rule.args).xreplace(at), evaluate=False))

    def sample(
        self, values: Mapping[Any, Any] | None = None, *, draws: int = 2000, seed: int = 0
    ) -> Estimate:
        """The same quantity from ``draws`` sampled matrices, as ``(value, error)``.

        ``values`` has one number for each symbol of the arguments. The error is the standard one,
        by the jackknife; it needs moments of twice the degree to exist.
        """
        question = sp.Tuple(*self.traces)
        grid = points(question, question, values, self._sum.real)
        if grid.ndim:
            raise ValueError("values must have one number for each symbol here, not an array.")
        self._check(point := grid.item())
        generator = np.random.default_rng(integer("seed", seed, minimum=0))
        return sampled(self.traces, point, integer("draws", draws, minimum=10), generator)

    def lambdify(self, backend: str = "numpy") -> Callable[..., Any]:
        """``expr`` as a function of ``arguments``.

        With fixed matrices, indices or ``conditions``, NumPy's is ``evaluate``.
        """
        matrices = self.expr.has(sp.MatrixExpr, sp.Sum, sp.KroneckerDelta)
        if backend == "numpy" and (matrices or self.conditions):
            return as_function(self.arguments, self.evaluate)
        if matrices:
            raise ValueError("backend must be 'numpy' where there are fixed matrices or indices.")
        return super().lambdify(backend)


@recorded("rmt.cumulant")
def cumulant(*traces: Any, max_work: float = MAX_WORK) -> Cumulant:
    """Derive a joint cumulant, exactly at any size: of one argument its mean, of two a covariance.

    - ``traces``: each a polynomial in traces, entries, determinants of numeric size, and their
      conjugates. It may use ``re``, ``im``, even powers of ``abs``, and ``Sum`` over indices, which
      start at 0. A matrix stands for its trace, which is not divided by the size. No argument is
      conjugated: the variance of a complex z is ``cumulant(z, conjugate(z))``.
    - ``max_work``: the limit on the work, which grows with the degree but not with the sizes. A
      degree that must pass it is refused at once, and other work stops when it gets there.

    The matrices are polynomials in ``gaussian``, ``haar`` and fixed ones, with slices and blocks. A
    fixed matrix may be complex. One under a root is real and symmetric, so write a complex
    covariance as ``L * L.adjoint()``.

    Haar and fixed matrices may be inverted. So may a Wishart matrix, also between square fixed or
    Haar factors, and its determinant may have any whole power. For an n by m matrix X, a product of
    k inverses of ``X * X.adjoint()`` needs ``m >= n + 2 k`` if X is real, and ``m >= n + k`` if it
    is complex (Matsumoto, arXiv 1004.4717). A factor X beside an inverse takes back half of it. The
    count is made term by term, so it can refuse a minor whose divergences happen to cancel. The
    determinant of a sum is written in traces, which reaches a size of about 10.

    Returns a ``Cumulant``.

    >>> U = fc.rmt.haar("U", sp.Symbol("n"), field="complex")
    >>> fc.rmt.cumulant(abs(U[0, 0]) ** 4).expr
    2/(n*(n + 1))
    >>> Y = fc.rmt.gaussian("Y", 3, sp.Symbol("m"))
    >>> fc.rmt.cumulant(1 / sp.Determinant(Y * Y.T)).expr
    1/((m - 4)*(m - 3)*(m - 2))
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
    except (TooMuchWorkError, RecursionError):
        raise ValueError(
            f"These traces are past the limit max_work={limit:g} (work of 1e5 takes a few "
            "seconds); lower the powers, raise max_work, or use rmt.trace for the leading order."
        ) from None
