"""The two printed formulas of Naveh & Ringel that the numerics offer beside the derived ones."""

import sympy as sp

S, n, noise, rho, alpha_EK = sp.symbols("S n noise rho alpha_EK", positive=True)

# Eq. 18, for N = S, unit variances and a unit teacher.
CRITICAL_CHANNELS = 4 / (S * (1 / S + noise / n * S) ** 4) * (1 + 1 / (S**2 + n / noise))

# E.9. The paper has the prior variance rho = K(x, x) = 1; it enters only as noise / rho.
ALPHA_TRAIN = alpha_EK * (1 - alpha_EK * rho / noise + 3 * (alpha_EK * rho / noise) ** 2 / 4)
