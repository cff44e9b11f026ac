"""The Weingarten functions of the orthogonal and the unitary group."""

import math
from typing import Any

import sympy as sp

from ..._algebra import weingarten as engine
from ..._algebra.weingarten import ALPHA, Partition, contents, in_jacks, partitions
from ..._base.checks import choice, integer
from ..._base.display import terms
from .._core.derivation import Derivation, Step, equation, recorded

GROUPS = {"real": "O", "complex": "U"}
SOURCE = "Collins & Sniady, arXiv math-ph/0402073"
_MOST_SHOWN = 5  # the highest degree at which the expansion in Jack polynomials is printed


def _label(name: str, shape: Partition) -> sp.Indexed:
    return sp.IndexedBase(name)[shape]


def weingarten_equation(mu: Partition, n: sp.Expr, field: str) -> sp.Eq:
    return equation(_label(f"Wg_{GROUPS[field]}", mu), engine.weingarten(mu, n, field))


class Weingarten(Derivation):
    """The Weingarten functions of one degree. Make it with ``derive.weingarten``.

    ``by_type`` maps each partition of the degree, a falling tuple, to its function. ``expr`` has
    the same functions in the same order.
    """

    def __init__(self, degree: int, n: sp.Expr, field: str) -> None:
        alpha, group, shapes = ALPHA[field], f"{GROUPS[field]}({n})", partitions(degree)
        at_ones = {shape: math.prod(n + s for s in contents(shape, alpha)) for shape in shapes}
        results = tuple(weingarten_equation(mu, n, field) for mu in shapes)
        self.by_type = {mu: result.rhs for mu, result in zip(shapes, results, strict=True)}
        conditions = [
            x for x in [n >= degree] if x is not sp.true and not n.is_Integer and degree > 1
        ]
        real = field == "real"
        entries = f"{2 * degree} entries" if real else f"{degree} entries and {degree} conjugates"
        steps = [
            Step(
                f"The mean of a product of {entries} "
                f"of a Haar matrix in {group} is a sum over two pairings, one of equal row indices "
                "and one of equal column indices. Together they close into loops, and half the "
                f"loops' lengths are a partition mu of {degree}. Its weight is Wg[mu], which is "
                "the product p[mu] of power sums, with each Jack polynomial J in it replaced by "
                f"the inverse of its value at {n} ones. For this group the J are "
                f"{'zonal' if real else 'Schur'} polynomials.",
                assumed=SOURCE if not real else "Collins & Matsumoto, arXiv 0903.5143",
            ),
            Step(
                "Find the J as eigenvectors of the Laplace-Beltrami operator. They are triangular "
                "in the monomials, which gives each p in them"
                + (":" if degree <= _MOST_SHOWN else f", a table of {len(shapes)} rows."),
                _expansions(degree, alpha) if degree <= _MOST_SHOWN else None,
            ),
            Step(
                "At ones, each box of a partition gives one factor:",
                tuple(equation(_label("J", shape), value) for shape, value in at_ones.items()),
                assumed="Stanley's product formula",
            ),
            *(
                Step("A J that vanishes there is left out of the sum. None does for", x)
                for x in conditions
            ),
            Step(
                "Leave out the J that vanish. The sums are"
                if 0 in at_ones.values()
                else "The sums are",
                results,
            ),
        ]
        title = f"The Weingarten functions of {group} at degree {degree}"
        super().__init__(title, sp.Tuple(*self.by_type.values()), steps, conditions=conditions)


def _expansions(degree: int, alpha: int) -> tuple[sp.Eq, ...]:
    return tuple(
        equation(_label("p", mu), terms(*(sp.Rational(c) * _label("J", x) for x, c in row.items())))
        for mu, row in in_jacks(degree, alpha).items()
    )


@recorded("derive.weingarten")
def weingarten(
    degree: int, n: Any = None, *, field: str = "real", max_degree: int = 16
) -> Weingarten:
    """Derive the Weingarten functions of O(n), or of U(n) if ``field`` is "complex".

    ``degree`` counts pairs: the functions weigh a product of twice as many entries. ``n`` is a
    symbol by default, and the formulas then hold from ``n = degree`` on. A whole number may also be
    smaller. A degree past ``max_degree`` is refused. The result's ``by_type`` has one function for
    each type of loops (Collins & Sniady, arXiv math-ph/0402073).

    >>> fc.derive.weingarten(2).by_type[1, 1]
    (n + 1)/(n*(n - 1)*(n + 2))
    """
    if integer("degree", degree) > integer("max_degree", max_degree):
        raise ValueError(
            f"degree={degree} is past the limit max_degree={max_degree}, and the time doubles with "
            "each degree; lower it, or raise max_degree."
        )
    size = sp.Symbol("n", positive=True) if n is None else n
    if not isinstance(size, sp.Expr) or size.is_Matrix or not size.free_symbols:
        size = sp.Integer(integer("n", n))
    return Weingarten(int(degree), size, choice("field", field, GROUPS))
