"""The named steps of ``Network(where=)``."""

from collections.abc import Mapping

import sympy as sp

from .._base.checks import rationalise, symbolic
from .masks import with_masks
from .structure import Activity, entries, renamed, summed
from .symbols import Inputs, Weights
from .tables import with_tables

Steps = dict[sp.Indexed, sp.Expr]


def _plain(formula: sp.Expr) -> sp.Expr:
    """With a symbol for each ``Idx``, and no ``UnevaluatedExpr``."""
    rule = {index: sp.Symbol(index.name, integer=True) for index in formula.atoms(sp.Idx)}
    return renamed(formula, rule).replace(sp.UnevaluatedExpr, lambda inside: inside)


def named_steps(expr: sp.Expr, where: Mapping[sp.Indexed, sp.Expr]) -> tuple[sp.Expr, Steps]:
    """The formula and its steps, exact, and with each named tensor marked as a layer's values."""
    if not isinstance(where, Mapping):
        raise ValueError(f"where must be a dict such as {{h[c]: formula}}, not {where!r}.")
    bases: dict[sp.IndexedBase, Activity] = {}

    def marked(formula: sp.Expr) -> sp.Expr:
        if early := {entry.base for entry in entries(formula, Activity)} - {*bases}:
            raise ValueError(f"where must define {early.pop()} before it is used.")
        rule = {base: bases[base] for base in formula.atoms(sp.IndexedBase) if base in bases}
        exact = renamed(formula, {x: rationalise(x) for x in formula.atoms(sp.Float)})
        return with_masks(renamed(_plain(exact), rule), Weights, Activity)

    given = (symbolic("each formula in where", formula) for formula in where.values())
    expr, *formulas = with_tables([expr, *given])
    steps = {}
    for entry, formula in zip(where, formulas, strict=True):
        if not (
            isinstance(entry, sp.Indexed)
            and not isinstance(entry.base, Weights | Inputs)
            and entry.base.name not in {base.name for base in bases}
            and len(entry.base.shape or ()) == len({*entry.indices}) == len(entry.indices)
            and all(index.is_Symbol for index in entry.indices)
            and isinstance(formula, sp.Expr)
        ):
            raise ValueError(
                "where must map entries such as h[c, i] to formulas, each tensor once, with h = "
                f"sympy.IndexedBase('h', shape) and distinct indices; it has {entry!r}."
            )
        base = Activity(entry.base.name, entry.base.shape)
        steps[base[entry.indices]] = marked(formula)
        bases[entry.base] = base
    return marked(expr), steps


def as_one_formula(expr: sp.Expr, steps: Steps) -> sp.Expr:
    """A formula with all the same parts, for checks; weights stand in for the named tensors."""
    stand_ins = {entry.base: Weights(entry.base.label, entry.base.shape, 1) for entry in steps}
    parts = [expr]
    for entry, formula in steps.items():
        pairs = zip(entry.indices, entry.base.shape, strict=True)
        parts.append(summed(entry * formula, [sp.Tuple(i, 0, size - 1) for i, size in pairs]))
    return sp.Add(*(renamed(part, stand_ins) for part in parts), evaluate=not steps)
