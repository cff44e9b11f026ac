"""A derivation that was read from a file."""

import inspect
from collections import OrderedDict
from collections.abc import Callable
from functools import cached_property
from typing import Any

import fcgp_sym as fc

from ..derive._core.derivation import Derivation


class Loaded(Derivation):
    """It shows the title, result and steps that were saved, and opening it computes nothing.

    Whatever else is asked of it comes from the call that made it, which is then made again.
    """

    _call: tuple[str, dict[str, Any]]

    def __init__(self, saved: dict[str, Any]) -> None:
        vars(self).update(saved)

    @cached_property
    def _whole(self) -> Any:
        name, arguments = self._call[0], dict(self._call[1])
        module, _, function = name.rpartition(".")
        owner = getattr(fc, module) if module in ("derive", "rmt") else arguments.pop("self", None)
        found: Any = getattr(owner, function, None)
        if getattr(found, "recorded", None) != name:
            raise ValueError(f"This derivation was made by {name!r}, which this version lacks.")
        call = inspect.BoundArguments(inspect.signature(found), OrderedDict(arguments))
        return found(*call.args, **call.kwargs)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that functions which need a certain kind of derivation accept this one."""
        return type(self._whole)

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("__", "_repr_", "_ipython_")) or name == "_whole":
            raise AttributeError(name)
        return getattr(self._whole, name)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return Loaded, ({},), {k: item for k, item in self.__getstate__().items() if k != "_whole"}

    @property
    def arguments(self) -> Any:
        return self._whole.arguments

    def lambdify(self, backend: str = "numpy") -> Callable[..., Any]:
        return self._whole.lambdify(backend)

    def __call__(self, *first: Any, **named: Any) -> Any:
        return self._whole(*first, **named)

    def __iter__(self) -> Any:
        return iter(self._whole)
