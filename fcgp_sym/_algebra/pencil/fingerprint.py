"""Exact fingerprints of the entries of G and K, which tell when two entries are the same function.

The fixed point is expanded in powers of the self-energy, modulo a prime and at random values of
the parameters. A ridge in each inverse makes the expansion exist; what holds at every ridge also
holds without one.

Only the printed equations rest on this comparison. Evaluating a trace does not.
"""

import random
from collections import defaultdict

import numpy as np
import sympy as sp
from sympy.polys.matrices import DomainMatrix

from .dyson import Dyson

PRIME = 2**25 - 39  # sums of 8,192 products of two residues fit in int64
_EIGENVALUES = 3


def _matrix(rows: np.ndarray) -> DomainMatrix:
    return DomainMatrix.from_list(rows.tolist(), sp.GF(PRIME))


def independent(rows: np.ndarray) -> tuple[int, ...]:
    """The positions of the rows that do not follow linearly from earlier ones."""
    return _matrix(rows).transpose().rref()[1]


def _residue(expr: sp.Expr, roots: dict[sp.Expr, int]) -> int:
    """Evaluate modulo the prime. Whatever is not rational is the square of a random number."""
    if expr.is_Rational:
        return expr.p * pow(expr.q, PRIME - 2, PRIME) % PRIME
    if expr.is_Add or expr.is_Mul:
        parts = np.array([_residue(part, roots) for part in expr.args], dtype=object)
        return (parts.sum() if expr.is_Add else parts.prod()) % PRIME
    base, power = expr.as_base_exp()
    if power.is_Integer and power != 1:
        return pow(_residue(base, roots), int(power) % (PRIME - 1), PRIME)
    if (2 * power).is_Integer:
        return pow(roots[base], int(2 * power) % (PRIME - 1), PRIME)
    return roots[expr]


def expansion(system: Dyson) -> tuple[np.ndarray, np.ndarray]:
    """Return Z with its ridge, and the series of ``(Z - H(G))^-1``.

    The axes of the series are (power, sampled eigenvalue, row, column). K follows the blocks.
    """
    n, generator = system.order, random.Random(0)

    def draw() -> int:
        return generator.randrange(1, PRIME)

    roots: dict[sp.Expr, int] = defaultdict(draw)
    eigenvalues = [covariance.eigenvalue for covariance in system.covariances]
    Z = np.zeros((_EIGENVALUES if eigenvalues else 1, n, n), dtype=np.int64)
    for sample in Z:
        for key in [key for key in roots if key.has(*eigenvalues)]:
            del roots[key]
        for entry, value in system.constant.items():
            sample[entry] = _residue(value, roots)
    Z[:, system.inverted, system.inverted] += draw()
    maps = [
        (
            *np.array(list(table), dtype=int).reshape(-1, 4).T,
            np.array([_residue(c, roots) for c in table.values()], dtype=np.int64),
        )
        for table in system.self_energy.tables
    ]

    def image(which: int, G: np.ndarray) -> np.ndarray:
        (i, l, j, k, factors), result = maps[which], np.zeros_like(G)
        np.add.at(result, (i, l), factors * G[j, k])
        return result % PRIME

    def term(left: np.ndarray, right: np.ndarray, power: int) -> np.ndarray:
        """The term of one power less in the product of two series."""
        return (left[:power] @ right[:power][::-1] % PRIME).sum(axis=0) % PRIME

    size = system.self_energy.size
    powers = max(2 * size, min(n * n, 48)) + 4
    series = np.zeros((powers, len(Z), size, size), dtype=np.int64)
    g, K = series[..., :n, :n], series[..., n:, n:]
    H = np.zeros((powers, 1, n, n), dtype=np.int64)
    A, S, SK = np.zeros((3, powers, 1, size - n, size - n), dtype=np.int64)
    g[0] = [[[int(x) % PRIME for x in row] for row in _matrix(z).inv().to_list()] for z in Z]
    for power in range(powers):
        if power:
            g[power] = g[0] @ term(H, g, power) % PRIME
        G = series[power].sum(axis=0) % PRIME * pow(len(Z), -1, PRIME) % PRIME
        if size > n:
            A[power] = image(1, G)[n:, n:]
            K[power] = G[n:, n:] = (A[power, 0] - term(A, SK, power)[0]) % PRIME
            S[power] = image(2, G)[n:, n:]
            SK[power] = term(S, K[:, :1], power + 1)
        H[power] = image(0, G)[:n, :n]
    return Z[0] % PRIME, series
