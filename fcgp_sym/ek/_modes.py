"""The functions of one window's input that the symmetry about the teacher leaves.

The input has k coordinates along the teacher, and n across it. A mode has a Hermite degree in each
of the first, and the degree p in the others, of which l is that of a spherical harmonic and the
rest that of a Laguerre polynomial in their squared norm. The source has only the modes with l = 0.
"""

import math
from functools import cache, cached_property, lru_cache
from itertools import islice

import numpy as np
import scipy.special
import sympy as sp

from .._codegen.scalar import lambdify
from .._formulas.activations import z
from .._networks.teacher import out_of_reach, require_mean_square
from .._numerics.gaussian import (
    REACH,
    expectation,
    hermite_coefficients,
    integrand,
    profile,
    require_integrable,
    rule,
)
from .._numerics.gaussian_vector import root

Index = tuple[int, ...]


@cache
def of_degree(variables: int, degree: int) -> tuple[Index, ...]:
    """The powers in each monomial of this degree."""
    if not variables:
        return ((),) * (degree == 0)
    firsts = range(degree, -1, -1)
    return tuple((a, *rest) for a in firsts for rest in of_degree(variables - 1, degree - a))


def hermite_matrix(x: np.ndarray, weights: np.ndarray, degree: int) -> np.ndarray:
    """At (degree, node): what takes a function on a rule's nodes to its Hermite coefficients."""
    return np.array([*islice(hermite_coefficients(x[:, None], weights[:, None]), degree + 1)])


def _laplacian(variables: int, degree: int) -> np.ndarray:
    """On the coefficients of a homogeneous polynomial, in monomials of unit norm."""
    rows = {index: row for row, index in enumerate(of_degree(variables, degree - 2))}
    matrix = np.zeros((len(rows), len(of_degree(variables, degree))))
    for column, index in enumerate(of_degree(variables, degree)):
        for axis in (axis for axis, power in enumerate(index) if power > 1):
            lowered = (*index[:axis], index[axis] - 2, *index[axis + 1 :])
            matrix[rows[lowered], column] = math.sqrt(index[axis] * (index[axis] - 1))
    return matrix


def log_radial_norm(j: int, l: int, n: int) -> float:
    """The squared norm of ``|x|^(2 j)`` times a harmonic of degree l and unit norm."""
    rising = math.lgamma(l + n / 2 + j) - math.lgamma(l + n / 2) if j else 0
    return j * math.log(4) + math.lgamma(j + 1) + rising


def harmonics(l: int, n: int) -> int:
    """How many there are of degree l in n dimensions."""
    return math.comb(n + l - 1, l) - (math.comb(n + l - 3, l - 2) if l > 1 else 0) if n else l == 0


@cache
def harmonic_part(variables: int, n: int, p: int, l: int) -> np.ndarray:
    """From the Hermite coefficients of degree p in a few of the n coordinates, to those on modes.

    The result's rows are some orthonormal harmonics of degree l; the others have no share.
    """
    part = np.eye(len(of_degree(variables, p)))
    for j, degree in enumerate(range(p, l, -2), start=1):
        part = _laplacian(variables, degree) @ part / math.sqrt(4 * j * (l + n / 2 + j - 1))
    traced = metric = np.eye(len(part))
    for i in range(1, l // 2 + 1):  # the norm of a polynomial less its traces
        traced = (
            _laplacian(variables, l - 2 * i + 2) @ traced / math.sqrt(4 * i * (l + n / 2 - i - 1))
        )
        metric = metric + (-1) ** i * traced.T @ traced
    return root(metric) @ part


def beyond(terms: np.ndarray) -> float:
    """The sum of a series past these terms, from the power law through its last two quarters.

    Each has both parities. No function's modes fall more slowly than a step's, whose tail past the
    degree m goes as ``m^(-1/2)``.
    """
    last, size = len(terms) - 1, max(len(terms) // 8, 1) * 2
    if last < 2 * size:
        return float(terms[1:].sum())
    earlier, later = terms[-2 * size : -size].sum(), terms[-size:].sum()
    middles = last - 1.5 * size + 0.5, last - 0.5 * size + 0.5
    power = math.log((earlier + 1e-300) / (later + 1e-300)) / math.log(middles[1] / middles[0]) - 1
    return later / (((last + 0.5) / (last - size + 0.5)) ** np.clip(power, 0.5, 50) - 1)


class Modes:
    """Those up to a total ``degree``, and up to the degree ``across`` across the teacher.

    ``along`` lists the Hermite degrees along the teacher by their sum, and ``counts[p]`` says how
    many of them go with p. The source's modes are ``(a, p)``, by even p and then in that order.
    """

    def __init__(self, k: int, n: int, degree: int, across: int) -> None:
        self.k, self.n, self.degree, self.across = k, n, degree, min(across, degree) * (n > 0)
        self.along = [index for total in range(degree + 1) for index in of_degree(k, total)]
        self.counts = [math.comb(degree - p + k, k) for p in range(self.across + 1)]
        self.listed = [(a, p) for p in self.even for a in self.along[: self.counts[p]]]
        self.p = np.array([p for _, p in self.listed])
        self.total = np.array([sum(a) + p for a, p in self.listed])

    @property
    def even(self) -> range:
        return range(0, self.across + 1, 2)

    @cached_property
    def places(self) -> dict[tuple[Index, int], int]:
        return {mode: place for place, mode in enumerate(self.listed)}

    def taken(self, values: np.ndarray, other: "Modes") -> np.ndarray:
        """Coefficients on other modes, on these."""
        if other is self:
            return values
        return np.append(values, 0)[[other.places.get(mode, -1) for mode in self.listed]]

    def isotropic(self, radial: np.ndarray) -> np.ndarray:
        """A function of ``|x|``, from its coefficients on that norm's Laguerre polynomials."""
        found = np.zeros(len(self.listed))
        for place, (a, p) in enumerate(self.listed):
            j = (sum(a) + p) // 2
            if j < len(radial) and not any(degree % 2 for degree in a):
                halves = np.array([*a, p]) // 2
                ways = math.lgamma(j + 1) - scipy.special.gammaln(halves + 1).sum()
                norms = log_radial_norm(p // 2, 0, self.n) - log_radial_norm(j, 0, self.n + self.k)
                norms += sum(math.lgamma(degree + 1) for degree in a)
                found[place] = radial[j] * math.exp(ways + norms / 2)
        return found


modes = lru_cache(maxsize=64)(Modes)


@lru_cache(maxsize=64)
def link_table(link: sp.Expr, nu: tuple[sp.Symbol, ...], degree: int) -> tuple[np.ndarray, float]:
    """A link's Hermite coefficients, with an axis for each direction, and its mean square."""
    require_mean_square(link, nu)
    try:
        with np.errstate(all="ignore"):
            if len(nu) == 1:
                table, square = _in_one_direction(link.xreplace({nu[0]: z}), degree)
            else:
                table, square = _in_several(link, nu, degree)
    except ValueError:
        raise out_of_reach(link) from None
    table[abs(table) < 1e-13 * math.sqrt(square)] = 0
    return table, square


def _in_one_direction(f: sp.Expr, degree: int) -> tuple[np.ndarray, float]:
    require_integrable(f, 2)
    x, weights = rule(profile(f, REACH).cuts, step=8 / math.sqrt(max(degree, 16)))
    return hermite_matrix(x, weights, degree) @ integrand(f)(x), float(expectation(f**2))


def _in_several(link: sp.Expr, nu: tuple[sp.Symbol, ...], degree: int) -> tuple[np.ndarray, float]:
    """A product of panels, which a coarser and shorter one must confirm."""
    squares, function = [], lambdify(nu, link)
    for reach, step in (7, 1.75), (9, 1.5 if len(nu) > 2 else 0.25):
        x, weights = rule(reach=reach, step=step)
        table = function(*np.meshgrid(*len(nu) * [x], indexing="ij", sparse=True))
        squares.append(table**2)
        for _ in nu:
            squares[-1] = squares[-1] @ weights
    if not np.isrealobj(table) or not abs(squares[0] / squares[1] - 1) < 0.02:
        raise ValueError
    for _ in nu:
        table = np.tensordot(table, hermite_matrix(x, weights, degree), (0, 1))
    return table, float(squares[1])
