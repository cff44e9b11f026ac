"""Each solver's answer, under default options, in the equation that prints."""

import numpy as np
import pytest
import scipy.optimize
import sympy as sp

import fcgp_sym as fc
from fcgp_sym import derive
from fcgp_sym.derive._large_data import fluctuating, tilt
from fcgp_sym.derive._large_data.equations import link_of
from fcgp_sym.derive._large_data.windows import windows
from fcgp_sym.ek import _fluctuating
from fcgp_sym.ek._saddle import at_n
from fcgp_sym.ek._teacher import student

pytestmark = pytest.mark.filterwarnings("ignore:At n=.* the large-data equations")

z = sp.Symbol("z")
DATA = {"n": 30, "noise": 1, "teacher_norm": 3}


def at(expr, **values):
    """A formula's value, with its symbols given by name."""
    symbols = list(expr.free_symbols)
    return sp.lambdify(symbols, expr, "scipy")(*(values[symbol.name] for symbol in symbols))


def assert_holds(equations, tolerance=1e-8, **values):
    for one in equations if isinstance(equations, sp.Tuple) else [equations]:
        assert at(one.lhs, **values) == pytest.approx(at(one.rhs, **values), rel=tolerance)


def test_eq_16():
    net = fc.LinearCNN(4, 10, 8, var_a=2, var_w=0.7)
    r, printed = fc.ek.solve(net, **DATA), derive.ek_equations(net)
    assert_holds(printed.expr, alpha=r.alpha_train, q=r.q_train, **DATA)


def test_eq_16_for_two_channels():
    net = fc.LinearCNN(4, 10, 8)
    r = fc.ek.solve(net, n=30, teacher_norm=[3, 1])
    alphas = {"alpha_1": r.alpha_train[0], "alpha_2": r.alpha_train[1], "q": r.q_train}
    printed = derive.ek_equations(net, teacher_channels=2).expr
    assert_holds(printed, **alphas, teacher_norm_1=3, teacher_norm_2=1, n=30, noise=1)


def test_the_finer_theory_of_eq_16():
    net = fc.LinearCNN(4, 10, 8)
    printed, r = derive.ek_equations(net).fluctuations, fc.ek.solve(net, **DATA)
    given = np.array([4, 10, 8, 30, 1, 1 / 40, 3, 0, 0])
    unknowns = np.exp(_fluctuating.root(given[:, None], np.array([r.Q]))[:, 0])
    names = map(str, (*_fluctuating.GIVEN, *fluctuating.UNKNOWNS))
    values = dict(zip(names, (*given, *unknowns), strict=True))
    for one in printed.definitions:
        values[one.lhs.name] = at(one.rhs, **values)
    assert_holds(printed.expr, 1e-5, **values)
    assert r.info["error"]["Q"] == pytest.approx(abs(r.Q / at(printed.results["Q"], **values) - 1))
    shown = [formula for step in printed.steps for formula in step.formulas]
    assert all(one in shown for one in printed.expr)


def test_a_sum_of_squares():
    net = fc.QuadraticFCN(5, 12, var_w=0.7)
    r = fc.ek.solve(net, **DATA)
    assert_holds(derive.ek_equations(net).expr, alpha=r.alpha, beta=r.beta, **DATA)


def unknowns(r):
    return {"c": r.scale, "c_across": r.scale_across, "s": r.s, "mse": r.mse}


@pytest.mark.parametrize("net", [fc.DeepLinearCNN(4, 10, (8, 8)), fc.DeepLinearFCN(9, (5, 20, 7))])
def test_a_deep_linear_network(net):
    printed, values = derive.ek_equations(net), unknowns(fc.ek.solve(net, **DATA)) | DATA
    assert_holds(printed.expr, **values)
    residuals = printed.lambdify()(*(values[symbol.name] for symbol in printed.arguments))
    assert np.abs(residuals).max() < 1e-8


def test_a_deep_linear_network_on_a_link():
    net, link = fc.DeepLinearCNN(4, 10, (8, 8)), 3 * z + z**2 - 1
    r = fc.ek.solve(net, n=30, teacher=link)
    assert_holds(derive.ek_equations(net, teacher=link).expr, outside=2, **unknowns(r), **DATA)


@pytest.mark.parametrize("net", [fc.LinearCNN(3, 6, 20), fc.DeepLinearCNN(3, 6, (20, 9))])
def test_a_covariance(net):
    spectrum, filter_ = np.arange(1.0, 7) ** -1.5, np.cos(np.arange(6))
    r = fc.ek.solve(net, spectrum=spectrum, alignment=filter_, **DATA)
    printed, g = derive.ek_equations(net, covariance=True), filter_ * np.sqrt(spectrum)
    values = unknowns(r) | DATA | {"lambda": spectrum / 18, "g": 3 * g / np.linalg.norm(g)}
    sums = {name.name: at(summand, **values).sum() for name, summand in printed.sums.items()}
    assert_holds(printed.expr, **sums, **values)


def test_a_linear_network_on_a_link():
    net, link = fc.LinearCNN(4, 10, 8), 3 * z + z**2
    r = fc.ek.solve(net, n=30, teacher=link)
    assert_holds(derive.ek_equations(net, teacher=link).expr, 1e-5, alpha=1 - r.learned[1], s=r.s)


def test_a_single_index_teacher():
    """The printed density and features, on a product rule of this test's own."""
    net, link = fc.FCN(7, 30, activation="erf"), z + z**3 / 4
    printed, shape = derive.ek_equations(net, teacher=link), windows(net)
    found = at_n(student(shape, link_of(shape, link)), 100, 1, True, None)
    assert fc.ek.solve(net, n=100, teacher=link).s == pytest.approx(found.s, rel=1e-4)
    shown = {str(f.lhs): f.rhs for step in printed.steps for f in step.formulas if f.is_Equality}

    (r, by_r), (t, by_t) = (np.polynomial.legendre.leggauss(size) for size in (120, 60))
    r, (x, by_x) = 3 * (r[:, None] + 1), np.linspace(-12, 12, 2401, retstep=True)
    normal = by_x * np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi)
    outputs = at(sp.erf(z), z=r * x) * normal
    feature = shown["phi[j, p]"] / sp.IndexedBase("c")[tilt.j + tilt.p]
    modes, features, y = list(zip(found.nodes.j, found.nodes.p, strict=True)), [], []
    for j, p in modes:
        own, whole = (at(tilt.hermite(int(m), z), z=x) for m in (j, j + p))
        features.append(at(feature.subs({tilt.j: j, tilt.p: p}), t=t) * (outputs @ whole)[:, None])
        y.append((p == 0) * np.sum(normal * own * at(link, z=x)))
    J = np.tensordot(found.u, features, 1)
    density = np.outer(by_r, by_t) * at(shown["P"], r=r, t=t, J=J)

    (mean,) = printed.expr.atoms(sp.core.function.AppliedUndef)
    weight = at(mean.args[0] / sp.IndexedBase("phi")[tilt.j, tilt.p], J=J)
    means = np.tensordot(features, weight * density, 2) / density.sum()
    plain = {v: sp.Symbol(str(v.base)) for v in printed.expr.atoms(sp.Indexed)}
    residual = (printed.expr.lhs - printed.expr.rhs).xreplace(plain | {mean: sp.Symbol("E")})
    assert abs(at(residual, s=found.s, u=found.u, y=np.array(y), E=means)).max() < 1e-4
    assert_holds(
        sp.Eq(sp.Symbol("s"), shown["s"]),
        1e-4,
        s=found.s,
        V=found.spectrum.sums(found.s)[0],
        n=100,
        noise=1,
    )


@pytest.mark.parametrize("noise", [1, 0])
def test_a_learning_curve(noise):
    k, printed = np.arange(1.0, 200), derive.learning_curve()
    r = fc.ek.learning_curve(k**-2, 1 / k, n=30, noise=noise, label_noise=0.2)
    values = {"lambda": k**-2, "g": 1 / k, "s": r.s, "n": 30, "noise": noise, "label_noise": 0.2}
    values |= {name.name: at(summand, **values).sum() for name, summand in printed.sums.items()}
    assert_holds(printed.fixed_point, **values)
    power = np.sum(k**-2)
    found = [r.alpha_train * power, r.alpha_test * power, r.error, r.variance]
    assert [at(formula, **values) for formula in printed.expr] == pytest.approx(found)


@pytest.mark.parametrize("criterion", [{}, {"criterion": "edge"}])
def test_the_critical_width(criterion):
    net, data = fc.LinearCNN(4, 10, 8), DATA | {"n": 300}
    C, q = (
        fc.transition.critical_channels(net, **data, **criterion),
        fc.ek.solve(net, **data).q_train,
    )
    polynomial = derive.critical_channels(net, **criterion).expr.lhs
    below, above = (at(polynomial, r=np.sqrt(10 / C) * (1 + d), q=q, **data) for d in (-1e-9, 1e-9))
    assert below * above < 0


def test_the_phase_diagram():
    net, C = fc.LinearCNN(4, 10), np.array([2.5, 80])
    grid, q = (
        fc.transition.phase_diagram(net, C=C, **DATA),
        fc.ek.solve(net.subs(C=2), **DATA).q_train,
    )
    assert_holds(derive.ek_equations(net).expr, alpha=grid.alpha_train, C=C, q=q, **DATA)


def test_the_spiked_spectrum():
    law = fc.transition.spectrum(fc.LinearCNN(4, 10, 80), **DATA | {"n": 300})
    printed = derive.spiked_spectrum().lambdify()(Q=law.Q, r=np.sqrt(10 / 80))
    assert law.detached
    assert printed == pytest.approx((law.outlier, law.overlap))


def test_coexistence():
    """Three of the four equations place the second peak, and the fourth must then hold."""
    net, link = fc.FCN(20, activation="erf"), z + (z**3 - 3 * z) / 5
    C = fc.transition.critical_channels(net, n=2000, teacher=link, criterion="coexistence")
    printed = derive.critical_channels(net, teacher=link)
    (s,) = (symbol for symbol in printed.arguments if symbol.name == "s")
    points = sp.lambdify(s, printed.points.subs(sp.Symbol("noise", positive=True), 1))
    values = {"C": C, "s": scipy.optimize.brentq(lambda s: points(s) - 2000, 1e-4, 1, xtol=1e-16)}
    residuals = printed.lambdify()
    peak = scipy.optimize.root(
        lambda x: residuals(r=x[0], t=np.tanh(x[1]), u_1=x[2], **values)[1:], [1.3, 1.4, 40]
    ).x
    assert np.abs(residuals(r=peak[0], t=np.tanh(peak[1]), u_1=peak[2], **values)).max() < 1e-6


@pytest.mark.parametrize("activation", [sp.tanh(z), sp.erf(z)], ids=str)
def test_the_edge_of_chaos(activation):
    var_w = fc.transition.critical_variance(activation, var_b=0.05)
    K = fc.transition.fixed_point(activation, var_w=var_w, var_b=0.05).K
    x, weights = np.polynomial.hermite_e.hermegauss(150)
    m, s = (
        np.average(at(f**2, z=np.sqrt(K) * x), weights=weights)
        for f in (activation, activation.diff(z))
    )
    assert_holds(
        derive.edge_of_chaos(activation).expr, 1e-6, var_w=var_w, var_b=0.05, K=K, m=m, s=s
    )
