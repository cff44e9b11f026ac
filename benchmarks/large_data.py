"""The time of ``ek.solve`` on a single-index teacher, in dense GP fits on 2,000 points."""

import time
import warnings

import numpy as np
import scipy.linalg
from single_index import LINKS

import fcgp_sym as fc


def seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def dense_fit():
    """The arcsine kernel of an erf network, and its Cholesky solve."""
    X = np.random.default_rng(0).normal(size=(2000, 20))
    unit = X / np.sqrt(10 + (X**2).sum(axis=1))[:, None]
    K = 2 / np.pi * np.arcsin(unit @ unit.T) + np.eye(len(X))
    scipy.linalg.cho_solve(scipy.linalg.cho_factor(K), X[:, 0])


warnings.simplefilter("ignore", fc.ApproximationWarning)
fit = min(seconds(dense_fit) for _ in range(3))
first = seconds(lambda: fc.ek.solve(fc.FCN(7, 9, activation="erf"), n=99, teacher=LINKS["cubic"]))
print(f"one dense fit: {fit:.3f} s; the first call, which derives the equations: {first:.1f} s")
for activation, link in [("erf", "cubic"), ("relu", "mixed")]:
    for d, n in [(20, 2000), (1000, 100_000)]:
        net = fc.FCN(d, 100, activation=activation)
        plain, exact = (
            seconds(lambda: fc.ek.solve(net, n=n, teacher=LINKS[link], q=q)) / fit  # noqa: B023
            for q in (1, "exact")
        )
        print(f"{activation}, d = {d}, n = {n}: {plain:.1f} fits with q=1, {exact:.1f} by default")
