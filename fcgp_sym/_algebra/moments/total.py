"""From the moments to a joint cumulant, and from its monomials to one fraction."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import product

import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement
from sympy.polys.rings import PolyElement

from ..._base.checks import rationalise
from ..._base.progress import progress
from ..pencil import Haar
from ..weingarten import weingarten
from .faces import Faces, summed
from .letters import Alphabet, Factor, Monomial, Range, Selection
from .pairings import Pairings, Tally, Weight, add_product
from .scalars import ScalarReader

_FIXED = sp.Trace, MatrixElement, sp.Determinant, sp.KroneckerDelta, sp.Sum, sp.Dummy
_MOST_FACTORED = 60  # terms; factoring a longer numerator takes longer than deriving it


class Expansion:
    """A joint cumulant as a sum over pairings, whose Weingarten functions are not yet put in.

    ``weights`` lists those. ``exists`` has a condition for each inverted Wishart matrix.
    """

    def __init__(self, arguments: Sequence[sp.Expr], max_work: float) -> None:
        question = rationalise(sp.Tuple(*arguments))
        with progress(desc="pairing", unit=" work", unit_scale=True) as bar:
            alphabet = Alphabet(max_work, bar.update)
            reader = ScalarReader(alphabet, question)
            polynomials = [_tally(alphabet, reader.read(argument)) for argument in question]
            pairings = Pairings(alphabet)
            self.tally = _cumulant(pairings, polynomials)
        self.real = reader.matrices.real
        self.selections = [x for x in alphabet.leaves if isinstance(x, Selection)]
        self.wishart = bool(alphabet.wisharts)
        entries = any(x.entry for x in self.selections) or question.has(sp.Determinant, sp.Sum)
        self.has_genus = not (self.wishart or entries or question.has(Haar))
        self.exists = pairings.conditions()
        faces = Faces(alphabet)
        self._values: dict[str, sp.Expr | Weight | Range] = {}
        self._euler: dict[str, int] = {}
        for ring in sorted({ring for monomial in self.tally for ring in monomial}):
            leaf = alphabet.leaf(ring[0])
            self._euler[ring] = leaf.euler if isinstance(leaf, Factor) else 1
            if isinstance(leaf, Weight | Range):
                self._values[ring] = leaf
            else:
                self._values[ring] = leaf.value if isinstance(leaf, Factor) else faces.value(ring)
        self.weights = [x for x in self._values.values() if isinstance(x, Weight)]

    def by_genus(self) -> dict[sp.Rational, sp.Expr]:
        """The parts of a cumulant of Gaussian traces, by Euler's formula."""
        parts: dict[sp.Rational, Tally] = defaultdict(dict)
        for monomial, count in self.tally.items():
            parts[1 - sp.Rational(sum(map(self._euler.__getitem__, monomial)), 2)][monomial] = count
        totals = {genus: self._total(parts[genus], {}) for genus in sorted(parts)}
        return {genus: total for genus, total in totals.items() if total != 0}

    def total(self, sizes: Mapping[sp.Symbol, sp.Expr] | None = None) -> sp.Expr:
        """The cumulant. With ``sizes``, it holds at those, however small they are."""
        return self._total(self.tally, sizes or {})

    def _total(self, tally: Tally, sizes: Mapping[sp.Symbol, sp.Expr]) -> sp.Expr:
        scalars, fixed = {}, {}
        for ring, value in self._values.items():
            if isinstance(value, Weight):
                scalars[ring] = weingarten(value.mu, value.size.xreplace(sizes), value.field)
            elif not isinstance(value, Range):
                scalars[ring], fixed[ring] = _parted(value)
        plain = {ring for ring in scalars if fixed.get(ring, 1) == 1}
        groups: dict[Monomial, Counter[tuple[sp.Expr, ...]]] = defaultdict(Counter)
        for monomial, count in tally.items():
            key = tuple([ring for ring in monomial if ring not in plain])
            factors = [scalars[r] for r in monomial if scalars.get(r, sp.S.One) is not sp.S.One]
            groups[key][tuple(factors)] += count
        terms: dict[sp.Expr, Counter[tuple[sp.Expr, ...]]] = defaultdict(Counter)
        for key, group in groups.items():
            term = sp.Mul(*(fixed[ring] for ring in key if ring in fixed))
            ranges = [x for x in map(self._values.get, key) if isinstance(x, Range)]
            scalar, term = _parted(summed(term, ranges)) if ranges else (sp.S.One, term)
            terms[term].update({(*factors, scalar): count for factors, count in group.items()})
        return _fraction(terms, factor=not self.has_genus)


def _tally(alphabet: Alphabet, polynomial: Mapping[Monomial, sp.Expr]) -> Tally:
    """For the genus, the traces in one product count as joined, as if by a thin tube."""
    return {
        tuple(sorted([*rings, alphabet.letter(Factor(c, euler=2 - len(rings)))])): 1
        for rings, c in polynomial.items()
    }


def _cumulant(pairings: Pairings, arguments: list[Tally]) -> Tally:
    """A moment is a sum over the part that is connected to its first argument."""
    distinct = [x for k, x in enumerate(arguments) if x not in arguments[:k]]

    def times(total: Tally, left: Tally, right: Tally) -> Tally:
        pairings.alphabet.spend(1 + len(left) * len(right) / 10)
        add_product(total, left, right)
        return total

    @cache
    def moment(counts: tuple[int, ...]) -> Tally:
        terms: Tally = {(): 1}
        for argument, count in zip(distinct, counts, strict=True):
            for _ in range(count):
                terms = times({}, terms, argument)
        total: Tally = {}
        for rings, count in sorted(terms.items(), key=lambda term: -len("".join(term[0]))):
            times(total, {(): count}, pairings.mean(rings))
        return total

    @cache
    def connected(counts: tuple[int, ...]) -> Tally:
        total, first = dict(moment(counts)), next(k for k, count in enumerate(counts) if count)
        free = [count - (k == first) for k, count in enumerate(counts)]
        for apart in product(*(range(count + 1) for count in free)):
            if any(apart):
                ways = math.prod(map(math.comb, free, apart))
                rest = connected(tuple(a - b for a, b in zip(counts, apart, strict=True)))
                times(total, {rings: -ways * c for rings, c in rest.items()}, moment(apart))
        return {rings: count for rings, count in total.items() if count}

    return connected(tuple(map(arguments.count, distinct)))


def _parted(value: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    """The factor that has only sizes and parameters, and the one with matrices and indices."""
    factors = sp.Mul.make_args(value)
    fixed = [x for x in factors if isinstance(x, _FIXED) or x.has(*_FIXED)]
    return sp.Mul(*(x for x in factors if x not in fixed)), sp.Mul(*fixed)


def _fraction(terms: Mapping[sp.Expr, Counter[tuple[sp.Expr, ...]]], *, factor: bool) -> sp.Expr:
    """Add up products of fractions. Their denominators come in factors, so no gcd is needed."""
    products = {factors for group in terms.values() for factors in group}
    tops, bottoms = {}, {}
    for scalar in {x for factors in products for x in factors}:
        top, bottom = sp.fraction(scalar)
        if any(x.exp.is_negative for x in sp.Tuple(top, bottom).atoms(sp.Pow)):
            top, bottom = sp.fraction(sp.together(scalar))
        number, bottom = bottom.as_coeff_Mul()
        powers = (
            x.as_base_exp() if x.is_Pow and x.exp.is_Integer else (x, 1)
            for x in sp.Mul.make_args(bottom)
        )
        tops[scalar], bottoms[scalar] = (
            top / number,
            Counter({x: int(k) for x, k in powers if x != 1}),
        )
    below = {factors: sum(map(bottoms.__getitem__, factors), Counter()) for factors in products}
    common: Counter[sp.Expr] = Counter()
    for own in below.values():
        common |= own
    parts = list({*tops.values(), *common, sp.Dummy()})
    ring, polynomials = sp.sring(parts, domain=sp.QQ)
    polynomial = dict(zip(parts, polynomials, strict=True))
    above = {
        factors: math.prod(
            map(polynomial.__getitem__, [*map(tops.get, factors), *(common - own).elements()])
        )
        for factors, own in below.items()
    }
    sums: dict[sp.Expr, PolyElement] = {
        term: total
        for term, group in terms.items()
        if term != 0 and (total := sum((above[x] * count for x, count in group.items()), ring.zero))
    }
    for divisor in list(common.elements()):
        if all(not total.rem(polynomial[divisor]) for total in sums.values()):
            sums = {term: total.quo(polynomial[divisor]) for term, total in sums.items()}
            common[divisor] -= 1
    if not sums:
        return sp.S.Zero
    return sp.Mul(*_numerator(sums, factor), *(x**-k for x, k in common.items()))


def _numerator(sums: dict[sp.Expr, PolyElement], factor: bool) -> tuple[sp.Expr, sp.Expr]:
    """What all the terms share, and the rest."""
    monomials, numbers = zip(*(x for total in sums.values() for x in total.items()), strict=True)
    ring = next(iter(sums.values())).ring
    number = math.gcd(*(x.numerator for x in numbers)), math.lcm(*(x.denominator for x in numbers))
    shared = tuple(map(min, zip(*monomials, strict=True))), ring.domain(*number)
    rests = {total: total.quo_term(shared).as_expr() for total in set(sums.values())}
    if factor and len(sums) == 1 and len(monomials) <= _MOST_FACTORED:
        rests = {total: sp.factor(rest) for total, rest in rests.items()}
    total = sp.Add(*(rests[total] * term for term, total in sums.items()))
    return ring.term_new(*shared).as_expr(), total
