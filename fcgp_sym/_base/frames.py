"""Where two data frames meet, their columns are matched by name."""

from typing import Any

import numpy as np

Names = tuple[str, ...] | None


def columns_of(table: object) -> Names:
    """A data frame's columns; None for an array."""
    columns = getattr(table, "columns", None)
    return None if columns is None else tuple(map(str, columns))


def entries_of(point: object) -> Names:
    """The names in one point that was taken from a data frame as a row; None for an array."""
    keys = getattr(point, "keys", None)
    return None if keys is None else tuple(map(str, keys()))


def in_order(values: Any, names: Names, wanted: Names, name: str) -> Any:
    """Values whose last axis has these ``names``, in the order of the ``wanted`` ones."""
    if names is None or wanted is None or names == wanted:
        return values
    if sorted(names) != sorted(set(wanted)) or len(names) != len(wanted):
        raise ValueError(
            f"{name} has the columns {list(names)}, in place of {list(wanted)}; pass the same "
            "columns, or an array."
        )
    return np.asarray(values)[..., [names.index(each) for each in wanted]]


def matched(table: Any, wanted: Names, name: str) -> Any:
    """A table with its columns in the wanted order, if both have names."""
    return in_order(table, columns_of(table), wanted, name)
