"""The saddle point, against a dense Gaussian integral, reference values and scikit-learn."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
from oracles import POLYNOMIAL, QUADRATIC, dense_cgf, teacher_data
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, DotProduct

import fcgp_sym as fc
from fcgp_sym import derive

NET = fc.LinearCNN(3, 4, 2)
# These networks are narrow on purpose: the equations are under test here, and not their range.
pytestmark = pytest.mark.filterwarnings("ignore:Method .* may be off")


def problem(net, n, seed=0, scale=1.0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, *net.input_shape)), scale * rng.normal(size=(n, *net.output_shape))


def cnn_mean(X, u, X_test, lam, C):
    """The linear CNN's mean output, by hand. Fails beyond the pole."""
    T = np.tensordot(u, X, 1)
    gap = np.eye(T.shape[1]) - lam / C * T.T @ T
    np.linalg.cholesky(gap)
    return lam * np.tensordot(X_test, T @ np.linalg.inv(gap), 2)


@pytest.mark.parametrize("n", [1, 3, 12])
@pytest.mark.parametrize("name", QUADRATIC)
def test_solution_is_stationary_in_the_dense_integral(name, n):
    net, noise = QUADRATIC[name], 0.3
    X, y = problem(net, n + 2, scale=2)
    post, F = fc.solve(net, X[:n], y[:n], noise=noise, method="saddle"), dense_cgf(net, X)
    u = np.concatenate([post.discrepancy / noise, np.zeros_like(y[n:])])
    _, mean, hessian, _ = F(u)
    predicted, std = post.predict(X, return_std=True)
    np.testing.assert_allclose(predicted.ravel(), mean, atol=1e-8)
    np.testing.assert_allclose(predicted[:n] + post.discrepancy, y[:n], atol=1e-8)

    rows = y[:n].size
    np.testing.assert_allclose(
        post.shift.ravel(), (mean - F(0 * u)[2] @ u.ravel())[:rows], atol=1e-7
    )
    H = noise * np.eye(rows) + hessian[:rows, :rows]
    covariance = hessian - hessian[:, :rows] @ np.linalg.solve(H, hessian[:rows])
    np.testing.assert_allclose(std.ravel() ** 2, np.diag(covariance), rtol=1e-6, atol=1e-8)
    np.testing.assert_allclose(post.covariance, covariance[:rows, :rows], atol=1e-8)


@pytest.mark.parametrize(
    ("S", "n", "norm", "C", "expected"),
    [
        (15, 62, 1, 2, (0.2375, 0.5796, 4.930)),
        (15, 62, 1, 128, (0.4365, 0.8453, 1.044)),
        (30, 200, 3, 2, (0.0827, 0.2417, 48.762)),
        (30, 200, 3, 32, (0.2896, 0.6614, 5.972)),
        (60, 650, 3, 8, (0.0892, 0.2168, 50.299)),
    ],
)
def test_reference_values(S, n, norm, C, expected):
    X, y, a, w = teacher_data(S, n, norm)
    post = fc.solve(fc.LinearCNN(S, S, C), X, y, method="saddle")
    alphas = (post.discrepancy @ y / (y @ y), 1 - post.predict([np.outer(a, w)])[0] / norm)
    assert alphas == pytest.approx(expected[:2], abs=6e-5)
    assert w @ post.weight_covariance @ w == pytest.approx(expected[2], abs=6e-4)
    assert post.info["residual"] <= 1e-10
    np.testing.assert_allclose(
        cnn_mean(X, post.discrepancy, X, 1 / S**2, C), y - post.discrepancy, atol=1e-7
    )


def test_wide_limit_is_scikit_learns_gaussian_process():
    (X, y), (X_test, _) = problem(NET, 9), problem(NET, 5, seed=1)
    kernel = ConstantKernel(1 / 12, "fixed") * DotProduct(0, "fixed")
    gp = GaussianProcessRegressor(kernel, alpha=0.2, optimizer=None).fit(X.reshape(9, -1), y)
    for post in (
        fc.solve(fc.LinearCNN(3, 4, 10**10), X, y, noise=0.2, method="saddle"),
        fc.solve(NET, X, y, noise=0.2, order=2),
    ):
        expected = gp.predict(X_test.reshape(5, -1), return_std=True)
        np.testing.assert_allclose(post.predict(X_test, return_std=True), expected, atol=1e-8)
        expected = gp.predict(X.reshape(9, -1), return_cov=True)[1]
        np.testing.assert_allclose(post.covariance, expected, atol=1e-8)
        np.testing.assert_allclose(post.shift, 0, atol=1e-8)


@pytest.mark.parametrize("n", [20, 30, 40, 60, 100])
def test_quadratic_fcn_at_tiny_noise_needs_no_annealing(n):
    """Naveh & Ringel's Fig. 5."""
    d, M, noise, rng = 20, 80, 2.76e-6, np.random.default_rng(n)
    X = rng.normal(size=(n + 100, d))
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    y = (X @ rng.normal(size=d)) ** 2 - 1
    post = fc.solve(fc.QuadraticFCN(d, M), X[:n], y[:n], noise=noise, method="saddle")
    gap = np.eye(d) - 2 / M * (X[:n].T * post.discrepancy / noise) @ X[:n]
    assert np.linalg.eigvalsh(gap)[0] > 0
    by_hand = np.einsum("ni,in->n", X, np.linalg.solve(gap, X.T)) - 1
    np.testing.assert_allclose(post.predict(X), by_hand, atol=1e-5)
    np.testing.assert_allclose(by_hand[:n] + post.discrepancy, y[:n], atol=1e-5)
    assert post.info["steps"] <= 40


def test_many_points_need_no_square_matrix():
    X, y, _, _ = teacher_data(2, 300_000)
    post = fc.solve(fc.LinearCNN(2, 2, 3), X, y + 0.1, noise=100, method="saddle")
    expected = cnn_mean(X, post.discrepancy / 100, X, 1 / 4, 3)
    np.testing.assert_allclose(expected + post.discrepancy, y + 0.1, atol=1e-7)
    assert post.predict(X[:3], return_std=True)[1].min() > 0
    with pytest.raises(ValueError, match="GB of memory"):
        _ = post.covariance


@pytest.mark.parametrize("name", [name for name in POLYNOMIAL if name not in QUADRATIC])
def test_truncated_solution_is_stationary_in_the_truncated_series(name):
    net, noise = POLYNOMIAL[name], 30.0
    X, y = problem(net, 4)
    post, F = fc.solve(net, X / 2, y, noise=noise, order=4), derive.cgf(net, order=4).lambdify()
    slope = scipy.optimize.approx_fprime(post.discrepancy / noise, lambda u: F(X / 2, u), 1e-9)
    np.testing.assert_allclose(y - post.discrepancy, slope, atol=1e-6)
    np.testing.assert_allclose(post.predict(X / 2), slope, atol=1e-6)
    assert 0 < post.info["last_term"] < 0.5


def test_truncations_approach_the_resummed_solution():
    net = fc.LinearCNN(3, 4, 12)
    X, y = problem(net, 8)
    exact = fc.solve(net, X, y, method="saddle").discrepancy
    errors = [np.abs(fc.solve(net, X, y, order=r).discrepancy - exact).max() for r in (2, 4, 6, 10)]
    assert np.all(np.diff(np.log10(errors)) < -0.7)


def test_a_series_that_does_not_shrink_warns():
    net = fc.DeepLinearFCN(3, (2, 2))
    with pytest.warns(fc.ApproximationWarning, match="not shrinking"):
        post = fc.solve(net, *problem(net, 5, scale=10), order=4)
    assert post.info["last_term"] > 0.5


@pytest.mark.filterwarnings("ignore::fcgp_sym.ApproximationWarning")
def test_a_non_convex_truncation_follows_the_gp_until_the_branch_ends():
    # On one point, F = u^2 + 4 u^3 / 3, so y = u + 2 u + 4 u^2 has a root only for y >= -9/16.
    net = fc.QuadraticFCN(1, 1)
    for y in (3.0, -0.3, -0.56):
        u = fc.solve(net, [1.0], [y], order=3).discrepancy[0]
        assert u == pytest.approx((-3 + np.sqrt(9 + 16 * y)) / 8)
    with pytest.raises(fc.ConvergenceError, match=r"branch ends when the data have 0\.56"):
        fc.solve(net, [1.0], [-1.0], order=3)


def test_every_form_of_input_gives_the_same_result():
    rng = np.random.default_rng(0)
    X, y = rng.integers(-5, 5, size=(7, 3, 4)), rng.integers(-5, 5, size=7)
    frozen = X.astype(float)
    frozen.flags.writeable = False
    expected = fc.solve(NET, frozen, y.astype(float), method="saddle").predict(frozen)
    for points, targets in [
        (X, y),
        (X.tolist(), y.tolist()),
        (X.reshape(7, 12), y[:, None]),
        (X.astype(np.float32), y.astype(np.float32)),
        (np.asfortranarray(X), y.astype(np.int8)),
        (pd.DataFrame(X.reshape(7, 12)), pd.Series(y)),
    ]:
        before = pickle.dumps((points, targets))
        np.testing.assert_array_equal(
            fc.solve(NET, points, targets, method="saddle").predict(points), expected
        )
        assert pickle.dumps((points, targets)) == before


def test_later_writes_to_the_data_do_not_change_the_result():
    X, y = problem(NET, 5)
    expected, post = (
        fc.solve(NET, X.copy(), y.copy(), method="saddle"),
        fc.solve(NET, X, y, method="saddle"),
    )
    X[:], y[:] = 0, 0
    np.testing.assert_array_equal(post.covariance, expected.covariance)
    np.testing.assert_array_equal(post.shift, expected.shift)


@pytest.mark.parametrize("noise", [1.0, 1e-8, 1e-16])
def test_repeated_points_count_as_less_noise(noise):
    X, y = problem(NET, 5)
    twice = fc.solve(NET, np.vstack([X, X]), np.r_[y + 1, y - 1], noise=noise, method="saddle")
    once = fc.solve(NET, X, y, noise=noise / 2, method="saddle")
    X_test = problem(NET, 3, seed=1)[0]
    np.testing.assert_allclose(
        twice.predict(X_test, return_std=True), once.predict(X_test, return_std=True), rtol=1e-6
    )


@pytest.mark.parametrize("net", [NET, fc.QuadraticFCN(3, 4)])
@pytest.mark.filterwarnings("ignore:The expansion breaks down")
def test_zero_targets_and_zero_inputs(net):
    X, y = problem(net, 4)
    np.testing.assert_allclose(fc.solve(net, X, 0 * y, method="saddle").predict(X), 0, atol=1e-15)
    np.testing.assert_allclose(fc.solve(net, 0 * X, y, method="saddle").discrepancy, y)


@pytest.mark.parametrize("scale", [1e-60, 1e-8, 1e8, 1e60])
@pytest.mark.parametrize("n", [5, 30])
@pytest.mark.parametrize(("net", "degree"), [(NET, 1), (fc.QuadraticFCN(3, 4), 2)])
def test_units_do_not_matter(net, degree, n, scale):
    X, y = problem(net, n, scale=3)
    unit = scale**degree
    expected = fc.solve(net, X, y, noise=0.1, method="saddle").predict(X, return_std=True)
    found = fc.solve(net, X * scale, y * unit, noise=0.1 * unit**2, method="saddle").predict(
        X * scale, return_std=True
    )
    np.testing.assert_allclose(np.divide(found, unit), expected, rtol=1e-7)


@pytest.mark.parametrize("scale", [1e-100, 1e3, 1e6])
@pytest.mark.parametrize("n", [5, 30])
def test_targets_far_from_the_priors_scale(n, scale):
    X, y = problem(NET, n, scale=scale)
    post = fc.solve(NET, X, y, method="saddle")
    np.testing.assert_allclose(post.predict(X) + post.discrepancy, y, atol=1e-7 * scale)
    assert np.linalg.norm(np.tensordot(post.discrepancy, X, 1), 2) ** 2 / 24 < 1 + 1e-6


def test_results_pickle():
    X, y = problem(NET, 5)
    post = fc.solve(NET, X, y, method="saddle")
    expected = post.predict(X, return_std=True)
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(post)).predict(X, return_std=True), expected
    )


X_OK, Y_OK = problem(NET, 5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"net": "cnn"}, "net must be a Network"),
        ({"net": fc.LinearCNN(3, 4)}, r"symbolic C.*net\.subs"),
        ({"net": fc.DeepLinearCNN(3, 4, (2, 2))}, "order=4"),
        ({"net": fc.LinearCNN(3, 4, 2, var_a=0)}, "positive variance"),
        ({"X": X_OK * np.nan}, "X contains NaN"),
        ({"X": X_OK.transpose(0, 2, 1)}, r"X must have shape \(n, 3, 4\) or \(n, 12\)"),
        ({"X": X_OK[:0], "y": []}, "n >= 1"),
        ({"X": X_OK + 1j}, "X must be a rectangular array of real"),
        ({"X": [[1, 2], [3]]}, "X must be a rectangular"),
        ({"y": Y_OK[:4]}, r"y must have shape \(5,\)"),
        ({"y": Y_OK * np.inf}, "y contains NaN or infinity"),
        ({"y": list("abcde")}, "y must be a rectangular"),
        ({"noise": -1}, "noise must be positive"),
        ({"noise": 0, "X": X_OK[[0, 0, 1, 2, 3]]}, "noise must be positive here.*rank 4"),
        ({"noise": 0, "method": "self-consistent"}, "noise must be positive"),
        ({"method": "laplace"}, "method must be one of 'gp'.*'auto'"),
        ({"method": "gp", "one_loop": True}, "contradicts"),
        ({"method": "self-consistent", "order": 4}, "order is for the saddle point"),
        ({"particles": 10}, "has no option particles"),
        ({"method": "one-loop", "loss": "cross-entropy", "y": [0, 1, 0, 1, 1]}, "Use.*'saddle'"),
        ({"noise": [1, 2]}, "one entry for each"),
        ({"order": 1}, "order must be an integer of at least 2"),
        ({"order": 4.0}, "order must be an integer"),
        ({"loss": "hinge"}, "loss must be one of"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(ValueError, match=message):
        fc.solve(**{"net": NET, "X": X_OK, "y": Y_OK, "method": "saddle"} | changes)


def test_bad_test_points():
    with pytest.raises(ValueError, match="X_test must have shape"):
        fc.solve(NET, X_OK, Y_OK, method="saddle").predict(X_OK[0])


@pytest.mark.parametrize("n", [5, 30])
def test_error_bars_survive_a_prior_far_wider_than_the_noise(n):
    X = 1e9 * np.random.default_rng(0).normal(size=(n, 3, 4))
    post = fc.solve(fc.LinearCNN(3, 4, 6), X, np.ones(n), order=2)
    leverage = np.sum(np.linalg.svd(X.reshape(n, -1), full_matrices=False)[0] ** 2, axis=1)
    np.testing.assert_allclose(post.predict(X, return_std=True)[1] ** 2, leverage, rtol=1e-8)
