"""The equivalent-kernel (EK) equations: the saddle point in the limit of many data."""

from functools import lru_cache

import sympy as sp

from ..._base.checks import integer
from ..._formulas.activations import ActivationLike, formula
from ..._networks.network import Network, require_network
from .._core.derivation import recorded
from .deep import DeepLinearEK
from .linear import LinearEK
from .quadratic import QuadraticEK
from .single_index import SingleIndexEK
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


def link_of(shape: Windows, teacher: ActivationLike | None) -> sp.Expr | None:
    """The teacher's link as a formula in z. Only a teacher of the network's own kind has none."""
    if teacher is None:
        if shape.linear or shape.var_a is None:
            return None
        raise ValueError(
            "net is nonlinear, so it has no closed large-data equations without a single-index "
            "teacher; give its link, as in teacher=z + z**3 for a SymPy symbol z."
        )
    if shape.var_a is None:
        raise ValueError("A sum of squares has a teacher of its own kind; leave teacher out.")
    return formula(teacher, "teacher, the link of a single-index teacher,")


_single_index = lru_cache(maxsize=256)(SingleIndexEK)
_deep = lru_cache(maxsize=256)(DeepLinearEK)


@recorded("derive.ek_equations")
def ek_equations(
    net: Network,
    *,
    teacher: ActivationLike | None = None,
    teacher_channels: int = 1,
    covariance: bool = False,
    finite_n: bool = True,
) -> LinearEK | QuadraticEK | SingleIndexEK | DeepLinearEK:
    """Derive the large-data equations (Naveh & Ringel, Eq. 16 and App. I, and beyond).

    - ``teacher``: the link of a single-index teacher, as an expression in one symbol, for a
      two-layer network with any activation. ``.weak`` is then the expansion in Hermite modes.
    - ``teacher_channels``: a linear CNN's teacher gives one equation for each singular value.
    - ``covariance``: for a linear network of any depth, let the inputs have one.
    - ``finite_n``: with a teacher, a covariance or depth, ``False`` gives the equations of
      ``ek.solve(q=1)``, in which ``s = noise / n``.

    An equation in closed form lambdifies to its residual, as a function of its symbols by name. For
    a sum of squares, ``.asymptotics`` is the solution's leading term for large n. For Eq. 16,
    ``.fluctuations`` is the finer theory that gives its error.
    """
    shape, teachers = windows(require_network(net)), integer("teacher_channels", teacher_channels)
    link, scaled = link_of(shape, teacher), covariance or len(shape.widths) > 1
    require_channels(shape, teachers)
    if covariance and not shape.linear:
        raise ValueError("covariance needs a net that is linear in its input.")
    if teachers > 1 and (scaled or link is not None):
        raise ValueError("teacher_channels needs two layers, and no teacher or covariance.")
    if scaled:  # of a link, such a network sees the linear part, whose norm stays a symbol
        return _deep(net, shape, bool(covariance), bool(finite_n), link is not None)
    if link is not None:
        return _single_index(net, shape, link, bool(finite_n))
    if shape.var_a is None:
        return quadratic_equations(net)
    return linear_equation(net) if teachers == 1 else linear_equation(net, teachers)
