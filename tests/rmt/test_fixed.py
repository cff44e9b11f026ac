"""Traces with fixed matrices and blocks, against sampled matrices and closed forms."""

import pickle
from fractions import Fraction

import numpy as np
import pytest
import sympy as sp
from sympy import BlockMatrix, Identity, MatrixSymbol, ZeroMatrix

from fcgp_sym import rmt

n, m, gamma = sp.symbols("n m gamma", positive=True)
X = rmt.gaussian("X", n, m, variance=1 / m)
A, B, S, T = (MatrixSymbol(name, n, n) for name in "ABST")
D, E = MatrixSymbol("D", n, m), MatrixSymbol("E", m, m)
I, inv = Identity(n), np.linalg.inv

rng = np.random.default_rng(0)
a, b = rng.normal(size=(2, 40, 40)) / 40**0.5
d, e = rng.normal(size=(40, 60)) / 60**0.5, rng.normal(size=(60, 60)) / 60**0.5
s, t, one, x = a @ a.T, b @ b.T, np.eye(40), rng.normal(size=(200, 40, 60)) / 60**0.5
w, (values, vectors) = x @ x.mT, np.linalg.eigh(s)
root, sigma = vectors * values**0.5 @ vectors.T, np.diag(np.repeat([1.0, 3], 20))
ARRAYS = {A: a, B: b, S: s, T: t, D: d, E: e, m: 60}
CHIRAL = BlockMatrix([[ZeroMatrix(n, n), X + D], [(X + D).T, E]])
chiral = np.block([[0 * w, x + d], [(x + d).mT, np.tile(e, (200, 1, 1))]])

CASES = {
    "symmetric": ((S * X * X.T * S + I).inv() * S, inv(s @ w @ s + one) @ s),
    "factor": ((A * X * X.T * A.T + I / 4).inv(), inv(a @ w @ a.T + one / 4)),
    "rectangular": (((D + X) * (D + X).T + I).inv(), inv((d + x) @ (d + x).mT + one)),
    "wide side": (
        ((D + X).T * (D + X) + Identity(m)).inv(),
        inv((d + x).mT @ (d + x) + np.eye(60)),
    ),
    "both sides": ((S * X * E * E.T * X.T + I).inv(), inv(s @ x @ e @ e.T @ x.mT + one)),
    "not commuting": (
        (sp.sqrt(S) * X * X.T * sp.sqrt(S) + T + I / 2).inv() * T,
        inv(root @ w @ root + t + one / 2) @ t,
    ),
    "not symmetric": (
        (A * X * X.T * B + A + 5 * I).inv() * A.T,
        inv(a @ w @ b + a + 5 * one) @ a.T,
    ),
    "with a covariance": (
        (rmt.covariance("Sigma", n, [1, 3]) * X * X.T + S + I).inv(),
        inv(sigma @ w + s + one),
    ),
    "blocks": ((CHIRAL * CHIRAL.T + Identity(n + m)).inv(), inv(chiral @ chiral.mT + np.eye(100))),
}


@pytest.mark.parametrize("name", CASES)
def test_against_sampled_matrices(name):
    expr, sampled = CASES[name]
    expected = np.einsum("dii->d", sampled).mean() / sampled.shape[-1]
    assert rmt.trace(expr).evaluate(ARRAYS, warn=False) == pytest.approx(expected, rel=0.012)


@pytest.mark.parametrize(
    "name", ["symmetric", "factor", "rectangular", "not commuting", "not symmetric"]
)
def test_the_printed_equations_hold(name):
    trace = pickle.loads(pickle.dumps(rmt.trace(CASES[name][0])))
    numbers = trace.solve(ARRAYS) | {n: 40, m: 60}
    known = ARRAYS | {sp.sqrt(S): root, I: one}

    def array(node):
        if node in known or not node.is_Matrix:
            return known[node] if node.is_Matrix else float(node.xreplace(numbers)) * one
        if isinstance(node, sp.Transpose | sp.Inverse):
            return (inv if node.is_Inverse else np.transpose)(array(node.arg))
        if isinstance(node, sp.MatPow):
            return np.linalg.matrix_power(array(node.base), int(node.exp))
        parts = [array(part) for part in node.args]
        return sum(parts) if node.is_MatAdd else np.linalg.multi_dot(parts)

    assert any(equation.has(sp.Trace) for equation in trace.equations)
    for equation in trace.equations:
        if equation.lhs.is_Matrix:
            known[equation.lhs] = array(equation.rhs)
        else:
            traces = {node: np.trace(array(node.arg)) for node in equation.atoms(sp.Trace)}
            right = float(equation.rhs.xreplace(traces).xreplace(numbers))
            assert right == pytest.approx(numbers[equation.lhs], rel=1e-9, abs=1e-12)
    assert r"\operatorname{tr}" in trace.latex()


def ridge(Sigma):
    return rmt.trace((sp.sqrt(Sigma) * X * X.T * sp.sqrt(Sigma) + gamma * I).inv() * Sigma)


def test_a_sweep_costs_one_eigendecomposition(monkeypatch):
    sizes, decompose = [], np.linalg.eigvalsh
    monkeypatch.setattr(np.linalg, "eigvalsh", lambda M: sizes.append(len(M)) or decompose(M))
    monkeypatch.delattr("fcgp_sym.rmt._basis.Basis._dense")
    trace, sweep = ridge(S), {m: [[300], [900]], gamma: [0.1, 1, 10]}
    found = trace.evaluate(sweep | {S: 2 * s})
    slope = trace.diff(gamma).evaluate({S: 2 * s, m: 300, gamma: 1})
    assert sizes.count(40) == 1
    same = ridge(rmt.covariance("Sigma", n, 2 * values))
    assert found == pytest.approx(same.evaluate(sweep | {n: 40}), rel=1e-11)
    assert slope == pytest.approx(same.diff(gamma).evaluate({n: 40, m: 300, gamma: 1}), rel=1e-11)


def test_whole_matrices_agree_with_their_eigenvalues():
    # T only forbids a common basis: its coefficient is zero.
    data = A * X * X.T * A.T + I
    whole = rmt.trace((data + gamma * T).inv()).evaluate(ARRAYS | {gamma: 0})
    assert whole == pytest.approx(rmt.trace(data.inv()).evaluate(ARRAYS), rel=1e-12)
    commuting = rmt.trace((S * X * X.T + T).inv()).evaluate({S: s, T: s @ s + one, m: 60})
    assert commuting == pytest.approx(rmt.trace((S * X * X.T + S**2 + I).inv()).evaluate(ARRAYS))


def test_many_digits():
    thirds = np.diag([Fraction(1, 3)] * 2 + [Fraction(2)] * 2)
    values = {n: 4, m: 9, gamma: 0.1}
    expected = ridge(rmt.covariance("Sigma", n, thirds.diagonal())).evaluate(
        values, dps=40, warn=False
    )
    assert abs(ridge(S).evaluate(values | {S: thirds}, dps=40, warn=False) - expected) < 1e-40
    shear = rmt.trace((A * X * X.T * A.T).inv())  # tr (A A')^-1 / n times m / (m - n)
    assert shear.evaluate({A: [[1, 1], [0, 1]], m: 6}, dps=40, warn=False) == 2.25


def test_a_variance_profile():
    profile = np.array([[1, 4, 0], [2, 0.5, 3]])
    P = rmt.gaussian("P", [10, 30], [20, 30, 10], variance=profile / 60)
    p = x * np.sqrt(profile.repeat([10, 30], axis=0).repeat([20, 30, 10], axis=1))
    F, Z = MatrixSymbol("F", 40, 40), rmt.gaussian("Z", 40, 40, variance=1 / 40)
    z = np.random.default_rng(1).normal(size=(200, 40, 40)) / 40**0.5
    for expr, sampled in [(P * P.T, p @ p.mT), (P * P.T + F + Z.T * Z, p @ p.mT + s + z.mT @ z)]:
        found = rmt.trace((expr + Identity(40)).inv()).evaluate({F: s})
        assert found == pytest.approx(
            np.einsum("dii->d", inv(sampled + one)).mean() / 40, rel=0.012
        )


def test_blocks_of_equal_variance_are_one_matrix():
    Y = rmt.gaussian("Y", n, m, variance=1 / m)
    stack = BlockMatrix([[X], [Y]])
    nested = BlockMatrix([[stack * stack.T, ZeroMatrix(2 * n, n)], [ZeroMatrix(n, 2 * n), I]])
    single = rmt.trace((X * X.T + I).inv()).evaluate({n: 200, m: 300})
    found = rmt.trace((nested + Identity(3 * n)).inv()).evaluate({n: 100, m: 300})
    assert found == pytest.approx((2 * single + 0.5) / 3, rel=1e-12)


def cut_into(*sizes):
    return sp.BlockDiagMatrix(*(rmt.gaussian(f"Z{size}", size, size) for size in sizes))


@pytest.mark.parametrize(
    ("expr", "values", "message"),
    [
        (S * X * X.T, {m: 5}, "lacks S"),
        (S * X * X.T, {S: s, n: 41, m: 5}, "shape"),
        (S * X * X.T, {S: d, m: 5}, "shape"),
        (S * X * X.T, {S: values, m: 5}, "np.diag"),
        (S * X * X.T, {S: s * np.nan, m: 5}, "NaN"),
        (S * X * X.T, {S: s * 1j, m: 5}, "real numbers"),
        (sp.sqrt(S) * X * X.T, {S: a, m: 5}, "symmetric"),
        (sp.sqrt(S) * X * X.T, {S: -s, m: 5}, "negative"),
        ((D.T * D).inv() * X.T * X, {D: d}, "singular"),
        ((D.T * A * D).inv() * X.T * X, {D: d, A: a}, "singular"),
        (cut_into(2, 3) * cut_into(3, 2), {}, "Cut both alike"),
    ],
    ids=range(11),
)
def test_bad_input(expr, values, message):
    with pytest.raises(ValueError, match=message):
        rmt.trace(expr).evaluate(values)


def test_what_fixed_matrices_cannot_do():
    with pytest.raises(ValueError, match="diagonal"):
        ridge(S).evaluate({S: s, m: 60, gamma: 1}, dps=30)
    with pytest.raises(ValueError, match="eigenvalues to rmt"):
        rmt.eliminate({"tau": ridge(S)})
    with pytest.raises(ValueError, match="root"):
        rmt.trace(sp.sqrt(S + gamma * I) * X * X.T).diff(gamma)
    with pytest.raises(ValueError, match="2 by 1 table"):
        rmt.gaussian("P", [1, 2], 3, variance=[[1, 2]])
