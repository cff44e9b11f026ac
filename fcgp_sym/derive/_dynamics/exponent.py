"""The information exponent of a link: the lowest degree in its Hermite expansion, past zero."""

import itertools
import math
from collections.abc import Callable
from functools import cache, lru_cache

import numpy as np
import scipy.special
import sympy as sp

from ..._codegen.scalar import lambdify
from ..._formulas.activations import z
from ..._networks.teacher import Teacher, require_mean_square
from ..._numerics.gaussian import expectation
from ..._numerics.gaussian_terms import Product, separated
from ..._numerics.gaussian_vector import scrambled

HIGHEST = 12
_REPLICAS, _POINTS = 8, 2**14
# From the degree in each direction: a coefficient, and a bound on its error.
Coefficient = Callable[[list[int]], tuple[float, float]]


def _by_products(products: list[Product], nu: tuple[sp.Symbol, ...]) -> Coefficient:
    @cache
    def along(f: sp.Expr, degree: int) -> tuple[float, float]:
        """The coefficient, and its bound by Cauchy and Schwarz."""
        size = math.sqrt(expectation(f**2) * math.factorial(degree))
        return expectation(f * sp.hermite_prob(degree, z)), size

    def coefficient(degrees: list[int]) -> tuple[float, float]:
        total = size = 0.0
        for c, functions in products:
            each = [along(functions.get(u, sp.S.One), k) for u, k in zip(nu, degrees, strict=True)]
            value, bound = float(c) * np.prod(each, axis=0)
            total, size = total + value, size + abs(bound)
        return total, 1e-11 * size

    return coefficient


def _by_sampling(link: sp.Expr, nu: tuple[sp.Symbol, ...]) -> Coefficient:
    x = np.array([scrambled(len(nu), _POINTS, replica)[0] for replica in range(_REPLICAS)]).T
    values = lambdify(nu, link)(*x)

    def coefficient(degrees: list[int]) -> tuple[float, float]:
        each = np.mean(values * math.prod(map(scipy.special.eval_hermitenorm, degrees, x)), axis=0)
        return each.mean(), 10 * each.std(ddof=1) / math.sqrt(_REPLICAS)

    return coefficient


@lru_cache(maxsize=64)
def information_exponent(teacher: Teacher) -> int | None:
    """None for a network, and for a link with no term up to the degree ``HIGHEST``."""
    if teacher.link is None:
        return None
    require_mean_square(teacher.link, teacher.nu)
    nu, products = teacher.nu, separated(teacher.link, teacher.nu)
    coefficient = _by_sampling(teacher.link, nu) if products is None else _by_products(products, nu)
    for degree in range(1, HIGHEST + 1):
        for chosen in itertools.combinations_with_replacement(nu, degree):
            value, error = coefficient([chosen.count(u) for u in nu])
            if abs(value) > error:
                return degree
    return None
