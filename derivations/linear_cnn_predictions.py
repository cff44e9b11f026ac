"""Naveh & Ringel's largest problem, solved over a range of C, and its critical C to 50 digits."""

import warnings

import mpmath
import numpy as np

import fcgp_sym as fc

S, n, norm = 60, 650, 3
rng = np.random.default_rng(0)
a, w = (v / np.linalg.norm(v) for v in rng.normal(size=(2, S)))
X = rng.normal(size=(n, S, S))
y = norm * a @ X @ w


def alphas(post):
    """The mean is linear in the input, so the teacher itself stands for all Gaussian inputs."""
    return y @ post.discrepancy / (y @ y), 1 - post.predict([np.outer(a, w)])[0] / norm


def saddle_point(net):
    return alphas(fc.solve(net, X, y, method="saddle"))


def eq_16(net):
    found = fc.ek.solve(net, n=n, teacher_norm=norm)
    return found.alpha_train, found.alpha_test


def cells(theory, C):
    with warnings.catch_warnings(record=True, action="always") as seen:
        train, test = theory(fc.LinearCNN(S, S, C))
    return f"{train:9.4f}{test:9.4f}{'*' if seen else ' '}"


print(f"N = S = {S}, n = {n}, teacher norm {norm}; alpha is the part of the target that is missed.")
print(f"{'':6}{'saddle point':>18}{'Eq. 16':>19}\n{'C':>6}" + 2 * f"{'train':>9}{'test':>9} ")
for C in (8, 32, 128, 512, 2048, 8192):
    print(f"{C:6}{cells(saddle_point, C)}{cells(eq_16, C)}")
print(f"{'GP':>6}" + cells(lambda net: alphas(fc.solve(net, X, y, order=2)), C))
print("* The theory warns that it is out of its range.")

critical = fc.transition.critical_channels(S, S, n, teacher_norm=norm, dps=50)
print("\nAn outlier leaves the weights' spectrum below this C, to 50 digits:")
print(mpmath.nstr(critical, 50))
