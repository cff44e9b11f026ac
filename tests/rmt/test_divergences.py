"""Densities that diverge, and laws of atoms alone, against closed forms and samples."""

import mpmath
import numpy as np
import pytest
import sympy as sp
from numpy.polynomial import Polynomial

from fcgp_sym import ConvergenceError, rmt

N = 240
z, t = sp.symbols("z t")
I, S = sp.Identity(N), rmt.covariance("S", N, [1, 2, 5])


def gaussian(name, cols=N):
    return rmt.gaussian(name, N, cols, variance=sp.Rational(1, cols))


def gram(X):
    return X * X.T


def projection(X):
    return X * (X.T * X).inv() * X.T


G, W = (gaussian("A") + gaussian("A").T) / sp.sqrt(2), gram(gaussian("X", 2 * N))
SQUARE, P, Q = gram(gaussian("B")), projection(gaussian("Y", 120)), projection(gaussian("Z", 80))


def respelled(k):
    """P with an inverse of its own, so that entries of G cancel in numbers alone."""
    Y = gaussian("Y", 120)
    return sp.MatMul(k, Y, sp.Inverse(sp.MatMul(k, Y.T, Y)), Y.T)


def semicircle(x):
    return np.sqrt(np.maximum(4 - x**2, 0)) / (2 * np.pi)


def marchenko_pastur(c):
    return lambda x: np.sqrt(np.maximum(4 * c - (x - 1 - c) ** 2, 0)) / (2 * np.pi * c * x)


# Each matrix has its density and its band.
WIGNER = G, semicircle, (-2, 2)
WISHART = W, marchenko_pastur(0.5), (1.5 - 2**0.5, 1.5 + 2**0.5)
HARD = SQUARE, marchenko_pastur(1), (0, 4)


def random_polynomial(seed):
    rng = np.random.default_rng(seed)
    return [WIGNER, WISHART, HARD][seed % 3], [*rng.integers(-3, 4, 3).tolist(), 1]


@pytest.mark.parametrize(
    ("matrix", "coefficients"),
    [
        (WIGNER, [0, 1, 1]),
        (WIGNER, [0, -1, 0, 1]),  # two divergences inside the band
        (WIGNER, [0, 0, 0, 0, 0, 1]),  # one from both sides
        (WIGNER, [0, sp.Rational(39, 10), 1]),  # one beside a soft edge
        (WIGNER, [4, -4, 1]),  # one on a soft edge
        (WISHART, [1, -2, 1]),
        (HARD, [0, 0, 0, 1]),
        *map(random_polynomial, range(3)),
    ],
)
def test_a_polynomial_of_one_matrix_is_a_change_of_variables(matrix, coefficients):
    (M, density, band), f = matrix, Polynomial(np.array(coefficients, dtype=float))
    expr = sp.MatAdd(*(c * M**k for k, c in enumerate(coefficients) if c)).doit()
    law = rmt.spectrum(expr)
    turns = [x.real for x in f.deriv().roots() if not x.imag and band[0] < x.real < band[1]]
    heights = f(np.array([*band, *turns]))
    assert law.edges == pytest.approx([heights.min(), heights.max()], rel=1e-11, abs=1e-13)
    assert law.atoms == ()
    near = np.add.outer(f(np.array(turns)), [-1e-4, 1e-4]).ravel()
    x = np.append(np.linspace(*law.edges, 12)[1:-1], near)
    roots = [[root.real for root in (f - each).roots() if not root.imag] for each in x]
    expected = [sum(density(r) / abs(f.deriv()(r)) for r in each) for each in roots]
    assert law.density(x) == pytest.approx(expected, rel=1e-7)
    moments = [rmt.average(z**k, law) for k in (0, 3)]
    assert moments == pytest.approx([1, rmt.trace(expr**3).evaluate(warn=False)], abs=1e-8)


@pytest.mark.parametrize("count", [2, 3, 4, 9])
def test_products_of_square_matrices_are_fuss_catalan(count):
    law = rmt.spectrum(gram(sp.MatMul(*(gaussian(f"F{k}") for k in range(count)))) + I / 3)
    top = (count + 1) ** (count + 1) / count**count
    assert law.edges == pytest.approx([1 / 3, top + 1 / 3], rel=1e-12)
    assert law.atoms == ()
    expected = [float(sp.binomial((count + 1) * k, k) / (count * k + 1)) for k in range(5)]
    assert rmt.average((z - 1 / 3) ** t, law, {t: range(5)}) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(
    ("expr", "atoms"),
    [
        (P, [(0, 1 / 2), (1, 1 / 2)]),
        (I - 2 * Q, [(-1, 1 / 3), (1, 2 / 3)]),
        (projection(gaussian("U", N - 1)), [(0, 1 / N), (1, 1 - 1 / N)]),
        (P * (P * P + I).inv(), [(0, 1 / 2), (1 / 2, 1 / 2)]),
        (P**3 - 2 * P, [(-1, 1 / 2), (0, 1 / 2)]),
        (P**8, [(0, 1 / 2), (1, 1 / 2)]),
        ((I - 3 * Q) ** 5, [(-32, 1 / 3), (1, 2 / 3)]),
        (Q * (Q**3 + I).inv() + Q, [(0, 2 / 3), (3 / 2, 1 / 3)]),
        ((P + 2 * I) ** -3 * (P - 3 * I) ** 2, [(4 / 27, 1 / 2), (9 / 8, 1 / 2)]),
        (P * respelled(2) * respelled(3) - 2 * P, [(-1, 1 / 2), (0, 1 / 2)]),
        (P * P + P, [(0, 1 / 2), (2, 1 / 2)]),
        (sp.BlockDiagMatrix(P, 3 * Q), [(0, 7 / 12), (1, 1 / 4), (3, 1 / 6)]),
        (W * (W + I).inv() + (W + I).inv(), [(1, 1)]),
        (sp.MatMul(W, sp.Inverse(W)), [(1, 1)]),
        (W * W.inv(), [(1, 1)]),
        (P * P - P, [(0, 1)]),
        (P * P - P + I / 3, [(1 / 3, 1)]),
        (W * S * W.inv(), [(1, 1 / 3), (2, 1 / 3), (5, 1 / 3)]),
        ((S - 3 * I / 2) ** 2, [(1 / 4, 2 / 3), (49 / 4, 1 / 3)]),
        (sp.BlockDiagMatrix(S, I), [(1, 2 / 3), (2, 1 / 6), (5, 1 / 6)]),
    ],
    ids=range(20),
)
def test_laws_of_atoms_alone(expr, atoms):
    law = rmt.spectrum(expr)
    assert law.edges == ()
    assert np.array(law.atoms) == pytest.approx(np.array(atoms), rel=1e-11)
    assert rmt.average(sp.exp(z), law) == pytest.approx(np.exp(law.sample()).mean(), rel=1e-6)


def test_the_spectrum_of_fixed_matrices():
    D, d = sp.MatrixSymbol("D", 9, 3), np.random.default_rng(0).normal(size=(9, 3))
    atoms = rmt.spectrum(projection(D), {D: d}).atoms
    assert np.array(atoms) == pytest.approx(np.array([(0, 2 / 3), (1, 1 / 3)]))
    assert rmt.density(S, [1, 1.5, 5]).tolist() == [np.inf, 0, np.inf]
    with mpmath.workdps(40):
        assert abs(rmt.spectrum(sp.sqrt(S), dps=30).atoms[1].position ** 2 - 2) < 1e-29
    with pytest.raises(ValueError, match="no real spectrum"):
        rmt.spectrum(sp.ImmutableMatrix([[0, 1], [-1, 0]]))


def test_a_trace_that_is_zero_by_a_projection():
    assert rmt.trace(P * P - P).evaluate(warn=False) == 0


def test_an_inverse_that_cancels_must_still_exist():
    X = gaussian("U", 120)
    with pytest.raises(ValueError, match="singular"):
        rmt.spectrum(projection(X.T) ** 2 - projection(X.T))


def test_two_projections():
    """Their sum follows the arcsine law, and their product puts an atom on a divergence."""
    other, x = projection(gaussian("V", 120)), np.array([1e-9, 0.3, 0.999])
    assert rmt.spectrum(P + other).density(x) == pytest.approx(1 / np.pi / np.sqrt(x * (2 - x)))
    law = rmt.spectrum(P * other * P)
    assert law.atoms == (pytest.approx((0, 0.5)),)
    assert law.density(x) == pytest.approx(0.5 / np.pi / np.sqrt(x * (1 - x)))


def test_the_density_at_single_points():
    x = np.array([-0.25 + 1e-9, 0.5])
    root = np.sqrt(x + 0.25)
    expected = (semicircle(root - 0.5) + semicircle(root + 0.5)) / (2 * root)
    assert rmt.density(G * G + G, [-0.25, *x, 6]) == pytest.approx([np.inf, *expected, 0])
    # Half way between the atoms, the slope of s vanishes on the way down.
    assert rmt.density(P, [0, 0.5, 1 - 1e-9, 1]).tolist() == [np.inf, 0, 0, np.inf]


def test_a_narrow_band_is_no_atom():
    law = rmt.spectrum(gram(gaussian("U", 120)) + G / 10**9)
    assert law.edges[:2] == pytest.approx([-(2**0.5) / 1e9, 2**0.5 / 1e9], rel=1e-6)
    assert law.atoms == ()


def test_a_divergence_to_many_digits():
    low, high = rmt.spectrum(G * G + G / 3, dps=30).edges
    with mpmath.workdps(40):
        assert max(abs(36 * low + 1), abs(3 * high / 14 - 1)) < 1e-30


def test_the_work_has_a_bound():
    with pytest.raises(ConvergenceError, match="max_work=50"):
        rmt.spectrum(G * G + G, max_work=50)


def random_expression(seed):
    """A symmetric expression in matrices that have hard edges and atoms."""
    rng = np.random.default_rng(seed)
    leaves = [G, W, SQUARE, gram(gaussian("U", 120)), P, S, gram(gaussian("C") * gaussian("D"))]
    a, b = (leaves[k] for k in rng.choice(len(leaves), 2, replace=False))
    forms = [a + b, a - b / 2, b * a * b, (a - I) ** 2, a * a - a, a * (a * a + I).inv()]
    return forms[seed % len(forms)]


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 60))]
)
def test_random_expressions_against_sampled_eigenvalues(seed):
    law = rmt.spectrum(random_expression(seed))
    sampled = law.sample(2)
    cuts = np.quantile(sampled, [0.1, 0.3, 0.45, 0.7, 0.9]) + 1e-6
    below = rmt.average(sp.Heaviside(t - z), law, {t: cuts})
    assert below == pytest.approx([np.mean(sampled < cut) for cut in cuts], abs=0.015)
    for position, mass in law.atoms:
        assert np.mean(abs(sampled - position) < 1e-9) == pytest.approx(mass, abs=0.02)
