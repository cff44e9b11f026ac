"""The plain call, against exact mixtures of Gaussian processes and against importance sampling."""

from functools import partial

import numpy as np
import pytest
import sympy as sp
from numpy.linalg import norm
from scipy import special, stats
from sympy import Sum

import fcgp_sym as fc
from fcgp_sym._fitting import measured

c, s = sp.symbols("c s", integer=True)
POINTS = np.random.default_rng(2).normal(size=(20, 3))
X, NEW, Y, NOISE = POINTS[:4], POINTS[4:], np.array([1.2, -0.7, 0.4, 1.0]), 0.3
LINEAR, MILLION = POINTS @ POINTS.T / 3, 10**6


def channels(C, name="w"):
    w, x = fc.weights(name, (C, 3), variance=sp.S(1) / 3), fc.inputs("x", (3,))
    return Sum(w[c, s] * x[s], (s, 0, 2))


def readout(C):
    return fc.weights("a", (C,), variance=sp.S(1) / C)[c]


def mixture(kernels, prior=1.0, y=Y, noise=NOISE):
    """The mean and deviation on NEW, and the log evidence, of a mixture of GPs on POINTS."""
    K = np.array(kernels)
    inverse, cross = np.linalg.inv(K[:, :4, :4] + noise * np.eye(4)), K[:, 4:, :4]
    logs = (np.linalg.slogdet(inverse / (2 * np.pi))[1] - inverse @ y @ y) / 2
    logs += np.log(prior / np.sum(prior * np.ones(len(K))))
    p, means = special.softmax(logs), cross @ inverse @ y
    variances = np.einsum("kii->ki", K[:, 4:, 4:] - cross @ inverse @ cross.mT)
    return (
        p @ means,
        np.sqrt(p @ (variances + means**2) - (p @ means) ** 2),
        special.logsumexp(logs),
    )


def check(post, mean, std, evidence=None):
    found = post.predict(NEW, return_std=True)
    for name, ours, theirs, limit in zip(
        ("mean", "std"), found, (mean, std), (0.02, 0.04), strict=True
    ):
        gap = norm(ours - theirs) / norm(theirs)
        assert gap < min(limit, 3 * post.info["error"][name] + 0.003), name
    if evidence is not None:
        assert post.log_evidence == pytest.approx(evidence, abs=0.1)


def test_a_network_that_is_linear_in_its_weights_gets_its_exact_gp():
    post = fc.solve(fc.Network(channels(1).subs(c, 0)), X, Y, noise=NOISE)
    assert (post.info["method"], post.info["error"]) == ("gp", {"mean": 0, "std": 0})
    check(post, *mixture([LINEAR]))


def test_a_linear_fcn_gets_the_exact_mixture():
    post = fc.solve(fc.DeepLinearFCN(3, (2,)), X, Y, noise=NOISE)
    scales = stats.chi2.ppf((np.arange(4000) + 0.5) / 4000, 2) / 2
    assert post.info["method"] == "renormalised"
    check(post, *mixture(scales[:, None, None] * LINEAR))


@pytest.mark.parametrize("C", [MILLION, pytest.param(2048, marks=pytest.mark.slow)])
def test_a_weight_that_all_channels_share_never_averages_out(C):
    net = fc.Network(Sum(readout(C) * (channels(C) + fc.weights("b", ())), (c, 0, C - 1)))
    nodes, p = np.polynomial.hermite_e.hermegauss(80)
    post = fc.solve(net, X, Y, noise=NOISE)
    check(post, *mixture([LINEAR + b * b for b in nodes], p))
    assert ("width" in post.info) == (C == MILLION)


@pytest.mark.slow
def test_channels_of_unequal_size():
    net = fc.Network(Sum(fc.weights("a", (40,))[c] * channels(40) / (c + 1) ** 2, (c, 0, 39)))
    h = POINTS @ np.random.default_rng(0).normal(size=(60_000, 3, 12)) / 3**0.5
    h /= np.arange(1, 13) ** 2
    check(fc.solve(net, X, Y, noise=NOISE), *mixture(h @ h.mT))


@pytest.mark.slow
def test_a_readout_that_is_used_twice():
    """``f = 2 g (1 + g^2)^(-1/2)`` of one wide sum g, which is a GP; f is none, at any width."""
    g = Sum(readout(MILLION) * channels(MILLION), (c, 0, MILLION - 1))
    post = fc.solve(fc.Network(2 * g / sp.sqrt(1 + g**2)), X, Y, noise=NOISE)
    g = np.random.default_rng(0).normal(size=(2_000_000, 3)) @ POINTS.T / 3**0.5
    f = 2 * g / np.sqrt(1 + g**2)
    p = special.softmax(-np.sum((f[:, :4] - Y) ** 2, axis=1) / (2 * NOISE))
    check(post, p @ f[:, 4:], np.sqrt(p @ f[:, 4:] ** 2 - (p @ f[:, 4:]) ** 2))


def test_the_gp_stands_for_a_million_units_once_a_copy_confirms_it():
    net = fc.FCN(3, MILLION, activation="erf")
    norms = np.sqrt(1 + 2 * LINEAR.diagonal())
    post = fc.solve(net, X, Y, noise=NOISE)
    assert post.info["method"] == "gp"
    assert 0 < post.info["error"]["mean"] < 1e-4
    check(post, *mixture([2 / np.pi * np.arcsin(2 * LINEAR / np.outer(norms, norms))]))


def two_branches(C, variance):
    """A linear network in a spelling for which no theory is exact. Its scale is chi-squared."""
    a = fc.weights("a", (C,), variance=variance)[c]
    return fc.Network(Sum(a * (sp.Max(channels(C), 0) - sp.Max(-channels(C), 0)), (c, 0, C - 1)))


def test_a_million_units_under_mean_field_scaling_are_not_their_gp():
    noise, variance = 1 / MILLION, sp.S(1) / MILLION**2
    post = fc.solve(two_branches(MILLION, variance), X, 2 * Y, noise=noise)
    exact = fc.solve(fc.FCN(3, MILLION, activation="linear", var_a=noise), X, 2 * Y, noise=noise)
    gp = fc.solve(post.net, X, 2 * Y, noise=noise, method="gp").predict(NEW)
    check(post, *exact.predict(NEW, return_std=True))
    assert norm(gp - exact.predict(NEW)) > 0.1 * norm(gp)
    assert norm(post.weight_covariance - exact.weight_covariance) < 0.05 * norm(
        exact.weight_covariance
    )


def test_the_evidence_of_a_wide_network_has_its_term_in_one_over_the_width():
    C, y = 2048, 12 * Y
    post = fc.solve(two_branches(C, sp.S(1) / C), X, y, noise=NOISE * 100)
    exact = fc.solve(fc.DeepLinearFCN(3, (C,)), X, y, noise=NOISE * 100)
    assert post.log_evidence == pytest.approx(exact.log_evidence, abs=0.1)


@pytest.mark.parametrize("outputs", [None, 3])
def test_classes_at_infinite_width(outputs):
    net = fc.MLP(3, (MILLION,), activation="erf", var_a=16, var_b=1, outputs=outputs)
    labels = np.array([1, 0, 2 if outputs else 0, 1])
    root = np.linalg.cholesky(fc.kernel(net, POINTS[:10]))
    f = root @ np.random.default_rng(0).normal(size=(400_000, 10, outputs or 1))
    p = special.softmax(f if outputs else np.concatenate([0 * f, f], axis=2), axis=2)
    weights = p[:, range(4), labels].prod(axis=1)
    post = fc.solve(net, X, labels, loss="cross-entropy")
    gaps = post.predict_proba(POINTS[:10]) - np.average(p, axis=0, weights=weights)
    assert abs(gaps).sum(axis=1).mean() / 2 < 0.01
    mean = np.average(f, axis=0, weights=weights)
    std = np.sqrt(np.average((f - mean) ** 2, axis=0, weights=weights))
    found = np.reshape(post.decision_function(POINTS[:10], return_std=True), (2, *mean.shape))
    assert norm(found[0] - mean) < 0.05 * norm(mean)
    assert norm(found[1] - std) < 0.04 * norm(std)
    assert post.log_evidence == pytest.approx(np.log(weights.mean()), abs=0.1)


def test_mean_logits_that_are_small_beside_their_spread_are_pursued_at_any_cost(monkeypatch):
    monkeypatch.setattr("fcgp_sym._sampling.enough._CHEAP", 0)
    net, labels = fc.MLP(3, (MILLION,), activation="linear"), np.array([1, 0, 0, 1])
    f = np.random.default_rng(0).normal(size=(10**6, 3)) @ POINTS[:10].T / 3**0.5
    weights = special.expit(f[:, :4] * (2 * labels - 1)).prod(axis=1) ** 0.5
    mean = np.average(f, axis=0, weights=weights)
    post = fc.solve(net, X, labels, noise=2, loss="cross-entropy")
    assert post.info["error"]["mean"] <= 0.02
    assert norm(post.decision_function(POINTS[:10]) - mean) < 0.02 * norm(mean)


def test_a_named_theory_measures_its_error_when_that_is_read():
    net = fc.DeepLinearFCN(3, (2,))
    gp, exact = (fc.solve(net, X, 3 * Y, noise=NOISE, method=m) for m in ("gp", "auto"))
    gap = norm(gp.predict(NEW) - exact.predict(NEW)) / norm(exact.predict(NEW))
    assert not isinstance(gp.info["error"], dict)
    assert gp.info["error"]["mean"] == pytest.approx(gap, rel=0.5)
    assert isinstance(gp.info["error"], dict)


def test_without_the_time_it_returns_its_best_and_warns():
    with pytest.warns(fc.ApproximationWarning, match="Raise seconds"):
        post = fc.solve(fc.FCN(3, 2, activation="relu"), X, Y, seconds=1e-6)
    assert np.isfinite(post.predict(NEW, return_std=True)).all()
    assert post.info["error"]["mean"] > 0.1


def test_an_error_whose_measurement_ran_out_of_time_says_so(monkeypatch):
    monkeypatch.setattr(measured, "auto", partial(measured.auto, seconds=1e-6))
    post = fc.solve(fc.FCN(3, 2, activation="relu"), X, Y, method="gp")
    with pytest.warns(fc.ApproximationWarning, match="gap to the plain call.*time ran out") as seen:
        assert post.info["error"]["mean"] == np.inf
    assert seen[0].filename == __file__
    assert post.info["error"]["std"] == np.inf  # it warns once
    assert post.info["warnings"] == [str(seen[0].message)]


def test_a_mean_that_inputs_of_zero_leave_at_zero_is_held_against_the_spread():
    net = fc.QuadraticFCN(3, 4)
    mean, std = fc.solve(net, 0 * X, Y).predict(NEW, return_std=True)
    assert norm(mean) < 0.02 * norm(std)
    assert norm(std - np.sqrt(fc.kernel(net, NEW).diagonal())) < 0.04 * norm(std)


def test_a_seed_fixes_the_result_whatever_the_time_limit():
    net = fc.FCN(3, 16, activation="tanh")
    first, second, other = (
        fc.solve(net, X, Y, seconds=seconds, seed=seed).predict(NEW)
        for seconds, seed in [(100, 1), (1000, 1), (100, 2)]
    )
    np.testing.assert_array_equal(first, second)
    assert not np.array_equal(first, other)


def test_zero_noise_interpolates_or_is_refused():
    post = fc.solve(fc.FCN(3, 30, activation="tanh"), X[[0, 1, 2, 0]], Y[[0, 1, 2, 0]], noise=0)
    mean, std = post.predict(X[:3], return_std=True)
    np.testing.assert_allclose(mean, Y[:3], rtol=1e-6)
    assert std.max() < 1e-5
    with pytest.raises(ValueError, match="noise must be positive here"):
        fc.solve(fc.DeepLinearFCN(3, (4,)), X, Y, noise=0)


def test_the_second_cumulant_is_called_the_gp_only_where_it_is_that():
    deep = fc.MLP(3, (2, 2), activation="quadratic")
    series, gp, both = (
        fc.solve(deep, X, Y, **how)
        for how in ({"order": 2}, {"method": "gp"}, {"method": "gp", "order": 2})
    )
    assert (series.info["method"], gp.info["method"]) == ("saddle", "gp")
    assert not np.allclose(series.predict(NEW), gp.predict(NEW), rtol=0.05)
    np.testing.assert_array_equal(both.predict(NEW), gp.predict(NEW))
    assert fc.solve(fc.FCN(3, 2, activation="quadratic"), X, Y, order=2).info["method"] == "gp"


def test_bad_options():
    net = fc.LinearCNN(1, 3, 8)
    with pytest.raises(ValueError, match="seconds must be positive"):
        fc.solve(net, X, Y, seconds=0)
    with pytest.raises(ValueError, match="has no option particles"):
        fc.solve(net, X, Y, particles=10)


@pytest.mark.slow
def test_a_narrow_layer_below_a_wide_one_keeps_what_it_learns():
    points = POINTS[:12]
    wide, narrow = (
        fc.solve(fc.MLP(3, (2, C), activation="erf"), points, np.tanh(3 * points[:, 0]), noise=0.1)
        for C in (MILLION, 100)
    )
    assert narrow.weight_covariance[0, 0] > 1.5
    np.testing.assert_allclose(wide.weight_covariance, narrow.weight_covariance, atol=0.2)


def test_terms_with_a_mean_leave_an_error_of_the_root_of_one_over_the_width():
    """One loop is as good as exact here, and far from the GP in the evidence."""
    M = 10**5
    net, y, noise = fc.QuadraticFCN(3, M), 6 * X[:, 0] ** 2 * (2 / M) ** 0.5, 1 / M
    post, loop = (fc.solve(net, X, y, noise=noise, method=m) for m in ("auto", "one-loop"))
    gap = norm(post.predict(NEW) - loop.predict(NEW)) / norm(loop.predict(NEW))
    assert post.info["method"] == "gp"
    assert post.info["error"]["mean"] / 10 < gap < min(3 * post.info["error"]["mean"], 0.02)
    assert post.log_evidence == pytest.approx(loop.log_evidence, abs=0.1)


def test_a_pole_is_refused():
    net = fc.FCN(3, 16, activation=1 / (sp.Symbol("z") - 30))
    for method in ("auto", "cavity"):
        with pytest.raises(ValueError, match="pole"):
            fc.solve(net, X, Y, method=method)
