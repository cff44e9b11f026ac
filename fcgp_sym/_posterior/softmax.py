"""The cross-entropy of class labels, and its derivatives in the outputs."""

import numpy as np
import scipy.special


def logits(f: np.ndarray) -> np.ndarray:
    """One column for each class. A single output is the second class's logit against zero."""
    f = f.reshape(len(f), -1)
    return np.hstack([np.zeros_like(f), f]) if f.shape[1] == 1 else f


class Softmax:
    """The loss and its derivatives at the outputs f, which have the axes (point, output)."""

    def __init__(self, f: np.ndarray, numbers: np.ndarray) -> None:
        self._log_p = scipy.special.log_softmax(logits(f), axis=1)
        self._right, self._own = (np.arange(len(f)), numbers), slice(-f.shape[1], None)
        self.p = np.exp(self._log_p)  # one column for each class

    @property
    def loss(self) -> float:
        return -self._log_p[self._right].sum()

    @property
    def discrepancy(self) -> np.ndarray:
        """``onehot - softmax(f)``: minus the loss's gradient."""
        discrepancy = -self.p
        discrepancy[self._right] = 0
        discrepancy[self._right] = -discrepancy.sum(axis=1)  # 1 - p, without its cancellation
        return discrepancy[:, self._own]

    @property
    def _deviations(self) -> np.ndarray:
        """Each class's one-hot vector less its mean. The loss's derivatives are their cumulants."""
        return (np.eye(self.p.shape[1]) - self.p[:, None])[:, :, self._own]

    @property
    def root(self) -> np.ndarray:
        """For each point, a square matrix L such that the loss's Hessian is ``L'L``."""
        root = np.sqrt(self.p)[:, :, None] * self._deviations
        return root if root.shape[2] > 1 else np.sqrt(self.p.prod(axis=1))[:, None, None]

    def skew(self, covariances: np.ndarray) -> np.ndarray:
        """What fluctuations with these covariances add to the mean discrepancy, to first order."""
        squares = np.vecdot(self._deviations @ covariances, self._deviations)
        return -np.einsum("nc,nck->nk", self.p * squares, self._deviations) / 2


def probabilities(f: np.ndarray) -> np.ndarray:
    """The softmax along the last axis, which holds the outputs."""
    return scipy.special.softmax(logits(f.reshape(-1, f.shape[-1])), 1).reshape(*f.shape[:-1], -1)


def curvature(outputs: int) -> float:
    """That of one point's loss at equal probabilities, along each direction that it sees."""
    return 1 / 4 if outputs == 1 else 1 / outputs


def cross_entropy(f: np.ndarray, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each draw's loss and its gradient, for f by (draw, point, *outputs)."""
    if f[0, 0].size == 1:
        signs = (1 - 2 * numbers).astype(f.dtype)
        wrong = f.reshape(len(f), -1) * signs
        # As logaddexp(0, wrong) and expit(wrong), which are not vectorised.
        losses = np.maximum(wrong, 0) + np.log1p(np.exp(-abs(wrong)))
        return losses.sum(axis=1), (signs * np.exp(wrong - losses)).reshape(f.shape)
    scores = f.transpose(2, 0, 1).copy()  # NumPy is slow along a short last axis
    scores -= scores.max(axis=0)
    p, right = np.exp(scores), (numbers, slice(None), np.arange(len(numbers)))
    total = p.sum(axis=0)
    p /= total
    p[right] -= 1
    return np.log(total).sum(axis=1) - scores[right].sum(axis=0), p.transpose(1, 2, 0)
