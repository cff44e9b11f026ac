"""The result for cross-entropy, by any method."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from .._base.checks import flag
from .posterior import Posterior
from .softmax import probabilities


class Classifier(Posterior):
    """What ``fc.solve`` and ``fc.sample`` return for cross-entropy.

    ``discrepancy`` is the one-hot labels less the probabilities. For "gp" and "saddle" those are
    the softmax of the most probable logits, and the spread of the logits is Laplace's
    approximation.
    """

    @cached_property
    def classes(self) -> np.ndarray:
        """The labels, in the order of the columns of ``predict_proba``."""
        assert self._task.classes is not None
        return self._task.classes

    def decision_function(
        self, X_test: ArrayLike, *, return_std: bool = False, return_cov: bool = False
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """The posterior mean of the network's outputs, and on request their spread."""
        return self._latent(X_test, return_std, return_cov)

    def predict_proba(self, X_test: ArrayLike, *, averaged: bool | None = None) -> np.ndarray:
        """The probability of each of ``classes``: the softmax, averaged over the posterior.

        ``averaged=False`` gives the softmax of the mean outputs instead.
        """
        points = self._points(X_test)
        # A stored result may say that its probabilities are not averaged.
        if self.info.get("averaged", True) if averaged is None else flag("averaged", averaged):
            return self._averaged(points)
        mean = self._shaped(*self._moments_at(points, False))[0]
        return probabilities(mean.reshape(len(points), -1))

    def predict(
        self, X_test: ArrayLike, *, return_std: bool = False, return_cov: bool = False
    ) -> np.ndarray:
        """The most probable class of each point."""
        if return_std or return_cov:
            raise ValueError("A class has no spread; use predict_proba or decision_function.")
        return self.classes[self.predict_proba(X_test).argmax(axis=1)]

    def _averaged(self, points: np.ndarray) -> np.ndarray:
        raise NotImplementedError
