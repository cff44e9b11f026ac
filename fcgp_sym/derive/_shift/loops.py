"""The fluctuations of u about the saddle point, as diagrams (Naveh & Ringel, App. A.4).

A vertex is a derivative of F, and a line joins two of their indices through ``G = H^-1``. A diagram
is the sorted tuple of its lines, each a pair of vertices. In a diagram of the mean, vertex 0 also
has the index of the point at which the mean is taken.
"""

import math
from collections import Counter
from functools import cache

import sympy as sp

from ..._algebra.wick.diagrams import matchings
from .._core.common import n, u
from .._core.derivation import Step, equation
from .losses import noise, y

Lines = tuple[tuple[int, int], ...]

TADPOLE: Lines = ((0, 0),)
RESPONSE: Lines = ((0, 1), (1, 1))
EIGHT: Lines = ((0, 0), (0, 0))
DUMBBELL: Lines = ((0, 0), (0, 1), (1, 1))
SUNSET: Lines = ((0, 1), (0, 1), (0, 1))

nu = sp.Symbol("nu", integer=True)
G = sp.IndexedBase("G")


def _diagrams(*degrees: int) -> dict[Lines, sp.Rational]:
    """Wick's theorem on a product of Taylor terms. The contour is imaginary, so a line is -G."""
    legs = [vertex for vertex, degree in enumerate(degrees) for _ in range(degree)]
    each = sp.Rational((-1) ** (len(legs) // 2), math.prod(map(math.factorial, degrees)))
    counts = Counter(tuple(sorted(lines)) for lines in matchings(legs))
    return {lines: count * each for lines, count in counts.items()}


@cache
def mean_diagrams() -> dict[Lines, sp.Rational]:
    """The diagrams with one loop in the average of ``dF/du_nu``, and their coefficients."""
    return _diagrams(2) | _diagrams(1, 3)


@cache
def evidence_diagrams() -> dict[Lines, sp.Rational]:
    """The diagrams of log Z that follow the determinant, and their coefficients."""
    return _diagrams(4) | {lines: c / math.factorial(2) for lines, c in _diagrams(3, 3).items()}


def derivative(*indices: sp.Symbol) -> sp.Indexed:
    """That of F, in the sources with these indices."""
    return sp.IndexedBase(f"F_{len(indices)}")[indices]


def _written(diagrams: dict[Lines, sp.Rational], *outer: sp.Symbol) -> sp.Expr:
    total = sp.S.Zero
    for lines, coefficient in diagrams.items():
        indices = sp.symbols("a:f", integer=True)[: 2 * len(lines)]
        legs = {0: [*outer]}
        for vertex, index in zip(sum(lines, ()), indices, strict=True):
            legs.setdefault(vertex, []).append(index)
        vertices = sp.Mul(*(derivative(*own) for own in legs.values()))
        joined = sp.Mul(*(G[pair] for pair in zip(indices[::2], indices[1::2], strict=True)))
        total += coefficient * sp.Sum(vertices * joined, *((index, 1, n) for index in indices))
    return total


def mean() -> sp.Expr:
    return derivative(nu) + _written(mean_diagrams(), nu)


def log_evidence() -> sp.Expr:
    a, H = sp.Symbol("a", integer=True), sp.Symbol("H", positive=True)
    saddle = sp.Symbol("F") + sp.Sum(noise * u[a] ** 2 / 2 - y[a] * u[a], (a, 1, n))
    gaussian = -sp.log(sp.Function("det")(2 * sp.pi * H)) / 2
    return saddle + gaussian + _written(evidence_diagrams())


def loop_steps() -> list[Step]:
    a, b = sp.symbols("a b", integer=True)
    hessian = noise * sp.KroneckerDelta(a, b) + derivative(a, b)
    return [
        Step(
            "The evidence Z is the integral of exp(F + noise u.u / 2 - y.u) over imaginary u. "
            "Expand the exponent about the saddle point. F_r is the r-th derivative of F there, "
            "and an index counts the outputs on the training points. The quadratic term makes u "
            "Gaussian, with the covariance -G, where G is the inverse of",
            equation(sp.IndexedBase("H")[a, b], hessian),
        ),
        Step(
            "Average the higher terms by Wick's theorem. After the determinant come the pairings "
            "of one F_4 and of two F_3:",
            equation(sp.log(sp.Symbol("Z")), log_evidence()),
        ),
        Step(
            "The mean output on any point nu is the average of F_1 there. Its pairings with one "
            "loop give (Naveh & Ringel, A.34):",
            equation("f_nu", mean()),
        ),
    ]
