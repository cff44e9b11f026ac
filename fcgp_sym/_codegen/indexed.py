"""Indexed formulas as array programs, with reverse-mode gradients in the weights.

SymPy's own conversion of indexed sums can drop a free index, so the formula's tree is compiled
here. A node's value is an array with one labelled axis for each index that it depends on.
"""

import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
import sympy as sp

from .._networks.grammar import range_of
from .._networks.symbols import Weights
from .einsum import Labels, contract
from .scalar import lambdify

DRAW, POINT = "draw", "point"
Arrays = Mapping[str, np.ndarray]
Pullback = Callable[[np.ndarray, dict[str, np.ndarray]], None]
Scope = dict[sp.Symbol, tuple[int, np.ndarray]]  # an index's label, and the values it takes
Sizes = dict[Hashable, int]
Operand = tuple[np.ndarray, Labels]


class LinearTerm(NamedTuple):
    """The product of ``factors`` and of one tensor, whose axes carry the labels ``axes``."""

    factors: list[Operand]
    axes: Labels


def degree(expr: sp.Basic, tensor: sp.IndexedBase) -> float:
    """The degree of a formula in one tensor, as written; infinite if it is not a polynomial."""
    if not expr.has(tensor):
        return 0
    if isinstance(expr, sp.Indexed):
        return 1
    if isinstance(expr, sp.Sum):
        return degree(expr.function, tensor)
    if expr.is_Add or expr.is_Mul:
        degrees = [degree(argument, tensor) for argument in expr.args]
        return max(degrees) if expr.is_Add else sum(degrees)
    if expr.is_Pow and expr.exp.is_Integer and expr.exp > 0:
        return int(expr.exp) * degree(expr.base, tensor)
    if isinstance(expr, sp.Piecewise) and not any(case.cond.has(tensor) for case in expr.args):
        return max(degree(case.expr, tensor) for case in expr.args)
    return math.inf


class _Node(Protocol):
    labels: Labels

    def __call__(self, arrays: Arrays) -> tuple[np.ndarray, Pullback]:
        """The value, and a function that adds a cotangent's effect to the weights' gradients."""

    def linear_terms(self, arrays: Arrays, name: str) -> list[LinearTerm]:
        """The part that is linear in a tensor; labels that the node lacks are summed."""


def _aligned(array: np.ndarray, labels: Labels, onto: Labels) -> np.ndarray:
    """A view whose axes follow ``onto``, of length one where ``labels`` lacks the label."""
    order = [labels.index(label) for label in onto if label in labels]
    return array.transpose(order)[tuple(slice(None) if a in labels else None for a in onto)]


def _union(nodes: Sequence[_Node]) -> Labels:
    return tuple(dict.fromkeys(label for node in nodes for label in node.labels))


class _Constant:
    def __init__(self, value: np.ndarray, labels: Labels) -> None:
        self.value, self.labels = value, labels

    def __call__(self, arrays: Arrays) -> tuple[np.ndarray, Pullback]:
        return self.value, lambda cotangent, gradients: None

    def linear_terms(self, arrays: Arrays, name: str) -> list[LinearTerm]:
        return []


class _Entry:
    """``tensor[indices]``: the array itself where the indices are plain, else a gather."""

    def __init__(self, entry: sp.Indexed, scope: Scope) -> None:
        self.name, self.entry, self.scope = entry.base.name, entry, scope
        symbols = [symbol for symbol in scope if sp.Tuple(*entry.indices).has(symbol)]
        plain = len(symbols) == len(entry.indices) and all(
            index in scope and len(scope[index][1]) == size
            for index, size in zip(entry.indices, entry.base.shape, strict=True)
        )
        self.where: tuple[Any, ...] = (slice(None),)
        if plain:
            symbols = list(entry.indices)
        else:
            grid = np.ix_(*(scope[symbol][1] for symbol in symbols))
            positions = lambdify(symbols, entry.indices)(*grid)
            self.where += tuple(np.rint(position).astype(int) for position in positions)
        batch = DRAW if isinstance(entry.base, Weights) else POINT
        self.labels: Labels = (batch, *(scope[symbol][0] for symbol in symbols))

    def __call__(self, arrays: Arrays) -> tuple[np.ndarray, Pullback]:
        def pullback(cotangent: np.ndarray, gradients: dict[str, np.ndarray]) -> None:
            if len(self.where) == 1:
                gradients[self.name] += cotangent
            else:
                np.add.at(gradients[self.name], self.where, cotangent)

        return arrays[self.name][self.where], pullback

    def linear_terms(self, arrays: Arrays, name: str) -> list[LinearTerm]:
        return [self._selection] if name == self.name else []

    @cached_property
    def _selection(self) -> LinearTerm:
        """The gather as a product: an axis whose index is not plain gets a one-hot factor."""
        factors: list[Operand] = []
        axes: Labels = ()
        for axis, index in enumerate(self.entry.indices):
            size = int(self.entry.base.shape[axis])
            label, values = self.scope.get(index, (None, ()))
            if len(values) == size and label not in axes:
                axes += (label,)
                continue
            symbols = [symbol for symbol in self.scope if index.has(symbol)]
            positions = lambdify(symbols, index)(*np.ix_(*(self.scope[s][1] for s in symbols)))
            axes += (("axis", axis),)
            one_hot = (np.rint(positions)[..., None] == np.arange(size)).astype(float)
            factors.append((one_hot, (*(self.scope[s][0] for s in symbols), axes[-1])))
        return LinearTerm(factors, axes)


class _Product:
    """A product, summed over some of its labels."""

    def __init__(self, factors: Sequence[_Node], summed: set[int]) -> None:
        self.factors = factors
        self.labels = tuple(label for label in _union(factors) if label not in summed)

    def __call__(self, arrays: Arrays) -> tuple[np.ndarray, Pullback]:
        results = [factor(arrays) for factor in self.factors]
        operands = [(r[0], f.labels) for r, f in zip(results, self.factors, strict=True)]

        def pullback(cotangent: np.ndarray, gradients: dict[str, np.ndarray]) -> None:
            for position, (value, labels) in enumerate(operands):
                if DRAW in labels:
                    rest = [*operands[:position], *operands[position + 1 :]]
                    inner = contract([*rest, (cotangent, self.labels)], labels, value.shape)
                    results[position][1](inner, gradients)

        return contract(operands, self.labels), pullback

    def linear_terms(self, arrays: Arrays, name: str) -> list[LinearTerm]:
        for factor in self.factors:
            if terms := factor.linear_terms(arrays, name):
                rest = [(f(arrays)[0], f.labels) for f in self.factors if f is not factor]
                return [LinearTerm(term.factors + rest, term.axes) for term in terms]
        return []


class _Elementwise:
    """Any scalar function of other nodes."""

    def __init__(
        self, formula: sp.Expr, arguments: dict[sp.Symbol, _Node], backend: str, sizes: Sizes
    ) -> None:
        self.formula, self.symbols, self.nodes = formula, list(arguments), list(arguments.values())
        self.labels, self.sizes = _union(self.nodes), sizes
        self.function = lambdify(self.symbols, formula, backend)
        if backend == "mpmath":
            self.function = np.frompyfunc(self.function, len(arguments), 1)

    @cached_property
    def slopes(self) -> list[tuple[Callable[..., np.ndarray], list[int]]]:
        """Each partial derivative, and the positions of the nodes that it takes."""
        slopes = []
        for symbol in self.symbols:
            slope = self.formula.diff(symbol).replace(sp.DiracDelta, lambda *_: sp.S.Zero)
            taken = [at for at, other in enumerate(self.symbols) if slope.has(other)]
            slopes.append((lambdify([self.symbols[at] for at in taken], slope), taken))
        return slopes

    def __call__(self, arrays: Arrays) -> tuple[np.ndarray, Pullback]:
        results = [node(arrays) for node in self.nodes]
        values = [
            _aligned(value, node.labels, self.labels)
            for (value, _), node in zip(results, self.nodes, strict=True)
        ]

        def pullback(cotangent: np.ndarray, gradients: dict[str, np.ndarray]) -> None:
            for node, result, (slope, taken) in zip(self.nodes, results, self.slopes, strict=True):
                if DRAW in node.labels:
                    inner = cotangent * slope(*(values[at] for at in taken))
                    result[1](contract([(inner, self.labels)], node.labels), gradients)

        return np.asarray(self.function(*values)), pullback

    def linear_terms(self, arrays: Arrays, name: str) -> list[LinearTerm]:
        found = []
        for position, node in enumerate(self.nodes):
            if terms := node.linear_terms(arrays, name):
                slope, taken = self.slopes[position]
                others = [self.nodes[at] for at in taken]
                labels = _union(others)
                value = slope(*(_aligned(o(arrays)[0], o.labels, labels) for o in others))
                rest = [(np.asarray(value), labels)] + [
                    (np.ones(self.sizes[label]), (label,))
                    for label in self.labels
                    if label not in (DRAW, POINT, *labels, *node.labels)
                ]
                found += [LinearTerm(term.factors + rest, term.axes) for term in terms]
        return found


class Program:
    """A formula with numeric sizes, as a function of arrays.

    ``arrays`` maps each tensor's name to its values, with one leading axis: draws for a weight,
    points for the input. ``free`` gives the range of each unsummed index, which starts at zero.
    The result's axes are (draws, points, *free), of length one for draws or points if the formula
    has no weights or no input.
    """

    def __init__(
        self, expr: sp.Expr, free: Mapping[sp.Symbol, int], backend: str = "numpy"
    ) -> None:
        self._backend, self._fresh = backend, itertools.count()
        scope = {symbol: (next(self._fresh), np.arange(size)) for symbol, size in free.items()}
        self._sizes: Sizes = {label: len(values) for label, values in scope.values()}
        self._nodes: list[_Node] = []
        self._root = self._compile(expr, scope)
        self._axes: Labels = (DRAW, POINT, *(label for label, _ in scope.values()))
        self._free_shape = tuple(free.values())

    def __call__(self, arrays: Arrays) -> np.ndarray:
        return self.with_gradient(arrays)[0]

    def with_gradient(
        self, arrays: Arrays
    ) -> tuple[np.ndarray, Callable[[np.ndarray, Sequence[str]], dict[str, np.ndarray]]]:
        """The value ``f``, and ``(v, names) ->`` the gradients of ``sum(v f)`` in those weights.

        ``names`` lists all of the formula's weights.
        """
        value, pullback = self._root(arrays)
        value = _aligned(value, self._root.labels, self._axes)

        def gradient(cotangent: np.ndarray, names: Sequence[str]) -> dict[str, np.ndarray]:
            gradients = {name: np.zeros(arrays[name].shape) for name in names}
            pullback(contract([(cotangent, self._axes)], self._root.labels), gradients)
            return gradients

        return np.broadcast_to(value, value.shape[:2] + self._free_shape), gradient

    @property
    def free_labels(self) -> Labels:
        """The labels of the unsummed indices."""
        return self._axes[2:]

    @cached_property
    def width(self) -> int:
        """About how many numbers an evaluation holds at once, for each draw and point."""
        mixed = [node.labels for node in self._nodes if {DRAW, POINT} <= set(node.labels)]
        held = sum(math.prod(self._sizes.get(label, 1) for label in labels) for labels in mixed)
        return max(1, held, *self._sizes.values())

    def linear_terms(self, arrays: Arrays, name: str) -> list[LinearTerm]:
        """The coefficient of a tensor of ``degree`` one, as a sum of products not multiplied out.

        Every label of a term is summed, except ``DRAW``, ``POINT`` and ``free_labels``.
        """
        return self._root.linear_terms(arrays, name)

    def _compile(self, expr: sp.Expr, scope: Scope) -> _Node:
        self._nodes.append(self._node(expr, scope))
        return self._nodes[-1]

    def _node(self, expr: sp.Expr, scope: Scope) -> _Node:
        if isinstance(expr, sp.Indexed):
            return _Entry(expr, scope)
        if expr in scope:
            return _Constant(scope[expr][1].astype(float), (scope[expr][0],))
        if expr.is_number:
            return _Constant(np.asarray(lambdify([], expr, self._backend)()), ())
        if isinstance(expr, sp.Sum) and expr.function.is_Add:
            terms = (sp.Sum(term, *expr.limits) for term in expr.function.args)
            return self._elementwise(sp.Add(*terms), scope)
        if isinstance(expr, sp.Sum | sp.Mul):
            summed: dict[int, int] = {}
            factors = list(self._factors(expr, scope, summed))
            used = _union(factors)
            repeats = math.prod(size for label, size in summed.items() if label not in used)
            if repeats > 1:
                factors.append(self._compile(sp.Integer(repeats), scope))
            return _Product(factors, set(summed))
        return self._elementwise(expr, scope)

    def _factors(self, expr: sp.Expr, scope: Scope, summed: dict[int, int]) -> Iterator[_Node]:
        """Flatten nested sums of products, so that one contraction can choose the best order."""
        if isinstance(expr, sp.Sum) and not expr.function.is_Add:
            for limits in reversed(expr.limits):
                label = next(self._fresh)
                summed[label] = self._sizes[label] = int(range_of(limits))
                scope = scope | {limits[0]: (label, np.arange(summed[label]) + int(limits[1]))}
            yield from self._factors(expr.function, scope, summed)
        elif expr.is_Mul:
            for factor in expr.args:
                yield from self._factors(factor, scope, summed)
        else:
            yield self._compile(expr, scope)

    def _elementwise(self, expr: sp.Expr, scope: Scope) -> _Node:
        parts: dict[sp.Basic, sp.Symbol] = {}
        walk = sp.preorder_traversal(expr)
        for part in walk:
            if isinstance(part, sp.Sum | sp.Indexed) or part in scope:
                parts.setdefault(part, sp.Dummy(real=True))
                walk.skip()
        formula = expr.xreplace(parts).replace(
            sp.KroneckerDelta, lambda a, b, *_: sp.Piecewise((1, sp.Eq(a, b)), (0, True))
        )
        arguments = {symbol: self._compile(part, scope) for part, symbol in parts.items()}
        return _Elementwise(formula, arguments, self._backend, self._sizes)
