"""Figs. 1 to 5 of Naveh & Ringel. Quick mode draws the same panels for tiny networks."""

import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from ..._base.errors import ApproximationWarning
from ..._base.progress import progress
from ..._fitting.compare import compare
from ..._fitting.solve import solve
from ..._networks.builtin import LinearCNN, QuadraticFCN
from ..._sampling.sample import sample
from ...plots._cnn import alpha_agreement, alpha_curve, feature_strength
from ...plots._curves import gp_distance, learning_curve
from ...plots._phase import weight_spectrum
from ...transition._critical import critical_channels
from ...transition._phase import PhaseDiagram, phase_diagram

TEACHER_NORM = 3
_CHANNELS = tuple(2**power for power in range(1, 13))


class Study(NamedTuple):
    """A linear CNN with N = S on n points: how many data sets, and how many draws on each."""

    S: int
    n: int
    data_sets: int
    draws: int
    channels: tuple[int, ...] = _CHANNELS

    @property
    def label(self) -> str:
        return f"$S$ = {self.S}, $n$ = {self.n}"

    def theory(self, C: ArrayLike | None = None) -> PhaseDiagram:
        """The equivalent-kernel solution at C, or on a fine grid through all the channel counts."""
        if C is None:
            C = np.geomspace(self.channels[0], self.channels[-1], 8 * len(self.channels) - 7)
        with warnings.catch_warnings(action="ignore", category=ApproximationWarning):
            return phase_diagram(N=self.S, S=self.S, C=C, n=self.n, teacher_norm=TEACHER_NORM)

    def data(self, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Gaussian inputs, their targets, and the teacher's two unit vectors."""
        rng = np.random.default_rng(seed)
        a, w = (v / np.linalg.norm(v) for v in rng.normal(size=(2, self.S)))
        X = rng.normal(size=(self.n, self.S, self.S))
        return X, TEACHER_NORM * a @ X @ w, a, w


def _studies(quick: bool) -> list[Study]:
    if quick:
        return [Study(4, 12, 2, 8, (4, 16, 64)), Study(6, 24, 2, 8, (4, 16, 64))]
    return [Study(15, 62, 16, 32), Study(30, 200, 8, 24), Study(60, 650, 6, 20)]


@cache
def _runs(study: Study) -> dict[int, list[dict[str, Any]]]:
    """For each C, one short chain on each data set. Figs. 1 to 3 share them."""
    runs: dict[int, list[dict[str, Any]]] = {C: [] for C in study.channels}
    for seed in progress(range(study.data_sets), desc=f"S = {study.S}", unit="data set"):
        X, y, a, w = study.data(seed)
        for C, found in runs.items():
            # The chains forget their start in ten sweeps. They are too short for error bars of
            # their own, which come from the scatter between data sets.
            with warnings.catch_warnings(action="ignore", category=ApproximationWarning):
                net, seeds = LinearCNN(study.S, study.S, C), C * study.data_sets + seed
                draws = sample(net, X, y, draws=study.draws, warmup=16, chains=1, seed=seeds)
            # The mean output is linear, so alpha at the teacher is alpha over all Gaussian inputs.
            run = {
                "train": 1 - y @ draws.predict(X) / (y @ y),
                "test": 1 - draws.predict([np.outer(a, w)])[0] / TEACHER_NORM,
                "Q": w @ draws.weight_covariance @ w,
                "spectra": draws.weight_spectra,
            }
            found.append(run)
    return runs


def _sampled(study: Study, name: str) -> dict[int, tuple[float, float]]:
    """For each C, the mean over the data sets and its standard error."""
    values = {C: np.array([run[name] for run in runs]) for C, runs in _runs(study).items()}
    return {C: (v.mean(), v.std(ddof=1) / len(v) ** 0.5) for C, v in values.items()}


def _alpha(split: str, quick: bool) -> Figure:
    figure = Figure((8.4, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2)
    for study in _studies(quick):
        theory, sampled = study.theory(), _sampled(study, split)
        alpha_curve(theory, sampled, split=split, label=study.label, ax=left)
        alpha_agreement(theory, sampled, split=split, ax=right)
    return figure


def _transition(quick: bool) -> Figure:
    study, shown = _studies(quick)[-1], (4, 16, 64) if quick else (128, 512, 4096)
    theory, figure = study.theory(), Figure((9.6, 4.8), layout="constrained")
    panels = figure.subplot_mosaic([[str(C), "Q"] for C in shown])
    for C in shown:
        eigenvalues = [run["spectra"] for run in _runs(study)[C]]
        ax = weight_spectrum(study.theory(C), eigenvalues, ax=panels[str(C)])
        ax.set_ylabel(f"density, $C$ = {C}")
        ax.get_legend().remove()  # type: ignore[union-attr]
        if shown[-1] != C:
            ax.set_xlabel("")
    panels[str(shown[0])].legend(
        loc="lower center", bbox_to_anchor=(0.5, 1), fontsize="small", ncols=2, frameon=False
    )

    find = partial(critical_channels, study.S, study.S, study.n, teacher_norm=TEACHER_NORM)
    names = {"spike": "an outlier leaves", "edge": "$Q$ meets the edge", "printed": "Eq. 18"}
    with warnings.catch_warnings(action="ignore", category=ApproximationWarning):
        critical = {name: find(criterion=criterion) for criterion, name in names.items()}
    ax = feature_strength(theory, _sampled(study, "Q"), critical=critical, ax=panels["Q"])
    if not quick:
        ax.set(xlim=(100, 5000), ylim=(1, 7))
        ax.set_yscale("linear")
    return figure


def _distance(quick: bool) -> Figure:
    figure = Figure((8.4, 3.6), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for study in _studies(quick)[:2]:
        X, y, _, _ = study.data(0)
        X_test = np.random.default_rng(1).normal(size=(100, study.S, study.S))
        # The plot leaves out the solutions that warn.
        with warnings.catch_warnings(action="ignore", category=ApproximationWarning):
            found = {
                C: compare(
                    LinearCNN(study.S, study.S, C),
                    X,
                    y,
                    draws=8 * study.draws,
                    seed=C,
                    methods=("gp", "saddle", "one-loop"),
                )
                for C in progress(study.channels, desc=f"S = {study.S}", unit="width")
            }
        for ax, points in zip(panels, (X, X_test), strict=True):
            gp_distance(found, points, label=study.label, ax=ax)
    for ax, title in zip(panels, ("training points", "test points"), strict=True):
        ax.plot([], [], "k--", label="saddle point")
        ax.plot([], [], "k-", label="one loop")
        C = np.array(study.channels[-3:])
        ax.plot(C, ax.dataLim.y1 * (C[0] / C) ** 2 / 3, "k:", label="slope $-2$")
        ax.set(title=title, xlabel="channels $C$")
        ax.legend(fontsize="small")
        ax.label_outer()
    return figure


def _phase_retrieval(quick: bool) -> Figure:
    d, data_sets, step = (4, 3, 4) if quick else (20, 60, 5)
    net, sizes = QuadraticFCN(d, 4 * d), np.arange(d, 5 * d + 1, step)
    methods = {"GP": "gp", "saddle point": "saddle"}
    errors = np.empty((len(methods), len(sizes), data_sets))
    for row, seed in progress(list(np.ndindex(errors.shape[1:])), desc="phase retrieval"):
        rng, n = np.random.default_rng([row, seed]), sizes[row]
        X = rng.normal(size=(n + 100, d))
        X /= np.linalg.norm(X, axis=1, keepdims=True)
        y = (X @ rng.normal(size=d)) ** 2 - 1
        for found, method in zip(errors, methods.values(), strict=True):
            with warnings.catch_warnings(action="ignore", category=ApproximationWarning):
                f = solve(net, X[:n], y[:n], noise=2.76e-6, method=method).predict(X[n:])
            found[row, seed] = np.mean((f - y[n:]) ** 2)

    figure = Figure((5, 3.6), layout="constrained")
    ax = figure.subplots()
    for label, found in zip(methods, errors, strict=True):
        learning_curve(sizes / d, found, label=label, ax=ax)
    ax.axvline(2, color="k", linestyle="dotted", linewidth=0.9)
    ax.set_xlabel("$n / d$")
    return figure


FIGURES: dict[str, Callable[[bool], Figure]] = {
    "cnn-alpha-test": partial(_alpha, "test"),
    "cnn-transition": _transition,
    "cnn-alpha-train": partial(_alpha, "train"),
    "cnn-gp-distance": _distance,
    "fcn-phase-retrieval": _phase_retrieval,
}
