"""How the error in the posterior mean falls with width, for each kind of network.

The error is the root mean square distance to the sampled mean, on three training and three test
points, in thousandths of the prior's standard deviation. The samples are stored in
``widths.npz``.
"""

import argparse
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from _families import Model, cnn, deep_linear_cnn, mlp
from _problems import Problem
from _reference import POPULATIONS, Chains, Target

import fcgp_sym as fc

FILE = Path(__file__).with_suffix(".npz")
THEORIES = {
    "GP": {"order": 2},
    "order 4": {"order": 4},
    "order 4 + one loop": {"order": 4, "one_loop": True},
}


class Stack(NamedTuple):
    """Layers of ``widths`` on each of some ``windows`` of the input, under a linear readout."""

    window: int
    widths: tuple[int, ...]
    activation: str
    windows: int = 1
    stride: int | None = None
    pooling: bool = False
    var_b: float | None = None

    def model(self) -> Model:
        if self.windows == 1:
            return mlp(self.window, self.widths, self.activation)
        if len(self.widths) > 1:
            return deep_linear_cnn(self.windows, self.window, *self.widths)
        options = {"stride": self.stride, "pooling": self.pooling, "var_b": self.var_b}
        return cnn(self.windows, self.window, *self.widths, self.activation, **options)


class Row(NamedTuple):
    """A network at the narrowest of three widths, and the chains in each population."""

    stack: Stack
    chains: int = 3
    images: bool = False

    @property
    def widths(self) -> list[int]:
        return [self.stack.widths[0] * factor for factor in (1, 2, 4)]

    def at(self, width: int) -> Stack:
        return self.stack._replace(widths=(width,) * len(self.stack.widths))


ROWS = {
    "overlapping windows": Row(Stack(2, (8,), "linear", 2, stride=1)),
    "biases": Row(Stack(2, (4,), "linear", 2, var_b=0.25)),
    "pooling": Row(Stack(2, (12,), "linear", 2, pooling=True)),
    "2-D images": Row(Stack(4, (6,), "linear", 4), images=True),
    "deep linear FCN": Row(Stack(2, (24, 24), "linear"), chains=1),
    "deep linear CNN": Row(Stack(2, (24, 24), "linear", 2), chains=1),
    "polynomial FCN": Row(Stack(2, (16,), "polynomial")),
    "polynomial CNN": Row(Stack(2, (32,), "polynomial", 2), chains=2),
    "erf FCN": Row(Stack(2, (4,), "erf")),
    "erf CNN": Row(Stack(2, (4,), "erf", 2)),
    "tanh FCN": Row(Stack(2, (4,), "tanh")),
    "tanh CNN": Row(Stack(2, (4,), "tanh", 2)),
    "ReLU FCN": Row(Stack(2, (24,), "relu"), chains=2),
    "ReLU CNN": Row(Stack(2, (24,), "relu", 2), chains=2),
}


def problem(row: Row, width: int) -> tuple[fc.Network, np.ndarray, np.ndarray, float, float]:
    """The network, six points of which three train, the targets, the noise and the prior's std."""
    net = fc.LinearCNN2D(2, 2, width, stride=1) if row.images else row.at(width).model().net
    points = np.random.default_rng(0).normal(size=(6, *net.input_shape))
    points /= np.sqrt(np.mean(points.reshape(6, -1) ** 2, 1)).reshape(6, *[1] * (points.ndim - 1))
    variances, modes = np.linalg.eigh(fc.kernel(net, points[:3]))
    mode = modes[:, -1] * np.sign(modes[0, -1])
    return net, points, 5 * variances[-1] ** 0.5 * mode, variances[-1], variances.mean() ** 0.5


def sampled(row: Row, width: int, effort: float) -> np.ndarray:
    """Each population's mean on the six points."""
    _, points, y, noise, _ = problem(row, width)
    if row.images:
        points = np.lib.stride_tricks.sliding_window_view(points, (2, 2), (1, 2))
    target = Target(Problem(row.at(width).model(), points[:3], y, points, noise))
    chains = Chains(target, row.chains, np.random.default_rng(0))
    for _ in range(50):
        chains.move(adapt=0.5)
    chains.sample(0, draws=round(600 * effort))
    return chains.sums["mean"].reshape(POPULATIONS, -1, 6).mean(axis=1) / chains.draws


def errors(name: str, width: int, theories: dict = THEORIES) -> dict[str, tuple[float, float]]:
    """Each theory's error, with Monte Carlo error's part taken out, and its standard error."""
    net, points, y, noise, unit = problem(ROWS[name], width)
    with np.load(FILE) as stored:
        groups = stored[name][ROWS[name].widths.index(width)].astype(float)
    floor, found = groups.var(axis=0, ddof=1).mean() / POPULATIONS, {}
    for theory, options in theories.items():
        with warnings.catch_warnings(action="ignore", category=fc.ApproximationWarning):
            mean = fc.solve(net, points[:3], y, noise=noise, **options).predict(points)
        miss = mean - groups.mean(axis=0)
        spread = np.hypot(np.std(groups @ miss / 3, ddof=1) / POPULATIONS**0.5, floor)
        square = max(np.mean(miss**2) - floor, 0)
        found[theory] = (square**0.5 / unit, ((square + spread) ** 0.5 - square**0.5) / unit)
    return found


def thousandths(points: list[tuple[float, float]]) -> str:
    return ", ".join(f"{1e3 * value:.1f} ± {1e3 * error:.1f}" for value, error in points)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"some of: {', '.join(ROWS)}")
    parser.add_argument(
        "--remake", type=float, nargs="?", const=0.5, help="sample again, at this effort, and stop"
    )
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"no such rows: {', '.join(unknown)}")
    if options.remake:
        means = {
            name: [sampled(row, width, options.remake) for width in row.widths]
            for name, row in ROWS.items()
        }
        np.savez_compressed(FILE, **{name: np.float32(found) for name, found in means.items()})
        return

    print(f"| network | widths | {' | '.join(THEORIES)} |")
    print("|---" * (2 + len(THEORIES)) + "|")
    table = []
    for name in options.rows or ROWS:
        found = [errors(name, width) for width in ROWS[name].widths]
        table.append([[at_width[theory] for at_width in found] for theory in THEORIES])
        cells = [name, ", ".join(map(str, ROWS[name].widths)), *map(thousandths, table[-1])]
        print(f"| {' | '.join(cells)} |", flush=True)
    values = 1e3 * np.array(table)[..., 0]
    for name, summary in ("median", np.median(values, axis=0)), ("worst", values.max(axis=0)):
        cells = [", ".join(f"{value:.1f}" for value in theory) for theory in summary]
        print(f"| {name} | | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
