"""A run that chooses its length, and the diagnostics by which it does."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import special
from scipy.signal import lfilter

import fcgp_sym as fc
from fcgp_sym._sampling.diagnostics import standard_error
from fcgp_sym._sampling.mixing import ranked

X = np.random.default_rng(0).normal(size=(6, 2))


def test_rhat_is_arvizs_and_a_single_chain_is_split():
    series = np.random.default_rng(0).normal(size=(3, 100, 4)).cumsum(axis=1)
    for values in (series, series.round()):
        expected = array_stats.rhat(values, chain_axis=0, draw_axis=1)
        np.testing.assert_allclose(ranked(values)[0], expected)
    halves = series[0].reshape(2, 50, 4)
    ranks = halves.reshape(100, 4).argsort(axis=0).argsort(axis=0) + 1
    z = special.ndtri((ranks - 3 / 8) / 100.25).reshape(halves.shape)
    split = array_stats.rhat(z, chain_axis=0, draw_axis=1, method="identity")
    assert np.all(ranked(series[:1])[0] >= split - 1e-12)
    assert np.isclose(ranked(series[:1])[0], split).any()


@pytest.mark.parametrize("memory", [-0.3, 0, 0.8])
def test_effective_sizes_are_arvizs_and_those_of_an_autoregression(memory):
    noise = np.random.default_rng(0).normal(size=(4, 2001, 5))
    series, axes = lfilter([1], [1, -memory], noise, axis=1), {"chain_axis": 0, "draw_axis": 1}
    sizes = ranked(series)[1]
    np.testing.assert_allclose(sizes, array_stats.ess(series, **axes), rtol=0.06)
    np.testing.assert_allclose(standard_error(series), array_stats.mcse(series, **axes), rtol=0.03)
    assert sizes.mean() == pytest.approx(8000 * (1 - memory) / (1 + memory), rel=0.1)


def test_separate_modes_get_their_shares():
    """Both roots of w^2 = 4 fit, and no trajectory crosses between them. The prior favours one."""
    w = fc.weights("w", ()) + 0.25
    net = fc.Network(w**2 * fc.inputs("x", (2,))[0] + w * fc.inputs("x", (2,))[1])
    draws = fc.sample(net, [[1, 0]], [4], noise=0.01)
    grid = np.linspace(-3, 3, 6001)
    logs = -((grid - 0.25) ** 2) / 2 - (grid**2 - 4) ** 2 / 0.02
    assert draws.info["mixed"]
    assert draws.info["rungs"] > 1
    expected = special.softmax(logs) @ grid
    assert abs(draws.predict([[0, 1]]) - expected) < 4 * draws.standard_error([[0, 1]]) < 0.6
    evidence = special.logsumexp(logs, b=0.001 / (2 * np.pi * 0.1))
    assert draws.log_evidence == pytest.approx(evidence, abs=0.1)


@pytest.mark.slow
def test_a_narrow_network_at_low_noise_mixes():
    points = np.random.default_rng(0).normal(size=(30, 3))
    y = np.sin(2 * points[:, 0]) * points[:, 1]
    assert fc.sample(fc.FCN(3, 3, activation="tanh"), points, y, noise=0.02).info["mixed"]


@pytest.mark.parametrize("method", ["gibbs", "nuts", "langevin"])
def test_a_run_that_is_out_of_time_warns(method):
    with pytest.warns(fc.ApproximationWarning, match="not mixed.*Raise seconds"):
        draws = fc.sample(fc.LinearCNN(1, 2, 3), X, X[:, 0], method=method, seconds=1e-6)
    assert draws.info["out_of_time"]
    assert np.isfinite(draws.predict(X, return_std=True)).all()


def test_ctrl_c_ends_the_chains_on_a_thread_pool(request):
    """The run would last for hours, and leaving the pool waits for whatever still runs on it."""
    net, main = fc.FCN(2, 3, activation="tanh"), threading.get_ident()
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    timer = threading.Timer(1, signal.pthread_kill, (main, signal.SIGINT))
    timer.start()
    with ThreadPoolExecutor(2) as pool, pytest.raises(KeyboardInterrupt):
        fc.sample(net, X, X[:, 0], draws=100, warmup=10**9, executor=pool)
