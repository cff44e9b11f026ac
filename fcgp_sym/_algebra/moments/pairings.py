"""The mean of a product of rings, by Wick's theorem, one pair at a time.

Products that differ only in spelling are averaged once. All else comes down to Gaussian letters:

- A Haar matrix's rows and columns pair separately, as those of ``R M C`` do for Gaussian R and C.
  The mark M is then left in rings whose lengths give the type of the Weingarten function.
- The inverse of a Wishart matrix pairs as ``R M R*`` does (Matsumoto, arXiv 1004.4717).
- Where its factor x also appears, x is first turned by a Haar matrix, which leaves only ``x x*``,
  and then paired off by Stein's lemma, with the inverse among its partners.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction

import sympy as sp

from ..pencil import ComplexGaussian, Gaussian, Ginibre, Haar, Orthogonal, RandomMatrix, Unitary
from ..weingarten import ALPHA, Partition, inverse_wishart, partition
from .letters import Alphabet, Factor, Monomial, Scalar, Tilt, Wishart

Tally = dict[Monomial, int]
_TERMS_PER_WORK = 20


@dataclass(frozen=True)
class Weight(Scalar):
    """A Weingarten function."""

    mu: Partition
    size: sp.Expr
    field: str


def add_product(total: Tally, left: Tally, right: Tally) -> None:
    for first, a in left.items():
        for second, b in right.items():
            key = tuple(sorted(first + second)) if first else second
            total[key] = total.get(key, 0) + a * b


def check_exists(matrix: RandomMatrix, condition: sp.Basic) -> None:
    """Refuse the sizes at which a mean diverges, if they are known."""
    if (short := sp.expand(condition.rhs - condition.lhs)).is_positive:
        raise ValueError(
            f"This moment of the inverse Wishart matrix of {matrix} does not exist: for each of "
            f"its terms to have a mean, the side of {matrix} that is summed over must be at least "
            f"{condition.rhs} long, and it is {condition.lhs}. Make it longer by {short}, or add a "
            "ridge and use rmt.trace."
        )


class Pairings:
    """Averages the rings of one alphabet."""

    def __init__(self, alphabet: Alphabet) -> None:
        self.alphabet = alphabet
        self._orders = dict.fromkeys(alphabet.inverted, Fraction(0))
        self._random = [x for x in alphabet.leaves if isinstance(x, RandomMatrix)]
        self._marks: dict[str, RandomMatrix] = {}
        self._turned: dict[int, str] = {}
        self._split: dict[int, str] = {}
        self._inverses: dict[int, str] = {}
        self._growth: dict[str, str] = {}  # an inverse G, and the G x x* G in its derivative
        self._loops: dict[str, str] = {}  # for x, the ring that is left when it pairs with x*
        for matrix, wishart in alphabet.wisharts.items():
            self._add_wishart(matrix, wishart)
        for matrix in [x for x in alphabet.leaves if isinstance(x, Haar)]:
            rows, mark, cols = self._parts(matrix, matrix.rows)
            self._split |= alphabet.substitution(alphabet.letter(matrix), rows + mark + cols)
        gaussians = (alphabet.letter(x) for x in alphabet.leaves if isinstance(x, Ginibre))
        self._partners = {
            x: {alphabet.conjugate(x), alphabet.adjoint(x)}
            for gaussian in gaussians
            for x in alphabet.forms(gaussian)
        }
        self._first = self._partners.keys() - self._loops.keys()
        self._open = {*self._partners, *self._growth}
        self._known: dict[Monomial, Tally] = {(): {(): 1}}
        self._moments: dict[Monomial, Tally] = {}

    def _parts(self, matrix: RandomMatrix, size: sp.Expr) -> tuple[str, str, str]:
        """The letters R, M and C. Their names start with a space, as no user's do."""
        kind, letter = Gaussian if matrix.field == "real" else ComplexGaussian, self.alphabet.letter
        rows, cols = (letter(kind(f" {x} {matrix.name}", size, size)) for x in "RC")
        mark = letter(sp.MatrixSymbol(f" M {matrix.name}", 1, 1), real=True, hermitian=True)
        self._marks[mark] = matrix
        return rows, mark, cols

    def _add_wishart(self, matrix: RandomMatrix, wishart: Wishart) -> None:
        alphabet, (x, G) = self.alphabet, wishart
        kind, size = Orthogonal if matrix.field == "real" else Unitary, alphabet.shape(x)[1]
        turn = alphabet.letter(kind(f" turn {matrix.name}", size, size))
        self._turned |= alphabet.substitution(x, x + turn)
        rows, mark, _ = self._parts(matrix, alphabet.shape(x)[0])
        self._inverses |= alphabet.substitution(G, rows + mark + alphabet.adjoint(rows))
        growth = alphabet.substitution(G, G + x + alphabet.adjoint(x) + G)
        self._growth |= {chr(code): word for code, word in growth.items()}
        self._loops |= dict.fromkeys(alphabet.forms(x), alphabet.letter(Tilt(matrix, 0)))

    def conditions(self) -> dict[RandomMatrix, sp.Basic]:
        """Where the means so far exist, for each Wishart matrix that was inverted.

        Near zero its least eigenvalue has the density ``t^((cols - rows + 1) / alpha - 1)``.
        """
        found = {}
        for matrix, order in self._orders.items():
            rows, cols = self._shape(matrix, 0)
            least = math.floor(ALPHA[matrix.field] * order)
            found[matrix] = sp.GreaterThan(cols, rows + least, evaluate=False)
        return found

    def mean(self, rings: Monomial) -> Tally:
        """The mean of a product of rings, in rings of fixed letters, factors and weights."""
        alphabet = self.alphabet
        constants = tuple(ring for ring in rings if isinstance(alphabet.leaf(ring[0]), Factor))
        rest = tuple(ring for ring in rings if ring not in constants)
        if rest not in self._moments:
            self._moments[rest] = self._moment(rest)
        total: Tally = {}
        add_product(total, {constants: 1}, self._moments[rest])
        return total

    def _moment(self, rings: Monomial) -> Tally:
        alphabet, letters = self.alphabet, "".join(rings)
        self._note_orders(rings)
        scales = []
        for matrix in self._random:
            forms = alphabet.forms(alphabet.letter(matrix))
            counts = [(letters.count(x), alphabet.is_conjugated(x)) for x in forms]
            pairs, odd = divmod(sum(count for count, _ in counts), 2)
            conjugates = sum(count for count, conjugated in counts if conjugated)
            if odd or (matrix.field == "complex" and conjugates != pairs):
                return {}
            if isinstance(matrix, Ginibre):
                scales += [alphabet.letter(Factor(matrix.variance, euler=-1))] * pairs
        for matrix, wishart in alphabet.wisharts.items():
            count = sum(map(letters.count, alphabet.forms(wishart.inverse)))
            scales += [alphabet.letter(Factor(1 / matrix.variance))] * count
        self._check_size(rings)
        turned = self._spelled(ring.translate(self._turned) for ring in rings)
        split = self._spelled(ring.translate(self._split) for ring in turned or ())
        total: Tally = {}
        if turned is not None and split is not None:
            for faces, count in self._mean(Counter({split: 1})).items():
                key = tuple(sorted([*scales, *self._weighted(faces)]))
                total[key] = total.get(key, 0) + count
        return total

    def _check_size(self, rings: Monomial) -> None:
        """Refuse at once what must pass the limit.

        k pairs cut a ring in every partition of k, and the Weingarten functions of degree k solve
        a triangular system in those partitions, once for each.
        """
        leaves = [[*map(self.alphabet.leaf, ring)] for ring in rings]
        counts = [sum(isinstance(x, RandomMatrix) for x in ring) for ring in leaves]
        haar = Counter(x for ring in leaves for x in ring if isinstance(x, Haar))
        pairs, degree = max(counts, default=0) // 2, max(haar.values(), default=0) // 2
        self.alphabet.afford(sum(counts) ** 3 / 50)
        if max(pairs, degree) > 9:
            self.alphabet.afford(sp.partition(pairs) * pairs**2 + sp.partition(degree) ** 3 / 100)

    def _note_orders(self, rings: Monomial) -> None:
        """Note by which power of a Wishart matrix's least eigenvalue a product is divided.

        An inverse counts one, and a factor x beside it takes back a half.
        """
        alphabet, tilts = self.alphabet, self._tilts(rings)
        for matrix in self._orders:
            (x, G), order = alphabet.wisharts[matrix], Fraction(-tilts[matrix])
            for ring in rings:
                order += sum(map(ring.count, alphabet.forms(G)))
                order -= Fraction(sum(map((ring + ring[0]).count, alphabet.forms(G + x))), 2)
            self._orders[matrix] = max(self._orders[matrix], order)
        for matrix, condition in self.conditions().items():
            check_exists(matrix, condition)

    def _tilts(self, rings: Monomial) -> Counter[RandomMatrix]:
        powers: Counter[RandomMatrix] = Counter()
        for ring in rings:
            if isinstance(tilt := self.alphabet.leaf(ring[0]), Tilt):
                powers[tilt.matrix] += tilt.power
        return powers

    def _spelled(self, words: Iterable[str]) -> Monomial | None:
        found: list[str] = []
        for word in words:
            if (rings := self.alphabet.rings(word)) is None:
                return None
            found += rings
        return tuple(sorted(found))

    def _mean(self, products: Counter[Monomial]) -> Tally:
        """The mean of a sum of products, whose closed rings stand aside."""
        total: Tally = {}
        for rings, count in products.items():
            closed = tuple([ring for ring in rings if self._open.isdisjoint(ring)])
            state = tuple([ring for ring in rings if ring not in closed])
            if state not in self._known:
                self._known[state] = self._mean(self._step(state))
            add_product(total, {closed: count}, self._known[state])
            self.alphabet.spend(len(self._known[state]) / _TERMS_PER_WORK)
        return total

    def _step(self, state: Monomial) -> Counter[Monomial]:
        """Pair one Gaussian letter in every way. If there is none, open the inverses."""
        letters = set("".join(state))
        choice = letters & self._first or letters & self._loops.keys()
        if not choice:
            opened = self._spelled(ring.translate(self._inverses) for ring in state)
            return Counter([] if opened is None else [opened])
        x = min(choice)
        products: Counter[Monomial] = Counter()
        place = next(k for k, ring in enumerate(state) if x in ring)
        at, others = state[place].index(x), state[:place] + state[place + 1 :]
        for sign, words, rest in self._glued(state[place][at:] + state[place][:at], others):
            self.alphabet.spend(1)
            if (rings := self._spelled(words)) is not None:
                products[tuple(sorted(rings + rest))] += sign
        return products

    def _glued(self, ring: str, others: Monomial) -> Iterator[tuple[int, Monomial, Monomial]]:
        """For each partner of the first letter: a multiplicity, new words, and the old rings."""
        x, glued = ring[0], self.alphabet.glued
        for sign, word, at in self._places(x, ring, start=1):
            words = glued(word, at)
            if x in self._loops and (at == 1 or at == len(word) - 1):
                words = self._with_loop(word, at, words)
            yield sign, words, others
        for other, copies in Counter(others).items():
            place = others.index(other)
            rest = others[:place] + others[place + 1 :]
            for sign, word, at in self._places(x, other):
                yield sign * copies, glued(ring, word[at:] + word[:at]), rest

    def _places(self, x: str, ring: str, start: int = 0) -> Iterator[tuple[int, str, int]]:
        """The partners of x in a ring. An inverse G has them in its derivative, -G d(x x*) G."""
        partners = self._partners[x]
        for at in range(start, len(ring)):
            if ring[at] in partners:
                yield 1, ring, at
            elif growth := self._growth.get(ring[at]):
                for k in (1, 2):
                    if growth[k] in partners:
                        yield -1, ring[:at] + growth + ring[at + 1 :], at + k

    def _with_loop(self, word: str, at: int, words: Monomial) -> Monomial:
        """Mark the sum over the columns of x, whose number a determinant will change."""
        alphabet, x = self.alphabet, word[0]
        factor = alphabet.wisharts[alphabet.leaf(x)].factor
        side = alphabet.is_transposed(x) != alphabet.is_transposed(factor)
        if len(words) == 2 and at == (len(word) - 1 if side else 1):
            return words[not side], self._loops[x]
        return words

    def _weighted(self, faces: Monomial) -> list[str]:
        """Put weights in the place of the marks, and let the determinants act."""
        alphabet, found = self.alphabet, []
        tilts = self._tilts(faces) if alphabet.wisharts else Counter()
        lengths: dict[RandomMatrix, list[int]] = defaultdict(list)
        for face in faces:
            if face[0] in self._marks:
                lengths[self._marks[face[0]]].append(len(face))
            elif not isinstance(tilt := alphabet.leaf(face[0]), Tilt):
                found.append(face)
            elif not tilt.power:
                found.append(alphabet.identity(self._shape(tilt.matrix, tilts[tilt.matrix])[1]))
        for matrix, power in tilts.items():
            found.append(alphabet.letter(Factor(self._determinant(matrix, power))))
        for matrix, own in lengths.items():
            found.append(self._weight(matrix, partition(own), tilts[matrix]))
        return found

    def _weight(self, matrix: RandomMatrix, lengths: Partition, tilt: int) -> str:
        haar = isinstance(matrix, Haar)
        mu = tuple(length // 2 for length in lengths) if haar else lengths
        if haar:
            return self.alphabet.letter(Weight(mu, matrix.rows, matrix.field))
        value = inverse_wishart(mu, *self._shape(matrix, tilt), matrix.field)
        return self.alphabet.letter(Factor(value))

    def _shape(self, matrix: RandomMatrix, tilt: int) -> tuple[sp.Expr, sp.Expr]:
        """The shape of x. A power of det(x x*) in the density is that of a wider x."""
        rows, cols = self.alphabet.shape(self.alphabet.wisharts[matrix].factor)
        return rows, cols + ALPHA[matrix.field] * tilt

    def _determinant(self, matrix: RandomMatrix, power: int) -> sp.Expr:
        """The mean of ``det(x x*)^power``, a product of chi-squared variables (Bartlett)."""
        (rows, cols), alpha = self._shape(matrix, 0), ALPHA[matrix.field]
        if not power:
            return sp.S.One
        steps = range(min(power, 0), max(power, 0))
        factors = (matrix.variance * (cols - i + alpha * j) for i in range(rows) for j in steps)
        return math.prod(factors) ** (1 if power > 0 else -1)
