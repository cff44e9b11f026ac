"""Weights along the principal axes of the data.

Real inputs vary far more along some directions than along others, and the weights that meet them
must move that much more slowly. Where a tensor only takes dot products with the input, both can be
rotated, which changes neither f nor the prior. Each direction then gets a speed at no cost.
"""

import itertools
import math
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import sympy as sp

from ..._codegen.network import CompiledNetwork, Packing, Tensors
from ..._formulas.formula import Formula

_LONGEST = 4096  # a longer input has a basis that costs more than the run
View = tuple[int, int, int]  # a tensor's entries as (before, directions, after)


class Frame:
    """The input's last axes, taken together, have the ``basis`` in its columns.

    ``views`` says where those axes are in each tensor that has them. The weights fall into
    ``classes``: one for each direction of such a tensor, and one for each other tensor. ``cuts``
    has a view of every tensor; in the others, all axes but the first count as directions.
    """

    def __init__(self, packing: Packing, basis: np.ndarray, views: dict[str, View]) -> None:
        self.basis, self.views = basis, views
        shapes = packing.shapes.items()
        self.cuts = [views.get(w, (math.prod(s[:1]), math.prod(s[1:]), 1)) for w, s in shapes]
        self._shapes = [views.get(w, (1, 1, math.prod(s))) for w, s in shapes]
        self.classes = sum(shape[1] for shape in self._shapes)

    def points(self, X: np.ndarray) -> np.ndarray:
        """The points along the basis."""
        return (X.reshape(-1, len(self.basis)) @ self.basis).reshape(X.shape)

    def original(self, weights: Tensors) -> Tensors:
        """The tensors that give on the original points what these give on the rotated ones."""
        found = dict(weights)
        for name, view in self.views.items():
            w = weights[name].reshape(-1, *view[1:])
            back = np.tensordot(w, self.basis, (1, 1)).swapaxes(1, 2)
            found[name] = back.reshape(weights[name].shape)
        return found

    def means(self, row: np.ndarray) -> np.ndarray:
        """The mean over each class of a number for each weight."""
        return np.concatenate([part.mean(axis=(0, 2)) for part in split(row, self._shapes)])

    def spread(self, values: np.ndarray) -> np.ndarray:
        """A number for each weight, from one for each class."""
        parts = split(values, [(1, shape[1], 1) for shape in self._shapes])
        pairs = zip(parts, self._shapes, strict=True)
        return np.concatenate([np.broadcast_to(part, shape).ravel() for part, shape in pairs])


def split(row: np.ndarray, shapes: Sequence[View]) -> list[np.ndarray]:
    """The arrays of these shapes that lie end to end in a row."""
    parts = np.split(row, np.cumsum([math.prod(shape) for shape in shapes])[:-1])
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


def principal_frame(model: CompiledNetwork, packing: Packing, X: np.ndarray) -> Frame:
    """The frame for the most axes of the input that can be rotated; that may be none."""
    rng = np.random.default_rng(0)
    for first in range(1, X.ndim):
        if not 1 < (length := math.prod(X.shape[first:])) <= _LONGEST:
            continue
        weights = model.prior(rng)
        views = _views(model, weights, length, rng)
        if not (views and _only_multiplies(model.net, views)):
            continue
        rows = X.reshape(-1, length)
        frame = Frame(packing, np.linalg.eigh(rows.T @ rows)[1].astype(np.float32), views)
        some = np.concatenate([X[:4], rng.standard_normal((4, *X.shape[1:]))])
        f = model.outputs(weights, frame.points(some))
        # The basis is orthogonal to single precision.
        if abs(model.outputs(frame.original(weights), some) - f).max() < 1e-4 * abs(f).max():
            return frame
    return Frame(packing, np.ones((1, 1), np.float32), {})


def _views(
    model: CompiledNetwork, weights: Tensors, length: int, rng: np.random.Generator
) -> dict[str, View]:
    """The tensors that meet the input entry by entry: where it is zero, so is their gradient."""
    off = rng.permutation(length) < length // 2
    X = rng.standard_normal((8, *model.net.input_shape))
    X.reshape(-1, length)[:, off] = 0
    with np.errstate(all="ignore"):
        f, gradient = model.program.with_gradient(model.arrays(weights, X))
        slopes = gradient(rng.standard_normal(f.shape), list(model.shapes))
    return {
        name: view
        for name, slope in slopes.items()
        for view in _candidates(model.shapes[name], length)
        if np.array_equal(~slope.reshape(view).any(axis=(0, 2)), off)
    }


def _only_multiplies(net: Formula, names: Collection[str]) -> bool:
    """Whether the input is only ever a factor beside one of these tensors.

    Any other use could be switched off at the points where a rotation is tried.
    """
    for layer in net.layers:
        for node in sp.preorder_traversal(layer.preactivation):
            tensors = {arg.base.name for arg in node.args if isinstance(arg, sp.Indexed)}
            if net.input.name in tensors and not (node.is_Mul and tensors & set(names)):
                return False
    return True


def _candidates(shape: tuple[int, ...], length: int) -> Iterator[View]:
    for start, stop in itertools.combinations(range(len(shape) + 1), 2):
        if math.prod(shape[start:stop]) == length:
            yield math.prod(shape[:start]), length, math.prod(shape[stop:])
