"""Class labels of any type."""

import numpy as np
from numpy.typing import ArrayLike

from .._base.checks import plain

# What a missing value turns into when its column is made text. "None" may well name a class.
_MISSING_AS_TEXT = ("", "nan", "NaN", "<NA>", "NaT")


def _is_missing(label: object) -> bool:
    if isinstance(label, str | bytes):
        return (label if isinstance(label, str) else label.decode("latin-1")) in _MISSING_AS_TEXT
    # A missing value is the one thing that does not equal itself.
    same = label == label
    return label is None or not (isinstance(same, bool | np.bool_) and same)


def checked_labels(y: ArrayLike, n: int, name: str = "y") -> np.ndarray:
    """One label for each of n points, with none missing."""
    labels = np.asarray(y := plain(y))
    if labels.shape not in [(n,), (n, 1)]:
        raise ValueError(
            f"{name} must hold one class label for each of {n} points, not {labels.shape}."
        )
    if np.ma.is_masked(y) or any(map(_is_missing, np.asarray(y, dtype=object).ravel())):
        raise ValueError(f"{name} holds missing labels, such as NaN; drop or fill those points.")
    return labels.ravel()


def encode(y: ArrayLike, n: int, outputs: int) -> tuple[np.ndarray, np.ndarray]:
    """The classes in the order of the outputs, and the number of each point's class."""
    labels, count = checked_labels(y, n), max(outputs, 2)
    try:
        classes, numbers = np.unique(labels, return_inverse=True)
    except TypeError:
        raise ValueError(
            "y holds labels that cannot be sorted, as of mixed types; make them text."
        ) from None
    if labels.dtype.kind == "f" and not np.all(np.isfinite(classes) & (classes == classes.round())):
        raise ValueError("y holds infinity or fractions; pass class labels, or use loss='mse'.")
    if len(classes) == count:
        return classes, numbers
    if all(label in range(count) for label in classes.tolist()):
        return np.arange(count), labels.astype(int)
    raise ValueError(
        f"y has {len(classes)} classes but the network has {outputs} output(s); use one such as "
        f"fc.MLP(..., outputs={len(classes)})."
    )
