"""``F(lambda, a)`` written out, with a symbol for each field and for each scalar."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import sympy as sp

from ..symbols import Weights
from .fields import Fields, Filters, positions
from .layer import outer_sums, renamed

Index = tuple[int, ...]


def written_out(expr: sp.Basic) -> sp.Basic:
    """A formula with each of its sums, which must have numeric limits, as separate terms."""
    if isinstance(expr, sp.Sum):
        values = itertools.product(*(range(first, last + 1) for _, first, last in expr.limits))
        rules = (dict(zip(expr.variables, map(sp.Integer, at), strict=True)) for at in values)
        return sp.Add(*(written_out(renamed(expr.function, rule)) for rule in rules))
    sums = list(outer_sums(expr))
    return renamed(expr, {whole: written_out(whole) for whole in sums}) if sums else expr


def _name(stem: str, index: Index) -> str:
    return "_".join([stem, *map(str, index)])


@dataclass(frozen=True)
class FewFilters:
    """A network of K filters on N windows. The fan-in and the variances may stay symbolic.

    The filters are numbered by their tensors' names, and in C order within a tensor. So are the
    scalars. ``W`` is the matrix of shape (K, S) whose rows are the filters.
    """

    fields: Fields

    @cached_property
    def filters(self) -> tuple[tuple[Filters, Index], ...]:
        """For each filter, its tensor and its index among that tensor's filters."""
        tensors = self.fields.filters
        return tuple((own, index) for own in tensors for index in np.ndindex(*map(int, own.shape)))

    @cached_property
    def scalars(self) -> tuple[tuple[Weights, Index], ...]:
        """For each scalar, its tensor and its index there."""
        tensors = self.fields.scalars
        return tuple((w, index) for w in tensors for index in np.ndindex(*map(int, w.shape)))

    @property
    def K(self) -> int:
        return len(self.filters)

    @property
    def N(self) -> int:
        return int(self.fields.N)

    @cached_property
    def lam(self) -> tuple[tuple[sp.Symbol, ...], ...]:
        """``lam[k][i]`` is filter k on window i. F need not hold them all."""

        def symbol(k: int, i: int) -> sp.Symbol:
            return sp.Symbol(_name("lambda", (k + 1, i + 1)[: 1 + (self.N > 1)]), real=True)

        return tuple(tuple(symbol(k, i) for i in range(self.N)) for k in range(self.K))

    @cached_property
    def a(self) -> tuple[sp.Symbol, ...]:
        """The scalars' symbols."""
        single = {w for w, _ in self.scalars if math.prod(w.shape) == 1}
        names = (w.name if w in single else _name(w.name, index) for w, index in self.scalars)
        return tuple(sp.Symbol(name, real=True) for name in names)

    @cached_property
    def F(self) -> sp.Expr:
        """The output in ``lam`` and ``a``, and in ``NORM`` if the formula has ``|x|^2``."""
        return self.written(self.fields.expr)

    def written(self, expr: sp.Expr) -> sp.Expr:
        """A formula in the fields and the weights, such as one of several outputs, in symbols."""
        windows = list(np.ndindex(*(int(last) + 1 for _, _, last in self.fields.windows)))
        rule = {w[index]: symbol for (w, index), symbol in zip(self.scalars, self.a, strict=True)}
        for (own, index), row in zip(self.filters, self.lam, strict=True):
            rule |= {own.field[(*index, *at) or 0]: s for at, s in zip(windows, row, strict=True)}
        return renamed(written_out(expr), rule)

    @property
    def filter_variances(self) -> tuple[sp.Expr, ...]:
        """Each filter's mean squared norm under the prior."""
        return tuple(own.weights.variance * self.fields.S for own, _ in self.filters)

    @property
    def scalar_variances(self) -> tuple[sp.Expr, ...]:
        return tuple(w.variance for w, _ in self.scalars)

    def entries(self, k: int) -> tuple[np.ndarray | int, ...]:
        """The index that takes filter k out of its tensor, in the order of ``fields.places``."""
        own, index = self.filters[k]
        axes, expressions = zip(*own.fan_in, strict=True) if own.fan_in else ((), ())
        moving = dict(zip(axes, positions(expressions, self.fields.within), strict=True))
        fixed = iter(index)
        return tuple(
            moving[a] if a in moving else next(fixed) for a in range(len(own.weights.shape))
        )

    def split(self, weights: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """W and a, from an array for each tensor."""
        rows = [
            weights[own.weights.name][self.entries(k)] for k, (own, _) in enumerate(self.filters)
        ]
        a = [weights[w.name][index] for w, index in self.scalars]
        return np.reshape(rows, (self.K, -1)), np.array(a, float)

    def joined(self, W: np.ndarray, a: np.ndarray) -> dict[str, np.ndarray]:
        """Undoes ``split``."""
        tensors = (*(own.weights for own in self.fields.filters), *self.fields.scalars)
        weights = {w.name: np.zeros(tuple(map(int, w.shape))) for w in tensors}
        for k, (own, _) in enumerate(self.filters):
            weights[own.weights.name][self.entries(k)] = np.squeeze(W[k])
        for (w, index), value in zip(self.scalars, a, strict=True):
            weights[w.name][index] = value
        return weights


def few_filters(fields: Fields | str, most: int) -> FewFilters | str:
    """Or a clause that says why not. ``most`` bounds the fields, and its square the scalars."""
    if isinstance(fields, str):
        return fields
    if fields.overlapping:
        return f"its windows {fields.entry} overlap"
    K = sum(sp.Mul(*own.shape) for own in fields.filters)
    counts = K * fields.N, sum((sp.Mul(*w.shape) for w in fields.scalars), sp.S.Zero)
    if symbols := sorted(map(str, sp.Tuple(*counts).free_symbols)):
        return f"its size {symbols[0]} is symbolic, and only the fan-in may be"
    if counts[0] > most:
        on = f" on {fields.N} windows" if fields.N > 1 else ""
        return f"it has {K} filters{on}, and the limit is {most} fields"
    if counts[1] > most**2:
        return f"it has {counts[1]} weights beside its filters, and the limit is {most**2}"
    return FewFilters(fields)
