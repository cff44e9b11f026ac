"""The Weingarten functions, against their definition: the pseudo-inverse of a Gram matrix."""

import itertools
import math

import numpy as np
import pytest
import sympy as sp

from fcgp_sym._algebra.weingarten import loop_type, partitions, weingarten
from fcgp_sym._algebra.wick.diagrams import matchings

n = sp.Symbol("n")


def pairings(degree, field):
    if field == "real":
        return list(matchings(range(2 * degree)))
    return [list(enumerate(p)) for p in itertools.permutations(range(degree, 2 * degree))]


@pytest.mark.parametrize(("field", "degree"), [("real", 3), ("real", 4), ("complex", 4)])
def test_it_inverts_the_gram_matrix_also_below_the_degree(field, degree):
    ways = pairings(degree, field)
    types = [[loop_type(p, q) for q in ways] for p in ways]
    for size in (1, 2, 3, 4, 7):
        gram = np.array([[float(size) ** len(mu) for mu in row] for row in types])
        values = {mu: float(weingarten(mu, size, field)) for mu in partitions(degree)}
        found = [[values[mu] for mu in row] for row in types]
        np.testing.assert_allclose(found, np.linalg.pinv(gram, 1e-10), atol=1e-12)


@pytest.mark.parametrize("field", ["real", "complex"])
@pytest.mark.parametrize("degree", [0, 1, 2, 5, 8])
def test_the_formula_holds_from_the_degree_on(field, degree):
    for mu, size in itertools.product(partitions(degree), (degree, 11)):
        assert weingarten(mu, n, field).xreplace({n: size}) == weingarten(mu, size, field)


def test_a_long_cycle_has_a_catalan_number():
    expected = -sp.catalan(9) / math.prod(n + shift for shift in range(-9, 10))
    assert weingarten((10,), n, "complex") == expected


def test_an_entry_of_an_orthogonal_matrix_is_on_a_sphere():
    """All pairings of a type have one weight, and their number is known."""
    degree, total = 9, 0
    for mu in partitions(degree):
        alike = math.prod((2 * k) ** mu.count(k) * math.factorial(mu.count(k)) for k in {*mu})
        total += 2**degree * math.factorial(degree) // alike * weingarten(mu, 5, "real")
    assert total == sp.Rational(1, math.prod(5 + 2 * k for k in range(degree)))
