"""A truncated series for a density, as a function."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import sympy as sp

from ..._base.errors import ApproximationWarning
from ..._codegen.scalar import lambdify

_NEGATIVE = 0.01


def series_density(
    arguments: Sequence[sp.Symbol], gaussian: sp.Expr, series: sp.Expr, peak: sp.Expr, backend: str
) -> Callable[..., Any]:
    """``gaussian * series``, which warns where it is clearly negative beside the ``peak``."""
    # Far out, the series overflows where the Gaussian is zero.
    product = sp.Piecewise(
        (0, sp.Eq(gaussian, 0, evaluate=False)), (gaussian * series, True), evaluate=False
    )
    parts = lambdify(arguments, [product, peak], backend, checked=True)

    def density(*by_position: Any, **by_name: Any) -> Any:
        value, height = parts(*by_position, **by_name)
        if backend == "numpy" and not np.isfinite(value).all():
            raise ValueError(
                "The density is not finite; pass finite, positive variances and widths."
            )
        if np.any(value < -_NEGATIVE * height):
            warnings.warn(
                "The truncated density is clearly negative here, so the expansion is outside its "
                "range; widen the network, or lower order.",
                ApproximationWarning,
                stacklevel=2,
            )
        return value

    return density
