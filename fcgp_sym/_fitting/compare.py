"""Each approximation beside exact sampling, on one data set."""

import math
from collections.abc import Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._base.checks import choice
from .._base.errors import ConvergenceError
from .._networks.network import Network
from .._posterior.posterior import Posterior
from .._posterior.task import MSE, Task
from .._sampling.sample import sample
from ..derive._cavity.equations import has_bulk
from .measured import with_error
from .plot import comparison
from .scores import SAMPLING, Estimate, Scores, classification_scores, regression_scores
from .table import METHODS, SERIES, fit, why_not, with_order

_MANY_ROWS = 300  # past this, particles and quadrature over the weights take minutes
_LABELS = {"gp": "GP", "one-loop": "one loop"}


class Comparison(Scores):
    """What ``compare`` returns. It prints as a table, in a terminal and in Jupyter.

    ``table[method][column]`` is a pair ``(value, error)``. ``results[method]`` is the solution
    itself, and ``notes[method]`` lists what is in doubt about it, or why it has no row.
    """

    def plot(self, quantity: str | None = None, *, ax: Any = None) -> Any:
        """Draw one quantity, such as "gap", for each method, with error bars. Returns the axes."""
        return comparison(self, quantity, ax=ax)


def compare(
    net: Network,
    X: Any,
    y: Any,
    X_test: Any = None,
    y_test: Any = None,
    *,
    noise: ArrayLike = 1.0,
    order: int | None = None,
    self_consistent: bool = False,
    method: str = "auto",
    draws: int | None = None,
    chains: int | None = None,
    seconds: float | None = None,
    seed: int = 0,
    executor: Executor | None = None,
    warmup: int | None = None,
    thin: int | None = None,
    step_size: float | None = None,
    loss: str = MSE,
    methods: Sequence[str] | None = None,
) -> Comparison:
    """Sample a network's posterior, and score each theory that applies against it.

    - ``net``, ``X``, ``y``, ``loss``: the network, its training data and the loss, as in ``solve``.
    - ``X_test``, ``y_test``: points for the test columns, and their targets if you have them.
    - ``noise``: a positive variance, or for ``loss="mse"`` one for each point.
    - ``methods``: the names of the theories to score. None takes all that apply, but past 300
      targets leaves out the cavity and the series of an activation that is not polynomial.
    - ``self_consistent``: adds that theory to ``methods``.
    - ``order``: for the saddle point and one loop. It is 4 where their series cannot be summed.
    - ``seed``, ``executor``: for the sampler, and for the theories that draw random numbers.
    - ``method``, ``draws``, ``chains``, ``seconds``, ``warmup``, ``thin``, ``step_size``: the
      sampler and its settings, as in ``sample``.

    Returns a ``Comparison``. A theory in doubt has a star and a note there, and one with no
    solution has a note in place of its row. The columns end in ``_train`` or ``_test``:

    - ``alpha``: ``1 - y.f / y.y``, the part of the targets that the mean output misses;
    - ``mse``: the mean output's squared error against ``y_test``;
    - ``gap``: the root mean square distance to the true mean output, in the units of ``y``. The
      part that Monte Carlo error explains is taken out.

    With ``loss="cross-entropy"``, the first two give way to ``error``, the share of wrong classes,
    and ``loss``, the mean of minus the log of the right class's probability.

    >>> X = np.random.default_rng(0).normal(size=(20, 4, 4))
    >>> net = fc.LinearCNN(N=4, S=4, C=8)
    >>> result = fc.compare(net, X, 2 * X[:, 0, 0], methods=["gp", "self-consistent"], draws=200)
    >>> {name: round(row["gap_train"].value, 1) for name, row in result.table.items()}
    {'GP': 0.1, 'self-consistent': 0.0, 'sampling': 0.0}
    """
    task = Task.checked(
        net, X, y, noise=noise, loss=loss, order=order, seed=seed, executor=executor
    )
    splits: dict[str, tuple[np.ndarray, Any]] = {"train": (task.points, task.targets)}
    if X_test is not None:
        points = task.test_points(X_test)
        known = None if y_test is None else task.test_targets(y_test, len(points))
        splits["test"] = (points, known)
    elif y_test is not None:
        raise ValueError("y_test needs its points; pass X_test too, or leave y_test out.")
    if isinstance(methods, str):
        raise ValueError(f"methods must be a list of names, such as [{methods!r}].")
    named = [choice("each of methods", name, METHODS) for name in methods or ()]
    named += ["self-consistent"] * bool(self_consistent)

    options: dict[str, Any] = {"method": method, "draws": draws, "chains": chains, "loss": loss}
    options |= {
        "seconds": seconds,
        "seed": seed,
        "executor": executor,
        "warmup": warmup,
        "thin": thin,
        "step_size": step_size,
    }
    truth = sample(net, X, y, noise=noise, **options)  # first, so that it checks its options
    results, notes = _theories(task, named, every=methods is None)

    table: dict[str, dict[str, Estimate]] = {name: {} for name in [*results, SAMPLING]}
    for split, (points, targets) in splits.items():
        means = {}
        for name, post in results.items():
            if split == "train" and loss == MSE:  # right even where test means break down
                means[name] = targets - post.discrepancy
                continue
            means[name], _, error = post._predicted(points, False)
            if split == "test" and (doubt := post._doubt_on_test_points(error, False)):
                notes[name].append(doubt)
        if loss == MSE:
            scores = regression_scores(means, truth, points, targets, split == "test")
        else:
            scores = classification_scores(means, truth, points, targets)
        for name, row in scores.items():
            table[name] |= {f"{quantity}_{split}": score for quantity, score in row.items()}
    notes[SAMPLING] = truth.info["warnings"]
    return Comparison(table, results | {SAMPLING: truth}, {m: n for m, n in notes.items() if n})


def _theories(
    task: Task, named: list[str], every: bool
) -> tuple[dict[str, Posterior], dict[str, list[str]]]:
    """Each method's result, and the doubts about it that do not depend on the test points."""
    results: dict[str, Posterior] = {}
    notes: dict[str, list[str]] = {}
    for name in METHODS:
        own, label = with_order(name, task), _LABELS.get(name, name)
        if name == "cavity" and not (
            why_not(name, task.net, None, task.loss) or has_bulk(task.net)
        ):
            notes |= {label: ["It has no bulk here, and is the sampler."]} if name in named else {}
            continue
        if name not in named:
            if not every or why_not(name, task.net, own.order, task.loss):
                continue
            draws = name == "cavity" or (name in SERIES and task.net.layers.degree == math.inf)
            if draws and task.rows > _MANY_ROWS:
                notes[label] = [
                    f"Left out: it is slow past {_MANY_ROWS} targets. Name it in methods."
                ]
                continue
        try:
            post = results[label] = with_error(fit(name, own))
        except (ConvergenceError, ValueError) as error:
            if name in named and not isinstance(error, ConvergenceError):
                raise
            notes[label] = [f"No solution. {error}"]
        else:
            notes[label] = list(post.info["warnings"])
            post._note_error()
    return results, notes
