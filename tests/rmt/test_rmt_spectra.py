"""Spectral densities, and elimination to polynomial equations."""

import sys

import numpy as np
import pytest
import sympy as sp
from sympy import Identity

from fcgp_sym import derive, rmt

n, m, gamma, tau = sp.symbols("n m gamma tau", positive=True)
X, Y = rmt.gaussian("X", n, m), rmt.gaussian("Y", n, m)
WISHART = X.T * X / n
RESOLVENT = (WISHART + gamma * Identity(m)).inv()


@pytest.mark.parametrize(("c", "scale"), [(0.25, 1), (1, 1e-9), (4, 1e9)])
def test_the_marchenko_pastur_density(c, scale):
    x = np.delete(np.linspace(-1, 10, 45), 4)  # it has the edges, and not zero
    inside = np.maximum(((1 + c**0.5) ** 2 - x) * (x - (1 - c**0.5) ** 2), 0)
    expected = np.sqrt(inside) / (2 * np.pi * c * x)
    found = scale * rmt.density(gamma * WISHART, scale * x, {n: 1, m: c, gamma: scale})
    assert found == pytest.approx(expected, abs=1e-7)


def test_the_density_at_an_atom_and_in_a_gap():
    assert rmt.density(WISHART, 0, {n: 1, m: 2}) == np.inf
    assert rmt.density(WISHART, 0, {n: 2, m: 1}) == 0


@pytest.mark.parametrize("shift", [1e11, -3e14])
def test_a_density_far_from_zero(shift):
    x = np.array([0, 0.25, 1, 2.75, 3])
    expected = np.sqrt(np.maximum(2 - (x - 1.5) ** 2, 0)) / (np.pi * np.maximum(x, 0.1))
    found = rmt.density(WISHART + shift * Identity(m), shift + x, {n: 200, m: 100})
    assert found == pytest.approx(expected, rel=1e-10, abs=0)


def test_a_density_keeps_its_digits_at_an_edge_and_in_a_far_band():
    x = np.array([0.25 + 1e-13, 2.25 - 1e-12])
    expected = np.sqrt((2.25 - x) * (x - 0.25)) * 2 / (np.pi * x)
    assert rmt.density(WISHART, x, {n: 4, m: 1}) == pytest.approx(expected, rel=1e-9, abs=0)
    # Each half of the matrix is a square Wishart matrix by itself.
    split = WISHART + rmt.covariance("B", m, [0, 10**11])
    assert rmt.density(split, 1e11 + 2, {n: 1, m: 2}) == pytest.approx(1 / (4 * np.pi), rel=1e-9)


@pytest.mark.parametrize("shift", [0, 0.1])
def test_the_density_of_a_projected_wishart_matrix(shift):
    expr = X * rmt.covariance("Sigma", m, [0, 1]) * X.T / m + shift * Identity(n)
    found = rmt.density(expr, np.add(shift, [0, 0.01, 1]), {n: 400, m: 400})
    assert found == pytest.approx([np.inf, 0, np.sqrt(7) / (4 * np.pi)])


def test_the_semicircle():
    A = rmt.gaussian("A", n, n, variance=1 / (2 * n))
    x = np.linspace(-1.9, 1.9, 12).reshape(3, 4)
    assert rmt.density(A + A.T, x, {n: 9}) == pytest.approx(np.sqrt(4 - x**2) / (2 * np.pi))


def test_a_density_with_an_inverse_and_a_covariance():
    Sigma = rmt.covariance("Sigma", m, [1, 6])
    expr = (Y.T * Y / n + Identity(m)).inv() + Sigma * WISHART * Sigma / 6
    a, b = np.random.default_rng(0).normal(size=(2, 1200, 300)) / 1200**0.5
    b *= np.repeat([1, 6], 150)
    sampled = np.linalg.eigvalsh(np.linalg.inv(a.T @ a + np.eye(300)) + b.T @ b / 6)
    x = np.geomspace(0.2, 14, 200)
    rho = rmt.density(expr, x, {n: 4, m: 1})
    cumulative = np.cumsum((rho[1:] + rho[:-1]) / 2 * np.diff(x))
    assert cumulative == pytest.approx(np.searchsorted(sampled, x[1:]) / 300, abs=0.015)


def test_a_complex_spectrum_has_no_density():
    with pytest.raises(ValueError, match="symmetric"):
        rmt.density(X.T * Y, 1, {n: 2, m: 1})


def test_elimination_finds_the_marchenko_pastur_quadratic():
    (equation,) = rmt.eliminate({tau: rmt.trace(RESOLVENT)}).expr
    assert sp.cancel(equation.lhs / (gamma * m * tau**2 + (gamma * n + n - m) * tau - n)).is_number


def test_elimination_in_two_traces_with_a_covariance():
    root = rmt.covariance("Sigma", n, [2, 3]) ** sp.Rational(1, 2)
    R = (root * X * X.T * root / m + gamma * Identity(n)).inv()
    traces = {"a": R, "b": root * R * root}
    values = {"n": 3, "m": 5, "gamma": 0.7}
    solution = {name: rmt.trace(expr).evaluate(values, warn=False) for name, expr in traces.items()}
    residuals = rmt.eliminate(traces).lambdify()
    assert residuals(**values, **solution) == pytest.approx([0, 0], abs=1e-9)
    assert min(map(abs, residuals(**values, a=0.3, b=0.1))) > 1e-3


def test_elimination_stops_at_its_time_limit():
    Sigma = rmt.covariance("Sigma", m, range(1, 20))
    with pytest.raises(TimeoutError, match="time_limit"):
        rmt.eliminate({tau: (WISHART + Sigma) ** -2}, time_limit=0.3)


@pytest.mark.parametrize(
    ("traces", "message"),
    [
        ([RESOLVENT], "dict"),
        ({gamma: RESOLVENT}, "parameter"),
        ({tau: (X.T * Y).inv()}, "singular"),
    ],
)
def test_bad_elimination(traces, message):
    with pytest.raises(ValueError, match=message):
        rmt.eliminate(traces)


def test_elimination_beside_the_users_own_files(tmp_path, monkeypatch):
    (tmp_path / "random.py").write_text("raise SystemExit(1)")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", ["", tmp_path, *sys.path])
    (equation,) = rmt.eliminate({tau: WISHART**2}).expr
    assert sp.solve(equation, tau) == [(m + n) / n]


@pytest.mark.parametrize("backend", ["numpy", "mpmath"])
def test_the_spiked_law_below_its_transition(backend):
    law = derive.spiked_spectrum().lambdify(backend)
    found = [[float(x) for x in law(Q, 0.5)] for Q in (1.1, 1, 0.9, 2, 0.25)]
    expected = [[2.25, 0], [2.25, 0], [0.25, 0], [2.5, 0.6], [1 / 6, 5 / 6]]
    assert np.array(found) == pytest.approx(np.array(expected))
