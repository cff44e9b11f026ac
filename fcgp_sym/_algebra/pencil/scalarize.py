"""The fixed point as scalar equations, without the unknowns that vanish, repeat or go unused."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp

from .dyson import Dyson
from .fingerprint import PRIME, expansion, independent
from .self_energy import Entry


class Average(sp.Function):
    """The mean of its argument over the spectrum of the covariances."""

    def _latex(self, printer: Any) -> str:
        return rf"\mathbb{{E}}\left[{printer._print(self.args[0])}\right]"


@dataclass(frozen=True)
class System:
    """As many polynomial ``equations`` as there are unknowns, and the traces' ``values``.

    ``unknowns`` maps each to its entry of G, or past the blocks of K. Those in ``pointwise`` are
    entries of ``(Z - H(G))^-1`` that depend on an eigenvalue; an ``Average`` ties them to the rest.
    """

    unknowns: dict[sp.Symbol, Entry]
    pointwise: dict[sp.Symbol, Entry]
    equations: tuple[sp.Eq, ...]
    values: tuple[sp.Expr, ...]

    @property
    def residuals(self) -> list[sp.Expr]:
        return [equation.lhs - equation.rhs for equation in self.equations]


def entry_name(letter: str, entry: Entry, order: int) -> sp.Symbol:
    if entry[0] >= order:
        letter, entry = "K", (entry[0] - order, entry[1] - order)
    separator = "" if max(entry) < 9 else "_"
    return _Unknown(f"{letter}_{entry[0] + 1}{separator}{entry[1] + 1}")


class _Unknown(sp.Symbol):
    """A class of its own, so that it differs from any parameter of the same name."""


def cavity(system: Dyson, entry: Entry, names: Mapping[Entry, sp.Expr]) -> sp.Expr:
    """An entry of ``A - A S K``. The entries that have no name vanish."""
    terms = system.self_energy.cavity_terms(entry)
    return sp.Add(*(c * sp.Mul(*(names.get(x, 0) for x in factors)) for c, factors in terms))


def _needed(system: Dyson) -> list[Entry]:
    """The entries that the outputs depend on, through the equations ``(Z - H(G)) G = 1``."""
    columns, read = defaultdict(set), defaultdict(set)
    for i, l in system.constant:
        columns[i].add(l)
    for i, l, j, k in system.self_energy.links:
        columns[i].add(l)
        read[i, l].add((j, k))
    needed: set[Entry] = set()
    waiting = [entry for output in system.outputs for entry in output.coefficients]
    while waiting:
        i, j = entry = waiting.pop()
        if entry not in needed:
            needed.add(entry)
            for _, factors in system.self_energy.cavity_terms(entry):
                waiting += factors if system.support.issuperset(factors) else ()
            for l in columns[i]:
                if (l, j) in system.support:
                    waiting += [(l, j), *read[i, l]]
    return sorted(needed)


def scalarize(system: Dyson) -> System:
    """Write out the entries of ``(Z - H(G)) G = 1`` and ``K = A - A S K`` that are needed."""
    Z, series = expansion(system)
    entries, n = _needed(system), system.order

    # Entries with one fingerprint, up to sign, share an unknown.
    first: dict[Any, Entry] = {}
    shared: dict[Entry, tuple[int, Entry]] = {}
    for entry in entries:
        mark = series[:, :, *entry]
        opposite = (-mark % PRIME).tobytes()
        if opposite in first:
            shared[entry] = -1, first[opposite]
        else:
            shared[entry] = 1, first.setdefault(mark.tobytes() if mark.any() else entry, entry)
    kept = list(first.values())
    varying = {entry for entry in kept if np.ptp(series[:, :, *entry], axis=1).any()}
    G = {entry: sign * entry_name("G", own, n) for entry, (sign, own) in shared.items()}
    g = {
        e: sign * entry_name("g" if own in varying else "G", own, n)
        for e, (sign, own) in shared.items()
    }

    # Z - H(G), by rows, each entry as a list of terms.
    rows: dict[int, list[tuple[int, sp.Expr]]] = defaultdict(list)
    for (i, l), value in system.constant.items():
        rows[i] += [(l, term) for term in sp.Add.make_args(value)]
    for (i, l, j, k), value in system.self_energy.links.items():
        if (j, k) in G:
            rows[i] += [(l, -term * G[j, k]) for term in sp.Add.make_args(value)]
    left = {(i, j): sp.Add(*(c * g[l, j] for l, c in rows[i] if (l, j) in g)) for i, j in entries}
    left |= {entry: G[entry] - cavity(system, entry, G) for entry in entries if entry[0] >= n}

    # Shared unknowns leave equations over. Keep the shortest that have independent gradients.
    # Those of K come last, since they also have a gradient in G.
    candidates = sorted(entries, key=lambda e: (e[0] >= n, len(sp.Add.make_args(left[e]))))
    gradients = np.zeros((len(entries), len(kept)), dtype=np.int64)
    for gradient, (i, j) in zip(gradients, candidates, strict=True):
        for l, slope in enumerate(Z[i]) if i < n else [(i, 1)]:
            if (l, j) in shared:
                gradient[kept.index(shared[l, j][1])] += shared[l, j][0] * slope
    chosen = sorted(candidates[k] for k in independent(gradients)) if entries else []
    residuals = [left[i, j] - int(i == j < n) for i, j in chosen]

    values = [
        output.offset + sp.Add(*(c * G[entry] for entry, c in output.coefficients.items()))
        for output in system.outputs
    ]
    used = set().union(*(expr.free_symbols for expr in residuals + values))
    pointwise = {g[entry]: entry for entry in kept if entry in varying}
    unknowns = {G[entry]: entry for entry in kept if G[entry] in used}
    averages = [G[e] - Average(g[e]) for e in kept if e in varying and G[e] in used]
    spectral = [*pointwise, *(covariance.eigenvalue for covariance in system.covariances)]

    # An equation that makes one unknown a multiple of another, or a constant, removes it.
    while found := _multiple(residuals, [*unknowns, *pointwise], spectral):
        position, unknown, value = found
        del residuals[position], (pointwise if unknown in pointwise else unknowns)[unknown]
        residuals, averages, values = (
            [sp.expand_mul(e.xreplace({unknown: value})) if e.has(unknown) else e for e in group]
            for group in (residuals, averages, values)
        )
    equations = [_as_equation(residual, [*unknowns, *pointwise]) for residual in residuals]
    equations += [_as_equation(average, list(unknowns)) for average in averages]
    return System(unknowns, pointwise, tuple(equations), tuple(values))


def _multiple(
    residuals: list[sp.Expr], unknowns: list[sp.Symbol], spectral: list[sp.Symbol]
) -> tuple[int, sp.Symbol, sp.Expr] | None:
    """Find an equation ``number * unknown = factor * other``, where ``other`` may be absent."""
    for position, residual in enumerate(residuals):
        terms = sp.Add.make_args(residual)
        if len(terms) > 2:
            continue
        for unknown in reversed(unknowns):
            for term in terms:
                number, rest = term.as_coeff_Mul()
                if rest != unknown:
                    continue
                value = (term - residual) / number
                other = value.as_independent(*unknowns, as_Add=False)[1]
                linear = other == 1 or value == 0 or (other.is_Symbol and other != unknown)
                if linear and (unknown in spectral or not value.has(*spectral)):
                    return position, unknown, value
    return None


def _as_equation(residual: sp.Expr, unknowns: list[sp.Symbol]) -> sp.Eq:
    constant, rest = residual.as_independent(*unknowns, as_Add=True)
    return sp.Eq(rest, -constant, evaluate=False)
