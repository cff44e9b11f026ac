"""What makes a small network's run cheap leaves its answer as it is."""

import math
import subprocess
import sys

import numpy as np
import pytest
import sympy as sp
from scipy import special

import fcgp_sym as fc
from fcgp_sym._posterior.softmax import cross_entropy
from fcgp_sym._posterior.task import Task
from fcgp_sym._sampling.diagnostics import standard_error
from fcgp_sym._sampling.hamiltonian import Hamiltonian, Tempered
from fcgp_sym._sampling.likelihood import likelihood

X, X_TEST = np.split(np.random.default_rng(0).normal(size=(9, 2)), [6])


def shared_bias():
    a, w = fc.weights("a", (3, 2), variance=0.5), fc.weights("w", (2, 2), variance=0.5)
    x, (c, k) = fc.inputs("x", (2,)), sp.symbols("c k", integer=True)
    f = sp.Sum(a[k, c] * sp.tanh(w[c, 0] * x[0] + w[c, 1] * x[1]), (c, 0, 1))
    return fc.Network(f + fc.weights("b", ()) * (k + 1) / 3 + sp.tanh(w[0, 0]), output=(k, 0, 2))


NETS = {
    "one output": fc.FCN(2, 8, activation="erf"),
    "own readouts": fc.MLP(2, (4,), activation="relu", var_b=0.3, outputs=3),
    "shared bias": shared_bias(),
}


@pytest.mark.parametrize("net", NETS.values(), ids=NETS)
def test_a_newton_step_keeps_the_mean_logits_and_lessens_their_noise(net):
    labels = np.arange(6) % max(math.prod(net.output_shape), 2)
    draws = fc.sample(net, X, labels, loss="cross-entropy", noise=0.7, draws=150, chains=32)
    f = fc.sample_prior(net, np.vstack([X, X_TEST]), draws=200_000)
    shares = special.softmax(-cross_entropy(f[:, :6], labels)[0] / 0.7)
    expected = np.tensordot(shares, f[:, 6:], 1)
    doubt = np.sqrt(np.tensordot(shares**2, (f[:, 6:] - expected) ** 2, 1))
    error = draws.standard_error(X_TEST)
    assert np.all(abs(draws.decision_function(X_TEST) - expected) < 4 * np.hypot(error, doubt))
    assert np.linalg.norm(error) < 0.8 * np.linalg.norm(standard_error(draws.outputs(X_TEST)))


@pytest.mark.parametrize("net", NETS.values(), ids=NETS)
@pytest.mark.parametrize("noise", [0.3, np.arange(1, 7) / 10], ids=["one noise", "each its own"])
def test_what_is_watched_in_single_precision_is_what_the_draws_predict(net, noise):
    rng = np.random.default_rng(0)
    task = Task.checked(net, X, rng.normal(size=(6, *net.output_shape)), noise=noise)
    target = likelihood(task, net)
    z = rng.normal(size=(5, target.size))
    kept, watched = target.in_single_precision().watched(z, rng, X_TEST)
    exact = target.given(target.kept(z, rng), X_TEST)
    np.testing.assert_allclose(watched, exact, atol=1e-4)
    np.testing.assert_allclose(target.given(kept, X_TEST), exact, atol=1e-4)


@pytest.mark.parametrize("sampler", [Hamiltonian, Tempered])
@pytest.mark.parametrize(("offset", "precision"), [(0, np.float32), (1e6, np.float64)])
def test_single_precision_is_left_where_it_changes_the_density(sampler, offset, precision):
    net = fc.Network(offset + sp.tanh(fc.weights("w", ()) * fc.inputs("x", (2,))[0]))
    target = likelihood(Task.checked(net, X, offset + np.tanh(X[:, 0]), noise=0.1), net)
    chains = sampler(target, np.random.default_rng(0), 8, 4)
    with np.errstate(all="ignore"):
        while not chains.ready:
            chains.warm(math.inf)
        state = chains.draw(1, math.inf)
    assert state["z"].dtype == precision
    np.testing.assert_allclose(state["loss"], target(state["z"].astype(float))[0], atol=1e-4)


def test_the_plain_call_does_not_load_scipys_statistics():
    code = (
        "import sys, fcgp_sym as fc\n"
        "fc.solve(fc.FCN(1, 2, activation='tanh'), [[1], [2]], [1, 2]).predict([[3]])\n"
        "assert 'scipy.stats' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
