"""A checked SymPy formula in random weights and one input."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from .._base.checks import real_array, symbolic
from .._base.latex import aligned, in_math, latex
from .._base.rounding import inline
from .grammar import check_formula, range_of
from .steps import as_one_formula, named_steps
from .structure import Activity, Layers, bound_in, entries, inlined
from .symbols import Inputs, Weights
from .tables import Table

_MOST_NODES, _MOST_NESTING = 50_000, 32


class Formula:
    """A network less its compiled code: all that the engines and the compiler need of it."""

    def __init__(
        self,
        expr: sp.Expr,
        *,
        output: tuple | sp.Tuple | None = None,
        hidden: object = None,
        where: Mapping[sp.Indexed, sp.Expr] | None = None,
    ) -> None:
        if not isinstance(expr, sp.Expr) or expr.is_Matrix:
            raise ValueError(
                f"expr must be a scalar SymPy expression in fc.weights and fc.inputs, not {expr!r}."
            )
        self.output: sp.Tuple | None = None if output is None else symbolic("output", output)
        if not isinstance(self.output, sp.Tuple | None):
            raise ValueError(f"output must be (index, 0, last), not {output!r}.")
        self.formula, self.where = named_steps(expr, where or {})
        check_formula(as_one_formula(self.formula, self.where), self.output)
        parts = sp.Tuple(self.formula, *self.where.values())
        self.weights: tuple[Weights, ...] = tuple(sorted(parts.atoms(Weights), key=str))
        (input_,) = parts.atoms(Inputs)
        self.input: Inputs = input_
        self.hidden: Weights | None = None
        if hidden is not None:
            named = (w for w in self.weights if hidden in (w, w.name))
            self.hidden = next(named, None) if isinstance(hidden, str | sp.Basic) else None
            found = self.hidden and self.layers.hidden
            if not found or found.weights != self.hidden:
                raise ValueError(
                    f"hidden must be one of the formula's weight tensors, with an index that it "
                    f"shares with the input; {hidden!r} is not."
                )

    @cached_property
    def expr(self) -> sp.Expr:
        """The whole formula, with the steps of ``where`` written out."""
        nodes: dict[str, int] = {}
        nesting: dict[str, int] = {}
        for name, formula in [
            *((e.base.name, f) for e, f in self.where.items()),
            ("", self.formula),
        ]:
            used = [entry.base.name for entry in entries(formula, Activity)]
            nodes[name] = sp.count_ops(formula) + sum(nodes[other] for other in used)
            nesting[name] = 1 + max((nesting[other] for other in used), default=0)
        if self.where and (nodes[""] > _MOST_NODES or nesting[""] > _MOST_NESTING):
            raise ValueError(
                "net is too deep to be written out as one formula, which this needs. Use fewer "
                "layers, or what works from net.layers, such as fc.kernel, fc.solve and fc.sample."
            )
        return inlined(self.formula, {e.base.name: (e, f) for e, f in self.where.items()})

    @cached_property
    def layers(self) -> Layers:
        """What the package read in the formula, from the input to the output. Prints as a table."""
        return _layers(self)

    @cached_property
    def free_symbols(self) -> frozenset[sp.Symbol]:
        """The sizes, variances and other parameters that are still symbols."""
        output, whole = self.output or sp.Tuple(), as_one_formula(self.formula, self.where)
        labels = {tensor.label for tensor in whole.atoms(sp.IndexedBase)}
        # A Sum's own free_symbols rebuilds every Max inside it, which takes seconds a layer.
        found = (whole.atoms(sp.Symbol) | output.free_symbols) - {*bound_in(whole)}
        return frozenset(found - labels - set(output[:1]))

    @cached_property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of one data point, once all sizes are numbers."""
        self.require_numbers()
        return tuple(int(size) for size in self.input.shape)

    @cached_property
    def output_shape(self) -> tuple[int, ...]:
        """``()`` for a scalar network, ``(K,)`` for one with K outputs."""
        self.require_numbers()
        return () if self.output is None else (int(range_of(self.output)),)

    def require_numbers(self) -> None:
        """Raise unless every size and variance is a number."""
        if names := sorted(symbol.name for symbol in self.free_symbols):
            example = ", ".join(f"{name}=..." for name in names)
            raise ValueError(
                f"net still has the symbolic {', '.join(names)}; give values with "
                f"net.subs({example})."
            )

    def points(self, X: ArrayLike, name: str = "X") -> np.ndarray:
        """Return checked data of shape ``(n, *input_shape)``; each point may come flat."""
        shape, size = self.input_shape, math.prod(self.input_shape)
        array = real_array(name, X)
        allowed = [shape, (size,), ()] if size == 1 else [shape, (size,)]
        if array.ndim == 0 or array.shape[1:] not in allowed or len(array) == 0:
            forms = dict.fromkeys(f"(n, {', '.join(map(str, form))})" for form in allowed[:2])
            raise ValueError(
                f"{name} must have shape {' or '.join(forms)} with n >= 1, not {array.shape}; "
                f"a single point is {name}[None]."
            )
        return array.reshape(len(array), *shape)

    def targets(self, y: ArrayLike, n: int, name: str = "y") -> np.ndarray:
        """Return checked values of shape ``(n, *output_shape)``, one for each point and output."""
        array, shape = real_array(name, y), (n, *self.output_shape)
        if array.shape != shape and not (math.prod(shape) == n and array.shape in [(n,), (n, 1)]):
            raise ValueError(
                f"{name} must have shape {shape}, one row for each point of X, not {array.shape}."
            )
        return array.reshape(shape)

    @cached_property
    def _identity(self) -> tuple:
        return self.formula, self.output, self.hidden, *self.where.items()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Formula) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("layers", "expr")}

    def _lines(self) -> list[tuple[sp.Expr, sp.Expr, Sequence[Weights]]]:
        """A deep network has a line for each layer, and any other is one formula."""
        if not self.where and (len(self.layers) <= 2 or math.isfinite(self.layers.degree)):
            return [(sp.Symbol("f"), self.expr, self.weights)]
        return [(layer.head, layer.preactivation, layer.weights) for layer in self.layers]

    def _tables(self) -> list[Table]:
        return sorted(sp.Tuple(self.formula, *self.where.values()).atoms(Table), key=str)

    def __repr__(self) -> str:
        lines = []
        for head, formula, tensors in self._lines():
            priors = ", ".join(map(_prior, tensors))
            lines.append((head, f"{inline(formula)}; {priors}" if priors else inline(formula)))
        lines += [(table, f"{table.shown()}") for table in self._tables()]
        if len(lines) == 1:
            return f"Network({lines[0][1]})"
        return "\n".join(["Network(", *(f"  {head} = {text}" for head, text in lines), ")"])

    def _repr_latex_(self) -> str:
        rows = []
        for head, formula, tensors in self._lines():
            priors = map(_prior_in_latex, tensors)
            rows.append(r", \quad ".join([f"{latex(head)} = {latex(formula)}", *priors]))
        for table in self._tables():
            shown = table.shown()
            rows.append(f"{latex(table)} = {(in_math if isinstance(shown, str) else latex)(shown)}")
        return f"$${rows[0] if len(rows) == 1 else aligned(rows)}$$"


def _prior(w: Weights) -> str:
    law = "Orthogonal(variance=" if w.orthogonal else "N(0, "
    return f"{w.name} ~ {law}{inline(w.variance)})"


def _prior_in_latex(w: Weights) -> str:
    orthogonal = r"\mathrm{Orthogonal}\left(\mathrm{variance} = "
    law = orthogonal if w.orthogonal else r"\mathcal{N}\left(0, "
    return rf"{latex(w.label)} \sim {law}{latex(w.variance)}\right)"


_layers = lru_cache(maxsize=256)(Layers)
