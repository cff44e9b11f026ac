"""`weights` and `kernel`, for each kind of result that the plain call and the samplers give."""

from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pytest
import sympy as sp

import fcgp_sym as fc
from fcgp_sym._fitting.copies import copy_of
from fcgp_sym._fitting.real import AIM, sampled

X = np.random.default_rng(0).normal(size=(8, 3))
Y = 2 * np.sign(X[:, 0])
DEEP = fc.MLP(3, (6, 5), activation="tanh")


def gap(ours, theirs):
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)


@pytest.fixture(scope="module")
def deep():
    return fc.sample(DEEP, X, Y, noise=0.1, chains=8, draws=100)


def test_the_kernel_is_the_mean_over_the_weights(deep):
    weights = deep.weights(800)
    assert {name: w.shape for name, w in weights.items()} == {
        "w1": (800, 6, 3),
        "w2": (800, 5, 6),
        "a": (800, 5),
    }
    assert len(np.unique(weights["a"], axis=0)) == 800
    h = np.broadcast_to(X, (800, *X.shape))
    for layer in (1, 2):
        h = np.tanh(h @ weights[f"w{layer}"].mT)
        np.testing.assert_allclose(deep.kernel(X, layer=layer), (h @ h.mT).mean(0) / h.shape[2])
    np.testing.assert_allclose(np.einsum("dnc,dc->dn", h, weights["a"]), Y + 0 * h[..., 0], atol=2)


def test_the_seed_picks_the_draws(deep):
    first, again, other = (deep.weights(5, seed=seed)["a"] for seed in (0, 0, 1))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_a_layer_that_is_not_there_is_refused(deep):
    with pytest.raises(ValueError, match="hidden layer"):
        deep.kernel(X, layer=3)
    with pytest.raises(ValueError, match="gives no weights"):
        fc.solve(DEEP, X, Y, method="gp").weights()


def test_an_exact_theory_gives_the_exact_law_of_the_weights():
    s = sp.Symbol("s", integer=True)
    w, x = fc.weights("w", (3,), variance=2), fc.inputs("x", (3,))
    post = fc.solve(fc.Network(sp.Sum(w[s] * x[s], (s, 0, 2))), X, Y, noise=0.5)
    assert post.info["method"] == "gp"
    covariance = np.linalg.inv(X.T @ X / 0.5 + np.eye(3) / 2)
    white = (post.weights(400)["w"] - covariance @ X.T @ Y / 0.5) @ np.linalg.cholesky(
        np.linalg.inv(covariance)
    )
    np.testing.assert_allclose(white.T @ white / 400, np.eye(3), atol=0.25)


def test_draws_that_are_kept_as_maps_keep_some_weights(tmp_path):
    net, windows = fc.LinearCNN(N=1, S=3, C=10), X[:, None]
    post = fc.sample(net, windows, Y, noise=0.1, draws=300)
    assert "draws/map" in post._kept
    expected = X @ post.weight_covariance @ X.T / 3
    assert gap(post.kernel(windows), expected) < 0.1
    fc.save(post, tmp_path / "fit")
    assert np.array_equal(fc.load(tmp_path / "fit").weights(7)["w"], post.weights(7)["w"])


@pytest.mark.slow
def test_a_copy_s_kernel_is_continued_to_the_network_s_width():
    net = fc.MLP(3, (256,), activation="relu", var_w=2, var_a=0.2)
    own = fc.sample(net, X, Y, noise=0.1)
    narrow = sampled(own._task, copy_of(net, 64).net, AIM, np.inf)
    h = np.maximum(X @ np.random.default_rng(0).normal(0, (2 / 3) ** 0.5, (3, 10**6)), 0)
    prior = h @ h.T / 10**6
    assert gap(narrow.kernel(X) - prior, own.kernel(X) - prior) < 0.35


def test_a_wide_layer_keeps_what_a_narrow_one_below_it_has_learned():
    net = fc.MLP(3, (2, 10**6))
    task = replace(fc.solve(DEEP, X, Y, noise=0.1, method="gp")._task, net=net)
    narrow = sampled(task, copy_of(net, 64).net, AIM.times(4), np.inf)
    # At this width the second layer is its prior, given the first.
    h = np.tanh(X @ narrow._tensors(np.arange(0, narrow._whole, 4))["w1"].mT)
    h = np.tanh(h @ np.random.default_rng(0).normal(0, 0.5**0.5, (len(h), 2, 200)))
    assert gap(narrow.kernel(X, layer=2), (h @ h.mT).mean(0) / 200) < 0.05


def test_the_plot_of_a_very_wide_network_shows_the_change_and_not_the_noise():
    net = fc.MLP(3, (10**9,))
    task = replace(fc.solve(DEEP, X, Y, noise=0.1, method="gp")._task, net=net)
    axes = fc.plots.layer_kernels(sampled(task, copy_of(net, 64).net, AIM.times(4), np.inf))
    assert 0 < abs(axes[0, 2].images[0].get_array()).max() < 1e-7
    plt.close()


def test_weights_pass_through_points_without_noise():
    s = sp.Symbol("s", integer=True)
    w, x = fc.weights("w", (3,), variance=1), fc.inputs("x", (3,))
    post = fc.solve(fc.Network(sp.Sum(w[s] * x[s], (s, 0, 2))), X[:2], Y[:2], noise=0)
    weights = post.weights(400)["w"]
    np.testing.assert_allclose(weights @ X[:2].T, np.tile(Y[:2], (400, 1)), atol=1e-4)
    assert np.std(weights @ np.linalg.svd(X[:2])[2][-1]) == pytest.approx(1, abs=0.15)


def test_the_run_behind_an_exact_theory_keeps_to_the_time_and_warns():
    post = fc.solve(fc.DeepLinearFCN(3, (10**5, 10**5)), X, Y, noise=0.1, seconds=1e-3)
    assert post.info["method"] == "renormalised"
    with pytest.warns(fc.ApproximationWarning, match="Raise seconds"):
        assert gap(post.kernel(X, layer=2), X @ X.T / 3) < 0.2


def test_the_plot_has_each_layer_s_kernel_and_alignment(deep):
    axes = fc.plots.layer_kernels(deep)
    assert axes.shape == (2, 3)
    order = np.argsort(Y, kind="stable")
    kernel, centre = deep.kernel(X[order], layer=2), np.eye(8) - 1 / 8
    np.testing.assert_allclose(axes[1, 1].images[0].get_array(), kernel)
    ours, y = centre @ kernel @ centre, centre @ Y[order]
    assert axes[1, 1].get_title().endswith(f"{y @ ours @ y / np.linalg.norm(ours) / (y @ y):.3f}")
    assert float(axes[1, 0].get_title().split()[-1]) < float(axes[1, 1].get_title().split()[-1])
    plt.close()
    with pytest.raises(ValueError, match="both X and y"):
        fc.plots.layer_kernels(deep, X)
