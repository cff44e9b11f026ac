"""Conditions on indices or inputs, as factors of zero or one.

SymPy's ``Sum`` moves a ``Piecewise`` outwards, taking the weights inside it, and even lifts it out
of the sum that binds its index. It leaves ``Heaviside`` alone.
"""

import sympy as sp
from sympy.logic.boolalg import to_nnf


def _indicator(condition: sp.Basic) -> sp.Expr:
    if isinstance(condition, sp.And):
        return sp.Mul(*map(_indicator, condition.args))
    if isinstance(condition, sp.Or):
        return 1 - sp.Mul(*(1 - _indicator(part) for part in condition.args))
    if not condition.is_Relational:
        raise ValueError(f"expr has the condition {condition}; write it with <, >, Eq, & and |.")
    if isinstance(condition, sp.Eq | sp.Ne):
        gap = condition.lhs - condition.rhs
        equal = sp.Heaviside(gap, 1) - sp.Heaviside(gap, 0)
        return equal if isinstance(condition, sp.Eq) else 1 - equal
    return sp.Heaviside(condition.gts - condition.lts, int(isinstance(condition, sp.Ge | sp.Le)))


def _masked(cases: sp.Piecewise) -> sp.Expr:
    if cases.args[-1].cond is not sp.true:
        raise ValueError(
            f"expr holds {cases}, which is undefined in places; end it with (0, True)."
        )
    total, remaining = sp.S.Zero, sp.S.One
    for value, condition in cases.args[:-1]:
        chosen = _indicator(to_nnf(condition))
        total, remaining = total + remaining * chosen * value, remaining * (1 - chosen)
    return total + remaining * cases.args[-1].expr


def with_masks(expr: sp.Expr, *unless: type) -> sp.Expr:
    """Write out each ``Piecewise`` whose conditions hold no tensor of the kinds in ``unless``."""
    return expr.replace(
        lambda node: (
            isinstance(node, sp.Piecewise) and not any(case.cond.has(*unless) for case in node.args)
        ),
        _masked,
    )
