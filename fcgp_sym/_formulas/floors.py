"""The floor of a quotient of indices, kept exact in floats."""

import sympy as sp


def off_the_steps(step: sp.floor | sp.ceiling) -> sp.Expr:
    """An argument with the same floor or ceiling, which rounding cannot move across a step.

    SymPy writes ``i / 49`` as a product, and in floats ``49 * (1 / 49)`` is below one.
    """
    (argument,) = step.args
    whole, size = argument.as_numer_denom()
    if not (whole.is_integer and size.is_Integer):
        return argument
    return argument + sp.Rational(1 if isinstance(step, sp.floor) else -1, 2 * size)


def with_safe_steps(expr: sp.Basic) -> sp.Basic:
    """The same formula, with each floor and ceiling ``off_the_steps``."""
    return expr.replace(
        lambda node: isinstance(node, sp.floor | sp.ceiling),
        lambda step: step.func(off_the_steps(step)),
    )
