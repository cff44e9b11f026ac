"""Haar and complex matrices at large sizes, against closed forms and SciPy's samples."""

import mpmath
import numpy as np
import pytest
import sympy as sp
from scipy.stats import ortho_group, unitary_group

import fcgp_sym as fc
from fcgp_sym import rmt
from fcgp_sym.rmt._finite import next_order
from fcgp_sym.rmt._law import Law

N = 200
n, k, m, gamma = sp.symbols("n k m gamma", positive=True)
z = sp.Symbol("z")
I, B = sp.Identity(N), sp.MatrixSymbol("B", N, N)
O, U = rmt.haar("O", N), rmt.haar("U", N, field="complex")
P, D = rmt.covariance("P", N, [0, 1]), rmt.covariance("D", N, [1, 3])
Z = rmt.gaussian("Z", N, N, variance=1 / (2 * N), field="complex")
GROUPS = {"real": ortho_group, "complex": unitary_group}

# Each takes two Haar matrices, a Gaussian and two fixed ones, as symbols or as arrays.
HERMITIAN = {
    "sum": lambda U, V, X, A, B: A + U @ B @ star(U),
    "product": lambda U, V, X, A, B: A @ U @ B @ star(U) @ A,
    "inverse": lambda U, V, X, A, B: inverse(X @ star(X) + U @ B @ star(U)),
    "truncation": lambda U, V, X, A, B: U[:150, :120] @ star(U[:150, :120]),
    "compression": lambda U, V, X, A, B: (A + U @ B @ star(U))[:120, :120],
    "two": lambda U, V, X, A, B: (A @ U + V) @ star(A @ U + V),
}
OTHERS = {
    "inside the circle": lambda U, V, X, A, B: inverse(A @ U + B / 9) @ U,
    "outside the circle": lambda U, V, X, A, B: inverse(U + 2 * B + V @ A / 4),
    "transposed": lambda U, V, X, A, B: U @ A @ U.T @ B,
    "twice": lambda U, V, X, A, B: inverse(U @ U + star(U) @ star(U) + 3 * A),
}


def star(x):
    return x.conj().T if isinstance(x, np.ndarray) else x.adjoint()


def inverse(x):
    return np.linalg.inv(x) if isinstance(x, np.ndarray) else x.inv()


def both(family, field):
    """The expression, and a sample of it."""
    rng, diagonals = (
        np.random.default_rng(0),
        (np.repeat([1, 2], N // 2), np.repeat([1, 3], [150, 50])),
    )
    x = rng.normal(size=(N, 2 * N, 2)) @ ([1, 0] if field == "real" else [0.5**0.5, 0.5**0.5 * 1j])
    arrays = *GROUPS[field].rvs(N, size=2, random_state=rng), x / N**0.5, *map(np.diag, diagonals)
    symbols = (
        *(rmt.haar(name, N, field=field) for name in "UV"),
        rmt.gaussian("X", N, 2 * N, variance=1 / N, field=field),
        *(rmt.covariance(name, N, x) for name, x in zip("AB", diagonals, strict=True)),
    )
    return family(*symbols), family(*arrays)


@pytest.mark.parametrize("field", GROUPS)
@pytest.mark.parametrize("name", HERMITIAN | OTHERS)
def test_a_trace_is_that_of_a_sample(name, field):
    expr, sample = both((HERMITIAN | OTHERS)[name], field)
    size = np.linalg.norm(sample) / len(sample) ** 0.5
    assert abs(rmt.trace(expr).evaluate(warn=False) - np.trace(sample) / len(sample)) < 0.015 * size


@pytest.mark.parametrize("field", ["real", pytest.param("complex", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", HERMITIAN)
def test_a_spectrum_is_that_of_a_sample(name, field):
    expr, sample = both(HERMITIAN[name], field)
    law, values, cut = rmt.spectrum(expr), np.linalg.eigvalsh(sample), sp.Symbol("cut")
    cuts = np.linspace(values[0], values[-1], 12)[1:-1]
    below = rmt.average(sp.Heaviside(cut - z), law, {cut: cuts})
    assert below == pytest.approx((values[:, None] < cuts).mean(axis=0), abs=0.02)
    ends = [*law.edges, *(atom.position for atom in law.atoms)]
    assert (min(ends), max(ends)) == pytest.approx(values[[0, -1]], abs=0.06 * values[-1])
    for position, mass in law.atoms:
        assert mass == pytest.approx(np.mean(abs(values - position) < 1e-9))
    assert np.median(abs(law.sample()[0] - values)) < 0.01 * values[-1]


@pytest.mark.parametrize("W", [O, U], ids=GROUPS)
def test_two_projections_sum_to_the_arcsine_law(W):
    total, x = P + W * P * W.adjoint(), np.array([1e-6, 0.3, 1, 1.9])
    law, arcsine = rmt.spectrum(total), 1 / (np.pi * np.sqrt(x * (2 - x)))
    assert (law.edges, law.atoms) == ((0, 2), ())
    assert law.density(x) == pytest.approx(arcsine, rel=1e-9)
    # Two roots of the equations cross at 1.
    assert rmt.density(total, [*x, 3]) == pytest.approx([*arcsine, 0], rel=1e-9)
    assert rmt.average(sp.log(z), law) == pytest.approx(-np.log(2))


def test_a_truncation_has_wachters_law():
    corner = rmt.haar("U", n, field="complex")[:k, :m]
    law = rmt.spectrum(corner * corner.adjoint(), {n: 100, k: 80, m: 50}, dps=25)
    assert [mpmath.nstr(x, 24) for x in law.edges] == ["0.1", "0.9"]
    assert np.array(law.atoms, dtype=float) == pytest.approx(np.array([[0, 3 / 8], [1, 3 / 8]]))


def test_a_sum_of_haar_matrices_has_kestens_law():
    law, x = rmt.spectrum(O + O.T + U + U.adjoint()), np.linspace(-3, 3, 7)
    assert law.density(x) == pytest.approx(2 * np.sqrt(12 - x**2) / (np.pi * (16 - x**2)))


def test_hermitian_gaussian_matrices_have_real_spectra():
    for gue in (Z + Z.adjoint(), sp.I * (Z - Z.adjoint())):
        assert rmt.spectrum(gue).edges == pytest.approx((-2, 2))
    Y = rmt.gaussian("Y", N, 4 * N, variance=1 / (4 * N), field="complex")
    assert rmt.spectrum(Y * Y.adjoint()).edges == pytest.approx((0.25, 2.25))
    assert rmt.trace(Y * Y.T).evaluate() == 0


@pytest.mark.parametrize("expr", [O, Z + Z.T, U * D * U.T], ids=str)
def test_a_complex_spectrum_is_refused(expr):
    with pytest.raises(ValueError, match="no real spectrum"):
        rmt.spectrum(expr)


def test_a_pole_of_the_cavity_is_no_feature_of_the_law():
    """It has one in the middle of this gap, and one at 9 in the second law's band."""
    total = D + O * P * O.T
    assert rmt.spectrum(total).edges == (1, 2, 3, 4)
    assert rmt.density(total, 2.5) == 0
    assert rmt.trace((total - 2.5 * I) ** -2).evaluate(warn=False) == pytest.approx(4 / 3)
    shifted = 3 * I + O * O.T**2
    assert rmt.spectrum(shifted * shifted.T).density(9) == pytest.approx(1 / (np.pi * 35**0.5))


@pytest.mark.parametrize("theta", [6, 5000])
def test_outliers_of_a_turned_spike(theta):
    """They solve ``theta * mean(1 / (x - D)) = 1``, and the overlap is the slope in theta."""
    root = np.sqrt(theta**2 + 4)
    expected = np.array([[2 + (theta + x) / 2, (1 + theta / x) / 2] for x in (-root, root)])
    spike = {B: np.diag([theta] + [0] * (N - 1))}
    for expr in (D + O * B * O.T, D + theta * U[:, :1] * U[:, :1].adjoint()):
        found = np.array(rmt.spectrum(expr, spike).outliers)
        assert found == pytest.approx(expected, rel=1e-6, abs=1e-9)


def test_an_outlier_of_a_free_sum_is_the_same_from_either_side():
    spike = {B: np.diag([-6] + [0] * 99 + [1] * 100)}
    found = np.array(rmt.spectrum(D + O * B * O.T, spike).outliers)
    assert found == pytest.approx(np.array(rmt.spectrum(B + O * D * O.T, spike).outliers))
    W = ortho_group.rvs(N, random_state=0)
    values, vectors = np.linalg.eigh(np.diag(np.repeat([1, 3], 100)) + W @ spike[B] @ W.T)
    assert found[0] == pytest.approx([values[0], (vectors[:, 0] @ W[:, 0]) ** 2], rel=0.04)
    assert len(found) == 2


def test_fixed_matrices_that_do_not_commute():
    rng, C = np.random.default_rng(0), sp.MatrixSymbol("C", 6, 6)
    F, W = sp.MatrixSymbol("F", 6, 6), rmt.haar("W", 6)
    f, c = rng.normal(size=(2, 6, 6)) / 4
    trace = rmt.trace((F * W * C * W.T + C.T * W + 4 * sp.Identity(6)).inv() * F)
    big_f, big_c, w = (
        np.kron(f, np.eye(50)),
        np.kron(c, np.eye(50)),
        ortho_group.rvs(300, random_state=0),
    )
    sample = np.linalg.solve(big_f @ w @ big_c @ w.T + big_c.T @ w + 4 * np.eye(300), big_f)
    assert trace.evaluate({F: f, C: c}, warn=False) == pytest.approx(
        np.trace(sample) / 300, abs=2e-4
    )


@pytest.mark.parametrize("field", GROUPS)
def test_the_next_order_is_that_of_the_exact_mean(field):
    W, X = rmt.haar("W", n, field=field), rmt.gaussian("X", n, n, variance=1 / n, field=field)
    expr = (W + W.T + W.adjoint() + X * W * X.adjoint()) ** 4 + W * X * X.T * W.adjoint()
    size, trace = 10**6, rmt.trace(expr)
    exact = rmt.cumulant(sp.Trace(expr)).expr.subs(n, size) / size
    term = next_order(trace._problem.at({n: size}))
    assert term.real == pytest.approx(float(exact) - trace.evaluate({n: size}), rel=1e-3)


def test_fluctuations_through_several_parts_of_one_matrix():
    """They decide which root is physical, and give the next order."""
    W = rmt.haar("W", 5 * n)
    part = (W + W.T)[:, : 2 * n] * W.T[: 2 * n, :]
    trace, size = rmt.trace((part + part.T) ** 2), 10**6
    exact = rmt.cumulant(sp.Trace(trace.matrix)).expr.subs(n, size) / (5 * size)
    term = next_order(trace._problem.at({n: size}))
    assert term.real == pytest.approx(float(exact) - trace.evaluate({n: size}), rel=1e-3)
    # In a band they neither grow nor shrink.
    law = Law(part + part.T, {n: size})
    path = law.stieltjes
    here = path.land(path.walk(law.above, 1.5 + 0.1j, 1.5), 0)
    g = path.at(here.z).resolvent(u := here.v[:, :-1])
    assert here.s.imag > 0.1
    assert path.pencil.contraction(g, path.point.image(u, g)) == pytest.approx(1)


def test_the_printed_equations_are_solved(tmp_path):
    corner, X = rmt.haar("W", n, field="complex")[:k, :m], rmt.gaussian("X", k, n, variance=1 / n)
    trace = rmt.trace((corner * corner.adjoint() + X * X.T + gamma * sp.Identity(k)).inv())
    at = {n: 1000, k: 300, m: 500, gamma: 0.5}
    for each in (trace, trace.diff(m)):
        solution = at | each.solve(at)
        residuals = [float((e.lhs - e.rhs).xreplace(solution)) for e in each.equations]
        assert residuals == pytest.approx([0] * len(each.unknowns), abs=1e-13)
        assert float(each.expr.xreplace(solution)) == pytest.approx(each.evaluate(at))
    step = np.diff(trace.evaluate(at | {m: [499.9, 500.1]})).item() / 0.2
    assert trace.diff(m).evaluate(at) == pytest.approx(step)
    assert "K = A - A S K" in str(trace)
    assert r"\dagger" in trace.latex()
    fc.save(trace, tmp_path / "trace.npz")
    assert fc.load(tmp_path / "trace.npz").equations == trace.equations


def test_elimination_gives_the_arcsine_laws_equation():
    s = sp.Symbol("s")
    (equation,) = rmt.eliminate({s: (P + O * P * O.T - z * I).inv()}, at={z: -1.3}).expr
    assert sp.expand(equation.lhs) == sp.expand(s**2 * z * (z - 2) - 1)


def test_bad_values_are_named():
    corner = rmt.haar("W", n)[:k, :]
    with pytest.raises(ValueError, match="beside a slice"):
        rmt.trace(corner * corner.T).evaluate({n: 10, k: 12})
    with pytest.raises(ValueError, match="singular"):
        rmt.trace((O + I).inv()).evaluate()
    with pytest.raises(ValueError, match="evaluate gives the trace"):
        rmt.trace((O + I / 2).inv()).solve()
