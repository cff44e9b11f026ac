"""The exponent of a learning curve, for a spectrum and a target that fall as powers."""

from collections.abc import Mapping
from functools import cache

import sympy as sp

from .._core.derivation import Derivation, Step, equation, recorded
from .spectrum import B, D, V, g, label_noise, lam, learning_curve, n, noise, s

a, b, k, r = sp.symbols("a b k r", positive=True)
_RIDGE = sp.Symbol("noise", nonnegative=True)  # unlike the learning curve's, it may be zero
_ABOVE_ONE = {x: 1 + sp.Dummy(positive=True) for x in (a, b)}


def _least(*orders: sp.Expr) -> sp.Expr:
    """``Min``, without those that a > 1 and b > 1 rule out."""
    distinct = list(dict.fromkeys(map(sp.expand, orders)))

    def beaten(order: sp.Expr) -> bool:
        return any(
            sp.factor((order - other).xreplace(_ABOVE_ONE)).is_positive for other in distinct
        )

    return sp.Min(*(sp.factor(order) for order in distinct if not beaten(order)))


def _order(expr: sp.Expr, orders: Mapping[sp.Symbol, sp.Expr]) -> sp.Expr:
    """The leading power of a small number in a rational function, given those of its symbols."""
    parts = [_order(part, orders) for part in expr.args]
    if expr.is_Add:
        return _least(*parts)
    return parts[0] * expr.exp if expr.is_Pow else sp.Add(*parts, orders.get(expr, 0))


def _order_of_sum(summand: sp.Expr) -> sp.Expr:
    """In s. The sum comes from the modes with lambda near s, or else from the first few."""
    front = {s: sp.S.One, lam: sp.S.One, g: b / (2 * a)}
    return _least(_order(summand, front) - 1 / a, _order(summand, {s: sp.S.One}))


class ScalingExponent(Derivation):
    """``expr`` is beta in ``error ~ n^-beta``, by cases. ``regimes`` has each case by name."""

    def __init__(self) -> None:
        law = learning_curve()
        in_s = {name: _order_of_sum(law.sums[name]) for name in (V, D, B)}
        side, error = law.fixed_point.rhs, law.expr[2]

        def in_n(decay: sp.Expr) -> dict[sp.Symbol, sp.Expr]:
            """The orders in 1/n, where s has this one."""
            return {n: sp.S.NegativeOne} | {name: decay * order for name, order in in_s.items()}

        def exponent(decay: sp.Expr, labels: sp.Expr) -> sp.Expr:
            terms = sp.Add.make_args(sp.expand(sp.numer(error)).subs(label_noise, labels))
            below = _order(sp.denom(error), in_n(decay))
            orders = (_order(term, in_n(decay)) - below for term in terms)
            return _least(*(case for order in orders for case in _cases(order)))

        decays = [sp.solve(r - _order(side.subs(noise, x), in_n(r)), r)[0] for x in (0, noise)]
        unlearned = sp.Dummy(positive=True)  # the order of B in s
        free = in_n(r) | {B: r * unlearned}
        bias, scatter = (_order(term, free) for term in sp.Add.make_args(sp.numer(error)))
        (best,) = sp.solve(bias - scatter, r)
        balance = (best * unlearned).subs(unlearned, sp.Min(*_cases(a * in_s[B])) / a).together()
        self.regimes = {
            "noiseless": exponent(decays[0], sp.S.Zero),
            "ridge": exponent(decays[1], sp.S.Zero),
            "interpolating noise": exponent(decays[0], label_noise),
            "noisy": exponent(decays[1], label_noise),
            "best ridge": balance,
        }
        plain, clean = sp.Eq(_RIDGE, 0), sp.Eq(label_noise, 0)
        cases = plain & clean, clean, plain, True
        result = sp.Piecewise(*zip(self.regimes.values(), cases, strict=False))
        steps = [
            Step(
                "Let the kernel's eigenvalues and the target's coefficients fall as powers, with "
                "a > 1 and b > 1:",
                (equation(lam, k**-a), equation(g**2, k**-b)),
            ),
            Step(
                "The learning curve has this fixed point and this test error:",
                (law.fixed_point, equation("error", error)),
            ),
            Step(
                "For small s, a sum comes from the s^(-1/a) modes with lambda near s, or from the "
                "first few. Up to a constant, or a logarithm where the two tie,",
                tuple(equation(name, s**order) for name, order in in_s.items()),
            ),
            Step(
                "Let s fall as n^-r. The fixed point gives r without noise in the likelihood, and "
                "with it:",
                tuple(equation(r, decay) for decay in decays),
            ),
            Step(
                "The shares sum to n at most. Under a power law their squares, D, sum to a fixed "
                "fraction of that, so n - D is of the order of n.",
                assumed="sums as integrals",
            ),
            Step(
                "Against noisy labels, the best noise changes with n so that the error's two terms "
                "balance. The error then falls with the exponent",
                equation("beta_best", balance),
            ),
            Step(
                "At a fixed noise, the error falls as n^-beta, with",
                equation("beta", result),
            ),
        ]
        super().__init__("Scaling exponent", result, steps, conditions=[a > 1, b > 1])


def _cases(order: sp.Expr) -> list[sp.Expr]:
    """The values of an order, which grows with the one ``Min`` that it may hold."""
    return [order.subs(least, x) for least in order.atoms(sp.Min) for x in least.args] or [order]


@recorded("derive.scaling_exponent")
@cache
def scaling_exponent() -> ScalingExponent:
    """Derive beta in ``error ~ n^-beta``, for eigenvalues ``k^-a`` and a target's powers ``k^-b``.

    It depends on whether the likelihood has ``noise``, and whether the labels have. ``.regimes``
    names the four cases, and adds the "best ridge" for noisy labels. Where the arguments of a
    ``Min`` tie, the law has a logarithm too.

    >>> beta = fc.derive.scaling_exponent().lambdify()
    >>> float(beta(a=2, b=2.5, noise=0, label_noise=0))
    1.5
    """
    return ScalingExponent()
