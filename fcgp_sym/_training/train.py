"""``fc.train``, and the network that it returns."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from .._base.checks import fits_in_memory, integer
from .._base.frames import Names, matched
from .._base.progress import progress
from .._codegen.network import compiled
from .._networks.network import Network, checked_weights, in_use
from .._posterior.softmax import probabilities
from .._posterior.task import MSE, Task
from .descent import Descent, Rule


@dataclass(frozen=True, eq=False, repr=False)
class Trained:
    """A network with the weights that ``fc.train`` gave it.

    ``weights`` has an array for each tensor of ``net``. ``losses`` has the mean loss on each step's
    batch, just before that step. With cross-entropy, ``classes`` has the labels in the order of the
    outputs. ``fc.save`` writes it.
    """

    net: Network
    weights: dict[str, np.ndarray]
    losses: np.ndarray
    classes: np.ndarray | None = None
    _columns: Names = None

    def decision_function(self, X_test: ArrayLike) -> np.ndarray:
        """The network's outputs, which with cross-entropy are logits."""
        points = self.net.points(matched(X_test, self._columns, "X_test"), "X_test")
        return self.net(points, self.weights)

    def predict(self, X_test: ArrayLike) -> np.ndarray:
        """The network's outputs, or with cross-entropy the most probable class of each point."""
        if self.classes is None:
            return self.decision_function(X_test)
        return self.classes[self.predict_proba(X_test).argmax(axis=1)]

    def predict_proba(self, X_test: ArrayLike) -> np.ndarray:
        """The probability of each of ``classes``."""
        if self.classes is None:
            raise ValueError("predict_proba needs a run with loss='cross-entropy'; use predict.")
        f = self.decision_function(X_test)
        return probabilities(f.reshape(len(f), -1))

    def __repr__(self) -> str:
        change = f", loss {self.losses[0]:.4g} to {self.losses[-1]:.4g}" if self.losses.size else ""
        return f"Trained({len(self.losses):,} steps{change})"


def drawn_start(net: Network, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Weights from the prior."""
    fits_in_memory("The weights", 3 * compiled(net).size, "use a smaller network")
    return {name: w[0] for name, w in compiled(net).prior(rng).items()}


def train(
    net: Network,
    X: ArrayLike,
    y: ArrayLike,
    *,
    rate: float | Mapping[str, float],
    steps: int,
    batch: int | None = None,
    momentum: float = 0,
    weight_decay: float = 0,
    loss: str = MSE,
    start: Mapping[str, ArrayLike] | None = None,
    seed: int = 0,
) -> Trained:
    """Train a network by gradient descent or SGD, in the formula's own weights.

    As in ``torch.optim.SGD``, a step is ``v = momentum * v + gradient + weight_decay * w`` and then
    ``w -= rate * v``.

    - ``net``: the network, with numbers for all its sizes.
    - ``X``, ``y``: the training points and their targets, as in ``solve``.
    - ``rate``: one number, or a dict by tensor. A tensor that it leaves out stays fixed.
    - ``steps``: how many to take. With 0, the result holds the start.
    - ``batch``: the points in each step; by default all. Each epoch is shuffled anew, and a batch
      may reach into the next.
    - ``momentum``: at least 0, and below 1.
    - ``weight_decay``: the same for all tensors that train, whatever their prior's variance.
    - ``loss``: "mse" is the mean of ``(f - y)^2 / 2`` over points and outputs. "cross-entropy"
      reads ``y`` as class labels; a single output is the second class's logit.
    - ``start``: an array for each tensor, used as it is. Without it the weights are drawn from the
      prior. Orthogonal weights then start orthogonal, but the steps do not keep them so.
      A tensor of variance zero starts at zero, and trains like any other.
    - ``seed``: for that draw, and for the batches.

    Returns a ``Trained``. Raises ``ConvergenceError`` if the loss overflows, or grows to 1e8 times
    its first scale.

    >>> net = fc.FCN(2, 16, activation="tanh")
    >>> run = fc.train(net, [[1, 0], [0, 1]], [1, -1], rate=0.1, steps=200)
    >>> run.predict([[1, 0], [0, 1]]).round(3)
    array([ 1., -1.])
    """
    task = Task.checked(net, X, y, noise=1, loss=loss, seed=seed)
    rule = Rule.checked(net, rate, momentum, weight_decay, loss)
    steps = integer("steps", steps, minimum=0)
    fits_in_memory("The losses of all steps", 2 * steps, "lower steps")
    batch = None if batch is None else integer("batch", batch)
    rng = np.random.default_rng(task.seed)
    weights = drawn_start(net, rng) if start is None else checked_weights(net, start, "start")

    moving = in_use(net, weights, rule.rate)
    descent = Descent.on_set(moving, rule, weights, task.points, task.targets, batch, rng)
    losses = [np.empty(0)]
    with progress(total=steps, desc="training", unit="step") as bar:
        for some in descent.advance(steps):
            losses.append(some)
            bar.update(len(some))
    weights = net.state.as_held(descent.weights)
    return Trained(net, weights, np.concatenate(losses), task.classes, task.columns)
