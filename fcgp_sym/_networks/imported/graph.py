"""An exported graph, evaluated on formulas. What depends on constants alone, PyTorch computes."""

import inspect
import math
import operator
from collections.abc import Mapping
from typing import Any

import sympy as sp
import torch
from torch.fx import Node
from torch.fx.node import map_arg

from ..._formulas.structure.fields import Refused
from .layers import IN_TRAINING
from .operators import COMPARISONS, OPERATORS
from .tensor import Tensor, constant

_LIKE = {"zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full"}
_OTHER_NAMES = {"aten.max.other": "maximum", "aten.min.other": "minimum"}


def name_of(node: Node) -> str:
    """The operator's name, less its overload, and less the mark of one that works in place."""
    full = str(node.target)
    return _OTHER_NAMES.get(full) or (full.split(".")[1].rstrip("_") if full[:5] == "aten." else "")


def _place(node: Node, model: torch.nn.Module) -> str:
    """The operator and its module, in words."""
    path, kind = next(reversed(node.meta.get("nn_module_stack", {}).values()), ("", ""))
    operator_ = getattr(node.target, "overloadpacket", None) or node.target.__name__
    if path:
        return f"{operator_} in its module {path!r} ({kind.rpartition('.')[2]})"
    return f"{operator_} in its own forward ({type(model).__name__})"


def _writes(node: Node) -> bool:
    schema = getattr(node.target, "_schema", None)
    return schema is not None and schema.is_mutable and name_of(node) != "detach"


def _storage(node: Node) -> object:
    value = node.meta.get("val")
    return value.untyped_storage() if isinstance(value, torch.Tensor) else node


class Walk:
    """``values`` has a ``Tensor`` or a constant for each placeholder, and ``names`` its name."""

    def __init__(self, values: dict[Node, Any], names: Mapping[Node, str]) -> None:
        self._values, self._names = values, names

    def output(self, graph: torch.fx.Graph, model: torch.nn.Module) -> Any:
        """What the graph returns first."""
        for node in graph.nodes:
            if node.op == "call_function" and (node.users or _writes(node)):
                try:
                    self._values[node] = self._value(node)
                except Refused as reason:
                    raise ValueError(
                        f"model uses {_place(node, model)}, which cannot be imported: {reason}."
                    ) from None
        (result, *_) = graph.output_node().args[0]
        value = self._values.get(result)
        if isinstance(value, Refused):
            raise ValueError(f"model's output cannot be imported: {value}.")
        return value

    def _value(self, node: Node) -> Any:
        if node.target is operator.getitem:
            parts, number = map_arg(node.args, self._values.get)
            return parts[number]
        if not isinstance(node.target, torch._ops.OpOverload):
            raise Refused("it is not a plain operator on tensors")
        given = [self._values[part] for part in node.all_input_nodes]
        for stale in (value for value in given if isinstance(value, Refused)):
            raise stale
        if _writes(node):
            self._check_write(node)
        if name_of(node) in _LIKE or not any(isinstance(value, Tensor) for value in given):
            return self._computed(node)
        value = self._formula(node)
        if _writes(node):
            stale = Refused(
                f"it reads a tensor that {node.target} has changed through another view. Write "
                "that step out of place"
            )
            changed = (own for own in self._values if _storage(own) is _storage(node))
            self._values |= dict.fromkeys(changed, stale)
        # A value that is used twice is named, so that the formula does not double.
        if len(node.users) > 1 and isinstance(value, Tensor):
            several = len([t for t in sp.Add.make_args(value.expr) if t.has(sp.Indexed)]) > 1
            return value.named() if several else value.closed()
        return value

    def _check_write(self, node: Node) -> None:
        for own, name in self._names.items():
            # A tensor that forward writes out in numbers is copied at each call.
            if _storage(own) is _storage(node) and not name.startswith("lifted_tensor"):
                is_norm = name.endswith("num_batches_tracked")
                raise Refused(IN_TRAINING if is_norm else f"it changes {name!r} at each call")

    def _computed(self, node: Node) -> Any:
        if torch.Tag.nondeterministic_seeded in node.target.tags:
            raise Refused("it draws random numbers")

        def real(part: Node) -> Any:
            value, like = self._values[part], part.meta["val"]
            return torch.zeros(like.shape, dtype=like.dtype) if isinstance(value, Tensor) else value

        try:
            return node.target(*map_arg(node.args, real), **map_arg(node.kwargs, real))
        except RuntimeError as error:
            raise Refused(f"on its constants in double precision, PyTorch says: {error}") from None

    def _formula(self, node: Node) -> Tensor | list[Tensor]:
        name, like = name_of(node), node.meta["val"]
        if name not in OPERATORS:
            raise Refused("it has no formula here. docs/pytorch.md lists those that do")
        if isinstance(like, torch.Tensor) and not like.numel():
            raise Refused("its result is empty")
        kind = getattr(like, "dtype", torch.float64)
        if not (kind.is_floating_point or name in COMPARISONS):
            raise Refused(f"its result has the type {kind}, and a formula is in real numbers")

        def lifted(part: Node) -> Any:
            value = self._values[part]
            if isinstance(value, Tensor):
                return value
            if name in ("where", "masked_fill") and value.double().isneginf().all():
                return -math.inf
            if name == "scaled_dot_product_attention" and value.dtype == torch.bool:
                value = torch.where(value, 0, -math.inf)
            return constant(value.double().numpy(force=True))

        arguments, options = list(map_arg(node.args, lifted)), dict(map_arg(node.kwargs, lifted))
        try:
            inspect.signature(OPERATORS[name]).bind(*arguments, **options)
        except TypeError:
            raise Refused(f"its form {node.target} has an argument with no formula here") from None
        value = OPERATORS[name](*arguments, **options)
        if isinstance(value, Tensor) and value.shape != like.shape:
            if math.prod(value.shape) != like.numel():
                raise Refused(f"its form {node.target} has no formula here")
            return value.reshaped(like.shape)
        return value
