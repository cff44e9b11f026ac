"""Each approximation beside exact sampling, on one data set."""

from concurrent.futures import Executor
from functools import partial
from typing import Any

import numpy as np

from .._base.errors import ConvergenceError
from .._fitting.scores import SAMPLING, Estimate, Scores, regression_scores
from .._fitting.solve import solve
from .._methods.self_consistent import self_consistent as solve_self_consistent
from .._networks.network import Network, require_network
from .._sampling import sample
from .._sampling.diagnostics import complaints


class Comparison(Scores):
    """What ``compare`` returns. It prints as a table, in a terminal and in Jupyter.

    ``table[method][column]`` is a pair ``(value, error)``. ``results[method]`` is the solution
    itself, and ``notes[method]`` lists what is in doubt about it, or why it has no row.
    """

    def plot(self, quantity: str | None = None, *, ax: Any = None) -> Any:
        """Draw "alpha", "mse" or "gap" for each method, with error bars. Returns the axes."""
        from ..plots._compare import comparison  # Matplotlib is an extra

        return comparison(self, quantity, ax=ax)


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
        for name, scores in regression_scores(
            means, truth, points, targets, split == "test"
        ).items():
            table[name] |= {f"{quantity}_{split}": score for quantity, score in scores.items()}
    for name, post in results.items():
        unused = None if "test" in splits else post.info.get("test_mean_warning")
        notes[name] = [note for note in post.info["warnings"] if note != unused]
    notes[SAMPLING] = complaints(truth.info)
    return Comparison(table, results | {SAMPLING: truth}, {m: n for m, n in notes.items() if n})
