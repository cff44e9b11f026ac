"""The scores of each approximation against exact sampling, and their table."""

import html
import math
import textwrap
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.special

from .._posterior.softmax import logits
from .._sampling.draws import Draws

SAMPLING = "sampling"
LEGEND = {
    "alpha": "1 - y.f / y.y",
    "mse": "mean squared error",
    "error": "share of wrong classes",
    "loss": "mean cross-entropy of the mean outputs",
    "gap": "RMS distance to the sampled mean",
}


class Estimate(NamedTuple):
    """A number and its Monte Carlo standard error, which is zero if no draws went into it."""

    value: float
    error: float = 0.0

    def __str__(self) -> str:
        if self.error <= 1e-6 * abs(self.value):
            return f"{self.value:#.4g}"
        decimals = 1 - math.floor(math.log10(self.error))
        if 0 <= decimals <= 6:
            return f"{self.value:.{decimals}f} +/- {self.error:.{decimals}f}"
        return f"{self.value:.3g} +/- {self.error:.1g}"


@dataclass(frozen=True, repr=False)
class Scores:
    """The table of a comparison, the results in it, and the notes on them."""

    table: dict[str, dict[str, Estimate]]
    results: dict[str, Any]
    notes: dict[str, list[str]]

    def label(self, method: str) -> str:
        """The method's name, starred if it has a note."""
        return method + " *" * (method in self.notes)

    def _cells(self) -> list[list[str]]:
        columns = list(self.table[SAMPLING])
        rows = [[self.label(m), *(str(row[c]) for c in columns)] for m, row in self.table.items()]
        return [["", *columns], *rows]

    def _footnotes(self) -> list[str]:
        shown = dict.fromkeys(column.partition("_")[0] for column in self.table[SAMPLING])
        legend = "; ".join(f"{name}: {LEGEND[name]}" for name in shown)
        notes = [f"* {method}: {note}" for method, notes in self.notes.items() for note in notes]
        return [f"{legend}. +/- is one Monte Carlo standard error.", *notes]

    def __repr__(self) -> str:
        cells = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        rows = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
        notes = [textwrap.fill(note, 100, subsequent_indent="  ") for note in self._footnotes()]
        return "\n".join([*rows, "", *notes])

    def _repr_html_(self) -> str:
        def tagged(tag: str, texts: list[str]) -> str:
            return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

        head, *body = self._cells()
        rows = [tagged("th", head), *(tagged("th", r[:1]) + tagged("td", r[1:]) for r in body)]
        return f"<table><tr>{'</tr><tr>'.join(rows)}</tr></table>{tagged('p', self._footnotes())}"


def squared_gap(truth: Draws, X: np.ndarray, means: list[np.ndarray]) -> list[Estimate]:
    """The mean square distance of each of ``means`` to the true mean output at ``X``.

    What Monte Carlo error adds to a square is taken out, down to zero, and counted in the error.
    """
    exact, floor = _mean(truth, X), float(np.mean(truth.standard_error(X) ** 2))
    return [
        Estimate(
            max(0.0, float(np.mean((f - exact) ** 2)) - floor),
            math.hypot(truth.standard_error(X, coefficients=2 * (f - exact) / f.size), floor),
        )
        for f in means
    ]


def regression_scores(
    means: dict[str, np.ndarray], truth: Draws, X: np.ndarray, y: np.ndarray | None, with_mse: bool
) -> dict[str, dict[str, Estimate]]:
    means = means | {SAMPLING: _mean(truth, X)}
    gaps = squared_gap(truth, X, list(means.values()))

    def error(coefficients: np.ndarray) -> float:
        return float(truth.standard_error(X, coefficients=coefficients))

    scores: dict[str, dict[str, Estimate]] = {}
    for (name, f), (square, spread) in zip(means.items(), gaps, strict=True):
        row = scores[name] = {}
        sampled = name == SAMPLING
        if y is not None and y.any():
            unit = y / np.vdot(y, y)
            row["alpha"] = Estimate(float(np.vdot(unit, y - f)), error(unit) if sampled else 0.0)
        if y is not None and with_mse:
            doubt = math.hypot(error(2 * (f - y) / y.size), spread) if sampled else 0.0
            row["mse"] = Estimate(float(np.mean((f - y) ** 2)), doubt)
        row["gap"] = _root(square, spread)
    return scores


def classification_scores(
    means: dict[str, np.ndarray], truth: Draws, X: np.ndarray, places: np.ndarray | None
) -> dict[str, dict[str, Estimate]]:
    """``places`` numbers each point's class."""
    means = means | {SAMPLING: _mean(truth, X)}
    gaps = squared_gap(truth, X, list(means.values()))
    scores: dict[str, dict[str, Estimate]] = {}
    for (name, f), gap in zip(means.items(), gaps, strict=True):
        row = scores[name] = {}
        if places is not None:
            log_p = scipy.special.log_softmax(logits(f), axis=1)
            right = np.eye(log_p.shape[1])[places]
            slope = (np.exp(log_p) - right)[:, -f[0].size :].reshape(f.shape) / len(f)
            doubt = truth.standard_error(X, coefficients=slope) if name == SAMPLING else 0.0
            row["error"] = Estimate(float(np.mean(log_p.argmax(axis=1) != places)))
            row["loss"] = Estimate(float(-np.vdot(right, log_p) / len(f)), float(doubt))
        row["gap"] = _root(*gap)
    return scores


def _mean(truth: Draws, X: np.ndarray) -> np.ndarray:
    return truth._predicted(X, False)[0]


def _root(square: float, error: float) -> Estimate:
    return Estimate(math.sqrt(square), math.sqrt(square + error) - math.sqrt(square))
