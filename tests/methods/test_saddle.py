"""The saddle point's evidence, its estimates of its own error, and its hard cases."""

import numpy as np
import pytest
from oracles import QUADRATIC, dense_cgf, teacher_data
from scipy.stats import chi2, multivariate_normal
from sklearn.datasets import load_breast_cancer

import fcgp_sym as fc
from fcgp_sym._methods.saddle.coarse import Coarse
from fcgp_sym._methods.saddle.next_order import NextOrder

quiet = pytest.mark.filterwarnings("ignore::fcgp_sym.ApproximationWarning")
POINTS = np.random.default_rng(0).normal(size=(30, 12))
X, X_TEST = POINTS[:6], POINTS[6:]


def mixture(C, y, noise):
    """A linear FCN is a GP whose kernel has the scale chi2(C) / C: its mean, variance, evidence."""
    K, n = POINTS @ POINTS.T / 12, len(y)
    scales = np.linspace(*chi2.ppf([1e-12, 1 - 1e-15], C) / C, 200)
    weights = chi2.pdf(scales * C, C) * C * (scales[1] - scales[0])
    means, variances = [], []
    for k, c in enumerate(scales):
        H = c * K[:n, :n] + noise * np.eye(n)
        weights[k] *= multivariate_normal.pdf(y, cov=H)
        best = np.linalg.solve(H, c * K[:n, n:])
        means.append(y @ best)
        variances.append(c * (K.diagonal()[n:] - np.sum(best * K[:n, n:], axis=0)))
    mean = np.average(means, 0, weights)
    return mean, np.average(variances + (means - mean) ** 2, 0, weights), np.log(weights.sum())


def distance(found, exact):
    return np.linalg.norm(found - exact) / np.linalg.norm(exact)


@quiet
@pytest.mark.parametrize("n", [2, 14])
@pytest.mark.parametrize("name", QUADRATIC)
def test_evidence_is_the_gaussian_integral_about_the_saddle(name, n):
    net, noise, rng = QUADRATIC[name], 0.7, np.random.default_rng(n)
    points, y = rng.normal(size=(n, *net.input_shape)), rng.normal(size=(n, *net.output_shape))
    u = fc.solve(net, points, y, noise=noise, method="saddle").discrepancy / noise
    F, _, hessian, _ = dense_cgf(net, points)(u)
    log_det = np.linalg.slogdet(2 * np.pi * (noise * np.eye(u.size) + hessian))[1]
    expected = F + np.vdot(u, noise * u / 2 - y) - log_det / 2
    found = fc.solve(net, points, y, noise=noise, method="saddle").log_evidence
    assert found == pytest.approx(expected, abs=1e-7)


def test_evidence_nears_the_exact_one_as_one_over_the_width():
    y = 2 * X[:, 0]
    gaps = [
        mixture(C, y, 0.2)[2]
        - fc.solve(fc.LinearCNN(1, 12, C), X, y, noise=0.2, method="saddle").log_evidence
        for C in (1000, 2000)
    ]
    assert gaps[0] == pytest.approx(2 * gaps[1], rel=0.03)
    assert abs(gaps[0]) < 0.01


@pytest.mark.parametrize("size", [0.3, 1])
def test_one_loops_evidence_nears_the_exact_one_as_the_square(size):
    y = size * X[:, 0]
    gaps = [
        mixture(C, y, 0.2)[2]
        - fc.solve(fc.LinearCNN(1, 12, C), X, y, noise=0.2, method="one-loop").log_evidence
        for C in (2000, 4000)
    ]
    assert gaps[0] == pytest.approx(4 * gaps[1], rel=0.05)


@quiet
def test_one_loops_evidence_ranks_widths_with_many_directions_pinned():
    """There are more modes than are summed one by one. The saddle point is 3 to 5 nats off."""
    rng = np.random.default_rng(1)
    points = rng.normal(size=(200, 50))
    y = points @ rng.normal(size=50) / 50**0.5 + 0.1 * rng.normal(size=200)
    for C in (64, 128):
        exact, found = (
            fc.solve(fc.DeepLinearFCN(50, (C,)), points, y, noise=0.01, method=method).log_evidence
            for method in ("renormalised", "one-loop")
        )
        assert found == pytest.approx(exact, abs=0.3)


@quiet
def test_one_loops_evidence_of_a_sum_of_squares_is_that_of_quadrature():
    """On one input f is x^2 (chi2(M) / M - 1), whose third cumulant is not zero."""
    x, y = np.array([1.0, -0.6, 1.4]), np.zeros(3)

    def gap(M, method):
        scales = np.linspace(*chi2.ppf([1e-14, 1 - 1e-14], M) / M, 400)
        likelihood = multivariate_normal.pdf(np.outer(scales - 1, x**2), y, 0.3 / M)
        exact = np.log(np.trapezoid(M * chi2.pdf(M * scales, M) * likelihood, scales))
        post = fc.solve(fc.QuadraticFCN(1, M), x[:, None], y, noise=0.3 / M, method=method)
        return exact - post.log_evidence

    assert gap(100, "saddle") == pytest.approx(2 * gap(200, "saddle"), rel=0.05)
    assert gap(100, "one-loop") == pytest.approx(4 * gap(200, "one-loop"), rel=0.1)


def test_a_series_that_stops_before_its_first_cumulant_has_the_gps_error():
    second, third = (
        fc.solve(fc.LinearCNN(1, 12, 4), X, 3 * X[:, 0], noise=0.2, method="saddle", order=order)
        for order in (2, 3)
    )
    assert third.info["error"]["mean"] == pytest.approx(second.info["error"]["mean"])
    assert third.info["error"]["mean"] > 0.01


def test_evidence_and_shift_keep_their_digits_at_any_width():
    y = 2 * X[:, 0]
    gp = multivariate_normal.logpdf(y, cov=X @ X.T / 12 + 0.2 * np.eye(6))
    post = fc.solve(fc.LinearCNN(1, 12, 10**15), X, y, noise=0.2, method="saddle")
    assert post.log_evidence == pytest.approx(gp, abs=1e-9)
    T = post.discrepancy @ X / 0.2
    np.testing.assert_allclose(1e15 * post.shift, X @ T * (T @ T) / 12**2, rtol=1e-8)


@pytest.mark.parametrize("size", [0.3, 2])
def test_the_next_order_is_what_a_wide_network_misses(size):
    y = size * X[:, 0]
    mean, variance, _ = mixture(1000, y, 0.2)
    post = fc.solve(fc.LinearCNN(1, 12, 1000), X, y, noise=0.2, method="saddle")
    found, std = post.predict(X_TEST, return_std=True)
    assert distance(found + X_TEST @ post._next.loop.slope, mean) < distance(found, mean) / 30
    for k in range(3):
        change = post._next.variance_change(X_TEST[k : k + 1])[0, 0]
        assert change == pytest.approx(variance[k] / std[k] ** 2 - 1, rel=0.03)
    assert post.info["error"]["mean"] == pytest.approx(distance(found, mean), rel=0.5)
    assert post.info["error"]["std"] == pytest.approx(distance(std, variance**0.5), rel=0.5)


@quiet
def test_the_estimate_without_a_factorisation_is_that_with_one():
    points, y, _, _ = teacher_data(20, 170, 3)
    post = fc.solve(fc.LinearCNN(20, 20, 16), points[:150], y[:150], one_loop=True)
    rough = NextOrder(
        post._model, post._saddle_T, post._design.table, 1.0, Coarse(post._design.table)
    )
    table = points[150:].reshape(20, -1)
    sizes = [np.linalg.norm(table @ terms.loop.slope) for terms in (rough, post._next)]
    assert sizes[0] == pytest.approx(sizes[1], rel=0.4)
    changes = [terms.variance_change(table) for terms in (rough, post._next)]
    np.testing.assert_allclose(*changes, rtol=0.2)


def test_the_bare_saddle_warns_and_the_gp_does_not():
    points, y, _, _ = teacher_data(15, 62)
    net = fc.LinearCNN(15, 15, 2)
    with pytest.warns(fc.ApproximationWarning, match="'saddle' may be off") as caught:
        post = fc.solve(net, points, y, method="saddle")
    assert [message.filename for message in caught] == [__file__]
    assert post.info["warnings"] == [str(caught[0].message)]
    with pytest.warns(fc.ApproximationWarning, match="on X_test"):
        post.predict(points)
    for options in ({"order": 2}, {"method": "gp"}):
        gp = fc.solve(net, points, y, **options)
        gp.predict(points, return_std=True)
    assert gp.info["error"]["mean"] > 0.1


def test_predict_judges_its_own_points():
    """The mean nearly vanishes in one direction, where the correction does not."""
    post = fc.solve(fc.LinearCNN(1, 12, 200), X, X[:, 0], noise=0.2, method="saddle")
    slope, change = post.predict(np.eye(12)), post._next.loop.slope
    with pytest.warns(fc.ApproximationWarning, match="on X_test: its mean"):
        post.predict([change - 0.999 * slope * (change @ slope) / (slope @ slope)])


def test_one_loop_is_not_silently_wrong_on_unscaled_real_data():
    data, labels = load_breast_cancer(return_X_y=True)
    rows = [26, 210, 73, 339, 198, 238, 401, 387, 517, 17]
    problem = fc.LinearCNN(1, 30, 4), data[rows], labels[rows]
    with pytest.warns(fc.ApproximationWarning):
        post = fc.solve(*problem, noise=0.1, one_loop=True)
    with pytest.warns(fc.ApproximationWarning, match="on X_test: its mean"):
        post.predict(data[[461]])
    found = fc.solve(*problem, noise=0.1, method="auto").predict(data[[461]])
    assert found == pytest.approx([-2.537], abs=1e-3)


@pytest.mark.parametrize("method", ["saddle", "one-loop", "gp"])
def test_no_noise_is_the_limit_of_little(method):
    net, y = fc.LinearCNN(3, 4, 300), X[:, 0]
    exact, near = (fc.solve(net, X, y, noise=noise, method=method) for noise in (0, 1e-10))
    np.testing.assert_allclose(exact.predict(X), y, atol=1e-9)
    assert not exact.discrepancy.any()
    for member in (
        lambda post: post.predict(X_TEST, return_std=True),
        lambda post: post.log_evidence,
        lambda post: post.weight_covariance,
        lambda post: post.validity().collectivity,
    ):
        np.testing.assert_allclose(member(exact), member(near), rtol=1e-6, atol=1e-9)


def test_targets_past_double_precision_are_refused_by_name():
    with pytest.raises(ValueError, match="too large for this prior"):
        fc.solve(fc.LinearCNN(3, 4, 2), 1e-9 * X, 1e9 * X[:, 0], noise=1e-3, method="saddle")


@quiet
@pytest.mark.parametrize("name", QUADRATIC)
def test_covariance_on_new_points_is_that_of_the_dense_integral(name):
    net, rng = QUADRATIC[name], np.random.default_rng(0)
    points, y = rng.normal(size=(6, *net.input_shape)), rng.normal(size=(3, *net.output_shape))
    post, rows = fc.solve(net, points[:3], y, noise=0.5, method="saddle"), y.size
    K = dense_cgf(net, points)(np.concatenate([post.discrepancy / 0.5, 0 * y]))[2]
    expected = K - K[:, :rows] @ np.linalg.solve(K[:rows, :rows] + 0.5 * np.eye(rows), K[:rows])
    found = post.predict(points[3:], return_cov=True)[1]
    np.testing.assert_allclose(found, expected[rows:, rows:], atol=1e-7)
