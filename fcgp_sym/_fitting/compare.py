"""Each approximation beside exact sampling, on one data set."""

import html
import math
import textwrap
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._base.errors import ConvergenceError
from .._fitting.solve import solve
from .._methods.self_consistent import self_consistent as solve_self_consistent
from .._networks.network import Network, require_network
from .._sampling import Draws, sample
from .._sampling.diagnostics import complaints

SAMPLING = "sampling"
LEGEND = {
    "alpha": "1 - y.f / y.y",
    "mse": "mean squared error",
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
            return f"{self.value:.{decimals}f} ± {self.error:.{decimals}f}"
        return f"{self.value:.3g} ± {self.error:.1g}"


@dataclass(frozen=True, repr=False)
class Comparison:
    """What ``compare`` returns. It prints as a table, in a terminal and in Jupyter.

    ``table[method][column]`` is a pair ``(value, error)``. ``results[method]`` is the solution
    itself, and ``notes[method]`` lists what is in doubt about it, or why it has no row.
    """

    table: dict[str, dict[str, Estimate]]
    results: dict[str, Any]
    notes: dict[str, list[str]]

    def plot(self, quantity: str | None = None, *, ax: Any = None) -> Any:
        """Draw "alpha", "mse" or "gap" for each method, with error bars. Returns the axes."""
        from ..plots._compare import comparison

        return comparison(self, quantity, ax=ax)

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
        return [f"{legend}. ± is one Monte Carlo standard error.", *notes]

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


def compare(
    net: Network,
    X: Any,
    y: Any,
    X_test: Any = None,
    y_test: Any = None,
    *,
    noise: float = 1.0,
    order: int | None = None,
    self_consistent: bool = False,
    method: str = "auto",
    draws: int = 1000,
    chains: int = 2,
    seed: int = 0,
    executor: Executor | None = None,
    warmup: int | None = None,
    thin: int | None = None,
    step_size: float | None = None,
) -> Comparison:
    """Set the GP, the saddle point, one loop and exact sampling side by side.

    ``order`` goes to ``solve``, and the options from ``method`` on go to ``sample``.
    ``self_consistent=True`` adds the row of ``fc.self_consistent``. An approximation that has no
    solution gets a note in place of its row. The columns, on the training and the test set, are:

    - ``alpha``: ``1 - y.f / y.y``, the part of the targets that the mean output misses;
    - ``mse``: the mean output's squared error against ``y_test``;
    - ``gap``: the root mean square distance to the true mean output, in the units of ``y``.
      The part that Monte Carlo error explains is taken out.
    """
    X = require_network(net).points(X)
    splits: dict[str, tuple[np.ndarray, np.ndarray | None]] = {"train": (X, net.targets(y, len(X)))}
    if X_test is not None:
        X_test = net.points(X_test, "X_test")
        targets = None if y_test is None else net.targets(y_test, len(X_test), "y_test")
        splits["test"] = (X_test, targets)
    elif y_test is not None:
        raise ValueError("y_test needs its points; pass X_test too, or leave y_test out.")

    theories: dict[str, Any] = {
        "GP": partial(solve, order=2),
        "saddle": partial(solve, order=order),
        "one loop": partial(solve, order=order, one_loop=True),
    }
    if self_consistent:
        theories["self-consistent"] = solve_self_consistent
    results, notes = {}, {}
    for name, theory in theories.items():
        try:
            results[name] = theory(net, X, y, noise=noise)
        except ConvergenceError as error:
            notes[name] = [f"No solution. {error}"]
    truth = sample(
        net,
        X,
        y,
        noise=noise,
        method=method,
        draws=draws,
        chains=chains,
        seed=seed,
        executor=executor,
        warmup=warmup,
        thin=thin,
        step_size=step_size,
    )

    table: dict[str, dict[str, Estimate]] = {name: {} for name in [*results, SAMPLING]}
    for split, (points, targets) in splits.items():
        # On the training set the discrepancy is the answer, even where test means break down.
        means = {
            name: targets - post.discrepancy if split == "train" else post.predict(points)
            for name, post in results.items()
        }
        for name, scores in _scores(means, truth, points, targets, split == "test").items():
            table[name] |= {f"{quantity}_{split}": score for quantity, score in scores.items()}
    for name, post in results.items():
        unused = None if "test" in splits else post.info.get("test_mean_warning")
        notes[name] = [note for note in post.info["warnings"] if note != unused]
    notes[SAMPLING] = complaints(truth.info)
    return Comparison(table, results | {SAMPLING: truth}, {m: n for m, n in notes.items() if n})


def squared_gap(truth: Draws, X: np.ndarray, means: list[np.ndarray]) -> list[Estimate]:
    """The mean square distance of each of ``means`` to the true mean output at ``X``.

    What Monte Carlo error adds to a square is taken out, down to zero, and counted in the error.
    """
    exact, floor = truth.predict(X), float(np.mean(truth.standard_error(X) ** 2))
    return [
        Estimate(
            max(0.0, float(np.mean((f - exact) ** 2)) - floor),
            math.hypot(truth.standard_error(X, coefficients=2 * (f - exact) / f.size), floor),
        )
        for f in means
    ]


def _scores(
    means: dict[str, np.ndarray], truth: Draws, X: np.ndarray, y: np.ndarray | None, with_mse: bool
) -> dict[str, dict[str, Estimate]]:
    means = means | {SAMPLING: truth.predict(X)}
    gaps = squared_gap(truth, X, list(means.values()))

    def error(coefficients: np.ndarray) -> float:
        return truth.standard_error(X, coefficients=coefficients)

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
        row["gap"] = Estimate(math.sqrt(square), math.sqrt(square + spread) - math.sqrt(square))
    return scores
