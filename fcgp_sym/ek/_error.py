"""When a large-data result is too far from the network's posterior, averaged over data sets."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._base.errors import ApproximationWarning

LIMIT = 0.1
_SMALL_ALPHA = 0.1  # a smaller discrepancy is judged against this
_NAMES = {"mean": "the mean output", "mse": "the test error", "bulk": "the spectrum's bulk"}
IMPROVE = (
    "They improve with more points, channels or noise; otherwise use fc.solve or fc.sample on a "
    "data set."
)


def warn_past_limit(
    errors: Mapping[str, ArrayLike],
    n: ArrayLike,
    *,
    C: ArrayLike | None = None,
    advice: str = f"info['error'] has the estimates. {IMPROVE}",
    stacklevel: int,
) -> bool:
    """Warn of the largest of these relative errors if it passes 10%, and say whether it does.

    The errors' first axes are those of n and C.
    """
    name = max(errors, key=lambda key: np.max(errors[key]))
    if (worst := np.max(errors[name])) > LIMIT:
        at = np.reshape(errors[name], (np.size(n), -1)).max(axis=1).argmax()
        place = f"n={float(np.ravel(n)[at]):g}"
        place += "" if C is None else f" and C={float(np.ravel(C)[at]):.4g}"
        size = f"about {worst:.0%}" if worst < 1 else "over 100%"
        warnings.warn(
            f"At {place} the large-data equations may be off by {size} in "
            f"{_NAMES.get(name, name)}. {advice}",
            ApproximationWarning,
            stacklevel=stacklevel + 1,
        )
    return bool(worst > LIMIT)


def judged(result: Any) -> dict[str, np.ndarray]:
    """The errors that count. That of a discrepancy does not, if it is under 1% of the target."""
    errors = dict(result.info["error"])
    for name in errors.keys() & {"alpha_train", "alpha_test"}:
        alpha = np.asarray(getattr(result, name), float)
        errors[name] = errors[name] * np.minimum(alpha * (1 + errors[name]) / _SMALL_ALPHA, 1)
    return errors
