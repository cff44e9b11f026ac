"""An imported network computes what its model does, and trains as it does."""

import itertools
import pickle
import subprocess
import sys

import numpy as np
import pytest
import sympy as sp
import torch
from torch import nn
from torch_models import ACTIVATIONS, MODELS, Model, around, built, head, parameter, ready, step

import fcgp_sym as fc


def points(shape, n=6):
    generator = torch.Generator().manual_seed(1)
    return 2 * torch.randn(n, *shape, dtype=torch.float64, generator=generator)


def assert_same_outputs(net, model, X):
    found = net(X, model.state_dict())
    np.testing.assert_allclose(found, model(X).detach().reshape(found.shape), 1e-10, 1e-10)


def assert_same_steps(net, model, X, **rule):
    """Three steps, of the tensors that the network has."""
    y = points(net.output_shape, len(X)) / 2
    run = fc.train(net, X, y, rate=0.01, steps=3, start=model.state_dict(), **rule)
    moving = {name: w for name, w in model.named_parameters() if name in run.weights}
    optimizer, losses = torch.optim.SGD(moving.values(), lr=0.01, **rule), []
    for _ in range(3):
        optimizer.zero_grad()
        loss = ((model(X).reshape(y.shape) - y) ** 2).mean() / 2
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    np.testing.assert_allclose(run.losses, losses, 1e-10)
    for name, w in run.weights.items():
        np.testing.assert_allclose(w, moving[name].detach().numpy(), 1e-10, 1e-10, strict=True)


@pytest.mark.parametrize("name", MODELS)
def test_a_model(name):
    model, shape = built(name)
    net = fc.from_torch(model, shape)
    assert_same_outputs(net, model, points(shape))
    assert_same_steps(net, model, points(shape), momentum=0.9, weight_decay=0.1)


@pytest.mark.parametrize("activation", ACTIVATIONS, ids=str)
def test_an_activation(activation):
    torch.manual_seed(0)
    model = ready(around(activation), (3,))
    net = fc.from_torch(model, 3)
    assert_same_outputs(net, model, 2 * points((3,), 50))
    assert_same_steps(net, model, points((3,)))


@pytest.mark.parametrize(
    "activation", [nn.ReLU(), nn.LeakyReLU(0.3), nn.ELU(2), nn.ReLU6()], ids=str
)
def test_a_bias_of_variance_zero_trains_from_a_kink(activation):
    model = ready(around(activation), (3,))
    nn.init.zeros_(model[0].bias)
    X = points((3,)) * (torch.arange(6) % 2)[:, None]
    net = fc.from_torch(model, 3, var_b=0)
    assert_same_outputs(net, model, X)
    assert_same_steps(net, model, X)


def test_a_case_that_is_not_taken_may_overflow():
    model = ready(around(step(lambda h: torch.where(h > 0, h, h.exp() - 1))), (3,))
    assert_same_outputs(fc.from_torch(model, 3), model, 1e4 * points((3,)))


def test_cross_entropy_steps():
    model, X, y = ready(nn.Sequential(nn.Linear(3, 3)), (3,)), points((3,)), torch.arange(6) % 3
    options = {"rate": 0.5, "steps": 1, "loss": "cross-entropy", "start": model.state_dict()}
    run = fc.train(fc.from_torch(model, 3), X, y, **options)
    nn.functional.cross_entropy(model(X), y).backward()
    torch.optim.SGD(model.parameters(), lr=0.5).step()
    np.testing.assert_allclose(run.predict_proba(X), model(X).softmax(1).detach(), 1e-12)


@pytest.mark.parametrize("seed", range(12))
def test_random_windows(seed):
    rng = np.random.default_rng(seed)
    size, stride, dilation = rng.integers(1, 4, 3).tolist()
    pool, hop, *flags = rng.integers([2, 1, 0, 0], [5, 4, 2, 2]).tolist()
    conv = nn.Conv1d(2, 2, size, stride, int(rng.integers(3)), dilation)
    layers = conv, nn.Tanh(), nn.AvgPool1d(pool, hop, int(rng.integers(2)), *map(bool, flags))
    shape = 2, int(rng.integers(16, 22))
    model = ready(head(*layers), shape)
    assert_same_outputs(fc.from_torch(model, shape), model, points(shape))


@pytest.mark.filterwarnings("ignore:Using padding='same' with even kernel lengths")
def test_an_odd_zero_goes_at_the_far_end():
    model = ready(nn.Conv1d(1, 1, 4, padding="same"), (1, 5))
    assert_same_outputs(fc.from_torch(model, (1, 5)), model, points((1, 5)))


def test_any_reshape_and_transpose():
    shapes = [(12,), (3, 4), (4, 3), (2, 3, 2), (6, 1, 2)]
    for first, second in itertools.permutations(shapes, 2):
        turn = step(lambda h, a=first, b=second: h.view(-1, *a).movedim(1, -1).reshape(-1, *b))
        model = ready(head(nn.Linear(2, 6), turn), (2, 2))
        assert_same_outputs(fc.from_torch(model, (2, 2)), model, points((2, 2)))


def test_single_precision_and_no_gradients_give_the_same_network():
    model, shape = built("transformer")
    model = model.float()
    before = {name: w.clone() for name, w in model.state_dict().items()}
    random = torch.get_rng_state()
    with torch.no_grad():
        net = fc.from_torch(model.requires_grad_(False), shape)
    assert torch.equal(random, torch.get_rng_state())
    torch.testing.assert_close(dict(model.state_dict()), before, rtol=0, atol=0)
    assert net == fc.from_torch(model.double().requires_grad_(), shape)
    assert_same_outputs(net, model, points(shape))


def test_priors():
    def f(m, x):
        h = m.conv(x).flatten(1) * m.gain + m.shift
        return m.norm(h @ (m.left @ m.right)) @ m.frozen @ m.a

    model = Model(
        f,
        conv=nn.Conv2d(4, 2, (3, 1), groups=2),
        norm=nn.LayerNorm(5),
        **{"gain": parameter(4), "shift": parameter(4), "a": parameter(3)},
        **{"left": parameter(4, 2), "right": parameter(2, 5)},
        frozen=parameter(5, 3).requires_grad_(False),
    )
    v = sp.Symbol("v", positive=True)
    net = fc.from_torch(model, (4, 3, 2), var_w=v, var_b=0.1)
    fan_ins = {"conv.weight": 6, "gain": 1, "left": 4, "right": 2, "a": 3}
    wanted = {name: v / fan_in for name, fan_in in fan_ins.items()}
    wanted |= dict.fromkeys(["conv.bias", "shift"], sp.Rational(1, 10))
    assert {w.name: w.variance for w in net.weights} == wanted
    assert_same_outputs(net.subs(v=2), model.double(), points((4, 3, 2)))


def test_a_layer_keeps_its_prior_on_a_learned_query():
    def f(m, x):
        return m.mha(m.query.expand(len(x), -1, -1), x, x)[0]

    model = Model(f, query=parameter(1, 1, 6), mha=nn.MultiheadAttention(6, 2, batch_first=True))
    net = fc.from_torch(model, (3, 6), var_w=6, var_b=5)
    variances = {w.name: w.variance for w in net.weights if w.name != "query"}
    assert variances == {
        f"mha.{layer}{kind}": variance
        for layer in ("in_proj_", "out_proj.")
        for kind, variance in [("weight", 1), ("bias", 5)]
    }
    assert_same_outputs(net, model.double(), points((3, 6)))


def test_it_saves_and_loads_without_torch(tmp_path):
    model, shape = built("resnet")
    net, X = fc.from_torch(model, shape), points(shape)
    flat, _ = built("conv1d")
    run = fc.train(fc.from_torch(flat, (2, 8)), points((2, 8)), np.ones(6), rate=0.1, steps=1)
    fc.save(net, tmp_path / "net.fcgp")
    fc.save(run, tmp_path / "run.fcgp")
    np.savez(tmp_path / "data", X=X, f=model(X).detach()[:, 0], **model.state_dict())
    script = """
import sys
sys.modules["torch"] = None
import numpy as np, fcgp_sym as fc
state = dict(np.load("data.npz"))
X, f = state.pop("X"), state.pop("f")
assert np.allclose(fc.load("net.fcgp")(X, state), f, 1e-10, 1e-10)
run = fc.load("run.fcgp")
print(run.weights["5.weight"].shape, run.predict(np.ones((1, 2, 8))).shape)
try:
    fc.from_torch(None, 1)
except ImportError as error:
    print(error)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout.startswith('(1, 8) (1,)\nThis needs torch: run pip install ".[torch]"'), (
        done.stderr
    )
    assert fc.load(tmp_path / "net.fcgp") == net
    assert_same_outputs(pickle.loads(pickle.dumps(net)), model, X)
