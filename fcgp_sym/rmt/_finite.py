"""The order after the leading one, which tells when the sizes are too small for a trace.

A random matrix also pairs with its conjugate, untransposed; a real one is its own. Those pairings
close into ladders with a twist, and add ``tr(S log(1 - T)) / 2`` to the mean of ``log det Q``. T is
the map that carries fluctuations, with no complex conjugate, and S exchanges the ladder's two
sides. A trace is a derivative of ``log det Q`` in Q.
"""

from collections import Counter

import numpy as np
import sympy as sp

from .._base.errors import ConvergenceError
from ._evaluation import CompiledPencil, Solution

_STEP = sp.Rational(1, 1000)
_ROUNDING = 1e-9
_MOST_RUNGS = 3000  # unknowns of the ladders, whose equation costs the cube of their number


class _TooLargeError(Exception):
    pass


def next_order(solution: Solution, by: tuple[sp.Symbol, ...] = ()) -> complex | None:
    """The term of order 1/size in a trace, or in its derivative ``by`` symbols.

    It is None if the pencil is too large for it.
    """
    try:
        with np.errstate(all="ignore"):
            term = (
                _differences(CompiledPencil(solution.problem.pencil), solution, by)
                if by
                else _term(solution)
            )
    except _TooLargeError:
        return None
    except (ValueError, ConvergenceError, np.linalg.LinAlgError):
        return 0j  # singular within a step, or beyond floats: there is nothing to estimate from
    return complex(term) if np.isfinite(term) else 0j


def _differences(problem: CompiledPencil, at: Solution, by: tuple[sp.Symbol, ...]) -> complex:
    def derivative(values: dict[sp.Symbol, sp.Expr], by: tuple[sp.Symbol, ...]) -> complex:
        if not by:
            return _term(Solution(problem, [values[x] for x in problem.parameters], at.fixed))
        step = _STEP * (values[by[0]] or 1)
        near, far = (derivative(values | {by[0]: values[by[0]] + h}, by[1:]) for h in (0, step))
        return (far - near) / complex(step) if abs(far - near) > _ROUNDING * abs(near) else 0

    return derivative(at.values, by)


def _term(solution: Solution) -> complex:
    pencil, root = solution.pencil, solution.root
    if root is None or not pencil.random:
        return 0
    sizes = [solution.number(size) for size in solution.problem.pencil.sizes]
    counts = Counter(letter.whole for letter, _, _ in pencil.random)
    if sum(k * k for k in counts.values()) > _MOST_RUNGS:
        raise _TooLargeError
    # The change in the resolvent as Q changes by C. Entries that vanish by pattern change too.
    C = np.zeros_like(root.G, shape=(pencil.order, pencil.order))
    for (i, j), c in solution.problem.pencil.outputs[0].coefficients.items():
        number = complex(c.xreplace(solution.values))
        C[j, i] = (number if solution.is_complex else number.real) / sizes[i]
    point, g, layout = pencil.fixed_point(C != 0), root.g, pencil.layout
    image = point.image(point.unknowns(root.G), g)
    direct = image.change(layout.mean_of_product(layout.times(g, -C), g))
    du = np.linalg.solve(np.eye(len(direct)) - image.slope(point.jacobian(g)), direct)
    change = layout.times(g, point.energy.scalars(du) - C) @ g
    ladder = pencil.ladder(twisted=True)
    rungs, slopes = ladder.energy, ladder.jacobian(g, g.mT)
    T = image.carried(rungs, slopes, True)
    changed = ladder.jacobian(change, g.mT) + ladder.jacobian(g, change.mT)
    dT = image.carried_change(rungs, slopes, changed, layout.mean(change), du)
    twist = np.lexsort((rungs.j, rungs.k))  # the place of (k, j), for each unknown (j, k)
    terms = -np.linalg.solve(np.eye(len(T)) - T, dT)[twist].diagonal() / 2
    return terms.sum() if abs(terms.sum()) > _ROUNDING * abs(terms).sum() else 0
