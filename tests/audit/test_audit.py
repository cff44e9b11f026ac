"""The audit of Naveh & Ringel, and the same check on a user's own claim."""

import pickle
import re

import numpy as np
import pytest
import sympy as sp
from tex import pdflatex

import fcgp_sym as fc
from fcgp_sym import audit, derive
from fcgp_sym._papers.claims import linear_cnn, quadratic_fcn

AGREE = {"7", "8", "10", "13", "14", "15", "16", "19", "20", "IV.2", "IV.5", "Fig. 2"}
AGREE |= {"A.27", "A.34", "B.4", "B.6", "F.23", "F.24"}
AGREE |= {"C.5", "E.4", "App. E.2", "F.18", "F.22", "F.28", "I.3", "I.4", "App. I eigenvalues"}
DIFFER = {"11", "17", "18", "App. C", "E.9", "F.29", "G.11", "G.12", "App. I decay", "I.13", "I.14"}
DIFFER |= {"B.3", "B.5"}
DIFFER |= {"I.16", "I.17", "I.22", "I.23", "I.16 to I.19", "I.20 to I.21", "I.21 to I.22"}

x, y, N, S, C, M, d = sp.symbols("x y N S C M d")
a, m = sp.Symbol("a", positive=True), sp.Symbol("m", integer=True, positive=True)
T = sp.MatrixSymbol("T", N, S)


@pytest.fixture(scope="module")
def report():
    return audit.run()


def test_verdicts(report):
    assert {f.equation: f.holds for f in report} == {e: e in AGREE for e in AGREE | DIFFER}


@pytest.mark.parametrize("equation", sorted(DIFFER))
def test_each_arbiter_fits_the_derivation_alone(report, equation):
    finding = report[equation]
    assert finding.arbiter.supports == "derived"
    assert finding.difference != 0
    assert all(word in repr(finding) for word in ("printed", "derived", "difference", "measured"))


def test_evidence_has_the_known_numbers(report):
    assert report["17"].arbiter.derived == pytest.approx((0.9889, 0.0247), abs=5e-5)
    assert report["17"].arbiter.printed == pytest.approx((1.0278, 0.0494), abs=5e-5)
    assert sp.cancel(report["G.11"].printed / report["G.11"].derived) == 2
    assert re.findall(r"\d,\d+", report["F.29"].note) == ["6,300", "5,040"]
    assert "gives 473" in report["18"].note


def test_verdicts_follow_the_printed_formula(monkeypatch):
    monkeypatch.setattr(linear_cnn, "_SPIKE", linear_cnn._SPIKE / 2)
    monkeypatch.setattr(quadratic_fcn, "_EIGENVALUES", quadratic_fcn._EIGENVALUES[::-1])
    spike, eigenvalues = audit.run("G.11", "App. I eigenvalues")
    assert (spike.holds, spike.arbiter.supports, eigenvalues.holds) == (True, "both", False)
    assert "note" not in repr(spike)


def test_report_prints(report):
    text, latex = str(report), report.latex()
    assert max(map(len, text.splitlines())) <= 100
    assert f"{len(AGREE)} of {len(report)} agree" in " ".join(text.split())
    assert "main results" in " ".join(text.split())
    assert "main results" not in str(audit.run(16))
    assert len(re.findall(r"(?<!\\){", latex)) == len(re.findall(r"(?<!\\)}", latex))
    assert report._repr_markdown_().count("$$") == 2 * len(report)
    assert str(pickle.loads(pickle.dumps(report))) == text


def test_report_compiles(report, tmp_path):
    assert max(pdflatex(tmp_path, report.latex(document=True)), default=0) <= 355


def test_each_verdict_has_its_evidence(report):
    assert all(f.counterexample is not None for f in report if not f)
    assert {f.equation for f in report if f and not f.proved} <= {"7", "App. E.2"}


def test_unknown_equation(report):
    with pytest.raises(ValueError, match=r"Z\.1, but the audit covers"):
        audit.run("Z.1")
    with pytest.raises(KeyError, match=r"F\.29"):
        report["Z.1"]


@pytest.mark.parametrize(
    ("printed", "derived", "holds"),
    [
        ((x**2 - y**2) / (x - y), x + y, True),
        (x + sp.Rational(1, 10**200), x, False),
        (sp.prod(m - k for k in range(1, 50)), 0, False),
        (sp.sin(2 * x), 2 * sp.sin(x) * sp.cos(x), True),
        (sp.sin(x) ** 2 + sp.cos(x) ** 2 - 1, 0, True),
        (sp.sqrt(x**2), x, False),
        (1 - sp.tanh(9 * a), 2 / (1 + sp.exp(18 * a)), True),
        (sp.sqrt(sp.Symbol("a") ** 2), a, True),
        (sp.log(1 + a), a - a**2 / 2 + a**3 / 3, False),
        (sp.exp(-200 - a), sp.exp(-201 - a), False),
        (sp.Max(a, 20), 20, False),
        (sp.gamma(2 * m), sp.factorial(2 * m - 1), True),
        (1 / 3 * x, x / 3, True),
        (0.333 * x, x / 3, False),
        (sp.Sum(x * m, (m, 1, N)), x * N * (N + 1) / 2, True),
        (sp.Trace(T * T.T), sp.Trace(T.T * T), True),
        (sp.Trace(T * T.T) ** 2, sp.Trace((T.T * T) ** 2), False),
        (sp.Eq(x * (a + 1), 2), sp.Eq(x, 2 / (a + 1)), True),
        (sp.Eq(x**2, 4), sp.Eq(x, 2), False),
        (sp.Eq(x, sp.sin(2 * y)), sp.Eq(x, 2 * sp.sin(y) * sp.cos(y)), True),
        ([1, x], sp.Matrix([1, y]), False),
    ],
)
def test_check(printed, derived, holds):
    finding = audit.check("mine", printed, derived)
    assert finding.holds is bool(finding) is holds
    assert ("difference" not in repr(finding)) is holds


def test_tolerance():
    assert audit.check("pi", 3.14, sp.pi, rtol=1e-3)
    assert not audit.check("pi", 3.14, sp.pi, rtol=1e-4)


def test_own_claim_on_a_derivation():
    found = derive.cumulant(fc.LinearCNN(), 4)
    assert audit.check("mine", 6 * sp.Trace((T * T.T) ** 2) / (C * N**2 * S**2), found)
    # The quadratic network's source is symmetric, and a claim may use that.
    square = sp.MatrixSymbol("T", d, d)
    kernel = derive.cumulant(fc.QuadraticFCN(), 2)
    assert audit.check("mine", 2 * sp.Trace(square.T * square) / M, kernel)


def test_own_arbiter():
    X = np.array([[1.0, 0.5], [0.0, 2.0]])
    f = fc.sample_prior(fc.LinearCNN(2, 2, 3), [X], draws=4000)[:, 0]
    at = {N: 2, "S": 2, "T": X}
    drawn = audit.Measurement("prior draws", f.var(), np.std(f**2) / len(f) ** 0.5, at)
    finding = audit.check(
        "K", sp.Trace(T.T * T) / N, derive.cumulant(fc.LinearCNN(), 2), arbiter=drawn
    )
    assert (finding.holds, finding.arbiter.supports) == (False, "derived")
    assert finding.arbiter.printed == (2.625,)


@pytest.mark.parametrize(
    ("value", "error", "supports"), [(1, 0, "printed"), (1.5, 0.2, "both"), (1.5, 0.1, "neither")]
)
def test_an_arbiter_can_rule_against_the_derivation(value, error, supports):
    arbiter = audit.Measurement("by eye", value, error, {"x": 1})
    assert audit.check("mine", x, 2 * x, arbiter=arbiter).arbiter.supports == supports


@pytest.mark.parametrize(
    ("printed", "options", "message"),
    [
        ("x + 1", {}, "printed must be"),
        (float("nan"), {}, "printed must be"),
        (sp.zoo * x, {}, "printed must be"),
        ([], {}, "printed must be"),
        (T, {}, "Trace"),
        ([x, x], {}, "as many"),
        (x, {"names": ["one", "two"]}, "as many"),
        (sp.Eq(x, 1), {}, "is an equation"),
        (sp.oo * a, {}, "printed must be"),
        (x, {"rtol": -1}, "rtol must be"),
        (x, {"arbiter": 0.5}, "arbiter must be"),
        (x, {"arbiter": audit.Measurement("", 1)}, "no value for x"),
        (x, {"arbiter": audit.Measurement("", [1, 2], at={x: 1})}, "one value for each"),
        (1 / x, {"arbiter": audit.Measurement("", 1, at={x: 0})}, "no finite real value"),
        (
            sp.Trace(T * T.T),
            {"arbiter": audit.Measurement("", 1, at={T: [[1]], N: 2, S: 1, x: 1})},
            "shape",
        ),
    ],
)
def test_bad_input(printed, options, message):
    with pytest.raises(ValueError, match=message):
        audit.check("mine", printed, x, **options)


j, k = sp.symbols("j k", integer=True)


@pytest.mark.parametrize(
    ("printed", "derived", "holds"),
    [
        (1 + 2 * sp.KroneckerDelta(j, k), 1 + sp.KroneckerDelta(j, k), False),
        (j * sp.KroneckerDelta(j, k), k * sp.KroneckerDelta(j, k), True),
        (sp.Min(m, 64), m, False),
        (sp.Max(a, 100), 100, False),
        (sp.Max(a, 100) + sp.Min(a, 100), a + 100, True),
        (sp.Sum(sp.binomial(m, j), (j, 0, m)), sp.Sum(sp.binomial(m, j), (j, 0, 4)), False),
        (sp.Sum(2**-j, (j, 0, sp.oo)), 2, True),
        (sp.Trace(sp.Identity(m)), m, True),
    ],
)
def test_claims_that_differ_only_in_places(printed, derived, holds):
    assert audit.check("claim", printed, derived).holds == holds


def test_an_undefined_function_under_an_integral_is_refused():
    f = sp.Function("f")(x)
    with pytest.raises(ValueError, match="substitute a function"):
        audit.check("claim", sp.Integral(f, (x, 0, 1)), sp.Integral(2 * x * f, (x, 0, 1)))
