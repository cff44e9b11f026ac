"""How the cumulants of a deep network's kernel, and its tangent kernel, grow with depth."""

import fcgp_sym as fc

recursion = fc.derive.depth_recursion("tanh", order=4)
print(recursion, recursion.asymptotics, fc.derive.tangent_variance(), sep="\n\n")
print("\ndepth           K     V / K^2     T / K^3")
for depth in (1, 2, 3, 10, 100):
    K, V, T, _ = recursion.evaluate(depth, K0=1)
    print(f"{depth:5} {K:11.8f} {V / K**2:11.7f} {T / K**3:11.4f}")
