"""The audit, from a cold start, and the vectorised spectra."""

import numpy as np
from _harness import report, seconds

import fcgp_sym as fc

report("audit.run(), with every derivation", seconds(lambda: fc.audit.run(), 1), "s", at_most=60)

C, n = np.geomspace(1, 1e4, 200), np.geomspace(30, 1e5, 200)
grid = seconds(lambda: fc.transition.phase_diagram(N=60, S=60, C=C, n=n[:, None], teacher_norm=3))
report("phase_diagram on 200 x 200 points", grid, "s")
net = fc.LinearCNN(60, 60, 8)
one = seconds(lambda: fc.ek.solve(net, n=650, teacher_norm=3))
report("  against ek.solve at each point", C.size * n.size * one / grid, "x faster")

modes = np.arange(1.0, 100_001)
curve = seconds(lambda: fc.ek.learning_curve(modes**-2, 1 / modes, n=np.geomspace(1, 1e6, 50)))
report("learning_curve with 100,000 modes at 50 values of n", curve, "s")
