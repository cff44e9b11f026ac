"""The large-data limit: sums over points become Gaussian averages around a teacher.

A teacher is the network itself with one channel, whose weights are ``norm`` times unit vectors.
The discrepancy is a combination of a few basis functions, and so the averaged source tensor has
only a few distinct eigenvalues.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import sympy as sp

from ..._algebra.wick.canonical import Legs
from ..._algebra.wick.notation import components
from ..._algebra.wick.sectors import Sector, sectors
from ..._algebra.wick.tensors import Factors, Letter, Polynomial, einsum
from ..._algebra.wick.terms import Feature, Term, expand
from ..._networks.network import Network


def _is_plain(net: Network, feature: Feature, entries: int) -> bool:
    """Whether the feature is a product of that many whole copies of the input."""
    return len(feature.factors) == entries and all(
        isinstance(expr, sp.Indexed)
        and all(index.is_Symbol for index in expr.indices)
        and tuple(feature.sizes[leg] for leg in legs) == tuple(net.input.shape)
        and len(set(legs)) == len(legs)
        for expr, legs in feature.factors
    )


def single_layer(net: Network) -> Sector:
    """The network's one sector, if it has the symmetry that closes the large-data equations."""
    expansion = expand(net)
    parts = sectors(expansion) if expansion.degree == 2 and net.output is None else []
    if len(parts) == 1 and len(parts[0].terms) == 1:
        (sector,), term = parts, parts[0].terms[0]
        legs = [indices[axis] for w, indices in term.weights for axis in sector.axes[w]]
        constants = [t.feature for t in expansion.terms if not t.weights]
        if sorted(legs) == sorted(term.legs) and (
            (sector.bilinear and _is_plain(net, term.feature, 1) and not constants)
            or (
                not sector.bilinear
                and len(legs) == 2
                and term.feature.letter.symmetry is not None
                and all(_is_plain(net, feature, 2) for feature in (term.feature, *constants))
            )
        ):
            return sector
    raise ValueError(
        "net has no closed large-data equations. They need one output, and one layer that treats "
        "all entries of a Gaussian input alike: a linear CNN without overlaps or biases, or a sum "
        "of squares such as the quadratic FCN. fc.solve works on data for the others."
    )


def _matchings(items: Sequence[Legs]) -> Iterator[list[tuple[Legs, Legs]]]:
    if not items:
        yield []
    for k in range(1, len(items)):
        for rest in _matchings([*items[1:k], *items[k + 1 :]]):
            yield [(items[0], items[k]), *rest]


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
            for matching in _matchings([at for letter, at in factors if letter == self.x]):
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


def outer_product(sector: Sector, term: Term, channel: str) -> Polynomial:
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
