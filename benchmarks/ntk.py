"""The NTK's errors: speed on a grid, and agreement with the true kernel at m = 600."""

import numpy as np
from _harness import report, seconds

from fcgp_sym import derive, ntk

RATIOS = np.geomspace(0.01, 100, 200)
OPTIONS = ("activation", "ridge", "var_w2", "noise", "centered", "teacher")
SETTINGS = [  # n0 and n1 at m = 600, then the options
    (300, 1200, "tanh", 0.1, 1, 0.1, True, "linear"),
    (300, 1200, "tanh", 0.1, 1, 0.1, False, "linear"),
    (300, 300, "relu", 0.01, 0.5, 0.25, True, "linear"),
    (300, 300, "relu", 0.01, 0.5, 0.25, False, "linear"),
    (1200, 1200, "erf", 1, 2, 0, False, "linear"),
    (150, 300, "erf", 0.001, 0, 0.5, True, "linear"),
    (600, 1200, "relu", 0.05, 0, 0.1, True, "linear"),
    (300, 600, "tanh", 0.001, 0.1, 0.2, True, "linear"),
    (450, 900, "relu", 0, 1, 0.1, False, "linear"),
    (300, 600, "erf", 0.3, 0.25, 0.05, False, "relu"),
    (300, 150, "relu", 0.2, 4, 0, True, "tanh"),
    (150, 1200, "tanh", 0.5, 1, 0, True, "linear"),
]


def grid(repeat=3, **options):
    return seconds(lambda: ntk.errors(RATIOS[:, None], RATIOS, noise=0.1, **options), repeat)


report("200 x 200 grid, first call (derives and compiles)", grid(1, ridge=0.1), "s")
report("200 x 200 grid", grid(ridge=0.1), "s")
report("200 x 200 grid, no ridge and var_w2 = 0", grid(var_w2=0), "s")
report("The rest of derive.ntk()", seconds(derive.ntk, repeat=1), "s")

TIMES = np.geomspace(0.01, 1e4, 200)
along = seconds(lambda: ntk.errors(0.5, 0.8, var_w2=0.003, noise=0.1, time=TIMES))
report("200 times along gradient flow", along, "s")

gaps = []
for n0, n1, *values in SETTINGS:
    model = dict(zip(OPTIONS, values, strict=True))
    run = ntk.simulate(m=600, n0=n0, n1=n1, draws=40, labels=48, **model)
    theory = ntk.errors(n0 / 600, n0 / n1, **model).test
    gaps.append(100 * (run.test / theory - 1))
    error = f"+- {100 * run.test_se / theory:.1f} %"
    report("  " + " ".join(map(str, (n0, n1, *values))), gaps[-1], error)
report("Test error against the true kernel: worst gap", max(map(abs, gaps)), "%")

gaps, times = [], np.geomspace(0.1, 1e3, 9)
for n0, n1, *values in SETTINGS:
    model = dict(zip(OPTIONS, values, strict=True)) | {"time": times}
    run = ntk.simulate(m=1000, n0=n0 * 5 // 3, n1=n1 * 5 // 3, draws=8, labels=48, **model)
    gaps.append(100 * abs(run.test / ntk.errors(n0 / 600, n0 / n1, **model).test - 1).max())
report("The same along gradient flow, at m = 1,000", max(gaps), "%")
