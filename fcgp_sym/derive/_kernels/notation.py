"""A graph of moments as equations. A quantity's first two indices are its two data points."""

from collections.abc import Callable, Sequence

import sympy as sp
from sympy.printing.pretty.stringpict import prettyForm, stringPict
from sympy.printing.printer import Printer

from ..._formulas.activations import z
from ..._formulas.structure import Limits, summed
from ..._formulas.structure.wide import (
    COV,
    DOT,
    NTK,
    Field,
    Gaussian,
    Node,
    Pairing,
    Path,
    Product,
    Total,
    WideGraph,
)
from ..._formulas.symbols import Inputs

Place = Sequence[sp.Expr]
mu, nu = sp.symbols("mu nu", integer=True)


class Average(sp.Function):
    """The average over the weights of one channel."""

    def _sympystr(self, printer: Printer) -> str:
        return f"<{printer._print(self.args[0])}>"

    def _latex(self, printer: Printer, exp: str | None = None) -> str:
        power = "" if exp is None else f"^{{{exp}}}"
        return rf"\left\langle {printer._print(self.args[0])} \right\rangle{power}"

    def _pretty(self, printer: Printer) -> prettyForm:
        return prettyForm(*stringPict.next("<", printer._print(self.args[0]), ">"))


def on_point(formula: sp.Expr, point: sp.Expr) -> sp.Expr:
    """Give the input a first index, for the data point."""
    return formula.replace(
        lambda node: isinstance(node, sp.Indexed) and isinstance(node.base, Inputs),
        lambda node: sp.IndexedBase(node.base.name)[point, *node.indices],
    )


def primed(limits: Limits) -> dict[sp.Symbol, sp.Symbol]:
    return {over[0]: sp.Symbol(f"{over[0]}'", integer=True) for over in limits}


def value(graph: WideGraph, field: Field, point: sp.Expr, place: Place) -> sp.Expr:
    """A field in one channel."""
    entry = sp.IndexedBase(graph.layers[field.layer].name, real=True)[point, *place]
    return field.f.xreplace({z: entry})


def tensor(graph: WideGraph, letter: str, *layers: int) -> sp.IndexedBase:
    """A letter with the numbers of some layers; the output needs none."""
    tags = [graph.layers[n].name.removeprefix("z") for n in dict.fromkeys(layers)]
    return sp.IndexedBase(letter if tags == [graph.layers[-1].name] else "_".join([letter, *tags]))


def shown(node: Node) -> tuple[Field, ...]:
    """The two functions that a node averages, as they print."""
    return tuple(Field(n, f.diff(z) if node.kind == DOT else f) for n, f in node[1:])


def entry(graph: WideGraph, node: Node, left: Place, right: Place) -> sp.Expr:
    """A node at two places: a named tensor between two layers, and else an average."""
    kind, a, b = node
    if kind in (COV, NTK) and a.f == b.f == z:
        return tensor(graph, kind, a.layer, b.layer)[mu, nu, *left, *right]
    rule = graph.rules[node]
    if isinstance(rule, Product):
        return entry(graph, rule.slopes, left, right) * entry(graph, rule.source, left, right)
    if isinstance(rule, Total):
        return total(graph, rule, left, right)
    if isinstance(rule, Gaussian):
        a, b = shown(node)
        return Average(value(graph, a, mu, left) * value(graph, b, nu, right))
    means = Average(value(graph, a, mu, left)) * Average(value(graph, b, nu, right))
    means *= int(graph.has_mean(a) and graph.has_mean(b))
    return rule.sign * means + (
        0 if rule.source is None else entry(graph, rule.source, left, right)
    )


def total(
    graph: WideGraph, rule: Total, left: Place, right: Place, read: Callable[..., sp.Expr] = entry
) -> sp.Expr:
    """A sum at two places. ``read`` writes its sources, and has the arguments of ``entry``."""
    return sp.Add(*(_term(graph, term, left, right, read) for term in rule.terms))


def _placed(path: Path, place: Place, taken: set[sp.Basic]) -> dict[sp.Symbol, sp.Expr]:
    """Where a path's indices go. Those of its sum get a prime for as long as they clash."""
    rule = {over[0]: index for over, index in zip(path.positions, place, strict=True)}
    for index, _, _ in path.over:
        rule[index] = index
        while rule[index] in taken:
            rule[index] = sp.Symbol(f"{rule[index]}'", integer=True)
        taken.add(rule[index])
    return rule


def _term(
    graph: WideGraph, term: Pairing, left: Place, right: Place, read: Callable[..., sp.Expr]
) -> sp.Expr:
    """Wick's theorem: the two weights must be the same one, which uses up indices of the sums."""
    a, b, taken = term.left, term.right, sp.Tuple(*left, *right).free_symbols
    first, second = _placed(a, left, taken), _placed(b, right, taken)
    over = {rule[i]: last for p, rule in [(a, first), (b, second)] for i, _, last in p.over}
    body = term.factor
    for i, j in zip(a.index, b.index, strict=True):
        one, other = i.xreplace(first), j.xreplace(second)
        if j in second and over.get(other, -1) == over.get(one) and one != other:
            del over[other]
            second[j] = one
        else:
            body *= sp.KroneckerDelta(one, other)
    body *= on_point(a.gain, mu).xreplace(first) * on_point(b.gain, nu).xreplace(second)
    if term.source is not None:
        places = (sp.Tuple(*p.place).xreplace(rule) for p, rule in [(a, first), (b, second)])
        body *= read(graph, term.source, *places)
    factor, body = body.as_independent(*over, as_Add=False) if over else (1, body)
    return factor * summed(body, [sp.Tuple(index, 0, last) for index, last in over.items()])
