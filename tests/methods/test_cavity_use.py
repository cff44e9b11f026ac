"""The cavity method's result, its awkward inputs, and the forces on its particles."""

import pickle
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context

import numpy as np
import pytest
import scipy.linalg
import sympy as sp
from cavity_cases import NETWORKS, data, error, skip, typed

import fcgp_sym as fc
from fcgp_sym._codegen.scalar import matrix_function
from fcgp_sym._fitting.state import restore, state
from fcgp_sym._methods.cavity.channel import compiled
from fcgp_sym._methods.cavity.dynamics import Particles
from fcgp_sym._methods.cavity.plan import Plan
from fcgp_sym._methods.cavity.sites import Sites
from fcgp_sym._posterior.task import Task

NET = fc.FCN(4, 16, activation="tanh")
X, Y, X_TEST = data(NET, n=8)


def cavity(net=NET, X=X, y=Y, noise=0.2, **options):
    return fc.solve(net, X, y, noise=noise, method="cavity", **options)


@cache
def fitted():
    return cavity()


@pytest.mark.parametrize("leads", [0.0, 1.0, None])
@pytest.mark.parametrize("name", [name for name in NETWORKS if name != "wide"])
def test_the_force_is_the_gradient_of_the_log_weight(name, leads):
    net, rng = NETWORKS[name](), np.random.default_rng(0)
    channel, points = compiled(net), data(net, n=3)[0]
    rows, features = 3 * channel.outputs, channel.bind(points, 4)
    root, b = rng.normal(size=(rows, rows)), rng.normal(size=(rows, 1))
    label = {"e": leads, "theta": 0.3, "nu": -1.0, "C": 8, "k": 2}
    label = None if leads is None else label

    def at(x):
        h, pullback = features(x)
        sites = Sites(channel, h, 2, root @ root.T, tilted=leads is None).feel(b)
        return sites.log_weight(label).sum(), pullback(sites.force(label))

    x, along = rng.normal(size=(2, 4, channel.size))
    slope = (at(x + 1e-6 * along)[0] - at(x - 1e-6 * along)[0]) / 2e-6
    assert np.vdot(at(x)[1], along) == pytest.approx(slope, rel=1e-5)


def test_the_parts_of_a_result_agree():
    post = fitted()
    mean, covariance = post.predict(X, return_cov=True)
    assert Y - mean == pytest.approx(post.discrepancy)
    assert covariance == pytest.approx(post.covariance)
    assert np.linalg.eigvalsh(covariance).min() > 0
    assert post.predict(X_TEST[3:5]) == pytest.approx(post.predict(X_TEST)[3:5])
    assert {name: a.shape for name, a in post.channels(5).items()} == {"a": (5,), "w": (5, 4)}


def test_without_a_bulk_the_sampler_serves_and_says_so():
    net = fc.FCN(4, 8, activation="tanh")
    post = cavity(net)
    assert isinstance(post, fc.Draws)
    assert "no bulk" in post.info["why"]
    assert {name: a.shape for name, a in post.channels(5).items()} == {"a": (5,), "w": (5, 4)}
    assert not fc.derive.cavity_equations(net).expr.has(sp.Symbol("C", positive=True))


def test_seeds_differ_by_the_monte_carlo_error():
    first, second = fitted(), cavity(seed=1)
    gap = error(first.predict(X_TEST), second.predict(X_TEST))
    expected = np.hypot(*(post.info["monte_carlo"]["mean"] for post in (first, second)))
    assert expected / 4 < gap < 3 * expected


def test_an_executor_changes_nothing():
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        post = cavity(executor=executor)
    assert np.array_equal(post.predict(X_TEST), fitted().predict(X_TEST))


def test_a_result_with_many_inputs_is_small_and_comes_back(tmp_path):
    """With more inputs than points, the particles keep only their part in the data's span."""
    net = fc.FCN(40, 50_000, activation="relu")
    X, y, X_test = data(net, n=12)
    post = cavity(net, X, y)
    gp = fc.solve(net, X, y, noise=0.2, method="gp").predict(X_test, return_std=True)
    predicted = post.predict(X_test, return_std=True)
    assert error(predicted[0], gp[0]) < 0.002  # the prior's kernel cancels the particles' noise
    assert error(predicted[1], gp[1]) < 0.02
    fc.save(post, tmp_path / "fit.fcgp")
    assert (tmp_path / "fit.fcgp").stat().st_size < 10e6
    assert state(post)["found"]["basis"].shape == (12, 40)
    for again in fc.load(tmp_path / "fit.fcgp"), pickle.loads(pickle.dumps(post)):
        assert np.array_equal(again.predict(X_test, return_std=True), predicted)
        assert np.array_equal(again.kernel(X[:3]), post.kernel(X[:3]))
    saved = state(post)
    with pytest.raises(ValueError, match="'bulk_D' must have the shape"):
        restore(saved | {"found": saved["found"] | {"bulk_D": np.eye(2)}})


def test_a_very_wide_network_with_other_terms_and_outputs_is_its_gp():
    for net in (
        typed(lambda a, z, v: a * sp.Max(z, 0), C=10**6, beside=skip),
        fc.MLP(4, (10**6,), activation="erf", var_b=0.5, outputs=2),
    ):
        X, y, X_test = data(net, n=6)
        gp = fc.solve(net, X, y, noise=0.2, method="gp").predict(X_test)
        assert error(cavity(net, X, y).predict(X_test), gp) < 0.001


def test_the_metric_of_many_weights_eases_the_stiff_directions():
    """A well that is 10,000 times stiffer along one hidden direction, and 100 along one axis."""
    rng = np.random.default_rng(0)
    along = np.linalg.qr(rng.normal(size=(300, 1)))[0]
    curvature = 1e4 * along @ along.T + np.diag(np.arange(300) == 7) * 99
    particles, seen = Particles(np.zeros((64, 300)), rng), []
    particles.step = 0.005
    for _ in range(300):
        particles.move(-particles.x @ curvature)
        seen.append(particles.x)
    x = np.vstack(seen[150:])
    assert particles.step > 0.3
    found = [np.mean((x @ along) ** 2), np.mean(x[:, 7] ** 2), np.mean(x**2)]
    exact = np.linalg.inv(curvature + np.eye(300))
    expected = [(along.T @ exact @ along).item(), exact[7, 7], exact.trace() / 300]
    assert found == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize(
    ("scale", "noise", "dtype"),
    [(1, 0.1, "float32"), (1, 1e-6, "float64"), (1e-30, 0.1, "float64")],
)
def test_single_precision_only_where_the_noise_hides_it(scale, noise, dtype):
    X = np.random.default_rng(0).normal(size=(300, 4))
    net = fc.FCN(4, 1000, activation="relu", var_a=scale**2)
    assert Plan(Task.checked(net, X, scale * X[:, 0], noise=noise * scale**2)).dtype == dtype


def test_tiny_noise_and_repeated_points():
    post = cavity(X=X[[0, 1, 2, 3, 0]], y=Y[[0, 1, 2, 3, 0]], noise=1e-12)
    mean, std = post.predict(X[:4], return_std=True)
    assert mean == pytest.approx(Y[:4], abs=1e-4)
    assert std.max() < 1e-3  # rounding, at a condition number of 1e11
    assert post.predict(X_TEST, return_std=True)[1].mean() > 0.1


def test_one_point_with_a_target_of_zero():
    mean, std = cavity(X=X[:1], y=[0.0]).predict(X_TEST, return_std=True)
    gp = fc.solve(NET, X[:1], [0.0], noise=0.2, method="gp").predict(X_TEST, return_std=True)
    assert not mean.any()
    assert error(std, gp[1]) < 0.03


def test_a_change_of_units_changes_nothing():
    net = fc.FCN(4, 16, activation="tanh", var_w=1e-6, var_a=1e8)
    post = cavity(net, 1e3 * X, 1e4 * Y, noise=0.2e8)
    assert error(post.predict(1e3 * X_TEST), 1e4 * fitted().predict(X_TEST)) < 0.02


def test_targets_far_outside_the_prior_warn():
    with pytest.warns(fc.ApproximationWarning, match="not settled"):
        cavity(y=300 * Y, noise=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"net": typed(lambda a, z, v: a * sp.sign(z) * v)}, "not continuous"),
        ({"net": fc.FCN(4, 16, activation=sp.Heaviside)}, "not continuous"),
        ({"net": fc.Network(sp.tanh(NET.expr))}, "not a sum over identical channels"),
        ({"net": typed(lambda a, z, v: a * sp.log(z))}, "NaN"),
        ({"executor": "threads"}, "executor must be"),
        ({"populations": 1}, "populations must be"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        cavity(**options)


def test_inputs_that_turn_the_units_into_steps_warn():
    X = 1e6 * np.random.default_rng(0).normal(size=(3, 2))
    with pytest.warns(fc.ApproximationWarning, match="a step"):
        fc.solve(fc.FCN(2, 12, activation="erf"), X, np.ones(3), noise=0.3, method="cavity")


def test_units_that_are_nearly_always_off_warn():
    """The channels' sizes then differ by many orders."""
    X = np.random.default_rng(1).normal(size=(4, 3))
    net = fc.FCN(3, 64, activation=30 * sp.Max(sp.Symbol("z") - 3, 0))
    with pytest.warns(fc.ApproximationWarning, match="not settled"):
        cavity(net, X, [1.2, -0.7, 0.4, 1.0], noise=0.3)


def test_the_answer_meets_the_printed_equations():
    """The stored fields, against those that the stored particles give; both are Monte Carlo."""
    post = fitted()
    printed = {str(e.lhs): matrix_function(e.rhs) for e in fc.derive.cavity_equations(NET).expr}
    fields, (_, means, u, _) = state(post)["found"], post._solution
    Sigma, S, C = post._training["bulk"], post._training["S"], 16 - post.info["leaders"]
    N, y, D = 0.2 * np.eye(len(Y)), Y[:, None], fields["bulk_D"]

    D_L = printed["D_L"](K=C * S, N=N)
    assert error(fields["leaders_D"], D_L) < 0.03
    b_L = printed["b_L"](D_L=D_L, C=C, mu=means["bulk"] - S @ u, y=y)
    assert error(fields["leaders_b"], b_L) < 0.05
    R = np.eye(len(Y)) * C - N @ D
    b = printed["b"](R=R, A=0 * N, N=N, m_0=means["bulk"], l=means["leaders"], y=y)
    assert error(fields["bulk_b"], b) < 0.05
    S_L = np.linalg.inv(np.linalg.inv(post._training["leaders"]) - D_L)
    sigma, V = scipy.linalg.eigh(Sigma, N + S_L)
    d = printed["d"](C=C, sigma=sigma)
    assert error(D, V * d @ V.T) < 0.05
    assert error(V.T @ S @ V, np.diag(printed["s"](sigma=sigma, d=d))) < 0.05
