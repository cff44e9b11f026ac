"""Scalar expressions in traces, entries and determinants, multiplied out into rings."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import is_dataclass
from functools import reduce
from itertools import starmap

import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

from ..pencil import Gaussian, Ginibre, RandomMatrix
from ..pencil.expressions import same_size
from .determinants import Power, determinants_in, factored
from .letters import Alphabet, Monomial, Range, Selection, Tilt
from .matrices import MatrixReader, Words

Polynomial = dict[Monomial, sp.Expr]
_READ = sp.Trace, MatrixElement, sp.Determinant, sp.KroneckerDelta, sp.MatrixSymbol


def _sum(polynomials: Iterable[Polynomial]) -> Polynomial:
    parts: dict[Monomial, list[sp.Expr]] = defaultdict(list)
    for polynomial in polynomials:
        for rings, coefficient in polynomial.items():
            parts[tuple(sorted(rings))].append(coefficient)
    return {rings: total for rings, own in parts.items() if (total := sp.Add(*own)) != 0}


class ScalarReader:
    """Reads the arguments of one question."""

    def __init__(self, alphabet: Alphabet, question: sp.Tuple) -> None:
        self.alphabet, self.matrices = alphabet, MatrixReader(alphabet, question)

    def read(self, node: sp.Expr) -> Polynomial:
        if not node.has(*_READ):
            return {(): self.matrices.plain(node)}
        if node.is_Add:
            return _sum(map(self.read, node.args))
        factors = sp.Mul.make_args(node)
        if powers := [power for factor in factors for power in determinants_in(factor)]:
            others = [self.read(factor) for factor in factors if not determinants_in(factor)]
            return self._product([self._determinants(powers), *others])
        if node.is_Mul:
            return self._product(map(self.read, factors))
        if isinstance(node, sp.Trace):
            same_size(node, node.arg.rows, node.arg.cols, "a trace needs a square matrix")
            return self._trace(self.matrices.read(node.arg), node.arg.rows)
        if isinstance(node, MatrixElement):
            return self._entry(*node.args)
        if isinstance(node, sp.KroneckerDelta):  # with a range, it is an entry of the identity
            i, j, *ends = node.args
            return self._entry(sp.Identity(ends[0][1] + 1), i, j) if ends else {(): node}
        if isinstance(node, sp.Sum):
            return self._summed(node.function, node.limits)
        if isinstance(node, sp.conjugate | sp.adjoint):
            return self._conjugate(self.read(node.args[0]))
        if isinstance(node, sp.re | sp.im):
            half = sp.S.Half if isinstance(node, sp.re) else -sp.I / 2
            part = self._product([{(): half}, self.read(node.args[0])])
            return _sum([part, self._conjugate(part)])
        return self._power(node) if node.has(RandomMatrix) else self._fixed(node)

    def _fixed(self, node: sp.Expr) -> Polynomial:
        """A power of a trace is multiplied out. Any other function stays in the coefficient."""
        if node.is_Pow and node.exp.is_Integer and node.exp > 0:
            return self._power(node)
        for scalar in node.atoms(sp.Trace, sp.Determinant, MatrixElement):
            self.matrices.read(scalar.args[0])  # to check it
        return {(): node}

    def _power(self, node: sp.Expr) -> Polynomial:
        base, exponent = node.as_base_exp()
        # Each copy is read by itself, so that its sums have their own indices.
        if exponent.is_Integer and exponent > 1:
            self.alphabet.spend(int(exponent) ** 3 / 1000)
            if isinstance(base, sp.Abs) and exponent.is_even:
                copies = (self.read(base.args[0]) for _ in range(exponent))
                return self._product(
                    self._conjugate(p) if k % 2 else p for k, p in enumerate(copies)
                )
            return self._product(self.read(base) for _ in range(exponent))
        raise ValueError(
            "traces must be traces, entries or determinants, such as sympy.Trace(X * X.T), or sums "
            f"and products of them and their conjugates; {node} is none of these."
        )

    def _product(self, factors: Iterable[Polynomial]) -> Polynomial:
        def times(left: Polynomial, right: Polynomial) -> Polynomial:
            self.alphabet.spend(len(left) * len(right))
            return _sum({p + q: a * b} for p, a in left.items() for q, b in right.items())

        return reduce(times, factors, {(): sp.S.One})

    def _term(self, words: Iterable[str], coefficient: sp.Expr) -> Polynomial:
        rings = [self.alphabet.rings(word) for word in words]
        return {} if None in rings else {sum(filter(None, rings), ()): coefficient}

    def _conjugate(self, polynomial: Polynomial) -> Polynomial:
        return _sum(
            self._term(map(self.alphabet.conjugate, rings), self.matrices.conjugate(c))
            for rings, c in polynomial.items()
        )

    def _trace(self, words: Words, size: sp.Expr) -> Polynomial:
        """A matrix's coefficient may itself have traces."""
        return _sum(
            self._product([self._term([word], sp.S.One) if word else {(): size}, self.read(c)])
            for word, c in words.items()
        )

    def _entry(self, matrix: sp.MatrixExpr, i: sp.Expr, j: sp.Expr) -> Polynomial:
        rows, cols = (
            self.matrices.selection(size, k + size if k.is_negative else k, sp.S.One, entry=True)
            for size, k in zip(matrix.shape, (i, j), strict=True)
        )
        return self._trace(self.matrices.between(rows, self.matrices.read(matrix), cols), sp.S.One)

    def _determinants(self, powers: list[Power]) -> Polynomial:
        for matrix, _ in powers:
            same_size(matrix, matrix.rows, matrix.cols, "a determinant needs a square matrix")
        scalar, left = factored(powers)
        if scalar.has(sp.zoo, sp.nan):
            raise ValueError("traces is singular: it divides by a determinant that is zero.")
        return self._product([self.read(scalar), *starmap(self._determinant, left.items())])

    def _determinant(self, matrix: sp.MatrixExpr, power: int) -> Polynomial:
        words, size = self.matrices.read(matrix), sp.Add(matrix.rows)
        if not size.is_Integer:
            raise ValueError(
                f"A determinant needs a numeric size, but {matrix} has {size} rows; put a number "
                "in its place. Other sizes may stay symbols."
            )
        self.alphabet.spend(int(size) * abs(power))
        if gaussian := self._wishart_factor(words, inverted=power < 0):
            (coefficient,) = words.values()
            tilt: Polynomial = {(self.alphabet.letter(Tilt(gaussian, power)),): sp.S.One}
            return self._product([tilt, self.read(coefficient ** (size * power))])
        if power < 0:
            raise ValueError(
                f"traces divides by the determinant of {matrix}, but it may only divide by that of "
                "a Wishart matrix, X * X.adjoint() with a wide X."
            )
        self.alphabet.spend(int(sp.partition(min(size, 100))) * int(size) ** 2)
        # Newton's identities give the elementary symmetric functions from the traces of powers.
        raised: Words = {"": sp.S.One}
        traces: list[Polynomial] = []
        elementary: list[Polynomial] = [{(): sp.S.One}]
        for k in range(1, size + 1):
            raised = self.matrices.times(raised, words)
            traces.append(self._trace(raised, size))
            terms = (
                self._product([{(): sp.Rational((-1) ** j, k)}, traces[j], elementary[-1 - j]])
                for j in range(k)
            )
            elementary.append(_sum(terms))
        return self._product([elementary[-1]] * power)

    def _wishart_factor(self, words: Words, *, inverted: bool) -> Ginibre | None:
        """The x of a multiple of ``x x*``, whose determinant only changes the law of x."""
        if len(words) != 1 or len(word := next(iter(words))) != 2:
            return None
        x, leaf = word[0], self.alphabet.leaf(word[0])
        if not isinstance(leaf, Ginibre) or word[1] != self.alphabet.adjoint(x):
            return None
        return leaf if self.alphabet.wishart(x, inverted=inverted) else None

    def _summed(self, body: sp.Expr, limits: tuple[sp.Tuple, ...]) -> Polynomial:
        """SymPy writes an entry of a product as a sum. The last of the limits is the outermost."""
        if not limits:
            return self.read(body)
        (old, first, last), index = limits[-1], sp.Dummy("i", integer=True)
        inside = self._summed(*sp.Tuple(body, sp.Tuple(*limits[:-1])).xreplace({old: index}))
        return _sum(self._over(Range(index, first, last, False), *term) for term in inside.items())

    def _over(self, over: Range, rings: Monomial, coefficient: sp.Expr) -> Polynomial:
        """Sum one term over an index. One that stands in two entries joins their matrices."""
        alphabet, index, count = self.alphabet, over.index, over.last - over.first + 1
        found = [x for x in "".join(rings) if self._depends(x, index)]
        leaves = [alphabet.leaf(x) for x in found]
        shifted = not coefficient.has(index) and all(
            isinstance(leaf, Selection) and leaf.entry and not (leaf.start - index).has(index)
            for leaf in leaves
        )
        if shifted and not found:
            return {rings: count * coefficient}
        if not shifted or len(found) != 2:
            whole = shifted and all(x.start == index and x.size == count for x in leaves)
            limit = Range(index, over.first, over.last, whole)
            return {(*rings, alphabet.letter(limit)): coefficient}
        # The sum of e_i e_i' is the mean of g g', for a standard normal vector g.
        g = alphabet.letter(Gaussian(f"g{index.dummy_index}", count, 1))
        table: dict[int, str] = {}
        for leaf in leaves:
            span = self.matrices.selection(leaf.size, leaf.start.subs(index, over.first), count)
            table |= alphabet.substitution(alphabet.letter(leaf), span + g)
        others, turned = [], []
        for word in (ring.translate(table) for ring in rings):
            places = [k for k, x in enumerate(word) if x in alphabet.forms(g)]
            if places:
                turned.append(word[places[0] :] + word[: places[0]])
                second: str | int = places[1] - places[0] if places[1:] else turned[-1]
            else:
                others.append(word)
        return self._term([*others, *alphabet.glued(turned[0], second)], coefficient)

    def _depends(self, x: str, index: sp.Dummy) -> bool:
        leaf = self.alphabet.leaf(x)
        return sp.Tuple(*vars(leaf).values() if is_dataclass(leaf) else [leaf]).has(index)
