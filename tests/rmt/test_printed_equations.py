"""The default answers for traces, densities and spectra solve the equations that print."""

import numpy as np
import pytest
import sympy as sp

from fcgp_sym import rmt

N = 600
z, x = sp.symbols("z x")
A, X = rmt.gaussian("A", N, N, variance=1 / sp.S(2 * N)), rmt.gaussian("X", N, 2 * N)
G, W, I = A + A.T, X * X.T / (2 * N), sp.Identity(N)


def test_a_trace_with_a_covariance():
    Sigma = rmt.covariance("Sigma", N, [1, 4], weights=[3, 1])
    trace = rmt.trace((Sigma * W + I).inv())
    solution = trace.solve()
    residuals = [(e.lhs - e.rhs).xreplace(solution) for e in trace.equations]
    averages = sp.Tuple(*residuals).atoms(sp.Function)
    local = [r for r in residuals if not r.has(*averages)]
    entries = sorted(sp.Tuple(*local).free_symbols - {Sigma.eigenvalue}, key=str)
    # The entries at one eigenvalue solve linear equations; their averages must close the circle.
    (at,) = sp.solve([r for r in local if r.has(*entries)], entries, dict=True)
    means = {
        mean: sum(
            share * mean.args[0].subs(at).subs(Sigma.eigenvalue, value)
            for value, share in [(1, 0.75), (4, 0.25)]
        )
        for mean in averages
    }
    closed = [float(r.xreplace(means)) for r in residuals if not r.xreplace(means).has(*entries)]
    assert len(closed) == len(solution)
    assert closed == pytest.approx([0] * len(closed), abs=1e-12)
    assert float(trace.expr.xreplace(solution)) == pytest.approx(trace.evaluate(), rel=1e-12)


@pytest.mark.parametrize("expr", [W, G * G + G], ids=range(2))
def test_a_spectrum_and_its_density(expr):
    resolvent, law = rmt.trace((expr - z * I).inv()), rmt.spectrum(expr)
    (equation,) = rmt.eliminate({"s": resolvent}).expr
    (s,) = equation.free_symbols - {z}
    polynomial = sp.Poly(equation.lhs, s)

    def roots(point):
        return np.roots([complex(c.subs(z, point)) for c in polynomial.all_coeffs()])

    transform = rmt.average(1 / (x + 1), law)
    assert abs(roots(-1) - transform).min() < 1e-10
    for point in (0.3, 1.1, 2.5):
        for density in (law.density(point), rmt.density(expr, point)):
            assert density > 0
            assert abs(roots(point).imag - np.pi * density).min() < 1e-9
    # At an edge two roots meet, or one is infinite.
    special = sp.Poly(polynomial.discriminant() * polynomial.LC(), z).sqf_part().nroots()
    assert all(min(abs(complex(root) - edge) for root in special) < 1e-11 for edge in law.edges)
