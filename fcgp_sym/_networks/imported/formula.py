"""From the output's ``Tensor`` to a ``Network``: its steps, its priors and its indices' names."""

from collections.abc import Iterator, Mapping, Sequence

import sympy as sp

from ..._formulas.structure import Activity, entries, renamed, summed
from ..._formulas.structure.layer import bound_in, fresh_names, outer_sums
from ..._formulas.symbols import Inputs, Weights
from ..network import Network
from .indices import BATCH, Axis, Index, axis, length, place
from .tensor import Step, Tensor

_LETTERS = "ilmpqruvhgbe"  # for an index whose own name is taken


def _steps(expr: sp.Expr) -> list[Step]:
    """Those that a formula depends on, in the order in which they were made."""
    found: set[Step] = set()
    waiting = [expr]
    while waiting:
        new = waiting.pop().atoms(Step) - found
        found |= new
        waiting += [step.formula for step in new]
    return sorted(found, key=lambda step: step.label.dummy_index)


def _fan_ins(
    node: sp.Basic, over: Axis = (), around: Axis | None = None
) -> Iterator[tuple[str, int]]:
    """Each tensor that multiplies data, with the number of its entries in one sum.

    ``over`` has the indices of all sums above the node, and ``around`` those above that product.
    """
    if isinstance(node, sp.Indexed):
        if around is not None and isinstance(node.base, Weights):
            own = [i for i in around if node.has(i)] or [i for i in over if node.has(i)]
            yield node.base.name, length(own)
        return
    over += tuple(node.variables) if isinstance(node, sp.Sum) else ()
    for part in node.args:
        meets = node.is_Mul and node.has(Inputs, Step) and not part.has(Inputs, Step)
        yield from _fan_ins(part, over, over if meets else around)


def _cut(position: sp.Expr, size: int) -> Sequence[sp.Expr]:
    """The indices of a position that runs over a whole axis in several; else itself."""
    indices = sorted(position.atoms(Index), key=position.coeff, reverse=True)
    whole = indices and length(indices) == size and place(indices) == position
    return indices if whole else [position]


def _with_prior(uses: Sequence[sp.Indexed], variance: sp.Expr) -> dict[sp.Basic, sp.Basic]:
    """Each use of one tensor, in a tensor of that variance.

    An axis that all uses read as ``N c + i`` becomes two, so that the theories see the channels.
    """
    base, shape = uses[0].base, list[int]()
    indices: list[list[sp.Expr]] = [[] for _ in uses]
    for dim, size in enumerate(base.shape):
        cuts = [_cut(use.indices[dim], size) for use in uses]
        sizes = {tuple(i.size for i in cut) if len(cut) > 1 else (size,) for cut in cuts}
        alike = len(sizes) == 1
        shape += sizes.pop() if alike else [size]
        for own, cut, use in zip(indices, cuts, uses, strict=True):
            own += cut if alike else [use.indices[dim]]
    tensor = Weights(base.name, shape, variance)
    return {use: tensor[tuple(own)] for use, own in zip(uses, indices, strict=True)}


def _with_sums(expr: sp.Expr) -> sp.Expr:
    rule = {own: summed(_with_sums(own.function), own.limits) for own in outer_sums(expr)}
    return renamed(expr, rule)


def network(
    output: Tensor, known: Mapping[str, int | None], var_w: sp.Expr, var_b: sp.Expr
) -> Network:
    """The network whose outputs are all the entries of a tensor at one point, in a row.

    ``known`` has some tensors' fan-ins, or None for a bias. The others' are read in the formula.
    """
    head = axis("k", length(output.indices) // BATCH.size)
    rows = output.reshaped([BATCH.size, length(head)])
    expr = (rows.closed() if len(rows.axes[1]) > 1 else rows).at([(BATCH,), head])
    steps = _steps(expr)
    formulas = sp.Tuple(*(step.formula for step in steps), expr)
    if not formulas.has(Weights):
        raise ValueError(
            "model's output depends on no weights: buffers, frozen parameters and a norm's gain "
            "and shift are constants."
        )

    fan_ins = {**dict(reversed(list(_fan_ins(formulas)))), **known}  # the first use counts
    rule: dict[sp.Basic, sp.Basic] = {}
    for base, uses in sp.sift(entries(formulas, Weights), lambda use: use.base).items():
        fan_in = fan_ins.get(base.name)
        rule |= _with_prior(uses, var_b if fan_in is None else var_w / fan_in)
    named = (*formulas.atoms(Weights, Inputs), *sp.Tuple(var_w, var_b).free_symbols)
    taken = {part.name for part in named}
    labels = fresh_names(sp.symbols(f"z1:{len(steps) + 1}"), taken).values()
    bases = {step: Activity(z.name, step.shape) for step, z in zip(steps, labels, strict=True)}

    def plain(formula: sp.Expr, free: Axis) -> tuple[list[sp.Basic], sp.Expr]:
        letters = fresh_names([*free, *bound_in(formula)], set(taken), _LETTERS)
        formula = renamed(renamed(formula, rule), letters | bases)
        return [letters[index] for index in free], _with_sums(formula)

    where = {}
    for step in steps:
        indices, formula = plain(step.formula, step.own)
        where[bases[step][indices]] = formula
    indices, formula = plain(expr, head)
    return Network(formula, output=(*indices, 0, length(head) - 1) if head else None, where=where)
