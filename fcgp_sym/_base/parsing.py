"""Read a formula from text without running it."""

import ast
import operator
import re
from collections.abc import Mapping
from typing import Any

import sympy as sp

_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.BitAnd: sp.And,
    ast.BitOr: sp.Or,
    ast.Lt: sp.Lt,
    ast.LtE: sp.Le,
    ast.Gt: sp.Gt,
    ast.GtE: sp.Ge,
    ast.Eq: sp.Eq,
    ast.NotEq: sp.Ne,
}
_OTHERS = "Sum Product Rational Integer S Eq Ne summation product"
_FUNCTIONS = {name: getattr(sp.functions, name) for name in sp.functions.__all__}
_FUNCTIONS |= {name: getattr(sp, name) for name in [*_OTHERS.split(), "Mod"]}
_FUNCTIONS |= {"abs": sp.Abs, "max": sp.Max, "min": sp.Min}
_CONSTANTS = {"pi": sp.pi, "E": sp.E, "oo": sp.oo}


def parse(text: str, known: Mapping[str, Any]) -> Any:
    """Numbers, names, arithmetic and SymPy's mathematical functions; anything else is a ValueError.

    A name that is not ``known`` becomes a symbol. ``^`` is a power, and ``!`` a factorial.
    """

    def read(node: ast.AST) -> Any:
        match node:
            case ast.Constant(bool() as value):
                return sp.true if value else sp.false
            case ast.Constant(int() | float() as value):
                return sp.Rational(repr(value))
            case ast.Name(name):
                return {**_CONSTANTS, **known}.get(name, sp.Symbol(name))
            case ast.Tuple(items):
                return sp.Tuple(*map(read, items))
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](read(operand))
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if (
                type(op) in _OPERATORS
            ):
                return _OPERATORS[type(op)](read(left), read(right))
            case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
                return _FUNCTIONS[name](*map(read, arguments))
            case ast.Attribute(operand, "factorial" | "factorial2" as name):
                return _FUNCTIONS[name](read(operand))
        raise ValueError(f"{ast.unparse(node)} is not part of a formula")

    # An attribute is Python's only postfix operator.
    written = re.sub("!(?!=)", " .factorial ", text.replace("!!", " .factorial2 "))
    try:
        return read(ast.parse(written.replace("^", "**").strip(), mode="eval").body)
    except SyntaxError as error:
        raise ValueError(f"{text!r} is not a formula: {error.msg}") from None
