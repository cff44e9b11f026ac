"""The result for cross-entropy, by any method."""

from typing import Any

import numpy as np
import scipy.special

from .posterior import Posterior
from .softmax import logits


class Classifier(Posterior):
    """What ``fc.solve`` returns for cross-entropy. ``discrepancy`` is ``onehot - softmax(f)``."""

    classes: np.ndarray

    def decision_function(
        self, X_test: Any, *, return_std: bool = False, return_cov: bool = False
    ) -> Any:
        """The posterior mean of the network's outputs, and on request their spread."""
        return self._latent(X_test, return_std, return_cov)

    def predict_proba(self, X_test: Any) -> np.ndarray:
        """The softmax of the mean outputs, one column for each of ``classes``."""
        return scipy.special.softmax(logits(self._latent(X_test, False, False)), axis=1)

    def predict(self, X_test: Any, *, return_std: bool = False, return_cov: bool = False) -> Any:
        """The most probable class of each point."""
        if return_std or return_cov:
            raise ValueError("A class has no spread; use predict_proba or decision_function.")
        return self.classes[logits(self._latent(X_test, False, False)).argmax(axis=1)]
