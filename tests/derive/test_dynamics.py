import architectures as nets
import numpy as np
import pytest
import sympy as sp
from training_cases import relu, soft, z1, z2

import fcgp_sym as fc

d = sp.Symbol("d", integer=True, positive=True)


def sides(derivation):
    """The right sides by name, in symbols without assumptions."""
    plain = {symbol: sp.Symbol(symbol.name) for symbol in derivation.equations.free_symbols}
    return {str(e.lhs): e.rhs.xreplace(plain) for e in derivation.equations}


def test_phase_retrieval_closes_by_wicks_theorem():
    found = sides(fc.derive.sgd_equations(nets.unit(d, lambda z: z**2), z1**2))
    M, Q, rate, size = sp.symbols("M_11 Q_11 eta_w d")
    noise = 4 * (15 * Q**3 - 6 * Q**2 - 24 * Q * M**2 + 3 * Q + 12 * M**2)
    expected = {
        "dM_11": -6 * rate * M * (Q - 1),
        "dQ_11": -4 * rate * (3 * Q**2 - Q - 2 * M**2) + rate**2 * size * noise,
        "epsilon": 3 * Q**2 - 2 * Q - 4 * M**2 + 3,
    }
    assert {name: sp.expand(found[name] - expected[name]) for name in found} == dict.fromkeys(
        expected, 0
    )


def test_the_batch_the_decay_and_the_noise_may_be_symbols():
    batch, decay, noise = sp.symbols("b gamma sigma", positive=True)
    net, teacher = nets.unit(d, lambda z: z), fc.Teacher(z1, noise=noise)
    found = sides(fc.derive.sgd_equations(net, teacher, batch=batch, weight_decay=decay))
    M, Q, rate, size, batch, decay, noise = sp.symbols("M_11 Q_11 eta_w d b gamma sigma")
    expected = -2 * rate * (Q - M + decay * Q) + rate**2 * size * (Q - 2 * M + 1 + noise) / batch
    assert sp.expand(found["dQ_11"] - expected) == 0


def test_five_units_derive_each_kind_of_integral_once():
    derived = fc.derive.sgd_equations(nets.committee(d, 5), nets.committee(d, 5))
    assert len(derived.integrals) == 3
    assert None not in derived.integrals.values()
    assert len(str(derived).splitlines()) < 160


@pytest.mark.parametrize(
    ("net", "link", "kept"),
    [
        (nets.committee(d, 2, lambda z: z**2), z1**2 + z2**2, "M_11 M_12 Q_11 Q_12"),
        (nets.committee(d, 3, lambda z: z**2), z1**2 + z2**2, "M_11 Q_11 Q_12"),
        (nets.committee(d, 2, lambda z: z**2), z1**2 + z2, "M_11 M_12 Q_11 Q_12"),
        (nets.biased(d, 3, activation=lambda z: z), z1, "M_11 Q_11 Q_12 a_0 b_0"),
    ],
)
def test_symmetry_keeps_one_equation_for_each_orbit(net, link, kept):
    found = sides(fc.derive.sgd_equations(net, link, symmetric=True))
    assert list(found) == [*(f"d{name}" for name in kept.split()), "epsilon"]
    names = {str(symbol) for symbol in sp.Tuple(*found.values()).free_symbols}
    assert {name for name in names if not name.startswith(("eta", "d"))} == set(kept.split())


def test_a_mean_with_no_closed_form_stays_a_symbol():
    derived = fc.derive.sgd_equations(nets.unit(d), sp.erf(z1))
    assert str(sides(derived)["dM_11"]) == "-A_11*eta_w"
    assert "quadrature" in str(derived)


@pytest.mark.parametrize(
    ("link", "exponent"),
    [
        (relu(z1), 1),
        (abs(z1), 2),
        (z1**3 - 3 * z1, 3),
        (z1 * z2**2 - z1, 3),
        (sp.hermite_prob(6, z1) + 2, 6),
        (sp.sign(z1) * sp.sign(z2), 2),
        (sp.tanh(z1 * z2), 2),
        (soft(z1) - z1 / sp.sqrt(sp.pi), 3),
    ],
    ids=str,
)
def test_information_exponent(link, exponent):
    derived = fc.derive.sgd_equations(nets.unit(d, lambda z: z), link)
    assert derived.information_exponent == exponent


@pytest.mark.parametrize("loss", ["mse", "cross-entropy"])
def test_the_slopes_of_dmft_are_those_of_the_real_network(loss):
    net, x = nets.biased(3, 1), np.array([0.3, -1.0, 0.5])
    start = {"w": np.array([[0.2, 0.4, -0.7]]), "a": np.array([1.3]), "b": np.array([0.6])}
    slopes = fc.derive.dmft_equations(net, z1, loss=loss).lambdify()
    delta, g_a, g_b = slopes(lambda_1=start["w"][0] @ x, a=1.3, b=0.6, y=1)
    after = fc.train(net, [x], [1], rate=1, steps=1, start=start, loss=loss).weights
    for name, gradient in ("w", delta * x), ("a", g_a), ("b", g_b):
        assert np.allclose(start[name] - after[name], gradient)


@pytest.mark.parametrize("derive", [fc.derive.sgd_equations, fc.derive.dmft_equations])
def test_names_the_piece_in_the_way(derive):
    with pytest.raises(ValueError, match="size C is symbolic"):
        derive(fc.FCN(activation="erf"), z1)
    with pytest.raises(ValueError, match="different windows"):
        derive(nets.unit(6), fc.CNN(2, 3, 1, activation="erf"))


def test_a_deep_linear_network_prints_in_matrices():
    equations = fc.derive.sgd_equations(fc.DeepLinearFCN(6, (8, 5)), sp.Symbol("z"))
    assert [equation.lhs.shape for equation in equations.expr] == [(8, 1), (8, 8), (45, 1)]
