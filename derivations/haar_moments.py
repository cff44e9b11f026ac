"""Exact moments of Haar matrices: the Weingarten functions, and how freeness sets in."""

import sympy as sp

import fcgp_sym as fc
from fcgp_sym import rmt

n = sp.Symbol("n", positive=True)
print(fc.derive.weingarten(3, n))

# Two projections of half the size, one of them turned. As n grows they become free, and the
# second moment of their product tends to 3/16.
print("\nThe mean of tr (P U P U*)^2 / n:")
for field in ("real", "complex"):
    corner = rmt.haar("U", n, field=field)[: n / 2, : n / 2]
    moment = sp.factor(rmt.cumulant((corner * corner.adjoint()) ** 2 / n).expr)
    print(f"  {field}: {moment} -> {sp.limit(moment, n, sp.oo)}")

# The trace of a unitary matrix has a Gaussian's moments, k!, until k passes the size.
U = rmt.haar("U", n, field="complex")
print("\nThe mean of |tr U|^(2k), at n = 1, 2, 3 and 4:")
for k in range(1, 5):
    print(f"  k = {k}:", rmt.cumulant(abs(sp.Trace(U)) ** (2 * k)).evaluate({n: [1, 2, 3, 4]}))
