"""The Edgeworth expansion of a density around the Gaussian (Naveh & Ringel, App. B)."""

import itertools
import math
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike
from sympy.polys.matrices import DomainMatrix
from sympy.polys.rings import PolyElement
from sympy.utilities.iterables import partitions

from ..._algebra.wick.diagrams import MAX_WORK
from ..._base.checks import integer, positive
from ..._base.errors import ApproximationWarning
from ..._codegen.scalar import lambdify
from ..._networks.network import Network
from .._core.common import network_step
from .._core.derivation import Derivation, Step, equation, recorded
from .joint import output_cumulants, points_of
from .moments import Forms, read

_DIGITS_KEPT = 1e-6
_NEGATIVE = 0.01


def _products(half_powers: int) -> list[tuple[sp.Rational, list[int]]]:
    """The terms of ``exp(sum_r kappa_r / r!)`` at ``C^(-half_powers / 2)``: factor and orders."""
    found = []
    for parts in partitions(half_powers):
        orders = sorted(part + 2 for part, times in parts.items() for _ in range(times))
        ways = math.prod(map(math.factorial, [*orders, *parts.values()]))
        found.append((sp.Rational(1, ways), orders))
    return found


def _in_hermite_tensors(factor: sp.Rational, orders: list[int], scalar: bool) -> sp.Expr:
    if scalar:
        return factor * sp.Mul(
            *(sp.Symbol(f"kappa_{r}") for r in orders), sp.Symbol(f"H_{sum(orders)}")
        )
    names = "ijklmnpqrsuv" if sum(orders) <= 12 else [f"i{k + 1}" for k in range(sum(orders))]
    indices = [sp.Symbol(name) for name in names[: sum(orders)]]
    ends = itertools.accumulate([0, *orders])
    blocks = (sp.IndexedBase("kappa")[*indices[a:b]] for a, b in itertools.pairwise(ends))
    return factor * sp.Mul(*blocks, sp.IndexedBase("H")[*indices])


class Edgeworth(Derivation):
    """``expr`` is the density in the ``variables``: ``gaussian`` times the sum of the ``terms``.

    ``terms`` maps each power of 1/C, from 0 in steps of 1/2, to its polynomial. ``cumulants`` lists
    those that went in.
    """

    def __init__(self, given: Forms, half_powers: int, opening: Sequence[Step]) -> None:
        self._given, self._arguments = given, (given, half_powers, opening)
        ring = given.forms[0].ring
        names = ["y"] if given.scalar else [f"y{k + 1}" for k in range(ring.ngens)]
        self.variables = tuple(sp.Symbol(name, real=True) for name in names)
        if clash := {str(s) for s in getattr(ring.domain, "symbols", ())} & {*names}:
            raise ValueError(f"The density's variable is called {clash.pop()}; rename that symbol.")
        self._decorrelate(half_powers + 2)
        forms = [form.compose(self._rotation) for form in given.forms[: half_powers + 2]]
        self.terms: dict[sp.Rational, sp.Expr] = {sp.S.Zero: sp.S.One}
        groups = []
        for k in range(1, half_powers + 1):
            products = [(c, rs) for c, rs in _products(k) if all(forms[r - 1] for r in rs)]
            total = sum(
                (math.prod(forms[r - 1] for r in rs) * ring(c) for c, rs in products), ring.zero
            )
            self.terms[sp.Rational(k, 2)] = self._as_hermite(total)
            if products:
                abstract = sp.Add(*(_in_hermite_tensors(*term, given.scalar) for term in products))
                groups.append(
                    Step(f"At order 1/C^{k / 2:g}, the Gaussian is multiplied by", abstract)
                )

        variances = [given.number(variance) for variance in self._variances]
        self._peak = 1 / sp.sqrt((2 * sp.pi) ** len(names) * sp.Mul(*variances))
        exponent = sp.Add(*(z**2 / v for z, v in zip(self._z, variances, strict=True)))
        self.gaussian: sp.Expr = self._peak * sp.exp(-exponent / 2)
        expr = self.gaussian * sp.Add(*self.terms.values())
        summed = "" if given.scalar else " Repeated indices are summed."
        steps = [
            *opening,
            Step(
                "The first two cumulants give the Gaussian",
                equation(sp.Function("phi")(*self.variables), self.gaussian),
            ),
            Step(
                "The density is exp(sum_r kappa_r (-d/dy)^r / r!) phi, summed from r = 3. Each "
                "derivative of phi is a Hermite polynomial times phi: (-d/dy)^r phi = H_r phi. For "
                "a sum over C independent channels, kappa_r is of order C^(1 - r/2) in units of "
                f"the variance, so expand the exponential in powers of 1/C.{summed}",
                assumed="Naveh & Ringel, App. B",
            ),
            *groups,
            Step("Written out:", equation(sp.Function("p")(*self.variables), expr)),
        ]
        super().__init__(f"Edgeworth expansion through order 1/C^{half_powers / 2:g}", expr, steps)

    def _decorrelate(self, highest: int) -> None:
        """With the covariance as L D L', Hermite tensors factorise in ``z = L^-1 (y - mean)``."""
        given, (mean, second) = self._given, self._given.forms[:2]
        ring, field, t = mean.ring, mean.ring.domain, mean.ring.gens
        rows = [[second.diff(a).diff(b).coeff(1) / 2 for b in t] for a in t]
        lower, upper, swaps = DomainMatrix(rows, (len(t), len(t)), field).lu()
        self._variances = upper.diagonal()
        shares = [
            field.to_sympy(left / whole[k]) if whole[k] else sp.S.Zero
            for k, (left, whole) in enumerate(zip(self._variances, rows, strict=True))
        ]
        # A small share of new variance magnifies the rounding errors of the higher cumulants.
        least = (sys.float_info.epsilon / _DIGITS_KEPT) ** (2 / highest) if given.inexact else 0
        if swaps or any(
            field.to_sympy(variance).is_nonpositive or (share.is_number and share <= least)
            for variance, share in zip(self._variances, shares, strict=True)
        ):
            raise ValueError(
                "The covariance must be positive definite, and not nearly singular, for a density "
                "to exist; drop the points or variables that the others determine."
            )
        inverse = lower.inv().to_list()
        self._rotation = [
            (a, sum((b * row[k] for b, row in zip(t, inverse, strict=True)), ring.zero))
            for k, a in enumerate(t)
        ]
        centred = [y - given.number(mean.coeff(a)) for y, a in zip(self.variables, t, strict=True)]
        self._z = [
            sp.Add(
                *((given.number(x) if x != 1 else 1) * y for x, y in zip(row, centred, strict=True))
            )
            for row in inverse
        ]

    def _as_hermite(self, form: PolyElement) -> sp.Expr:
        """Replace each source of a decorrelated form by minus the derivative of the Gaussian."""
        x, scales = sp.Dummy(), [sp.sqrt(self._given.number(v)) for v in self._variances]
        factors = [
            [
                sp.hermite_prob_poly(k, x).xreplace({x: z / scale}) / scale**k
                for k in range(max(form.degree(axis), 0) + 1)
            ]
            for axis, (z, scale) in enumerate(zip(self._z, scales, strict=True))
        ]
        return sp.Add(
            *(
                sp.Mul(self._given.number(c), *(f[k] for f, k in zip(factors, powers, strict=True)))
                for powers, c in form.terms()
            )
        )

    @property
    def cumulants(self) -> list[Any]:
        return [self._given.tensor(form, r) for r, form in enumerate(self._given.forms, start=1)]

    def hermite(self, *indices: int) -> sp.Expr:
        """An entry of a Hermite tensor (B.6): ``(-d/dy_i) (-d/dy_j) ... phi`` over ``phi``.

        Indices count from 0, so for one variable ``hermite(0, 0, 0, 0)`` is ``H_4``.
        """
        ring = self._given.forms[0].ring
        if any(integer("each index", index, minimum=0) >= ring.ngens for index in indices):
            raise ValueError(f"indices must run from 0 to {ring.ngens - 1}, not {indices}.")
        return self._as_hermite(math.prod((self._rotation[i][1] for i in indices), start=ring.one))

    def lambdify(self, backend: str = "numpy") -> Callable[..., Any]:
        """Compile the density. It warns where it is negative by over 1% of the Gaussian's peak."""
        gaussian, series = self.gaussian, sp.Add(*self.terms.values())
        # Far out, the series overflows where the Gaussian is zero.
        product = sp.Piecewise(
            (0, sp.Eq(gaussian, 0, evaluate=False)), (gaussian * series, True), evaluate=False
        )
        parts = lambdify(self.arguments, [product, self._peak], backend, checked=True)

        def density(*by_position: Any, **by_name: Any) -> Any:
            value, height = parts(*by_position, **by_name)
            if backend == "numpy" and not np.isfinite(value).all():
                raise ValueError(
                    "The density is not finite; pass finite, positive variances and widths."
                )
            if np.any(value < -_NEGATIVE * height):
                warnings.warn(
                    "The truncated density is clearly negative here, so the expansion is outside "
                    "its range; widen the network, or lower order.",
                    ApproximationWarning,
                    stacklevel=2,
                )
            return value

        return density

    def __reduce__(self) -> tuple[Any, ...]:
        """SymPy's polynomial rings do not pickle, so build them again."""
        return Edgeworth, self._arguments, {"_call": self._call}


@recorded("derive.edgeworth")
def edgeworth(
    source: Network | Sequence[Any] | None = None,
    X: ArrayLike | None = None,
    *,
    order: float = 1,
    max_terms: int = 2000,
    max_work: float = MAX_WORK,
) -> Edgeworth:
    """Expand a density around the Gaussian, through ``1/C^order`` (Naveh & Ringel, App. B).

    ``p(y) = phi(y) (1 + kappa_3 H_3 / 6 + (kappa_4 H_4 / 24 + kappa_3^2 H_6 / 72) + ...)``, where
    ``kappa_r`` counts as ``C^(1 - r/2)``. So ``order`` is a multiple of 1/2, and takes the
    cumulants through ``2 order + 2``. ``source`` gives them:

    - a network, with points ``X``: the joint prior of its outputs there, outputs varying fastest.
      Its widths may stay symbols. If it is not polynomial, ``order`` is at most 1.
    - a list ``[mean, variance, kappa_3, ...]``, as for ``moments_from_cumulants``.
    - nothing: the normalised sum of C copies of a variable with cumulants 0, 1, ``kappa_3``, ...

    The variables are ``y``, or ``y1, y2, ...``. The number of Hermite polynomials grows quickly
    with theirs and with ``order``, and is limited to ``max_terms``. ``max_work`` limits a network's
    cumulants, as in ``cumulant``.

    The result's ``terms`` has the polynomial at each power of 1/C, and ``hermite`` gives an entry
    of a Hermite tensor. The truncated series is no density: its lambdified function warns where it
    is negative by over 1% of the peak.

    >>> fc.derive.edgeworth().terms[sp.S.Half]
    kappa_3*(y**3 - 3*y)/(6*sqrt(C))
    """
    half_powers = 2 * positive("order", order, or_zero=True)
    if not half_powers.is_Integer:
        raise ValueError(
            f"order must be a multiple of 1/2, the power of 1/C to keep, not {order!r}."
        )
    if isinstance(source, Network) == (X is None):
        raise ValueError("X goes with a network: pass edgeworth(net, X), or edgeworth(cumulants).")
    highest, max_terms = int(half_powers) + 2, integer("max_terms", max_terms)

    def limit(dimension: int, degree: int) -> None:
        count = math.comb(dimension + degree - 1, degree)
        if count > max_terms or degree > max_terms**0.5 * 2:
            raise ValueError(
                f"order={order} in {dimension} variable(s) takes {count:,} Hermite polynomials of "
                f"degree {degree}, past the limit max_terms={max_terms:,}; lower order, use fewer "
                "points, or raise max_terms."
            )

    opening = []
    if isinstance(source, Network):
        assert X is not None
        points, heads = points_of(source, X)
        limit(len(points) * heads, highest)
        work = float(positive("max_work", max_work))
        given = output_cumulants(source, points, heads, highest, work)
        opening = [network_step(source)]
    elif source is None:
        limit(1, 3 * (highest - 2))
        C = sp.Symbol("C", integer=True, positive=True)
        higher = (sp.Symbol(f"kappa_{r}") / sp.sqrt(C) ** (r - 2) for r in range(3, highest + 1))
        given = read("source", [0, 1, *higher])
    else:
        given = read("source", source)
        if len(given.forms) < highest:
            raise ValueError(
                f"order={order} takes the cumulants of orders 1 to {highest}, and source has "
                f"{len(given.forms)}; add the rest (0 if they vanish), or lower order."
            )
    degrees = [(highest - 2) * r // (r - 2) for r in range(3, highest + 1) if given.forms[r - 1]]
    limit(given.forms[0].ring.ngens, max(degrees, default=2))
    return Edgeworth(given, int(half_powers), opening)
