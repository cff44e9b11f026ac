"""The benchmark of the plain call: its networks, its sampler and its scores."""

import numpy as np
import pytest
from _families import FAMILIES, REST, Draw, Limit, Model, mlp
from _problems import Problem, problem
from _reference import Target, annealed, limit_kernel, log_evidence, mixture, reference, warmed_up
from plain_call import Outcome
from scipy import stats
from scipy.special import expit

import fcgp_sym as fc

POINTS = np.random.default_rng(0).normal(size=(12, 4))
Y = np.array([1.5, -0.7, 0.4, 2.0, -1.1, 0.3])


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """Count the sampler's work in place of its CPU time, so that a seed fixes each result."""
    seconds = [0.0]

    def counted(work):
        def run(target, q):
            seconds[0] += 1e-4 + 1e-6 * len(q)
            return work(target, q)

        return run

    monkeypatch.setattr(Target, "energy", counted(Target.energy))
    monkeypatch.setattr(Target, "force", counted(Target.force))
    monkeypatch.setattr("_reference.process_time", lambda: seconds[0])


def on_points(model, y=Y, noise=0.1, classify=False, points=POINTS):
    return Problem(model, points[: len(y)], y, points[len(y) :], noise, classify)


def assert_close(found, exact):
    """Within five standard errors, which are small."""
    assert found.mixed
    for name, value in exact.items():
        assert found.relative_error(name) < 0.05
        gap = np.linalg.norm(found.values[name].ravel() - value.ravel())
        assert gap < 5 * np.linalg.norm(found.errors[name])


def check_against_the_formula(model, rng):
    stated = {w.name: (tuple(w.shape), pytest.approx(float(w.variance))) for w in model.net.weights}
    assert {k: (shape, float(v)) for k, (shape, v) in model.priors.items()} == stated
    X = rng.normal(size=(5, *model.net.input_shape))
    weights = {name: rng.normal(size=(2, *shape)) for name, (shape, _) in model.priors.items()}
    found = model.forward(weights, X.reshape(5, -1))
    products = (found[k] @ weights[k].reshape(2, model.outputs, -1).mT for k in model.readout)
    f = sum(products, found.get(REST, 0))
    assert np.allclose(f[1], model.net(X, {k: w[1] for k, w in weights.items()}).reshape(5, -1))


@pytest.mark.parametrize("classify", [False, True])
@pytest.mark.parametrize("family", [name for name in FAMILIES if "million" not in name])
def test_a_forward_pass_is_its_formula_and_the_force_is_the_slope(family, classify):
    rng = np.random.default_rng([len(family), classify])
    model = FAMILIES[family](Draw(rng, classify))
    check_against_the_formula(model, rng)
    y = np.arange(6) % 2 if classify else rng.normal(size=(6, model.outputs))
    points = rng.normal(size=(8, *model.net.input_shape))
    target = Target(on_points(model, y, 0.5, classify, points))
    q, direction = rng.normal(size=(2, 3, target.size))
    slope = (target.energy(q + 1e-7 * direction) - target.energy(q - 1e-7 * direction)) / 2e-7
    assert np.allclose(np.sum(target.force(q) * direction, axis=1), -slope, rtol=1e-4, atol=1e-4)


def test_the_sampler_finds_the_mixture_that_one_linear_unit_makes():
    """With one unit and two inputs, the weights can be integrated on a grid."""
    p = on_points(mlp(2, (1,), "linear"), points=POINTS[:, :2])
    grid = np.stack(np.meshgrid(*2 * [np.linspace(-5, 5, 150)]), axis=-1).reshape(-1, 2)
    h = grid @ POINTS[:, :2].T / 2**0.5
    exact, evidence = mixture(h[:, :, None] * h[:, None], stats.norm.pdf(grid).prod(1), Y, p.noise)
    assert_close(reference(p, effort=0.1), exact)
    value, error = log_evidence(p, seconds=0.2)
    assert abs(value - evidence) < 5 * error < 0.3


def test_annealing_weighs_two_separate_modes():
    """The data fix the square of w + 0.4, and the prior prefers one of the two roots."""

    def forward(w, x):
        shifted = w["w"].reshape(-1, 1, 1) + 0.4
        return {REST: shifted * shifted * x[:, :1] + shifted * x[:, 1:]}

    points = np.array([[1.0, 0], [2, 0], [0, 1], [1, 1]])
    p = on_points(Model(None, {"w": ((), 1)}, forward, ()), np.array([2.0, 4]), 0.01, points=points)
    w = np.linspace(-6, 6, 20001)
    f = forward({"w": w}, points)[REST][..., 0]
    mass = stats.norm.pdf(w) * stats.norm.pdf(p.y, f[:, :2], 0.1).prod(axis=1) * (w[1] - w[0])
    mean, square = mass @ f[:, 2:] / mass.sum(), mass @ f[:, 2:] ** 2 / mass.sum()
    found = reference(p, effort=0.1)
    assert "annealed" in found.how
    assert_close(found, {"mean": mean, "std": np.sqrt(square - mean**2)})
    rng, target = np.random.default_rng(0), Target(p)
    chains = annealed(target, warmed_up(target, rng)[1], 0.3, rng)
    assert np.exp(chains.log_evidence).mean() == pytest.approx(mass.sum(), rel=0.15)


def test_a_wide_classifier_against_weighted_draws_of_its_prior():
    model, labels = Limit(None, "erf"), (Y > 0).astype(int)
    f = np.random.default_rng(0).multivariate_normal(
        np.zeros(12), limit_kernel(model, POINTS), 400000
    )
    mass = expit((2 * labels - 1) * f[:, :6]).prod(axis=1) ** 2
    mean, square, second = (mass @ g / mass.sum() for g in (f, f**2, expit(f)))
    exact = {
        "mean": mean,
        "std": np.sqrt(square - mean**2),
        "probability": np.c_[1 - second, second],
    }
    found = reference(on_points(model, labels, 0.5, classify=True), effort=0.05)
    assert_close(found, {name: value[6:] for name, value in exact.items()})


@pytest.mark.parametrize("activation", ["erf", "relu"])
def test_the_limit_has_the_closed_form_kernel(activation):
    exact = fc.kernel(fc.MLP(4, (8, 8), activation=activation), POINTS)
    assert np.allclose(limit_kernel(Limit(None, activation, 2), POINTS), exact, atol=1e-4)


def test_the_limit_with_a_shared_weight():
    model = Limit(None, "linear", shared=lambda b: (1 + b, b))
    assert np.allclose(limit_kernel(model, POINTS, 2), 9 * POINTS @ POINTS.T / 4 + 4)


def test_a_problem_depends_only_on_its_seed_and_index():
    assert np.array_equal(problem(0, 4).y, problem(0, 4).y)
    assert not np.array_equal(problem(0, 4).X_test, problem(0, 7).X_test)


@pytest.mark.parametrize(
    ("mean", "estimate", "warned", "missed", "understated"),
    [
        (1.004, 0, False, False, False),
        (1.015, 0.001, False, False, True),
        (1.03, 0.02, False, True, False),
        (1.03, 0.002, True, False, True),
    ],
)
def test_the_verdicts(mean, estimate, warned, missed, understated):
    truth = {"values": {"mean": [1.0]}, "errors": {"mean": [0.003]}}
    outcome = Outcome(
        0, truth, {"values": {"mean": [mean]}, "error": {"mean": estimate}, "warned": warned}
    )
    assert (outcome.missed, outcome.understated) == (missed, understated)
