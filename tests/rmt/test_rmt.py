"""Traces from the pencil engine, against closed forms and sampled matrices."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import mpmath
import numpy as np
import pytest
import sympy as sp
from scipy.optimize import brentq
from sympy import Identity

from fcgp_sym import rmt
from fcgp_sym.derive._large_data.gp_factors import gp_discrepancies

# Most sizes here only stand for their ratios; test_finite_size.py tests the warning.
pytestmark = pytest.mark.filterwarnings("ignore:The sizes are small")

n, m, k = sp.symbols("n m k", positive=True)
gamma = sp.Symbol("gamma")
X, Y = rmt.gaussian("X", n, m), rmt.gaussian("Y", n, m)
WISHART = X.T * X / n
RESOLVENT = (WISHART + gamma * Identity(m)).inv()


@pytest.fixture(scope="module")
def resolvent():
    return rmt.trace(RESOLVENT)


def marchenko_pastur(rows, cols, ridge):
    c, ridge = mpmath.mpf(cols) / rows, mpmath.mpf(str(ridge))
    b = 1 - c + ridge
    return (mpmath.sqrt(b**2 + 4 * c * ridge) - b) / (2 * c * ridge)


@pytest.mark.parametrize("ridge", [1e-14, 1e-6, 0.1, 1e12])
@pytest.mark.parametrize(
    "shape", [(500, 1000), (1000, 500), (7, 7), (1, 10**9), (10**9, 10**9 + 1)]
)
def test_marchenko_pastur_at_any_scale(resolvent, shape, ridge):
    with mpmath.workdps(120):
        expected = float(marchenko_pastur(*shape, ridge))
    value = resolvent.evaluate({n: shape[0], m: shape[1], gamma: ridge})
    assert type(value) is float
    assert value == pytest.approx(expected, rel=1e-12, abs=0)


def test_fifty_digits(resolvent):
    value = resolvent.evaluate({n: 3, m: 7, gamma: 0.1}, dps=50)
    assert mpmath.mp.dps == 15
    with mpmath.workdps(80):
        assert abs(value / marchenko_pastur(3, 7, 0.1) - 1) < 1e-50


def test_the_physical_root_in_a_gap_and_off_the_axis(resolvent):
    sampled = np.random.default_rng(0).normal(size=(200, 1000))
    eigenvalues = np.concatenate([np.linalg.eigvalsh(sampled @ sampled.T / 200), np.zeros(800)])
    for ridge in (-0.5, -20, -5 + 1j):
        expected = np.mean(1 / (eigenvalues + ridge))
        assert resolvent.evaluate({n: 1, m: 5, gamma: ridge}) == pytest.approx(
            expected, rel=1 / 200
        )


def test_an_inverse_with_no_ridge():
    assert rmt.trace(WISHART.inv()).evaluate({n: 30, m: 10}) == pytest.approx(30 / 20)


@pytest.mark.parametrize(("factors", "power"), [(1, 5), (2, 3), (3, 2)])
def test_products_of_wisharts_have_fuss_catalan_moments(factors, power):
    P = sp.MatMul(*(rmt.gaussian(f"A{i}", n, n, variance=1 / n) for i in range(factors)))
    expected = sp.binomial((factors + 1) * power, power) / (factors * power + 1)
    assert rmt.trace((P.T * P) ** power).evaluate({n: 50}) == pytest.approx(float(expected))


def test_a_ratio_of_wisharts_is_fair():
    share = X.T * X * (X.T * X + Y.T * Y).inv()
    assert rmt.trace(share).evaluate({n: 3, m: 5}) == pytest.approx(0.5)


def test_a_trace_that_cancels_is_zero_and_a_small_one_is_not():
    assert rmt.trace(WISHART - Y.T * Y / n).evaluate({n: 3, m: 5}) == 0
    small = rmt.trace(Identity(m) - gamma * RESOLVENT).evaluate({n: 3, m: 5, gamma: 1e60})
    assert small == pytest.approx(1e-60, rel=1e-12, abs=0)


def test_coefficients_that_cancel_keep_their_digits():
    t = rmt.trace((gamma - 1) * WISHART)
    for digits in (12, 30):
        value = t.evaluate({n: 3, m: 5, gamma: 1 + sp.Rational(1, 10**digits)})
        assert value == pytest.approx(10.0**-digits, rel=1e-12, abs=0)
    with pytest.raises(ValueError, match="underflows"):
        rmt.trace(gamma**2 * WISHART).evaluate({n: 3, m: 5, gamma: 1e-200})


def test_a_polynomial_needs_no_iteration(monkeypatch):
    monkeypatch.delattr("fcgp_sym.rmt._newton.FixedPoint.newton")
    monkeypatch.delattr("fcgp_sym.rmt._trace.scalarize")
    narayana = sum(sp.binomial(18, j) * sp.binomial(17, j) / (j + 1) * 3**j for j in range(18))
    assert rmt.trace(WISHART**18).evaluate({n: 100, m: 300}) == pytest.approx(narayana, 1e-12)
    slope = rmt.trace(WISHART**3).diff(m).evaluate({n: 1, m: 3}, dps=30)
    assert slope == 3 + 2 * 3


def test_threads_keep_their_own_precision(resolvent):
    def at(size, dps):
        return resolvent.evaluate({n: size, m: 7, gamma: 0.1}, dps=dps, warn=False)

    jobs = range(1, 9), [50, 20] * 4
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(at, *jobs)) == list(map(at, *jobs))
    assert mpmath.mp.dps == 15


def test_random_features():
    W, Theta = rmt.gaussian("W", k, n), rmt.gaussian("Theta", k, m)
    F = W * X / sp.sqrt(n) + Theta
    K = Identity(m) + F.T * F / k
    rng = np.random.default_rng(1)
    x = rng.normal(size=(200, 400))
    f = rng.normal(size=(300, 200)) @ x / 200**0.5 + rng.normal(size=(300, 400))
    R = np.linalg.inv(np.eye(400) + f.T @ f / 300)
    cases = [
        (K.inv(), R, 5),
        (K**-2, R @ R, 10),
        (K.inv() * X.T * X * K.inv(), R @ x.T @ x @ R, 11),
    ]
    for expr, sampled, unknowns in cases:
        t = rmt.trace(expr)
        assert t.evaluate({n: 200, m: 400, k: 300}) == pytest.approx(np.trace(sampled) / 400, 0.02)
        assert len(t.equations) == len(t.unknowns) <= unknowns


def test_anisotropic_ridge_regression():
    spectrum, points, ridge = 1 / np.arange(1, 101), 150, 0.05
    Sigma = rmt.covariance("Sigma", n, spectrum)
    data = Sigma ** sp.Rational(1, 2) * X
    S = data * data.T / m
    R = (S + gamma * Identity(n)).inv()
    values = {n: 100, m: points, gamma: ridge}
    bias = rmt.trace(gamma**2 * R * Sigma * R).evaluate(values)
    variance = rmt.trace(n / m * R * S * R * Sigma).evaluate(values)

    # The closed forms, in terms of the effective ridge kappa.
    kappa = brentq(
        lambda x: x - ridge - x * np.sum(spectrum / (spectrum + x)) / points, 0, 9, xtol=1e-15
    )
    df2 = np.sum((spectrum / (spectrum + kappa)) ** 2) / points
    assert bias == pytest.approx(
        kappa**2 * np.mean(spectrum / (spectrum + kappa) ** 2) / (1 - df2), 1e-10
    )
    assert variance == pytest.approx(df2 / (1 - df2), 1e-10)


def test_covariances_on_both_sides():
    A, B = rmt.covariance("A", n, [1, 4], weights=[3, 1]), rmt.covariance("B", m, [0, 1, 2])
    t = rmt.trace((A * X * B * X.T * A / m + A.inv()).inv())
    a, b = np.repeat([1.0, 4], [300, 100]), np.repeat([0.0, 1, 2], 100)
    x = a[:, None] * np.random.default_rng(2).normal(size=(400, 300))
    sampled = np.trace(np.linalg.inv(x * b @ x.T / 300 + np.diag(1 / a))) / 400
    assert t.evaluate({n: 400, m: 300}) == pytest.approx(sampled, 0.01)
    with mpmath.workdps(40):
        assert (
            abs(rmt.trace(rmt.covariance("C", n, [3, 7]).inv()).evaluate({n: 1}, dps=30) * 21 - 5)
            < 1e-29
        )


def random_expression(seed, depth, sizes=(200, 300, 150)):
    """An expression with nested inverses, symmetric or not, and its value on sampled matrices."""
    rng, drawn = np.random.default_rng(seed), {}

    def leaf(rows, cols):
        key = rows, cols, rng.integers(2)
        if key not in drawn:
            matrix = rmt.gaussian(f"X{len(drawn)}", rows, cols) / sp.sqrt(rows)
            drawn[key] = matrix, rng.normal(size=(rows, cols)) / rows**0.5
        return drawn[key]

    def build(rows, cols, depth):
        if depth == 0:
            return leaf(rows, cols) if rng.random() < 0.5 else [x.T for x in leaf(cols, rows)]
        inner, kind = sizes[rng.integers(3)], rng.integers(4)
        first = [(rows, cols), (rows, inner), (inner, rows), (rows, rows)][kind]
        a, A = build(*first, depth - 1)
        b, B = build(inner if kind == 1 else rows, cols, depth - 1)
        if kind < 2:
            return (a * b, A @ B) if kind else (a - b / 2, A - B / 2)
        shift = 10.0 ** -int(rng.integers(4)) if kind == 2 else int(1.3 * np.linalg.norm(A, 2)) + 1
        a, A = (a.T * a, A.T @ A) if kind == 2 else (a, A)
        inverse = np.linalg.inv(A + shift * np.eye(rows))
        return shift * (a + shift * Identity(rows)).inv() * b, shift * inverse @ B

    a, A = build(*sizes[:2], depth)
    return (a * a.T + Identity(len(A))).inv(), np.linalg.inv(A @ A.T + np.eye(len(A)))


@pytest.mark.parametrize(
    ("seed", "depth"),
    [(seed, 2) for seed in range(12)]
    + [pytest.param(seed, 3, marks=pytest.mark.slow) for seed in range(12)],
)
def test_random_expressions_against_simulation(seed, depth):
    expr, sampled = random_expression(seed, depth)
    assert rmt.trace(expr).evaluate() == pytest.approx(np.trace(sampled) / len(sampled), rel=0.015)


@pytest.mark.parametrize("seed", range(4))
def test_the_printed_equations_hold_and_fix_the_unknowns(seed):
    t = rmt.trace(random_expression(seed, 2, sizes=(20, 30, 15))[0])
    solution = {symbol: sp.Float(value, 30) for symbol, value in t.solve(dps=30).items()}
    residuals = sp.Matrix([equation.lhs - equation.rhs for equation in t.equations])
    assert max(abs(residuals.xreplace(solution).n(30))) < 1e-15
    assert float(t.expr.xreplace(solution)) == pytest.approx(t.evaluate(), 1e-12)
    jacobian = np.array(residuals.jacobian(t.unknowns).xreplace(solution), dtype=float)
    assert np.isfinite(np.linalg.slogdet(jacobian)[1])


def test_the_pencil_holds_the_expression_exactly():
    A, Sigma = rmt.gaussian("A", 3, 2), rmt.covariance("Sigma", 3, [1, 2, 5])
    expr = (Identity(2) + A.T * (A * A.T + Sigma).inv() * A).inv()
    a, sigma = sp.ImmutableMatrix([[1, 2], [0, 3], [4, 1]]), sp.ImmutableMatrix.diag(1, 2, 5)
    Q = rmt.trace(expr).pencil.as_explicit().xreplace({A: a, Sigma: sigma}).doit()
    assert Q.inv()[:2, :2] == (sp.eye(2) + a.T * (a * a.T + sigma).inv() * a).inv()


@pytest.mark.parametrize(
    ("parameter", "orders"), [(gamma, (0, 0, 1)), (gamma, (0, 0, 2)), (m, (0, 1, 0))]
)
def test_derivatives(resolvent, parameter, orders):
    with mpmath.workdps(50):
        expected = mpmath.diff(marchenko_pastur, (5, 8, mpmath.mpf("0.3")), orders, h=1e-12)
    derivative = resolvent.diff(parameter, order=sum(orders))
    assert derivative.evaluate({n: 5, m: 8, gamma: 0.3}) == pytest.approx(float(expected), 1e-11)
    assert len(derivative.equations) == 2 * (1 + sum(orders))


def test_a_trace_is_a_derivation(resolvent):
    values = {"n": 2, "m": np.array([[1], [3]]), "gamma": [0.1, 1, 2]}
    grid = pickle.loads(pickle.dumps(resolvent)).evaluate(values)
    assert grid.shape == (2, 3)
    assert resolvent.arguments == (gamma, m, n)
    assert resolvent.lambdify()(2, m=3, n=2) == grid[1, 2]
    assert float(resolvent.lambdify("mpmath")(2, 3, 2)) == pytest.approx(grid[1, 2], 1e-13)
    assert sp.latex(resolvent.equations[0]) in resolvent.latex()


SQUARE = rmt.gaussian("A", n, n, variance=1 / n)


@pytest.mark.parametrize(
    ("expr", "values"),
    [
        (RESOLVENT, {n: 5, m: 10, gamma: 0}),
        (RESOLVENT, {n: 5, m: 5, gamma: 0}),
        (RESOLVENT, {n: 10, m: 5, gamma: -1}),
        ((X.T * Y).inv(), {n: 10, m: 5}),
        ((SQUARE + Identity(n) / 2).inv(), {n: 10}),
        (rmt.covariance("S", n, [0, 1]).inv(), {n: 10}),
        (WISHART / gamma, {n: 1, m: 1, gamma: 0}),
    ],
)
def test_a_singular_expression_is_refused(expr, values):
    with pytest.raises(ValueError, match="singular"):
        rmt.trace(expr).evaluate(values)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: rmt.trace(X), "square"),
        (lambda t: rmt.trace(X * Y * X.T), "inner sizes"),
        (lambda t: rmt.trace(WISHART + Identity(n)), "equal shapes"),
        (lambda t: rmt.trace(sp.MatrixSymbol("M", n, n)).evaluate({n: 2}), "rmt.gaussian"),
        (lambda t: rmt.trace(sp.HadamardProduct(WISHART, WISHART)), "none of these"),
        (lambda t: rmt.trace(sp.MatPow(WISHART, sp.S.Half)), "rational"),
        (lambda t: rmt.trace(sp.Trace(WISHART) * WISHART), "scalar"),
        (lambda t: rmt.trace(X * X.T + rmt.gaussian("X", n, n)), "named X"),
        (lambda t: rmt.trace(np.eye(2)), "SymPy matrix"),
        (lambda t: rmt.gaussian("X", 0, 3), "rows"),
        (lambda t: rmt.gaussian("X", 2, 3, variance=-1), "variance"),
        (lambda t: rmt.covariance("S", n, [1, -1]), "spectrum"),
        (lambda t: rmt.covariance("S", n, np.eye(2)), "spectrum"),
        (lambda t: rmt.covariance("S", n, [1, 2], weights=[1]), "weights"),
        (lambda t: t.evaluate({n: 1, m: 1}), "lacks gamma"),
        (lambda t: t.evaluate({n: 1, m: 1, gamma: np.nan}), "gamma"),
        (lambda t: t.evaluate({n: 1, m: 0, gamma: 1}), "sizes positive"),
        (lambda t: t.evaluate({n: -1, m: 1, gamma: 1}), "assumptions"),
        (lambda t: t.evaluate({n: [1, 2], m: [1, 2, 3], gamma: 1}), "broadcast"),
        (lambda t: t.evaluate({n: 1, m: 1, gamma: 1}, dps=0), "dps"),
        (lambda t: t.diff(k), "parameter"),
    ],
)
def test_bad_input(resolvent, call, message):
    with pytest.raises(ValueError, match=message):
        call(resolvent)


@pytest.mark.parametrize("points", [150, 600])
def test_gp_discrepancies_against_regression(points):
    x, rho, noise = np.random.default_rng(3).normal(size=(points, 300)), 2.0, 0.5
    gram = x.T @ x
    missed = np.linalg.inv(np.eye(300) + rho / 300 / noise * gram)
    sampled = np.trace(gram @ missed) / np.trace(gram), np.trace(missed) / 300
    derived = gp_discrepancies().lambdify()(rho=rho, r=points / 300, noise=noise)
    assert derived == pytest.approx(sampled, rel=0.015)
