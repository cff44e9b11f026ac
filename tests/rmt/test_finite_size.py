"""The order after the leading one, and the warning that rests on it."""

import numpy as np
import pytest
import sympy as sp
from sympy import Identity

from fcgp_sym import ApproximationWarning, rmt
from fcgp_sym.rmt._finite import next_order

n, m, gamma = sp.symbols("n m gamma", positive=True)
X, A = rmt.gaussian("X", n, m), rmt.gaussian("A", n, n)
B, C = sp.MatrixSymbol("B", n, n), sp.MatrixSymbol("C", n, n)
b, c = np.random.default_rng(0).normal(size=(2, 4, 4))


def test_a_small_matrix_warns():
    Y = rmt.gaussian("Y", 3, 4)
    t = rmt.trace((Y * Y.T) ** 3)
    with pytest.warns(ApproximationWarning, match="244 to leading order.* adds about 84"):
        assert t.evaluate() == 244
    assert t.evaluate(warn=False) == 244


def test_a_next_order_that_is_not_computed_is_not_guessed():
    with pytest.warns(ApproximationWarning, match="too long"):
        rmt.trace((X * X.T / m) ** 40).evaluate({n: 10**6, m: 10**6})


def test_a_parameter_that_the_leading_order_loses():
    at = {n: 1000, m: 2000, gamma: 3}
    assert rmt.trace(gamma * X * X.T).diff(gamma).evaluate(at) == 2000
    assert rmt.trace(gamma * A).evaluate(at) == 0


def test_the_warning_starts_at_one_per_cent():
    t = rmt.trace((X * X.T).inv())  # exactly 1 / (m - n - 1)
    t.evaluate({n: 1000, m: 1101})
    with pytest.warns(ApproximationWarning):
        t.evaluate({n: 1000, m: [2000, 1099]})
    with pytest.warns(ApproximationWarning, match="is 0 to leading order"):
        rmt.trace(A * A).evaluate({n: 1000})


@pytest.mark.parametrize(
    "expr",
    [
        (X * X.T) ** 4,
        (A + 2 * A.T + Identity(n)) ** 4,
        (B * X * X.T * B.T) ** 2,
        (A * B + C * A.T + X * X.T) ** 3,
        A * B * A * C,
    ],
    ids=range(5),
)
def test_the_two_orders_are_the_first_two_genera(expr):
    values, t, mean = {n: 4, m: 7, B: b, C: c}, rmt.trace(expr), rmt.cumulant(expr)
    found = t.evaluate(values, warn=False), next_order(t._problem.at(values))
    for genus, order in zip((0, sp.S.Half), found, strict=True):
        mean.expr = mean.by_genus.get(genus, sp.S.Zero)
        assert 4 * order == pytest.approx(mean.evaluate(values), rel=1e-10)


def test_the_next_order_of_a_resolvent_and_its_derivative():
    x = np.random.default_rng(1).normal(size=(20_000, 10, 12))
    inverses = 1 / (np.linalg.eigvalsh(x @ x.mT / 12) + 0.3)
    t, values = rmt.trace((X * X.T / m + gamma * Identity(n)).inv()), {n: 10, m: 12, gamma: 0.3}
    for trace, sampled in ((t, inverses), (t.diff(gamma), -(inverses**2))):
        gap = sampled.mean() - trace.evaluate(values, warn=False)
        assert next_order(trace._problem.at(values), trace._by) == pytest.approx(gap, rel=0.1)
