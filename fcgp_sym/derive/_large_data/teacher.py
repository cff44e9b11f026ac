"""The large-data limit: sums over points become Gaussian averages around a teacher.

A teacher is the network itself with one channel, whose weights are ``norm`` times unit vectors.
The discrepancy is a combination of a few basis functions, and so the averaged source tensor has
only a few distinct eigenvalues.
"""

import math
from dataclasses import dataclass

import sympy as sp

from ..._algebra.wick.diagrams import matchings
from ..._algebra.wick.notation import components
from ..._algebra.wick.sectors import Sector
from ..._algebra.wick.tensors import Factors, Letter, Polynomial, einsum
from ..._algebra.wick.terms import Feature, WeightTerm


@dataclass(frozen=True)
class GaussianInputs:
    """Independent N(0, variance) entries in the input ``x``."""

    x: Letter
    variance: sp.Expr

    def feature(self, feature: Feature) -> Polynomial:
        factors = tuple((self.x, legs) for _, legs in feature.factors)
        shape = feature.letter.shape
        return Polynomial.monomial(factors, tuple(range(len(shape))), shape)

    def mean_of_product(self, scalar: Polynomial, tensor: Polynomial) -> Polynomial:
        """Average over x by Wick's theorem, then contract the teachers' orthonormal vectors."""
        legs = tuple(range(len(tensor.shape)))
        product, parts = einsum([(scalar, ()), (tensor, legs)], legs), []
        for (factors, open_legs), coefficient in product.terms.items():
            rest = [(Polynomial.of(letter), at) for letter, at in factors if letter != self.x]
            for matching in matchings([at for letter, at in factors if letter == self.x]):
                deltas = [
                    (Polynomial.identity(size), pair)
                    for first, second in matching
                    for size, pair in zip(
                        self.x.shape, zip(first, second, strict=True), strict=True
                    )
                ]
                weight = coefficient * self.variance ** len(matching)
                parts.append(einsum(rest + deltas, open_legs) * weight)
        return orthonormal(Polynomial.total(tensor.shape, parts))


def orthonormal(polynomial: Polynomial) -> Polynomial:
    """Replace each dot product of the teachers' vectors by 1 or 0."""
    parts = []
    for (factors, legs), coefficient in polynomial.terms.items():
        kept: Factors = ()
        dots = []
        for part in components(factors):
            if any(index in legs for _, at in part for index in at):
                kept += part
            else:
                dots.append(len({letter for letter, _ in part}) == 1)
        parts.append(
            Polynomial.monomial(kept, legs, polynomial.shape) * (coefficient * math.prod(dots))
        )
    return Polynomial.total(polynomial.shape, parts)


def scalar(polynomial: Polynomial) -> sp.Expr:
    """The value of a polynomial that has no letters left."""
    return sp.Add(*orthonormal(polynomial).terms.values())


def outer_product(sector: Sector, term: WeightTerm, channel: str) -> Polynomial:
    """One teacher channel's unit vectors, arranged like the source tensor."""
    factors = tuple(
        (
            Letter(f"{w.name}*{channel}", tuple(w.shape[a] for a in axes)),
            tuple(legs[a] for a in axes),
        )
        for w, legs in term.weights
        if (axes := sector.axes[w])
    )
    return Polynomial.monomial(factors, term.legs, term.feature.letter.shape)
