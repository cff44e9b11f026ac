"""How a deep kernel responds to the averages over channels in each layer: one backward pass.

An entry ``K[a, b]`` depends on those averages at the pairs of points (a, b), (a, a) and (b, b).
This is the transpose of the linearised recursion that ``derive.fourth_cumulant`` prints: both walk
one graph, and both take the derivatives of its Gaussian averages from ``price``.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from .._base.checks import fits_in_memory
from .._codegen.paths import Plan, Transfer
from .._formulas.activations import z
from .._formulas.structure.wide import Field, Gaussian, Node, Shifted, Total, variance
from .._numerics.gaussian_pair import Pair
from . import price
from .recursion import Block, Recursion, gains

Factors = tuple[tuple[Field, int], ...]  # a product of fields, each at a position


class Response(NamedTuple):
    """One channel adds ``weight[a, b] left[a] right[b]`` to ``K[a, b]``."""

    layer: int
    weight: np.ndarray
    left: Factors
    right: Factors


class _Pass:
    """Adjoints, by (position or pair of positions, point a, point b).

    ``alone`` is the pass through each point a with itself. The kernel is symmetric, so the part of
    point b is its transpose.
    """

    def __init__(self, recursion: Recursion, block: Block) -> None:
        self._recursion, self._graph, self._block = recursion, recursion.graph, block
        self._variances: dict[int, np.ndarray] = {}
        self.to_spheres: list[Response] = []

    def responses(self, plan: Plan, alone: bool) -> Iterator[Response]:
        recursion, block, n = self._recursion, self._block, len(self._block.X)
        graph, right = self._graph, None if alone else block
        values = recursion.run(plan, block, right, keep=plan.pairs)
        adjoints: dict[Any, Any] = defaultdict(float)
        if not alone:
            adjoints[self._graph.target] = np.ones((1, n, n))

        def add(node: Node, pairs: np.ndarray, part: np.ndarray) -> None:
            whole = np.zeros((len(plan.pairs[node]), n, n))
            whole[plan.pairs[node].searchsorted(pairs)] = part
            adjoints[node] += whole

        for node, pairs in reversed(plan.pairs.items()):
            if alone and node == variance(node.left.layer) and node.left.layer in self._variances:
                add(node, recursion.diagonal(node), self._variances[node.left.layer])
            rule, adjoint = self._graph.rules[node], adjoints.pop(node, None)
            if (
                adjoint is None
                or max(graph.level[side.layer] for side in node[1:]) < graph.unsteady
            ):
                continue
            if node == variance(node.left.layer) and node.left.layer in graph.spheres.values():
                self.to_spheres += self._read(node, pairs, adjoint, alone)
            if isinstance(rule, Total):
                for term, (source, step) in zip(rule.terms, plan.terms[node], strict=True):
                    if source is not None and isinstance(step, Transfer):
                        back = _pulled(step, adjoint, len(plan.pairs[source]), block, right)
                        adjoints[source] += back
                        if term.left.count is not None:
                            back = back / float(term.left.count)
                            yield from self._read(source, plan.pairs[source], back, alone)
                continue
            assert isinstance(rule, Gaussian | Shifted)
            i, j = recursion.places(node, pairs, block, right)
            if isinstance(rule, Shifted):
                for own, at, other, there in [
                    (node.left, i, node.right, j),
                    (node.right, j, node.left, i),
                ][: 1 + alone]:
                    part = rule.sign * adjoint * block.mean(other).take(there)
                    self._through_mean(own, self._by_position(own, at, part))
            else:
                c = 0 * adjoint[..., : 1 if alone else n]
                if rule.source is not None:
                    c = values[rule.source][plan.pairs[rule.source].searchsorted(pairs)]
                adjoint = self._through_average(rule, c, i, j, adjoint, alone)
            if rule.source is not None:
                add(rule.source, pairs, adjoint)

    def _read(
        self, node: Node, pairs: np.ndarray, back: np.ndarray, alone: bool
    ) -> Iterator[Response]:
        for pair, weight in zip(pairs.tolist(), back, strict=True):
            p, q = divmod(pair, self._recursion.sizes[node.right.layer])
            first, second = ((node.left, p),), ((node.right, q),)
            if weight.any() and alone:
                yield Response(node.left.layer, weight, first + second, ())
                yield Response(node.left.layer, weight.T, (), first + second)
            elif weight.any():
                yield Response(node.left.layer, weight, first, second)

    def _by_position(self, field: Field, at: np.ndarray, part: np.ndarray) -> np.ndarray:
        total = np.zeros((self._recursion.sizes[field.layer], *part.shape[1:]))
        np.add.at(total, at[:, 0, 0] // len(self._block.X), part)
        return total

    def _to_variance(self, layer: int, part: np.ndarray) -> None:
        """``part`` has the derivative in the variance, times that."""
        v = self._block.variances.get(layer, np.zeros(part.shape[:2])).reshape(len(part), -1, 1)
        part = part / np.where(v > 0, v, np.inf)
        self._variances[layer] = self._variances.get(layer, 0) + part

    def _through_average(
        self,
        rule: Gaussian,
        c: np.ndarray,
        i: np.ndarray,
        j: np.ndarray,
        adjoint: np.ndarray,
        alone: bool,
    ) -> np.ndarray:
        def average(
            symbol: sp.Symbol, left: Field, right: Field, i: np.ndarray, j: np.ndarray
        ) -> np.ndarray:
            f, g = price.averaged(left.f, right.f)[symbol]
            families = (
                self._block.family(x) for x in (Field(left.layer, f), Field(right.layer, g))
            )
            return Pair(*families)(c, i, j)

        slopes = average(price.slopes, rule.left, rule.right, i, j)
        for own, other, at, there in [
            (rule.left, rule.right, i, j),
            (rule.right, rule.left, j, i),
        ][: 1 + alone]:
            layer, moment = Field(own.layer), average(price.moment, own, other, at, there)
            mean = plain = np.zeros(())
            if self._graph.has_mean(layer):
                mean = self._block.mean(layer).take(at)
                plain = average(price.plain, own, other, at, there)
            part = price.scaled_variance_slope()(mean, c, slopes, moment, plain)
            self._to_variance(own.layer, self._by_position(layer, at, adjoint * part))
        return adjoint * slopes

    def _through_mean(self, field: Field, adjoint: np.ndarray) -> None:
        (n, f), mean = field, self._block.mean
        if self._graph.level[n] < self._graph.unsteady:
            return
        if f != z:
            functions = price.averaged(f, sp.S.One)
            moment, plain = (mean(Field(n, functions[x][0])) for x in (price.moment, price.plain))
            part = price.scaled_variance_slope()(mean(Field(n)), 0, 0, moment, plain)
            self._to_variance(n, adjoint * part[..., None])
            return
        for path in filter(self._graph.adds_mean, self._graph.paths[n]):
            if path.source is not None:
                grid = self._recursion.grids[path]
                below = np.zeros((grid.sources, *adjoint.shape[1:]))
                gain = grid.gain(self._block.X).swapaxes(1, 2)[..., None]
                np.add.at(below, grid.place, gain * adjoint[:, None])
                self._through_mean(path.source, below)


def _pulled(
    step: Transfer, adjoint: np.ndarray, count: int, left: Block, right: Block | None
) -> np.ndarray:
    back = (step.matrix.T @ adjoint.reshape(len(adjoint), -1)).reshape(-1, *adjoint.shape[1:])
    if step.terms is None:
        return back
    total = np.zeros((count, *adjoint.shape[1:]))
    np.add.at(total, step.read, back * gains(step, left, right))
    return total


def responses(recursion: Recursion, block: Block) -> tuple[list[Response], list[Response]]:
    """All that a channel of any layer adds to the kernel of a block's points, to first order.

    Then the same for an outer product that is added to the covariance of an orthogonal layer.
    """
    plans = recursion.plan, recursion.variances
    floats = (
        3 * len(block.X) ** 2 * sum(len(pairs) for plan in plans for pairs in plan.pairs.values())
    )
    fits_in_memory(f"The kernel's response on {len(block.X):,} points", floats, "use fewer points")
    backward = _Pass(recursion, block)
    with np.errstate(all="ignore"):
        found = [*backward.responses(plans[0], False), *backward.responses(plans[1], True)]
    return found, backward.to_spheres
