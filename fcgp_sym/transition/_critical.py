"""The number of channels, or of points, at the transition."""

import math
import warnings
from functools import cache
from typing import Any

import numpy as np
import sympy as sp

from .._base.checks import choice, integer, positive
from .._base.errors import ApproximationWarning, ConvergenceError, NoRootError
from .._formulas.activations import ActivationLike
from .._networks.network import Network, require_network
from .._networks.teacher import Teacher, as_teacher
from .._numerics.roots import real_roots, to_digits
from ..derive._large_data import printed, transition
from ..derive._large_data.hermite_modes import single_index
from ..ek._error import IMPROVE, warn_past_limit
from ..ek._white import NET, by_name, gaussian_process, require_underfit, teacher_norms
from . import _committee
from ._coexistence import by_coexistence
from ._family import Family, OfDegreeTwo, Specialising, family
from ._phase import linear_diagram, warn_out_of_range
from ._sizes import is_eq_16, refuse_beside, sizes
from ._specialisation import critical

_AT_ROOT = f"So the transition that they put there is rough. {IMPROVE}"


def critical_channels(
    N: Any,
    S: Any = None,
    n: Any = None,
    *,
    noise: Any = 1,
    teacher: Teacher | ActivationLike | None = None,
    teacher_norm: Any = 1,
    criterion: str | None = None,
    q: Any = "exact",
    var_a: Any = 1,
    var_w: Any = 1,
    dps: int | None = None,
) -> Any:
    """The largest C, as a real number, at which the hidden weights show the teacher's filter.

    Call it as ``critical_channels(net, n=...)``. If the network's width is a symbol, its formula
    says how all else changes with that. If it is a number, it is varied at a fixed kernel; in a
    deep linear network it is the first layer's.

    - ``N``: the network. Or a linear CNN's number of windows, with their size ``S`` and the
      variances ``var_a`` and ``var_w``, as in ``fc.LinearCNN``.
    - ``n``, ``noise``: the number of points, and the likelihood's variance, which must be positive.
    - ``criterion``: one of those of ``critical_points``. A linear CNN without a teacher has two
      more: "edge" is where Q meets the bulk's edge, which may never happen and then raises
      ``NoRootError``, and "printed" is Naveh & Ringel's Eq. 18, which needs N = S and ignores the
      teacher's norm.
    - ``teacher``: a ``Teacher`` or its link, as in ``fc.ek.solve``.
    - ``teacher_norm``: a sequence gives an array, with one transition for each singular value.
    - ``q`` and ``dps``: as in ``fc.ek.solve``.

    Warns with ``ApproximationWarning`` if ``phase_diagram`` would at the root, or if that is under
    one channel.

    >>> round(fc.transition.critical_channels(N=60, S=60, n=650, teacher_norm=3))
    1322
    """
    net, N = (N, None) if isinstance(N, Network) else (None, N)
    if not is_eq_16(net, teacher):
        varied = family(net or N, teacher, teacher_norm, noise, q, any_C=True)
        refuse_beside(S=S, var_a=var_a, var_w=var_w)
        return _on_teacher(varied, positive("n", n), criterion, dps)
    criterion = criterion or "spike"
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

        def for_channel(norm: sp.Expr) -> Any:
            given = values | {"teacher_norm": norm}
            return to_digits(lambda: [_root(criterion, given, *gp(values)[::2])], dps)[0]

        found = [for_channel(norm) for norm in norms]
    _warn_at_root(
        values | {"teacher_norm": norms, "C": found}, "exact" if criterion == "printed" else q
    )
    return np.array(found) if several else found[0]


def critical_points(
    net: Network,
    *,
    teacher: Teacher | ActivationLike | Network | None = None,
    noise: Any = 1,
    teacher_norm: Any = 1,
    criterion: str | None = None,
    q: Any = "exact",
    dps: int | None = None,
) -> Any:
    """The least n, as a real number, at which the filters turn to the teacher.

    Linear networks and channels of degree two stay Gaussian, and have one criterion:

    - "spike": an outlier leaves the bulk of a tensor's spectrum.

    Other channels can also specialise. Their default is "kurtosis", or "spike" if the change is so
    smooth that the kurtosis never gets there:

    - "kurtosis": the excess kurtosis of an overlap with the teacher reaches 1. It is zero while all
      channels share one Gaussian, and jumps when a few leave it.
    - "spinodal": the density of a channel's order parameters first has a second peak. At a large
      fan-in the change is of first order, and that comes before the other criteria; at a small one
      it comes last. ReLU has a heavy tail in place of the peak. The root is found to about 1%.
    - "coexistence": that peak is as high as the first, to leading order in the fan-in. It needs a
      plain two-layer network with an activation such as erf, and a polynomial link in one
      direction. It allows ``dps``, and agrees with "kurtosis" for a large fan-in.

    A committee of a few units is solved at a finite n/d instead, by the replica equations. That is
    the default for a sum of units without readouts, and for a network as the teacher:

    - "replica": its units specialise in equilibrium. "spinodal" is where that branch first exists.

    ``net``, ``teacher``, ``teacher_norm``, ``q`` and ``dps`` are as in ``fc.ek.solve``, and so is
    ``noise``, which must be positive here. This warns if ``ek.solve`` would at the root, or if a
    committee's n is over 5% off. It raises ``NoRootError`` if the ``criterion`` never holds.

    >>> z = sp.Symbol("z")
    >>> net, link = fc.FCN(20, 1000, activation="erf", var_a=0.01), z + (z**3 - 3 * z) / 5
    >>> round(fc.transition.critical_points(net, teacher=link, noise=0.2), -3)
    9000.0
    """
    if criterion == "replica" or (criterion in (None, "spinodal") and _is_committee(net, teacher)):
        if dps is not None or teacher_norm != 1:
            raise ValueError(
                "A committee's transition takes no dps or teacher_norm; leave them out."
            )
        found = _committee.specialisation_points(require_network(net), as_teacher(teacher), noise)
        return found.spinodal if criterion == "spinodal" else found.n
    return _on_teacher(
        family(net, teacher, teacher_norm, noise, q, any_C=False), None, criterion, dps
    )


def _is_committee(net: Network, teacher: Any) -> bool:
    if teacher is None or _committee.why_not(require_network(net), given := as_teacher(teacher)):
        return False
    read = net.layers.channel_sum
    if given.net is not None or isinstance(read, str) or read.grows_too_fast:
        return True
    return not read.readouts and not read.quadratic


def _on_teacher(found: Family, n: sp.Expr | None, criterion: str | None, dps: int | None) -> Any:
    """The width at the transition on n points; or that n, if it is None."""
    if criterion == "coexistence" and isinstance(found, Specialising):
        shape, link = single_index(found.net.layers.windows, found.teacher)
        root = by_coexistence(shape, link, n, found.noise, found.finite_n, dps)
    elif dps is not None and not isinstance(found, OfDegreeTwo):
        raise ValueError(
            "This root is found in floats; for dps use 'coexistence', or channels of degree two."
        )
    else:
        root = critical(found, n and float(n), criterion)
        if dps is not None and isinstance(found, OfDegreeTwo):
            root = found.polished(root, n, dps)
    C, points = map(float, (found.C, root) if n is None else (root, n))
    try:
        errors = found.solution(C, points).info["error"]
    except ConvergenceError:  # the full equations cannot confirm the root of simpler ones
        errors = {"mse": math.inf}
    warn_past_limit(errors, points, C=C, advice=_AT_ROOT, stacklevel=3)
    return root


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
        warn_out_of_range(linear_diagram(arrays, q), _AT_ROOT, stacklevel=3)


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
