"""A noise for each point, against closed forms, repeated points and importance sampling."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sympy as sp
from scipy import stats

import fcgp_sym as fc
from fcgp_sym._fitting import copies
from fcgp_sym._posterior.task import Task
from fcgp_sym._sampling.likelihood import Likelihood, likelihood

pytestmark = pytest.mark.filterwarnings("ignore::fcgp_sym.ApproximationWarning")
rng = np.random.default_rng(0)
X, NEW, y = rng.normal(size=(5, 3)), rng.normal(size=(3, 3)), rng.normal(size=5)
COUNTS = np.array([1, 2, 1, 4, 3])
NOISE = 0.8 / COUNTS
EXACT = np.array([0.3, 0, 0.1, 0, 2])
LINEAR = fc.FCN(3, 20, activation="linear")
TWO_OUTPUTS = fc.MLP(3, (20,), activation="relu", outputs=2)


def close(found, expected, tolerance=1e-7):
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


def targets(net):
    return np.column_stack([y, y[::-1]]) if net.output_shape else y


@pytest.mark.parametrize("options", [{"method": "gp"}, {"method": "saddle", "order": 2}])
@pytest.mark.parametrize("noise", [NOISE, EXACT, np.array([1e-9, 1, 1e9, 0.1, 1])])
def test_the_gaussian_process_has_its_closed_form(noise, options):
    post = fc.solve(LINEAR, X, y, noise=noise, **options)
    K, cross = X @ X.T / 3, NEW @ X.T / 3
    total = K + np.diag(noise)
    mean, covariance = post.predict(NEW, return_cov=True)
    close(mean, cross @ np.linalg.solve(total, y), 1e-6)
    close(covariance, NEW @ NEW.T / 3 - cross @ np.linalg.solve(total, cross.T), 1e-6)
    close(post.predict(NEW, return_std=True)[1] ** 2, covariance.diagonal())
    close(post.discrepancy, y - K @ np.linalg.solve(total, y), 1e-6)
    close(post.covariance, K - K @ np.linalg.solve(total, K), 1e-6)
    energy = y @ np.linalg.solve(total, y) + np.linalg.slogdet(2 * np.pi * total)[1]
    close(post.log_evidence, -energy / 2, 1e-6)


@pytest.mark.parametrize(
    ("net", "options", "tolerance"),
    [
        (TWO_OUTPUTS, {"method": "gp"}, 1e-5),
        (TWO_OUTPUTS, {"method": "renormalised"}, 1e-6),
        (LINEAR, {"method": "auto"}, 1e-6),
        (LINEAR, {"method": "saddle"}, 1e-7),
        (LINEAR, {"method": "one-loop"}, 1e-5),
        (LINEAR, {"method": "self-consistent"}, 1e-3),
        (fc.FCN(3, 50, activation="erf"), {"order": 4, "nodes": 2**15}, 1e-3),
    ],
)
def test_half_the_noise_is_the_point_twice(net, options, tolerance, tmp_path):
    Y, first = targets(net), np.cumsum(COUNTS) - 1
    post = fc.solve(net, X, Y, noise=NOISE, **options)
    twice = fc.solve(net, X.repeat(COUNTS, 0), Y.repeat(COUNTS, 0), noise=0.8, **options)
    expected = twice.predict(NEW, return_std=True)
    close(post.predict(NEW, return_std=True), expected, tolerance)
    close(post.discrepancy, twice.discrepancy[first], tolerance)
    close(post.covariance, twice.predict(X, return_cov=True)[1], tolerance)
    close(post.weight_covariance, twice.weight_covariance, 10 * tolerance)
    constant = COUNTS.sum() * np.log(2 * np.pi * 0.8) - np.log(2 * np.pi * NOISE).sum()
    close(post.log_evidence, twice.log_evidence + Y[0].size * constant / 2, tolerance)
    if post.info["method"] in ("gp", "saddle", "one-loop"):
        close(post.shift, twice.shift[first], tolerance)
    fc.save(post, tmp_path / "fit.fcgp")
    for copy in (fc.load(tmp_path / "fit.fcgp"), pickle.loads(pickle.dumps(post))):
        assert np.array_equal(copy.noise, NOISE)
        close(copy.predict(NEW), post.predict(NEW), 1e-12)


def test_the_cavity_is_near_the_exact_mixture():
    net, noise = fc.FCN(3, 200, activation="linear"), np.array([0.02, 3, 0.3, 10, 0.1])
    post, exact = (fc.solve(net, X, y, noise=noise, method=m) for m in ("cavity", "renormalised"))
    close(post.predict(NEW, return_std=True), exact.predict(NEW, return_std=True), 0.02)


@pytest.mark.parametrize("method", ["auto", "saddle", "one-loop"])
def test_an_exact_point_is_the_limit_of_small_noise(method, tmp_path):
    post = fc.solve(LINEAR, X, y, noise=EXACT, method=method)
    near = fc.solve(LINEAR, X, y, noise=EXACT + 1e-8, method=method)
    close(post.predict(X)[EXACT == 0], y[EXACT == 0])
    close(post.predict(NEW, return_std=True), near.predict(NEW, return_std=True), 1e-5)
    close(post.log_evidence, near.log_evidence, 1e-5)
    fc.save(post, tmp_path / "fit.fcgp")
    loaded = fc.load(tmp_path / "fit.fcgp")
    assert np.array_equal(loaded.noise, EXACT)
    close(loaded.predict(NEW), post.predict(NEW), 1e-12)


def test_exact_points_may_repeat_but_not_disagree():
    rows, options = [0, 1, 2, 3, 4, 1], {"method": "gp"}
    once = fc.solve(LINEAR, X, y, noise=EXACT, **options)
    again = fc.solve(LINEAR, X[rows], y[rows], noise=EXACT[rows], **options)
    close(again.predict(NEW, return_std=True), once.predict(NEW, return_std=True))
    for method in ("gp", "saddle", "auto"):
        with pytest.raises(ValueError, match="noise"):
            fc.solve(LINEAR, X[rows], np.append(y, 3), noise=EXACT[rows], method=method)


def test_the_wide_limit_is_strained_as_by_repeated_points():
    post = fc.solve(LINEAR, X, y, noise=NOISE, method="gp")
    twice = fc.solve(LINEAR, X.repeat(COUNTS, 0), y.repeat(COUNTS), noise=0.8, method="gp")
    close(copies._load(post), copies._load(twice))
    close(post._task.first(2).variances(2), NOISE[:2])


@pytest.mark.parametrize("make", [Likelihood, likelihood])
@pytest.mark.parametrize("net", [LINEAR, TWO_OUTPUTS])
def test_the_samplers_loss_is_that_of_repeated_points(net, make):
    Y = targets(net)
    own = make(Task.checked(net, X, Y, noise=NOISE), net)
    twice = make(Task.checked(net, X.repeat(COUNTS, 0), Y.repeat(COUNTS, 0), noise=0.8), net)
    z = np.random.default_rng(1).normal(size=(2, own.size))
    for found, expected in zip(own(z), twice(z), strict=True):
        close(found, expected)


def squashed():
    s = sp.Symbol("s", integer=True)
    return fc.Network(
        sp.tanh(sp.Sum(fc.weights("w", (3,))[s] * fc.inputs("x", (3,))[s], (s, 0, 2)))
    )


NARROW = fc.FCN(3, 2, activation="linear")


@pytest.mark.parametrize(
    ("net", "method"),
    [(NARROW, "gibbs"), (NARROW, "nuts"), (NARROW, "langevin"), (squashed(), "nuts")],
)
def test_draws_agree_with_importance_sampling(net, method, tmp_path):
    noise = np.array([0.2, 8, 0.5, 3, 1])
    f = fc.sample_prior(net, np.vstack([X, NEW]), draws=50_000)
    p = stats.norm.pdf(y, f[:, :5], np.sqrt(noise)).prod(axis=1)
    mean = p @ f[:, 5:] / p.sum()
    std = np.sqrt(p @ (f[:, 5:] - mean) ** 2 / p.sum())
    thin = 20 if method == "langevin" else None
    post = fc.sample(net, X, y, noise=noise, method=method, draws=400, thin=thin)
    found = post.predict(NEW, return_std=True)
    assert np.all(abs(found[0] - mean) < 4 * post.standard_error(NEW) + 0.02 * std)
    assert np.all(abs(found[1] - std) < 4 * post.standard_error(NEW, of="std") + 0.02 * std)
    if (net, method) == (NARROW, "nuts"):
        assert abs(post.log_evidence - np.log(p.mean())) < 4 * post.log_evidence_error + 0.03
    fc.save(post, tmp_path / "draws.fcgp")
    close(fc.load(tmp_path / "draws.fcgp").predict(NEW, return_std=True), found, 1e-12)


def test_compare_and_self_consistent_take_it():
    table = fc.compare(LINEAR, X, y, noise=NOISE, methods=["renormalised"], draws=50)
    for post in [*table.results.values(), fc.self_consistent(LINEAR, X, y, noise=NOISE)]:
        assert np.array_equal(post.noise, NOISE)


def test_any_spelling_gives_the_same_result():
    frozen = COUNTS.astype(float)
    expected = fc.solve(LINEAR, X, y, noise=frozen)
    frozen.flags.writeable = False
    for noise in (COUNTS.tolist(), np.float32(COUNTS), pd.Series(COUNTS), frozen, COUNTS[:, None]):
        post = fc.solve(LINEAR, X, y, noise=noise)
        assert np.array_equal(post.noise, noise)
        assert np.array_equal(post.predict(NEW), expected.predict(NEW))
    assert "noise=1 to 4" in repr(expected)
    one, each = (fc.solve(LINEAR, X, y, noise=noise) for noise in (0.5, [0.5] * 5))
    assert isinstance(one.noise, float)
    assert np.array_equal(one.predict(NEW), each.predict(NEW))


@pytest.mark.parametrize(
    ("noise", "options", "message"),
    [
        ([1, 1, -1, 1, 1], {}, r"noise\[2\] is -1"),
        ([1, 1, np.nan, 1, 1], {}, "noise contains NaN"),
        ([1, 1, None, 1, 1], {}, "noise contains NaN"),
        ([1, 2], {}, "each of the 5 points"),
        (np.eye(5), {}, "each of the 5 points"),
        ([1e-30, 1, 1, 1, 1], {}, "differ by more"),
        (EXACT, {"method": "renormalised"}, r"'renormalised', and noise\[1\] is zero"),
        (NOISE, {"loss": "cross-entropy"}, "one number"),
    ],
)
def test_bad_noise_is_refused(noise, options, message):
    with pytest.raises(ValueError, match=message):
        fc.solve(LINEAR, X, y > 0, noise=noise, **options)


def test_the_sampler_refuses_an_exact_point():
    with pytest.raises(ValueError, match=r"noise\[1\] is zero"):
        fc.sample(LINEAR, X, y, noise=EXACT)
