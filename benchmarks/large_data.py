"""The time of ``ek.solve``, in dense GP fits on 2,000 points."""

import warnings

import numpy as np
import scipy.linalg
import sympy as sp
from _harness import seconds
from single_index import LINKS

import fcgp_sym as fc


def dense_fit():
    """The arcsine kernel of an erf network, and its Cholesky solve."""
    X = np.random.default_rng(0).normal(size=(2000, 20))
    unit = X / np.sqrt(10 + (X**2).sum(axis=1))[:, None]
    K = 2 / np.pi * np.arcsin(unit @ unit.T) + np.eye(len(X))
    scipy.linalg.cho_solve(scipy.linalg.cho_factor(K), X[:, 0])


def in_fits(net, **options):
    """Each solve is a first one for its sizes, and has a dense fit on either side of it."""
    works = dense_fit, lambda: fc.ek.solve(net, **options), dense_fit
    before, solve, after = (seconds(work, 1) for work in works)
    return 2 * solve / (before + after)


warnings.simplefilter("ignore", fc.ApproximationWarning)
z1, z2 = sp.symbols("z1 z2")
CASES = {
    "erf": ("erf", None, LINKS["cubic"]),
    "relu": ("relu", None, LINKS["mixed"]),
    "tanh with a bias, two directions": ("tanh", 0.25, z1 + z1 * z2 / 2),
    "erf with a bias, two directions": ("erf", 1, sp.tanh(z1) + z2**2 / 2),
}
print(f"one dense fit: {seconds(dense_fit):.3f} s")
for name, (activation, var_b, link) in CASES.items():
    small = fc.MLP(7, [9], activation=activation, var_b=var_b)
    first = seconds(lambda: fc.ek.solve(small, n=99, teacher=link), 1)  # noqa: B023
    print(f"{name}: the first call, which derives the equations, takes {first:.1f} s")
    for d, n in [(20, 2000), (1000, 2000), (1000, 100_000)]:
        net = fc.MLP(d, [100], activation=activation, var_b=var_b)
        net.layers  # noqa: B018
        exact, plain = (in_fits(net, n=n, teacher=link, q=q) for q in ("exact", 1))
        print(f"  d = {d}, n = {n}: {exact:.1f} fits by default, {plain:.1f} with q=1")
