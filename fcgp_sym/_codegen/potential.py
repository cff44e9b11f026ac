"""A generating function and its derivatives, as functions of the flat source tensors."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from .._algebra.wick.calculus import TensorFunction
from .._algebra.wick.tensors import Letter
from .._base.blocks import blocks
from .features import Features
from .tensors import Arrays, Evaluator, FunctionEvaluator


class Potential:
    """``G(T)``, where ``F(u) = G(Phi' u)``. Derivatives are taken symbolically, on first use."""

    def __init__(self, function: TensorFunction, features: Features) -> None:
        self.features, self.value = features, FunctionEvaluator(function)
        inside = [function.polynomial, *(r.matrix for r in function.resolvents.values())]
        variables = set().union(*(p.letters for p in inside)) - set(function.resolvents)
        self._along = {letter: letter.renamed(f"d{letter.name}") for letter in variables}
        self._probes = {letter: letter.renamed(f"probe {letter.name}") for letter in variables}
        self._first = function.derivative(self._probes)

    def _opened(self, function: TensorFunction, summed: bool = False) -> dict[str, Evaluator]:
        batched: set[Letter] = set(self._along.values())
        return {
            letter.name: Evaluator(function.polynomial.opened(probe), batched, summed=summed)
            for letter, probe in self._probes.items()
        }

    @cached_property
    def _second(self) -> TensorFunction:
        return self._first.derivative(self._along)

    @cached_property
    def gradient(self) -> dict[str, Evaluator]:
        return self._opened(self._first, summed=True)

    @cached_property
    def hessian(self) -> dict[str, Evaluator]:
        return self._opened(self._second)

    @cached_property
    def third(self) -> dict[str, Evaluator]:
        return self._opened(self._second.derivative(self._along), summed=True)

    @cached_property
    def hessian_flops(self) -> int:
        """The cost of one product with the Hessian."""
        return sum(part.flops for part in self.hessian.values())

    def at(self, T: np.ndarray) -> "PotentialAt":
        """Raises OutsideDomainError beyond a pole."""
        return PotentialAt(self, T)


class PotentialAt:
    """The potential's value and derivatives at one ``T``."""

    def __init__(self, potential: Potential, T: np.ndarray) -> None:
        self._potential, self._features = potential, potential.features
        self._arrays = self._features.unpack_one(T)
        self.value = float(potential.value(self._arrays))
        self.gradient = self._summed(potential.gradient, self._arrays)

    def _summed(self, parts: dict[str, Evaluator], arrays: Arrays) -> np.ndarray:
        return self._features.pack({name: part(arrays)[None] for name, part in parts.items()}, 1)[0]

    def _chunks(self, V: np.ndarray, parts: dict[str, Evaluator]) -> Iterator[tuple[slice, Arrays]]:
        """Pieces of a batch that keep the contractions' temporaries small."""
        for rows in blocks(len(V), 2 * max([1, *(part.peak for part in parts.values())])):
            along = {f"d{name}": array for name, array in self._features.unpack(V[rows]).items()}
            yield rows, self._arrays | along

    def hessian(self, V: np.ndarray) -> np.ndarray:
        """The Hessian times each row of ``V``."""
        parts, pieces = self._potential.hessian, []
        for rows, arrays in self._chunks(V, parts):
            batch = rows.stop - rows.start
            gradients = {name: part(arrays, batch) for name, part in parts.items()}
            pieces.append(self._features.pack(gradients, batch))
        return pieces[0] if len(pieces) == 1 else np.vstack([V[:0], *pieces])

    def third(self, V: np.ndarray) -> np.ndarray:
        """The third derivative contracted twice with each row of ``V``, summed over the rows."""
        parts = self._potential.third
        pieces = (self._summed(parts, arrays) for _, arrays in self._chunks(V, parts))
        return sum(pieces, np.zeros(V.shape[1]))
