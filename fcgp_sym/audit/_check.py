"""Hold one claim against a derivation."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import sympy as sp
from sympy.core.assumptions import StdFactKB
from sympy.core.facts import InconsistentAssumptions

from .._algebra.wick.terms import expand
from .._base.checks import exact, positive, rationalise, real_array
from .._base.claim import Measurement
from .._base.precision import working
from ..derive._core.common import OnData
from ..derive._core.derivation import Derivation
from ._equations import same_equation
from ._finding import Finding, Ruling
from ._identity import PROVED, Verdict, by_shapes, compare
from ._points import named
from ._values import DIGITS

_STANDARD_ERRORS = 4
_ARRAYS = np.ndarray | sp.MatrixBase | sp.NDimArray


def check(
    equation: str,
    printed: Any,
    derived: Any,
    *,
    about: str = "",
    names: Sequence[str] = (),
    rtol: float = 0,
    arbiter: Measurement | None = None,
    note: str = "",
) -> Finding:
    """Compare a claimed formula with a derived one. The result is true if the claim holds.

    - ``equation``: a label for the claim, and ``about`` a few words on it.
    - ``printed``, ``derived``: each a number, a SymPy expression, matrix or equation, a
      ``Derivation``, or a list of them, whose parts may have ``names``. Symbols are matched by
      name, and take the assumptions that they have on either side. Two equations are the same if
      they have the same solutions.
    - ``rtol``: the relative difference to allow, for a claim that is rounded or approximate.
    - ``arbiter``: a ``Measurement`` of the same quantity, or of an equation's right side, made
      without either formula. It is evidence, and does not change the verdict.
    - ``note``: what to show beside a disagreement.

    A claim is ``proved`` if algebra turns one side into the other. If not, it is tested to 100
    digits at seeded points that meet every assumption: ordinary values, zero and other edges,
    values up to 1e30, and both sides of each step. Matrices have up to 5 rows there, and sums up to
    60 terms, unless a step calls for more. Points where a side has no finite value are passed over.

    A symbol without assumptions is real, unless the claim has ``I``, ``re``, ``im``, ``arg`` or
    ``conjugate``. Two smooth real formulas may differ where both are complex, as that is a choice
    of branch. Matrices must agree in shape and in every entry. A float, such as Python's ``1 / 3``,
    is trusted to 12 digits.

    Returns a ``Finding``. One that fails has a ``counterexample``.

    >>> x = sp.Symbol("x")
    >>> fc.audit.check("my Eq. 1", (1 + x) ** 2, 1 + 2 * x + x**2).proved
    True
    >>> fc.audit.check("my Eq. 2", sp.sqrt(x**2), x).holds
    False
    """
    whole = any(_is_matrix_expression(side) for side in (printed, derived))
    claimed, found = _parts("printed", printed, whole), _parts("derived", derived, whole)
    tolerance, shapes = positive("rtol", rtol, or_zero=True), _unlike_shapes(printed, derived)
    if not shapes and (len(claimed) != len(found) or len(names) not in (0, len(found))):
        raise ValueError(
            f"derived has {len(found)} parts, so printed and any names must have as many, not "
            f"{len(claimed)} and {len(names)}."
        )
    if shapes:
        claimed, found = (sp.Tuple(_array(side)) for side in (printed, derived))
        verdicts, names, arbiter = [by_shapes(*shapes)], (), None
    else:
        common = _with_all_assumptions(claimed, found)
        claimed = _in_symbols_of(found, claimed)
        symmetric = (
            isinstance(derived, OnData)
            and found.has(sp.MatrixSymbol)
            and _has_symmetric_sources(derived)
        )
        verdicts = [
            _compare(*pair, common, tolerance, symmetric)
            for pair in zip(claimed, found, strict=True)
        ]
    # The first failure decides, or else the first part that was only tested.
    deciding = min(verdicts, key=lambda verdict: (verdict.holds, verdict.method == PROVED))
    single, differences = len(found) == 1, [verdict.difference for verdict in verdicts]
    return Finding(
        equation=str(equation),
        holds=deciding.holds,
        about=about,
        printed=claimed[0] if single else claimed,
        derived=found[0] if single else found,
        difference=differences[0] if single else sp.Tuple(*differences),
        method=deciding.method,
        names=tuple(names),
        arbiter=None if arbiter is None else _ruling(arbiter, claimed, found),
        note=note,
        proved=deciding.method == PROVED,
        counterexample=deciding.counterexample,
    )


def _is_matrix_expression(value: Any) -> bool:
    value = value.expr if isinstance(value, Derivation) else value
    if isinstance(value, list | tuple | sp.Tuple):
        return any(map(_is_matrix_expression, value))
    return isinstance(value, sp.MatrixExpr) and not isinstance(value, sp.MatrixBase)


def _parts(name: str, value: Any, whole: bool) -> sp.Tuple:
    """``whole`` keeps a matrix of entries as one part, to be held against a matrix expression."""
    value = value.expr if isinstance(value, Derivation) else value
    if whole and isinstance(value, sp.MatrixBase):
        return sp.Tuple(value.as_immutable())
    if (
        isinstance(value, list | tuple | sp.Tuple | _ARRAYS)
        and getattr(value, "shape", None) != ()
        and len(value)
    ):
        return sp.Tuple(*(part for item in value for part in _parts(name, item, whole)))
    if isinstance(value, sp.Expr | sp.Eq) and _is_finite(value):
        return sp.Tuple(value)
    if isinstance(value, str | sp.Basic):
        raise ValueError(f"{name} must be a finite SymPy expression or equation, not {value!r}.")
    if isinstance(value, complex | np.complexfloating) or hasattr(value, "_mpc_"):
        real, imaginary = _parts(name, [value.real, value.imag], whole)
        return sp.Tuple(real + sp.I * imaginary)
    number = exact(name, value)
    rounded = isinstance(value, float | np.floating) or hasattr(value, "_mpf_")
    return sp.Tuple(sp.Float(number) if rounded else number)


def _shape(value: Any) -> tuple[int, ...]:
    if isinstance(value, list | tuple | sp.Tuple):
        inner = {_shape(item) for item in value}
        return (len(value), *(inner.pop() if len(inner) == 1 else ()))
    return tuple(map(int, value.shape)) if isinstance(value, _ARRAYS) else ()


def _unlike_shapes(*sides: Any) -> list[tuple[int, ...]]:
    """The shapes, if they differ and a side is an array. A list may stand for a row or column."""
    sides = tuple(side.expr if isinstance(side, Derivation) else side for side in sides)
    if any(map(_is_matrix_expression, sides)) or not any(isinstance(s, _ARRAYS) for s in sides):
        return []
    shapes = [_shape(side) for side in sides]
    flat = min(map(len, shapes)) < 2
    kept = {tuple(size for size in shape if size != 1 or not flat) for shape in shapes}
    return shapes if len(kept) > 1 else []


def _array(value: Any) -> sp.Array:
    value = value.expr if isinstance(value, Derivation) else value
    parts, shape = _parts("each side", value, False), _shape(value)
    return sp.Array(parts, shape if math.prod(shape) == len(parts) else None)


def _is_finite(formula: sp.Basic) -> bool:
    """A sum or an integral may run to infinity."""
    summands = formula.replace(lambda f: isinstance(f, sp.Sum | sp.Integral), lambda f: f.function)
    return not summands.has(sp.nan, sp.zoo, sp.oo, -sp.oo)


def _in_symbols_of(derived: sp.Tuple, printed: sp.Tuple) -> sp.Tuple:
    known = {(s.name, s.is_Matrix): s for s in named(derived)}
    rule = {s: known.get((s.name, s.is_Matrix), s) for s in named(printed)}
    scalars = {old: new for old, new in rule.items() if not old.is_Matrix}
    for old, new in rule.items():
        shape = sp.Tuple(*old.shape).xreplace(scalars) if old.is_Matrix else None
        if shape and shape != new.shape and shape.free_symbols <= {*known.values()}:
            raise ValueError(
                f"{old} has the shape {shape} in printed, and {new.shape} in derived; give it one "
                "shape, or two names."
            )
    # A matrix that derived lacks still takes derived's sizes.
    return printed.xreplace({old: new for old, new in rule.items() if old is not new})


def _with_all_assumptions(printed: sp.Tuple, derived: sp.Tuple) -> dict[sp.Symbol, sp.Symbol]:
    """For each symbol of ``derived`` of which ``printed`` assumes more, one that has it all."""
    own = {s.name: s for s in named(printed) if type(s) is sp.Symbol}
    rule = {}
    for symbol in (s for s in named(derived) if type(s) is sp.Symbol and s.name in own):
        first, second = own[symbol.name].assumptions0, symbol.assumptions0
        try:
            facts = StdFactKB(first)
            facts.deduce_all_facts(second)
            rule[symbol] = sp.Symbol(symbol.name, **facts)
        except InconsistentAssumptions:
            raise ValueError(
                f"printed and derived assume opposite things of {symbol}; declare it alike in both."
            ) from None
    return {old: new for old, new in rule.items() if old != new}


def _has_symmetric_sources(derivation: OnData) -> bool:
    letters = [f.letter for f in expand(derivation.net).features if len(f.letter.shape) == 2]
    return all(letter.symmetry is not None for letter in letters)


def _compare(
    printed: sp.Basic,
    derived: sp.Basic,
    common: dict[sp.Symbol, sp.Symbol],
    rtol: sp.Expr,
    symmetric: bool,
) -> Verdict:
    equations = [isinstance(side, sp.Eq) for side in (printed, derived)]
    if any(equations) != all(equations):
        raise ValueError(
            "One of printed and derived is an equation; pass its .rhs, or two of them."
        )
    left = [side.lhs if all(equations) else side for side in (printed, derived)]
    if left[0].is_Matrix != left[1].is_Matrix:
        raise ValueError(
            "One of printed and derived is a matrix, and the other a scalar; pass two matrices, "
            "or take a Trace."
        )
    with working(DIGITS):
        first, second = (_renamed(side, common) for side in (printed, derived))
        verdict = (same_equation if all(equations) else compare)(first, second, rtol, symmetric)
    back = {new: old for old, new in common.items()}
    point = verdict.counterexample and {
        k.xreplace(back): v for k, v in verdict.counterexample.items()
    }
    return replace(verdict, difference=verdict.difference.xreplace(back), counterexample=point)


def _renamed(side: sp.Basic, rule: Mapping[sp.Symbol, sp.Symbol]) -> sp.Basic:
    if isinstance(side, sp.Eq):
        return sp.Eq(*(part.xreplace(rule) for part in side.args), evaluate=False)
    return side.xreplace(rule)


def _ruling(arbiter: Measurement, printed: sp.Tuple, derived: sp.Tuple) -> Ruling:
    if not isinstance(arbiter, Measurement) or not isinstance(arbiter.at, Mapping):
        raise ValueError(f"arbiter must be an audit.Measurement with a dict at, not {arbiter!r}.")
    value, error = (
        real_array(f"arbiter.{k}", getattr(arbiter, k)).ravel() for k in ("value", "error")
    )
    if len(value) != len(derived) or len(error) not in (1, len(value)) or error.min() < 0:
        raise ValueError(
            f"arbiter must have one value for each of the claim's {len(derived)} parts, and a "
            "standard error of zero or more for each or for all."
        )
    error = np.broadcast_to(error, value.shape)
    rtol = float(positive("arbiter.rtol", arbiter.rtol, or_zero=True))
    slack = _STANDARD_ERRORS * error + rtol * abs(value)
    numbers = [[_number(part, arbiter.at) for part in side] for side in (printed, derived)]
    first, second = (bool(np.all(abs(side - value) <= slack)) for side in numbers)
    supports = [["neither", "derived"], ["printed", "both"]][first][second]
    columns = (tuple(np.array(column).tolist()) for column in (value, error, *numbers))
    return Ruling(arbiter, supports, *columns)


def _number(part: sp.Basic, at: Mapping[Any, Any]) -> float:
    expr, given = part.rhs if isinstance(part, sp.Eq) else part, {str(k): v for k, v in at.items()}
    point = {}
    for symbol in named(expr):
        if symbol.name not in given:
            raise ValueError(f"arbiter.at has no value for {symbol.name}; add one.")
        name, value = f"arbiter.at[{symbol.name!r}]", given[symbol.name]
        if symbol.is_Matrix:
            point[symbol] = rationalise(sp.ImmutableMatrix(real_array(name, value)))
        else:
            point[symbol] = exact(name, value)
    for matrix in expr.atoms(sp.MatrixSymbol):
        if (shape := tuple(sp.Tuple(*matrix.shape).xreplace(point))) != point[matrix].shape:
            raise ValueError(f"arbiter.at[{matrix.name!r}] must have the shape {shape}.")
    number = sp.N(
        rationalise(expr).xreplace(point).replace(sp.Identity, sp.ImmutableMatrix.eye).doit(), 30
    )
    if not (number.is_Number and number.is_finite):
        raise ValueError(f"{expr} has no finite real value at arbiter.at; measure somewhere else.")
    return float(number)
