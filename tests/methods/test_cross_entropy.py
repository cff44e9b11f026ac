"""Classification, against the dense Gaussian integral and scikit-learn."""

import numpy as np
import pytest
import scipy.special
from oracles import dense_cgf
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

import fcgp_sym as fc


@pytest.mark.parametrize("n", [2, 15])
def test_solution_is_stationary_in_the_dense_integral(n):
    net, rng = fc.LinearCNN(2, 2, 1, outputs=3), np.random.default_rng(0)
    X, y = 3 * rng.normal(size=(n, 2, 2)), np.arange(n) % 3
    post = fc.solve(net, X, y, loss="cross-entropy", noise=0.5)
    f = dense_cgf(net, X)(post.discrepancy / 0.5)[1].reshape(n, 3)
    np.testing.assert_allclose(post.decision_function(X), f, atol=1e-7)
    np.testing.assert_allclose(
        post.discrepancy, np.eye(3)[y] - scipy.special.softmax(f, axis=1), atol=1e-8
    )


@pytest.mark.parametrize(("classes", "outputs"), [(4, 4), (2, None)])
def test_wide_limit_is_logistic_regression(classes, outputs):
    X, y = load_digits(n_class=classes, return_X_y=True)
    net = fc.LinearCNN(8, 8, 10**10, outputs=outputs)
    post = fc.solve(net, X[:200], y[:200], loss="cross-entropy")
    # The peer's default penalty is a prior of variance one; the inputs carry the 1 / 64.
    peer = LogisticRegression(fit_intercept=False, solver="newton-cholesky", tol=1e-12)
    peer.fit(X[:200] / 8, y[:200])
    expected = peer.predict_proba(X[200:] / 8)
    np.testing.assert_allclose(post.predict_proba(X[200:]), expected, atol=1e-6)
    np.testing.assert_array_equal(post.predict(X[200:]), peer.predict(X[200:] / 8))


def test_labels_come_back_as_given():
    X, labels = 5 * np.eye(3).repeat(2, axis=0), np.array(["owl", "cat", "elk"]).repeat(2)
    post = fc.solve(fc.LinearCNN(1, 3, 2, outputs=3), X, labels.tolist(), loss="cross-entropy")
    assert post.classes.tolist() == ["cat", "elk", "owl"]
    np.testing.assert_array_equal(post.predict(X), labels)


def test_separable_data_with_a_weak_prior():
    X, y = load_digits(n_class=3, return_X_y=True)
    post = fc.solve(
        fc.LinearCNN(8, 8, 2, outputs=3), X[:90], y[:90], loss="cross-entropy", noise=1e-6
    )
    assert np.abs(post.discrepancy).max() < 1e-4
    assert np.mean(post.predict(X[90:]) == y[90:]) > 0.85


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([0, 1, 2, 3], {}, "outputs=4"),
        ([0, 1, 2], {}, "one class label for each"),
        ([0, 1, np.nan, 2], {}, "NaN or fractions"),
        (["a", None, "b", "c"], {}, "missing labels"),
        ([0, 1, 2, 0], {"one_loop": True}, "loss='mse' only"),
    ],
)
def test_bad_input(y, options, message):
    with pytest.raises(ValueError, match=message):
        fc.solve(fc.LinearCNN(2, 2, 2, outputs=3), np.eye(4), y, loss="cross-entropy", **options)


def test_no_fluctuations_are_made_up():
    post = fc.solve(fc.LinearCNN(2, 2, 2), np.eye(4), [0, 1, 1, 0], loss="cross-entropy")
    with pytest.raises(ValueError, match="predict_proba"):
        post.predict(np.eye(4), return_std=True)
