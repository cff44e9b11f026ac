"""Random formulas, on data of any scale: a right answer, a warning, or a ValueError with a cause.

Wherever the formula is finite, the prior, the plain call and the sampler must answer.

The truth is importance sampling on the formula with its sums written out.
"""

import contextlib
import re
import warnings

import numpy as np
import pytest
from formulas import random_network
from oracles import forward, weight_symbols

import fcgp_sym as fc

DRAWS = 40_000
THEORIES = ["gp", "saddle", "one-loop", "self-consistent", "renormalised", "cavity"]


@contextlib.contextmanager
def answer_or_refusal(must_answer):
    """Yields the warnings. An error must be the package's own, and speak of an argument."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", fc.ApproximationWarning)
        try:
            yield caught
        except (ValueError, fc.ConvergenceError) as error:
            if must_answer:
                raise
            refusal = error
        else:
            return
    assert not isinstance(refusal, np.linalg.LinAlgError)
    assert re.search(r"\b(net|X|X_test|noise|method|order|inputs|fc\.sample)\b", str(refusal))


def problem(seed):
    """The network, four points, and prior draws of f on them; None if those overflow."""
    net, rng = random_network(seed, depth=1 + (seed % 4 == 3)), np.random.default_rng(seed)
    X = rng.normal(size=(4, 2)) * 10.0 ** (2 * (seed % 7) - 6)
    scales = np.sqrt([float(entry.base.variance) for entry in weight_symbols(net)])
    with np.errstate(all="ignore"):
        f = forward(net, rng.normal(size=(DRAWS, len(scales))) * scales, X)
    return net, X, f if np.isfinite(f).all() else None


def assert_near(found, samples, slack=0.0):
    """Within five standard errors of the samples' mean."""
    error = samples.std(axis=0) / np.sqrt(len(samples))
    size = np.sqrt(np.mean(samples**2, axis=0))
    assert np.all(abs(found - samples.mean(axis=0)) <= 5 * error + (slack + 1e-9) * size)


@pytest.mark.parametrize("seed", range(14))
def test_the_prior(seed):
    net, X, f = problem(seed)
    products = None if f is None else (f - f.mean(0))[:, :2].prod(axis=1)
    with answer_or_refusal(f is not None):
        draws = fc.sample_prior(net, X, draws=DRAWS)
        assert np.isfinite(draws).all()
        if f is not None:
            assert_near(0, draws - f)
            assert_near(0, (draws - f.mean(0))[:, :2].prod(axis=1) - products)
    with answer_or_refusal(net.layers.degree <= 4):
        assert_near(fc.derive.cumulant(net, 2)(X[0], X[1]), products)
    for kind in ("nngp", "ntk"):
        with answer_or_refusal(f is not None and kind == "nngp" and abs(X).max() < 10):
            K = fc.kernel(net, X, kind=kind)
            assert np.isfinite(K).all()
            assert np.linalg.eigvalsh(K)[0] >= -1e-8 * K.max()
            # Past one hidden layer the kernel is that of infinite width, and these have two units.
            if kind == "nngp" and f is not None and len(net.layers) == 2:
                assert_near(K[0, 1], products, slack=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(14))
def test_the_posterior(seed):
    net, X, f = problem(seed)
    y, noise, mean = np.ones(2), 1.0, None
    if f is not None:
        spread = np.median(abs(f - np.median(f, axis=0)))
        y, noise = np.median(f[:, :2], axis=0) + spread * np.array([2, 1]), 2 * spread**2
        p = np.exp(-np.sum((f[:, :2] - y) ** 2, axis=1) / (2 * noise))
        mean = p @ f / p.sum()
        doubt = np.linalg.norm(np.sqrt(p**2 @ (f - mean) ** 2)) / p.sum()

    for method in ["auto", "sample", *THEORIES]:
        with answer_or_refusal(f is not None and method in ("auto", "sample")) as caught:
            if method == "sample":
                post = fc.sample(net, X[:2], y, noise=noise, seconds=4)
            elif method == "auto":
                post = fc.solve(net, X[:2], y, noise=noise, seconds=4)
            else:
                post = fc.solve(net, X[:2], y, noise=noise, method=method)
            found, std = post.predict(X, return_std=True)
            assert np.isfinite([found, std]).all()
            assert np.all(std >= 0)
            # The other theories state their error only when asked, and tests of their own ask.
            share = {"auto": 0.03, "sample": 0.15, "saddle": 0.15, "one-loop": 0.15}.get(method)
            if mean is not None and share and not caught:
                assert np.linalg.norm(found - mean) <= share * np.linalg.norm(mean) + 4 * doubt, (
                    method
                )
