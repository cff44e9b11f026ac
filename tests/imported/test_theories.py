"""An imported network gets the theories of the built-in one that it equals."""

import math

import numpy as np
import pytest
import sympy as sp
import torch
from torch import nn
from torch_models import built, skip, step

import fcgp_sym as fc

z = sp.Symbol("z")


def dense(*sizes):
    return nn.Linear(*sizes, bias=False)


def windows(channels, bias=False):
    return nn.Conv1d(1, channels, 6, stride=6, bias=bias)


# The layers, the shape of a point, and the built-in.
PAIRS = {
    "fcn": ([dense(12, 2), step(torch.erf), dense(2, 1)], (12,), fc.FCN(12, 2, activation="erf")),
    "cnn": (
        [windows(2), step(torch.erf), nn.Flatten(), dense(4, 1)],
        (1, 12),
        fc.CNN(2, 6, 2, activation="erf"),
    ),
    "linear cnn": ([windows(4), nn.Flatten(), dense(8, 1)], (1, 12), fc.LinearCNN(2, 6, 4)),
    "pooled": (
        [windows(8, True), nn.ReLU(), nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(8, 1)],
        (1, 12),
        fc.CNN(2, 6, 8, activation="relu", var_b=1, pooling=True),
    ),
    "residual": (
        [nn.Linear(4, 9), skip(nn.Tanh(), nn.Linear(9, 9)), nn.Tanh(), nn.Linear(9, 1)],
        (4,),
        fc.MLP(4, (9, 9), var_b=1, residual=True),
    ),
    "deep cnn": (
        [
            *(nn.Conv2d(1, 6, 3, padding=1), nn.ReLU(), nn.Conv2d(6, 5, 3, padding=1), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(45, 1)),
        ],
        (1, 3, 3),
        fc.DeepCNN((3, 3), (6, 5), padding="same", activation="relu", var_b=1),
    ),
}
# These networks are narrow, so that the corrections which are compared are large.
pytestmark = pytest.mark.filterwarnings("ignore::fcgp_sym.ApproximationWarning")


def pair(name):
    layers, shape, built_in = PAIRS[name]
    X = np.random.default_rng(0).normal(size=(4, math.prod(shape)))
    return (fc.from_torch(nn.Sequential(*layers), shape), built_in), X


@pytest.mark.parametrize("name", PAIRS)
def test_kernels_and_the_fourth_cumulant(name):
    nets, X = pair(name)
    for kind in ("nngp", "ntk"):
        np.testing.assert_allclose(*(fc.kernel(net, X, kind=kind) for net in nets), 1e-10)
    np.testing.assert_allclose(*(fc.derive.fourth_cumulant(net)(*X) for net in nets), 1e-6)
    assert "0.weight" in str(fc.derive.kernel_recursion(nets[0]))
    assert len(nets[0].layers) == len(nets[1].layers)


def test_exact_cumulants_and_self_consistency():
    nets, X = pair("linear cnn")
    np.testing.assert_allclose(*(fc.derive.cumulant(net, 4)(*X) for net in nets), 1e-12)
    u = X[:, 1] / 4
    np.testing.assert_allclose(*(fc.derive.weight_covariance(n).lambdify()(X, u) for n in nets))
    fits = [fc.self_consistent(net, X, X[:, 0], noise=1) for net in nets]
    np.testing.assert_allclose(*(fit.predict(X) for fit in fits), 1e-8)
    np.testing.assert_allclose(*(fit.weight_covariance for fit in fits), 1e-8)


@pytest.mark.parametrize("name", ["fcn", "cnn", "linear cnn"])
def test_large_data(name):
    nets, _ = pair(name)
    np.testing.assert_allclose(*(fc.ek.solve(n, n=10, noise=1, teacher=z).mse for n in nets), 1e-6)


@pytest.mark.parametrize("name", ["fcn", "cnn"])
def test_online_equations(name):
    (net, built_in), _ = pair(name)
    state = nn.Sequential(*PAIRS[name][0]).state_dict()
    w, a = (tensor.numpy() for tensor in state.values())
    start = {"w": w.reshape(2, -1), "a": a.reshape(2, -1).T.squeeze()}
    options = {"rate": 0.05, "steps": [0, 30], "method": "online"}
    found = fc.training_curve(net, z, start=state, **options)
    wanted = fc.training_curve(built_in, z, start=start, **options)
    np.testing.assert_allclose(found.test, wanted.test, 1e-6)
    np.testing.assert_allclose(found.overlaps["Q"], wanted.overlaps["Q"], 1e-6)


def test_draws_of_the_weights_load_into_the_model():
    model, shape = built("conv1d")
    net, X = fc.from_torch(model, shape), torch.randn(3, *shape, dtype=torch.float64)
    post = fc.sample(net, X, [1, 0, -1], noise=0.01, chains=2, draws=50, warmup=100)
    f, weights = [], post.weights(20)
    for draw in range(20):
        model.load_state_dict({name: torch.tensor(w[draw]) for name, w in weights.items()})
        f.append(model(X).detach()[:, 0])
    np.testing.assert_allclose(np.mean(f, axis=0), [1, 0, -1], atol=0.15)


def test_it_prints_a_line_for_each_layer():
    layers = [dense(3, 32), nn.Tanh(), dense(32, 1), step(lambda h: h / math.sqrt(32))]
    net = fc.from_torch(nn.Sequential(*layers), 3)
    assert repr(net).splitlines()[1:-1] == [
        "  z1[c] = Sum(0.weight[c, j]*x[j], (j, 0, 2)); 0.weight ~ N(0, 1/3)",
        "  f = Sum(sqrt(2)*tanh(z1[j])*2.weight[0, j]/8, (j, 0, 31)); 2.weight ~ N(0, 1/32)",
    ]
