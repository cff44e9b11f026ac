"""The rules that a network's formula must follow."""

import itertools
from collections import Counter

import sympy as sp
from sympy.core.function import AppliedUndef
from sympy.core.relational import Relational
from sympy.functions.special.polynomials import OrthogonalPolynomial
from sympy.logic.boolalg import BooleanAtom, BooleanFunction

from .functions import row_of
from .symbols import Inputs, Weights, as_size
from .tables import TableEntry

Ranges = dict[sp.Symbol, sp.Tuple]

_ALGEBRA = (
    sp.Add,
    sp.Mul,
    sp.Pow,
    sp.Piecewise,
    sp.Tuple,
    BooleanAtom,
    BooleanFunction,
    Relational,
)
_LIFTED = (
    "SymPy lifts a Piecewise out of nested sums, so there write Heaviside or Max in its place, or "
    "name each layer in where=."
)


def range_of(limits: sp.Tuple) -> sp.Expr:
    """The number of values that the index of ``(index, first, last)`` takes."""
    return limits[2] - limits[1] + 1


def check_formula(expr: sp.Expr, output: sp.Tuple | None) -> None:
    """Raise a ValueError unless ``expr`` is a network's formula."""
    tensors = expr.atoms(sp.IndexedBase)
    for tensor in tensors:
        if not isinstance(tensor, Weights | Inputs):
            raise ValueError(f"expr uses {tensor}: declare it with fc.weights or fc.inputs.")
    for name, count in Counter(tensor.name for tensor in tensors).items():
        if count > 1:
            raise ValueError(f"expr has {count} different tensors called {name}; rename them.")
    if not expr.has(Weights):
        hint = f" {_LIFTED}" if expr.has(sp.Sum, sp.Piecewise, sp.nan, sp.zoo) else ""
        raise ValueError(f"expr has no weights; declare them with fc.weights.{hint}")
    if len(expr.atoms(Inputs)) != 1:
        raise ValueError("expr must use exactly one input tensor, declared with fc.inputs.")
    if expr.has(sp.I, sp.nan, sp.oo, -sp.oo, sp.zoo):
        raise ValueError("expr must be real and finite; remove I, nan and oo.")
    if expr.has(AppliedUndef, sp.Product, sp.Integral, sp.Derivative):
        raise ValueError(
            "expr holds an undefined function, Product, Integral or Derivative; write it out with "
            "Sum and SymPy's own functions."
        )

    indices = {limits[0] for total in expr.atoms(sp.Sum) for limits in total.limits}
    parameters = set().union(*(sp.Tuple(*t.args[1:]).free_symbols for t in tensors))
    ranges: Ranges = {}
    if output is not None:
        if len(output) != 3 or not output[0].is_Symbol or output[1] != 0:
            raise ValueError(f"output must be (index, 0, last), like a Sum's limits, not {output}.")
        as_size("the number of outputs", range_of(output))
        ranges[output[0]] = output
    if clash := parameters & (indices | set(ranges)):
        raise ValueError(
            f"expr uses {clash.pop()} as an index and in a shape or variance. A tensor has one "
            "variance: to vary it by entry, multiply the weight by a factor in the formula."
        )
    _check(expr, ranges, indices)


def _check(node: sp.Basic, ranges: Ranges, indices: set[sp.Symbol]) -> None:
    if isinstance(node, sp.Sum):
        for limits in reversed(node.limits):
            if sp.Tuple(*limits[1:]).has(sp.Indexed, *indices, *ranges):
                raise ValueError(
                    f"expr sums over {limits}, whose range varies; sum over a fixed range and "
                    "multiply by a mask such as Heaviside(i - j, 1) for j <= i."
                )
            as_size(f"the length of the sum over {limits[0]} in expr", range_of(limits))
            ranges = ranges | {limits[0]: limits}
        _check(node.function, ranges, indices)
    elif isinstance(node, sp.Indexed):
        for index, size in zip(node.indices, node.base.shape, strict=True):
            _check_index(node, index, size, ranges, indices)
            _check(index, ranges, indices)
    elif isinstance(node, TableEntry):
        for index, size in zip(node.indices, node.table.shape, strict=True):
            _check_index(node, index, sp.Integer(size), ranges, indices)
            _check(index, ranges, indices)
    elif isinstance(node, sp.IndexedBase):
        raise ValueError(f"expr uses {node} without indices; write {node}[...] inside a Sum.")
    elif node in indices and node not in ranges:
        raise ValueError(f"expr uses the index {node} outside its Sum; sum over it. {_LIFTED}")
    else:
        constant = node.is_number and row_of(node) is not None
        if not (isinstance(node, _ALGEBRA) or node.is_Atom or constant):
            _check_function(node)
        for argument in () if node.is_Atom else node.args:
            _check(argument, ranges, indices)
        if node.is_number and (node.is_extended_real is False or node.is_finite is False):
            raise ValueError(f"expr must be real and finite, and its part {node} is not.")


def _check_function(node: sp.Basic) -> None:
    """Refuse a piece that the generated code cannot evaluate, or cannot differentiate."""
    name, row = type(node).__name__, row_of(node)
    if row is None or row.floats is None:
        raise ValueError(
            f"expr holds {node}, and {name} has no form for arrays of real numbers. Write it with "
            "sums, products, powers and the functions that docs/networks.md lists."
        )
    if isinstance(node, OrthogonalPolynomial) and node.args[0].is_integer is False:
        raise ValueError(f"expr holds {node}, whose degree is not an integer; make it one.")
    if any(argument.has(Weights) for argument in node.args[row.orders]):
        raise ValueError(
            f"expr holds {node}, with weights in the order or parameter of {name}, where it has "
            "no derivative. Keep the weights out of that argument."
        )


def _check_index(
    entry: sp.Expr, index: sp.Expr, size: sp.Expr, ranges: Ranges, indices: set[sp.Symbol]
) -> None:
    loose = index.free_symbols - set(ranges)
    in_shapes = entry.base.shape.free_symbols if entry.is_Indexed else set()
    if isinstance(entry, TableEntry):  # symbolic sizes are checked once they are numbers
        in_shapes = sp.Tuple(*ranges.values()).free_symbols
    if index.has(sp.Indexed):
        raise ValueError(
            f"expr holds {entry}, whose index {index} is not an integer that is fixed in advance. "
            "To choose by the input, sum over a new index k and multiply by "
            f"KroneckerDelta(k, {index})."
        )
    if index.is_integer is False:
        raise ValueError(f"expr holds {entry}, whose index {index} is not an integer.")
    if loose & indices or loose - in_shapes:
        hint = f" {_LIFTED}" if loose & indices else ""
        raise ValueError(
            f"expr leaves an index of {entry} free; sum over it, or name it in output= if it "
            f"labels the network's outputs.{hint}"
        )
    if isinstance(index, sp.Mod) and index.is_integer and index.args[1] == size:
        return
    # An index that is linear in each symbol is extreme at the corners; others are tried in full.
    used = [limits for symbol, limits in ranges.items() if index.has(symbol)]
    polynomial = index.as_poly(*(limits[0] for limits in used)) if used else None
    if not used or (polynomial is not None and max(polynomial.degree_list()) <= 1):
        grid = [limits[1:] for limits in used]
    elif all(limit.is_Integer for limits in used for limit in limits[1:]):
        grid = [[sp.Integer(v) for v in range(first, last + 1)] for _, first, last in used]
    else:
        return
    for point in itertools.product(*grid):
        value = index.xreplace({limits[0]: at for limits, at in zip(used, point, strict=True)})
        if value.is_negative or value.is_integer is False or (value - size).expand().is_nonnegative:
            padding = (
                f" For zero padding, read at Mod({index}, {size}) and multiply by "
                f"Heaviside({index}, 1) * Heaviside({size - 1 - index}, 1)."
            )
            raise ValueError(
                f"expr holds {entry}, whose index {index} reaches {value}; indices run from 0 to "
                f"{size - 1}, so sum over (index, 0, size - 1).{padding * (len(used) > 1)}"
            )
