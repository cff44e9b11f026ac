"""The axes that a plot draws on."""

from typing import Any

from .extras import require


def axes(ax: Any) -> Any:
    """Return the caller's axes, or those of a new figure."""
    if ax is None:
        _, ax = require("matplotlib.pyplot", "plot").subplots(layout="constrained")
    return ax
