"""The linear CNN's equivalent-kernel equation, solved on whole arrays of its parameters."""

from functools import cached_property, partial
from typing import Any

import numpy as np

from .._base.checks import positive
from .._base.progress import progress
from .._networks.network import Network
from .._numerics.roots import to_digits
from ..ek import _white
from ..ek._error import of_eq_16
from . import _specialisation
from ._sizes import refuse_beside, sizes
from ._spectrum import MOST_NARROWING, SpikedSpectrum, bulk_narrowing, positive_arrays

_GP_NAMES = ("N", "S", "n", "noise", "var_a", "var_w")


class PhaseDiagram(SpikedSpectrum):
    """What ``phase_diagram`` returns: a ``SpikedSpectrum`` of arrays, with ``n`` and the alphas.

    ``detached`` is true in the feature-learning phase. ``in_range`` is false where the data
    narrow the bulk, as ``spectrum`` would warn; there only Q and the alphas hold.
    ``info["error"]`` has the estimates of ``ek.solve`` at each point, computed when first read.
    """

    n: Any
    alpha_train: Any
    alpha_test: Any
    in_range: Any
    _values: dict[str, np.ndarray]

    @cached_property
    def info(self) -> dict[str, Any]:
        found, errors = np.stack([self.alpha_train, self.alpha_test, self.Q], axis=-1), []
        for at in progress(list(np.ndindex(found.shape[:-1]))):
            values = {name: value[at] for name, value in self._values.items()}
            errors.append(of_eq_16(values, [values["teacher_norm"]], [found[at]]))
        shape = found.shape[:-1]
        return {"error": {k: np.reshape([e[k] for e in errors], shape)[()] for k in errors[0]}}


def _gaussian_process(q: Any, values: dict[str, np.ndarray]) -> np.ndarray:
    """Its discrepancies and the factors q. They cancel in floats at small noise, but have no C."""
    function = _white.gaussian_process(q)
    cases = np.stack(np.broadcast_arrays(*(values[name] for name in _GP_NAMES)), axis=-1)
    distinct, where = np.unique(cases.reshape(-1, len(_GP_NAMES)), axis=0, return_inverse=True)
    named = [dict(zip(_GP_NAMES, case, strict=True)) for case in distinct]
    found = np.array([to_digits(partial(function, case), None) for case in progress(named)])
    # The largest may round up to 1.
    _white.require_underfit(found[:, :2].min(), found[:, :2].max() * (1 - np.finfo(float).eps))
    return found[where.ravel()].T.reshape(4, *cases.shape[:-1])


def phase_diagram(
    net: Network | None = None,
    *,
    N: Any = None,
    S: Any = None,
    C: Any = None,
    n: Any,
    noise: Any = 1,
    teacher: Any = None,
    teacher_norm: Any = 1,
    var_a: Any = 1,
    var_w: Any = 1,
    q: Any = "exact",
) -> Any:
    """Solve the linear CNN's Eq. 16 and its weight spectrum on arrays (Naveh & Ringel, IV.4).

    All the numbers broadcast, so ``C=C, n=n[:, None]`` gives a grid with one row for each n. C need
    not be whole. ``noise`` is a variance, ``teacher_norm`` the teacher's root mean square, and
    ``q`` is as in ``ek.solve``. A network stands for N, S and the variances, and for C
    unless that is given.

    With a network and a ``teacher``'s link, this gives a ``SpecialisationDiagram``, and only C and
    n may be arrays.
    """
    if teacher is not None:
        shape, link = _specialisation.read(net, teacher, teacher_norm, any_C=C is not None)
        refuse_beside(N=N, S=S, var_a=var_a, var_w=var_w)
        C, n = positive_arrays(C=shape.C if C is None else C, n=n)
        return _specialisation.diagram(shape, link, C, n, float(positive("noise", noise)), q)
    given = sizes(net, N=N, S=S, C=C, var_a=var_a, var_w=var_w)
    given |= {"n": n, "noise": noise, "teacher_norm": teacher_norm}
    values = dict(zip(given, positive_arrays(**given), strict=True))
    gp_train, gp_test, _, q_test = _gaussian_process(q, values)
    train, test, Q = _white.root(values, gp_train, gp_test, "numpy")
    full = {name: np.broadcast_to(value, Q.shape) for name, value in values.items()}
    diagram = PhaseDiagram(S=full["S"], C=full["C"], Q=Q, var_w=full["var_w"])
    diagram.n, diagram.alpha_train, diagram.alpha_test = full["n"][()], train[()], test[()]
    diagram.in_range = (bulk_narrowing(full | {"q": q_test}) <= MOST_NARROWING)[()]
    diagram._values = full
    return diagram
