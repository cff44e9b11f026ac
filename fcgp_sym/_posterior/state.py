"""What a pickle keeps of a result."""

from functools import cached_property
from typing import Any


class Stateful:
    """An object that is all in its attributes, but for cached properties, which it can redo."""

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
