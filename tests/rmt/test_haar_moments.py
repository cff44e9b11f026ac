"""Exact moments of Haar and complex matrices: closed forms, quadrature, and SciPy's samplers."""

import itertools
import math

import numpy as np
import pytest
import sympy as sp
from scipy.stats import ortho_group, unitary_group
from sympy import Identity, KroneckerDelta, Trace
from sympy.matrices.expressions.matexpr import MatrixElement

import fcgp_sym as fc
from fcgp_sym import rmt

n, p, q = sp.symbols("n p q", positive=True)
i, j, k, l = sp.symbols("i j k l", integer=True)
O, U = rmt.haar("O", n), rmt.haar("U", n, field="complex")
Z, X = rmt.gaussian("Z", n, n, variance=2, field="complex"), rmt.gaussian("X", n, n)
A, B = sp.MatrixSymbol("A", n, n), sp.MatrixSymbol("B", n, n)
z, v, S = sp.Symbol("z"), sp.MatrixSymbol("v", n, 1), rmt.covariance("S", n, [1, 3])


def det(matrix, size):
    return sp.Determinant(matrix.subs(n, size))


@pytest.mark.parametrize(
    ("argument", "mean"),
    [
        (abs(U[0, 0]) ** 4, 2 / (n * (n + 1))),
        (U[0, 0] * U.adjoint()[0, 0], 1 / n),
        (U[0, 0] ** 2, 0),
        (sp.re(U[0, 1]) ** 2 + 3 * sp.im(U[0, 1]) ** 2, 2 / n),
        (abs(Trace(U)) ** 8, 24),
        (abs(Trace(U**3)) ** 2, 3),
        (O[0, 0] ** 4, 3 / (n * (n + 2))),
        (O[0, 0] ** 2 * O[1, 1] ** 2, (n + 1) / ((n - 1) * n * (n + 2))),
        (O[0, 0] ** 12, 10395 / math.prod(n + 2 * s for s in range(6))),
        (Trace(O) ** 8, 105),
        (A * O * B * O.T, Trace(A) * Trace(B) / n),
        (A * U * B * U.inv(), Trace(A) * Trace(B) / n),
        (abs(Trace(A * U)) ** 2, Trace(A * A.adjoint()) / n),
        ((U * U.H) ** 30, n),
        (O[i, j] * O[k, l], KroneckerDelta(i, k) * KroneckerDelta(j, l) / n),
        ((U * A * U.H)[i, j], KroneckerDelta(i, j) * Trace(A) / n),
        ((A * U)[0, 1] * (U.H * B)[1, 2], MatrixElement(A * B, 0, 2) / n),
        (sp.Sum(abs(U[i, 0]) ** 4, (i, 0, n - 1)), 2 / (n + 1)),
        (sp.Sum(O[i, i], (i, 0, p - 1)) ** 2, p / n),
        (sp.Sum(O[i, 0] ** 4, (i, 0, n - 1)) ** 2, (9 * n + 96) / ((n + 2) * (n + 4) * (n + 6))),
        (U[:p, :q] * U[:p, :q].adjoint(), p * q / n),
        (abs(Trace(U[:p, :p])) ** 2, p / n),
        (abs(det(z * Identity(n) - U, 3)) ** 2, sum((z * z.conjugate()) ** s for s in range(4))),
        (det(O, 3) ** 2 + det(O, 3), 1),
        (det(X, 30) ** 2, math.factorial(30)),
        (det(X, 3) ** 2 * X.subs(n, 3)[0, 0] ** 2, 10),
        (det(O, 4) * Trace(O.subs(n, 4)) ** 4, 1),
        (Trace(U.subs(n, 3)) ** 3 / det(U, 3), 1),
        (sp.Determinant(U * A * U.H), sp.Determinant(A)),
        (abs(det(2 * Z, 2)) ** 2, 128),
        (abs(det(U[:2, :2], n)) ** 2, 2 / (n * (n - 1))),
        (abs((U * S * U.H)[0, 1]) ** 2, n / (n**2 - 1)),
        ((X * X.T).subs(n, 1000)[0, 0] ** 3, 1000 * 1002 * 1004),
        ((v.T * O * v)[0, 0] ** 4, 3 * Trace(v * v.T) ** 4 / (n * (n + 2))),
        ((S * O).subs(n, 4)[2, 0] ** 2, sp.Rational(9, 4)),
        (abs(Trace(sp.diag(p, sp.I) * U.subs(n, 2))) ** 2, (p**2 + 1) / 2),
        (O.subs(n, 3).as_explicit() ** 2, 1),
        (det(z * Identity(n) - (Z + Z.H) / 2, 4), z**4 - 6 * z**2 + 3),
        ((Z + Z.H) ** 8 / 4**4, 14 * n**5 + 70 * n**3 + 21 * n),
        (abs(Z[0, 0]) ** 6, 48),
        ((X - Trace(X) / n * Identity(n)) * X.T, n**2 - 1),
    ],
    ids=itertools.count(),
)
def test_closed_forms(argument, mean):
    assert sp.cancel(rmt.cumulant(argument).expr - mean) == 0


def test_complex_surfaces_can_be_oriented():
    assert rmt.cumulant((Z + Z.H) ** 4).by_genus == {0: 32 * n**3, 1: 16 * n}


def test_below_the_degree():
    sixth = rmt.cumulant(abs(Trace(U)) ** 6)
    assert sixth.conditions == (n >= 3,)
    assert sixth.evaluate({n: [1, 2, 3, 9]}).tolist() == [1, 5, 6, 6]
    assert sixth.lambdify()(n=2) == 5
    assert rmt.cumulant(abs(Trace(U.subs(n, 2))) ** 6).expr == 5
    with pytest.raises(ValueError, match="n >= 3"):
        sixth.lambdify("mpmath")(2)
    assert rmt.cumulant(O[i, i] ** 2 * O[j, j] ** 2).evaluate({n: 1, i: 0, j: 0}) == 1


def test_it_is_saved_and_printed(tmp_path):
    signs = sp.BlockDiagMatrix(Identity(p), -Identity(n - p))
    found = rmt.cumulant(abs(U[0, 1]) ** 2, (A * U * B.adjoint() * signs * U.H)[:p, :p])
    fc.save(found, path := tmp_path / "moment.npz")
    values = {A: np.eye(2) + 1, B: [[1, 2j], [3, 4]], p: 1}
    assert str(loaded := fc.load(path)) == str(found)
    assert loaded.evaluate(values) == found.evaluate(values)


def group_of_two(field):
    """O(2) or U(2), by a quadrature that is exact for the degrees below."""
    turns = np.exp(2j * np.pi * np.arange(13) / 13)
    if field == "real":
        c, s, sign = np.broadcast_arrays(turns.real, turns.imag, [[1], [-1]])
        rows, weights = [[c, -sign * s], [s, sign * c]], np.ones(c.shape)
    else:
        t, w = (x[:, None, None, None] for x in np.polynomial.legendre.leggauss(4))
        a, b = np.sqrt((1 + t) / 2) * turns[:, None, None], np.sqrt((1 - t) / 2) * turns[:, None]
        a, b, phase, weights = np.broadcast_arrays(a, b, turns, w)
        rows = [[a, b], [-phase * b.conj(), phase * a.conj()]]
    return np.moveaxis(np.reshape(rows, (2, 2, -1)), -1, 0), weights.ravel() / weights.sum()


def random_scalar(rng, V, v, others, letters):
    """A trace, an entry, a corner or a determinant of a product, in SymPy and on arrays."""
    forms = [(V, v), (V.T, v.mT), (V.H, v.conj().mT), (V.conjugate(), v.conj())]
    factors = []
    for _ in range(letters):
        factors += [forms[rng.integers(4)], others[rng.integers(len(others))]]
    matrix, array = sp.MatMul(*(x for x, _ in factors)), factors[0][1]
    for _, factor in factors[1:]:
        array = array @ factor
    return [
        (Trace(matrix), np.einsum("dii->d", array)),
        (matrix[0, 1], array[:, 0, 1]),
        (MatrixElement(matrix, i, j), array[:, 1, 0]),
        (Trace(matrix[:p, :p]), array[:, 0, 0]),
    ][rng.integers(4)]


def fixed_matrices(rng, size):
    a, b = rng.normal(size=(2, size, size)) + 1j * rng.normal(size=(2, size, size))
    one = np.eye(size)
    pairs = [(A, a), (A.adjoint(), a.conj().T), (B.T, b.T), (B.inv(), np.linalg.inv(b))]
    return [*pairs, (Identity(n), one)], {A: a, B: b, n: size, i: 1, j: 0, p: 1}


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("V", [O, U], ids=str)
def test_against_quadrature_below_the_degree(V, seed):
    rng, (v, weights) = np.random.default_rng(seed), group_of_two(V.field)
    others, values = fixed_matrices(rng, 2)
    (f, x), (g, y) = (random_scalar(rng, V, v, others, letters) for letters in (2, 1))
    found = rmt.cumulant(abs(f) ** 2, g * sp.conjugate(g)).evaluate(values)
    x, y = abs(x) ** 2, abs(y) ** 2
    assert found == pytest.approx(weights @ (x * y) - (weights @ x) * (weights @ y), abs=1e-9)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("V", [O, U, Z], ids=str)
def test_mixed_families_against_scipy(V, seed):
    rng, draws = np.random.default_rng(seed), 10_000
    o, u = (group.rvs(3, draws, random_state=rng) for group in (ortho_group, unitary_group))
    x, real, imaginary = rng.normal(size=(3, draws, 3, 3))
    arrays = {O: o, U: u, X: x, Z: real + 1j * imaginary}
    others, values = fixed_matrices(rng, 3)
    f, y = random_scalar(rng, V, arrays[V], [*others[:2], *arrays.items()], 2)
    squares = abs(y) ** 2
    found = rmt.cumulant(abs(f) ** 2).evaluate(values)
    assert found == pytest.approx(squares.mean(), abs=4 * squares.std() / draws**0.5)


@pytest.mark.parametrize("size", [2, 4])
@pytest.mark.parametrize(("V", "group"), [(O, ortho_group), (U, unitary_group)], ids=["O", "U"])
def test_each_kind_of_scalar_against_scipy(V, group, size):
    rng, draws, V = np.random.default_rng(size), 5000, V.subs(n, size)
    v, (a, b) = group.rvs(size, draws, random_state=rng), 1 + rng.normal(size=(2, size, size))
    turned, array = A.subs(n, size) * V * B.subs(n, size) * V.H, a @ v @ b @ v.conj().mT
    for argument, values in [
        (Trace(turned**3), np.einsum("dii->d", array @ array @ array)),
        (abs(V[0, 0] * V[1, 1]) ** 4, abs(v[:, 0, 0] * v[:, 1, 1]) ** 4),
        (abs(Trace(V[1:, 1:])) ** 4, abs(np.einsum("dii->d", v[:, 1:, 1:])) ** 4),
        (sp.Determinant(turned + Identity(size)), np.linalg.det(array + np.eye(size))),
    ]:
        found = rmt.cumulant(argument).evaluate({A: a, B: b})
        assert abs(found - values.mean()) < 4 * values.std() / draws**0.5, argument


def test_sums_that_stay_in_the_result():
    below = sp.Sum(O[i, j] ** 2, (j, 0, i), (i, 0, n - 1))
    v, weights = group_of_two("real")
    expected = weights @ (np.tril(v) ** 2).sum(axis=(1, 2)) ** 2
    assert rmt.cumulant(below**2).evaluate({n: 2}) == pytest.approx(expected)


def test_the_sampled_check():
    corner = U[:2, :2] * U[:2, :2].adjoint()
    found = rmt.cumulant(sp.Determinant(corner), Trace(A * U * B * U.H) + O[0, 0] / 9)
    values = {A: np.diag([1, 2j, 0]), B: np.diag([1, 1, 0])}
    value, error = found.sample(values, draws=300)
    assert abs(value - found.evaluate(values)) < 4 * error < abs(value)


def test_the_weingarten_functions_print():
    found = fc.derive.weingarten(2)
    assert found.by_type == {
        (2,): -1 / (n * (n - 1) * (n + 2)),
        (1, 1): (n + 1) / (n * (n - 1) * (n + 2)),
    }
    assert found.lambdify()(n=3) == pytest.approx((-1 / 30, 4 / 30))
    assert fc.derive.weingarten(2, 1, field="complex").expr == (sp.Rational(1, 4),) * 2
    assert "zonal" in str(found)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rmt.cumulant(abs(U[0, 0])), "none of these"),
        (lambda: rmt.cumulant(sp.Determinant(U)), "numeric size"),
        (lambda: rmt.cumulant(1 / det(X + A, 2)), "Wishart"),
        (lambda: rmt.cumulant((U + A).inv()), "Wishart"),
        (lambda: rmt.cumulant(O[:p, :p].inv()), "Wishart"),
        (lambda: rmt.cumulant(O[0:4:2, 0:4:2]), "step"),
        (lambda: rmt.cumulant(O[0, 0] ** 10_000), "max_work"),
        (lambda: rmt.cumulant(O[0, 0] ** 40), "max_work"),
        (lambda: rmt.cumulant(det(X, 200) ** 2).evaluate(), "too large"),
        (lambda: rmt.cumulant(O[1, 1] ** 2).evaluate({n: 1}), "within its matrix"),
        (lambda: rmt.cumulant(O[:p, :p] ** 2).evaluate({n: 2, p: 3}), "within its matrix"),
        (lambda: rmt.cumulant(Trace(O) ** 4).evaluate(), "lacks n"),
        (lambda: rmt.cumulant(sp.sqrt(A) * U * U.H).evaluate({A: 1j * np.eye(2)}), "real"),
        (lambda: rmt.cumulant(O * O).sample({n: [2, 3]}), "one number"),
        (lambda: fc.derive.weingarten(40), "max_degree"),
        (lambda: fc.derive.weingarten(2, 2.5), "integer"),
    ],
    ids=itertools.count(),
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
