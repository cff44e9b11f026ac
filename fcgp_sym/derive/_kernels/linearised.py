"""The recursion of the kernel to first order in what one channel adds to it."""

import itertools
from typing import Any

import sympy as sp

from ..._formulas.structure.wide import COV, OWN, Column, Field, Node, Total, WideGraph
from .._core.derivation import Step, equation
from .notation import Average, mu, nu, tensor, total, value
from .recursion import layer_equations


def contribution(graph: WideGraph, column: Column) -> sp.IndexedBase:
    return tensor(graph, "B", column.layers[0])


def _varied(graph: WideGraph, formula: sp.Expr) -> sp.Expr:
    """The change of a formula when each K changes by dK. A Gaussian obeys the heat equation."""
    numbers, step = {layer.name: n for n, layer in enumerate(graph.layers)}, sp.Dummy()

    def change(a: sp.Indexed, b: sp.Indexed) -> sp.Expr:
        layers = numbers[a.base.name], numbers[b.base.name]
        if max(graph.level[n] for n in layers) < 2:
            return sp.S.Zero
        return tensor(graph, "dK", *layers)[
            a.indices[0], b.indices[0], *a.indices[1:], *b.indices[1:]
        ]

    def averaged(body: sp.Expr) -> sp.Expr:
        found = sorted(
            (e for e in body.atoms(sp.Indexed) if e.base.name in numbers),
            key=lambda e: str(e.indices[0]),
        )
        plain = {e: sp.Dummy(real=True) for e in found}
        first = sp.S.Zero
        for a, b in itertools.combinations_with_replacement(found, 2):
            if (dK := change(a, b)) != 0:
                second = body.xreplace(plain).diff(plain[a], plain[b])
                factor, second = second.xreplace({v: e for e, v in plain.items()}).as_coeff_Mul()
                first += (
                    factor * (Average(second) if second != 1 else 1) * dK / (2 if a == b else 1)
                )
        return Average(body) + step * first

    fixed = {
        tensor(graph, COV, a, b)
        for a in numbers.values()
        for b in numbers.values()
        if graph.level[a] < 2 and graph.level[b] < 2
    }
    rule = {
        e: e + step * sp.IndexedBase(f"d{e.base.name}")[e.indices]
        for e in formula.atoms(sp.Indexed)
        if e.base.name.startswith(f"{COV}_") and e.base not in fixed
    }
    moved = formula.xreplace(rule | {a: averaged(a.args[0]) for a in formula.atoms(Average)})
    return _slope(moved, step)


def _slope(formula: sp.Expr, step: sp.Symbol) -> sp.Expr:
    """The derivative at zero. SymPy's is slow on sums of indexed terms."""
    if not formula.has(step):
        return sp.S.Zero
    if isinstance(formula, sp.Sum):
        inner = _slope(formula.function, step)
        return inner if inner == 0 else formula.func(inner, *formula.limits)
    if formula.is_Add:
        return sp.Add(*(_slope(term, step) for term in formula.args))
    if formula.is_Mul:
        start = [factor.xreplace({step: sp.S.Zero}) for factor in formula.args]
        return sp.Add(
            *(
                sp.Mul(*start[:k], _slope(factor, step), *start[k + 1 :])
                for k, factor in enumerate(formula.args)
            )
        )
    return sp.S.One


def _own_part(graph: WideGraph, left: sp.Indexed) -> sp.Expr:
    """The terms of a layer's K in its own weights, with one channel in place of each average."""

    def product(graph: WideGraph, node: Node, here: Any, there: Any) -> sp.Expr:
        return value(graph, node.left, mu, here) * value(graph, node.right, nu, there)

    for n, positions in enumerate(graph.positions):
        rule = graph.rules.get(Node(OWN, Field(n), Field(n)))
        if left.base == tensor(graph, COV, n) and isinstance(rule, Total):
            terms = tuple(term for term in rule.terms if term.source is not None)
            places = left.indices[2 : 2 + len(positions)], left.indices[2 + len(positions) :]
            return total(graph, Total(terms), *places, product)
    return sp.S.Zero


def linearised_steps(graph: WideGraph, columns: tuple[Column, ...]) -> list[Step]:
    kernel, changes = layer_equations(graph, COV), []
    for line in kernel:
        if (change := _own_part(graph, line.lhs) + _varied(graph, line.rhs)) != 0:
            changes.append(
                equation(sp.IndexedBase(f"d{line.lhs.base.name}")[line.lhs.indices], change)
            )
    groups = [", ".join(graph.layers[n].name for n in column.layers) for column in columns]
    names = (f"{contribution(graph, c)} for {g}" for c, g in zip(columns, groups, strict=True))
    return [
        Step(
            "In the wide limit, one channel of each layer has this covariance between the data "
            "points mu and nu, where <.> is a Gaussian average:",
            kernel,
        ),
        Step(
            "At finite width, each average is over that many channels, and fluctuates. To leading "
            "order the channels are those of the wide limit, and their effects add.",
            assumed="the central limit theorem, layer by layer",
        ),
        Step(
            "A channel enters the next layer's K by its own values, and the layers above through "
            "their Gaussian averages. Differentiate the recursion:",
            tuple(changes),
        ),
        Step(
            "Keep the own values of one layer, or of the layers that skip connections join. The dK "
            f"that they give at the output is {'; '.join(names)}."
        ),
    ]
