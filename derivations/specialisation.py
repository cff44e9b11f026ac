"""The width at which an erf network's channels specialise, by both criteria."""

import warnings

import mpmath
import sympy as sp

import fcgp_sym as fc
from fcgp_sym import derive

z = sp.Symbol("z")
link = z + (z**3 - 3 * z) / (2 * sp.sqrt(6))
print(derive.critical_channels(fc.FCN(activation="erf"), teacher=link), end="\n\n")

for d, n in [(20, 2000), (200, 20_000)]:
    net, problem = fc.FCN(d, activation="erf"), {"n": n, "teacher": link, "q": 1}
    with warnings.catch_warnings(record=True, action="always") as seen:
        kurtosis = fc.transition.critical_channels(net, **problem)
        peak = fc.transition.critical_channels(net, **problem, criterion="coexistence", dps=30)
    print(
        f"d = {d}, n = {n}: C = {kurtosis:.1f} by kurtosis, {mpmath.nstr(peak, 30)} by coexistence"
    )
    for warning in seen:
        print("  Warning:", warning.message)
