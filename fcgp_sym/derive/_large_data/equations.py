"""The equivalent-kernel (EK) equations: the saddle point in the limit of many data."""

from functools import lru_cache

import sympy as sp

from ..._base.checks import integer
from ..._networks.network import Network, require_network
from .._core.derivation import recorded
from .linear import LinearEK
from .quadratic import QuadraticEK
from .windows import Windows, windows


def require_channels(shape: Windows, teachers: int) -> None:
    """Refuse a teacher with more orthogonal channels than the input has room for."""
    if not shape.linear and teachers > 1:
        raise ValueError("A teacher with several channels needs a net that is linear in its input.")
    if any((size - teachers).is_negative for size in (shape.N, shape.S)):
        raise ValueError(
            f"A teacher of net has at most {sp.Min(shape.N, shape.S)} orthogonal channels, not "
            f"{teachers}; lower teacher_channels, or shorten teacher_norm."
        )


def linear_windows(net: Network) -> Windows:
    """The sizes of a linear network with one hidden layer, or an error for any other."""
    if not (shape := windows(require_network(net))).linear or len(shape.widths) > 1:
        raise ValueError("net must be linear in its input and have two layers, as LinearCNN does.")
    return shape


@lru_cache(maxsize=256)
def linear_equation(net: Network, teachers: int = 1) -> LinearEK:
    return LinearEK(net, linear_windows(net), teachers)


@lru_cache(maxsize=256)
def quadratic_equations(net: Network) -> QuadraticEK:
    return QuadraticEK(net, windows(net))


@recorded("derive.ek_equations")
def ek_equations(net: Network, *, teacher_channels: int = 1) -> LinearEK | QuadraticEK:
    """Derive the large-data equations (Naveh & Ringel, Eq. 16 and App. I).

    A teacher with several channels gives one equation for each of its singular values. The result
    lambdifies to the residual of each equation, as a function of its symbols by name. For a sum
    of squares, ``.asymptotics`` is the solution's leading term for large n.
    """
    shape, teachers = windows(require_network(net)), integer("teacher_channels", teacher_channels)
    require_channels(shape, teachers)
    if shape.var_a is None:
        return quadratic_equations(net)
    return linear_equation(net) if teachers == 1 else linear_equation(net, teachers)
