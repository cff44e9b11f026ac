"""A real one-hidden-layer network, fitted through its tangent kernel or by gradient descent.

The network is ``N(x) = W2 sigma(W1 x) / sqrt(n1)``, with the inputs already divided by sqrt(n0).
Points are columns, and each row of ``Y`` is one set of labels.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg

from .._base.errors import ConvergenceError
from .._base.progress import progress

_WINDOW = 200  # steps over which progress is judged
_STALLED = 1e-3
_FITTED = 1e-9


@dataclass(frozen=True)
class Initialised:
    """One draw of the weights.

    ``fc.Network`` cannot stand in: it is a formula, and here the activation may be any NumPy
    callable. The simulation also checks the theory, so it shares no generated code with it.
    """

    W1: np.ndarray
    W2: np.ndarray
    sigma: Callable[[np.ndarray], np.ndarray]
    slope: Callable[[np.ndarray], np.ndarray]

    def __call__(self, X: np.ndarray) -> np.ndarray:
        return self.W2 @ self.sigma(self.W1 @ X) / np.sqrt(len(self.W2))

    def kernel(self, X: np.ndarray, m: int) -> np.ndarray:
        """The tangent kernel between the first m points and all of them."""
        H = self.W1 @ X
        F, D = self.sigma(H), self.W2[:, None] * self.slope(H)
        return ((X[:, :m].T @ X) * (D[:, :m].T @ D) + F[:, :m].T @ F) / len(self.W2)


def kernel_regression(net: Initialised, X: np.ndarray, Y: np.ndarray, ridge: float) -> np.ndarray:
    """Fit the first points of X to Y with the network's tangent kernel; predict on all of X."""
    m = Y.shape[1]
    kernel = net.kernel(X, m)
    K = kernel[:, :m]
    if ridge > 1e-12 * np.trace(K):
        factor = scipy.linalg.cho_factor(K + ridge * np.eye(m))
        return scipy.linalg.cho_solve(factor, Y.T).T @ kernel
    # K may be singular. Its null space adds nothing to a prediction but rounding errors.
    values, vectors = np.linalg.eigh(K)
    kept = values > m * np.finfo(float).eps * values[-1]
    return (Y @ vectors[:, kept] / (values[kept] + ridge)) @ (vectors[:, kept].T @ kernel)


def gradient_descent(
    net: Initialised, X: np.ndarray, y: np.ndarray, ridge: float, scale: float, max_steps: int
) -> np.ndarray:
    """Train both layers so that ``scale * (N - N0)`` fits y; return that function on all of X.

    The loss is the squared error plus ``ridge * scale^2 * |weights - initial weights|^2``. Steps
    are full-batch, with Nesterov's momentum, restarted whenever the loss rises. Like plain steps
    they stay in the span of the gradients, so the linearised network ends at kernel regression.
    """
    inputs, (n1, n0) = X[:, : len(y)], net.W1.shape
    start, target = np.column_stack([net.W1, net.W2]), net(inputs) + y / scale

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        H, W2, moved = weights[:, :n0] @ inputs, weights[:, n0], weights - start
        F = net.sigma(H)
        residual = W2 @ F / np.sqrt(n1) - target
        first = W2[:, None] * (net.slope(H) @ (inputs * residual).T)
        gradient = np.column_stack([first, F @ residual]) / np.sqrt(n1) + ridge * moved
        return residual @ residual + ridge * np.vdot(moved, moved), gradient

    rate = 1 / (np.linalg.eigvalsh(net.kernel(inputs, len(y)))[-1] + ridge)
    best = last = start
    lowest, downhill = loss_and_gradient(start)
    fitted, earlier, run = _FITTED * lowest, np.inf, 0
    for step in progress(range(1, max_steps + 1), desc="descent"):
        landed = best - rate * downhill
        trial = landed + run / (run + 3) * (landed - last)
        loss, gradient = loss_and_gradient(trial)
        if loss <= lowest:
            best, last, lowest, downhill, run = trial, landed, loss, gradient, run + 1
        else:
            rate, run = rate / (2 if run < 3 else 1), 0
        if lowest <= fitted or (step % _WINDOW == 0 and lowest > (1 - _STALLED) * earlier):
            return scale * (replace(net, W1=best[:, :n0], W2=best[:, n0])(X) - net(X))
        earlier = lowest if step % _WINDOW == 0 else earlier
    raise ConvergenceError(
        f"The loss was still falling after max_steps={max_steps} steps of gradient descent; raise "
        "max_steps or ridge."
    )
