"""The replica curves against published values, closed forms, and their own printed equations."""

import numpy as np
import pytest
import scipy.special
import sympy as sp
from architectures import biased, committee, gated, one_filter, unit

import fcgp_sym as fc
from fcgp_sym._numerics.gaussian_vector import lattice

z, z1, z2 = sp.symbols("z z1 z2")
D = 100


def curve(net, teacher, ratios, **options):
    return fc.learning_curve(net, teacher, D * np.array(ratios), method="replica", **options)


def linear(d=D):
    return unit(d, lambda field: field)


def test_one_unit_against_a_plain_iteration_on_fixed_grids():
    found = curve(unit(D), fc.Teacher(sp.erf(2 * z), noise=0.05), [5, 0.5, 2, 5], noise=0.1)
    assert found.test == pytest.approx([0.04474, 0.5024, 0.1721, 0.04474], rel=1e-3)
    wanted = {
        "m": [1.4864, 0.4133, 1.0902],
        "q": [2.2661, 0.5016, 1.4106],
        "V": [0.0810, 0.6863, 0.2397],
    }
    for name, values in wanted.items():
        assert found.overlaps[name][:3, 0, 0] == pytest.approx(values, rel=1e-3)


@pytest.mark.slow
def test_a_committee_on_its_own_prior_specialises():
    net = committee(D, 2)
    found = curve(net, fc.Teacher(net, noise=0.01), [1, 3, 6], noise=0.01)
    assert found.test == pytest.approx([0.0884, 0.01646, 0.00536], rel=3e-3)
    wanted = [[0.3824, 0.3824], [0.7421, 0.2347], [0.9316, 0.0613]]
    assert found.overlaps["q"][:, 0] == pytest.approx(np.array(wanted), abs=1e-3)


def test_the_general_equations_keep_bayes_rule_where_it_is_not_imposed():
    net, link = unit(D), fc.Teacher(sp.tanh(z), noise=0.1)
    own, general = (curve(net, t, [1.5], noise=0.1) for t in (fc.Teacher(net, noise=0.1), link))
    m, q, V = (general.overlaps[name].item() for name in "mqV")
    assert (m, 1 - V) == pytest.approx((q, q), rel=1e-3)
    assert general.test == pytest.approx(own.test, rel=1e-3)
    assert general.info["free_energy"] == pytest.approx(own.info["free_energy"], rel=1e-3)


@pytest.mark.parametrize("estimate", ["mean", "minimum"])
def test_the_answer_meets_the_printed_equations(estimate):
    """The hats come from the printed L, f and G, by differences of log Z on plain grids."""
    net, teacher, ratio, noise = biased(D, 1), fc.Teacher(sp.sin(z) + 0.5), 3, 0.5
    found = curve(net, teacher, [ratio], noise=noise, estimate=estimate, rtol=1e-4)
    state = {name: value.item() for name, value in found.overlaps.items()}
    derived = fc.derive.replica_equations(net, teacher, estimate=estimate)
    printed = {str(e.lhs): e.rhs for step in derived.steps[1:4] for e in step.formulas}
    F, G, L = (sp.lambdify(sorted(printed[k].free_symbols, key=str), printed[k]) for k in "fGL")
    m, q, V, a, b = (state[name] for name in "mqVab")
    (nu, rest), p = lattice(2, 0.5)[0].T, lattice(2, 0.5)[1]
    omega, xi = m * nu + np.sqrt(q - m * m) * rest, np.linspace(-7, 7, 701)

    def log_Z(d_omega=0, d_nu=0, d_b=0):
        fields = (omega + d_omega)[:, None] + np.sqrt(V) * xi
        logs = -(xi**2) / 2 - L(F(a, b + d_b, fields), G(nu + d_nu)[:, None]) / noise
        if estimate == "mean":
            return scipy.special.logsumexp(logs, axis=1)
        low, top, high = (logs[np.arange(len(p)), logs.argmax(axis=1) + k] for k in (-1, 0, 1))
        return top - (high - low) ** 2 / (8 * (high + low - 2 * top))

    h = 0.03

    def g(**at):
        return (log_Z(h, **at) - log_Z(-h, **at)) / (2 * h)

    hats = {
        "mhat": ratio * p @ (g(d_nu=h) - g(d_nu=-h)) / (2 * h),
        "qhat": ratio * p @ g() ** 2,
        "Vhat": -ratio * p @ (log_Z(h) - 2 * log_Z() + log_Z(-h)) / h**2,
    }
    residuals = derived.lambdify()(m=m, q=q, V=V, v=1, rho=1, **hats)
    assert np.all(abs(np.ravel(residuals)) < 3e-3 * np.array([V, abs(m), q]))
    assert p @ (log_Z(d_b=h) - log_Z(d_b=-h)) / (2 * h) == pytest.approx(b / (ratio * D), abs=2e-4)


def test_the_printed_closed_form_is_the_one_that_is_solved():
    net = fc.Network(one_filter("w", D) + fc.weights("b", (1,))[0])
    teacher = fc.Teacher(sp.Max(z, 0), noise=0.1)
    found = curve(net, teacher, [0.7], noise=0.2)
    known = {name: value.item() for name, value in found.overlaps.items()}
    known |= {"alpha": 0.7, "sigma": 0.2**0.5}
    derived = fc.derive.replica_equations(net, teacher)
    for printed in (e for step in derived.steps[7:9] for e in step.formulas):
        values = {s: known[s.name] for s in printed.rhs.free_symbols}
        known[str(printed.lhs)] = float(printed.rhs.subs(values))
    assert known["epsilon"] == pytest.approx(found.test[0])
    given = {name: known[name] for name in ("m", "q", "V", "mhat", "qhat", "Vhat")}
    assert np.ravel(derived.lambdify()(v=1, rho=1, **given)) == pytest.approx(0, abs=1e-5)


def test_the_closed_form_and_the_rules_agree_on_a_linear_student():
    """A negligible bend sends the same problem through the rules."""
    teacher = fc.Teacher(z1 * z2 + sp.tanh(z1), noise=0.1)
    bent = unit(D, lambda field: field + sp.sin(field) / 10**9)
    for estimate in "mean", "minimum":
        first, second = (curve(n, teacher, [2], estimate=estimate) for n in (linear(), bent))
        for name in "test", "train":
            assert getattr(first, name) == pytest.approx(getattr(second, name), rel=2e-3)
        for name in "free_energy", "replicon":
            assert first.info[name] == pytest.approx(second.info[name], rel=2e-3)


def test_zero_noise_is_least_squares_with_its_peak():
    teacher = fc.Teacher(z, noise=0.1)
    found = curve(linear(), teacher, [0.5, 2], noise=0, estimate="minimum")
    assert found.test == pytest.approx([0.5 + 0.1, 0.1], rel=1e-4)
    assert found.train == pytest.approx([0, 0.05], abs=1e-6)
    with pytest.warns(fc.ApproximationWarning, match="n = 100 the test error is known only"):
        curve(linear(), teacher, [1], noise=0)


def test_endless_data_reach_the_classical_rate():
    found = curve(unit(D), fc.Teacher(sp.tanh(z), noise=0.1), [0.01, 1e6], noise=0.3)
    assert found.test[1] == pytest.approx(0.1 / 1e6, rel=2e-3)
    assert found.test[0] == pytest.approx(0.3943, rel=0.02)


def test_the_perceptron_meets_opper_and_haussler():
    """Bayes' rule errs on 0.442 / alpha of the points (Opper and Haussler 1991)."""
    found = curve(unit(D, sp.sign), sp.sign(z), [20], noise=0.1)
    assert np.arccos(np.sqrt(found.overlaps["q"].item())) / np.pi == pytest.approx(0.0221, rel=0.02)


def test_an_even_teacher_is_found_only_past_its_critical_ratio():
    net = unit(D, lambda field: field**2)
    teacher = fc.Teacher(net, noise=0.25)
    ratio = fc.transition.critical_ratio(teacher)
    before, after = curve(net, teacher, [0.97 * ratio, 1.03 * ratio], noise=0.25).overlaps["q"]
    assert before < 1e-4
    assert after > 5e-3


@pytest.mark.slow
def test_phase_retrieval_has_its_hard_phase():
    """Without noise it lies between n/d = 1 and 1.13 (Barbier et al., arXiv 1708.03395)."""
    net = unit(D, abs)
    with pytest.warns(fc.ApproximationWarning, match="n = 110 is in a hard phase"):
        found = curve(net, fc.Teacher(net, noise=1e-5), [0.95, 1.1, 1.16], noise=1e-5)
    assert list(found.info["hard"]) == [False, True, False]
    assert found.test[0] > 0.1
    assert np.all(found.test[1:] < 1e-3)
    assert found.info["ignorant"][1] > 0.1


def test_a_student_that_cannot_fit_at_low_noise_breaks_replica_symmetry():
    with pytest.warns(fc.ApproximationWarning, match="unstable at n = 200:"):
        found = curve(unit(D), z + z**2, [2, 50], noise=0.01)
    assert found.info["replicon"][0] > 1 > found.info["replicon"][1]


def test_the_stated_error_covers_the_gap_to_finer_rules():
    net, teacher = unit(D, lambda field: sp.Max(field, 0)), fc.Teacher(z + abs(z - 1), noise=0.1)
    rough, fine = (curve(net, teacher, [0.5, 4], noise=0.5, rtol=rtol) for rtol in (0.02, 1e-4))
    stated = rough.info["numerical_error"]["test"] + fine.info["numerical_error"]["test"]
    assert np.all(abs(rough.test / fine.test - 1) <= stated)
    assert np.all(stated < 0.02)


def test_a_teachers_readout_is_averaged_over_its_prior():
    """The error of ridge regression is linear in the teacher's strength."""
    drawn = fc.Teacher(fc.LinearCNN(1, D, 1), noise=0.1)
    w, x, s = (
        fc.weights("w", (D,), variance=1 / D),
        fc.inputs("x", (1, D)),
        sp.Symbol("s", integer=True),
    )
    student = fc.Network(sp.Sum(w[s] * x[0, s], (s, 0, D - 1)))
    found, wanted = (curve(student, t, [0.5], noise=0.1) for t in (drawn, fc.Teacher(z, noise=0.1)))
    assert found.test == pytest.approx(wanted.test, rel=3e-3)


@pytest.mark.slow
def test_ten_units_that_are_alike_act_as_a_noisy_linear_one():
    """Their sum is its linear part, and the rest is nearly Gaussian noise of a known variance."""
    net = committee(D, 10)
    found = curve(net, fc.Teacher(net, noise=0.05), [2], noise=0.05)
    gain, rest = 1 / np.pi, 1 / 3 - 1 / np.pi
    noise = rest + 0.05
    alike = curve(
        unit(D, lambda x: gain**0.5 * x), fc.Teacher(gain**0.5 * z, noise=noise), [2], noise=noise
    )
    assert found.test == pytest.approx(alike.test + rest, rel=0.03)
    assert np.ptp(found.overlaps["q"]) < 0.01


@pytest.mark.parametrize(
    ("net", "teacher", "options", "piece"),
    [
        (lambda: committee(D, 30), z, {}, "30 filters"),
        (lambda: unit(D), z, {"noise": 0}, "noise=0"),
        (lambda: unit(D, sp.sign), z, {"estimate": "minimum"}, r"step sign\(lambda_1\)"),
        (lambda: unit(D), committee(D, 30), {}, "teacher is outside"),
        (lambda: unit(D), sp.log(z), {}, "real and finite on normal inputs"),
        (lambda: gated(D, 1), (np.eye(D), np.ones(D)), {}, "needs a Teacher"),
    ],
)
def test_a_refusal_names_the_piece_in_the_way(net, teacher, options, piece):
    with pytest.raises(ValueError, match=piece):
        curve(net(), teacher, [0.5], **options)


@pytest.mark.parametrize("option", [{"max_nodes": 1000}, {"seconds": 1e-9}])
def test_work_past_a_limit_is_refused(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        curve(unit(D), z, [1], **option)


def test_long_work_is_refused_before_it_starts():
    net = committee(D, 4)
    with pytest.raises(ValueError, match=r"would take [\d,]+ s or more, and seconds is 60"):
        curve(net, fc.Teacher(net, noise=0.1), np.arange(1, 500), noise=0.1, seconds=60)
    net = fc.QuadraticFCN(30, 20)
    with pytest.raises(ValueError, match="20 filters are not few beside their 30 entries"):
        curve(net, fc.Teacher(net, noise=1), [4], noise=20)
