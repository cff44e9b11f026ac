"""A model through ``torch.export``: which of its tensors are weights, and what it returns."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import Node

from ..._formulas.symbols import Inputs, Weights
from .graph import Walk
from .indices import BATCH
from .probe import require_faithful_graph
from .roles import in_layers, in_norms
from .tensor import Tensor, variable


class Exported(NamedTuple):
    """A model's ``output``; and by name, its ``constants`` and its layers' ``fan_ins``."""

    output: Tensor
    constants: dict[str, np.ndarray]
    fan_ins: dict[str, int | None]


def _program(model: torch.nn.Module, points: torch.Tensor) -> ExportedProgram:
    try:
        return torch.export.export(model, (points,), strict=False)
    except Exception as error:  # a model's own code can raise anything
        raise ValueError(
            f"model cannot be exported on a batch of shape {tuple(points.shape)}. input_shape is "
            "that of one point, without the batch axis, and the model may not branch on values. "
            f"PyTorch says: {str(error).strip().partition(chr(10))[0]}"
        ) from error


def _placeholders(
    model: torch.nn.Module, program: ExportedProgram, shape: tuple[int, ...]
) -> tuple[dict[Node, Any], dict[Node, str]]:
    """The value of each, and the names of all but the one for the points."""
    nodes = {node.name: node for node in program.graph.nodes}
    specs = {nodes[spec.arg.name]: spec for spec in program.graph_signature.input_specs}
    (points,) = (node for node, spec in specs.items() if spec.kind == InputKind.USER_INPUT)
    names = {node: str(spec.target) for node, spec in specs.items() if node is not points}
    held = {**program.constants, **program.state_dict}

    # A tied parameter goes by its first name. If all are frozen, that marks none of them out.
    first = {id(tensor): name for name, tensor in model.named_parameters()}
    some_learn = any(tensor.requires_grad for tensor in model.parameters())
    fixed = in_norms(program.graph, points)

    def value(node: Node, name: str) -> Any:
        tensor = held[name]
        if id(tensor) in first and node not in fixed and tensor.requires_grad == some_learn:
            return variable(Weights(first[id(tensor)], tuple(tensor.shape) or 1, 1), tensor.shape)
        kind = torch.float64 if tensor.is_floating_point() else tensor.dtype
        return tensor.detach().to("cpu", kind, copy=True)

    label = next(name for name in ("x", "x_in", sp.Dummy().name) if name not in held)
    point = variable(Inputs(label, shape or 1), shape)
    values = {node: value(node, name) for node, name in names.items()}
    return values | {points: Tensor(((BATCH,), *point.axes), point.expr)}, names


def exported(model: object, shape: tuple[int, ...]) -> Exported:
    """A model on points of this shape."""
    if not isinstance(model, torch.nn.Module):
        raise ValueError(f"model must be a torch.nn.Module, not {model!r}.")
    like = next(model.parameters(), None)
    if like is None:
        raise ValueError("model has no parameters, so it has no weights to put a prior on.")
    if any(map(torch.nn.parameter.is_lazy, model.parameters())):
        raise ValueError("model has lazy layers without sizes; call it once on some points first.")
    if like.is_meta:
        raise ValueError("model is on the meta device, where it cannot run; move it to the CPU.")
    size = (BATCH.size, *shape)
    points = torch.rand(size, generator=torch.Generator().manual_seed(0)).to(like.detach())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about runs that the user has not asked for
        program = _program(model, points)
        values, names = _placeholders(model, program, shape)
        constants = {
            name: values[node].numpy().copy()
            for node, name in names.items()
            if node.users and not isinstance(values[node], Tensor)
        }
        (source,) = values.keys() - names.keys()
        fan_ins = {
            values[node].expr.base.name: fan_in
            for node, fan_in in reversed(in_layers(program.graph, source).items())
            if isinstance(values[node], Tensor)
        }
        output = Walk(values, names).output(program.graph, model)
        if not program.call_spec.out_spec.is_leaf():
            raise ValueError("model must return one tensor; wrap it in a module that picks one.")
        if not (isinstance(output, Tensor) and output.axes[:1] == ((BATCH,),)):
            raise ValueError(
                "model's output must depend on the points, and have one row for each of them along "
                "its first axis."
            )
        require_faithful_graph(model, points)
    return Exported(output, constants, fan_ins)
