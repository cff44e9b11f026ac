"""Matrix calculus: polynomials, log determinants and resolvents, and their derivatives."""

import functools
import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import sympy as sp

from .tensors import SYMMETRIC_MATRIX, Letter, Polynomial, einsum


@dataclass
class Resolvent:
    """``(I - matrix)^-1`` for a symmetric matrix, and the weight of ``log det(I - matrix)``."""

    matrix: Polynomial
    inverse: sp.MatrixExpr
    log_weight: sp.Expr = sp.S.Zero


@dataclass
class TensorFunction:
    """A polynomial in tensors and in resolvents of them, plus log determinants."""

    polynomial: Polynomial
    resolvents: dict[Letter, Resolvent] = field(default_factory=dict)

    def derivative(self, directions: Mapping[Letter, Letter]) -> "TensorFunction":
        """The derivative when each letter moves along another."""
        moves = {letter: Polynomial.of(direction) for letter, direction in directions.items()}
        changes, parts = dict(moves), []
        for letter, resolvent in self.resolvents.items():
            R, change = Polynomial.of(letter), resolvent.matrix.derivative(moves)
            changes[letter] = R @ change @ R
            if resolvent.log_weight != 0:
                parts.append((R @ change).trace() * -resolvent.log_weight)
        parts.append(self.polynomial.derivative(changes))
        return TensorFunction(
            Polynomial.total(self.polynomial.shape, parts),
            {letter: Resolvent(r.matrix, r.inverse) for letter, r in self.resolvents.items()},
        )

    def at_zero(self, letters: Iterable[Letter]) -> Polynomial:
        """The value where ``letters``, which make up the resolvents' matrices, vanish."""
        rules = {letter: Polynomial(letter.shape) for letter in letters}
        rules |= {letter: Polynomial.identity(letter.shape[0]) for letter in self.resolvents}
        return self.polynomial.substitute(rules)


def from_sympy(expr: sp.Expr, letters: Iterable[Letter]) -> TensorFunction:
    """Read a SymPy scalar or matrix expression in the given letters."""
    named = {letter.name: letter for letter in letters}
    resolvents: dict[sp.MatrixExpr, tuple[Letter, Resolvent]] = {}

    def resolvent(base: sp.MatrixExpr) -> tuple[Letter, Resolvent]:
        if base not in resolvents:
            letter = Letter(f"R{len(resolvents)}", base.shape, SYMMETRIC_MATRIX)
            matrix = Polynomial.identity(base.rows) - read(base)
            resolvents[base] = letter, Resolvent(matrix, sp.Inverse(base))
        return resolvents[base]

    def is_letter(node: sp.Basic) -> bool:
        """A size may have the name of a tensor."""
        letter = named.get(node.name) if isinstance(node, sp.MatrixSymbol | sp.Symbol) else None
        return letter is not None and node.is_Matrix == bool(letter.shape)

    def read(node: sp.Expr) -> Polynomial:
        if is_letter(node):
            return Polynomial.of(named[node.name])
        if isinstance(node, sp.Identity):
            return Polynomial.identity(node.rows)
        if isinstance(node, sp.Transpose):
            return einsum([(read(node.arg), (0, 1))], (1, 0))
        if isinstance(node, sp.Inverse):
            return Polynomial.of(resolvent(node.arg)[0])
        if isinstance(node, sp.MatPow):
            return functools.reduce(operator.matmul, [read(node.base)] * int(node.exp))
        if isinstance(node, sp.MatMul):
            scalar, matrices = node.as_coeff_matrices()
            return functools.reduce(operator.matmul, map(read, matrices)) * scalar
        if isinstance(node, sp.Trace):
            return read(node.arg).trace()
        if isinstance(node, sp.Add):
            return functools.reduce(operator.add, map(read, node.args))
        tensors = [f for f in sp.Mul.make_args(node) if any(map(is_letter, f.free_symbols))]
        scalar = sp.Mul(*(f for f in sp.Mul.make_args(node) if f not in tensors))
        if len(tensors) == 1 and isinstance(tensors[0], sp.log):
            resolvent(tensors[0].args[0].arg)[1].log_weight += scalar
            return Polynomial(())
        return einsum([(read(factor), ()) for factor in tensors], ()) * scalar

    return TensorFunction(read(expr), dict(resolvents.values()))
