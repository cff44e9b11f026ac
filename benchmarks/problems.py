"""Small random problems from every family of networks, with sampled references.

``references.py`` samples them, and ``calibration.py`` holds each method against them.
"""

import zlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import sympy as sp
from sklearn import datasets

import fcgp_sym as fc

FILE = Path(__file__).with_suffix(".npz")
TEST_POINTS = 24
FAMILIES = {
    "linear FCN": 40,
    "linear CNN": 150,
    "deep linear CNN": 16,
    "quadratic FCN": 20,
    "polynomial": 16,
    "wide": 40,
    "standard": 70,
    "mean-field": 50,
    "narrow": 50,
    "CNN": 30,
    "deep": 32,
    "other": 8,
}
REAL = ("diabetes", "wine", "breast_cancer", "iris", "digits")


class Stack(NamedTuple):
    """Layers of ``widths`` on each of some ``windows`` of the input, under a linear readout."""

    window: int
    widths: tuple[int, ...]
    activation: str
    windows: int = 1
    stride: int | None = None
    pooling: bool = False
    var_a: float = 1
    var_w: float = 1
    var_b: float | None = None

    def network(self) -> fc.Network:
        phi = (lambda z: z + z**2 / 4) if self.activation == "polynomial" else self.activation
        variances = {"var_a": self.var_a, "var_w": self.var_w}
        if self.windows == 1:
            if phi == "linear":
                return fc.DeepLinearFCN(self.window, self.widths)
            if len(self.widths) == 1:
                return fc.FCN(self.window, *self.widths, activation=phi, **variances)
            return fc.MLP(self.window, self.widths, activation=phi, **variances)
        if len(self.widths) > 1:
            return fc.DeepLinearCNN(self.windows, self.window, self.widths)
        options = {"stride": self.stride, "pooling": self.pooling, "var_b": self.var_b}
        return fc.CNN(self.windows, self.window, *self.widths, activation=phi, **options)


class Problem(NamedTuple):
    """``data`` names the data set or the teacher."""

    name: str
    family: str
    data: str
    net: fc.Network
    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    noise: float
    stack: Stack | None


class Reference(NamedTuple):
    """The sampled mean and standard deviation on the test points, and their standard errors."""

    mean: np.ndarray
    std: np.ndarray
    mean_error: np.ndarray
    std_error: np.ndarray


@cache
def real_data(name: str) -> tuple[np.ndarray, np.ndarray]:
    """Digits are averaged down to 4 x 4 pixels, and labelled by their parity."""
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    if name == "digits":
        X, y = X.reshape(-1, 4, 2, 4, 2).mean(axis=(2, 4)).reshape(-1, 16), y % 2
    return X, (y - y.mean()) / y.std()


def draw_data(rng: np.random.Generator, shape: tuple[int, ...], n: int, teachers: str) -> tuple:
    """Two in five sets are real: some of the columns, standardised unless the set is "raw"."""
    size, total = int(np.prod(shape)), n + TEST_POINTS
    name = rng.choice([name for name in REAL if real_data(name)[0].shape[1] >= size])
    if rng.random() < 0.4:
        X, y = real_data(name)
        X = X[:, np.sort(rng.permutation(X.shape[1])[:size])]
        if rng.random() < 0.2:
            name, X = f"raw {name}", X / np.sqrt(np.mean(X**2))
        else:
            X = (X - X.mean(axis=0)) / X.std(axis=0)
        rows = rng.permutation(len(X))[:total]
        return str(name), X[rows].reshape(total, *shape), y[rows]
    X = rng.normal(size=(total, *shape))
    windows = X.reshape(total, -1, shape[-1])

    def unit(length: int) -> np.ndarray:
        return (v := rng.normal(size=length)) / np.linalg.norm(v)

    z, other = (windows @ unit(shape[-1]) @ unit(windows.shape[1]) for _ in range(2))
    targets = {
        "linear": z,
        "two": (z + other) / 2**0.5,
        "noisy": z + rng.normal(size=total) / 2,
        "cubic": z + (z**3 - 3 * z) / (2 * 6**0.5),
        "tanh": np.tanh(2 * z) + np.tanh(other) / 2,
        "square": (z**2 - 1) / 2**0.5,
    }
    name = rng.choice(teachers.split())
    return str(name), X, targets[name]


def gated(d: int, C: int) -> fc.Network:
    c, s = sp.symbols("c s", integer=True)
    a, x = fc.weights("a", (C,), variance=sp.Rational(1, C)), fc.inputs("x", (d,))
    gate, value = (
        sp.Sum(fc.weights(name, (C, d), variance=sp.Rational(1, d))[c, s] * x[s], (s, 0, d - 1))
        for name in "wv"
    )
    return fc.Network(sp.Sum(a[c] * (1 + sp.tanh(gate)) * value, (c, 0, C - 1)))


def problem(family: str, number: int) -> Problem:
    """One problem. It depends only on its family and its number."""
    rng = np.random.default_rng([zlib.crc32(family.encode()), number])

    def pick(*options):
        return options[rng.integers(len(options))]

    n, noise, size = pick(10, 16, 24, 32), pick(0.03, 0.1, 0.3, 1.0), pick(0.5, 1, 1, 2)
    d, phi = pick(3, 6, 10), ("erf", "tanh", "relu")[number % 3]
    teachers, net, stack = "linear noisy cubic tanh", None, None
    if family in ("linear FCN", "linear CNN", "deep linear CNN", "quadratic FCN"):
        n, noise, size = pick(5, 12, 24, 40), pick(0.01, 0.1, 0.3, 1.0), pick(0.1, 0.3, 1, 1, 3)
        teachers, phi = "linear two noisy", "linear"
    match family:
        case "linear FCN":
            widths = tuple(pick(2, 4, 8, 24, 48) for _ in range(pick(1, 1, 2, 3)))
            stack = Stack(pick(4, 10, 30), widths, phi)
        case "linear CNN":
            (N, S), C = (
                pick((2, 2), (2, 5), (4, 4), (3, 8), (6, 2), (5, 6)),
                2 ** pick(*range(1, 9)),
            )
            options = pick({}, {}, {}, {}, {"stride": 1}, {"var_b": 0.25}, {"pooling": True})
            stack = Stack(S, (pick(C, C, C, 2, 3),), phi, N, **options)
        case "deep linear CNN":
            stack = Stack(pick(3, 4), 2 * (pick(4, 12, 32, 48),), phi, pick(2, 3))
        case "quadratic FCN":
            net, teachers = fc.QuadraticFCN(pick(3, 5), pick(4, 8, 24, 64)), "square"
            n, noise, size = max(n, 12), max(noise, 0.1), max(size, 1)
        case "polynomial":
            stack = Stack(pick(3, 4), (pick(8, 32, 128),), "polynomial")
        case "wide":
            stack, n = Stack(min(d, 6), (pick(100, 200),), phi), min(n, 24)
        case "standard":
            stack = Stack(pick(d, d, 16), (pick(16, 16, 24, 32, 64),), phi)
        case "mean-field":
            C = pick(16, 32, 64)
            stack = Stack(pick(d, d, 16), (C,), phi, var_a=1 / C)
            noise, size = max(noise, 0.1) / C, min(size, 1)
        case "narrow":
            C = pick(4, 4, 6, 8, 12)
            stack = Stack(d, (C,), phi, var_a=pick(1, 1, 1 / C))
            noise = max(noise, 0.1) * stack.var_a
        case "CNN":
            options = pick({}, {"stride": 1}, {"var_b": 0.25}, {"pooling": True})
            stack = Stack(pick(3, 4), (pick(8, 16, 32),), phi, pick(2, 3), **options)
        case "deep":
            phi, var_w = [("tanh", 1), ("relu", 2)][number % 2]
            stack = Stack(d, (32, 32), phi, var_w=var_w, var_a=(1, 1, 1 / 32, 1 / 32)[number % 4])
            n, noise, size = min(n, 24), max(noise, 0.1) * stack.var_a, min(size, 1)
        case _:
            net = gated(d, pick(8, 24)) if number % 2 else fc.Attention(3, 3, pick(4, 16))
            n, noise, size = min(n, 16), max(noise, 0.3), min(size, 1)
    net = net or stack.network()
    data, X, y = draw_data(rng, net.input_shape, n, teachers)
    return Problem(
        f"{family} {number}", family, data, net, X[:n], size * y[:n], X[n:], noise, stack
    )


def references() -> dict[str, Reference]:
    """The stored references, by the problem's name."""
    with np.load(FILE) as stored:
        return {
            str(name): Reference(*values.astype(float))
            for name, values in zip(stored["names"], stored["values"], strict=True)
        }


def problems(families: list[str] | None = None, every: int = 1) -> Iterator[Problem]:
    for family in families or FAMILIES:
        yield from (problem(family, number) for number in range(0, FAMILIES[family], every))
