"""Results as plain data, for ``fc.save`` and for pickles."""

from functools import cached_property
from typing import Any

import numpy as np

from .._networks.network import Network

CLASS = "__class__"
_CLASSES: dict[str, type["Stateful"]] = {}
_LEAVES = (type(None), bool, int, float, str, np.ndarray, np.generic, Network)


class Stateful:
    """An object that is all in its attributes, but for cached properties, which it can redo."""

    def __init_subclass__(cls) -> None:
        _CLASSES[cls.__name__] = cls

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


def to_plain(value: Any) -> Any:
    """Nested dicts, lists and tuples of arrays, numbers, strings, None and networks."""
    if isinstance(value, Stateful):
        return {CLASS: type(value).__name__} | to_plain(value.__getstate__())
    if type(value) is dict:
        return {key: to_plain(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(to_plain, value))
    if isinstance(value, _LEAVES):
        return value
    raise TypeError(f"A {type(value).__name__} is not plain data.")


def from_plain(data: Any) -> Any:
    """Undo ``to_plain``. Only the package's own ``Stateful`` classes are ever built."""
    if isinstance(data, list | tuple):
        return type(data)(map(from_plain, data))
    if not isinstance(data, dict):
        return data
    state = {key: from_plain(item) for key, item in data.items()}
    if CLASS not in state:
        return state
    if (name := state.pop(CLASS)) not in _CLASSES:
        raise ValueError(f"The data hold a {name!r}, which this version of fcgp_sym does not know.")
    value = object.__new__(_CLASSES[name])
    value.__setstate__(state)
    return value
