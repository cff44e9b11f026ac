"""The plot of a comparison."""

from typing import Any

import numpy as np

from .._base.axes import axes
from .._base.checks import choice
from .scores import LEGEND, SAMPLING, Scores


def comparison(result: Scores, quantity: str | None = None, *, ax: Any = None) -> Any:
    """Draw "alpha", "mse" or "gap" for each method; by default the table's first. Returns the axes.

    A band marks what sampling gives. It and the bars reach two standard errors each way.
    """
    if not isinstance(result, Scores):
        raise ValueError(f"result must be what fc.compare returns, not {result!r}.")
    columns = [column.split("_") for column in result.table[SAMPLING]]
    quantities = list(dict.fromkeys(name for name, _ in columns))
    quantity = quantities[0] if quantity is None else choice("quantity", quantity, quantities)
    splits = [split for name, split in columns if name == quantity]

    ax, positions = axes(ax), np.arange(len(result.table))
    for number, split in enumerate(splits):
        values, errors = np.array([row[f"{quantity}_{split}"] for row in result.table.values()]).T
        shifted = positions + 0.1 * (number - (len(splits) - 1) / 2)
        bars = ax.errorbar(shifted, values, 2 * errors, fmt="os"[number], capsize=4, label=split)
        colour, (exact, error) = bars[0].get_color(), result.table[SAMPLING][f"{quantity}_{split}"]
        ax.axhline(exact, color=colour, linewidth=0.6)
        ax.axhspan(exact - 2 * error, exact + 2 * error, color=colour, alpha=0.15, linewidth=0)
    labels = [result.label(method) for method in result.table]
    ax.set_xticks(positions, labels, rotation=30, ha="right", rotation_mode="anchor")
    ax.set_ylabel(f"{quantity}: {LEGEND[quantity]}")
    if result.notes.keys() & result.table.keys():
        ax.set_xlabel("* in doubt; see the table's notes")
    ax.legend()
    return ax
