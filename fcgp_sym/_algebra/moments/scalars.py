"""Scalar expressions in traces, entries and determinants, multiplied out into rings."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import is_dataclass
from functools import reduce

import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

from ..pencil import Gaussian, Ginibre, RandomMatrix
from ..pencil.expressions import same_size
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
        if node.is_Mul:
            return self._product(map(self.read, node.args))
        if isinstance(node, sp.Trace):
            same_size(node, *node.arg.shape, "a trace needs a square matrix")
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
        if exponent.is_Integer:
            self.alphabet.spend(int(exponent) ** 2 / 100)
            if isinstance(base, sp.Determinant) and base.has(RandomMatrix):
                return self._determinant(base.arg, int(exponent))
        # Each copy is read by itself, so that its sums have their own indices.
        if exponent.is_Integer and exponent > 1:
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

    def _determinant(self, matrix: sp.MatrixExpr, power: int) -> Polynomial:
        size = matrix.rows
        same_size(matrix, size, matrix.cols, "a determinant needs a square matrix")
        if not size.is_Integer:
            raise ValueError(
                f"A determinant needs a numeric size, but {matrix} has {size} rows; put a number "
                "in its place. Other sizes may stay symbols."
            )
        if isinstance(matrix, sp.MatPow) and matrix.exp.is_Integer:
            return self._determinant(matrix.base, power * int(matrix.exp))
        self.alphabet.spend(int(size) ** 2)
        if wishart := self._of_wishart(matrix, power):
            return wishart
        if power < 0:
            raise ValueError(
                f"traces divides by the determinant of {matrix}, but it may only divide by that of "
                "a Wishart matrix, X * X.adjoint() with a wide X."
            )
        self.alphabet.spend(int(sp.partition(size)) * int(size) ** 2)
        # Newton's identities give the elementary symmetric functions from the traces of powers.
        words, raised = self.matrices.read(matrix), {"": sp.S.One}
        traces, elementary = [], [{(): sp.S.One}]
        for k in range(1, size + 1):
            raised = self.matrices.times(raised, words)
            traces.append(self._trace(raised, size))
            terms = (
                [{(): sp.Rational((-1) ** j, k)}, traces[j], elementary[-1 - j]] for j in range(k)
            )
            elementary.append(_sum(map(self._product, terms)))
        return self._product([elementary[-1]] * power)

    def _of_wishart(self, matrix: sp.MatrixExpr, power: int) -> Polynomial | None:
        """The determinant of ``x x*``, between square fixed matrices, only changes the law of x."""
        scalar, factors = matrix.as_coeff_matrices() if matrix.is_MatMul else (1, [matrix])
        random = [k for k, factor in enumerate(factors) if factor.has(RandomMatrix)]
        if not random:
            return None
        inside = factors[random[0] : random[-1] + 1]
        fixed = factors[: random[0]] + factors[random[-1] + 1 :]
        if len(words := self.matrices.read(sp.MatMul(*inside))) != 1:
            return None
        ((word, coefficient),) = words.items()
        if len(word) != 2 or any(factor.shape != matrix.shape for factor in fixed):
            return None
        x, gaussian = word[0], self.alphabet.leaf(word[0])
        if word[1] != self.alphabet.adjoint(x) or not isinstance(gaussian, Ginibre):
            return None
        if not self.alphabet.wishart(x, inverted=power < 0):
            return None
        rest = sp.Determinant(sp.MatMul(*fixed).doit()) if fixed else 1
        rest = ((scalar * coefficient) ** matrix.rows * rest) ** power
        return self._product(
            [{(self.alphabet.letter(Tilt(gaussian, power)),): sp.S.One}, self.read(rest)]
        )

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
        g, table = alphabet.letter(Gaussian(f"g{index.dummy_index}", count, 1)), {}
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
