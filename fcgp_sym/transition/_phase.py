"""The linear CNN's equivalent-kernel equation, solved on whole arrays of its parameters."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import sympy as sp
from scipy.optimize.elementwise import find_root

from .._base.errors import ConvergenceError
from .._base.progress import progress
from .._codegen.scalar import lambdify
from .._networks.builtin import LinearCNN
from .._numerics.roots import to_digits
from ..derive._cumulants.series import z
from ..derive._large_data import average as theory
from ..derive._large_data.equations import ek_equations
from ..derive._large_data.linear import LinearEK
from ..derive._shift.weights import weight_covariance
from ..ek._factors import factors, require_underfit
from ._spectrum import MOST_NARROWING, SpikedSpectrum, bulk_narrowing, positive_arrays

_GP_NAMES = ("N", "S", "n", "noise", "var_a", "var_w")
_NAMES = (*_GP_NAMES, "C", "teacher_norm")
_NET = LinearCNN(var_a=sp.Symbol("var_a", positive=True), var_w=sp.Symbol("var_w", positive=True))
_LOG_RANGE = 200.0


class PhaseDiagram(SpikedSpectrum):
    """What ``phase_diagram`` returns: a ``SpikedSpectrum`` of arrays, with ``n`` and the alphas.

    ``detached`` is true in the feature-learning phase. ``in_range`` is false where the data
    narrow the bulk, as ``spectrum`` would warn; there only Q and the alphas hold.
    """

    n: Any
    alpha_train: Any
    alpha_test: Any
    in_range: Any


def _ek() -> LinearEK:
    ek = ek_equations(_NET)
    assert isinstance(ek, LinearEK)
    return ek


def _compile(first: list[Any], names: Sequence[str], expr: Any, backend: str) -> Callable[..., Any]:
    symbols = {symbol.name: symbol for symbol in _ek().arguments}
    written = theory.in_data(expr.subs(theory.lam, _ek().eigenvalue))
    return lambdify([*first, *(symbols[name] for name in names)], written, backend)


@cache
def _equation() -> tuple[Callable[..., Any], Callable[..., Any]]:
    """The residual and the solution in ``t = Q / var_w - 1``, which keeps digits near the pole."""
    ek, covariance, (t, gp) = _ek(), weight_covariance(_NET), sp.symbols("t gp", positive=True)
    (x,) = sp.solve(covariance.gain.subs(z, theory.x) - 1 - t, theory.x)
    alpha = sp.sqrt(x / ek.load.subs(theory.alpha, 1))
    shift = sp.factor((1 - ek.rhs / ek.rhs.subs(theory.x, 0)).subs(theory.x, x))
    residual = sp.log(alpha / gp + shift.subs(theory.alpha, alpha))
    solution = sp.Tuple(alpha, covariance.prior * (1 + t))
    return _compile([t, gp], _NAMES, residual, "numpy"), _compile([t], _NAMES, solution, "numpy")


def _gaussian_process(q: Any, values: list[np.ndarray]) -> np.ndarray:
    """Its two discrepancies, and q_test. They cancel in floats at small noise, but have no C."""
    q_train, q_test = factors(_ek(), q)
    sides = (_ek().rhs.subs({theory.x: 0, theory.q: factor}) for factor in (q_train, q_test))
    function = _compile([], _GP_NAMES, sp.Tuple(*sides, q_test), "mpmath")
    cases = np.stack(np.broadcast_arrays(*values), axis=-1)
    distinct, where = np.unique(cases.reshape(-1, len(values)), axis=0, return_inverse=True)
    found = np.array([to_digits(partial(function, *case), None) for case in progress(distinct)])
    require_underfit(found[:, :2].min())
    require_underfit(found[:, :2].max() * (1 - np.finfo(float).eps))  # it may round up to 1
    return found[where.ravel()].T.reshape(3, *cases.shape[:-1])


def phase_diagram(
    *,
    N: Any,
    S: Any,
    C: Any,
    n: Any,
    noise: Any = 1,
    teacher_norm: Any = 1,
    var_a: Any = 1,
    var_w: Any = 1,
    q: Any = "exact",
) -> PhaseDiagram:
    """Solve the linear CNN's Eq. 16 and its weight spectrum on arrays (Naveh & Ringel, IV.4).

    All the numbers broadcast, so ``C=C, n=n[:, None]`` gives a grid with one row for each n. C need
    not be whole. ``noise`` is a variance, ``teacher_norm`` the teacher's root mean square, and
    ``q`` is as in ``ek.solve``.
    """
    given = dict(zip(_NAMES, (N, S, n, noise, var_a, var_w, C, teacher_norm), strict=True))
    values, (residual, solution) = positive_arrays(**given), _equation()
    gp_train, gp_test, q_test = _gaussian_process(q, values[: len(_GP_NAMES)])
    with np.errstate(all="ignore"):
        root = find_root(
            lambda log_t, *rest: residual(np.exp(log_t), *rest),
            (-_LOG_RANGE, _LOG_RANGE),
            args=(gp_train, *values),
            tolerances={"xatol": 1e-15},
        )
    if not np.all(root.success):
        raise ConvergenceError(
            f"At {np.sum(~root.success)} of the points, log(Q / var_w - 1) is not within "
            f"{_LOG_RANGE:g} of zero; use ek.solve there."
        )
    alpha, Q = solution(np.exp(root.x), *values)
    full = {k: np.broadcast_to(value, Q.shape) for k, value in zip(_NAMES, values, strict=True)}
    diagram = PhaseDiagram(S=full["S"], C=full["C"], Q=Q, var_w=full["var_w"])
    diagram.n, diagram.alpha_train = full["n"][()], alpha[()]
    diagram.alpha_test = alpha * gp_test / gp_train
    narrowing = _compile([theory.q], _NAMES, bulk_narrowing(_NET), "numpy")(q_test, *values)
    diagram.in_range = (narrowing <= MOST_NARROWING)[()]
    return diagram
