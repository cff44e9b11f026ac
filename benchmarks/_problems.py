"""Random problems: a network of ``_families.py``, on made-up or real data."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from _families import FAMILIES, ORDINARY, UNUSUAL, Draw, Limit, Model
from sklearn import datasets

SIZES, TEST_POINTS = (5, 8, 12, 16, 20, 25, 32, 40, 50), 24
GROUPS = {"unusual": UNUSUAL, "real data": FAMILIES, "ordinary": ORDINARY}


class Problem(NamedTuple):
    """``y`` holds class numbers if ``classify``; ``data`` names the data set or the teacher."""

    model: Model | Limit
    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    noise: float
    classify: bool = False
    group: str = ""
    family: str = ""
    data: str = ""


@cache
def data_sets() -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Of the digits, only the pixels that are often inked are kept."""
    names = "diabetes", "wine", "breast_cancer", "iris", "digits"
    found = {name: getattr(datasets, f"load_{name}")(return_X_y=True) for name in names}
    pixels, digits = found["digits"]
    return found | {"digits": (pixels[:, pixels.std(axis=0) > 2], digits)}


def standardised(values: np.ndarray) -> np.ndarray:
    return (values - values.mean(axis=0)) / values.std(axis=0)


def by_rank(values: np.ndarray, classes: int) -> np.ndarray:
    return values.argsort().argsort() * classes // len(values)


def real_data(draw: Draw, size: int, outputs: int) -> tuple[str, np.ndarray, np.ndarray]:
    """Some columns of a data set. Further targets are other columns. A fifth are not centred."""
    classes = max(outputs, 2)
    fits = [
        name
        for name, (X, y) in data_sets().items()
        if X.shape[1] >= size + outputs - 1 and len(set(y)) >= classes
    ]
    name = draw.pick(*fits)
    table, y = data_sets()[name]
    X, others = np.split(draw.rng.permutation(table, axis=1), [size], axis=1)
    if draw.classify:
        y = by_rank(y, classes) if name == "diabetes" else y % classes
    else:
        y = standardised(np.column_stack([y, others[:, : outputs - 1]]))
    if draw.rng.random() < 0.2:
        return f"raw {name}", X / np.sqrt(np.mean(X**2)), y
    return name, standardised(X), y


def made_up_data(draw: Draw, size: int, outputs: int) -> tuple[str, np.ndarray, np.ndarray]:
    """Gaussian points, and targets that depend on one or two directions."""
    X = draw.rng.normal(size=(1000, size))
    z, other = standardised(X @ draw.rng.normal(size=(size, 2 * outputs))).T.reshape(2, outputs, -1)
    teachers = {
        "linear": z,
        "noisy": z + draw.rng.normal(size=z.shape) / 2,
        "cubic": z + (z**3 - 3 * z) / 5,
        "tanh": np.tanh(2 * z) + np.tanh(other) / 2,
        "product": z + z * other,
        "square": z + z**2,
    }
    name = draw.pick(*teachers)
    y = standardised(teachers[name].T)
    return name, X, by_rank(y[:, 0], max(outputs, 2)) if draw.classify else y


def problem(seed: int, index: int, sizes: tuple[int, ...] = SIZES) -> Problem:
    """The groups take turns, and so do the families of each group. All else is drawn."""
    rng = np.random.default_rng([seed, index])
    turn, group = divmod(index, len(GROUPS))
    group, families = list(GROUPS.items())[group]
    family = list(families)[turn % len(families)]
    share = {"million units": 0.4, "million units, shared weight": 0}.get(family, 0.115)
    draw = Draw(rng, classify=rng.random() < share)
    model = families[family](draw)
    shape = model.net.input_shape
    source = real_data if group == "real data" else made_up_data
    data, X, y = source(draw, math.prod(shape), model.outputs)
    n = draw.pick(*sizes)
    rows = rng.permutation(len(X))
    if draw.classify:  # one point of each class goes first
        first = np.unique(y[rows], return_index=True)[1]
        rows = np.concatenate([rows[first], np.delete(rows, first)])
        y, noise = y[rows[:n]], draw.pick(1.0, 1.0, 0.5)
    else:
        y = draw.pick(0.5, 1, 1, 1, 2) * y[rows[:n]].reshape(n, *model.net.output_shape)
        least = 0.02 if model.noise_scale == 1 else 0.1
        noise = float(least ** rng.random() * model.noise_scale * y.var() or least)
    X = X[rows[: n + TEST_POINTS]].reshape(-1, *shape)
    return Problem(model, X[:n], y, X[n:], noise, draw.classify, group, family, data)
