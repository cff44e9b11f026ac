"""The axes that a plot draws on."""

from typing import TYPE_CHECKING, Any

from .extras import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes
else:  # Matplotlib is an extra, and slow to import
    Axes = Any


def axes(ax: Axes | None, inches: tuple[float, float] | None = None) -> Axes:
    """Return the caller's axes, or those of a new figure, by default of Matplotlib's size."""
    if ax is None:
        _, ax = require("matplotlib.pyplot", "plot").subplots(figsize=inches, layout="constrained")
    return ax
