"""The sums of a moment recursion as sparse maps between pairs of positions.

Only the pairs that the output depends on are kept. So a convolutional network with a readout for
each position costs one entry for each position, and one with pooling an entry for each pair.
"""

import math
from functools import cached_property

import numpy as np
import scipy.sparse
import sympy as sp

from .._base.checks import fits_in_memory
from .._formulas.floors import with_safe_steps
from .._formulas.structure import Limits
from .._formulas.structure.wide import Node, Pairing, Path, Total, WideGraph, inputs
from .indexed import Program
from .scalar import lambdify

_WAY_OUT = "use smaller inputs, or a readout for each position in place of pooling"


def size(limits: Limits) -> int:
    return math.prod(int(last) + 1 for _, _, last in limits)


class Grid:
    """A path written out, in arrays by (position, term of its sum)."""

    def __init__(self, path: Path, graph: WideGraph, input_name: str) -> None:
        self._free = {i: int(last) + 1 for i, _, last in (*path.positions, *path.over)}
        self.shape = size(path.positions), size(path.over)
        fits_in_memory("A layer's connections", 8 * math.prod(self.shape), _WAY_OUT)
        self.path, self._input = path, input_name
        below = () if path.source is None else graph.positions[path.source.layer]
        self.sources, self.place = size(below), self.codes(path.place, [n + 1 for *_, n in below])
        self.on_data = any(e.base.name == input_name for e in path.gain.atoms(sp.Indexed))

    def codes(self, indices: tuple[sp.Expr, ...], sizes: list[sp.Expr]) -> np.ndarray:
        """Some indices as one number."""
        grid = dict(zip(self._free, np.ix_(*map(np.arange, self._free.values())), strict=True))
        total = np.zeros(tuple(self._free.values()), int)
        for index, length in zip(indices, sizes, strict=True):
            safe = with_safe_steps(index)
            value = grid[index] if index in grid else lambdify([*grid], safe)(*grid.values())
            total = total * int(length) + np.rint(value).astype(int)
        return total.reshape(self.shape)

    def weight(self, axes: list[int]) -> np.ndarray:
        """Which weight each term has, as far as these of its indices tell."""
        base = 1 if self.path.weights is None else max(self.path.weights.shape)
        return self.codes(tuple(self.path.index[a] for a in axes), [base] * len(axes))

    @cached_property
    def _program(self) -> Program:
        return Program(self.path.gain, self._free)

    def gain(self, X: np.ndarray | None = None) -> np.ndarray:
        """By (position, point, term), for one point only unless it is ``on_data``."""
        if self.path.gain.is_number:
            return np.broadcast_to(float(self.path.gain), (self.shape[0], 1, self.shape[1]))
        with np.errstate(all="ignore"):
            values = self._program({self._input: X} if self.on_data and X is not None else {})[0]
        return values.reshape(-1, *self.shape).swapaxes(0, 1)


class Inner:
    """A term that reads only the input: at each pair of positions, a dot product of features."""

    def __init__(self, term: Pairing, grids: tuple[Grid, Grid], pairs: np.ndarray) -> None:
        self.grids, self.pairs = grids, np.divmod(pairs, grids[1].shape[0])
        summed = [over[0] for grid in grids for over in grid.path.over]
        indices = list(zip(term.left.index, term.right.index, strict=True))
        inner = [a for a, both in enumerate(indices) if sp.Tuple(*both).has(*summed)]
        outer = [a for a in range(len(indices)) if a not in inner]
        first, second = (g.weight(outer)[p, 0] for g, p in zip(grids, self.pairs, strict=True))
        self.factor = float(term.factor) * (first == second)[:, None, None]
        codes = [grid.weight(inner) for grid in grids]
        used = np.union1d(*codes)
        self.columns, self.width = [np.searchsorted(used, code) for code in codes], len(used)
        self.symmetric = grids[0] is grids[1]

    def features(self, side: int, X: np.ndarray) -> np.ndarray:
        """By (position, point, weight)."""
        gain, columns = self.grids[side].gain(X), self.columns[side]
        if columns.shape[1] == self.width and np.all(columns == np.arange(self.width)):
            return np.ascontiguousarray(gain, dtype=float)
        features = np.zeros((len(gain), self.width, gain.shape[1]))
        np.add.at(features, (np.arange(len(gain))[:, None], columns), gain.swapaxes(1, 2))
        return features.swapaxes(1, 2).copy()


class Transfer:
    """A term that reads a node: ``matrix`` takes that node's ``read`` pairs to this one's.

    Gains that depend on the data cannot go in the matrix. Then it has a column for each of the
    products in the sum, and ``terms`` says where in the grids each stands.
    """

    def __init__(self, term: Pairing, grids: tuple[Grid, Grid], pairs: np.ndarray) -> None:
        self.grids, positions = grids, np.divmod(pairs, grids[1].shape[0])
        fits_in_memory("The pairs of positions", 12 * len(pairs) * grids[0].shape[1], _WAY_OUT)
        codes = [grid.weight(list(range(len(term.left.index)))) for grid in grids]
        offsets = np.arange(len(pairs))[:, None] * (1 + max(code.max() for code in codes))
        a, b = _matches(*(offsets + code[p] for code, p in zip(codes, positions, strict=True)))
        rows, values = a // grids[0].shape[1], np.full(len(a), float(term.factor))
        at = [(p[rows], k % g.shape[1]) for g, p, k in zip(grids, positions, (a, b), strict=True)]
        for grid, (p, k) in zip(grids, at, strict=True):
            values = values if grid.on_data else values * grid.gain()[p, 0, k]
        kept = values != 0
        self.read = (grids[0].place[at[0]] * grids[1].sources + grids[1].place[at[1]])[kept]
        self.terms = [(p[kept], k[kept]) for p, k in at] if any(g.on_data for g in grids) else None
        self._entries = len(pairs), rows[kept], values[kept]

    def finish(self, available: np.ndarray) -> None:
        """Number the pairs that are read by their place among all that the source has."""
        self.read, (count, rows, values) = np.searchsorted(available, self.read), self._entries
        columns = self.read if self.terms is None else np.arange(len(rows))
        shape = count, len(available) if self.terms is None else len(rows)
        self.matrix = scipy.sparse.csr_array((values, (rows, columns)), shape=shape)
        del self._entries


def _matches(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """All pairs of flat indices at which two arrays are equal."""
    order = np.argsort(right, axis=None, kind="stable")
    keys = right.ravel()[order]
    low, high = (np.searchsorted(keys, left.ravel(), side) for side in ("left", "right"))
    fits_in_memory("The pairs of positions", 12 * float(np.sum(high - low)), _WAY_OUT)
    a = np.repeat(np.arange(left.size), high - low)
    return a, order[np.arange(len(a)) + np.repeat(high - np.cumsum(high - low), high - low)]


class Plan:
    """For each node that ``wanted`` leads to, in order: its ``pairs`` of positions, as numbers.

    A sum also has its ``terms``. ``done[node]`` lists the nodes that it is the last to read.
    """

    def __init__(
        self, graph: WideGraph, grids: dict[Path, Grid], wanted: dict[Node, np.ndarray]
    ) -> None:
        asked = {node: [pairs] for node, pairs in wanted.items()}
        self.pairs: dict[Node, np.ndarray] = {}
        self.terms: dict[Node, list[tuple[Node | None, Inner | Transfer]]] = {}
        self.done: dict[Node, list[Node]] = {}
        for node, rule in reversed(graph.rules.items()):
            if node not in asked:
                continue
            pairs = np.unique(np.concatenate(asked[node]))
            pairs = self.pairs[node] = pairs if len(pairs) else np.zeros(1, int)
            self.done[node] = [*{source for source in inputs(rule) if source not in asked}]
            if not isinstance(rule, Total):
                for source in inputs(rule):
                    asked.setdefault(source, []).append(pairs)
                continue
            self.terms[node] = []
            for term in rule.terms:
                ends = grids[term.left], grids[term.right]
                step = (Inner if term.source is None else Transfer)(term, ends, pairs)
                self.terms[node].append((term.source, step))
                if term.source is not None and isinstance(step, Transfer):
                    asked.setdefault(term.source, []).append(step.read)
        self.pairs = dict(reversed(self.pairs.items()))
        for read, step in (term for terms in self.terms.values() for term in terms):
            if read is not None and isinstance(step, Transfer):
                step.finish(self.pairs[read])
        self.widest = max(map(len, self.pairs.values()), default=1)
