"""Each approximation against exact sampling, for a linear CNN that learns a one-channel teacher.

Alpha is the part of the target that the mean output misses. The mean and the standard deviation
are on 200 Gaussian test points, as relative 2-norms less what the sampler's own error explains.
"""

import argparse
import warnings
from collections.abc import Iterable

import numpy as np
from _harness import percent

import fcgp_sym as fc

# (N = S, n, the teacher's norm, draws a chain): the channel counts
ROWS = {(15, 62, 1, 8000): (2, 8, 128), (30, 200, 3, 2000): (2, 8, 32), (60, 650, 3, 500): (8, 32)}
THEORIES = ("GP", "saddle", "one loop", "self-consistent")
METHODS = ("gp", "saddle", "one-loop", "self-consistent")
QUANTITIES = ("alpha_train", "alpha_test", "mean", "std")


def measure(S: int, n: int, norm: float, draws: int, C: int, seed: int) -> np.ndarray:
    """Each theory's error in each quantity, in percent. It also prints them."""
    rng = np.random.default_rng(seed)
    a, w = rng.normal(size=S), rng.normal(size=S)
    teacher = np.outer(a, w) / np.linalg.norm(a) / np.linalg.norm(w)
    X, X_test = rng.normal(size=(n, S, S)), rng.normal(size=(200, S, S))
    y = norm * np.tensordot(X, teacher, 2)
    # The mean output is linear, so alpha at the teacher itself is alpha over all Gaussian inputs.
    net = fc.LinearCNN(S, S, C)
    found = fc.compare(net, X, y, [teacher], [norm], draws=draws, methods=METHODS)
    alphas, sampled = found.table["sampling"], found.results["sampling"]
    moments = sampled.predict(X_test, return_std=True)
    own = [sampled.standard_error(X_test, of=of) for of in QUANTITIES[2:]]
    print(f"\nN = S = {S}, n = {n}, norm {norm}, C = {C}; the sampled alphas are", end=" ")
    print(f"{alphas['alpha_train']} and {alphas['alpha_test']}")
    floors = (np.linalg.norm(e) / np.linalg.norm(m) for e, m in zip(own, moments, strict=True))
    print("  The sampled mean and std are good to {:.2%} and {:.2%}.".format(*floors))
    errors = []
    for name in THEORIES:
        row = [100 * abs(found.table[name][k].value / alphas[k].value - 1) for k in QUANTITIES[:2]]
        row += map(percent, found.results[name].predict(X_test, return_std=True), moments, own)
        show(name, row)
        errors.append(row)
    return np.array(errors)


def show(name: str, errors: Iterable[float]) -> None:
    cells = (f"{key} {error:6.2f}%" for key, error in zip(QUANTITIES, errors, strict=True))
    print(f"  {name:<16}", *cells, sep="  ", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the data")
    parser.add_argument("--largest", type=int, default=60, help="leave out rows with a larger S")
    options = parser.parse_args()
    rows = [
        (S, n, norm, draws, C)
        for (S, n, norm, draws), channels in ROWS.items()
        for C in channels
        if options.largest >= S
    ]
    with warnings.catch_warnings(action="ignore", category=fc.ApproximationWarning):
        errors = np.array([measure(*row, options.seed) for row in rows])
    wide = [C >= 32 for *_, C in rows]
    for title, summary in {
        "The median": np.median(errors, axis=0),
        "The worst": errors.max(axis=0),
        "The worst from 32 channels on": errors[wide].max(axis=0),
    }.items():
        print(f"\n{title}")
        for name, row in zip(THEORIES, summary, strict=True):
            show(name, row)


if __name__ == "__main__":
    main()
