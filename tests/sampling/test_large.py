"""The sampler for large networks, run on small ones and held against exact Hamiltonian chains."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sympy as sp

import fcgp_sym as fc
from fcgp_sym._codegen.network import compiled
from fcgp_sym._sampling.large import run
from fcgp_sym._sampling.large.verdict import judge
from fcgp_sym._sampling.rounded.codes import decoded, encoded, levels_for
from fcgp_sym._sampling.rounded.principal import principal_frame

rng = np.random.default_rng(0)
MIXING = np.linalg.qr(rng.normal(size=(6, 6)))[0] * np.geomspace(2, 0.1, 6)
X, X_TEST = rng.normal(size=(2, 20, 6)) @ MIXING.T
Y = np.sign(X @ MIXING[:, 1])
NET = fc.MLP(6, (40,), activation="relu", var_w=2, var_a=0.2)


def gap(ours, theirs):
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)


@pytest.fixture(scope="module")
def post():
    return fc.sample(NET, X, Y, noise=0.05, method="kinetic")


def test_it_agrees_with_exact_chains_within_its_error(post):
    exact = fc.sample(NET, X, Y, noise=0.05, method="nuts", chains=16, draws=150, warmup=80)
    ours, theirs = (each.predict(X_TEST, return_std=True) for each in (post, exact))
    for name, a, b in zip(("mean", "std"), ours, theirs, strict=True):
        assert gap(a, b) < post.info["error"][name] + exact.info["error"][name] < 0.15
    gp = fc.solve(NET, X, Y, noise=0.05, method="gp").predict(X_TEST)
    assert gap(gp, theirs[0]) > 2 * gap(ours[0], theirs[0])
    assert gap(post.kernel(X_TEST), exact.kernel(X_TEST)) < 0.1
    assert gap(post.weight_covariance, exact.weight_covariance) < 0.1


def test_its_weights_are_those_that_predict(post):
    count = post.info["chains"] * post.info["draws"]
    weights = post.weights(count)
    f = np.array([NET(X_TEST, {k: w[at] for k, w in weights.items()}) for at in range(count)])
    expected = post.outputs(X_TEST).reshape(count, -1)
    np.testing.assert_allclose(np.sort(f, axis=0), np.sort(expected, axis=0), atol=1e-4)


def test_the_covariance_has_the_variances_on_its_diagonal(post):
    std, covariance = post.predict(X, return_std=True)[1], post.predict(X, return_cov=True)[1]
    np.testing.assert_allclose(covariance.diagonal(), std**2, rtol=1e-4)


def test_it_saves_and_pickles(post, tmp_path):
    fc.save(post, tmp_path / "fit")
    for other in (fc.load(tmp_path / "fit"), pickle.loads(pickle.dumps(post))):
        assert other.info == post.info
        ours, theirs = (each.predict(X_TEST, return_std=True) for each in (other, post))
        np.testing.assert_array_equal(ours, theirs)
        np.testing.assert_array_equal(other.weights(3)["w1"], post.weights(3)["w1"])


def test_the_seed_fixes_it_on_any_executor(post):
    with ThreadPoolExecutor(1) as pool:
        again = fc.sample(NET, X, Y, noise=0.05, method="kinetic", executor=pool)
    np.testing.assert_array_equal(again.predict(X_TEST), post.predict(X_TEST))


@pytest.mark.parametrize("method", ["kinetic", "nuts"])
def test_inputs_of_zero_leave_the_prior_within_a_measured_error(method):
    found = fc.sample(NET, 0 * X, Y, noise=0.05, method=method)
    prior = np.sqrt(fc.kernel(NET, X_TEST).diagonal())
    error = found.info["error"]["std"]
    assert gap(found.predict(X_TEST, return_std=True)[1], prior) < 1.5 * error < 0.2
    first = found.weights(50)["w1"].reshape(50, -1)
    assert len(np.unique(first, axis=0)) == 50


def test_a_run_that_has_no_time_claims_nothing():
    with pytest.warns(fc.ApproximationWarning, match="time ran out too early.*not mixed"):
        hurried = fc.sample(NET, X, Y, method="kinetic", seconds=1e-3)
    assert hurried.info["error"] == {"mean": np.inf, "std": np.inf}
    assert np.isfinite(hurried.predict(X_TEST, return_std=True)).all()


@pytest.mark.parametrize(
    ("options", "cause"), [({"draws": 10}, "chooses draws"), ({"chains": 2}, "at least 4")]
)
def test_options_that_it_cannot_keep_are_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        fc.sample(NET, X, Y, method="kinetic", **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("net", "y", "options"),
    [
        (
            fc.MLP(6, (20, 20), activation="tanh", var_b=0.3),
            Y,
            {"noise": np.linspace(0.02, 0.3, 20)},
        ),
        (fc.MLP(6, (30,), activation="relu", var_a=9), Y > 0, {"loss": "cross-entropy"}),
        (fc.MLP(6, (60,), activation="erf", outputs=2), X[:, :2], {"noise": 1e-6}),
    ],
)
def test_the_plain_call_takes_it_for_a_large_network(net, y, options, monkeypatch):
    exact = fc.solve(net, X, y, **options)
    monkeypatch.setattr(run, "_LARGE", 0)
    monkeypatch.setattr(run, "_WORK", 1)
    found = fc.solve(net, X, y, **options)
    assert found.info["method"] == "kinetic"
    moments = "decision_function" if "loss" in options else "predict"
    ours, theirs = (getattr(each, moments)(X_TEST, return_std=True) for each in (found, exact))
    for name, a, b in zip(("mean", "std"), ours, theirs, strict=True):
        assert gap(a, b) < found.info["error"][name] + exact.info["error"][name] < 0.2


def flat_image():
    c, i, j = sp.symbols("c i j", integer=True)
    w, a, x = fc.weights("w", (2, 3, 6)), fc.weights("a", (6,)), fc.inputs("x", (2, 3))
    inner = sp.Sum(w[i, j, c] * x[i, j], (i, 0, 1), (j, 0, 2))
    return fc.Network(sp.Sum(a[c] * sp.tanh(inner), (c, 0, 5)))


def with_a_rare_term():
    c, i = sp.symbols("c i", integer=True)
    w, a, x = fc.weights("w", (4, 6)), fc.weights("a", (4,)), fc.inputs("x", (6,))
    units = sp.Sum(a[c] * sp.tanh(sp.Sum(w[c, i] * x[i], (i, 0, 5))), (c, 0, 3))
    return fc.Network(units + fc.weights("b", ()) * sp.Max(x[0] - 9, 0))


def squared_input():
    c, i = sp.symbols("c i", integer=True)
    w, a, x = fc.weights("w", (4, 6)), fc.weights("a", (4,)), fc.inputs("x", (6,))
    return fc.Network(sp.Sum(a[c] * sp.tanh(sp.Sum(w[c, i] * x[i] ** 2, (i, 0, 5))), (c, 0, 3)))


@pytest.mark.parametrize(
    ("net", "views"),
    [
        (fc.MLP(6, (6, 6), activation="relu", var_b=1), {"w1": (6, 6, 1)}),
        (fc.CNN(N=2, S=3, C=4, activation="tanh"), {"w": (4, 3, 1)}),
        (flat_image(), {"w": (1, 6, 6)}),
        (squared_input(), {}),
        (with_a_rare_term(), {}),
    ],
)
def test_only_dot_products_with_the_input_are_rotated(net, views):
    model, points = compiled(net), X.reshape(len(X), *net.input_shape)
    frame = principal_frame(model, model, points)
    assert frame.views == views
    weights = model.prior(np.random.default_rng(1), 2)
    there = model.outputs(weights, frame.points(points))
    np.testing.assert_allclose(model.outputs(frame.original(weights), points), there, atol=1e-5)


def test_rounding_keeps_the_prior_and_takes_few_bits():
    cuts, z = [(4000, 6, 1)], np.random.default_rng(1).normal(size=24000)
    spacings = np.outer(np.repeat([1, 2], 2000), [2**-10, 1 / 8, 1 / 2, 1, 2, 8])
    levels = levels_for(1 / spacings.ravel(), 1.0, cuts)
    back = decoded(code := encoded(z, levels, cuts), cuts)
    correlations = np.where(spacings > 2, 0, (1 + spacings**2 / 12) ** -0.5)
    squares, products = (each.reshape(2, 2000, 6).mean(axis=1) for each in (back**2, back * z))
    np.testing.assert_allclose(squares, 1, atol=0.12)
    np.testing.assert_allclose(products, correlations[[0, -1]], atol=0.12)
    entropy = np.log2(np.sqrt(2 * np.pi * np.e) / spacings[spacings <= 2]).sum() / 8
    assert entropy < len(code) < 1.3 * entropy
    z[0] = 1e7  # far outside the prior
    assert decoded(encoded(z, levels, cuts), cuts)[0] == pytest.approx(1e7, rel=1e-3)


@pytest.mark.parametrize(("by_step", "by_time"), [(0, 0), (0.1, 0), (0, 0.1)])
def test_a_planted_bias_is_measured(by_step, by_time):
    rng = np.random.default_rng(2)
    steps = np.repeat([1, 0.5, 1], [60, 40, 60])
    truth, direction = rng.choice([-1, 1], (2, 128))
    shifts = by_step * steps**2 + by_time * np.linspace(-2, 0, len(steps))
    means = truth + shifts[:, None] * direction + 0.3 * rng.normal(size=(4, len(steps), 128))
    verdict = judge({"means": means, "variances": 0 * means, "steps": steps[None]}, 1, False)
    assert verdict.step["mean"].size == pytest.approx(by_step * np.mean(steps**2), abs=0.02)
    assert verdict.step["mean"].exceeds(0.01) == bool(by_step)
    assert verdict.drift["mean"].size == pytest.approx(by_time, abs=0.02)
    assert verdict.noise["error"]["mean"] == pytest.approx(2 * 0.3 / 640**0.5, rel=0.15)
