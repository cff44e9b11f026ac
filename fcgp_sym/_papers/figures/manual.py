"""The manual's own pictures."""

import warnings
from collections.abc import Callable

import numpy as np
from matplotlib.figure import Figure

from ... import derive, plots, transition
from ..._base.errors import ApproximationWarning
from ..._networks.builtin import CNN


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
    "diagrams": _diagrams,
    "cnn-phase-diagram": _phase_diagram,
}
