"""Laws with Haar and complex matrices, against closed forms and against SciPy's samples."""

import numpy as np
import sympy as sp
from _harness import report
from scipy.stats import ortho_group, unitary_group

from fcgp_sym import rmt

N, DRAWS = 500, 4
rng = np.random.default_rng(0)
z, cut = sp.symbols("z cut")
a, b = np.repeat([1.0, 2, 5], [250, 125, 125]), np.repeat([1.0, 3], 250)
A, B = rmt.covariance("A", N, a), rmt.covariance("B", N, b)


def families(U, V, X, A, B, star, inverse):
    """Each is written once, for symbols and for arrays."""
    turned, corner = U @ B @ star(U), U[:150, :300]
    return {
        "A free sum": A + turned,
        "A free product": A @ turned,
        "An inverse": inverse(A + turned) @ A,
        "A truncation": corner @ star(corner),
        "A compression": (A + turned)[:300, :300],
        "With a Wishart matrix": X @ star(X) + turned,
        "Two Haar matrices": (A @ U + V) @ star(A @ U + V),
    }


for field, group in (("real", ortho_group), ("complex", unitary_group)):
    U, V = (rmt.haar(name, N, field=field) for name in "UV")
    X = rmt.gaussian("X", N, 2 * N, variance=1 / (2 * N), field=field)
    exprs = families(U, V, X, A, B, sp.adjoint, sp.Inverse)
    samples = []
    for _ in range(DRAWS):
        x = rng.normal(size=(N, 2 * N)) + (
            1j * rng.normal(size=(N, 2 * N)) if field == "complex" else 0
        )
        x /= np.sqrt(np.mean(abs(x) ** 2) * 2 * N)
        u, v = group.rvs(N, size=2, random_state=rng)
        samples.append(
            families(u, v, x, np.diag(a), np.diag(b), lambda m: m.conj().T, np.linalg.inv)
        )
    for name, expr in exprs.items():
        law = rmt.spectrum(expr)
        values = np.concatenate([np.linalg.eigvals(sample[name]).real for sample in samples])
        cuts = np.linspace(values.min(), values.max(), 23)[1:-1]
        below = rmt.average(sp.Heaviside(cut - z), law, {cut: cuts})
        gap = abs(below - (values[:, None] < cuts).mean(axis=0)).max()
        report(f"{name}, {field}: largest gap in the distribution function", 100 * gap, "%")

    P, x = rmt.covariance("P", N, [0, 1]), np.linspace(0.001, 1.999, 1000)
    density = rmt.spectrum(P + U * P * U.adjoint()).density(x)
    gap = abs(density * np.pi * np.sqrt(x * (2 - x)) - 1).max()
    report(f"The arcsine law, {field}: largest relative error", gap, "")
