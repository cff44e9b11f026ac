"""Which networks have large-data equations, and the steps with which those begin."""

from typing import Any

import sympy as sp

from ..._codegen.poles import require_moments
from ..._formulas.structure import NORM, ChannelSum, LinearGraph, Windows
from ..._formulas.structure.layers import NO_SADDLE
from ..._networks.network import Network
from ..._networks.teacher import Teacher, as_teacher, directions
from .._core.common import network_step
from .._core.derivation import Step, equation
from .symbols import ANSATZ, s

MOST_DIRECTIONS = 3
mean = sp.Function("E")


def reading(net: Network, *, covariance: bool = False) -> ChannelSum | LinearGraph:
    """What the equations are derived from, or an error that names the piece in the way."""
    net.layers.require_gaussian("The large-data theory")
    require_moments(layers := net.layers, 2)
    if reason := layers.why_no_large_data:
        raise ValueError(f"net has no closed large-data equations: {reason}. {NO_SADDLE}")
    if any(w.variance == 0 for w in net.weights):
        raise ValueError("net has a layer of variance zero, so it learns nothing; raise that.")
    if not covariance and not isinstance(layers.channel_sum, str):
        return layers.channel_sum
    if isinstance(layers.linear_graph, str):
        raise ValueError(
            "A covariance, spectrum or alignment needs a net that is linear in its input, but "
            f"{layers.linear_graph}."
        )
    return layers.linear_graph


def windows(net: Network) -> Windows:
    """``net.layers.windows``, for the calls that take a teacher of the network's own kind."""
    reading(net)
    if (found := net.layers.windows) is None or not (found.linear or found.var_a is None):
        raise ValueError(
            "net is no plain linear network or sum of squares, so it has no closed large-data "
            "equations without a teacher; give its link, as in teacher=z + z**3 for a symbol z."
        )
    return found


def teacher_in_the_way(teacher: Teacher) -> str | None:
    """A clause that says why the equations do not take this teacher; None if they do."""
    if teacher.net is None:
        many = len(teacher.nu) > MOST_DIRECTIONS
        return (
            f"teacher has {len(teacher.nu)} directions, and the limit is {MOST_DIRECTIONS}"
            if many
            else None
        )
    few = teacher.net.layers.few_filters(MOST_DIRECTIONS)
    if isinstance(few, str) or few.a or few.N > 1 or few.F.has(NORM):
        return f"teacher must be a link, or a network with only up to {MOST_DIRECTIONS} filters"
    return None


def with_link(teacher: Any, fan_in: sp.Expr, scale: sp.Expr = sp.S.One) -> Teacher:
    """The teacher with a link, times ``scale``.

    At a large fan-in, a network's few filters are orthogonal and have their prior's mean norms.
    """
    if reason := teacher_in_the_way(found := as_teacher(teacher)):
        raise ValueError(f"There are no large-data equations: {reason}. {NO_SADDLE}")
    link = found.link
    if found.net is not None:
        few: Any = found.net.layers.few_filters(MOST_DIRECTIONS)
        pairs = zip(few.lam, few.filter_variances, directions(few.K), strict=True)
        link = few.F.xreplace({lam: sp.sqrt(variance) * nu for (lam,), variance, nu in pairs})
    found = Teacher(scale * link, noise=found.noise)
    if (fan_in - len(found.nu)).is_negative:
        raise ValueError(
            f"teacher has {len(found.nu)} directions, and net's filters have only {fan_in} entries."
        )
    return found


def as_read(net: Network) -> list[Step]:
    """The network, and how an unusual spelling of a plain one was read."""
    shape = net.layers.windows
    if shape is None or (
        shape.hidden.startswith("w") and net.input.shape in ((shape.S,), (shape.N, shape.S))
    ):
        return [network_step(net)]
    sizes = f"{shape.C} channels on {shape.N} windows of {shape.S} entries, which do not overlap"
    return [network_step(net), Step(f"With {shape.hidden} as the hidden weights, it has {sizes}.")]


def opening(network: Network, net: ChannelSum, teacher: Teacher) -> list[Step]:
    """The network as a sum over channels, and the teacher."""
    one, variance = net.N == 1, sp.Function("Var")
    variables = (equation(variance(v.symbol), v.variance) for v in (*net.filters, *net.scalars))
    own = [v.symbol.name for v in net.scalars if v.per_window and not one]
    return [
        *as_read(network),
        Step(
            f"It sums the output g of {net.C} independent channels"
            + ("" if one else f" and {net.N} windows")
            + ". Each lambda is a filter's product with "
            + ("the input" if one else "a window")
            + (f", and each window has its own {' and '.join(own)}:" if own else ":"),
            (equation("g", net.g), *variables),
        ),
        Step(
            "Let the inputs be standard normal, and nu their coordinates along the teacher. "
            + ("The target is" if one else "The target sums this over the windows, over sqrt(N):"),
            equation("y", teacher.link),
        ),
    ]


def functional(net: ChannelSum) -> Step:
    """The one ansatz of all the equations."""
    u, g, y, F = sp.symbols("u g y F")
    average = sp.Function("mean")
    bias, line = net.variances_beside(True)
    total = F + s * average(u**2) / 2 - average(u * (y - net.offset))
    total += (bias * sp.Symbol("u_constant") ** 2 + line * sp.Symbol("u_linear") ** 2) / 2
    return Step(
        "For many points, a sum over them is n times a mean over the input. The discrepancy is "
        "s times a source u(x), with s = noise / n. The source minimises a convex functional, in "
        "which E is the mean over one channel's prior"
        + (
            ". The terms beside the channels see the norms of u's constant and linear parts:"
            if bias or line
            else ":"
        ),
        (total, equation(F, net.C * sp.log(mean(sp.exp(average(u * g)))))),
        assumed=ANSATZ,
    )
