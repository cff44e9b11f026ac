"""Whole spectra and averages over them, against closed forms, exact moments and samples."""

import pickle
import runpy
from functools import cache
from pathlib import Path

import matplotlib.pyplot as plt
import mpmath
import numpy as np
import pytest
import scipy.linalg
import sympy as sp
from scipy.integrate import quad
from scipy.special import ive
from sympy import Identity, MatrixSymbol, sqrt

import fcgp_sym as fc
from fcgp_sym import rmt
from fcgp_sym.rmt._law import Law
from fcgp_sym.rmt._layout import Cells

n, m, k, t = sp.symbols("n m k t", positive=True)
z = sp.Symbol("z")
X, Y = rmt.gaussian("X", n, m, variance=1 / m), rmt.gaussian("Y", n, k, variance=1 / k)
A = rmt.gaussian("A", n, n, variance=1 / n)
W, V, WIGNER = X * X.T, Y * Y.T, (A + A.T) / sqrt(2)
B, C, D, u = (MatrixSymbol(name, n, size) for name, size in zip("BCDu", (n, n, m, 1), strict=True))
# Not from seed 0, which draws the samples.
ROTATION = np.linalg.qr(np.random.default_rng(7).normal(size=(200, 200)))[0]
PROFILE = rmt.gaussian("P", [50, 150], [100, 100], variance=np.array([[1, 0], [2, 3]]) / 200)


def sample_covariance(Sigma):
    return sqrt(Sigma) * W * sqrt(Sigma)


CASES = {
    "Marchenko-Pastur": (W, {n: 100, m: 400}),
    "atom": (W, {n: 400, m: 100}),
    "hard edge": (W, {n: 200, m: 200}),
    "product": (A * W * A.T, {n: 200, m: 200}),
    "Fisher": (V.inv() * W, {n: 200, m: 400, k: 800}),
    "Jacobi": ((V + W).inv() * W, {n: 200, m: 140, k: 140}),
    "two bands": (WIGNER + B, {B: np.diag([2.0, -2] * 100)}),
    "cusp": (WIGNER + B, {B: np.diag([1.0, -1] * 100)}),
    "three bands": (sample_covariance(rmt.covariance("S", n, [1, 4, 15])), {n: 150, m: 3000}),
    "projection": (B * W * B, {B: ROTATION[:, :80] @ ROTATION[:, :80].T, m: 400}),
    "signed product": (WIGNER * W, {n: 200, m: 400}),
    "Toeplitz": (sample_covariance(B), {B: scipy.linalg.toeplitz(0.5 ** np.arange(100)), m: 200}),
    "rectangular": ((D + X) * (D + X).T, {D: ROTATION[:100] * np.linspace(0, 3, 200)}),
    "chiral": (
        sp.BlockMatrix([[sp.ZeroMatrix(n, n), X], [X.T, sp.ZeroMatrix(m, m)]]),
        {n: 100, m: 300},
    ),
    "profile": (PROFILE * PROFILE.T, {}),
    "atom in a band": (sp.BlockDiagMatrix(W, WIGNER), {n: 100, m: 50}),
    "not commuting": (
        sample_covariance(B) + C,
        {B: np.diag([1.0, 2] * 12), C: scipy.linalg.toeplitz(0.3 ** np.arange(24)), m: 30},
    ),
}


@cache
def law(name):
    return pickle.loads(pickle.dumps(rmt.spectrum(*CASES[name])))


@pytest.mark.parametrize("name", CASES)
def test_mass_and_moments_are_the_exact_ones(name):
    (expr, values), found = CASES[name], law(name)
    # A rule of the test's own, whose points crowd at the edges and at the points 0 and +-2.
    nodes, weights = np.polynomial.legendre.leggauss(300)
    x, mass = [atom.position for atom in found.atoms], [atom.mass for atom in found.atoms]
    for low, high in found.bands:
        inner = [cut for cut in (-2, 0, 3 - 8**0.5, 2) if low + 1e-9 < cut < high - 1e-9]
        for a, b in zip([low, *inner], [*inner, high], strict=True):
            for end in (a, b):
                s, reach = (nodes + 1) / 2, (a + b) / 2 - end
                power = 6 if end == 0 else 2
                x += list(points := end + reach * s**power)
                mass += list(
                    found.density(points) * abs(reach) * power * s ** (power - 1) * weights / 2
                )
    exact = [1, *(rmt.trace(expr**p).evaluate(values, warn=False) for p in (1, 2))]
    assert [np.power(x, p) @ mass for p in range(3)] == pytest.approx(exact, rel=1e-7, abs=1e-7)


@pytest.mark.parametrize("name", CASES)
def test_against_sampled_eigenvalues(name):
    found = law(name)
    sampled = found.sample(50 if name == "not commuting" else 2)
    cuts = np.quantile(sampled, [0.1, 0.3, 0.45, 0.7, 0.9]) + 1e-6
    below = rmt.average(sp.Heaviside(t - z), found, {t: cuts})
    within = max(0.015, 0.6 / sampled.shape[1])  # of one eigenvalue, where they are few
    assert below == pytest.approx([np.mean(sampled < cut) for cut in cuts], abs=within)
    for position, mass in found.atoms:
        assert np.mean(abs(sampled - position) < 1e-8) == pytest.approx(mass)


def test_the_sampler_draws_the_expression():
    sampled = law("Marchenko-Pastur").sample(20)
    assert sampled.shape == (20, 100)
    assert np.mean(sampled**2) == pytest.approx(1 + 101 / 400, rel=0.005)


FISHER = (0.5 + 0.25 - 0.125) ** 0.5


@pytest.mark.parametrize(
    ("name", "edges", "atoms"),
    [
        ("Marchenko-Pastur", [0.25, 2.25], []),
        ("atom", [1, 9], [(0, 0.75)]),
        ("hard edge", [0, 4], []),
        ("product", [0, 27 / 4], []),
        ("Fisher", [((1 + sign * FISHER) / 0.75) ** 2 for sign in (-1, 1)], []),
        ("Jacobi", [0.5 - (10 / 49) ** 0.5, 0.5 + (10 / 49) ** 0.5], [(0, 0.3), (1, 0.3)]),
        ("cusp", [-(27**0.5) / 2, 27**0.5 / 2], []),
        ("projection", [(1 - 0.2**0.5) ** 2, (1 + 0.2**0.5) ** 2], [(0, 0.6)]),
        ("chiral", [a + b * 3**-0.5 for a in (-1, 1) for b in (-1, 1)], [(0, 0.5)]),
        ("atom in a band", [-2, 3 + 8**0.5], [(0, 0.25)]),
    ],
)
def test_edges_and_atoms(name, edges, atoms):
    assert law(name).edges == pytest.approx(edges, rel=1e-12)
    assert np.ravel(law(name).atoms) == pytest.approx(np.ravel(atoms), rel=1e-10)
    assert law(name).outliers == ()


def test_densities_in_closed_form():
    x = np.array([[0.25 + 1e-6, 0.7], [2.2, 3]])
    expected = np.sqrt(np.maximum((2.25 - x) * (x - 0.25), 0)) * 2 / (np.pi * x)
    assert law("Marchenko-Pastur").density(x) == pytest.approx(expected, rel=1e-8)
    assert law("atom").density(0) == 0
    assert law("hard edge").density(1e-20) == pytest.approx(1e10 / np.pi, rel=1e-9)
    (low, high), x = law("Fisher").edges, np.linspace(0.1, 5.5, 7)
    expected = 0.75 * np.sqrt((high - x) * (x - low)) / (2 * np.pi * x * (0.5 + 0.25 * x))
    assert law("Fisher").density(x) == pytest.approx(expected, rel=1e-9)
    assert rmt.density(*CASES["Fisher"][:1], x, CASES["Fisher"][1]) == pytest.approx(expected)
    assert len(law("three bands").bands) == 3


@pytest.mark.parametrize(("scale", "shift", "c"), [(1e-40, 0, 0.5), (1, 1e11, 0.5), (1e9, 0, 1e6)])
def test_any_scale(scale, shift, c):
    found = rmt.spectrum(scale * W + shift * Identity(n), {n: 100 * c, m: 100})
    edges = [scale * (1 + sign * c**0.5) ** 2 + shift for sign in (-1, 1)]
    assert found.edges == pytest.approx(edges, rel=1e-15 if shift else 1e-12, abs=0)
    middle = scale * (1 + c) + shift
    assert found.density(middle) * scale == pytest.approx(1 / (np.pi * (1 + c) * c**0.5), rel=1e-8)


def test_edges_and_atoms_to_many_digits():
    found = rmt.spectrum(B * W * B - Identity(n) / 3, {B: np.diag([1, 1, 0]), m: 7}, dps=40)
    assert mpmath.mp.dps == 15
    with mpmath.workdps(60):
        third, root = mpmath.mpf(1) / 3, mpmath.sqrt(mpmath.mpf(2) / 7)
        expected = (1 - root) ** 2 - third, (1 + root) ** 2 - third, -third, third
        numbers = *found.edges, *found.atoms[0]
        assert max(abs(a / b - 1) for a, b in zip(numbers, expected, strict=True)) < 1e-40


def wigner_spike(theta):
    return theta + 1 / theta, 1 - theta**-2


def covariance_spike(Q, c):
    return Q + c * Q / (Q - 1), (1 - c / (Q - 1) ** 2) / (1 + c / (Q - 1))


U, Theta, v = MatrixSymbol("U", n, 3), MatrixSymbol("Theta", 3, 3), rmt.gaussian("v", n, 1)
SPIKED = rmt.covariance("S", n, [5, 0.1, 1.3, 1], weights=[2, 1, 1, 396])


@pytest.mark.parametrize(
    ("expr", "values", "outliers"),
    [
        (WIGNER + 1.01 * u * u.T, {u: ROTATION[0]}, [wigner_spike(1.01)]),
        (WIGNER + 0.99 * u * u.T, {u: ROTATION[0]}, []),
        (WIGNER - 10**5 * v * v.T / n, {n: 200}, [wigner_spike(-1e5)]),
        (
            WIGNER + U * Theta * U.T,
            {U: ROTATION[:, :3], Theta: np.diag([3, 3, -2])},
            [wigner_spike(-2), wigner_spike(3), wigner_spike(3)],
        ),
        (
            sample_covariance(SPIKED),
            {n: 400, m: 1600},
            [covariance_spike(Q, 0.25) for Q in (0.1, 5, 5)],
        ),
        ((D + X) * (D + X).T, {D: np.full((100, 200), 2 / 20000**0.5)}, [(45 / 8, 31 / 36)]),
    ],
    ids=range(6),
)
def test_outliers_in_closed_form(expr, values, outliers):
    found = rmt.spectrum(expr, values)
    assert np.ravel(found.outliers) == pytest.approx(np.ravel(outliers), rel=1e-8)
    assert len(found.edges) == 2


@pytest.mark.parametrize(("S", "channels", "Q"), [(60, 512, 2.5), (60, 30, 4), (50, 500, 0.2)])
def test_the_spiked_law_of_the_weights(S, channels, Q):
    direction = ROTATION[0, :S] / np.linalg.norm(ROTATION[0, :S])
    Sigma = np.eye(S) + (Q - 1) * np.outer(direction, direction)
    found = rmt.spectrum(sample_covariance(B), {B: Sigma, m: channels})
    spiked = fc.transition.SpikedSpectrum(S=S, C=channels, Q=Q)
    assert found.edges == pytest.approx(spiked.edges, rel=1e-11)
    assert found.outliers[0] == pytest.approx((spiked.outlier, spiked.overlap), rel=1e-9)
    assert sum(mass for _, mass in found.atoms) == pytest.approx(spiked.atom)


def test_an_outlier_between_bands_against_samples():
    diagonal, direction = np.diag([3.0, -3] * 15), np.linspace(0.1, 1, 30) * np.tile([0.4, 1], 15)
    direction /= np.linalg.norm(direction)
    found = rmt.spectrum(WIGNER / 2 + B + 3 * u * u.T, {B: diagonal, u: direction})
    a = np.random.default_rng(0).normal(size=(300, 30, 30)) / 240**0.5
    values, vectors = np.linalg.eigh(a + a.mT + diagonal + 3 * np.outer(direction, direction))
    sampled = values[:, 14].mean(), np.mean((vectors[..., 14] @ direction) ** 2)
    assert found.outliers[0] == pytest.approx(sampled, abs=0.02)


def test_a_spike_can_keep_its_mass():
    found = rmt.spectrum(WIGNER + 4 * u * u.T, {u: ROTATION[0]}, max_rank=0)
    assert found.outliers == ()
    assert quad(found.density, *found.bands[1])[0] == pytest.approx(1 / 200)


def test_averages_in_closed_form():
    square, times = law("hard edge"), np.array([0, 1, 1e4, 1e8])
    assert rmt.average(sp.log(z), square) == pytest.approx(-1, rel=1e-10)
    assert rmt.average(np.sqrt, square) == pytest.approx(8 / (3 * np.pi), rel=1e-10)
    decay = rmt.average(sp.exp(-t * z), square, {t: times})
    assert decay == pytest.approx(ive(0, 2 * times) + ive(1, 2 * times), rel=1e-9)
    below = rmt.average(
        sp.Heaviside(t - z), square, {t: 4 * np.sin(angles := np.linspace(0.01, 1.5, 40)) ** 2}
    )
    assert below == pytest.approx((2 * angles + np.sin(2 * angles)) / np.pi, rel=1e-9)
    # Page's entropy, with the limit of z log z at the atom
    assert rmt.average(-z * sp.log(z), law("atom")) == pytest.approx(-np.log(4) - 1 / 8, rel=1e-10)


def test_the_capacity_of_a_channel():
    c, snr = np.array([0.5, 2]), np.array([[1], [30]])
    F = (np.sqrt(snr * (1 + c**0.5) ** 2 + 1) - np.sqrt(snr * (1 - c**0.5) ** 2 + 1)) ** 2
    expected = np.log(1 + snr - F / 4) + np.log(1 + snr * c - F / 4) / c - F / (4 * snr * c)
    found = rmt.average(sp.log(1 + t * z), W, {n: 100 * c, m: 100, t: snr})
    assert found == pytest.approx(expected, rel=1e-10)


def test_the_plot_lays_the_law_over_a_histogram():
    ax = law("atom").plot(draws=3, bins=10)
    (heights, cuts, _), curve = ax.patches[0].get_data(), ax.lines[0].get_data()
    assert heights @ np.diff(cuts) == pytest.approx(0.25)
    assert heights[1:-1] == pytest.approx(np.interp((cuts[2:-1] + cuts[1:-2]) / 2, *curve), rel=0.2)
    assert ax.lines[1].get_label() == "atom of mass 0.75"
    assert not fc.plots.spectrum(law("atom"), draws=0).patches
    plt.close("all")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rmt.spectrum(A, {n: 9}), "no real spectrum"),
        (lambda: rmt.spectrum(WIGNER + A / 5, {n: 9}), "no real spectrum"),
        (lambda: rmt.spectrum(WIGNER * (W - Identity(n)), {n: 9, m: 9}), "no real spectrum"),
        (lambda: rmt.spectrum(W.inv(), {n: 9, m: 9}), "singular"),
        (lambda: rmt.spectrum(W, {n: [1, 2], m: 9}), "single numbers"),
        (lambda: rmt.spectrum(W, {n: 9, m: 9}, max_rank=-1), "max_rank"),
        (lambda: rmt.spectrum(*CASES["Toeplitz"], dps=30), "diagonal"),
        (lambda: rmt.average("log(z)", law("atom")), "f must be"),
        (lambda: rmt.average(t * z, law("atom")), "one symbol"),
        (lambda: rmt.average(sp.log(z), law("atom")), "atom"),
        (lambda: rmt.average(sp.log(z), law("cusp")), "real and finite"),
        (lambda: rmt.average(1 / z, law("hard edge")), "converge"),
        (lambda: rmt.average((4 - z) ** -2, law("hard edge")), "converge"),
        (lambda: fc.plots.spectrum(W), "rmt.spectrum"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_gradient_flow_against_its_sampled_run(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "derivations/pencil_gradient_flow.py"))
    table = np.array(capsys.readouterr().out.split("sampled")[-1].split(), dtype=float).reshape(
        7, 5
    )
    assert table[:, [1, 3]] == pytest.approx(table[:, [2, 4]], rel=0.02, abs=2e-4)


@pytest.mark.parametrize("spelling", ["array", "covariance", "product"])
def test_a_covariance_with_many_eigenvalues(spelling):
    """Against the equation of Marchenko and Pastur, iterated from above the real axis."""
    values, size = np.arange(1, 201) ** -0.3, 150
    Sigma = rmt.covariance("S", n, values) if spelling == "covariance" else B
    expr = Sigma * W if spelling == "product" else sample_covariance(Sigma)
    at = {n: 200, m: size, B: ROTATION * values @ ROTATION.T}
    law = rmt.spectrum(expr, at, max_rank=0)
    x, s = np.array([0.05, 0.2, 0.5, 0.9]), np.full(4, 1j)
    for _ in range(2000):
        s = (s + 1 / ((values / (1 + s[:, None] * values)).sum(axis=1) / size - x)) / 2
    assert law.density(x) == pytest.approx(s.imag / np.pi * size / 200, rel=1e-9)
    assert law.atoms == (pytest.approx((0, 0.25)),)


def test_a_sample_covariance_inverts_no_block(monkeypatch):
    """Each eigenvalue costs one division, so a thousand of them are affordable."""
    path = Law(sample_covariance(B), {B: np.diag(np.arange(1.0, 101)), m: 200}).stieltjes
    here = path.start(50 + 400j)
    monkeypatch.setattr(Cells, "inverse", None)
    assert path.walk(here, 50 + 100j, 50)


def test_a_projection_in_single_precision():
    columns = ROTATION[:, :60].astype(np.float32)
    law = rmt.spectrum(X.T * B * X, {B: 3 * columns @ (columns.T / 3), m: 300})
    assert law.atoms == (pytest.approx((0, 0.8)),)
    assert law.edges == pytest.approx([(1 - 0.2**0.5) ** 2, (1 + 0.2**0.5) ** 2], rel=1e-6)


def test_single_precision_keeps_eigenvalues_that_differ():
    single = (ROTATION / np.arange(1, 201) ** 2.5 @ ROTATION.T).astype(np.float32)
    trace = rmt.trace((sample_covariance(B) + Identity(n) / 10**5).inv())
    double = (single.astype(float) + single.T) / 2
    found, wanted = (trace.evaluate({B: b, m: 800}, warn=False) for b in (single, double))
    assert found == pytest.approx(wanted, rel=1e-4)
