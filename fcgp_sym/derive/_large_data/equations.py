"""The equivalent-kernel (EK) equations: the saddle point in the limit of many data."""

from functools import lru_cache

import sympy as sp

from ..._base.checks import integer
from ..._networks.network import Network, require_network
from .linear import LinearEK
from .quadratic import QuadraticEK
from .teacher import single_layer


@lru_cache(maxsize=256)
def _ek_equations(net: Network, teachers: int) -> LinearEK | QuadraticEK:
    sector = single_layer(net)
    assert sector.quadratic is not None
    shape = sector.quadratic.letter.shape
    if not sector.bilinear and teachers > 1:
        raise ValueError("A teacher with several channels needs a net that is linear in its input.")
    if any((size - teachers).is_negative for size in shape):
        raise ValueError(
            f"A teacher of net has at most {sp.Min(*shape)} orthogonal channels, not {teachers}; "
            "lower teacher_channels, or shorten teacher_norm."
        )
    return LinearEK(net, sector, teachers) if sector.bilinear else QuadraticEK(net, sector)


def ek_equations(net: Network, *, teacher_channels: int = 1) -> LinearEK | QuadraticEK:
    """Derive the large-data equations (Naveh & Ringel, Eq. 16 and App. I).

    A teacher with several channels gives one equation for each of its singular values. The result
    lambdifies to the residual of each equation, as a function of its symbols by name. For a sum
    of squares, ``.asymptotics`` is the solution's leading term for large n.
    """
    return _ek_equations(require_network(net), integer("teacher_channels", teacher_channels))
