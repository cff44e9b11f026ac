"""What "auto" chooses and says."""

import numpy as np
import pytest
import sympy as sp

import fcgp_sym as fc

X = np.random.default_rng(0).normal(size=(6, 4))
Y = X[:, 0]


def auto(net, **options):
    return fc.solve(net, X, options.pop("y", Y), **{"noise": 0.3, "method": "auto"} | options)


def test_a_network_that_is_linear_in_its_weights_gets_its_exact_gp():
    s = sp.Symbol("s", integer=True)
    post = auto(fc.Network(sp.Sum(fc.weights("a", (4,))[s] * fc.inputs("x", (4,))[s], (s, 0, 3))))
    assert post.info["method"] == "gp"
    assert post.info["error"] == {"mean": 0, "std": 0}
    expected = np.linalg.solve(X.T @ X + 0.3 * np.eye(4), X.T @ Y)
    np.testing.assert_allclose(post.predict(np.eye(4)), expected)


def test_a_linear_fcn_of_any_depth_gets_the_exact_mixture():
    post = auto(fc.DeepLinearFCN(4, (3, 2, 5)))
    assert post.info["why"].startswith("Chose 'renormalised'. It is accurate enough")
    assert max(post.info["error"].values()) < 1e-6


def test_it_samples_where_no_theory_holds_and_says_so():
    post = auto(fc.MLP(4, (3, 3)), y=3 * Y, noise=1, seconds=8)
    assert isinstance(post, fc.Draws)
    assert post.info["why"].startswith("Chose sampling. No affordable theory")


def test_without_the_time_it_takes_the_best_that_it_can_afford_and_warns():
    with pytest.warns(fc.ApproximationWarning, match="may be off"):
        post = auto(fc.FCN(4, 2, activation="relu"), y=5 * Y, seconds=1e-6)
    assert post.info["method"] == "gp"
    assert "sampling would take" in post.info["why"]


def test_without_noise_it_keeps_to_the_methods_that_interpolate():
    post = fc.solve(fc.LinearCNN(2, 2, 2000), X[:3], Y[:3], noise=0, method="auto")
    np.testing.assert_allclose(post.predict(X[:3]), Y[:3])


def test_bad_options():
    with pytest.raises(ValueError, match="seconds must be positive"):
        auto(fc.LinearCNN(2, 2, 8), seconds=0)
    with pytest.raises(ValueError, match="has no option particles"):
        auto(fc.LinearCNN(2, 2, 8), particles=10)
