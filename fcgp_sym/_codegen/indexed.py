"""Indexed formulas as array programs, with reverse-mode gradients in the weights.

``translate`` reads a formula into a ``graph``, ``adjoint`` differentiates that, and ``emit`` writes
it out as NumPy code, once for each size of batch.
"""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from .._formulas.structure import Layer
from .adjoint import coefficient, multiplied
from .einsum import Labels
from .emit import generate
from .functions import select
from .graph import DRAW, POINT, Node, View, add, fused, number, ordered, product, spread
from .translate import Translator

Arrays = Mapping[str, np.ndarray]
Operand = tuple[np.ndarray, Labels]
Definition = tuple[sp.Indexed, Sequence[sp.Tuple], sp.Expr]  # an entry, its limits, its value


class LinearTerm(NamedTuple):
    """The product of ``factors`` and of one tensor, whose axes carry the labels ``axes``."""

    factors: list[Operand]
    axes: Labels


def definitions_of(layers: Iterable[Layer]) -> list[Definition]:
    """Layers as named tensors for ``Program``."""
    return [(z.entry, (*z.channels, *z.patches), z.preactivation) for z in layers]


class Routine:
    """Several arrays that are computed together, each with the listed axes."""

    def __init__(self, outputs: Sequence[tuple[View, Labels]], backend: str = "numpy") -> None:
        views = fused([view for view, _ in outputs])
        outputs = [(view, axes) for view, (_, axes) in zip(views, outputs, strict=True)]
        self.reads = sorted(frozenset().union(*(view.node.reads for view in views)))

        def code(
            lengths: tuple, fixed: tuple, wanted: tuple, points: int, single: bool = False
        ) -> Callable[..., Any]:
            return generate(outputs, dict(lengths), fixed, wanted, backend, points, single)

        self._code = lru_cache(maxsize=16)(code)
        # Constants are worked out once, but mpmath's at the precision of each call.
        self._free = lru_cache(16 if backend == "numpy" else 0)(lambda *key: self._code(*key)())

    def __call__(self, arrays: Arrays, wanted: tuple[str, ...] = ()) -> Any:
        """The arrays, and the pullback of their cotangents to the tensors ``wanted``."""
        lengths = tuple([(name, len(arrays[name])) for name in self.reads])
        return self._free(lengths, (), wanted, 1)(*[arrays[name] for name in self.reads])

    def bind(
        self,
        fixed: Arrays,
        draws: Mapping[str, int],
        *,
        gradient: bool = True,
        single: bool = False,
    ) -> Any:
        """For inner loops: the same as a function of the tensors in ``draws``, by position.

        ``fixed`` holds the input first, and then any weights that stay as they are. All that
        depends on them alone is done here. Results may share memory: never write to them.
        With ``single``, the rest runs in single precision, whatever its arguments have.
        """
        lengths = (*((name, len(array)) for name, array in fixed.items()), *draws.items())
        wanted = tuple(draws) if gradient else ()
        return self._code(lengths, tuple(fixed), wanted, lengths[0][1], single)(*fixed.values())

    def on_batches(self, name: str, points: int, fixed: Arrays, draws: Mapping[str, int]) -> Any:
        """Like ``bind``, where each call brings new points as its first argument, ``name``."""
        lengths = (*((key, len(array)) for key, array in fixed.items()), (name, points))
        code = self._code((*lengths, *draws.items()), tuple(fixed), tuple(draws), points)
        return code(*fixed.values())


class Affine(NamedTuple):
    """A formula as ``offset + sum of J @ tensor``: ``routine`` gives the offset and then each J.

    J has the axes (draws, points, *free, *the tensor's). But if each output has its own slice of
    each tensor, and all see the same J, then ``own`` gives that axis of each, and J lacks both.
    """

    routine: Routine
    own: dict[str, int]


class Program:
    """A formula with numeric sizes, as a function of arrays.

    ``arrays`` maps each tensor's name to its values, with one leading axis: draws for a weight,
    points for the input. A weight with one draw is shared by all. ``free`` gives the range of each
    unsummed index, which starts at zero. The formula may read the tensors of ``definitions``.
    The result's axes are (draws, points, *free), of length one for draws or points if the formula
    has no weights or no input.
    """

    def __init__(
        self,
        expr: sp.Expr,
        free: Mapping[sp.Symbol, int],
        backend: str = "numpy",
        definitions: Sequence[Definition] = (),
    ) -> None:
        self.free_labels: Labels = tuple(("free", axis) for axis in range(len(free)))
        self._free = dict(zip(self.free_labels, free.values(), strict=True))
        self._axes: Labels = (DRAW, POINT, *self.free_labels)
        scope = {i: (a, range(free[i])) for i, a in zip(free, self.free_labels, strict=True)}

        def translated(zero: Collection[str] = ()) -> View:
            translator = Translator(stable=backend == "numpy", zero=zero)
            for definition in definitions:
                translator.define(*definition)
            return spread(translator.view(expr, scope), self._free)

        self._translated, (self._root,) = translated, fused([translated()])
        self._routine = Routine([(self._root, self._axes)], backend)
        self.bind, self.on_batches = self._routine.bind, self._routine.on_batches
        self._terms = lru_cache(maxsize=None)(partial(_terms, self._root))

    def __call__(self, arrays: Arrays) -> np.ndarray:
        return self._routine(arrays)[0][0]

    def with_gradient(
        self, arrays: Arrays
    ) -> tuple[np.ndarray, Callable[[np.ndarray, Sequence[str]], dict[str, np.ndarray]]]:
        """The value ``f``, and ``(v, names) ->`` the gradients of ``sum(v f)`` in those weights."""
        (value,), pullback = self._routine(arrays, self._weights)

        def gradient(cotangent: np.ndarray, names: Sequence[str]) -> dict[str, np.ndarray]:
            if cotangent.shape != value.shape:
                full = np.broadcast_to(cotangent, np.broadcast_shapes(cotangent.shape, value.shape))
                constant = tuple(axis for axis, size in enumerate(value.shape) if size == 1)
                cotangent = full.sum(constant, keepdims=True)
            found = dict(zip(self._weights, pullback(cotangent), strict=True))
            return {w: found[w].copy() if w in found else np.zeros(arrays[w].shape) for w in names}

        return value, gradient

    @cached_property
    def _nodes(self) -> list[Node]:
        return ordered([self._root])

    @cached_property
    def _weights(self) -> tuple[str, ...]:
        return tuple(n.data for n in self._nodes if n.kind == "leaf" and DRAW in n.labels)

    @cached_property
    def width(self) -> int:
        """About how many numbers an evaluation holds at once, for each draw and point."""
        held = sum(math.prod(n.shape) for n in self._nodes if POINT in n.labels and n.args)
        return max(1, held, *(size for node in self._nodes for size in node.shape))

    @property
    def length(self) -> int:
        """The number of operations on arrays, roughly."""
        return sum(len(node.args) for node in self._nodes)

    def degree(self, names: Collection[str]) -> float:
        """The degree in these tensors together; infinite if it is not a polynomial in them."""
        degrees: dict[Node, float] = {}
        for node in self._nodes:
            parts = [degrees[arg.node] for arg in node.args]
            if node.kind == "leaf" or not any(parts):
                degrees[node] = node.kind == "leaf" and node.data in names
            elif node.kind in ("add", "gather") or (node.data == select and not parts[0]):
                degrees[node] = max(parts)
            else:
                degrees[node] = sum(parts) if node.kind == "product" else math.inf
        return degrees[self._root.node]

    def linear_terms(self, arrays: Arrays, name: str) -> list[LinearTerm]:
        """The coefficient of a tensor of ``degree`` one, as a sum of products not multiplied out.

        Every label of a term is summed, except ``DRAW``, ``POINT`` and ``free_labels``.
        """
        terms, routine = self._terms(name)
        values = iter(routine(arrays)[0])
        return [LinearTerm([(next(values), f.labels) for f in fs], axes) for fs, axes in terms]

    def affine(self, scales: Mapping[str, float]) -> Affine:
        """For tensors of ``degree`` one together. Each J is multiplied by its tensor's scale."""
        terms = {name: coefficient(self._root, name) for name in scales}
        shapes = {node.data: node.shape[1:] for node in self._nodes if node.kind == "leaf"}
        own = {}
        for name, found in terms.items() if len(self.free_labels) == 1 else ():
            (k,) = self.free_labels
            places = {axes.index(k) if k in axes else -1 for _, axes in found}
            apart = not any(k in factor.labels for factors, _ in found for factor in factors)
            own[name] = places.pop() if apart and len(places) == 1 else -1
        own = {} if -1 in own.values() else own
        outputs = [(self._translated(scales), self._axes)]
        for name, found in terms.items():
            shape = shapes[name]
            axes = tuple(
                self.free_labels[0] if at == own.get(name) else ("axis", at)
                for at in range(len(shape))
            )
            J = add((1, multiplied(term, axes, shape, self._axes)) for term in found)
            sizes = {a: n for a, n in zip(axes, shape, strict=True) if a not in self._free}
            sizes = sizes if own else self._free | sizes
            J = spread(product([number(scales[name]), J]), sizes)
            outputs.append((J, (DRAW, POINT, *sizes)))
        return Affine(Routine(outputs), own)


def _terms(root: View, name: str) -> tuple[list[tuple[list[View], Labels]], Routine]:
    terms = coefficient(root, name)
    return terms, Routine([(factor, factor.labels) for factors, _ in terms for factor in factors])
