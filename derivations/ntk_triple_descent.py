"""Triple descent in regression with a real network's tangent kernel (Adlam & Pennington, Fig. 4).

The error peaks where the parameters match the points (n1 = 10), and again where the width does
(n1 = 600). The theory assumes far more parameters than points, so it has only the second peak.
"""

from fcgp_sym import ntk

m, n0 = 600, 59
model = {"activation": "relu", "var_w2": 0.005, "ridge": 1e-8, "noise": 0.1}

print("   n1  parameters         simulated  theory")
for n1 in (1, 3, 10, 20, 100, 400, 600, 900, 2000):
    run = ntk.simulate(m=m, n0=n0, n1=n1, draws=3, test_points=300, **model)
    theory = ntk.errors(n0 / m, n0 / n1, **model).test
    print(f"{n1:5} {n1 * (n0 + 1):11} {run.test:8.3f} +- {run.test_se:5.3f} {theory:7.3f}")
