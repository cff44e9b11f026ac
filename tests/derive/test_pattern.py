"""A user's guessed pattern, held against the enumeration."""

import math

import pytest
import sympy as sp

import fcgp_sym as fc
from fcgp_sym import derive

m, C, N, S = sp.symbols("m C N S")


@pytest.mark.parametrize(
    "count", ["factorial(2*m - 1)", sp.factorial(2 * m - 1), lambda m: math.factorial(2 * m - 1)]
)
def test_the_papers_pattern_holds(count):
    coefficient = sp.factorial(2 * m - 1) / (N * S) ** m / C ** (m - 1)
    result = derive.check_pattern(fc.LinearCNN(), count=count, coefficient=coefficient)
    assert result
    assert str(result) == "holds through order 20"


def test_the_first_counterexample():
    """This guess is right for the three orders that one would work out by hand."""
    result = derive.check_pattern(fc.LinearCNN(), count="factorial(2*m - 1) + binomial(m - 1, 3)")
    assert (result.holds, result.through) == (False, 6)
    assert str(result) == "fails at order 8 (m = 4): the count is 5040, not 5041"


def test_odd_orders():
    """A chi-squared variable has the cumulants 2^(m-1) (m-1)!."""
    net, guess = fc.QuadraticFCN(), "2**(m - 1) * factorial(m - 1) / M**(m - 1)"
    assert derive.check_pattern(net, coefficient=guess, order="m", start=2, through=9).through == 9
    assert derive.check_pattern(net, coefficient=guess, order="m").counterexample.found == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Give a guess"),
        ({"count": "k + 1"}, "count must be a formula in m"),
        ({"coefficient": "(("}, "coefficient must be a formula in m"),
        ({"count": 1, "order": 2}, "order at m = 2"),
        ({"count": 1, "through": 1}, "below the first order"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        derive.check_pattern(fc.LinearCNN(), **options)


@pytest.mark.parametrize(
    "count",
    [
        "(2*m - 1)!",
        "(2*m - 1)!! * 2^(m - 1) * (m - 1)!",
        "Product(k, (k, 1, 2*m - 1))",
        " gamma(2.0*m)",
    ],
)
def test_the_notations_of_a_string(count):
    assert derive.check_pattern(fc.LinearCNN(), count=count, through=8)
