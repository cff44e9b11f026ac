"""Iterate a map that depends on Gaussian averages, whose variance is the first of its state."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import sympy as sp

from .._base.precision import to_mpf
from .._base.progress import progress
from .._codegen.scalar import lambdify
from .gaussian import expectation, precise
from .gaussian_table import closed_form
from .roots import to_digits


def with_averages(
    state: Sequence[sp.Symbol],
    formulas: Sequence[sp.Expr],
    integrands: Mapping[sp.Symbol, sp.Expr],
    backend: str,
) -> Callable[..., Any]:
    """Compile formulas in which each key of ``integrands`` is a mean over ``N(0, state[0])``."""
    used = {name: f for name, f in integrands.items() if sp.Tuple(*formulas).has(name)}
    if all(f.is_polynomial() or f.has(sp.Max, sp.Abs) for f in used.values()):
        closed = {name: closed_form(f, state[0]) for name, f in used.items()}
        if all(form is not None and not form.has(sp.Function) for form in closed.values()):
            return lambdify(state, [formula.xreplace(closed) for formula in formulas], backend)
    function, fs = lambdify([*state, *used], list(formulas), backend), list(used.values())
    if backend == "mpmath":
        return lambda *values: function(*values, *precise(fs, values[0]))
    return lambda *values: function(*values, *(expectation(f, values[0]) for f in fs))


def iterated(
    compiled: Callable[[str], Callable[..., Any]], start: Sequence[Any], steps: int, dps: int | None
) -> list[Any]:
    """Apply ``compiled(backend)`` that many times, in floats or to ``dps`` digits."""

    def run(backend: str, number: Callable[[Any], Any]) -> Sequence[Any]:
        step, state = compiled(backend), [number(value) for value in start]
        for _ in progress(range(steps), desc="layers"):
            state = step(*state)
            if backend == "numpy" and not abs(np.log10(state[0])) * 2 * len(state) < 280:
                raise ValueError(
                    f"The kernel reaches {state[0]:.1e}, where floats cannot hold its powers; pass "
                    "dps, or lower depth."
                )
        return state

    if dps is not None:
        return to_digits(lambda: run("mpmath", to_mpf), dps)
    with np.errstate(all="ignore"):
        values = [float(value) for value in run("numpy", float)]
    if not np.isfinite(values).all():
        raise ValueError("The recursion overflows in floats; pass dps, or lower depth.")
    return values
