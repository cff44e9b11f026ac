"""The factors q, which correct the equivalent kernel for a finite number of points."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import sympy as sp

from .._base.checks import positive
from ..derive._core.common import n
from ..derive._large_data import average as _ek_average
from ..derive._large_data import gp_factors as _gp_factors
from ..derive._large_data import printed as _printed
from ..derive._large_data.average import in_data, lam, x
from ..derive._large_data.linear import LinearEK


def factors(ek: LinearEK, q: Any) -> tuple[sp.Expr, sp.Expr]:
    """``(q_train, q_test)`` for the user's choice, as formulas in the symbols n and noise."""
    if isinstance(q, str):
        if q not in ("exact", "series"):
            raise ValueError(f"q must be 'exact', 'series', a number or a pair, not {q!r}.")
        gp = in_data(ek.rhs.subs({x: 0, lam: ek.eigenvalue}))
        rho = ek.eigenvalue * ek.features
        sizes = {_gp_factors.rho: rho, _gp_factors.r: n / ek.features}
        train, test = _gp_factors.gp_discrepancies().expr.xreplace(sizes)
        if q == "series":
            sizes = {_printed.rho: rho, _printed.alpha_EK: gp.subs(_ek_average.q, 1)}
            train = _printed.ALPHA_TRAIN.xreplace(sizes)
        # The GP's discrepancy is linear in q.
        at_zero, slope = gp.subs(_ek_average.q, 0), gp.diff(_ek_average.q)
        return (train - at_zero) / slope, (test - at_zero) / slope
    pair = q if isinstance(q, Sequence) or np.ndim(q) else (q, q)
    if len(pair) != 2:
        raise ValueError(f"q must be one number or the pair (q_train, q_test), not {q!r}.")
    return positive("q", pair[0]), positive("q", pair[1])


def require_underfit(alpha_gp: Any) -> None:
    """Refuse a factor with which the GP would fit all of the target, or none of it."""
    if not 0 < alpha_gp < 1:
        raise ValueError(
            f"With this q the Gaussian process's own discrepancy would be {float(alpha_gp):.3g}, "
            "outside (0, 1); use q='exact'."
        )
