"""How sampled points and legends look."""

from typing import Any


def dots(ax: Any, x: Any, y: Any, errors: Any, **style: Any) -> Any:
    """Draw sampled values as points with error bars. Returns their colour."""
    return ax.errorbar(x, y, errors, fmt="o", markersize=3.5, capsize=2, **style)[0].get_color()


def with_legend(ax: Any, label: str | None) -> Any:
    """Return the axes, with a legend if the caller gave a label."""
    if label is not None:
        ax.legend()
    return ax
