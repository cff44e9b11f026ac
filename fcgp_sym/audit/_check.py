"""Hold one claim against a derivation."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

import numpy as np
import sympy as sp

from .._algebra.wick.terms import expand
from .._base.checks import exact, positive, rationalise, real_array
from ..derive._core.common import OnData
from ..derive._core.derivation import Derivation
from ._finding import Finding, Measurement, Ruling
from ._identity import EXACT, compare, named, same_roots, substitute

_STANDARD_ERRORS = 4


class Claim(TypedDict, total=False):
    """The arguments of ``check``, but for the label."""

    printed: Any
    derived: Any
    about: str
    names: Sequence[str]
    rtol: float
    arbiter: Measurement
    note: str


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
    - ``printed``, ``derived``: each a number, a SymPy expression or equation, a ``Derivation``, or
      a list of them, whose parts may have ``names``. Symbols are matched by name, and take the
      assumptions that they have in ``derived``. Equations count as the same if moving terms and
      clearing factors that cannot vanish turns one into the other.
    - ``rtol``: the relative difference to allow, for a claim that is rounded or approximate.
    - ``arbiter``: a ``Measurement`` of the same quantity, or of an equation's right side, made
      without either formula. It is evidence, and does not change the verdict.
    - ``note``: what to show beside a disagreement.

    Rational functions are compared exactly. Other formulas, with roots, traces or sums, are
    evaluated to 80 digits at 12 seeded random points, or at 120 if they have cases, as ``Max`` and
    ``KroneckerDelta`` do. There tensors have sizes 2 to 4, and plain sums up to 12.
    A float, such as Python's ``1 / 3``, is trusted to 12 digits.
    """
    claimed, found = _parts("printed", printed), _parts("derived", derived)
    if len(claimed) != len(found) or len(names) not in (0, len(found)):
        raise ValueError(
            f"derived has {len(found)} parts, so printed and any names must have as many, not "
            f"{len(claimed)} and {len(names)}."
        )
    claimed, tolerance = _in_symbols_of(found, claimed), positive("rtol", rtol, or_zero=True)
    symmetric = (
        isinstance(derived, OnData)
        and found.has(sp.MatrixSymbol)
        and _has_symmetric_sources(derived)
    )
    verdicts, differences, methods = zip(
        *(_compare(*pair, tolerance, symmetric) for pair in zip(claimed, found, strict=True)),
        strict=True,
    )
    holds = all(verdicts)
    deciding = (
        method for method, verdict in zip(methods, verdicts, strict=True) if verdict == holds
    )
    single = len(found) == 1
    return Finding(
        equation=str(equation),
        holds=holds,
        about=about,
        printed=claimed[0] if single else claimed,
        derived=found[0] if single else found,
        difference=differences[0] if single else sp.Tuple(*differences),
        method=min(deciding, key=lambda method: (method == EXACT) == holds),
        names=tuple(names),
        arbiter=None if arbiter is None else _ruling(arbiter, claimed, found),
        note=note,
    )


def _parts(name: str, value: Any) -> sp.Tuple:
    value = value.expr if isinstance(value, Derivation) else value
    if isinstance(value, list | tuple | sp.Tuple | np.ndarray | sp.MatrixBase) and len(value):
        return sp.Tuple(*(part for item in value for part in _parts(name, item)))
    if isinstance(value, sp.MatrixExpr):
        raise ValueError(f"{name} is a matrix expression; compare its Trace with another matrix.")
    if isinstance(value, sp.Expr | sp.Eq) and _is_finite(value):
        return sp.Tuple(value)
    if isinstance(value, str | sp.Basic):
        raise ValueError(f"{name} must be a finite SymPy expression or equation, not {value!r}.")
    number = exact(name, value)
    return sp.Tuple(sp.Float(number) if isinstance(value, float | np.floating) else number)


def _is_finite(formula: Any) -> bool:
    """A sum or an integral may run to infinity."""
    summands = formula.replace(lambda f: isinstance(f, sp.Sum | sp.Integral), lambda f: f.function)
    return not summands.has(sp.nan, sp.zoo, sp.oo, -sp.oo)


def _in_symbols_of(derived: sp.Tuple, printed: sp.Tuple) -> sp.Tuple:
    known = {(s.name, s.is_Matrix): s for s in named(derived)}
    return printed.xreplace({s: known.get((s.name, s.is_Matrix), s) for s in named(printed)})


def _has_symmetric_sources(derivation: OnData) -> bool:
    letters = [f.letter for f in expand(derivation.net).features if len(f.letter.shape) == 2]
    return all(letter.symmetry is not None for letter in letters)


def _compare(printed: Any, derived: Any, rtol: sp.Expr, symmetric: bool) -> tuple[bool, Any, str]:
    equations = [isinstance(side, sp.Eq) for side in (printed, derived)]
    if not any(equations):
        return compare(printed, derived, rtol, symmetric)
    if not all(equations):
        raise ValueError(
            "One of printed and derived is an equation; pass its .rhs, or two of them."
        )
    residuals = printed.lhs - printed.rhs, derived.lhs - derived.rhs
    if same_roots(*map(rationalise, residuals)):
        return True, sp.S.Zero, EXACT
    if printed.lhs == derived.lhs:
        return compare(printed.rhs, derived.rhs, rtol, symmetric)
    holds, difference, method = compare(*residuals, rtol, symmetric)
    return holds, difference, method if holds else "no rearrangement turns one into the other"


def _ruling(arbiter: Measurement, printed: sp.Tuple, derived: sp.Tuple) -> Ruling:
    if not isinstance(arbiter, Measurement):
        raise ValueError(f"arbiter must be an audit.Measurement, not {arbiter!r}.")
    value, error = (
        real_array(f"arbiter.{k}", getattr(arbiter, k)).ravel() for k in ("value", "error")
    )
    if len(value) != len(derived) or len(error) not in (1, len(value)) or error.min() < 0:
        raise ValueError(
            f"arbiter must have one value for each of the claim's {len(derived)} parts, and a "
            "standard error of zero or more for each or for all."
        )
    error = np.broadcast_to(error, value.shape)
    slack = _STANDARD_ERRORS * error + float(
        positive("arbiter.rtol", arbiter.rtol, or_zero=True)
    ) * abs(value)
    numbers = [[_number(part, arbiter.at) for part in side] for side in (printed, derived)]
    first, second = (bool(np.all(abs(side - value) <= slack)) for side in numbers)
    supports = [["neither", "derived"], ["printed", "both"]][first][second]
    columns = (tuple(np.array(column).tolist()) for column in (value, error, *numbers))
    return Ruling(arbiter, supports, *columns)


def _number(part: Any, at: Mapping[Any, Any]) -> float:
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
    number = sp.N(substitute(rationalise(expr), point), 30)
    if not (number.is_Number and number.is_finite):
        raise ValueError(f"{expr} has no finite real value at arbiter.at; measure somewhere else.")
    return float(number)
