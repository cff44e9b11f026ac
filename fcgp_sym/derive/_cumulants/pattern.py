"""A guessed formula for the cumulants, held against their enumeration."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import sympy as sp

from ..._algebra.wick.diagrams import MAX_WORK
from ..._base.checks import integer, rationalise, symbolic
from ..._base.parsing import parse
from ..._base.progress import progress
from ..._formulas.symbols import Scalar
from ..._networks.network import Network, require_network
from .cumulant import cumulant

Guess: TypeAlias = str | Scalar | Callable[[sp.Integer], str | Scalar]


@dataclass(frozen=True)
class Counterexample:
    """The first place where a guess fails: ``quantity`` is "count" or "coefficient"."""

    quantity: str
    m: int
    order: int
    guessed: sp.Expr
    found: sp.Expr


@dataclass(frozen=True)
class PatternCheck:
    """True if the guess holds. ``through`` is the highest order at which it was seen to hold."""

    through: int
    counterexample: Counterexample | None = None

    @property
    def holds(self) -> bool:
        return self.counterexample is None

    def __bool__(self) -> bool:
        return self.holds

    def __repr__(self) -> str:
        if (bad := self.counterexample) is None:
            return f"holds through order {self.through}"
        return (
            f"fails at order {bad.order} (m = {bad.m}): the {bad.quantity} is {bad.found}, "
            f"not {bad.guessed}"
        )


def _formula(name: str, guess: Guess, net: Network) -> Callable[[int], sp.Expr]:
    """A guess as a function of m. Its symbols are matched to the network's by name."""
    symbols = {symbol.name: symbol for symbol in net.free_symbols}
    problem = (
        f"{name} must be a formula in m and the network's symbols "
        f"({', '.join(sorted(symbols)) or 'none'}), or a function of m, not {guess!r}."
    )

    def at(m: int) -> sp.Expr:
        known = symbols | {"m": sp.Integer(m)}
        try:
            value = (
                guess(known["m"]) if callable(guess) and not isinstance(guess, sp.Expr) else guess
            )
            value = parse(value, known) if isinstance(value, str) else symbolic(name, value)
        except (ValueError, TypeError) as error:
            raise ValueError(problem) from error
        if not isinstance(value, sp.Expr) or any(s.name not in known for s in value.free_symbols):
            raise ValueError(problem)
        return rationalise(value.subs({s: known[s.name] for s in value.free_symbols}).doit())

    return at


def check_pattern(
    net: Network,
    *,
    count: Guess | None = None,
    coefficient: Guess | None = None,
    order: Guess = "2*m",
    through: int = 20,
    start: int = 1,
    max_work: float = MAX_WORK,
) -> PatternCheck:
    """Check a guessed pattern in m against the enumerated cumulants, for m from ``start`` up.

    Each formula is a SymPy expression, a function of m, or a string. A string is read as
    arithmetic and SymPy's mathematical functions, and never run.

    - ``count``: the number of connected pairings.
    - ``coefficient``: the sum of their coefficients. Where the cumulant is one diagram, this is
      that diagram's coefficient.
    - ``order``: the cumulant that m stands for. Orders up to ``through`` are checked.

    The result is true if the guess holds, and otherwise has a ``counterexample``.

    >>> fc.derive.check_pattern(fc.LinearCNN(), count="factorial(2*m - 1)", through=8)
    holds through order 8
    """
    require_network(net)
    named = {"count": count, "coefficient": coefficient}
    guesses = {name: _formula(name, g, net) for name, g in named.items() if g is not None}
    if not guesses:
        raise ValueError("Give a guess to check, as count= or coefficient=.")
    order_at, through, reached = _formula("order", order, net), integer("through", through), 0
    for m in progress(itertools.count(integer("start", start, minimum=0)), unit=" orders"):
        r = integer(f"order at m = {m}", order_at(m), minimum=reached + 1)
        if r > through:
            break
        found = cumulant(net, r, max_work=max_work)
        total = sp.factor(sp.Add(*(diagram.coefficient for diagram in found.diagrams)))
        for name, guess in guesses.items():
            value = sp.Integer(found.n_terms) if name == "count" else total
            if sp.simplify(guess(m) - value) != 0:
                return PatternCheck(reached, Counterexample(name, m, r, guess(m), value))
        reached = r
    if not reached:
        raise ValueError(f"through={through} is below the first order, {r}; raise it.")
    return PatternCheck(reached)
