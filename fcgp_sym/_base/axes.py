"""The axes that a plot draws on."""

from typing import Any

from .extras import require


def axes(ax: Any, inches: tuple[float, float] | None = None) -> Any:
    """Return the caller's axes, or those of a new figure, by default of Matplotlib's size."""
    if ax is None:
        _, ax = require("matplotlib.pyplot", "plot").subplots(figsize=inches, layout="constrained")
    return ax
