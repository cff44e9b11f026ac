"""Every method gives the same kind of result."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
import sympy as sp

import fcgp_sym as fc
from fcgp_sym._fitting.state import restore, state
from fcgp_sym._fitting.table import METHODS

NET = fc.LinearCNN(N=2, S=2, C=64)
POINTS = np.random.default_rng(0).normal(size=(9, 4))
FRAME, TEST = (pd.DataFrame(part, columns=list("abcd")) for part in (POINTS[:5], POINTS[5:]))
Y = POINTS[:5, 0]
each = pytest.mark.parametrize("method", [*METHODS, "auto", "sample"])


@cache
def fitted(method):
    if method == "sample":
        return fc.sample(NET, FRAME, Y, noise=0.3, draws=250)
    return fc.solve(NET, FRAME, Y, noise=0.3, method=method)


@each
def test_members_agree_with_each_other(method):
    post = fitted(method)
    mean, std = post.predict(FRAME, return_std=True)
    again, covariance = post.predict(FRAME, return_cov=True)
    np.testing.assert_allclose(again, mean, rtol=1e-9)
    np.testing.assert_allclose(mean + post.discrepancy, Y, atol=2e-3)
    np.testing.assert_allclose(covariance.diagonal(), std**2, rtol=1e-2)
    np.testing.assert_allclose(post.covariance, covariance, atol=2e-3)
    assert post.info["hidden"] == "w"
    assert method in ("auto", "sample") or post.info["method"] == method
    assert all(0 <= post.info["error"][key] < 0.1 for key in ("mean", "std"))
    with pytest.raises(ValueError, match="not both"):
        post.predict(FRAME, return_std=True, return_cov=True)


@each
def test_a_wide_network_is_nearly_its_gp(method):
    post, K = fitted(method), POINTS @ POINTS.T / 4
    H = K[:5, :5] + 0.3 * np.eye(5)
    mean, covariance = post.predict(TEST, return_cov=True)
    np.testing.assert_allclose(mean, K[5:, :5] @ np.linalg.solve(H, Y), atol=0.03)
    expected = K[5:, 5:] - K[5:, :5] @ np.linalg.solve(H, K[:5, 5:])
    np.testing.assert_allclose(covariance, expected, atol=0.2 * expected.max())
    np.testing.assert_allclose(post.weight_covariance, np.eye(2), atol=0.08)
    if method not in (
        "sample",
        "cavity",
        "auto",
    ):  # these anneal, and have tests of their own for it
        evidence = -(Y @ np.linalg.solve(H, Y) + np.linalg.slogdet(2 * np.pi * H)[1]) / 2
        assert post.log_evidence == pytest.approx(evidence, abs=0.1)


@each
def test_columns_are_matched_by_name_or_refused(method):
    post = fitted(method)
    expected = post.predict(TEST.to_numpy())
    np.testing.assert_array_equal(post.predict(TEST[list("cadb")]), expected)
    for columns in ("abce", "abcc"):
        with pytest.raises(ValueError, match="X_test has the columns"):
            post.predict(TEST.set_axis(list(columns), axis=1))


def test_a_classifier_matches_columns_too():
    post = fc.solve(NET, FRAME, Y > 0, loss="cross-entropy", method="gp")
    for member in (post.predict, post.predict_proba, post.decision_function):
        np.testing.assert_array_equal(member(TEST[list("cadb")]), member(TEST))


@each
def test_a_result_survives_pickling_and_saving(method):
    post = fitted(method)
    for copy in (pickle.loads(pickle.dumps(post)), restore(state(post))):
        found = copy.predict(TEST[list("dcba")], return_std=True)
        np.testing.assert_allclose(found, post.predict(TEST, return_std=True), rtol=1e-9)
        assert copy.info == post.info


@pytest.mark.parametrize(
    ("net", "expected"),
    [
        (fc.LinearCNN(), {"gp", "saddle", "one-loop", "self-consistent", "renormalised", "cavity"}),
        (fc.FCN(activation="erf"), {"gp", "renormalised", "cavity"}),
        (fc.DeepLinearFCN(), {"gp", "renormalised", "cavity"}),
    ],
)
def test_which_methods_apply_is_known_at_symbolic_sizes(net, expected):
    assert {name for name in METHODS if net.layers.why_not(name) is None} == expected


def test_the_cavity_is_not_offered_as_a_theory_of_a_deep_network():
    net = fc.MLP(4, (16, 16), activation="tanh")
    with pytest.raises(ValueError, match="Use method='gp' or 'renormalised' or 'auto'"):
        fc.solve(net, FRAME, Y, method="saddle")
    assert "methods: 'gp', 'renormalised', and fc.sample" in repr(net.layers)
    assert "not 'cavity': its channels share weights" in repr(net.layers)


def test_a_refusal_names_the_cause_and_the_methods_that_apply():
    net = fc.FCN(4, 16, activation=sp.tanh)
    with pytest.raises(ValueError, match=r"not polynomial.*order=4.*'gp'.*'cavity'.*fc\.sample"):
        fc.solve(net, FRAME, Y, method="saddle")
