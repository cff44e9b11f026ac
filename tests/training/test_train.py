"""fc.train against the same steps taken by hand, with gradients by finite differences."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.special
from architectures import biased, glu, unit
from sklearn.linear_model import LogisticRegression

import fcgp_sym as fc
from fcgp_sym._training.descent import shuffled

NETS = {
    "biased": lambda: biased(3, 2),
    "gated": lambda: glu(3, 2),
    "windows": lambda: fc.CNN(3, 2, 2, activation="relu", stride=1, var_b=1),
    "three outputs": lambda: fc.MLP(3, (2,), activation="tanh", outputs=3),
}


def problem(net, loss="mse", n=6):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, *net.input_shape))
    classes = max((*net.output_shape, 2))
    y = rng.normal(size=(n, *net.output_shape)) if loss == "mse" else np.arange(n) % classes
    return X, y, {w.name: rng.normal(size=tuple(map(int, w.shape))) for w in net.weights}


def mean_loss(f, y, loss):
    if loss == "mse":
        return np.mean((f - y) ** 2) / 2
    f = f if f.ndim == 2 else np.column_stack([0 * f, f])
    return -scipy.special.log_softmax(f, axis=1)[np.arange(len(y)), y].mean()


def gradient(value, weights, name):
    found = np.zeros_like(weights[name])
    for at in np.ndindex(found.shape):
        h = np.zeros_like(found)
        h[at] = 1e-6
        ends = [value(weights | {name: weights[name] + sign * h}) for sign in (1, -1)]
        found[at] = (ends[0] - ends[1]) / 2e-6
    return found


@pytest.mark.parametrize("loss", ["mse", "cross-entropy"])
@pytest.mark.parametrize("name", NETS)
def test_each_step_is_that_of_the_rule(name, loss):
    net = NETS[name]()
    X, y, start = problem(net, loss)
    rate = dict(zip(list(start)[-2:], [0.05, 0.02], strict=True))
    options = {"momentum": 0.7, "weight_decay": 0.1, "loss": loss}
    run = fc.train(net, X, y, rate=rate, steps=4, start=start, **options)

    def value(weights):
        return mean_loss(net(X, weights), y, loss)

    weights, v, losses = dict(start), dict.fromkeys(rate, 0), []
    for _ in range(4):
        losses.append(value(weights))
        v = {k: 0.7 * v[k] + gradient(value, weights, k) + 0.1 * weights[k] for k in rate}
        weights |= {k: weights[k] - rate[k] * v[k] for k in rate}
    assert run.losses == pytest.approx(losses)
    for k in start:
        assert run.weights[k] == pytest.approx(weights[k], abs=1e-7)
        assert not np.shares_memory(run.weights[k], start[k])


@pytest.mark.parametrize("batch", [1, 4])
@pytest.mark.parametrize("name", NETS)
def test_a_batch_is_a_full_step_on_its_points(name, batch):
    net = NETS[name]()
    X, y, weights = problem(net)
    rate = dict.fromkeys(list(weights)[1:], 0.05)
    run = fc.train(net, X, y, rate=rate, steps=3, batch=batch, start=weights, seed=5)
    for _, (x, (some,)) in zip(range(3), shuffled(X, y, batch, np.random.default_rng(5))):  # noqa: B905
        weights = fc.train(net, x, some, rate=rate, steps=1, start=weights).weights
    for k in weights:
        assert run.weights[k] == pytest.approx(weights[k])


def test_an_epoch_has_each_point_once():
    X = np.arange(7.0)[:, None]
    batches = shuffled(X, X, 3, np.random.default_rng(0))
    epochs = np.concatenate([next(batches)[0] for _ in range(14_000)]).reshape(-1, 7)
    assert np.all(np.sort(epochs) == X.T)
    assert len(np.unique(epochs, axis=0)) > 1000


def test_one_output_is_logistic_regression():
    rng = np.random.default_rng(1)
    X = pd.DataFrame(rng.normal(size=(40, 3)), columns=list("abc"))
    y = np.where(X["a"] + rng.normal(size=40) > 0, "yes", "no")
    options = {"loss": "cross-entropy", "weight_decay": 1 / 40, "momentum": 0.5}
    run = fc.train(unit(3, lambda z: z), X, y, rate=1, steps=300, **options)
    peer = LogisticRegression(fit_intercept=False, tol=1e-10).fit(X, y)
    run = pickle.loads(pickle.dumps(run))
    assert run.predict_proba(X[list("cab")]) == pytest.approx(peer.predict_proba(X), abs=1e-6)
    assert list(run.predict(X)) == list(peer.predict(X))


def test_the_start_is_drawn_from_the_prior():
    net = fc.FCN(100, 50, activation="tanh", var_w=4)
    runs = [fc.train(net, np.ones((1, 100)), [1], rate=1, steps=0, seed=s) for s in (0, 0, 1)]
    first, again, other = (run.weights["w"] for run in runs)
    assert first.var() == pytest.approx(0.04, rel=0.1)
    assert np.all(first == again)
    assert np.all(first != other)


@pytest.mark.parametrize("steps", [30, 5000])
@pytest.mark.parametrize("batch", [None, 1])
def test_divergence_names_the_rate(steps, batch):
    net = unit(3, lambda z: z)
    X, y, _ = problem(net)
    with pytest.raises(fc.ConvergenceError, match=r"diverged at step \d+ with rate=7\.5"):
        fc.train(net, X, y, rate=7.5, steps=steps, batch=batch)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rate": 0}, "rate must be positive"),
        ({"rate": {"v": 1}}, "unknown key 'v'"),
        ({"rate": {}}, "trains nothing"),
        ({"steps": 1.5}, "steps must"),
        ({"steps": 10**15}, "lower steps"),
        ({"batch": 0}, "batch must"),
        ({"momentum": 1}, "below 1"),
        ({"weight_decay": -1}, "weight_decay must"),
        ({"start": {"w": [1, 2]}}, r"start\['w'\] must have shape"),
        ({"loss": "hinge"}, "loss must"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        fc.train(unit(3), np.eye(3), [1, 0, 1], **{"rate": 0.1, "steps": 2} | options)


def test_a_tensor_of_variance_zero_counts_at_given_weights():
    net, X, y = fc.MLP(1, (1,), activation="linear", var_b=0), [[1]], [3]
    start = {"w1": [[1]], "a": [1], "b1": [5], "b_out": 0}
    assert net(X, start) == 6
    assert fc.train(net, X, y, rate={"b_out": 0.5}, steps=1, start=start).weights["b_out"] == -1.5
    options = {"rate": {"b_out": 0.5}, "steps": [0, 1], "method": "simulation"}
    assert np.allclose(fc.training_curve(net, (X, y), start=start, **options).train, [9, 2.25])
    with pytest.raises(ValueError, match="'b_out' has the variance zero"):
        fc.training_curve(net, (X, y), **options)
