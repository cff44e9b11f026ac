"""The linear CNN's equivalent-kernel equation, solved on whole arrays of its parameters."""

from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._base.precision import mp
from .._base.progress import progress
from .._formulas.activations import ActivationLike
from .._networks.network import Network
from .._networks.teacher import Teacher
from .._numerics.roots import to_digits
from ..ek import _white
from ..ek._error import IMPROVE, LIMIT, judged, warn_past_limit
from ..ek._fluctuating import finer_than_eq_16, gaps_to
from ._family import family
from ._sizes import is_eq_16, refuse_beside, sizes
from ._specialisation import teacher_diagram
from ._spectrum import SpikedSpectrum, bulk_narrowing, positive_arrays

_GP_NAMES = ("N", "S", "n", "noise", "var_a", "var_w")
_ADVICE = f"in_range marks the points where they hold. {IMPROVE}"


class PhaseDiagram(SpikedSpectrum):
    """What ``phase_diagram`` returns: a ``SpikedSpectrum`` of arrays, with ``n`` and the alphas.

    ``detached`` is true in the feature-learning phase. ``in_range`` is false where ``ek.solve``
    would warn, or where the data narrow the bulk by over 10%. ``info["error"]`` has the estimates
    of ``ek.solve`` at each point. On a large grid these two take some seconds when first read.
    """

    n: np.ndarray
    alpha_train: np.ndarray
    alpha_test: np.ndarray
    _values: dict[str, np.ndarray]
    _narrowing: np.ndarray

    @cached_property
    def info(self) -> dict[str, Any]:
        finer = finer_than_eq_16(self._values, self._values["teacher_norm"], self.Q)
        return {"error": gaps_to(finer, self._values, [self.alpha_train, self.alpha_test, self.Q])}

    @property
    def in_range(self) -> np.ndarray:
        return np.max([self._narrowing, *judged(self).values()], axis=0) <= LIMIT


def _gaussian_process(q: Any, values: dict[str, np.ndarray]) -> np.ndarray:
    """Its discrepancies and the factors q. They cancel in floats at small noise, but have no C."""
    function = _white.gaussian_process(q)
    cases = np.stack(np.broadcast_arrays(*(values[name] for name in _GP_NAMES)), axis=-1)
    distinct, where = np.unique(cases.reshape(-1, len(_GP_NAMES)), axis=0, return_inverse=True)

    def at(case: np.ndarray) -> Any:
        return function(dict(zip(_GP_NAMES, map(mp.mpf, case), strict=True)))

    found = np.array([to_digits(partial(at, case), None) for case in progress(distinct)])
    # The largest may round up to 1.
    _white.require_underfit(found[:, :2].min(), found[:, :2].max() * (1 - np.finfo(float).eps))
    return found[where.ravel()].T.reshape(4, *cases.shape[:-1])


def linear_diagram(values: dict[str, np.ndarray], q: Any) -> PhaseDiagram:
    """Eq. 16 and its spectrum, on arrays that broadcast."""
    gp_train, gp_test, _, q_test = _gaussian_process(q, values)
    train, test, Q = _white.root(values, gp_train, gp_test, "numpy")
    full = {name: np.broadcast_to(value, Q.shape) for name, value in values.items()}
    diagram = PhaseDiagram(S=full["S"], C=full["C"], Q=Q, var_w=full["var_w"])
    diagram.n, diagram.alpha_train, diagram.alpha_test = full["n"][()], train[()], test[()]
    diagram._values, diagram._narrowing = full, bulk_narrowing(full | {"q": q_test})
    return diagram


def warn_out_of_range(diagram: PhaseDiagram, advice: str, *, stacklevel: int) -> None:
    """Warn once. The bulk comes first, since its error costs nothing."""
    warn = partial(
        warn_past_limit, n=diagram.n, C=diagram.C, advice=advice, stacklevel=stacklevel + 1
    )
    if not warn({"bulk": diagram._narrowing}):
        warn(judged(diagram))


def phase_diagram(
    net: Network | None = None,
    *,
    N: ArrayLike | None = None,
    S: ArrayLike | None = None,
    C: ArrayLike | None = None,
    n: ArrayLike,
    noise: ArrayLike = 1,
    teacher: Teacher | ActivationLike | None = None,
    teacher_norm: ArrayLike = 1,
    var_a: ArrayLike = 1,
    var_w: ArrayLike = 1,
    q: Any = "exact",
) -> Any:
    """The feature-learning transition on a grid of widths and numbers of points.

    - ``net``: a network that ``ek.solve`` takes. Its width varies as in ``critical_channels``.
    - ``N``, ``S``, ``var_a``, ``var_w``: a linear CNN's sizes and variances, in place of ``net``.
    - ``C``, ``n``: they broadcast, so ``C=C, n=n[:, None]`` gives a grid with one row for each n.
      C need not be whole, and is by default the network's.
    - ``noise``, ``teacher``, ``teacher_norm``, ``q``: as in ``ek.solve``, with a positive noise.

    A linear CNN without a teacher gives a ``PhaseDiagram``, from Naveh & Ringel's Eq. 16 and the
    spectrum of their IV.4. There all the numbers may be arrays. Any other question gives a
    ``SpecialisationDiagram``. Warns with ``ApproximationWarning`` if any point is not ``in_range``.

    >>> fc.transition.phase_diagram(N=60, S=60, C=[500, 5000], n=650, teacher_norm=3).detached
    array([ True, False])
    """
    if not is_eq_16(net, teacher):
        varied = family(net, teacher, teacher_norm, noise, q, any_C=C is not None)
        refuse_beside(N=N, S=S, var_a=var_a, var_w=var_w)
        C, n = positive_arrays(C=varied.C if C is None else C, n=n)
        found = teacher_diagram(varied, C, n)
        warn_past_limit(found.info["error"], found.n, C=found.C, advice=_ADVICE, stacklevel=2)
        return found
    given = sizes(net, N=N, S=S, C=C, var_a=var_a, var_w=var_w)
    given |= {"n": n, "noise": noise, "teacher_norm": teacher_norm}
    grid = linear_diagram(dict(zip(given, positive_arrays(**given), strict=True)), q)
    warn_out_of_range(grid, _ADVICE, stacklevel=2)
    return grid
