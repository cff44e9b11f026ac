"""Networks, derivations, results and what they hold, as JSON beside a list of arrays."""

import contextlib
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import sympy as sp

import fcgp_sym as fc

from .._base.checks import symbolic
from .._networks.network import Network
from .._networks.state import State
from .._networks.teacher import Teacher
from ..derive._core.derivation import Derivation, Step
from .derivations import Loaded
from .formulas import FormulaWriter, read_formulas

_DTYPE = re.compile(r"[<>|][biufcSUmM]\d+(\[\w+\])?")


class Writer:
    """Gives each value its JSON, and collects the ``formulas`` and ``arrays`` that it points to."""

    def __init__(self) -> None:
        self.formulas = FormulaWriter()
        self.arrays: list[np.ndarray] = []

    def fields(self, values: dict[str, Any]) -> dict[str, Any]:
        return {name: self.value(value) for name, value in values.items()}

    def value(self, value: Any) -> Any:
        if isinstance(value, Derivation):
            return {"derivation": self._derivation(value)}
        if isinstance(value, Network):
            return {"network": self._network(value)}
        if isinstance(value, Teacher):
            return {"teacher": self.value([value.rule, value.noise])}
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or isinstance(value, bool | int | str):
            return value
        if isinstance(value, float):
            return value if math.isfinite(value) else {"float": repr(value)}
        if isinstance(value, complex):
            return {"complex": self.value([value.real, value.imag])}
        if isinstance(value, list | tuple):
            items = [self.value(item) for item in value]
            return items if isinstance(value, list) else {"tuple": items}
        if isinstance(value, dict):
            return {"dict": [self.value([key, item]) for key, item in value.items()]}
        if isinstance(value, np.ndarray) and value.dtype == object:
            return self.value(value.tolist())
        if isinstance(value, np.ndarray) and _DTYPE.fullmatch(value.dtype.str):
            # The order of the entries decides the order of later sums, and so their rounding.
            order = "F" if np.isfortran(value) else "C"
            self.arrays.append(value.ravel(order))  # type: ignore[arg-type]
            about = {"dtype": value.dtype.str, "shape": value.shape, "order": order}
            return {"array": {"number": len(self.arrays) - 1, **about}}
        return {"formula": self.formulas.add(symbolic("all that is saved", value))}

    def _network(self, net: Network) -> dict[str, Any]:
        name = type(net).__name__
        return self.fields(
            {
                "built-in": name if getattr(fc, name, None) is type(net) is not Network else None,
                "formula": net.formula,
                "where": net.where,
                "output": net.output,
                "hidden": net.hidden and net.hidden.name,
                **{name: part for name, part in vars(net.state).items() if part},
            }
        )

    def _derivation(self, derivation: Derivation) -> dict[str, Any]:
        saved = {"title": derivation.title, "conditions": list(derivation.conditions)}
        with contextlib.suppress(ValueError):  # a list of pairings may be too long to write out
            saved["expr"] = derivation.expr
        steps = ({"text": s.text, "expr": s.expr, "assumed": s.assumed} for s in derivation.steps)
        call = None
        if derivation._call is not None and type(derivation) is not Derivation:
            call = {"function": derivation._call[0], "arguments": self.fields(derivation._call[1])}
        return self.fields(saved) | {"steps": [*map(self.fields, steps)], "call": call}


class Reader:
    """Undoes ``Writer``. ``member(number)`` gives an array's bytes."""

    def __init__(self, rows: list[list[Any]], member: Callable[[int], bytearray]) -> None:
        self._formulas: list[sp.Basic] = read_formulas(rows)
        self._member = member
        self._arrays: dict[int, bytearray] = {}

    def fields(self, values: dict[str, Any]) -> dict[str, Any]:
        return {name: self.value(value) for name, value in values.items()}

    def value(self, data: Any) -> Any:
        if isinstance(data, list):
            return [self.value(item) for item in data]
        if not isinstance(data, dict):
            return data
        ((tag, content),) = data.items()
        readers: dict[str, Callable[[Any], Any]] = {
            "float": float,
            "complex": lambda parts: complex(*self.value(parts)),
            "tuple": lambda items: tuple(self.value(items)),
            "dict": lambda pairs: dict(self.value(pairs)),
            "formula": self._formulas.__getitem__,
            "array": self._array,
            "network": self._network,
            "teacher": self._teacher,
            "derivation": self._derivation,
        }
        if tag not in readers:
            raise ValueError(f"it holds a {tag!r}, which this version does not know")
        return readers[tag](content)

    def _array(self, about: dict[str, Any]) -> np.ndarray:
        if not _DTYPE.fullmatch(about["dtype"]):
            raise ValueError(f"it holds an array of the type {about['dtype']!r}")
        if (number := about["number"]) not in self._arrays:
            self._arrays[number] = self._member(number)
        flat = np.frombuffer(self._arrays[number], about["dtype"])
        return flat.reshape(about["shape"], order=about["order"])

    def _network(self, data: dict[str, Any]) -> Network:
        saved = self.fields(data)
        kind = getattr(fc, saved["built-in"] or "Network", Network)
        net = object.__new__(kind if issubclass(kind, Network) else Network)
        options = {name: saved[name] for name in ("output", "hidden", "where")}
        Network.__init__(net, saved["formula"], **options)
        net.state = State(saved.get("shapes", {}), saved.get("constants", {}))
        return net

    def _teacher(self, data: list[Any]) -> Teacher:
        rule, noise = self.value(data)
        return Teacher(rule, noise=noise)

    def _derivation(self, data: dict[str, Any]) -> Derivation:
        saved = self.fields({k: data[k] for k in ("title", "expr", "conditions") if k in data})
        saved["steps"] = tuple(Step(**self.fields(step)) for step in data["steps"])
        saved["conditions"] = tuple(saved["conditions"])
        if (call := data["call"]) is None:
            return Derivation(**saved)
        return Loaded(saved | {"_call": (str(call["function"]), self.fields(call["arguments"]))})
