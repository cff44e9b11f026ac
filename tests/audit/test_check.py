"""``audit.check`` on claims that are true in an unusual form, or false in only a few places."""

import pickle
from fractions import Fraction

import mpmath
import numpy as np
import pytest
import sympy as sp
from sympy import Abs, Eq, Heaviside, I, Max, Min, Piecewise, Sum, Trace, exp, floor, log, pi, sqrt

import fcgp_sym as fc
from fcgp_sym import audit

x, y, N = sp.symbols("x y N")
r, t = sp.symbols("r t", real=True)
a, b = sp.symbols("a b", positive=True)
i, k = sp.symbols("i k", integer=True)
n, m = sp.Symbol("n", integer=True, nonnegative=True), sp.Symbol("m", integer=True, positive=True)
odd, even = sp.Symbol("o", odd=True, positive=True), sp.Symbol("e", even=True, positive=True)
prime, negative = sp.Symbol("p", prime=True), sp.Symbol("v", negative=True)
z, imaginary = sp.Symbol("z", complex=True), sp.Symbol("w", imaginary=True)
fraction, nonzero = sp.Symbol("q", real=True, integer=False), sp.Symbol("u", nonzero=True)
A, B, R = sp.MatrixSymbol("A", N, N), sp.MatrixSymbol("B", N, N), sp.MatrixSymbol("R", N, m)
one, f, v = sp.Identity(N), sp.Function("f"), sp.IndexedBase("v")


def alternating(last):
    return Sum((-1) ** i, (i, 1, last))


TRUE = [
    (Eq(2 * x, 2 * y), Eq(x, y)),
    (Eq(y, x), Eq(x, y)),
    (Eq(-a * x, -a * y - a), Eq(x - 1, y)),
    (Eq(0.5 * x, 0.1 * y), Eq(5 * x, y)),
    (Eq(x / 3.0, y * (1 / 7)), Eq(7 * x, 3 * y)),
    (Eq(a * x * (1 / 3), a * y), Eq(x, 3 * y)),
    (Eq(3 * sp.sin(2 * y), 3 * x), Eq(x, 2 * sp.sin(y) * sp.cos(y))),
    (Eq(a * sp.sin(2 * y), a * x), Eq(x, 2 * sp.sin(y) * sp.cos(y))),
    (Eq(r**3, t**3), Eq(r, t)),
    (Eq(log(a), r), Eq(a, exp(r))),
    (Eq(2 * Trace(A * B), 2 * x), Eq(x, Trace(B * A))),
    (Eq(2 * Sum(v[i], (i, 1, m)), 2 * x), Eq(x, Sum(v[k], (k, 1, m)))),
    (Eq(2 * B.T * A.T, 2 * one), Eq(one, (A * B).T)),
    (x / 3.0 - y, x / 3 - y),
    (a**0.5, sqrt(a)),
    (2**0.5 * sp.sin(r), sqrt(2) * sp.sin(r)),
    ((A * B).T, B.T * A.T),
    ((A + B) ** 2, A**2 + A * B + B * A + B**2),
    ((one + A * B).I * A, A * (one + B * A).I),
    (R * (sp.Identity(m) + R.T * R).I, (one + R * R.T).I * R),
    (sp.Determinant(one + R * R.T), sp.Determinant(sp.Identity(m) + R.T * R)),
    (0.5 * (A + A), A),
    (sp.Identity(2), sp.eye(2)),
    (sp.Matrix([[1, x], [x, 2]]), [[1, x], [x, 2.0]]),
    (np.array([1, 2]), sp.Matrix([1, 2])),
    (alternating(odd), -1),
    (alternating(even), 0),
    (alternating(odd) * odd, -sp.Symbol("o", integer=True)),
    (sp.Mod(odd**2, 8), 1),
    (sp.totient(prime), prime - 1),
    (Abs(negative - a) + negative, a),
    (sp.ceiling(fraction) - floor(fraction), 1),
    (sp.sign(nonzero) ** 2, 1),
    (Abs(imaginary + 1) ** 2, 1 - imaginary**2),
    (exp(I * r), sp.cos(r) + I * sp.sin(r)),
    (z * sp.conjugate(z), Abs(z) ** 2),
    (1 + 2j, 1 + 2 * I),
    (Fraction(1, 3), sp.Rational(1, 3)),
    (mpmath.mpf(1) / 3, sp.Rational(1, 3)),
    (floor(k / 2) + sp.ceiling(k / 2), k),
    (floor(log(2**m) / log(2)), m),
    (Max(r, 0), (r + Abs(r)) / 2),
    (Heaviside(3 * r - 1), Heaviside(r - sp.Rational(1, 3))),
    (sp.atanh(r), log((1 + r) / (1 - r)) / 2),
    (r + sp.asin(r), r + sp.atan(r / sqrt(1 - r**2))),
    (log(1 + exp(r)) - log(1 + exp(-r)), r),
    (sp.binomial(2 * m, m), sp.factorial(2 * m) / sp.factorial(m) ** 2),
    (sp.Integral(exp(-a * t**2), (t, -sp.oo, sp.oo)), sqrt(pi / a)),
    (sp.Derivative(x * f(x), x), f(x) + x * f(x).diff(x)),
    (f(sp.sin(r) ** 2), f(1 - sp.cos(r) ** 2)),
    (sp.besselj(0, a) + sp.besselj(2, a), 2 * sp.besselj(1, a) / a),
]

FALSE = [
    (Max(n, 1), n),
    (sp.sign(r) ** 2, 1),
    (Heaviside(r, 0), Heaviside(r, 1)),
    (Heaviside(7 * r - 22, 0), Heaviside(7 * r - 22, 1)),
    (sp.Integer(0) ** n, 0),
    (Sum(sp.binomial(n, i) * (-1) ** i, (i, 0, n)), 0),
    (floor(n / 50), 0),
    (floor(n / 10**40), 0),
    (sp.Mod(n, 10**7), n),
    (Min(a, 10**50), a),
    (Max(a, sp.Rational(1, 10**40)), a),
    (Heaviside(log(a) - 200), 0),
    (Piecewise((1, Abs(r - sp.Rational(1373, 10)) < sp.Rational(1, 10**6)), (0, True)), 0),
    (sp.KroneckerDelta(m, 1234), 0),
    (sp.KroneckerDelta(m, 3 * n + 77), 0),
    (Sum(Min(i, 100), (i, 1, m)), m * (m + 1) / 2),
    (sp.tanh(1000 * a + 50), 1),
    (x + 1e-20 * y, x),
    (I * Max(r, 0), 2 * I * Max(r, 0)),
    (sqrt(Min(r, 0)), 2 * sqrt(Min(r, 0))),
    (r + I * sp.sin(r), r - I * sp.sin(r)),
    (log(-1 - r**2), log(-2 - r**2)),
    (sp.conjugate(x), x),
    (Abs(z) ** 2, z**2),
    (1 + 2j, 1 - 2j),
    (alternating(m), -1),
    (alternating(prime), -1),
    (A * B, B * A),
    (A.T, A),
    (Trace(A * B * A.T), Trace(A.T * B * A)),
    (I * Trace(A), 2 * I * Trace(A)),
    (f(i) * f(k), f(i * k)),
    (Sum(v[i], (i, 1, m)) ** 2, Sum(v[i] ** 2, (i, 1, m))),
]

DIFFERENT_EQUATIONS = [
    (Eq(r**2, 4), Eq(r, 2)),
    (Eq(t * r, t * y), Eq(r, y)),
    (Eq(2 * x, y), Eq(x, y)),
    (Eq(-x, y), Eq(x, y)),
    (Eq(0.333 * x, y), Eq(x, 3 * y)),
    (Eq(2 * r, 2 * Max(t, 0)), Eq(r, t)),
]


@pytest.mark.parametrize(("printed", "derived"), TRUE, ids=str)
def test_true_claims(printed, derived):
    finding = audit.check("claim", printed, derived)
    assert finding.holds, finding
    assert finding.counterexample is None
    assert ("proved" in repr(finding), "only tested" in repr(finding)) == (
        finding.proved,
        not finding.proved,
    )


@pytest.mark.parametrize(("printed", "derived"), FALSE, ids=str)
def test_a_false_claim_fails_at_its_counterexample(printed, derived):
    finding = audit.check("claim", printed, derived)
    assert (finding.holds, finding.proved) == (False, False)
    point = finding.counterexample
    assert ("fails at" in repr(finding)) == bool(point)
    for symbol, value in point.items():
        if isinstance(symbol, sp.Symbol):
            assert sp.check_assumptions(value, against=symbol)
    gap = (finding.printed - finding.derived).xreplace(point).doit().xreplace(point)
    assert any(abs(entry.n(30, maxn=10**4)) > 0 for entry in (gap if gap.is_Matrix else [gap]))
    assert pickle.loads(pickle.dumps(finding)).counterexample == point


@pytest.mark.parametrize(("printed", "derived"), DIFFERENT_EQUATIONS, ids=str)
def test_a_counterexample_solves_one_equation_only(printed, derived):
    point = audit.check("claim", printed, derived).counterexample
    solved = [abs((side.lhs - side.rhs).subs(point)) < 1e-14 for side in (printed, derived)]
    assert sorted(map(bool, solved)) == [False, True]


@pytest.mark.parametrize(
    ("printed", "derived"),
    [
        (sp.Matrix(2, 3, range(6)), sp.Matrix(3, 2, range(6))),
        (sp.Matrix([1, 2]), sp.Matrix([[1, 2]])),
        (np.arange(6).reshape(2, 3), [[0, 1], [2, 3], [4, 5]]),
        (sp.zeros(2), sp.zeros(3)),
        (R * R.T, R.T * R),
        (sp.ZeroMatrix(2, 3), sp.ZeroMatrix(3, 2)),
        (Eq(R * R.T, one), Eq(R.T * R, sp.Identity(m))),
    ],
    ids=str,
)
def test_shapes(printed, derived):
    finding = audit.check("claim", printed, derived)
    assert not finding
    assert "shapes" in repr(finding)
    assert "shapes" in finding.latex()


def test_proved_or_tested():
    assert audit.check("claim", (x + 1) ** 2, x**2 + 2 * x + 1).proved
    partly = audit.check("claim", [x, alternating(odd)], [x, -1])
    assert (partly.holds, partly.proved) == (True, False)
    assert not audit.check("claim", 3.14, pi, rtol=1e-3).proved


def test_a_derived_equation_rearranged():
    derived = fc.derive.ek_equations(fc.LinearCNN())
    left, right = derived.expr.args
    assert audit.check("swapped", Eq(right, left), derived).proved
    assert audit.check("scaled", Eq(0.25 * right - 0.25 * left, 0), derived)
    assert not audit.check("one side scaled", Eq(right, 2 * left), derived)


@pytest.mark.parametrize(
    ("printed", "derived", "message"),
    [
        (sp.Symbol("a", negative=True), a, "opposite things of a"),
        (Trace(sp.MatrixSymbol("A", 2, 2)), Trace(sp.MatrixSymbol("A", 3, 3)), "one shape"),
        (
            sp.prod(sp.symbols("g h", commutative=False)),
            sp.prod(sp.symbols("h g", commutative=False)),
            "MatrixSymbol",
        ),
    ],
)
def test_refusals(printed, derived, message):
    with pytest.raises(ValueError, match=message):
        audit.check("claim", printed, derived)
