"""The training and test errors of NTK regression in the limit of large sizes."""

import math
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._base.checks import integer, plain, real_array
from .._base.precision import mp, to_mpf
from .._base.progress import progress
from .._codegen import activation as _activation
from .._codegen.scalar import lambdify
from .._numerics.roots import to_digits
from ..derive._ntk import kernel as kernel
from . import _constants, _flow, _solver
from ._constants import ActivationMoments
from ._solver import Parameters

_FLOAT_DIGITS = 17


@dataclass(frozen=True)
class Errors:
    """Mean squared errors, with ``tau1 = tr(K^-1)/m`` and ``tau2 = tr(X'X K^-1)/(m n0)``.

    ``train`` is against the noisy labels, and ``test`` against labels without noise.
    """

    train: Any
    test: Any
    tau1: Any
    tau2: Any


def errors(
    phi: ArrayLike,
    psi: ArrayLike,
    *,
    ridge: ArrayLike = 0,
    var_w2: ArrayLike = 1,
    noise: ArrayLike = 0,
    activation: Any = "tanh",
    teacher: Any = "linear",
    centered: ArrayLike = True,
    time: ArrayLike = math.inf,
    dps: int | None = None,
) -> Errors:
    """The errors of ridge regression with the NTK of a one-hidden-layer network, at large sizes.

    The network is ``W2 sigma(W1 x / sqrt(n0)) / sqrt(n1)``, with standard normal x and W1. It has
    n0 inputs and n1 hidden units, and is trained on m points.

    - ``phi``, ``psi``: n0/m and n0/n1.
    - ``ridge``: what is added to the kernel's diagonal, not multiplied by m. ``fc.solve`` calls it
      noise. 0 is the limit from above: in it the traces of a singular kernel are infinite, and so
      is the test error at the interpolation threshold.
    - ``var_w2``: the variance of W2, which scales the first layer's kernel; 0 is random features.
    - ``noise``: the variance of the noise added to the training labels.
    - ``activation``, ``teacher``: the activations of the network, and of the wide random network
      that labels the data, as in ``constants``. Both lose their means: a mean would add one large
      eigenvalue to the kernel, which normalised traces do not see.
    - ``centered``: whether the network's initial output is subtracted.
    - ``time``: stop gradient flow early. The coefficients are then ``(1 - exp(-time K)) K^-1 y``,
      where K has the ridge, and the traces stay K's. The errors' digits count from the labels'
      variance, so floats do not resolve a training error below 1e-10 of it.
    - ``dps``: give mpmath numbers with that many digits.

    Returns ``Errors``. The numbers and ``centered`` broadcast.

    >>> fc.ntk.errors(0.5, 0.25, ridge=[0.1, 1], noise=0.1).test.round(4)
    array([0.1174, 0.3176])
    """
    given = {"phi": phi, "psi": psi, "ridge": ridge, "var_w2": var_w2, "noise": noise}
    arrays = {name: _checked(name, value) for name, value in given.items()}
    arrays["centered"] = flag("centered", centered)
    arrays["time"] = checked_time(time)
    try:
        shape = np.broadcast_shapes(*(array.shape for array in arrays.values()))
    except ValueError:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise ValueError(f"The arguments do not broadcast together: {shapes}.") from None
    sigmas = [
        _activation.activation(*pair) for pair in (("activation", activation), ("teacher", teacher))
    ]
    moments = [_constants.in_floats(sigma) for sigma in sigmas]
    check_activation(moments[0], arrays["var_w2"])
    *columns, times = (np.broadcast_to(array, shape).ravel() for array in arrays.values())

    point = _point("numpy", columns, *moments)
    digits = _FLOAT_DIGITS if dps is None else integer("dps", dps)
    flowing = _flow.unsettled(point, times, digits)
    if dps is None:
        results = _in_floats(point)
        remaining = np.flatnonzero(np.isnan(results).any(axis=0))
    else:
        results = np.empty((4, len(times)), dtype=object)
        remaining = np.arange(len(times))
        *columns[:-1], times = (
            np.broadcast_to(np.asarray(plain(value), dtype=object), shape).ravel()
            for value in (*given.values(), time)
        )

    def precisely(k: int) -> Parameters:
        precise = [_constants.in_mpmath(sigma) for sigma in sigmas] if dps else moments
        values = [mp.mpf(to_mpf(column[k])) for column in columns]
        return _point("mpmath", values, *(ActivationMoments(*map(mp.mpf, m)) for m in precise))

    def at_the_end(k: int) -> list[Any]:
        return _in_mpmath(precisely(k))

    for k in progress(remaining, desc="errors at high precision"):
        results[:, k] = to_digits(partial(at_the_end, k), dps)
    if dps is None and flowing.size:
        results[:2, flowing] = _flow.in_floats(
            Parameters(*(x[flowing] for x in point)), times[flowing]
        )
        flowing = flowing[np.isnan(results[1, flowing])]
    for k in progress(flowing, desc="gradient flow at high precision"):
        results[:2, k] = _flow.in_mpmath(partial(precisely, k), times[k], digits)
    return Errors(*(row.reshape(shape) if shape else row.item() for row in results))


def _checked(name: str, value: ArrayLike) -> np.ndarray:
    array, is_ratio = real_array(name, value), name in ("phi", "psi")
    if (array <= 0 if is_ratio else array < 0).any():
        wanted = "positive; derive.ntk has the limits" if is_ratio else "zero or positive"
        raise ValueError(f"{name} must be {wanted}. It is {array.min()}.")
    return array


def checked_time(time: ArrayLike) -> np.ndarray:
    """Return times as floats. They may be infinite."""
    given = np.asarray(plain(time), dtype=object)
    endless = given == math.inf
    return np.where(endless, math.inf, _checked("time", np.where(endless, 0, given)))


def flag(name: str, value: ArrayLike) -> np.ndarray:
    """Return booleans as zeros and ones."""
    array = np.asarray(value)
    if array.dtype.kind not in "biu" or not np.isin(array, (0, 1)).all():
        raise ValueError(f"{name} must be True or False, not {value!r}.")
    return array.astype(float)


def check_activation(moments: ActivationMoments, var_w2: ArrayLike) -> None:
    if moments.zeta + moments.delta == 0:
        raise ValueError("activation is constant, so the kernel is zero; use one that varies.")
    if np.isinf(moments.gap) and np.any(var_w2):
        raise ValueError(
            "activation has a jump, so the first layer's kernel is infinite; use var_w2=0, or a "
            "continuous activation."
        )


@cache
def _total_ridge(backend: str) -> Any:
    lam = kernel.SHORTHAND[kernel.lam].subs(kernel.eta_prime, kernel.zeta + kernel.eta)
    return lambdify([kernel.gamma, kernel.s, kernel.eta], lam, backend)


def _point(
    backend: str, columns: list[Any], student: ActivationMoments, teacher: ActivationMoments
) -> Parameters:
    phi, psi, ridge, s, noise, centered = columns
    gap = 0 if student.gap == np.inf else student.gap  # s is zero then
    lam = _total_ridge(backend)(ridge, s, gap)
    point = Parameters(
        phi, psi, ridge, lam, student.delta, student.zeta, s,
        teacher.zeta, teacher.delta, noise, 1 - centered,
    )  # fmt: skip
    return Parameters(*np.broadcast_arrays(*point)) if backend == "numpy" else point


def _at_ridge(point: Parameters, smallness: Any) -> Parameters:
    """Put a ridge on a kernel that has none, far below every other scale."""
    scale = point.delta + point.zeta
    for x in (point.phi, point.psi, point.s, point.delta / scale, point.zeta / scale):
        scale = scale * (x + (x == 0)) / (1 + x * x)
    return point._replace(gamma=smallness * scale, lam=smallness * scale)


def _limit(first: Any, second: Any, tolerance: Any) -> Any:
    """The limit of what has these values at two vanishing ridges, or NaN if it is unsettled."""
    cases = [abs(second - first) <= tolerance * first, second > 10 * first, second < first / 10]
    return np.select(cases, [second, np.inf, 0], np.nan)


def _in_floats(point: Parameters) -> np.ndarray:
    results = np.empty((4, len(point.lam)))
    ridged, bare = (
        Parameters(*(x[part] for x in point)) for part in (point.lam > 0, point.lam == 0)
    )
    results[:, point.lam > 0] = _solver.in_floats(ridged)
    if len(bare.lam):
        with np.errstate(all="ignore"):
            first, second = (_solver.in_floats(_at_ridge(bare, x)) for x in (1e-22, 1e-30))
        results[:, point.lam == 0] = _limit(first, second, 1e-11)
    return results


def _in_mpmath(point: Parameters) -> list[Any]:
    """Near a peak the root loses up to the digits of the ridge, so they are added."""
    digits, scale = mp.dps, _at_ridge(point, 1).lam
    if point.lam > 0:
        with mp.extradps(max(0, int(mp.log10(scale / point.lam)))):
            return _solver.in_mpmath(point)
    with mp.workdps(5 * digits):
        ridges = (mp.mpf(10) ** -(k * digits) for k in (3, 4))
        pairs = zip(*(_solver.in_mpmath(_at_ridge(point, x)) for x in ridges), strict=True)
        return [_limit(a, b, mp.mpf(10) ** (5 - digits)).item() for a, b in pairs]
