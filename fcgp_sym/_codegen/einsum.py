"""Tensor contractions: opt_einsum chooses the order, and each step is one batched matmul."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import opt_einsum

Labels = tuple[Hashable, ...]
Shape = tuple[int, ...]


@dataclass(frozen=True)
class _Arrange:
    """Take diagonals, sum unwanted axes and reorder, then reshape."""

    source: list[int]
    target: list[int]
    shape: Shape

    def __call__(self, array: np.ndarray) -> np.ndarray:
        if len(self.source) == len(self.target):
            return array.transpose(self.target).reshape(self.shape)
        return np.asarray(np.einsum(array, self.source, self.target)).reshape(self.shape)


def _arrange(labels: Labels, wanted: Sequence[Hashable], shape: Shape) -> _Arrange:
    return _Arrange([labels.index(a) for a in labels], [labels.index(a) for a in wanted], shape)


class Contraction:
    """``einsum`` for fixed shapes, planned once. Labels are any hashable values.

    An output label may repeat, which makes a diagonal, or be in no operand, which broadcasts.
    ``flops`` and ``peak`` (the largest array, in entries) estimate the cost.
    """

    def __init__(self, operands: Sequence[Labels], output: Labels, sizes: dict[Hashable, int]):
        operands, sizes = list(operands), dict(sizes)
        self._constants: list[np.ndarray] = []
        for position, label in enumerate(output):
            if label in output[:position]:
                twin = ("twin", position)
                output = (*output[:position], twin, *output[position + 1 :])
                sizes[twin] = sizes[label]
                operands.append((label, twin))
                self._constants.append(np.eye(sizes[label], dtype=int))
        for label in output:
            if not any(label in labels for labels in operands):
                operands.append((label,))
                self._constants.append(np.ones(sizes[label], dtype=int))
        if not operands:
            operands.append(())
            self._constants.append(np.ones((), dtype=int))

        def shape(labels: Sequence[Hashable]) -> Shape:
            return tuple(sizes[label] for label in labels)

        def size(labels: Sequence[Hashable]) -> int:
            return math.prod(shape(labels))

        self._steps, self.flops, self.peak = [], 0, size(output)
        for pair in path(operands, output, sizes):
            second, first = (operands.pop(position) for position in sorted(pair, reverse=True))
            kept = set(output).union(*operands)
            shared = [a for a in dict.fromkeys(first) if a in second]
            batch, summed = [a for a in shared if a in kept], [a for a in shared if a not in kept]
            rows = [a for a in dict.fromkeys(first) if a in kept and a not in shared]
            columns = [a for a in dict.fromkeys(second) if a in kept and a not in shared]
            result = (*batch, *rows, *columns)
            self._steps.append(
                (
                    sorted(pair),
                    _arrange(first, batch + rows + summed, (size(batch), size(rows), size(summed))),
                    _arrange(second, batch + summed + columns, (-1, size(summed), size(columns))),
                    np.matmul if size(summed) > 1 else np.multiply,
                    shape(result),
                )
            )
            operands.append(result)
            self.flops += 2 * size(result) * size(summed)
            self.peak = max(self.peak, size(result))
        self._finish = _arrange(operands[0], output, shape(output))

    def __call__(self, *arrays: np.ndarray) -> np.ndarray:
        stack = [*arrays, *self._constants]
        for (first, second), left, right, multiply, shape in self._steps:
            b, a = stack.pop(second), stack.pop(first)
            stack.append(multiply(left(a), right(b)).reshape(shape))
        return self._finish(stack[0])


def path(operands: list[Labels], output: Labels, sizes: dict[Hashable, int]) -> list[Shape]:
    """The order of the pairwise products."""
    if len(operands) <= 2:
        return [(0, 1)] * (len(operands) - 1)
    letter = {label: opt_einsum.get_symbol(number) for number, label in enumerate(sizes)}
    effort = "optimal" if len(operands) <= 4 else "auto-hq" if len(operands) <= 12 else "greedy"
    search = opt_einsum.paths.get_path_fn(effort)
    found = search(
        [frozenset(map(letter.__getitem__, labels)) for labels in operands],
        frozenset(map(letter.__getitem__, output)),
        {letter[label]: size for label, size in sizes.items()},
    )
    # The search may return steps of one operand, or of more than two; keep only pairs.
    pairs: list[Shape] = []
    theirs, ours = list(range(len(operands))), list(range(len(operands)))
    for step in found:
        merged, *rest = (theirs.pop(position) for position in sorted(step, reverse=True))
        for other in rest:
            pairs.append((ours.index(merged), ours.index(other)))
            ours = [name for name in ours if name != other and name != merged] + [merged]
        theirs.append(merged)
    return pairs


@lru_cache(maxsize=4096)
def plan(
    operands: tuple[Labels, ...], output: Labels, sizes: tuple[tuple[Hashable, int], ...]
) -> Contraction:
    """A cached ``Contraction``."""
    return Contraction(operands, output, dict(sizes))


def contract(
    operands: Sequence[tuple[np.ndarray, Labels]], output: Labels, shape: Shape | None = None
) -> np.ndarray:
    """Contract labelled arrays. ``shape`` is needed only if the output has labels of its own."""
    sizes = {} if shape is None else dict(zip(output, shape, strict=True))
    for array, labels in operands:
        sizes.update(zip(labels, array.shape, strict=True))
    planned = plan(tuple(labels for _, labels in operands), output, tuple(sizes.items()))
    return planned(*(array for array, _ in operands))
