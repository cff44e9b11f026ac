"""The manual's own pictures."""

import warnings
from collections.abc import Callable

import numpy as np
import sympy as sp
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ... import derive, plots, transition
from ..._base.errors import ApproximationWarning
from ..._base.marks import dots, logarithmic
from ..._curves.calls import learning_curve, training_curve
from ..._curves.curve import Curve
from ..._fitting.solve import solve
from ..._formulas.symbols import inputs, weights
from ..._networks.builtin import CNN, FCN
from ..._networks.network import Network
from ..._networks.teacher import Teacher
from ..._sampling.sample import sample


def _predictions(ax: Axes, quick: bool) -> None:
    """A mean-field tanh network, along the one direction that its targets depend on."""
    d, width, n = (2, 16, 6) if quick else (8, 32, 60)
    net = FCN(d, width, activation="tanh", var_a=1 / width)
    X = np.random.default_rng(0).normal(size=(n, d))
    y = np.tanh(2 * X[:, 0])
    line = np.outer(np.linspace(-3, 3, 61), np.eye(d)[0])

    cavity, gp = (solve(net, X, y, noise=0.01, method=name) for name in ("cavity", "gp"))
    ax.plot(line[:, 0], cavity.predict(line), label="cavity equations")
    ax.plot(line[:, 0], gp.predict(line), color="grey", linestyle="dashed", label="infinite width")
    sampled = sample(net, X, y, noise=0.01).predict(line[::5])
    ax.plot(line[::5, 0], sampled, "ko", markersize=3.5, label="the real network")
    ax.set(xlabel="input $x_0$", ylabel=f"mean output of {width} tanh units")


def _beside(ax: Axes, theory: Curve, real: Curve, label: str) -> None:
    ax.plot(theory._axis[1], theory.test, label=label)
    bars = 2 * real.info["standard_error"]["test"]
    dots(ax, real._axis[1], real.test, bars, color="k", label="the real network")
    ax.set_ylabel("test error of one erf unit")
    logarithmic(ax, "y")


def _three_questions(quick: bool) -> Figure:
    """The README's picture. The two curves are those of its example."""
    figure = Figure((10.5, 3.3), layout="constrained")
    left, middle, right = figure.subplots(1, 3)
    _predictions(left, quick)

    d, runs = 100, 2 if quick else 24
    s, z = sp.Symbol("s", integer=True), sp.Symbol("z")
    w, x = weights("w", (d,), variance=1 / d), inputs("x", (d,))
    unit = Network(sp.erf(sp.Sum(w[s] * x[s], (s, 0, d - 1))))
    teacher = Teacher(sp.erf(z), noise=0.1)

    n = d * np.linspace(0.2, 6.2, 31)
    theory = learning_curve(unit, teacher, n, noise=0.1, method="replica")
    real = learning_curve(unit, teacher, n[::5].round(), noise=0.1, method="simulation", runs=runs)
    _beside(middle, theory, real, "replica equations")
    middle.set_xlabel("training points")

    steps, rate = d * np.linspace(0, 20, 41), 0.5 / d
    theory = training_curve(unit, teacher, rate=rate, steps=steps, method="online")
    real = training_curve(
        unit, teacher, rate=rate, steps=steps[::4], method="simulation", runs=4 * runs
    )
    _beside(right, theory, real, "online equations")
    right.set_xlabel("steps of SGD")

    for ax, call in zip(figure.axes, (solve, learning_curve, training_curve), strict=True):
        ax.set_title(f"fc.{call.__name__}", family="monospace")
        ax.legend(fontsize="small", frameon=False)
    return figure


def _diagrams(quick: bool) -> Figure:
    figure = Figure((5.6, 4), layout="constrained")
    plots.diagrams(derive.cumulant(CNN(activation="quadratic"), 4), ax=figure.subplots())
    return figure


def _phase_diagram(quick: bool) -> Figure:
    figure, points = Figure((5.6, 3.8), layout="constrained"), 8 if quick else 150
    C, n = np.geomspace(4, 1e4, points), np.geomspace(50, 1e4, points)
    with warnings.catch_warnings(action="ignore", category=ApproximationWarning):  # it is hatched
        grid = transition.phase_diagram(N=60, S=60, C=C, n=n[:, None], teacher_norm=3)
    plots.phase_diagram(grid, ax=figure.subplots())
    return figure


FIGURES: dict[str, Callable[[bool], Figure]] = {
    "three-questions": _three_questions,
    "diagrams": _diagrams,
    "cnn-phase-diagram": _phase_diagram,
}
