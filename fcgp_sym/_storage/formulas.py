"""SymPy objects as a table of nodes, each a kind and the rows of its parts.

Only the kinds listed here are ever built, and only from other nodes, so no text reaches SymPy's
parser. A kind's word is part of the file format: when a class moves, change its entry's value.
"""

import pkgutil
from typing import Any

import sympy as sp
from sympy.core.assumptions import _assume_defined
from sympy.core.function import AppliedUndef
from sympy.core.symbol import Str
from sympy.functions.elementary.piecewise import ExprCondPair
from sympy.matrices.expressions.matexpr import MatrixElement
from sympy.matrices.expressions.slice import MatrixSlice

from .._formulas.tables import Table

_OWN = {
    "weights": "_formulas.symbols:Weights",
    "orthogonal weights": "_formulas.symbols:OrthogonalWeights",
    "inputs": "_formulas.symbols:Inputs",
    "entry of a table": "_formulas.tables:TableEntry",
    "log gamma": "_formulas.functions:loggamma",
    "layer": "_formulas.structure:Activity",
    "sum of cases": "_formulas.structure.layer:UnfoldedSum",
    "gaussian matrix": "_algebra.pencil.matrices:Gaussian",
    "complex gaussian matrix": "_algebra.pencil.matrices:ComplexGaussian",
    "orthogonal matrix": "_algebra.pencil.matrices:Orthogonal",
    "unitary matrix": "_algebra.pencil.matrices:Unitary",
    "covariance matrix": "_algebra.pencil.matrices:CovarianceMatrix",
    "symmetric matrix": "derive._cavity.algebra:Symmetric",
    "eigenvalue": "_algebra.pencil.matrices:_Eigenvalue",
    "block trace": "_algebra.pencil.scalarize:_Unknown",
    "mean over a spectrum": "_algebra.pencil.scalarize:Average",
    "mean over a channel": "derive._cumulants.fourth_cumulant:Average",
    "mean over a layer": "derive._kernels.notation:Average",
    "normal distribution": "_numerics.gaussian_table:Phi",
    "orthant probability": "_numerics.gaussian_table:Orthant",
    "verbatim": "_base.display:Verbatim",
    "in order": "_base.display:InOrder",
}
_CONSTANTS = "Pi Exp1 ImaginaryUnit Infinity NegativeInfinity ComplexInfinity NaN EulerGamma"
_CONSTANTS += " GoldenRatio Catalan BooleanTrue BooleanFalse"
# These are built as they were, without the simplifications that SymPy would make.
_UNEVALUATED = "Add Mul Pow Mod Equality Unequality LessThan StrictLessThan GreaterThan"
_UNEVALUATED += " StrictGreaterThan Derivative"
_BARE = "Sum Product Integral Order MatAdd MatMul MatPow Inverse Transpose Adjoint Trace"
_BARE += " Determinant BlockMatrix BlockDiagMatrix HadamardProduct KroneckerProduct"
_PLAIN = "Tuple And Or Not Indexed IndexedBase Idx Lambda Limit Subs UnevaluatedExpr MatrixSymbol"
_PLAIN += " Identity ZeroMatrix OneMatrix ImmutableDenseMatrix ImmutableSparseMatrix Dict"

_FUNCTIONS = {name: getattr(sp.functions, name) for name in sp.functions.__all__}
_CLASSES = {f.__name__: f for f in _FUNCTIONS.values() if isinstance(f, type)}
_CLASSES |= {name: getattr(sp, name) for name in f"{_UNEVALUATED} {_BARE} {_PLAIN}".split()}
_CLASSES |= {"ExprCondPair": ExprCondPair, "MatrixElement": MatrixElement}
_CLASSES |= {"MatrixSlice": MatrixSlice}
_CLASSES |= {"Symbol": sp.Symbol, "Dummy": sp.Dummy}


def _own(word: str) -> type:
    return pkgutil.resolve_name(f"fcgp_sym.{_OWN[word]}")


def _word(node: sp.Basic) -> str:
    kind = type(node)
    if _CLASSES.get(kind.__name__) is kind:
        return kind.__name__
    for word, place in _OWN.items():
        if place.endswith(f":{kind.__name__}") and _own(word) is kind:
            return word
    raise ValueError(f"A formula holds a {kind.__name__}, which cannot be saved; write it out.")


class FormulaWriter:
    """Collects ``rows``. Equal nodes share one, and a node comes after its parts."""

    def __init__(self) -> None:
        self.rows: list[list[Any]] = []
        self._places: dict[tuple[type, sp.Basic], int] = {}

    def add(self, node: sp.Basic) -> int:
        key = type(node), node
        if key not in self._places:
            self.rows.append(self._row(node))
            self._places[key] = len(self.rows) - 1
        return self._places[key]

    def _row(self, node: sp.Basic) -> list[Any]:
        if isinstance(node, sp.Rational):
            return ["Rational", hex(node.p), hex(node.q)]
        if isinstance(node, sp.Float):
            exact = sp.Rational(node)
            return ["Float", hex(exact.p), hex(exact.q), node._prec]
        if isinstance(node, Table):
            return ["Table", node.name, list(node.shape), *map(self.add, node.numbers)]
        if isinstance(node, Str):
            return ["Str", node.name]
        if type(node).__name__ in _CONSTANTS.split():
            return [type(node).__name__]
        if isinstance(node, sp.Symbol):
            number = [str(node.dummy_index)] if isinstance(node, sp.Dummy) else []
            return [_word(node), node.name, node.assumptions0, *number]
        if isinstance(node, AppliedUndef) and not hasattr(node, "_imp_"):
            return ["Function", node.name, dict(node.func._kwargs), *map(self.add, node.args)]
        if type(node).__name__ == "TupleArg":
            return ["Tuple", *map(self.add, node.args)]
        return [_word(node), *map(self.add, node.args)]


def _facts(facts: dict[str, Any]) -> dict[str, bool]:
    """Assumptions only: any other keyword would be an option of SymPy's."""
    return {
        name: bool(fact)
        for name, fact in facts.items()
        if name in _assume_defined and fact is not None
    }


def _built(row: list[Any], nodes: list[sp.Basic]) -> sp.Basic:
    word, *rest = row
    if word in ("Rational", "Float"):
        number = sp.Rational(int(rest[0], 16), int(rest[1], 16))
        return number if word == "Rational" else sp.Float(number, precision=int(rest[2]))
    if word == "Table":
        return Table(str(rest[0]), rest[1], [nodes[k] for k in rest[2:]])
    if word == "Str":
        return Str(str(rest[0]))
    if word in _CONSTANTS.split():
        return getattr(sp.S, word.removeprefix("Boolean").lower() if "Boolean" in word else word)
    if word == "Function":
        return sp.Function(str(rest[0]), **_facts(rest[1]))(*(nodes[k] for k in rest[2:]))
    if word not in _CLASSES and word not in _OWN:
        raise ValueError(f"its formulas hold a {word!r}, which this version does not know")
    kind = _CLASSES.get(word) or _own(word)
    if issubclass(kind, sp.Symbol):
        number = {"dummy_index": int(rest[2])} if kind is sp.Dummy else {}
        return kind(str(rest[0]), **number, **_facts(rest[1]))
    parts = [nodes[k] for k in rest]
    if word in _BARE.split() or kind is MatrixSlice:
        node = sp.Basic.__new__(kind, *parts)
        if issubclass(kind, sp.Sum | sp.Product | sp.Integral):
            node.is_commutative = parts[0].is_commutative
        return node
    if word in _UNEVALUATED.split() or issubclass(kind, sp.Function | sp.Max | sp.Min):
        return kind(*parts, evaluate=False)
    return kind(*parts)


def read_formulas(rows: list[list[Any]]) -> list[sp.Basic]:
    nodes: list[sp.Basic] = []
    for row in rows:
        nodes.append(_built(row, nodes))
    return nodes
