"""The number of channels at the transition."""

import warnings
from functools import cache
from typing import Any

import numpy as np
import sympy as sp

from .._base.checks import choice, integer, positive
from .._base.errors import ApproximationWarning, NoRootError
from .._networks.network import Network
from .._numerics.roots import real_roots, to_digits
from ..derive._large_data import printed, transition
from ..ek._white import NET, by_name, gaussian_process, require_underfit, teacher_norms
from . import _specialisation
from ._phase import linear_diagram, warn_out_of_range
from ._sizes import refuse_beside, sizes


def critical_channels(
    N: Any,
    S: Any = None,
    n: Any = None,
    *,
    noise: Any = 1,
    teacher: sp.Expr | None = None,
    teacher_norm: Any = 1,
    criterion: str = "spike",
    q: Any = "exact",
    var_a: Any = 1,
    var_w: Any = 1,
    dps: int | None = None,
) -> Any:
    """The largest C, as a real number, at which the hidden weights show the teacher's filter.

    Call it as ``critical_channels(net, n=...)``, where the network's own C plays no part, or with
    the sizes ``(N, S, n)``.

    - ``criterion``: for a linear CNN, "spike" is where an outlier leaves the bulk of the spectrum,
      and "edge" where Q meets the bulk's edge; that may never happen, which raises ``NoRootError``.
      "printed" is Naveh & Ringel's Eq. 18, which needs N = S and ignores the teacher's norm.
    - ``teacher``: a link, as in ``fc.ek.solve``, gives the width at which a nonlinear network's
      channels specialise. The criterion is then "kurtosis" unless it is "coexistence"; see
      ``critical_points``.
    - ``teacher_norm``: a sequence gives an array, with one transition for each singular value.
    - ``q`` and ``dps``: as in ``fc.ek.solve``.

    Warns with ``ApproximationWarning`` if ``phase_diagram`` would at the root, or if that is under
    one channel.
    """
    net, N = (N, None) if isinstance(N, Network) else (None, N)
    if teacher is not None:
        shape, link = _specialisation.read(net or N, teacher, teacher_norm, any_C=True)
        refuse_beside(S=S, var_a=var_a, var_w=var_w)
        criterion = "kurtosis" if criterion == "spike" else criterion
        return _specialisation.critical(shape, link, positive("n", n), noise, criterion, q, dps)
    values = sizes(net, N=N, S=S, var_a=var_a, var_w=var_w) | {"n": n, "noise": noise}
    N, S = (integer(name, values[name]) for name in "NS")
    values = {name: positive(name, value) for name, value in values.items()}
    norms, several = teacher_norms(teacher_norm)
    if len(norms) > min(N, S):
        raise ValueError(f"teacher_norm has more than min(N, S) = {min(N, S)} values; shorten it.")
    if choice("criterion", criterion, [*transition.CRITERIA, "printed"]) == "printed":
        if N != S or values["var_a"] != 1 or values["var_w"] != 1:
            raise ValueError("criterion='printed' needs N = S and unit variances; use 'spike'.")
        formula = by_name(sp.Tuple(printed.CRITICAL_CHANNELS))
        found = to_digits(lambda: formula(values), dps) * len(norms)
    else:
        gp = gaussian_process(q)

        def critical(norm: sp.Expr) -> Any:
            given = values | {"teacher_norm": norm}
            return to_digits(lambda: [_root(criterion, given, *gp(values)[::2])], dps)[0]

        found = [critical(norm) for norm in norms]
    _warn_at_root(
        values | {"teacher_norm": norms, "C": found}, "exact" if criterion == "printed" else q
    )
    return np.array(found) if several else found[0]


def critical_points(
    net: Network,
    *,
    teacher: sp.Expr,
    noise: Any = 1,
    teacher_norm: Any = 1,
    criterion: str = "kurtosis",
    q: Any = "exact",
    dps: int | None = None,
) -> Any:
    """The least n, as a real number, at which a nonlinear network's channels specialise.

    - "kurtosis": the excess kurtosis of a channel's overlap with the teacher reaches 1, in the full
      equations. It is zero while all channels share one Gaussian, and jumps when a few leave it.
    - "coexistence": the filters' density has a second peak as high as the first, to leading order
      in the fan-in. It needs a polynomial link and an activation such as erf, and allows ``dps``.

    The two agree for a large fan-in. The other arguments are those of ``fc.ek.solve``, and this
    warns if that would at the root.
    """
    if teacher is None:
        raise ValueError("teacher must be the link of a single-index teacher, as in z + z**3.")
    shape, link = _specialisation.read(net, teacher, teacher_norm, any_C=False)
    return _specialisation.critical(shape, link, None, noise, criterion, q, dps)


def _warn_at_root(values: dict[str, Any], q: Any) -> None:
    arrays = {name: np.array(value, float) for name, value in values.items()}
    if (least := arrays["C"].min()) < 1:
        warnings.warn(
            f"At n={arrays['n']:g} the large-data equations put the transition at C={least:.2g}, "
            "under one channel, where they do not hold. Raise n or teacher_norm, or lower noise.",
            ApproximationWarning,
            stacklevel=3,
        )
    else:
        warn_out_of_range(linear_diagram(arrays, q), _specialisation.AT_ROOT, stacklevel=3)


@cache
def _formulas(criterion: str) -> sp.Tuple:
    condition = transition.Transition(NET, criterion)
    return sp.Tuple(condition.fan_in, *condition.coefficients)


def _root(criterion: str, values: dict[str, Any], gp: Any, q: Any) -> Any:
    require_underfit(gp)
    fan_in, *coefficients = by_name(_formulas(criterion))(values | {"q": q})
    roots = [r for r in real_roots(coefficients) if r > 0]
    if not roots:
        raise NoRootError(
            f"No number of channels meets criterion={criterion!r} for teacher_norm="
            f"{values['teacher_norm']}; raise n or teacher_norm, or lower noise."
        )
    return fan_in / min(roots) ** 2
