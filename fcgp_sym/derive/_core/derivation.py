"""A derived result together with the steps that led to it."""

import functools
import inspect
import textwrap
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import sympy as sp

from ..._base.checks import plain
from ..._base.display import KeptAsWritten
from ..._base.latex import Item, math_rows, typeset
from ..._base.printing import drawn
from ..._codegen.scalar import lambdify
from ..._formulas.activations import find_formula
from ..._networks.network import Network
from ..._networks.teacher import Teacher

WIDTH = 100
Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Step(KeptAsWritten):
    """One sentence of a derivation, with the SymPy object or tuple of objects that it states.

    ``assumed`` is None for a step that was computed. For one that was typed in, such as an ansatz
    or a cited theorem, it names the source.
    """

    text: str
    expr: Any = None
    assumed: str | None = None

    @property
    def sentence(self) -> str:
        """The text as it prints."""
        return f"[Assumed: {self.assumed}] {self.text}" if self.assumed else self.text

    @property
    def formulas(self) -> tuple[sp.Basic, ...]:
        if self.expr is None:
            return ()
        return tuple(self.expr) if isinstance(self.expr, tuple | list | sp.Tuple) else (self.expr,)

    def __str__(self) -> str:
        blocks = [textwrap.fill(self.sentence, WIDTH, break_long_words=False)]
        for formula in self.formulas:
            lines = drawn(formula, WIDTH - 4).splitlines()
            blocks.append("\n".join(f"    {line}".rstrip() for line in lines))
        return "\n\n".join(blocks)

    def _repr_latex_(self) -> str:
        return f"$${typeset(self.items(), False)}$$"

    def items(self) -> list[Item]:
        return [("text", self.sentence), *(("formula", formula) for formula in self.formulas)]

    def latex_rows(self) -> list[str]:
        return math_rows(self.items())


def equation(lhs: sp.Basic | str | int, rhs: sp.Basic | int) -> sp.Eq:
    """Return ``lhs = rhs`` for display; a string on the left is a symbol's name."""
    return sp.Eq(sp.Symbol(lhs) if isinstance(lhs, str) else lhs, rhs, evaluate=False)


def _residual(expr: sp.Basic) -> sp.Basic:
    if isinstance(expr, sp.Tuple):
        return sp.Tuple(*map(_residual, expr))
    return expr.lhs - expr.rhs if isinstance(expr, sp.Eq) else expr


class Derivation(KeptAsWritten):
    """A result in plain SymPy, with the steps that derive it. ``print`` shows the steps.

    ``fc.derive`` and ``fc.rmt`` return these, and ``fc.save`` stores them.

    - ``title``: the heading.
    - ``expr``: the result: an expression, an equation, or a ``sympy.Tuple`` of either.
    - ``steps``: each has a ``text`` and the ``expr`` that it states, and the last states the
      result. A step's ``assumed`` is None if it was computed, and else names its source.
    - ``conditions``: the inequalities under which the result holds.

    A built-in network's symbols carry assumptions, so a fresh ``Symbol("C")`` is not the C in
    ``expr``. Take them from ``arguments``, or fix them first by name, as in ``net.subs(C=4)``.

    >>> kappa = fc.derive.cumulant(fc.LinearCNN(), 4)
    >>> kappa.expr
    6*Trace((T.T*T)**2)/(C*N**2*S**2)
    >>> kappa.arguments
    (X, u, C, N, S)
    >>> float(kappa.lambdify()(X=[[[1]]], u=[1], C=8, N=1, S=1))
    0.75
    """

    conditions: tuple[sp.Basic, ...] = ()
    _call: tuple[str, dict[str, Any]] | None = None  # see recorded

    def __init__(
        self,
        title: str,
        expr: sp.Basic,
        steps: Iterable[Step],
        *,
        conditions: Iterable[sp.Basic] = (),
    ) -> None:
        self.title = title
        self.expr = expr
        self.steps = tuple(steps)
        self.conditions = tuple(conditions)

    @property
    def arguments(self) -> tuple[sp.Symbol, ...]:
        """The free symbols in order of name: what the lambdified function takes."""
        return tuple(sorted(self.expr.free_symbols, key=str))

    def lambdify(self, backend: str = "numpy") -> Callable[..., Any]:
        """Compile ``expr`` for "numpy" or "mpmath"; an equation gives its residual, left - right.

        The function takes ``arguments`` by position or by name, and refuses values that break
        the ``conditions``.

        With mpmath it works at the precision of ``mpmath.mp``, and keeps the digits of mpmath,
        ``Fraction`` and ``Decimal`` arguments. With NumPy, a special function that SciPy lacks goes
        to mpmath one entry at a time, which is slow. One that neither has is refused by name.
        """
        residual = _residual(self.expr)
        return lambdify(self.arguments, residual, backend, conditions=self.conditions, checked=True)

    def latex(self, *, document: bool = False) -> str:
        """The title and the steps as one ``aligned`` block for math mode (amsmath and amssymb).

        ``document`` gives a whole file for pdflatex, whose paragraphs can go into a paper.

        Formulas are broken to fit LaTeX's article class. Widths are estimated without TeX, so the
        document also shrinks any row that is still too wide. A name such as ``sigma_w`` is set as
        mathematics, and one such as ``teacher_norm`` as text; none becomes a command. A character
        that pdflatex lacks appears as its Unicode number.
        """
        return typeset(self._items(), document)

    def _items(self) -> list[Item]:
        return [("heading", self.title), *(item for step in self.steps for item in step.items())]

    def __repr__(self) -> str:
        return "\n\n".join([f"{self.title}\n{'=' * len(self.title)}", *map(str, self.steps)])

    def _repr_latex_(self) -> str:
        return f"$${self.latex()}$$"


def _kept(value: Any) -> Any:
    """An argument as data that pickles, and that its owner cannot change."""
    if isinstance(value, sp.Basic | Derivation | Network | Teacher | str):
        return value
    if isinstance(value, Mapping):
        return {key: _kept(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return (list if isinstance(value, list) else tuple)(map(_kept, value))
    if callable(value):
        return find_formula(value)
    if isinstance(value, sp.MatrixBase):
        return value.as_immutable()
    return np.array(plain(value))[()] if hasattr(value, "__array__") else value


def recorded(name: str) -> Callable[[Function], Function]:
    """Have a public function note its call on the derivation that it returns, for ``fc.save``.

    ``name`` is the function's below ``fc``, as in "derive.cumulant", or ".diff" for a method.
    """

    def decorate(function: Any) -> Any:
        signature = inspect.signature(function)

        @functools.wraps(function)
        def call(*first: Any, **named: Any) -> Any:
            result = function(*first, **named)
            result._call = name, _kept(signature.bind(*first, **named).arguments)
            return result

        call.recorded = name  # type: ignore[attr-defined]
        return call

    return decorate
