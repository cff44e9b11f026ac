"""Each row of the table of functions, and its derivative, against mpmath on both sides of zero."""

import mpmath
import numpy as np
import pytest
import sympy as sp

import fcgp_sym as fc
from fcgp_sym._codegen.indexed import Program
from fcgp_sym._codegen.scalar import lambdify
from fcgp_sym._formulas.activations import slope, z
from fcgp_sym._formulas.functions import FUNCTIONS

R, GOLDEN = sp.Rational, sp.GoldenRatio
POINTS = [sign * R(size, 100) for size in (23, 71, 163, 437) for sign in (1, -1)]
ORDERS, DEGREES = [0, 1, 4, -2, R(1, 3), R(-4, 3)], [0, 1, 4]
PARAMETERS = [2, R(3, 10), R(-13, 10)]
ARGUMENTS = {
    "atan2 Max Min Mod erf2 beta binomial RisingFactorial FallingFactorial elliptic_f": [
        order for p in PARAMETERS for order in [(z, p), (p, z)]
    ],
    "besselj bessely besseli besselk jn yn expint": [(n, z) for n in ORDERS],
    "uppergamma": [(n, z) for n in [*ORDERS, R(-9, 2)]],
    "lowergamma": [(n, z) for n in (1, 4, R(1, 3), R(-4, 3))],
    "polygamma": [(n, z) for n in [*DEGREES, -1, R(1, 3)]],
    "hermite hermite_prob laguerre": [(n, z) for n in DEGREES],
    "legendre chebyshevt chebyshevu": [(n, z) for n in [*DEGREES, -3]],
    "assoc_laguerre gegenbauer": [(n, p, z) for n in DEGREES for p in PARAMETERS],
    "assoc_legendre": [(3, m, z) for m in (0, 1, -2)],
    "jacobi": [(n, p, 2, z) for n in DEGREES for p in PARAMETERS],
    "betainc betainc_regularized": [(p, 3, R(1, 10), z) for p in PARAMETERS],
    "zeta": [(n, z) for n in (2, 3, -1, R(1, 3), R(5, 2))],
    "harmonic": [(z,), (z, 2)],
    "elliptic_e": [(z,), (z, R(3, 10)), (z, 2), (R(3, 10), z)],
    "LambertW": [(z,), (z, -1)],
    "Heaviside": [(z, R(1, 2))],
    "KroneckerDelta": [(z, 0)],
    "polylog hankel1 hankel2": [(3, z)],
    "lerchphi": [(z / 5, 2, 1)],
    "elliptic_pi": [(z / 5, R(3, 10))],
}
CASES = [
    pytest.param(f, arguments, id=f"{f.__name__}{arguments}")
    for f in FUNCTIONS
    for arguments in next((v for k, v in ARGUMENTS.items() if f.__name__ in k.split()), [(z,)])
]
# Where SymPy has no value of its own, or has the wrong sign.
DEFINED = {
    sp.erfcinv: lambda x: sp.erfinv(1 - x),
    sp.erf2: lambda x, y: sp.erf(y) - sp.erf(x),
    sp.jn: lambda n, x: sp.sqrt(sp.pi / 2) / sp.sqrt(x) * sp.besselj(n + R(1, 2), x),
    sp.yn: lambda n, x: sp.sqrt(sp.pi / 2) / sp.sqrt(x) * sp.bessely(n + R(1, 2), x),
    sp.catalan: lambda n: sp.binomial(2 * n, n) / (n + 1),
    sp.fibonacci: lambda n: (
        (sp.GoldenRatio**n - sp.cos(sp.pi * n) / sp.GoldenRatio**n) / sp.sqrt(5)
    ),
    sp.lowergamma: lambda a, x: sp.gamma(a) - sp.uppergamma(a, x),
    sp.harmonic: lambda x, m=1: (
        sp.digamma(x + 1) + sp.EulerGamma if m == 1 else sp.zeta(m) - sp.zeta(m, x + 1)
    ),
}


def true(f, arguments, point):
    """SymPy's value, which mpmath computes; NaN where there is none."""
    try:
        value = DEFINED.get(f, f)(*sp.Tuple(*arguments).subs(z, point)).n(45, chop=1e-40)
    except ValueError:
        return sp.nan
    return value if all(part.is_Number for part in value.as_real_imag()) else sp.nan


def real(values):
    return np.array([float(v) if v.is_real else np.nan for v in values])


@pytest.mark.parametrize(("f", "arguments"), CASES)
@np.errstate(all="ignore")
def test_value_and_slope_on_both_sides_of_zero(f, arguments):
    points = [*map(sp.Integer, (0, 1, 6, 7, -1, -3))] if f is sp.factorial2 else POINTS
    x, values = np.array(points, dtype=float), [true(f, arguments, p) for p in points]
    assert any(value.is_finite for value in values)
    # Symbols stand for the parameters, so that SymPy does not write the function out.
    symbols = [a if sp.S(a).has(z) else sp.Dummy(real=True) for a in arguments]
    given = {s: sp.S(a) for s, a in zip(symbols, arguments, strict=True) if s != a}
    call = f(*symbols)
    found = lambdify([z, *given], call)(x, *map(float, given.values()))
    np.testing.assert_allclose(found, real(values), rtol=1e-11, atol=1e-15)
    precise = lambdify([z, *given], call, "mpmath")
    with mpmath.workdps(35):
        for point, value in zip(points, values, strict=True):
            if value.is_finite:
                assert abs(precise(point, *given.values()) - value) <= 1e-30 * max(abs(value), 1)
    if FUNCTIONS[f].floats is None or f is sp.KroneckerDelta:
        return

    h, has_value = R(1, 10**12), np.isfinite(found)
    slopes = real([(true(f, arguments, p + h) - true(f, arguments, p - h)) / 2 / h for p in points])
    as_activation = lambdify([z], slope(f(*arguments)))(x)
    np.testing.assert_allclose(as_activation[has_value], slopes[has_value], rtol=1e-9, atol=1e-13)
    u, w = fc.inputs("x", (len(given) + 1,)), fc.weights("w", ())
    rule = {z: w} | {s: u[at] for at, s in enumerate(given)}
    if f is sp.Heaviside:
        rule |= given
    arrays = {"w": x[:, None], "x": np.array([[*given.values(), 0]], dtype=float)}
    program = Program(call.xreplace(rule) + w * u[len(given)], {})
    in_network, gradient = program.with_gradient(arrays)
    np.testing.assert_allclose(in_network[:, 0], found, rtol=1e-12)
    by_adjoint = gradient(np.ones(in_network.shape), ["w"])["w"][:, 0]
    np.testing.assert_allclose(by_adjoint[has_value], slopes[has_value], rtol=1e-9, atol=1e-13)


@pytest.mark.parametrize("f", [sp.loggamma, sp.Ci, sp.Ei, sp.LambertW, sp.sinc, sp.sech, sp.airyai])
def test_complex_arguments_keep_the_imaginary_part(f):
    x = sp.Symbol("x")
    found = lambdify([x], f(x))([-1.5 + 0.25j, 0.5 - 2j])
    np.testing.assert_allclose(
        found, [complex(f(v).n()) for v in (-1.5 + sp.I / 4, 0.5 - 2 * sp.I)]
    )


def test_a_value_that_is_not_real_is_refused():
    for f in (sp.loggamma(z), sp.Ci(z), sp.im(sp.loggamma(z))):
        with pytest.raises(ValueError, match="not a real number"):
            fc.Derivation("", f, []).lambdify()(-0.5)


def test_the_kernel_of_a_spherical_bessel_function():
    X = np.vstack([np.random.default_rng(0).normal(size=(3, 3)), np.zeros(3)])
    x, p = np.polynomial.hermite_e.hermegauss(80)
    u = np.linalg.norm(X[0]) / np.sqrt(3) * x
    expected = p @ (np.sin(u) / u**2 - np.cos(u) / u) ** 2 / p.sum()
    K = fc.kernel(fc.FCN(3, 8, activation=sp.jn(1, z)), np.vstack([X, -X[0]]))
    np.testing.assert_allclose(K[0, [0, 3, 4]], [expected, 0, -expected], atol=1e-12)
    assert np.isfinite(fc.kernel(fc.FCN(3, 8, activation=sp.sinc(z)), X, kind="ntk")).all()
