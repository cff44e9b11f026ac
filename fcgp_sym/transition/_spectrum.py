"""The spectrum of the hidden weights' covariance: a Marchenko-Pastur bulk and one spike."""

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import sympy as sp

from .. import ek
from .._base.checks import real_array
from .._base.errors import ApproximationWarning
from .._codegen.scalar import lambdify
from .._networks.hidden import hidden_layer
from .._networks.network import Network
from ..derive._core.common import n as n_points
from ..derive._large_data import average as _ek_average
from ..derive._matrices import spiked as theory
from ..derive._shift.weights import weight_covariance

MOST_NARROWING = 0.25


def positive_arrays(**values: Any) -> list[np.ndarray]:
    """Return copies of the arguments as positive float arrays whose shapes broadcast."""
    arrays = {name: real_array(name, value).copy() for name, value in values.items()}
    for name, array in arrays.items():
        if not array.size or array.min() <= 0:
            raise ValueError(f"{name} must be positive, not {values[name]!r}.")
    try:
        np.broadcast_shapes(*(array.shape for array in arrays.values()))
    except ValueError:
        shapes = ", ".join(f"{name} {a.shape}" for name, a in arrays.items() if a.ndim)
        raise ValueError(
            f"The shapes of {shapes} do not broadcast; for a grid, give one an axis of its own, "
            "as in n[:, None]."
        ) from None
    return list(arrays.values())


@cache
def _compiled() -> dict[str, Callable[..., Any]]:
    law, t = theory.spiked_spectrum(), theory
    return {
        "bulk": lambdify([t.r], [*law.edges, law.atom]),
        "spike": lambdify([t.Q, t.r], [law.margin, law.outlier, law.overlap]),
        "density": lambdify([t.z, t.r], law.density),
    }


class SpikedSpectrum:
    """The eigenvalues of ``Sigma_W = (S/C) W W'``, for large S and C (Naveh & Ringel, IV.4).

    The C filters are independent and Gaussian. ``Sigma_W`` has the mean ``Q`` along the teacher's
    filter ``w*`` and ``var_w`` across it. Arrays broadcast. In units of ``var_w``, with
    ``r = sqrt(S / C)``:

    - ``edges``: those of the bulk, ``(1 - r)^2`` and ``(1 + r)^2``.
    - ``atom``: the share of the eigenvalues that are zero, ``1 - C/S`` if ``S > C``.
    - ``detached``: whether an eigenvalue has left the bulk, ``|Q - 1| > r``. ``margin`` is a
      number that changes sign there, for contours and root finders.
    - ``outlier``: its position, ``Q + r^2 Q / (Q - 1)``; until it leaves, the edge that it is at.
    - ``overlap``: the squared cosine of its eigenvector with ``w*``; until it leaves, zero.
    """

    def __init__(self, *, S: Any, C: Any, Q: Any, var_w: Any = 1) -> None:
        arrays = positive_arrays(S=S, C=C, Q=Q, var_w=var_w)
        self.S, self.C, self.Q, self.var_w = (array[()] for array in arrays)
        with np.errstate(all="ignore"):  # the formulas divide by zero at Q = 1, outside their range
            self._r, gain = np.sqrt(self.S / self.C), self.Q / self.var_w
            low, high, atom = _compiled()["bulk"](self._r)
            margin, outlier, overlap = _compiled()["spike"](gain, self._r)
            self.edges, self.atom = (self.var_w * low, self.var_w * high), atom[()]
            self.margin, self.detached = margin[()], (margin > 0)[()]
            edge = np.where(gain < 1, low, high)
            self.outlier = self.var_w * np.where(self.detached, outlier, edge)
            self.overlap = np.where(self.detached, overlap, 0.0)[()]
        if not np.isfinite([self.outlier, self.overlap]).all():
            raise ValueError("The spectrum overflows; bring Q / var_w and S / C nearer to 1.")

    def density(self, z: Any) -> Any:
        """The bulk's density at the eigenvalues ``z``. It integrates to ``1 - atom``."""
        z = real_array("z", z)
        with np.errstate(all="ignore"):
            inside = _compiled()["density"](z / self.var_w, self._r) / self.var_w
        return np.where(np.isfinite(inside), inside, 0.0)[()]

    def __repr__(self) -> str:
        if np.size(self.outlier) > 8:
            share = f"{np.mean(self.detached):.0%} detached"
            return f"{type(self).__name__}(shape {np.shape(self.outlier)}, {share})"
        names = ("Q", "edges", "atom", "detached", "outlier", "overlap")
        style: dict[str, Any] = {"precision": 4, "separator": ", "}
        shown = (f"{k}={np.array2string(np.array(getattr(self, k)), **style)}" for k in names)
        return f"{type(self).__name__}({', '.join(shown)})"


def bulk_narrowing(net: Network) -> sp.Expr:
    """The relative fall of ``Sigma_W`` across the teacher, to first order in 1/C."""
    covariance = weight_covariance(net)
    return _ek_average.q * (1 - covariance.leading.expr[0] / covariance.prior)


def spectrum(
    net: Network, *, n: Any, noise: Any = 1, teacher_norm: Any = 1, q: Any = "exact"
) -> SpikedSpectrum:
    """Predict the spectrum of ``Sigma_W`` in a linear CNN trained on n points of a teacher.

    The arguments are those of ``ek.solve``, which gives Q. A teacher with several channels has
    one ``Q``, ``outlier`` and ``overlap`` for each. The bulk is the prior's, which needs C to be
    well above N times the fraction of the target that a GP would learn; otherwise this warns.
    """
    solution = ek.solve(net, n=n, noise=noise, teacher_norm=teacher_norm, q=q)
    if not isinstance(solution, ek.LinearSolution):
        raise ValueError("net must be linear in its input, as LinearCNN is, to have this spectrum.")
    covariance, data = weight_covariance(net), (_ek_average.q, n_points, _ek_average.noise)
    narrowing = lambdify(data, bulk_narrowing(net), "mpmath")(solution.q_test, n, noise)
    if narrowing > MOST_NARROWING:
        warnings.warn(
            f"The data narrow the bulk by {float(narrowing):.0%} at first order in 1/C, and the "
            "spiked model leaves that out. Q is unaffected; otherwise raise C or use fc.sample.",
            ApproximationWarning,
            stacklevel=2,
        )
    S, C = covariance.fan_in, sp.Mul(*hidden_layer(net)[0].shape) / covariance.fan_in
    return SpikedSpectrum(S=float(S), C=float(C), Q=solution.Q, var_w=float(covariance.prior))
