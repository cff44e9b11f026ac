"""Symmetric tensors, found from the values of their forms."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np
import sympy as sp

Powers = tuple[int, ...]
# The form of one degree at each row of an array, as symbolic coefficients times numbers.
Contraction = Callable[[int, np.ndarray], list[tuple[sp.Expr, np.ndarray]]]
_ROUNDING = 1e-13


def powers_of(indices: Sequence[int], dimension: int) -> Powers:
    return tuple(map(list(indices).count, range(dimension)))


def arrangements(powers: Powers) -> int:
    """The number of a symmetric tensor's entries that go with one monomial."""
    return math.factorial(sum(powers)) // math.prod(map(math.factorial, powers))


def monomials(dimension: int, degree: int) -> list[Powers]:
    choices = itertools.combinations_with_replacement(range(dimension), degree)
    return [powers_of(indices, dimension) for indices in choices]


def fitted_tensors(
    contract: Contraction, dimension: int, highest: int
) -> list[dict[Powers, sp.Expr]]:
    """The distinct entries for the degrees 1 to ``highest``. A form is fitted exactly."""
    rng = np.random.default_rng(0)
    # Arguments in units of each variable's size keep the fit accurate where their scales differ.
    sizes = np.sqrt(
        sum(abs(values) for _, values in contract(2, np.eye(dimension))) + np.zeros(dimension)
    )
    sizes = np.where(sizes, sizes, 1)
    entries = []
    for order in range(1, highest + 1):
        powers = monomials(dimension, order)
        U = rng.standard_normal((3 * len(powers), dimension))
        U /= np.linalg.norm(U, axis=1, keepdims=True)
        counts = np.sqrt([float(arrangements(m)) for m in powers])
        design = np.prod(U[:, None] ** np.array(powers), axis=2) * counts
        tensor: dict[Powers, sp.Expr] = dict.fromkeys(powers, sp.Float(0))
        with np.errstate(all="ignore"):
            solver, scales = np.linalg.pinv(design), np.prod(sizes ** np.array(powers), axis=1)
            for coefficient, values in contract(order, U / sizes):
                fitted = solver @ values
                fitted = np.where(abs(fitted) < _ROUNDING * abs(fitted).max(), 0, fitted)
                fitted *= scales / counts
                if not np.isfinite(fitted).all():
                    raise ValueError("net's cumulants are not finite on X; rescale it.")
                for m, value in zip(powers, fitted, strict=True):
                    tensor[m] += coefficient * sp.Float(value)
        entries.append(tensor)
    return entries
