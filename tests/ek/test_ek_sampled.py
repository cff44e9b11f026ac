"""The test errors of the large-data equations, against the network on drawn data sets."""

import warnings

import architectures as nets
import linear_teacher
import numpy as np
import pytest
import single_index
import sympy as sp
from _harness import report_gap
from single_index import LINKS, z

import fcgp_sym as fc

MEAN_FIELD = {
    "erf": (fc.FCN(12, 48, activation="erf", var_a=1 / 48), sp.sin(z), 200, 3 / 48),
    "relu": (fc.FCN(8, 64, activation="relu", var_a=1 / 64), z + (z**2 - 1) / 2, 250, 6 / 64),
    "cnn": (fc.CNN(2, 8, 32, activation="tanh", var_a=1 / 32), sp.erf(z), 200, 4 / 32),
}


def solved(net, **options):
    """The solution, and whether it came with a warning."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return fc.ek.solve(net, **options), bool(caught)


def estimates(runs):
    return dict(zip(("values", "errors"), np.swapaxes(runs, 0, 1), strict=True))


def errors_on_drawn_data(net, link, n, noise, sets=8):
    """The cavity is slow, so it gives its test error over sampling's on the first data set."""
    rng, rows = np.random.default_rng(0), []
    for seed in range(sets):
        X = rng.normal(size=(n + 3000, *net.input_shape))
        windows = sp.lambdify(z, link, "scipy")(X[..., 0]).reshape(len(X), -1)
        y = windows.sum(axis=1) / np.sqrt(windows.shape[1])
        methods = ["gp"] if seed else ["gp", "cavity"]
        with warnings.catch_warnings(action="ignore"):
            fits = [
                fc.sample(net, X[:n], y[:n], noise=noise, draws=80, warmup=50, chains=1, seed=seed),
                *(fc.solve(net, X[:n], y[:n], noise=noise, method=m) for m in methods),
            ]
            rows.append([np.mean((fit.predict(X[n:]) - y[n:]) ** 2) for fit in fits])
    cavity = rows[0].pop() / rows[0][0]
    errors = np.std(rows, axis=0, ddof=1) / sets**0.5
    return {"mse": np.mean(rows, axis=0), "errors": errors, "cavity": cavity}


@pytest.mark.parametrize("name", MEAN_FIELD)
def test_mean_field_against_sampling_and_the_cavity(name, stored):
    """ReLU's eight data sets are hard ones, even for the GP; the next test takes 64."""
    net, link, n, noise = MEAN_FIELD[name]
    run = stored(lambda: errors_on_drawn_data(net, link, n, noise))
    (sampled, gp), cavity = run["mse"], run["cavity"] * run["mse"][0]
    found = fc.ek.solve(net, n=n, noise=noise, teacher=link)
    report_gap("test error", found.mse, sampled, run["errors"][0])
    report_gap("the GP's", gp, sampled, run["errors"][0])
    assert gp > 1.3 * sampled
    assert found.gp_mse == pytest.approx(gp, rel=0.1)
    on_these = found.mse * (gp / found.gp_mse if name == "relu" else 1)
    assert on_these == pytest.approx(sampled, rel=0.1)
    assert on_these == pytest.approx(cavity, rel=0.1)


def test_relu_over_many_data_sets(stored):
    net, link, n, noise = MEAN_FIELD["relu"]
    row = 1, 8, 64, n, "relu", "mixed", noise, 1 / 64
    run = stored(lambda: estimates([single_index.sampled(*row, sets=64)]))
    found = fc.ek.solve(net, n=n, noise=noise, teacher=link)
    report_gap("test error", found.mse, run["values"][0, 0], run["errors"][0, 0])
    assert run["errors"][0, 0] < 0.02 * run["values"][0, 0]
    assert found.mse == pytest.approx(run["values"][0, 0], rel=0.1)


def test_warnings_bound_the_error_on_a_teacher(stored):
    rows = single_index.problems(36, 0)
    run = stored(lambda: estimates([single_index.sampled(*row) for row in rows]))
    exact = run["values"]
    errors, estimated, warned = [], [], []
    for (N, S, C, n, activation, link, noise, var_a), mse in zip(rows, exact[:, 0], strict=True):
        net = fc.CNN(N, S, C, activation=activation, var_a=var_a)
        found, warns = solved(net, n=n, noise=noise, teacher=LINKS[link])
        errors.append(abs(found.mse / mse - 1))
        estimated.append(found.info["error"]["mse"])
        warned.append(warns)
    errors, warned = np.array(errors), np.array(warned)
    assert errors[~warned].max() < 0.1
    assert np.all(errors - 2 * run["errors"][:, 0] / exact[:, 0] < 3 * np.array(estimated))
    assert (~warned).sum() >= 7


POWER_LAWS = [
    (1, 60, 20, 100, 0.05, 3),
    (1, 60, 100, 400, 1, 2),
    (3, 30, 30, 300, 0.3, 3),
    (8, 12, 4, 60, 0.05, 3),
]


def test_a_power_law_against_sampling(stored):
    def inputs(S):
        k = np.arange(1.0, S + 1)
        return k**-1.5, np.cos(k)

    def run(row):
        spectrum, filter_ = inputs(row[1])
        return linear_teacher.sampled(*row, spectrum=spectrum, filter_=filter_, points=9000)

    exact = stored(lambda: estimates([run(row) for row in POWER_LAWS]))["values"]
    for (N, S, C, n, noise, norm), (*numbers, mse) in zip(POWER_LAWS, exact, strict=True):
        spectrum, alignment = inputs(S)
        found, warned = solved(
            fc.LinearCNN(N, S, C),
            n=n,
            noise=noise,
            teacher_norm=norm,
            spectrum=spectrum,
            alignment=alignment,
        )
        assert warned == (N > C)
        if not warned:
            assert found.gp_mse > 1.3 * mse
            assert found.mse == pytest.approx(mse, rel=0.07)
            assert [found.alpha_train, found.alpha_test, found.Q] == pytest.approx(
                numbers, rel=0.05
            )


@pytest.mark.parametrize(("widths", "power"), [((40, 60), 0), ((30, 30, 50), 1.2)])
def test_a_deep_linear_network_against_its_exact_posterior(widths, power):
    """The prior is a mixture of GPs over the product of the layers' chi-squared variables."""
    d, n, noise, rng = 100, 150, 0.3, np.random.default_rng(0)
    spectrum, teacher = np.arange(1.0, d + 1) ** -power, np.ones(d)
    teacher *= 3 / np.sqrt(spectrum.sum())
    logs = np.arange(-1.5, 3, 0.02)
    prior, offset = np.ones(1), 0
    for width in widths:
        prior, offset = (
            np.convolve(prior, np.exp(width * (logs - np.expm1(logs)) / 2)),
            offset - 1.5,
        )
    c, errors = np.exp(offset + 0.02 * np.arange(len(prior)))[:, None] / d, []
    for _ in range(60):
        X = rng.normal(size=(n, d)) * np.sqrt(spectrum)
        values, vectors = np.linalg.eigh(X.T @ X)
        shrunk = teacher @ vectors * noise / (c * values + noise)
        energy = np.log(c * values + noise).sum(1) + shrunk @ (values * (teacher @ vectors)) / noise
        weights = np.log(prior + 1e-300) - energy / 2
        weights = np.exp(weights - weights.max())
        errors.append(spectrum @ (vectors @ (weights @ shrunk) / weights.sum()) ** 2)
    options = {"spectrum": spectrum} if power else {}
    found = fc.ek.solve(fc.DeepLinearFCN(d, widths), n=n, noise=noise, teacher_norm=3, **options)
    assert found.mse == pytest.approx(np.mean(errors), rel=0.1)
    assert found.gp_mse > 2 * found.mse


z1, z2 = sp.symbols("z1 z2")
NEW = {
    "biased": (
        nets.biased(6, 48, 1 / sp.S(48)),
        fc.Teacher(z1 + z1 * z2 / 2, noise=0.05),
        400,
        8 / 48,
    ),
    "gated": (nets.gated(10, 128, 1 / sp.S(128)), fc.Teacher(z1 * z2, noise=0.1), 600, 40 / 128),
    "glu": (nets.glu(8, 32, 1 / sp.S(32)), fc.Teacher((z1**2 - 1) / 2, noise=0.1), 400, 40 / 32),
    "residual": (
        nets.residual_linear(20, 24, 1 / sp.S(24)),
        fc.Teacher(z1, noise=0.1),
        200,
        10 / 24,
    ),
    "skip": (
        nets.linear_with_skip(20, 40, *[1 / sp.S(40)] * 2),
        fc.Teacher(z1, noise=0.1),
        200,
        10 / 40,
    ),
}


@pytest.mark.parametrize("name", NEW)
def test_other_architectures_under_mean_field_scaling(name, stored):
    net, teacher, n, noise = NEW[name]

    def run():
        with warnings.catch_warnings(action="ignore"):
            curve = fc.learning_curve(
                net, teacher, n=[n], noise=noise, method="simulation", error=0.03, seconds=120
            )
        return {
            "mse": curve.test,
            "error": curve.info["standard_error"]["test"],
            "train": curve.train,
        }

    real, (found, _) = stored(run), solved(net, n=n, noise=noise, teacher=teacher)
    report_gap("test error", found.mse, real["mse"][0], real["error"][0])
    report_gap("the GP's", found.gp_mse, real["mse"][0], real["error"][0])
    assert found.gp_mse > 1.3 * real["mse"]
    assert found.mse == pytest.approx(real["mse"][0], rel=0.1)
    assert found.train_mse == pytest.approx(real["train"][0], rel=0.1)
