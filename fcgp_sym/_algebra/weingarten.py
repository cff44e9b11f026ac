"""The Weingarten functions of O(n) and U(n), as sums over partitions.

Expand a product of power sums in Jack polynomials, ``p_mu = sum of c[mu, lambda] J_lambda``. Then

    Wg(mu) = sum of c[mu, lambda] / J_lambda(1, ..., 1),

where ``J_lambda`` at n ones is the product of ``n + alpha * column - row`` over the boxes of lambda
(Collins & Sniady, math-ph/0402073; Collins & Matsumoto, 0903.5143). For U(n), alpha is 1 and the c
are characters of the symmetric group. For O(n), alpha is 2 and the J are zonal polynomials.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterable
from fractions import Fraction
from functools import cache, lru_cache
from itertools import combinations

import sympy as sp
from sympy.utilities.iterables import ordered_partitions

Partition = tuple[int, ...]  # its parts fall
Pairing = Iterable[tuple[Hashable, Hashable]]
ALPHA = {"real": 2, "complex": 1}


def partition(parts: Iterable[int]) -> Partition:
    return tuple(sorted(filter(None, parts), reverse=True))


@cache
def partitions(degree: int) -> tuple[Partition, ...]:
    """Each comes before all that it dominates."""
    return tuple(sorted(map(partition, ordered_partitions(degree)), reverse=True))


def loop_type(first: Pairing, second: Pairing) -> Partition:
    """Two pairings of the same items close into loops. These are half their lengths."""
    one, other = ({a: b for pair in way for a, b in (pair, pair[::-1])} for way in (first, second))
    lengths = []
    for at in list(one):
        length = 0
        while at in one:
            del one[partner := one.pop(at)]
            at, length = other[partner], length + 1
        lengths.append(length)
    return partition(lengths)


def contents(shape: Partition, alpha: int) -> list[int]:
    """The Jack polynomial at n ones is the product of n plus each of these."""
    return [alpha * column - row for row, length in enumerate(shape) for column in range(length)]


def _hooks(shape: Partition, alpha: int) -> int:
    """The coefficient of the Jack polynomial's leading monomial."""
    return math.prod(
        alpha * (length - column - 1) + sum(below > column for below in shape[row:])
        for row, length in enumerate(shape)
        for column in range(length)
    )


@cache
def _raised(mu: Partition) -> Counter[Partition]:
    """The Laplace-Beltrami operator off its diagonal: the monomials that it takes to this one."""
    found: Counter[Partition] = Counter()
    for i, j in combinations(range(len(mu)), 2):
        others = mu[:i] + mu[i + 1 : j] + mu[j + 1 :]
        for moved in range(1, mu[j] + 1):
            found[partition([*others, mu[i] + moved, mu[j] - moved])] += mu[i] - mu[j] + 2 * moved
    return found


def _jack(shape: Partition, alpha: int) -> dict[Partition, int]:
    """A Jack polynomial in monomials: the operator's eigenvector that starts at ``shape``."""
    jack, eigenvalue = {shape: _hooks(shape, alpha)}, sum(contents(shape, alpha))
    for mu in partitions(sum(shape)):
        if mu < shape and (above := sum(c * jack.get(nu, 0) for nu, c in _raised(mu).items())):
            jack[mu] = above // (eigenvalue - sum(contents(mu, alpha)))
    return jack


@cache
def _ways(mu: Partition, nu: Partition) -> int:
    """The coefficient of the monomial nu in p_mu: the ways to pack the parts of mu into nu's."""
    if not mu:
        return 1
    return sum(
        _ways(mu[1:], partition([*nu[:k], room - mu[0], *nu[k + 1 :]]))
        for k, room in enumerate(nu)
        if room >= mu[0]
    )


@cache
def in_jacks(degree: int, alpha: int) -> dict[Partition, dict[Partition, Fraction]]:
    """The table ``c[mu][lambda]``. In monomials the Jack polynomials are triangular."""
    shapes = partitions(degree)
    jacks = {shape: _jack(shape, alpha) for shape in shapes}
    scale = math.factorial(alpha * degree)  # a multiple of every denominator
    table: dict[Partition, dict[Partition, Fraction]] = {}
    for mu in shapes:
        rest, table[mu] = {nu: scale * _ways(mu, nu) for nu in shapes}, {}
        for shape, jack in jacks.items():
            if c := rest[shape] // jack[shape]:
                table[mu][shape] = Fraction(c, scale)
                for nu, entry in jack.items():
                    rest[nu] -= c * entry
    return table


def _times(polynomial: list[int], shift: int) -> list[int]:
    """Multiply by ``n + shift``. The highest power comes first."""
    return [a + shift * b for a, b in zip([*polynomial, 0], [0, *polynomial], strict=True)]


def _over(polynomial: list[int], shift: int) -> tuple[list[int], int]:
    """The quotient by ``n + shift``, and the remainder."""
    quotient = polynomial[:1]
    for coefficient in polynomial[1:]:
        quotient.append(coefficient - shift * quotient[-1])
    return quotient[:-1], quotient[-1]


@cache
def _common(degree: int, alpha: int) -> tuple[list[int], dict[Partition, list[int]]]:
    """The shifts in the least common denominator, and the numerator of each 1 / J over it."""
    shifts = {shape: Counter(contents(shape, alpha)) for shape in partitions(degree)}
    common: Counter[int] = Counter()
    for own in shifts.values():
        common |= own
    numerators = {shape: [1] for shape in shifts}
    for shape, own in shifts.items():
        for shift in (common - own).elements():
            numerators[shape] = _times(numerators[shape], shift)
    return list(common.elements()), numerators


@cache
def _fraction(mu: Partition, alpha: int) -> tuple[list[int], list[int]]:
    """Wg in lowest terms: the numerator's coefficients, and the s of each factor n + s below."""
    shifts, numerators = _common(sum(mu), alpha)
    scale = math.factorial(alpha * sum(mu))
    weights = {shape: int(c * scale) for shape, c in in_jacks(sum(mu), alpha)[mu].items()}
    terms = ([c * x for x in numerators[shape]] for shape, c in weights.items())
    top, bottom = [sum(column) // scale for column in zip(*terms, strict=True)], []
    for shift in shifts:
        quotient, remainder = _over(top, shift)
        if remainder:
            bottom.append(shift)
        else:
            top = quotient
    return top, bottom


@lru_cache(maxsize=4096, typed=True)
def weingarten(mu: Partition, n: sp.Expr | int, field: str) -> sp.Expr:
    """The weight of two pairings whose loops have the type mu, in O(n) or U(n) by ``field``.

    A symbolic n gives a rational function, which holds from ``n = sum(mu)`` on. Below that, a
    whole n leaves out the partitions with more than n rows, whose polynomials vanish.
    """
    alpha, size = ALPHA[field], sp.Add(n)
    if size.is_Integer:
        row = in_jacks(sum(mu), alpha)[mu]
        at_ones = {shape: math.prod(int(n) + s for s in contents(shape, alpha)) for shape in row}
        return sp.Rational(sum(c / at_ones[shape] for shape, c in row.items() if at_ones[shape]))
    return _in_size(*_fraction(mu, alpha), size)


def inverse_wishart(mu: Partition, rows: sp.Expr, cols: sp.Expr, field: str) -> sp.Expr:
    """The weight of a pairing in a moment of ``(X X*)^-1``, for a standard Gaussian X.

    It is ``(-1)^degree Wg(mu)`` at the size ``-q`` (Matsumoto, arXiv 1004.4717).
    """
    top, bottom = _fraction(mu, ALPHA[field])
    q, sign = cols - rows + 1 - ALPHA[field], (-1) ** (sum(mu) + len(top) - 1 + len(bottom))
    return _in_size([sign * (-1) ** k * c for k, c in enumerate(top)], [-s for s in bottom], q)


def _in_size(top: list[int], bottom: list[int], size: sp.Expr) -> sp.Expr:
    above = sp.Add(*(c * size**power for power, c in enumerate(reversed(top)) if c))
    return above / sp.Mul(*(size + shift for shift in bottom))
