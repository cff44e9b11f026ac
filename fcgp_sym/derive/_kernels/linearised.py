"""The recursion of the kernel to first order in what one channel adds to it."""

import sympy as sp

from ..._formulas.activations import z
from ..._formulas.structure.wide import COV, OWN, Column, Field, Node, Total, WideGraph
from ..._kernels import price
from .._core.derivation import Step, equation
from .notation import Average, Place, mu, nu, tensor, total, value
from .recursion import layer_equations


def contribution(graph: WideGraph, column: Column) -> sp.IndexedBase:
    return tensor(graph, "B", column.layers[0])


def constraint(w: sp.IndexedBase) -> sp.IndexedBase:
    return sp.IndexedBase(f"O_{w.name}")


def _mean(body: sp.Expr) -> sp.Expr:
    factor, rest = body.as_coeff_Mul()
    return factor if rest == 1 else factor * Average(rest)


def _varied(graph: WideGraph, formula: sp.Expr) -> sp.Expr:
    """The change of a formula when each K changes by dK."""
    numbers, step = {layer.name: n for n, layer in enumerate(graph.layers)}, sp.Dummy()

    def between(letter: str, a: sp.Indexed, b: sp.Indexed) -> sp.Expr:
        layers = numbers[a.base.name], numbers[b.base.name]
        if letter != COV and max(graph.level[n] for n in layers) < graph.unsteady:
            return sp.S.Zero
        return tensor(graph, letter, *layers)[
            a.indices[0], b.indices[0], *a.indices[1:], *b.indices[1:]
        ]

    def averaged(body: sp.Expr) -> sp.Expr:
        found = sorted(
            (e for e in body.atoms(sp.Indexed) if e.base.name in numbers),
            key=lambda e: str(e.indices[0]),
        )
        if not found:
            return Average(body)
        a, b, other = found[0], found[-1], sp.Dummy(real=True)
        f, g = body.xreplace({b: other} | {a: z}).as_independent(other, as_Add=False)
        sides = [(a, f, b, g.xreplace({other: z})), (b, g.xreplace({other: z}), a, f)]
        first = sp.S.Zero
        for own, f, partner, g in sides[: len(found)]:
            rule = {
                symbol: _mean(left.xreplace({z: own}) * right.xreplace({z: partner}))
                for symbol, (left, right) in price.averaged(f, g).items()
            }
            rule[price.mean] = Average(own) * int(graph.has_mean(Field(numbers[own.base.name])))
            rule |= {price.variance: between(COV, own, own), price.covariance: between(COV, a, b)}
            first += price.variance_slope().xreplace(rule) * between("dK", own, own)
        return Average(body) + step * (first + rule[price.slopes] * between("dK", a, b))

    fixed = {
        tensor(graph, COV, a, b)
        for a in numbers.values()
        for b in numbers.values()
        if max(graph.level[a], graph.level[b]) < graph.unsteady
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


def _own_part(graph: WideGraph, left: sp.Indexed, column: Column | None = None) -> sp.Expr:
    """The terms of a layer's K in its own weights, with one channel in place of each average.

    A ``column`` keeps only those that read its layers.
    """

    def product(graph: WideGraph, node: Node, here: Place, there: Place) -> sp.Expr:
        return value(graph, node.left, mu, here) * value(graph, node.right, nu, there)

    for n, positions in enumerate(graph.positions):
        rule = graph.rules.get(Node(OWN, Field(n), Field(n)))
        if left.base == tensor(graph, COV, n) and isinstance(rule, Total):
            terms = tuple(
                term
                for term in rule.terms
                if term.source and (column is None or term.source.left.layer in column.layers)
            )
            places = left.indices[2 : 2 + len(positions)], left.indices[2 + len(positions) :]
            return total(graph, Total(terms), *places, product)
    return sp.S.Zero


def _outer(graph: WideGraph, left: sp.Indexed, w: sp.IndexedBase) -> sp.Expr:
    """In the K of an orthogonal tensor's layer, the outer product of that tensor's own field."""
    if left.base != tensor(graph, COV, layer := graph.spheres[w]):
        return sp.S.Zero
    y, middle = sp.IndexedBase(f"y_{w.name}"), 2 + len(graph.positions[layer])
    return y[mu, *left.indices[2:middle]] * y[nu, *left.indices[middle:]]


def _sphere_steps(graph: WideGraph) -> list[Step]:
    if not graph.spheres:
        return []
    text = (
        "A Gaussian matrix is an orthogonal one times an independent factor. With M rows or "
        "columns, whichever are more, that factor makes the tensor's part of K fluctuate as a mean "
        "of M outer products y y does, where y is Gaussian with that part as its covariance. An "
        "orthogonal tensor lacks this, so it counts as a layer of -M channels with the values y:"
    )
    sizes = tuple(equation(sp.Function("M")(w.label), w.dimension) for w in graph.spheres)
    return [Step(text, sizes, assumed="the polar decomposition of a Gaussian matrix")]


def linearised_steps(graph: WideGraph, columns: tuple[Column, ...]) -> list[Step]:
    kernel, changes = layer_equations(graph, COV), []
    for line in kernel:
        outer = sp.Add(*(_outer(graph, line.lhs, w) for w in graph.spheres))
        if (change := _own_part(graph, line.lhs) + outer + _varied(graph, line.rhs)) != 0:
            changes.append(
                equation(sp.IndexedBase(f"d{line.lhs.base.name}")[line.lhs.indices], change)
            )
    groups = [", ".join(graph.layers[n].name for n in column.layers) for column in columns]
    names = [f"{contribution(graph, c)} for {g}" for c, g in zip(columns, groups, strict=True)]
    names += [f"{constraint(w)} for y_{w.name}" for w in graph.spheres]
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
        *_sphere_steps(graph),
        Step(
            "A channel enters the next layer's K by its own values, and the layers above through "
            "their Gaussian averages. Differentiate the recursion, with Price's theorem and "
            "Stein's lemma for those:",
            tuple(changes),
        ),
        Step(
            "Keep the own values of one layer, or of the layers that skip connections join. The dK "
            f"that they give at the output is {'; '.join(names)}."
        ),
    ]


def bias_steps(graph: WideGraph, columns: tuple[Column, ...]) -> list[Step]:
    """The kernel's own term of order 1/width, as ``_kernels.bias`` takes it."""
    sizes = {c: sp.Symbol(contribution(graph, c).name.replace("B", "epsilon")) for c in columns}
    *hidden, output = layer_equations(graph, COV)
    deviations, disturbed, counts = [], [], {}
    for line in hidden:
        added = sp.S.Zero
        parts = [(size, c.count, _own_part(graph, line.lhs, c)) for c, size in sizes.items()]
        for w in graph.spheres:
            parts.append((sp.Symbol(f"epsilon_{w.name}"), -w.dimension, _outer(graph, line.lhs, w)))
        for size, count, own in parts:
            if own != 0:
                name = f"D{line.lhs.base.name[1:]}{size.name.removeprefix('epsilon')}"
                deviations.append(
                    equation(sp.IndexedBase(name)[line.lhs.indices], own - Average(own))
                )
                added += size * deviations[-1].lhs
                counts[size] = count
        disturbed.append(equation(line.lhs, line.rhs + added))
    if not counts:
        return []
    K = sp.Function("K")(*counts)
    term = sp.Add(*(Average(sp.Derivative(K, size, 2)) / (2 * n) for size, n in counts.items()))
    joined = any(len(column.layers) > 1 for column in columns)
    return [
        Step(
            "The recursion is curved, so these fluctuations also move the mean kernel. In the wide "
            "limit, one channel deviates from the average of its layer by",
            tuple(deviations),
        ),
        Step("Run the recursion with a little of each deviation:", (*disturbed, output)),
        Step(
            "The deviations have mean zero, so the kernel's term of order 1/width is the curvature "
            "at epsilon = 0. The series at order 4 has K + Delta K as its second cumulant:",
            equation(sp.Function("Delta")(sp.Symbol("K")), term),
            assumed="a channel does not meet its own deviation through a skip" if joined else None,
        ),
    ]
