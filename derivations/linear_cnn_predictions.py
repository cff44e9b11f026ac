"""Naveh & Ringel's largest problem, solved over a range of C, and its critical C to 50 digits."""

import warnings

import mpmath
import numpy as np

import fcgp_sym as fc

# The table compares two approximations, in and out of their ranges.
warnings.simplefilter("ignore", fc.ApproximationWarning)
S, n, norm = 60, 650, 3
rng = np.random.default_rng(0)
a, w = (v / np.linalg.norm(v) for v in rng.normal(size=(2, S)))
X = rng.normal(size=(n, S, S))
y = norm * a @ X @ w


def alphas(post):
    """The mean is linear in the input, so the teacher itself stands for all Gaussian inputs."""
    return y @ post.discrepancy / (y @ y), 1 - post.predict([np.outer(a, w)])[0] / norm


print(f"N = S = {S}, n = {n}, teacher norm {norm}; alpha is the part of the target that is missed.")
print(f"{'':6}{'saddle point':>18}{'Eq. 16':>18}\n{'C':>6}" + 2 * f"{'train':>9}{'test':>9}")
for C in (8, 32, 128, 512, 2048, 8192):
    net = fc.LinearCNN(S, S, C)
    ek = fc.ek.solve(net, n=n, teacher_norm=norm)
    row = *alphas(fc.solve(net, X, y, method="saddle")), ek.alpha_train, ek.alpha_test
    print(f"{C:6}" + "".join(f"{alpha:9.4f}" for alpha in row))
print(f"{'GP':>6}" + "".join(f"{alpha:9.4f}" for alpha in alphas(fc.solve(net, X, y, order=2))))

critical = fc.transition.critical_channels(S, S, n, teacher_norm=norm, dps=50)
print("\nAn outlier leaves the weights' spectrum below C =", mpmath.nstr(critical, 50))
