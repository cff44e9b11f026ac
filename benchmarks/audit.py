"""The time of the audit and of the vectorised spectra, and the spiked law against sampling."""

import warnings

import numpy as np
import scipy.stats
from _harness import report, seconds

import fcgp_sym as fc

warnings.simplefilter("ignore", fc.ApproximationWarning)  # the table shows the range
report("audit.run(), with every derivation", seconds(lambda: fc.audit.run(), 1), "s")

C, n = np.geomspace(1, 1e4, 200), np.geomspace(30, 1e5, 200)
grid = seconds(lambda: fc.transition.phase_diagram(N=60, S=60, C=C, n=n[:, None], teacher_norm=3))
report("phase_diagram on 200 x 200 points", grid, "s")
net = fc.LinearCNN(60, 60, 8)
one = seconds(lambda: fc.ek.solve(net, n=650, teacher_norm=3))
report("  against ek.solve at each point", C.size * n.size * one / grid, "x faster")

modes = np.arange(1.0, 100_001)
curve = seconds(lambda: fc.ek.learning_curve(modes**-2, 1 / modes, n=np.geomspace(1, 1e6, 50)))
report("learning_curve with 100,000 modes at 50 values of n", curve, "s")


def sampled(S: int, n: int, C: int, seed: int) -> list[float]:
    """Q and the two largest eigenvalues, on one data set from a teacher of norm 3."""
    rng = np.random.default_rng(seed)
    a, w = (v / np.linalg.norm(v) for v in rng.normal(size=(2, S)))
    X = rng.normal(size=(n, S, S))
    draws = fc.sample(fc.LinearCNN(S, S, C), X, 3 * X @ w @ a, draws=400, chains=1, seed=seed)
    return [w @ draws.weight_covariance @ w, *draws.weight_spectra[:, :-3:-1].mean(axis=0)]


print(
    "\n| N = S, n | C | in range | Q | sampled | outlier | largest | bulk's edge | second largest |"
)
for S, n, C in [
    (30, 200, 8),
    (30, 200, 64),
    (30, 200, 512),
    (12, 600, 8),
    (12, 600, 64),
    (12, 600, 512),
]:
    law = fc.transition.phase_diagram(N=S, S=S, C=C, n=n, teacher_norm=3)
    runs = [sampled(S, n, C, seed) for seed in range(5)]
    columns = zip(
        (law.Q, law.outlier, law.edges[1]), np.mean(runs, 0), scipy.stats.sem(runs), strict=True
    )
    cells = " | ".join(
        f"{theory:.2f} | {mean:.2f} ± {error:.2f}" for theory, mean, error in columns
    )
    print(f"| {S}, {n} | {C} | {'yes' if law.in_range else 'no'} | {cells} |", flush=True)
