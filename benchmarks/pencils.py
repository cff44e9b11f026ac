"""Random matrices: pencils on a random-features kernel, spectra, and exact moments."""

from collections import Counter

import numpy as np
import sympy as sp
from _harness import report, seconds

from fcgp_sym import rmt

n0, n1, m, gamma = sp.symbols("n0 n1 m gamma", positive=True)
X = rmt.gaussian("X", n0, m, variance=1 / n0)
W = rmt.gaussian("W", n1, n0, variance=1 / n1)
F = W * X + rmt.gaussian("Theta", n1, m, variance=1 / n1)
K = sp.Identity(m) + F.T * F
SIZES = [{n0: a, n1: b, m: 1000} for a in (100, 1000, 4000) for b in (100, 1000, 4000)]


def derive_and_evaluate(name, expr):
    """The derivation is timed once, with SymPy's cache empty."""
    sp.core.cache.clear_cache()
    made = []
    taken = seconds(lambda: (made.append(rmt.trace(expr)), made[0].equations), repeat=1)
    report(f"{name}: pencil and equations", taken, "s")
    slowest = max(seconds(lambda at=at: made[0].evaluate(at)) for at in SIZES)
    report(f"{name}: one evaluation, slowest of 9 shapes", 1e3 * slowest, "ms")
    precise = seconds(lambda: made[0].evaluate(SIZES[0], dps=50))
    report(f"{name}: one evaluation to 50 digits", 1e3 * precise, "ms")


derive_and_evaluate("K^-1", K.inv())
derive_and_evaluate("K^-2", K**-2)
derive_and_evaluate("K^-1 X'X K^-1", K.inv() * X.T * X * K.inv())

report("K^-1: elimination to one polynomial", seconds(lambda: rmt.eliminate({"t": K.inv()})), "s")
points = np.linspace(1.01, 12, 400)
report("K: density at 400 points", seconds(lambda: rmt.density(K, points, SIZES[4])), "s")

for count in (100, 1000):
    Sigma = rmt.covariance("Sigma", n0, 1 / np.arange(1, count + 1))
    R = (sp.sqrt(Sigma) * X * X.T * sp.sqrt(Sigma) + gamma * sp.Identity(n0)).inv()
    bias = rmt.trace(gamma**2 * R * Sigma * R)
    taken = seconds(lambda bias=bias: bias.evaluate(SIZES[4] | {gamma: 0.01}))
    report(f"Ridge bias with {count} distinct eigenvalues: one evaluation", 1e3 * taken, "ms")

wishart = X * X.T
power = seconds(lambda: rmt.trace(wishart**18).evaluate(SIZES[4], warn=False), repeat=1)
report("(X X')^18: pencil and evaluation", power, "s")
report("K: the whole spectrum", seconds(lambda: rmt.spectrum(K, SIZES[4]), repeat=1), "s")

squares = [rmt.gaussian(name, 300, 300, variance=sp.Rational(1, 300)) for name in "PQRS"]
wigner, product = (squares[0] + squares[0].T) / sp.sqrt(2), sp.MatMul(*squares)
plain = seconds(lambda: rmt.spectrum(wishart, SIZES[7]))
for name, expr in {
    "G^2 + G": wigner**2 + wigner,
    "G^3 - G": wigner**3 - wigner,
    "Four square factors": product * product.T,
    "A projection": X.T * (X * X.T).inv() * X,
}.items():
    taken = seconds(lambda expr=expr: rmt.spectrum(expr, SIZES[0]))
    report(f"{name}: the whole spectrum, over Marchenko-Pastur's", taken / plain, "times")

U = rmt.haar("U", n0)
for name, (first, second) in {
    "two projections": ([0, 1], [0, 1]),
    "two unequal projections": ([0, 1], [0, 0, 0, 1]),
    "three eigenvalues and two": ([1, 1, 2, 5], [1, 3]),
    "200 eigenvalues each": (np.linspace(0, 1, 200), np.linspace(0, 3, 200)),
    "the same with ripples": (np.linspace(0, 1, 200), np.linspace(0, 2, 200) ** 2),
}.items():
    total = rmt.covariance("A", n0, first) + U * rmt.covariance("B", n0, second) * U.T
    taken = seconds(lambda total=total: rmt.spectrum(total, SIZES[7]))
    plain = seconds(lambda: rmt.spectrum(wishart, SIZES[1]))
    report(f"A free sum over a Wishart matrix: {name}", taken / plain, "times")

B = sp.MatrixSymbol("B", n0, n0)
toeplitz = 0.5 ** abs(np.subtract.outer(np.arange(1000), np.arange(1000)))
ridge = rmt.trace((sp.sqrt(B) * wishart * sp.sqrt(B) + gamma * sp.Identity(n0)).inv())
sweep = {B: toeplitz, m: 2000, gamma: np.geomspace(0.01, 1, 20)}
report("A dense covariance of size 1000: 20 ridges", seconds(lambda: ridge.evaluate(sweep), 1), "s")
for name, array in (("Toeplitz", toeplitz), ("power-law", np.diag(1 / np.arange(1, 201)))):
    at = {B: array, m: 2 * len(array)}
    taken = seconds(lambda at=at: rmt.spectrum(sp.sqrt(B) * wishart * sp.sqrt(B), at), 1)
    report(f"A {name} covariance of size {len(array)}: the whole spectrum", taken, "s")


def every_pairing(power):
    """The mean of tr (G G')^power with one term for each pairing, as its counts of faces."""

    def pair(left, rows, cols):
        if not left:
            yield len(set(rows)), len(set(cols))
        for k in range(1, len(left)):
            joined = (
                [ends[left[0]] if end == ends[left[k]] else end for end in ends]
                for ends in (rows, cols)
            )
            yield from pair(left[1:k] + left[k + 1 :], *joined)

    letters = list(range(2 * power))
    return Counter(
        pair(letters, [(k + 1) // 2 % power for k in letters], [k // 2 for k in letters])
    )


def exact_moment(power):
    sp.core.cache.clear_cache()
    return rmt.cumulant(sp.Trace((G * G.T) ** power)).expr


G = rmt.gaussian("G", n0, m)
assert sp.Poly(exact_moment(6), n0, m).as_dict() == every_pairing(6)
sixth = seconds(lambda: exact_moment(6))
report("The exact mean of tr (G G')^6", sixth, "s")
report(
    "  its speed over a bare loop on the 10,395 pairings",
    seconds(lambda: every_pairing(6)) / sixth,
    "times",
)
report(
    "The exact mean of tr (G G')^10, with 654,729,075 pairings",
    seconds(lambda: exact_moment(10), 1),
    "s",
)
