"""How the error in the posterior mean falls with width, for each kind of network.

The error is the root mean square distance to the sampled mean, on three training and three test
points, in thousandths of the prior's standard deviation. Prints the table of docs/accuracy.md.
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import sympy as sp
from _harness import report
from scipy.optimize import curve_fit

import fcgp_sym as fc

THEORIES = {
    "GP": {"order": 2},
    "order 4": {"order": 4},
    "order 4 + one loop": {"order": 4, "one_loop": True},
}


class Row(NamedTuple):
    """A network for each width, the narrowest of three widths, and how much to sample each."""

    net: Callable[[int], fc.Network]
    narrowest: int
    draws: int
    copies: int = 16

    @property
    def widths(self) -> list[int]:
        return [self.narrowest * factor for factor in (1, 2, 4)]


def polynomial(z: sp.Expr) -> sp.Expr:
    return z + z**2 / 4


ROWS = {
    "overlapping windows": Row(partial(fc.LinearCNN, 2, 2, stride=1), 8, 6000),
    "biases": Row(partial(fc.LinearCNN, 2, 2, var_b=0.25), 4, 4000),
    "pooling": Row(partial(fc.LinearCNN, 2, 2, pooling=True), 12, 6000),
    "2-D images": Row(partial(fc.LinearCNN2D, 2, 2, stride=1), 6, 5000),
    "deep linear FCN": Row(lambda C: fc.DeepLinearFCN(2, (C, C)), 24, 2500, copies=8),
    "deep linear CNN": Row(lambda C: fc.DeepLinearCNN(2, 2, (C, C)), 24, 2500, copies=8),
    "polynomial FCN": Row(partial(fc.FCN, 2, activation=polynomial), 16, 2000, copies=48),
    "polynomial CNN": Row(partial(fc.CNN, 2, 2, activation=polynomial), 32, 1500, copies=48),
    "erf FCN": Row(partial(fc.FCN, 2, activation="erf"), 4, 4500, copies=64),
    "erf CNN": Row(partial(fc.CNN, 2, 2, activation="erf"), 4, 4500, copies=64),
    "tanh FCN": Row(partial(fc.FCN, 2, activation="tanh"), 4, 4500, copies=64),
    "tanh CNN": Row(partial(fc.CNN, 2, 2, activation="tanh"), 4, 4500, copies=64),
    "ReLU FCN": Row(partial(fc.FCN, 2, activation="relu"), 24, 1000, copies=48),
    "ReLU CNN": Row(partial(fc.CNN, 2, 2, activation="relu"), 24, 1000, copies=48),
}


def side_by_side(net: fc.Network, copies: int) -> fc.Network:
    """Independent copies of a network as the outputs of one, so that a step moves them all."""
    copy = sp.Symbol("copy", integer=True)
    stacked = {w: fc.weights(w.name, (copies, *w.shape), variance=w.variance) for w in net.weights}
    entries = (entry for entry in net.expr.atoms(sp.Indexed) if entry.base in stacked)
    formula = net.expr.xreplace({e: stacked[e.base][copy, *e.indices] for e in entries})
    return fc.Network(formula, output=(copy, 0, copies - 1))


def errors(net: fc.Network, draws: int, copies: int) -> dict[str, tuple[float, float]]:
    """Each theory's error, with Monte Carlo error's part taken out, and its standard error."""
    points = np.random.default_rng(0).normal(size=(6, *net.input_shape))
    points /= np.sqrt(np.mean(points.reshape(6, -1) ** 2, 1)).reshape(6, *[1] * (points.ndim - 1))
    X = points[:3]
    # With this much noise the posterior is the prior. The GP's does not depend on the width.
    prior = fc.solve(net, X, np.zeros(3), noise=1e12, order=2).covariance
    variances, modes = np.linalg.eigh(prior)
    unit = np.sqrt(variances.mean())
    y, noise = 5 * np.sqrt(variances[-1]) * modes[:, -1], variances[-1]

    truth = fc.sample(
        side_by_side(net, copies),
        X,
        np.tile(y[:, None], copies),
        noise=noise,
        draws=draws,
        chains=1,
    )
    exact = truth.predict(points).mean(axis=1)
    floor = np.mean(truth.standard_error(points) ** 2) / copies
    found = {}
    for name, options in THEORIES.items():
        miss = fc.solve(net, X, y, noise=noise, **options).predict(points) - exact
        slope = np.tile(2 * miss[:, None], copies) / (len(miss) * copies)
        spread = np.hypot(truth.standard_error(points, coefficients=slope), floor)
        square = max(np.mean(miss**2) - floor, 0)
        found[name] = (square**0.5 / unit, ((square + spread) ** 0.5 - square**0.5) / unit)
    return found


def exponent(widths: list[int], points: list[tuple[float, float]]) -> tuple[float, float]:
    """p and its standard error, in a least-squares fit of ``error = a / width^p``."""
    values, sigma = np.transpose(points)
    (_, p), covariance = curve_fit(
        lambda x, a, p: a / x**p,
        np.divide(widths, widths[0]),
        values,
        (values[0], 1),
        sigma,
        absolute_sigma=True,
    )
    return p, covariance[1, 1] ** 0.5


def measure(row: Row, effort: float = 1) -> dict[str, list[tuple[float, float]]]:
    """For each theory, its errors at the row's widths and then their exponent."""
    found = [errors(row.net(width), round(effort * row.draws), row.copies) for width in row.widths]
    series = {name: [at_width[name] for at_width in found] for name in THEORIES}
    return {name: [*points, exponent(row.widths, points)] for name, points in series.items()}


def thousandths(points: list[tuple[float, float]]) -> str:
    return ", ".join(f"{1e3 * value:.1f} ± {1e3 * error:.1f}" for value, error in points)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"some of: {', '.join(ROWS)}")
    parser.add_argument("--effort", type=float, default=1, help="a factor on the number of draws")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"no such rows: {', '.join(unknown)}")

    print("| network | widths | GP | p | order 4, widest | order 4 + one loop | p |")
    print("|---" * 7 + "|")
    exponents = []
    for name in options.rows or ROWS:
        GP, saddle, loop = measure(ROWS[name], options.effort).values()
        cells = [name, ", ".join(map(str, ROWS[name].widths))]
        cells += [thousandths(GP[:-1]), "{:.2f} ± {:.2f}".format(*GP[-1]), thousandths(saddle[2:3])]
        cells += [thousandths(loop[:-1]), "{:.2f} ± {:.2f}".format(*loop[-1])]
        print(f"| {' | '.join(cells)} |", flush=True)
        exponents.append((GP[-1][0], loop[-1][0]))
    GP, loop = np.transpose(exponents)
    print()
    report("GP: largest distance of p from 1", np.abs(GP - 1).max(), "")
    report("order 4 + one loop: smallest excess of p over the GP's", (loop - GP).min(), "")


if __name__ == "__main__":
    main()
