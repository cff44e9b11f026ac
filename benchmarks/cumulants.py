"""Symbolic work from a cold start: cumulants, a 50-digit root, and the command's help."""

import subprocess
import sys
import warnings
from functools import partial

from _harness import by_the_clock, report, seconds

import fcgp_sym as fc
from fcgp_sym.derive import cumulant, pairings
from fcgp_sym.transition import critical_channels

warnings.simplefilter("ignore", fc.ApproximationWarning)  # only the cost is measured here
for n, when in [(650, "with its derivation"), (200, "after it")]:
    critical = seconds(partial(critical_channels, 60, 60, n, teacher_norm=3, dps=50), 1)
    report(f"critical C to 50 digits, {when}", critical, "s")

for name, net, order in [
    ("linear CNN", fc.LinearCNN(), 40),
    ("two hidden linear layers", fc.DeepLinearFCN(), 16),
    ("quadratic-activation CNN", fc.CNN(activation="quadratic"), 8),
]:
    report(f"{name}, order {order}", seconds(partial(cumulant, net, order), 1), "s")

net = fc.LinearCNN(var_a=2)  # a network that nothing has cached
merged = seconds(partial(cumulant, net, 8), 1)
plain = seconds(lambda: sum(1 for _ in pairings(net, 8)), 1)
report("linear CNN, order 8: listing the pairings over merging them", plain / merged, "x")

command = [sys.executable, "-m", "fcgp_sym", "--help"]
took = by_the_clock(partial(subprocess.run, command, capture_output=True, check=True))
report("fcgp-sym --help", took, "s")
