import pickle

import architectures as nets
import numpy as np
import pytest
import sympy as sp
from training_cases import CASES, assert_agrees, relu, simulated, soft, start_of, z1, z2

import fcgp_sym as fc

D = 500
UNITS = fc.Network(nets.over_channels(nets.readout(2) * soft(nets.filters("w", D, 2)), 2))
START = {"w": np.eye(2, D) * [[0.2], [0.1]] + np.eye(2, D, 2) / 2, "a": [1, 1]}
ACROSS = {"w": np.eye(D)[1]}


def online(net, teacher, **options):
    return fc.training_curve(net, teacher, method="online", **options)


@pytest.mark.parametrize(
    ("rate_a", "noise", "expected"),
    [
        (0, 0, [0.70412395, 0.04696452, 0.03193548, 0.00645435, 0.00054516]),
        (1 / D, 0.1, [0.70412395, 0.09023385, 0.05517102, 0.03808002, 0.02836226]),
    ],
)
def test_two_erf_units_agree_with_a_quadrature_in_four_dimensions(rate_a, noise, expected):
    teacher, steps = fc.Teacher(soft(z1) + soft(z2), noise=noise), [0, 2500, 10000, 25000, 40000]
    curve = online(UNITS, teacher, rate={"w": 1 / D, "a": rate_a}, steps=steps, start=START)
    assert curve.test == pytest.approx(expected, abs=3e-8)
    assert curve.train == pytest.approx(curve.test + noise)
    assert curve.info["numerical_error"]["test"].max() < 1e-4
    assert curve.overlaps["M"][0] == pytest.approx(np.diag([0.2, 0.1]))
    assert np.allclose(curve.overlaps["a"], 1) == (rate_a == 0)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_agrees_with_sgd(name, stored):
    net, teacher, options = CASES[name](D)
    options |= {"rate": 0.5 / D, "steps": [2 * D, 10 * D], "start": start_of(net)}
    real = stored(lambda: simulated(net, teacher, 32, **options))
    assert_agrees(online(net, teacher, **options), real, 0.01)


@pytest.mark.parametrize(("batch", "rate", "steps"), [(D, 1, [2, 20]), (8, 8 / D, [100, 1500])])
def test_batches_agree_with_sgd(batch, rate, steps, stored):
    teacher = fc.Teacher(soft(z1) + soft(z2), noise=0.1)
    options = {"rate": {"w": rate, "a": rate / 4}, "steps": steps, "start": START}
    options |= {"batch": batch, "weight_decay": 0.02}
    real = stored(lambda: simulated(UNITS, teacher, 32, **options))
    assert_agrees(online(UNITS, teacher, **options), real, 0.01)


@pytest.mark.filterwarnings("ignore::fcgp_sym.ApproximationWarning")
def test_a_prior_with_several_outputs_is_averaged_over_its_draws(stored):
    net = fc.CNN(1, 200, 2, activation="erf", outputs=3)
    options = {"rate": 1 / 200, "steps": [0, 1000]}
    real = stored(lambda: simulated(net, net, 400, **options))
    curve = online(net, net, draws=32, **options)
    error = curve.info["numerical_error"]["test"] * curve.test
    assert np.all(abs(curve.test - real["test"]) < 2 * np.hypot(error, real["test_error"]))
    assert np.all(error < 0.12 * curve.test)


def test_a_linear_unit_has_the_textbook_curve_at_any_order_of_steps():
    rate, noise, steps = 0.5 / D, 0.2, np.array([3000, 0, 10**9, 3000, 400])
    decay = 2 * rate - rate**2 * D
    floor = rate**2 * D * noise / decay
    curve = online(
        nets.unit(D, lambda z: z), fc.Teacher(z1, noise=noise), rate=rate, steps=steps, start=ACROSS
    )
    assert curve.test == pytest.approx(floor + (2 - floor) * np.exp(-decay * steps), rel=1e-6)


@pytest.mark.parametrize("net", [nets.unit(D), nets.unit(D, relu)], ids=["tanh", "relu"])
def test_stays_at_its_teacher_for_ever(net):
    link = net.layers.few_filters(1).F
    curve = online(net, link, rate=1 / D, steps=[10**10], start=ACROSS)
    assert 0 <= curve.test[0] < 1e-6
    assert curve.overlaps["M"].item() == pytest.approx(1, abs=1e-4)


def test_a_large_start_does_not_hide_the_floor():
    net, teacher = nets.unit(D, relu), fc.Teacher(relu(z1), noise=0.001)
    starts = ({"w": size * np.eye(2, D).sum(axis=0)} for size in (1, 1000))
    small, large = (online(net, teacher, rate=1 / D, steps=[200 * D], start=w) for w in starts)
    assert large.test == pytest.approx(small.test, rel=1e-3)


def test_a_fixed_leak_gives_the_same_curve_as_a_weight_or_as_a_number():
    leak = fc.weights("p", (1,))[0]
    as_weight = nets.unit(D, lambda z: relu(z) + leak * sp.Min(z, 0))
    as_number = nets.unit(D, lambda z: sp.Piecewise((z, z > 0), (z / 4, True)))
    options = {"rate": {"w": 0.5 / D}, "steps": [3 * D]}
    first = online(as_weight, relu(z1), start=ACROSS | {"p": 0.25}, **options)
    assert first.test == pytest.approx(online(as_number, relu(z1), start=ACROSS, **options).test)


def test_the_error_of_a_quadrature_is_measured():
    net, teacher, options = CASES["two layers"](D)
    options |= {"rate": 0.5 / D, "steps": [D, 4 * D], "start": start_of(net)}
    rough, fine = (online(net, teacher, points=points, **options) for points in (64, 2**14))
    gap, error = abs(rough.test / fine.test - 1).max(), rough.info["numerical_error"]["test"].max()
    assert error / 30 < gap < 3 * error
    assert fine.info["numerical_error"]["test"].max() < error / 10


def test_says_when_noise_decides_the_escape():
    square, options = nets.unit(D, lambda z: z**2), {"rate": 0.02 / D, "steps": [100 * D]}
    with pytest.warns(fc.ApproximationWarning, match="noise of SGD.*information exponent is 2"):
        online(square, z1**2, start=ACROSS, **options)
    warm = online(square, z1**2, start={"w": ACROSS["w"] + 0.3 * np.eye(D)[0]}, **options)
    assert warm.test[0] < 0.01


def test_divergence_names_the_rate():
    with pytest.raises(fc.ConvergenceError, match=r"diverges.*lower rate \(w: 0.002\)"):
        online(nets.unit(D, lambda z: z**2), z1**2, rate=1 / D, steps=[D], start=ACROSS)


@pytest.mark.parametrize(
    ("net", "options", "piece"),
    [
        (fc.CNN(3, 4, 2, activation="relu", stride=2), {}, "overlap"),
        (fc.FCN(20, 100, activation="relu"), {}, "100 filters"),
        (nets.unit(9), {"momentum": 0.5}, "momentum"),
        (nets.unit(9), {"n": 20}, "fresh points"),
        (nets.unit(9, relu), {"start": {"w": np.zeros(9)}}, "filter of zeros"),
        (nets.committee(9, 2, relu), {"start": {"w": np.ones((2, 9))}}, "equal units"),
    ],
)
def test_names_the_piece_in_the_way(net, options, piece):
    with pytest.raises(ValueError, match=piece):
        online(net, z1, rate=0.1, steps=[1], **options)


def test_pickles_and_saves_with_its_error(tmp_path):
    curve = online(UNITS, soft(z1) + soft(z2), rate=1 / D, steps=[0, D], start=START)
    fc.save(curve, tmp_path / "file")
    for copy in fc.load(tmp_path / "file"), pickle.loads(pickle.dumps(curve)):
        np.testing.assert_equal(copy.info["numerical_error"], dict(curve.info["numerical_error"]))


@pytest.mark.parametrize(
    ("net", "link", "symmetric"),
    [
        (nets.biased(D, 1, activation=soft), soft(z1 + 1), False),
        (nets.gated(D, 1), z1 * z2, False),
        (fc.CNN(2, D, 1, activation="relu"), relu(z1), False),
        pytest.param(UNITS, soft(z1) + soft(z2), True, marks=pytest.mark.slow),
    ],
    ids=["erf", "gated", "relu", "symmetric"],
)
def test_the_curve_meets_its_printed_equations(net, link, symmetric):
    teacher, start = fc.Teacher(link, noise=0.1), start_of(net)
    if symmetric:
        start = {"w": 0.3 * np.eye(2, D) + np.eye(2, D, 2) / 2, "a": [0.7, 0.7]}
    rate = {w.name: (0.3 + i / 10) / D for i, w in enumerate(net.weights)}
    curve = online(net, teacher, rate=rate, steps=[99, 100, 101], start=start, weight_decay=0.1)
    values = {f"eta_{name}": value for name, value in rate.items()} | {"epsilon": curve.test[1]}
    few = net.layers.few_filters(64)
    paths = {
        a.name: curve.overlaps[w.name][:, *at]
        for a, (w, at) in zip(few.a, few.scalars, strict=True)
    }
    for name in "MQ":
        for i, j in np.ndindex(curve.overlaps[name].shape[1:]):
            paths[f"{name}_{i + 1}{j + 1}"] = curve.overlaps[name][:, i, j]
    for name, (before, now, after) in paths.items():
        values |= {name: now, f"d{name}": (after - before) / 2}
    derived = fc.derive.sgd_equations(net, teacher, weight_decay=0.1, symmetric=symmetric)
    residuals = derived.lambdify()(*(values[symbol.name] for symbol in derived.arguments))
    assert len(residuals) >= 4
    assert np.abs(residuals).max() < 1e-5 / D
    assert not derived.equations.has(sp.Integral)


def test_drawn_starts_go_on_until_their_mean_is_fine():
    """A readout of variance one on a square of mean square three adds three to the error."""
    net, link = fc.FCN(400, 1, activation=lambda h: h**2), 3 * sp.Symbol("z")
    curve = online(net, link, rate=1e-4, steps=[0])
    assert curve.test == pytest.approx([12], rel=0.04)
    assert curve.info["numerical_error"]["test"] <= 0.02
    with pytest.warns(fc.ApproximationWarning, match="known only to"):
        online(net, link, rate=1e-4, steps=[0], seconds=0.01)


def test_noisy_classes_kick_the_filter_as_clean_ones_do():
    """At zero weights the residual is a half, whatever the class."""
    net, teacher = fc.FCN(400, 1, activation=lambda h: h), fc.Teacher(sp.Symbol("z"), noise=3)
    options = {"rate": {"w": 1e-4}, "steps": [1], "start": {"w": np.zeros((1, 400)), "a": [1]}}
    curve = online(net, teacher, loss="cross-entropy", **options)
    assert curve.overlaps["Q"].item() == pytest.approx(1e-8 * 400 / 4, rel=0.01)
    assert curve.overlaps["M"].item() == pytest.approx(1e-4 / np.sqrt(8 * np.pi), rel=0.01)


@pytest.mark.parametrize(("rate", "batch"), [(0.001, 1), (0.005, 4)])
def test_an_overlap_that_passes_through_zero_is_not_stuck(rate, batch):
    z, s = sp.Symbol("z"), sp.Symbol("s", integer=True)
    w, x = fc.weights("w", (100,), variance=0.01), fc.inputs("x", (100,))
    net = fc.Network(sp.erf(sp.Sum(w[s] * x[s], (s, 0, 99))))
    options = {"rate": rate, "batch": batch, "steps": [0, 1000], "method": "online", "draws": 32}
    assert fc.training_curve(net, sp.erf(z), **options).info["warnings"] == []
