"""The operator-valued fixed point of a pencil (Far, Oraby, Bryc and Speicher 2006).

With ``G[i, j]`` the normalised trace of block (i, j) of the pencil's inverse,

    G = E[(Z - H(G))^-1]

where Z is the pencil's part that is not random, E takes the normalised trace of each block, and the
self-energy H pairs each random matrix with its adjoint.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp

from .letters import Letter
from .linearize import Output, Pencil
from .matrices import CovarianceMatrix
from .self_energy import Entry, SelfEnergy

SOURCE = "Far, Oraby, Bryc and Speicher"


@dataclass(frozen=True)
class Dyson:
    """The fixed point, with ``self_energy`` and ``outputs`` cut down to the ``support`` of G."""

    constant: dict[Entry, sp.Expr]
    fixed: dict[tuple[Letter, int, int], sp.Expr]
    self_energy: SelfEnergy
    support: frozenset[Entry]
    inverted: tuple[int, ...]
    covariances: tuple[CovarianceMatrix, ...]
    outputs: tuple[Output, ...]

    @property
    def order(self) -> int:
        return self.self_energy.order

    def matrix(self, G: Callable[[Entry], sp.Expr]) -> sp.Matrix:
        """``Z - H(G)`` at one eigenvalue of the covariances."""
        M = sp.Matrix(self.order, self.order, lambda i, j: self.constant.get((i, j), 0))
        for (i, l, j, k), value in self.self_energy.links.items():
            M[i, l] -= value * G((j, k))
        return M

    def diff(self, parameter: sp.Symbol) -> "Dyson":
        """The fixed point of ``[[G, dG], [0, G]]``, whose outputs are the derivatives."""
        n = self.order

        def doubled(entries: dict[Any, sp.Expr]) -> Iterator[tuple[Any, sp.Expr]]:
            for (*letter, i, j), value in entries.items():
                yield from (((*letter, i, j), value), ((*letter, i + n, j + n), value))
                yield (*letter, i, j + n), value.diff(parameter)

        outputs = [
            Output(
                output.offset.diff(parameter),
                {(i, j + n): c for (i, j), c in output.coefficients.items()}
                | {entry: c.diff(parameter) for entry, c in output.coefficients.items()},
            )
            for output in self.outputs
        ]
        inverted = self.inverted + tuple(i + n for i in self.inverted)
        constant, fixed = dict(doubled(self.constant)), dict(doubled(self.fixed))
        energy = self.self_energy.diff(parameter)
        return _pruned(constant, fixed, energy, inverted, self.covariances, outputs)


def dyson(pencil: Pencil) -> Dyson:
    """Derive the fixed point of a pencil."""
    energy = SelfEnergy.of(len(pencil.sizes), pencil.random)
    return _pruned(
        pencil.constant, pencil.fixed, energy, pencil.inverted, pencil.covariances, pencil.outputs
    )


def _pruned(
    constant: dict[Entry, sp.Expr],
    fixed: dict[tuple[Letter, int, int], sp.Expr],
    energy: SelfEnergy,
    inverted: tuple[int, ...],
    covariances: tuple[CovarianceMatrix, ...],
    outputs: Iterable[Output],
) -> Dyson:
    constant = {entry: value for entry, value in constant.items() if value != 0}
    fixed = {place: value for place, value in fixed.items() if value != 0}
    energy, pattern = energy.pruned([*constant, *(place[1:] for place in fixed)])
    alive = frozenset((i, j) for i, j in np.argwhere(pattern).tolist())
    outputs = tuple(
        Output(o.offset, {e: c for e, c in o.coefficients.items() if e in alive and c != 0})
        for o in outputs
    )
    return Dyson(constant, fixed, energy, alive, inverted, covariances, outputs)
