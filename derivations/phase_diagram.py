"""Where a linear CNN's weights show the teacher's filter, over channels C and points n."""

import warnings

import numpy as np

import fcgp_sym as fc

C, n = 4 ** np.arange(2, 8), np.array([100, 200, 650, 2000])
with warnings.catch_warnings(action="ignore"):  # the table marks the points out of range
    grid = fc.transition.phase_diagram(N=60, S=60, C=C, n=n[:, None], teacher_norm=3)

print("Squared overlap of the outlier with the teacher; * where it may be over 10% off")
print("n \\ C" + "".join(f"{width:7} " for width in C))
for points, overlaps, in_range in zip(n, grid.overlap, grid.in_range, strict=True):
    cells = (f"{v:7.2f}{' ' if ok else '*'}" for v, ok in zip(overlaps, in_range, strict=True))
    print(f"{points:5}" + "".join(cells))
