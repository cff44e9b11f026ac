"""The one-loop correction and the validity criteria."""

import warnings

import numpy as np
import pytest
from oracles import POLYNOMIAL, QUADRATIC, dense_cgf, forward, gauss_hermite, teacher_data

import fcgp_sym as fc

pytestmark = pytest.mark.filterwarnings("ignore:Method .* may be off")

# S, n, norm, C; one loop and exact sampling for alpha_train, then for alpha_test
TABLE = [
    (15, 62, 1, 2, 0.4035, 0.407, 0.487, 0.610),
    (15, 62, 1, 8, 0.4517, 0.451, 0.790, 0.794),
    (15, 62, 1, 128, 0.4437, 0.444, 0.848, 0.848),
    (30, 200, 3, 2, 0.1058, 0.104, -0.127, 0.156),
    (30, 200, 3, 8, 0.1830, 0.182, 0.314, 0.353),
    (30, 200, 3, 32, 0.3103, 0.311, 0.649, 0.651),
    (60, 650, 3, 8, 0.1005, 0.100, 0.104, 0.166),
    (60, 650, 3, 32, 0.1846, 0.184, 0.362, 0.368),
]


@pytest.mark.parametrize(
    ("S", "n", "norm", "C", "train", "exact_train", "test", "exact_test"), TABLE
)
def test_reference_values_and_where_they_warn(S, n, norm, C, train, exact_train, test, exact_test):
    X, y, a, w = teacher_data(S, n, norm)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        post = fc.solve(fc.LinearCNN(S, S, C), X, y, one_loop=True)
        alpha_test = 1 - post.predict([np.outer(a, w)])[0] / norm
    alpha_train = post.discrepancy @ y / (y @ y)
    assert alpha_train == pytest.approx(train, abs=6e-5)
    assert alpha_train == pytest.approx(exact_train, rel=0.03)
    assert alpha_test == pytest.approx(test, abs=6e-4)
    missed = abs(alpha_test - exact_test) / (1 - exact_test)
    assert {message.category for message in caught} <= {fc.ApproximationWarning}
    assert missed < 2 * post.info["error"]["mean"] + 0.003  # the second is from sampling
    warned = any("its mean" in str(message.message) for message in caught)
    assert warned == (missed > 0.05)


@pytest.mark.filterwarnings("ignore:The expansion breaks down")
@pytest.mark.parametrize("name", QUADRATIC)
def test_means_are_derivatives_of_the_one_loop_free_energy(name):
    """A.34, with the third derivatives by finite differences of the dense Hessian."""
    net, n, noise, rng = QUADRATIC[name], 4, 2.0, np.random.default_rng(1)
    X, y = rng.normal(size=(n + 2, *net.input_shape)), rng.normal(size=(n, *net.output_shape))
    saddle, F, rows = (
        fc.solve(net, X[:n], y, noise=noise, method="saddle"),
        dense_cgf(net, X),
        y.size,
    )
    u = np.concatenate([saddle.discrepancy / noise, np.zeros_like(y[:2])]).ravel()
    _, mean, hessian, _ = F(u)
    inverse = np.linalg.inv(noise * np.eye(rows) + hessian[:rows, :rows])
    third = [(F(u + h)[2] - F(u - h)[2])[:rows, :rows] / 2e-5 for h in 1e-5 * np.eye(len(u))]
    v = np.tensordot(third, inverse)
    change = inverse @ v[:rows] / 2

    post = fc.solve(net, X[:n], y, noise=noise, one_loop=True)
    expected = mean + hessian[:, :rows] @ change - v / 2
    np.testing.assert_allclose(post.predict(X).ravel(), expected, atol=1e-6)
    np.testing.assert_allclose((y - post.discrepancy).ravel(), expected[:rows], atol=1e-6)
    validity = saddle.validity()
    assert validity == post.validity()
    assert validity.correction == pytest.approx(
        noise * np.linalg.norm(change) / np.linalg.norm(y), abs=1e-6
    )
    assert validity.collectivity == pytest.approx(u @ u)


@pytest.mark.filterwarnings("ignore::fcgp_sym.ApproximationWarning")
@pytest.mark.parametrize("name", ["deep FCN", "quadratic CNN", "linear CNN"])
def test_order_four_with_one_loop_is_exact_to_the_next_order_in_the_noise(name):
    """For large noise the posterior mean is a series in the cumulants, here by quadrature."""
    net, rng = POLYNOMIAL[name], np.random.default_rng(0)
    X, y = rng.normal(size=(3, *net.input_shape)) / 2, rng.normal(size=2)
    theta, prior = gauss_hermite(net, 7)
    f = forward(net, theta, X)

    def errors(noise):
        weights = prior * np.exp(-((f[:, :2] - y) ** 2).sum(axis=1) / (2 * noise))
        exact = weights @ f / weights.sum()
        options = [{}, {"one_loop": True}]
        found = [fc.solve(net, X[:2], y, noise=noise, order=4, **o).predict(X) for o in options]
        return np.abs(np.subtract(found, exact)).max(axis=1)

    np.testing.assert_allclose(np.log2(errors(1000) / errors(2000)), [2, 3], atol=0.15)


@pytest.mark.parametrize(
    ("S", "n", "norm", "C", "exact"),
    [(15, 62, 1, 8, 1.59), (15, 62, 1, 128, 1.03), (30, 200, 3, 32, 6.10), (60, 650, 3, 32, 20.6)],
)
def test_weight_covariance_approaches_sampling(S, n, norm, C, exact):
    X, y, _, w = teacher_data(S, n, norm)
    saddle, loop = (
        w @ fc.solve(fc.LinearCNN(S, S, C), X, y, method=method).weight_covariance @ w
        for method in ("saddle", "one-loop")
    )
    assert abs(loop - exact) < abs(saddle - exact) / 2


@pytest.mark.filterwarnings("ignore:The expansion breaks down")
def test_a_negative_weight_variance_is_refused():
    X, y, _, _ = teacher_data(15, 62)
    with pytest.raises(ValueError, match="negative variance"):
        _ = fc.solve(fc.LinearCNN(15, 15, 2), X, y, one_loop=True).weight_covariance


def test_a_large_correction_warns_though_the_strain_is_small():
    """Precise data pin the output near zero, where a narrow network is least Gaussian."""
    X = np.random.default_rng(0).normal(size=(40, 4, 4))
    with pytest.warns(fc.ApproximationWarning, match="changes the discrepancy"):
        post = fc.solve(fc.LinearCNN(4, 4, 4), X, 0.01 * X[:, 0, 0], noise=1e-3, one_loop=True)
    assert post.info["strain"] < 0.1 < 1 < post.validity().correction_to_discrepancy


def test_the_saddle_point_warns_there_too():
    X = np.random.default_rng(0).normal(size=(40, 4, 4))
    with pytest.warns(fc.ApproximationWarning, match="changes the discrepancy"):
        fc.solve(fc.LinearCNN(4, 4, 4), X, 0.01 * X[:, 0, 0], noise=1e-3, method="saddle")


def test_a_large_change_of_the_weights_warns():
    X = np.random.default_rng(0).normal(size=(120, 8, 2))
    post = fc.solve(fc.LinearCNN(8, 2, 9), X, X[:, 0, 0], noise=0.1, one_loop=True)
    with pytest.warns(fc.ApproximationWarning, match="variance of the weights"):
        assert post.weight_covariance[1, 1] < 0.5
