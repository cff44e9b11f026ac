"""Exact moments of an inverse Wishart matrix, against closed forms and sampled matrices."""

import itertools
import math

import numpy as np
import pytest
import sympy as sp
from sympy import Determinant, Trace

from fcgp_sym import rmt

n, m, v = sp.symbols("n m v", positive=True)
X, Z = rmt.gaussian("X", n, m), rmt.gaussian("Z", n, m, variance=v, field="complex")
W, S, q = X * X.T, sp.MatrixSymbol("S", n, n), m - n
Y = rmt.gaussian("Y", 3, m)


@pytest.mark.parametrize(
    ("arguments", "value", "least"),
    [
        ([W.inv()], n / (q - 1), n + 2),
        ([(Z * Z.H / m).inv()], n * m / (v * q), n + 1),
        ([W.inv() ** 2], n * (m - 1) / (q * (q - 1) * (q - 3)), n + 4),
        ([(Z * Z.H) ** -2], n * m / (v**2 * q * (q**2 - 1)), n + 2),
        ([W.inv()[0, 0]] * 2, 2 / ((q - 1) ** 2 * (q - 3)), n + 4),
        ([W.inv()[0, 1] ** 2], 1 / (q * (q - 1) * (q - 3)), n + 4),
        ([(sp.sqrt(S) * W * sp.sqrt(S)).inv()], Trace(S.inv()) / (q - 1), n + 2),
        ([W, W.inv()], -2 * n / (q - 1), n + 2),
        ([(X.T * W.inv() * X)[0, 0] ** 2], n * (n + 2) / (m * (m + 2)), n),
        ([(Y * Y.T).inv()[1, 1]], 1 / (m - 4), 5),
        ([1 / Determinant(Y * Y.T)], 1 / ((m - 2) * (m - 3) * (m - 4)), 5),
    ],
    ids=itertools.count(),
)
def test_closed_forms_and_where_they_exist(arguments, value, least):
    found = rmt.cumulant(*arguments)
    assert sp.cancel(found.expr - value) == 0
    assert found.conditions[0] == (m >= least)


def test_the_tall_side():
    assert sp.cancel(rmt.cumulant((X.T * X).inv()).expr - m / (n - m - 1)) == 0


def test_a_determinant_by_two_routes():
    """Of a sum it goes through Newton's identities, and of the matrix alone through its law."""
    shifted = rmt.cumulant(Determinant(Y * Y.T + v * sp.Identity(3)) ** 2).expr
    alone = rmt.cumulant(Determinant(Y * Y.T) ** 2).expr
    expected = math.prod((m - k) * (m - k + 2) for k in range(3))
    assert sp.expand(shifted.subs(v, 0) - expected) == sp.expand(alone - expected) == 0


def test_a_projection_has_moments_where_the_inverse_has_none():
    """Its diagonal entry has the law Beta(3/2, 1/2)."""
    R = rmt.gaussian("R", 3, 4)
    entry = (R.T * (R * R.T).inv() * R)[0, 0]
    assert rmt.cumulant(entry**3).expr == sp.Rational(3 * 5 * 7, 4 * 6 * 8)


def test_one_row_is_a_chi_squared():
    assert rmt.cumulant(W**-4).evaluate({n: 1, m: 9}) == pytest.approx(1 / (7 * 5 * 3 * 1))


@pytest.mark.parametrize("field", ["real", "complex"])
@pytest.mark.parametrize("tall", [False, True])
def test_against_sampled_matrices(field, tall):
    rng, draws = np.random.default_rng(0), 20_000
    x = rng.normal(size=(draws, 2, 16, 2)) @ ([2, 0] if field == "real" else [2**0.5, 2**0.5 * 1j])
    R = rmt.gaussian("R", *((m, 2) if tall else (2, m)), variance=4, field=field)
    R, a, b = R.T if tall else R, np.array([[1, 2], [0.5, -1]]), 1 + rng.normal(size=(16, 16))
    A, B = sp.MatrixSymbol("A", 2, 2), sp.MatrixSymbol("B", m, m)
    M, w = R * R.adjoint(), x @ x.conj().mT
    G, g, trace = M.inv(), np.linalg.inv(w), lambda y: np.einsum("dii->d", y)
    cases = [
        (Trace(A * G * A * G.T), trace(a @ g @ a @ g.mT)),
        (Trace(A * M * A.T * G * A * M.T), trace(a @ w @ a.T @ g @ a @ w.mT)),
        (Trace(G * R * B * R.adjoint() * G * A), trace(g @ x @ b @ x.conj().mT @ g @ a)),
        (Trace(M) ** 2 * G[0, 0] / Determinant(M), trace(w) ** 2 * g[:, 0, 0] / np.linalg.det(w)),
        (Determinant(A * M) * abs(R[0, 0]) ** 2, np.linalg.det(a @ w) * abs(x[:, 0, 0]) ** 2),
        (Trace(((A + A.T) * M).inv()), trace(np.linalg.inv((a + a.T) @ w))),
    ]
    for argument, values in cases:
        found = rmt.cumulant(argument).evaluate({A: a, B: b, m: 16})
        assert abs(found - values.mean()) < 4 * values.std() / draws**0.5, argument


@pytest.mark.parametrize(
    "call",
    [
        lambda: rmt.cumulant(W.inv()).evaluate({n: 3, m: 4}),
        lambda: rmt.cumulant(W.inv()[0, 1]).evaluate({n: 3, m: 4}),
        lambda: rmt.cumulant(W.inv(), W.inv()).lambdify()(n=3, m=6),
        lambda: rmt.cumulant(W.inv().subs({n: 3, m: 2})),
        lambda: rmt.cumulant(W.inv().subs(m, n + 1)),
        lambda: rmt.cumulant(W.subs(m, n).inv()),
        lambda: rmt.cumulant(Determinant(Y.subs(m, 3)) ** -2),
    ],
)
def test_a_moment_that_diverges_is_refused(call):
    with pytest.raises(ValueError, match="does not exist"):
        call()
