"""The cumulant generating function, summed or truncated, and the target shift that it gives."""

import math
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from ..._algebra.wick.calculus import TensorFunction, from_sympy
from ..._algebra.wick.diagrams import MAX_WORK
from ..._algebra.wick.notation import as_matrix, entry, index_symbols, to_sympy
from ..._algebra.wick.sectors import BlockMatrix, Sector, sectors, trace_of_product
from ..._algebra.wick.tensors import Letter, Polynomial
from ..._algebra.wick.terms import Expansion, expand
from ..._base.checks import integer, positive
from ..._networks.network import Network, require_network
from .._core.common import OnData, network_step, sources_step
from .._core.derivation import Step, equation, recorded
from .._core.on_data import value
from . import series as _series
from .cumulant import cumulant_polynomial
from .series import Series, of_matrix, trace_of


class GeneratingFunction(OnData):
    """``F(u)``. ``function`` is ``expr`` read as a function of ``letters``, for the numerics."""

    def __init__(
        self,
        net: Network,
        options: dict[str, Any],
        expr: sp.Expr,
        steps: list[Step],
        function: TensorFunction,
        matrices: tuple[BlockMatrix, ...] = (),
    ) -> None:
        steps = [network_step(net), sources_step(net, with_aliases=bool(matrices)), *steps]
        super().__init__("Cumulant generating function", expr, steps, net, partial(_value, options))
        self.function, self.matrices = function, matrices
        self.letters = _letters(expand(net), matrices)


def _letters(expansion: Expansion, matrices: tuple[BlockMatrix, ...]) -> set[Letter]:
    return {feature.letter for feature in expansion.features} | {m.letter for m in matrices}


def _value(
    options: dict[str, Any], net: Network, backend: str, X: ArrayLike, u: ArrayLike
) -> np.ndarray:
    F = cgf(net, **options)
    return value(F.function, F.matrices, net, backend, X, u)


def ring_series(sector: Sector) -> Series:
    return _series.bilinear_rings() if sector.bilinear else _series.quadratic_rings()


def ring_matrix(sector: Sector, side: int) -> sp.MatrixExpr:
    """The matrix whose powers the ring diagrams are traces of, acting on one side's weights."""
    assert sector.quadratic is not None
    A, scale = as_matrix(sector.quadratic.letter), sector.quadratic.scale
    return scale**2 * (A.T * A if side else A * A.T) if sector.bilinear else scale * A


def _closed_form(sector: Sector) -> sp.Expr:
    total, b = sp.S.Zero, sector.linear
    if sector.quadratic is not None:
        rows, columns = sector.quadratic.letter.shape
        M = ring_matrix(sector, side=0 if (rows - columns).is_negative else 1)
        total += trace_of(ring_series(sector).sum, M)
    if b is not None:
        column, g = as_matrix(b.letter), _series.chains()
        middle = g.coefficient(0) if sector.quadratic is None else of_matrix(g.sum, M)
        scalar, word = (b.scale**2 * column.T * middle * column).as_coeff_mmul()
        total += scalar * sp.Trace(word)
    return sp.Add(*(sector.channels * part for part in sp.Add.make_args(total)))


def _taylor_terms(sector: Sector, order: int) -> Iterator[Polynomial]:
    """The closed form's terms of one order in u, multiplied out into diagrams."""
    A, b = sector.quadratic, sector.linear
    if A is not None:
        word = [A.transposed(), A] if sector.bilinear else [A]
        power, odd = divmod(order, len(word))
        if not odd:
            yield trace_of_product(word * power) * ring_series(sector).coefficient(power)
    if b is not None and (order == 2 or (order > 2 and A is not None)):
        middle = [] if A is None else [A] * (order - 2)
        yield trace_of_product([b.transposed(), *middle, b]) * _series.chains().coefficient(
            order - 2
        )


def _block_steps(net: Network, sector: Sector) -> Iterator[Step]:
    for matrix in (sector.quadratic, sector.linear):
        if matrix is None or matrix.is_source:
            continue
        rows, columns = sector.sides[0], sector.sides[-1] if matrix is sector.quadratic else ()
        definitions = []
        for (row, column), block in matrix.blocks.items():
            indices = [index for index, _ in zip(index_symbols(net), block.shape, strict=False)]
            name = "_".join(
                [matrix.letter.name, *(w.name for w in (rows[row], *columns[column : column + 1]))]
            )
            total = sp.S.Zero
            for (((letter, legs),), open_legs), c in block.terms.items():
                first = {leg: indices[open_legs.index(leg)] for leg in open_legs}
                deltas = (
                    sp.KroneckerDelta(first[leg], a)
                    for leg, a in zip(open_legs, indices, strict=True)
                )
                total += c * entry(letter, [first[leg] for leg in legs]) * sp.Mul(*deltas)
            definitions.append(equation(entry(Letter(name, block.shape), indices), total))
        yield Step(
            f"The matrix {matrix.letter.name} has a row for each entry of "
            f"{', '.join(w.name for w in rows)} in one channel, and "
            + (
                f"a column for each of {', '.join(w.name for w in columns)}"
                if columns
                else "one column"
            )
            + ". Its blocks are:",
            tuple(definitions),
        )


@lru_cache(maxsize=256)
def _resummed(net: Network) -> GeneratingFunction:
    net.layers.require_gaussian("Without order=, the sum of all cumulants")
    # High powers as written are slow to multiply out; low ones may still cancel.
    degree = net.layers.degree if 4 < net.layers.degree < math.inf else expand(net).degree
    if degree > 2:
        raise ValueError(
            f"net has degree {degree} in its weights. Beyond degree two the series of "
            "cumulants diverges and cannot be resummed; truncate it by passing order=4."
        )
    expansion = expand(net)
    parts = sectors(expansion)
    constant = Polynomial.total(
        (),
        (Polynomial.of(t.feature.letter) * t.coefficient for t in expansion.terms if not t.weights),
    )
    expr = sp.Add(to_sympy(constant, net), *map(_closed_form, parts))

    # The number of diagrams grows as the number of terms to the power of the order.
    varying = sum(len(sector.terms) for sector in parts)
    through = max(2, min(8, int(math.log(100, max(varying, 1.5)))))
    for order in range(1, through + 1):
        terms = [t * sector.channels for sector in parts for t in _taylor_terms(sector, order)]
        expected = Polynomial.total((), [*terms, constant * int(order == 1)]) * math.factorial(
            order
        )
        if not (cumulant_polynomial(net, order) - expected).is_zero():
            raise RuntimeError(f"The closed form differs from the cumulant of order {order}.")

    steps = [step for sector in parts for step in _block_steps(net, sector)]
    for sector in parts:
        if sector.quadratic is not None:
            steps += [
                Step(
                    "Each diagram that is a ring is the trace of a power of one matrix Z, and "
                    f"stands once for each of {sector.channels} channels:",
                    equation(
                        sp.MatrixSymbol("Z", *ring_matrix(sector, 1).shape), ring_matrix(sector, 1)
                    ),
                ),
                ring_series(sector).step("The rings add up to tr h(Z). Their counts give h:"),
            ]
        if sector.linear is not None:
            steps.append(
                _series.chains().step("The chains add up to b' g(Z) b. Their counts give g:")
            )
    steps.append(
        Step(
            f"So the whole series sums to the following. Its Taylor terms equal the enumerated "
            f"cumulants, diagram by diagram, through order {through}.",
            equation("F", expr),
        )
    )
    matrices = tuple(m for sector in parts for m in (sector.quadratic, sector.linear) if m)
    function = from_sympy(expr, _letters(expansion, matrices))
    return GeneratingFunction(net, {}, expr, list(dict.fromkeys(steps)), function, matrices)


def series_term(net: Network, order: int, max_work: float = MAX_WORK) -> Polynomial:
    """``kappa_order[u] / order!``"""
    return cumulant_polynomial(net, order, max_work) * sp.Rational(1, math.factorial(order))


@lru_cache(maxsize=256)
def _truncated(net: Network, order: int, max_work: float) -> GeneratingFunction:
    # The highest orders go first, so that a refusal comes at once.
    polynomial = Polynomial.total((), (series_term(net, r, max_work) for r in range(order, 0, -1)))
    expr = to_sympy(polynomial, net)
    step = Step(f"The cumulants over their factorials, through order {order}:", equation("F", expr))
    return GeneratingFunction(
        net, {"order": order, "max_work": max_work}, expr, [step], TensorFunction(polynomial)
    )


@recorded("derive.cgf")
def cgf(
    net: Network, *, order: int | None = None, max_work: float = MAX_WORK
) -> GeneratingFunction:
    """Derive ``F(u) = sum_r kappa_r[u] / r!`` (Naveh & Ringel, Eqs. A.4 and 19, with u for it).

    For a network of degree at most two in its Gaussian weights, every diagram is a ring or a chain.
    They sum to a log determinant and a resolvent, which is confirmed against the enumerated
    cumulants. ``order`` truncates the series instead, for any polynomial network, with ``max_work``
    as in ``cumulant``. Lambdifies to ``function(X, u)``.

    >>> fc.derive.cgf(fc.LinearCNN(), order=2).expr
    Trace(T.T*T)/(2*N*S)
    """
    if order is None:
        return _resummed(require_network(net))
    limit = float(positive("max_work", max_work))
    return _truncated(require_network(net), integer("order", order, minimum=2), limit)
