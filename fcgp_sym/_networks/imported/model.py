"""``fc.from_torch``."""

from collections.abc import Sequence
from typing import Any

from ..._base.checks import integer
from ..._base.extras import require
from ..._formulas.symbols import Scalar, as_variance
from ..network import Network
from ..state import State
from .formula import network


def from_torch(
    model: Any, input_shape: int | Sequence[int], *, var_w: Scalar = 1, var_b: Scalar = 1
) -> Network:
    """The ``Network`` that computes what a PyTorch model does, in double precision.

    Its tensors keep their names in ``model.state_dict()``, and that dict serves wherever weights
    are asked for. Buffers, frozen parameters and a norm's gain and shift become constants, at their
    present values. The other parameters' values are not read.

    - ``model``: a ``torch.nn.Module`` from a batch of points to a batch of outputs. With dropout
      or batch norm it must be in eval mode.
    - ``input_shape``: the shape of one point, without the batch axis.
    - ``var_w``: a parameter that multiplies data has the variance ``var_w / fan-in``.
    - ``var_b``: the variance of any other, such as a bias.

    An operator that has no formula raises a ``ValueError`` with its name and its module.

    >>> from torch import nn
    >>> model = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1, bias=False))
    >>> net = fc.from_torch(model, (3,), var_w=2)
    >>> {w.name: w.variance for w in net.weights}
    {'0.bias': 1, '0.weight': 2/3, '2.weight': 1/4}
    """
    require("torch", "torch")
    from .export import exported

    sizes = input_shape if isinstance(input_shape, Sequence) else [input_shape]
    shape = tuple(integer("each size in input_shape", size) for size in sizes)
    var_w, var_b = as_variance("var_w", var_w), as_variance("var_b", var_b)
    output, constants, fan_ins = exported(model, shape)
    net = network(output, fan_ins, var_w, var_b)

    shapes = {name: tuple(value.shape) for name, value in model.state_dict().items()}
    own = {w.name: w.shape for w in net.weights}
    net.state = State(
        {name: shapes[name] for name in own if shapes[name] != tuple(own[name])},
        {name: constants.get(name) for name in shapes if name not in own},
    )
    return net
