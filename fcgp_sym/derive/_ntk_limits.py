"""Limits of the NTK's test error. Each is a path to a face of the orthant of p and q."""

from functools import cache
from typing import Any, NamedTuple

import sympy as sp

from .._derivation import Derivation, Step, equation
from .._pencil import substitute
from ._ntk_errors import COSTS, ODDS, ORTHANT, TEST_ERROR, E_test, on_orthant, p, q
from ._ntk_kernel import (
    SHORTHAND,
    delta,
    delta_T,
    eta_prime,
    gamma,
    lam,
    noise,
    nu,
    phi,
    psi,
    s,
    u,
    v,
    zeta,
    zeta_T,
)

eps, g = sp.symbols("epsilon g", positive=True)
_FIELD = sp.field([*ORTHANT.symbols, eta_prime, eps], sp.ZZ)[0]
_Path = dict[sp.Symbol, Any]


def _leading_terms(path: _Path) -> dict[sp.Symbol, sp.Expr]:
    """The ratios and the costs along a path, each to its leading order in epsilon."""
    along = {symbol: _FIELD(value) for symbol, value in path.items()}
    terms, k = {}, _FIELD.symbols.index(eps)
    for name in (phi, psi, *COSTS):
        f = substitute(on_orthant()[name], along, _FIELD)
        i, j = (part.tail_degree(k) for part in (f.numer, f.denom))
        ratio = _FIELD.new(f.numer.coeff_wrt(k, i), f.denom.coeff_wrt(k, j)) if f else f
        terms[name] = sp.factor(ratio.as_expr()) * eps ** (i - j if f else 0)
    return terms


def _solve(relation: sp.Expr, unknown: sp.Symbol) -> sp.Expr:
    """The solution of a relation that is linear in the unknown, once its denominator is cleared."""
    slope, offset = sp.Poly(sp.numer(sp.cancel(relation)), unknown).all_coeffs()
    return sp.factor(-offset / slope)


class _Face(NamedTuple):
    """A limit: the test error in terms of v, which is the root of a quadratic with ridge g."""

    error: sp.Expr
    quadratic: sp.Expr
    root: sp.Expr
    ridge: sp.Expr

    def closed_form(self) -> sp.Expr:
        return self.error.subs(v, self.root).subs(g, self.ridge).xreplace(SHORTHAND)

    def steps(self, text: str, path: _Path) -> list[Step]:
        scalings = ", ".join(f"{symbol} -> {value}" for symbol, value in path.items())
        return [
            Step(
                f"{text} Take {scalings} and let epsilon -> 0. One ratio then fixes v, by",
                (equation(self.quadratic, 0), equation(g, self.ridge)),
            ),
            Step(
                "With the root that lies between 0 and 1,",
                (equation(v, self.root), equation(E_test, self.error)),
            ),
        ]


def _face(path: _Path, *, centered: bool = False) -> _Face:
    """Go to the end of a path on which q stays finite, and trade p and q for the ratios."""
    to_v = {q: _solve(ODDS[v] - v, q)}
    terms = {name: term.xreplace(to_v) for name, term in _leading_terms(path).items()}
    finite = [ratio for ratio in (phi, psi) if not terms[ratio].has(eps)]
    ratio = next(ratio for ratio in finite if not terms[ratio].has(p))
    costs = [terms[name].subs(eps, 0) for name in COSTS]
    for other in set(finite) - {ratio}:
        costs = [cost.subs(p, _solve(terms[other] - other, p)) for cost in costs]

    # The ratio has the form it has in linear ridge regression, with some effective ridge.
    linear = on_orthant()[phi].as_expr().subs({delta: 0, lam: g * zeta * s}).xreplace(to_v)
    linear = sp.factor(sp.factor(linear.subs(p, 1 / eps)).subs(eps, 0))
    ridge = _solve(linear - terms[ratio], g)
    quadratic = sp.collect(sp.numer(sp.cancel(ratio - linear)), v)
    a, b, c = sp.Poly(quadratic, v).all_coeffs()
    roots = [(sign * sp.sqrt(b**2 - 4 * a * c) - b) / (2 * a) for sign in (1, -1)]
    (root,) = (root for root in roots if 0 < root.subs({ratio: 1, g: 1}) < 1)

    hidden = next(symbol for symbol in (lam, eta_prime, delta) if ridge.has(symbol))
    shown = _solve(terms[ratio] - ratio, hidden)
    costs = [_compact(cost.subs(hidden, shown)) for cost in costs]
    error = TEST_ERROR.subs({nu: 0 if centered else nu, s: path.get(s, s)})
    error = error.xreplace(dict(zip(COSTS, costs, strict=True)))
    return _Face(error, quadratic, root, ridge)


def _compact(expr: sp.Expr) -> sp.Expr:
    factors = sp.factor(expr).as_powers_dict()
    return sp.Mul(*(sp.collect(f, [phi, psi], sp.factor) ** k for f, k in factors.items()))


def odds() -> Step:
    return Step(
        "Each limit sends the odds p and q of u and v, and the parameters, along a path:",
        (equation(u, ODDS[u]), equation(v, ODDS[v])),
    )


def _limit(title: str, text: str, path: _Path, *, centered: bool = False) -> Derivation:
    face = _face(path, centered=centered)
    return Derivation(title, face.closed_form(), [odds(), *face.steps(text, path)])


_WIDE: _Path = {p: eps * p}


@cache
def large_width() -> Derivation:
    """Derive the test error as psi -> 0."""
    return _limit("Large width", "The width outgrows the data: psi -> 0.", _WIDE)


@cache
def small_width() -> Derivation:
    """Derive the test error as psi -> infinity, for s > 0."""
    return _limit("Small width", "The network is narrow, psi -> oo, and s > 0.", {p: p / eps})


@cache
def first_layer() -> Derivation:
    """Derive the ridgeless test error of the first-layer kernel, centred."""
    path = {s: 1 / eps, lam: SHORTHAND[lam].subs({gamma: 0, s: 1 / eps}), p: eps * p}
    text = "As s -> oo only the first layer's kernel is left, with no ridge; centre the network."
    return _limit("Ridgeless first-layer kernel", text, path, centered=True)


@cache
def second_layer() -> Derivation:
    """Derive the ridgeless test error of the second-layer kernel: random features."""
    paths: list[_Path] = [{s: 0, lam: eps}, {s: 0, lam: eps, p: p / eps}]
    wide, narrow = map(_face, paths)
    steps = [
        odds(),
        *wide.steps("With s = 0 and no ridge, K stays invertible if n1 > m (phi > psi).", paths[0]),
        *narrow.steps("If n1 < m it does not, and u vanishes with the ridge.", paths[1]),
    ]
    result = sp.Piecewise((wide.closed_form(), phi > psi), (narrow.closed_form(), True))
    return Derivation("Ridgeless second-layer kernel", result, steps)


@cache
def large_dataset() -> Derivation:
    """Derive the test error as phi -> 0 at fixed psi, each source to its leading order."""
    terms = {k: t.subs(eps, 1) for k, t in _leading_terms({p: p / eps, q: q / eps}).items()}
    to_psi, to_phi = _solve(terms[psi] - psi, p), _solve(terms[phi] - phi, q)
    costs = {name: sp.factor(terms[name].subs(p, to_psi).subs(q, to_phi)) for name in COSTS}
    error = TEST_ERROR.xreplace(costs)
    path: _Path = {s: 0, p: p / eps}
    floor = _face(path)
    steps = [
        odds(),
        Step(
            "The data outgrow the network: phi -> 0 at fixed psi. For s > 0, p and q grow together "
            "as 1/phi. Each source, to its own leading order, gives",
            equation(E_test, error),
        ),
        *floor.steps("For s = 0 the error has a floor.", path),
    ]
    result = sp.Piecewise((error.xreplace(SHORTHAND), s > 0), (floor.closed_form(), True))
    return Derivation("Large dataset", result, steps)


@cache
def learning_curve() -> Derivation:
    """Derive the test error at large width to second order in phi = n0/m."""
    face = _face(_WIDE)
    root = sp.S.Zero
    for order in (1, 2):
        c = sp.Dummy()
        trial = root + c * phi**order
        root = trial.subs(c, _solve(sp.expand(face.quadratic.subs(v, trial)).coeff(phi, order), c))
    error = face.error.subs(v, root)
    terms = [sp.expand(error.diff(phi, k).subs(phi, 0) / sp.factorial(k)) for k in range(3)]
    series = sum(sp.collect(t, g, sp.factor) * phi**k for k, t in enumerate(terms))
    snr = sp.Symbol("SNR", positive=True)
    plain = series.subs({nu: 0, delta_T: 0, zeta_T: 1})
    steps = [
        Step(
            "At large width, expand the root in phi = n0/m. The ridgeless kernels of one layer "
            "follow the same curve, each with its own g:",
            (equation(g, face.ridge), equation(v, root + sp.O(phi**3))),
        ),
        Step(
            "For a centred network and a linear teacher the error falls as 1/m at a finite "
            "signal-to-noise ratio, and as 1/m^2 without noise:",
            tuple(
                equation(E_test, sp.expand(plain.subs(noise, level)).as_leading_term(phi))
                for level in (1 / snr, 0)
            ),
        ),
        Step("In general, to second order,", equation(E_test, series)),
    ]
    return Derivation("Learning curves", series.subs(g, face.ridge).xreplace(SHORTHAND), steps)
