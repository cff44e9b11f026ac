"""``solve``: check the request, and hand it to the equations that the network has."""

from collections.abc import Iterable
from dataclasses import fields
from typing import Any

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from .._base.progress import progress
from .._formulas.activations import z
from .._networks.network import Network, require_network
from ..derive._large_data.equations import link_of, require_channels
from ..derive._large_data.windows import windows
from ._covariance import solve_linear
from ._error import judged, warn_past_limit
from ._linear import solve_eq_16
from ._quadratic import solve_squares
from ._spectrum import checked_noise, checked_points, is_finite_n
from ._teacher import solve_teacher
from ._white import teacher_norms


def solve(
    net: Network,
    *,
    n: ArrayLike,
    noise: Any = 1,
    teacher: sp.Expr | None = None,
    teacher_norm: Any = 1,
    spectrum: ArrayLike | None = None,
    alignment: ArrayLike | None = None,
    q: Any = "exact",
    dps: int | None = None,
) -> Any:
    """Solve ``derive.ek_equations`` on the physical branch, for n Gaussian inputs.

    - ``n``: the number of points, or an array of them for a learning curve.
    - ``noise``: the variance that the likelihood assumes. The labels themselves are exact. It may
      be zero with the default q, except for a sum of squares.
    - ``teacher``: the link of a single-index teacher, ``y = link(w*.x)``, as an expression in one
      symbol. A CNN's teacher sums that over the N windows, over ``sqrt(N)``. It gives a
      ``TeacherSolution``, and a nonlinear network needs it.
    - ``teacher_norm``: for a linear network, the root mean square of the target; a sequence gives a
      linear CNN's teacher several channels, by its singular values. It multiplies a link. For a sum
      of squares, the teacher's squared norm over that of all the student's units under the prior.
    - ``spectrum``, ``alignment``: for a linear network, the eigenvalues of each window's
      covariance, and the teacher's filter on its eigenvectors (by default equal on all). These, or
      a deep linear network, give a ``CovarianceSolution``.
    - ``q``: the correction for finite n, and 1 is the plain equivalent kernel. For Eq. 16, "exact"
      takes it from Marchenko-Pastur, "series" takes q_train from Naveh & Ringel's E.9, and a number
      or a pair ``(q_train, q_test)`` is used as given. A sum of squares has no such correction.
      Elsewhere, "exact" adds the learned kernel's posterior variance to the noise.
    - ``dps``: for Eq. 16 and a sum of squares, return mpmath numbers right to this many digits.

    Warns with ``ApproximationWarning`` if an estimate in ``info["error"]`` passes 10%.
    """
    require_network(net).require_numbers()
    shape, (norms, several) = windows(net), teacher_norms(teacher_norm)
    link, coloured = link_of(shape, teacher), spectrum is not None or alignment is not None
    if coloured and not shape.linear:
        raise ValueError("spectrum and alignment need a net that is linear in its input.")
    if shape.var_a is None:
        require_channels(shape, len(norms))
        if not (np.ndim(q) == 0 and q in ("exact", 1)):
            raise ValueError(f"The equations of this net have no factor q; leave q={q!r} out.")
        found: list[Any] = [solve_squares(net, at, noise, norms[0], dps) for at in _each(n)]
        result = _stacked(found, np.shape(n))
    elif link is None and not coloured and len(shape.widths) == 1:
        found = [solve_eq_16(shape, at, noise, teacher_norm, q, dps) for at in _each(n)]
        result = _stacked(found, np.shape(n))
    else:
        if several or dps is not None:
            raise ValueError(
                f"{'A sequence for teacher_norm' if several else 'dps'} needs Eq. 16: a linear net "
                "with two layers, and no teacher or spectrum."
            )
        finite_n = is_finite_n(q)
        problem = shape, checked_points(n), float(checked_noise(noise, finite_n)), finite_n
        link = norms[0] * (z if link is None else link)
        if coloured or len(shape.widths) > 1:
            result = solve_linear(*problem, link, spectrum, alignment)
        else:
            result = solve_teacher(*problem, link)
    warn_past_limit(judged(result), n, stacklevel=2)
    return result


def _each(n: ArrayLike) -> Iterable[Any]:
    """The numbers in n, with all their digits."""
    if not np.ndim(n):
        return [n]
    checked_points(n)
    return progress(np.asarray(n, dtype=object).ravel())


def _stacked(results: list[Any], shape: tuple[int, ...]) -> Any:
    """One result whose numbers have the shape of n."""

    def stack(values: list[Any]) -> Any:
        if isinstance(first := values[0], dict):
            return {key: stack([value[key] for value in values]) for key in first}
        return first if isinstance(first, str) else np.reshape(values, shape + np.shape(first))

    if not shape:
        return results[0]
    names = (field.name for field in fields(results[0]))
    return type(results[0])(*(stack([getattr(r, name) for r in results]) for name in names))
