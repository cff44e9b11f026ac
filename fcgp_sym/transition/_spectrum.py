"""The spectrum of the hidden weights' covariance: a Marchenko-Pastur bulk and one spike."""

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from .._base.checks import positive, real_array
from .._base.errors import ApproximationWarning
from .._codegen.scalar import lambdify
from .._networks.network import Network
from ..derive._large_data import symbols
from ..derive._large_data.equations import linear_windows
from ..derive._large_data.weights import weight_covariance
from ..derive._matrices import spiked as theory
from ..ek._error import IMPROVE, LIMIT, warn_past_limit
from ..ek._linear import solve_eq_16
from ..ek._white import NET, by_name


def positive_arrays(**values: ArrayLike) -> list[np.ndarray]:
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
def _compiled() -> dict[str, Callable[..., np.ndarray]]:
    law, t = theory.spiked_spectrum(), theory
    return {
        "bulk": lambdify([t.r], [*law.edges, law.atom]),
        "margin": lambdify([t.Q, t.r], law.margin),
        "spike": law.lambdify(),
        "density": lambdify([t.z, t.r], law.density),
    }


@cache
def spike_margin() -> Callable[..., Any]:
    """In mpmath, of Q over the bulk's variance and of r: positive where there is an outlier."""
    return lambdify([theory.Q, theory.r], theory.spiked_spectrum().margin, "mpmath")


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

    def __init__(self, *, S: ArrayLike, C: ArrayLike, Q: ArrayLike, var_w: ArrayLike = 1) -> None:
        arrays = positive_arrays(S=S, C=C, Q=Q, var_w=var_w)
        self.S, self.C, self.Q, self.var_w = (array[()] for array in arrays)
        with np.errstate(all="ignore"):  # the formulas divide by zero at Q = 1, outside their range
            self._r, gain = np.sqrt(self.S / self.C), self.Q / self.var_w
            low, high, atom = _compiled()["bulk"](self._r)
            margin = _compiled()["margin"](gain, self._r)
            if not np.isfinite(gain * self._r**2 * gain).all():
                raise ValueError("The spectrum overflows; bring Q / var_w and S / C nearer to 1.")
            outlier, overlap = _compiled()["spike"](gain, self._r)
            self.edges, self.atom = (self.var_w * low, self.var_w * high), atom[()]
            self.margin, self.detached = margin[()], (margin > 0)[()]
            self.outlier, self.overlap = self.var_w * outlier[()], overlap[()]

    def density(self, z: ArrayLike) -> np.ndarray:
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


def bulk_narrowing(values: dict[str, Any]) -> np.ndarray:
    """The relative fall of ``Sigma_W`` across the teacher, to first order in 1/C.

    It goes with the fraction of a mode that the GP learns, which q corrects for finite n.
    """
    covariance = weight_covariance(NET)
    fall = symbols.q * (1 - covariance.leading.expr[0] / covariance.prior)
    return by_name(sp.Tuple(fall), "numpy")(values)[0]


def spectrum(
    net: Network, *, n: Any, noise: Any = 1, teacher_norm: Any = 1, q: Any = "exact"
) -> SpikedSpectrum:
    """Predict the spectrum of ``Sigma_W`` in a linear CNN trained on n points of a teacher.

    ``net``, ``n``, ``noise``, ``teacher_norm`` and ``q`` are as in ``ek.solve``, which gives Q. The
    result is a ``SpikedSpectrum``. A teacher with several channels has one ``Q``, ``outlier`` and
    ``overlap`` for each. The bulk is the prior's, which needs C to be well above N times the
    fraction of the target that a GP would learn. This warns if the bulk or Q may be over 10% off.

    >>> law = fc.transition.spectrum(fc.LinearCNN(60, 60, 512), n=650, teacher_norm=3)
    >>> print(f"{law.edges[1]:.2f} {law.outlier:.2f} {law.overlap:.2f}")
    1.80 2.00 0.66
    """
    shape = linear_windows(net)
    net.require_numbers()
    solution = solve_eq_16(shape, n, positive("noise", noise), teacher_norm, q, None)
    warn_past_limit({"Q": solution.info["error"]["Q"]}, n, advice=IMPROVE, stacklevel=2)
    narrowing = bulk_narrowing(shape.values | {"n": n, "noise": noise, "q": solution.q_test})
    if narrowing > LIMIT:
        warnings.warn(
            f"The data narrow the bulk by {float(narrowing):.0%} at first order in 1/C, and the "
            "spiked model leaves that out. Q is unaffected; otherwise raise C or use fc.sample.",
            ApproximationWarning,
            stacklevel=2,
        )
    return SpikedSpectrum(S=shape.S, C=shape.C, Q=solution.Q, var_w=shape.var_w)
