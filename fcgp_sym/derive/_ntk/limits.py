"""Limits of the NTK's test error. Each is a path to a face of the orthant of p and q."""

from functools import cache
from typing import NamedTuple

import sympy as sp

from ..._algebra.pencil import substitute
from ..._formulas.symbols import Scalar
from .._core.derivation import Derivation, Step, equation
from .errors import COSTS, ODDS, ORTHANT, TEST_ERROR, E_test, on_orthant, p, q
from .kernel import (
    SHORTHAND,
    delta,
    delta_T,
    eta_prime,
    gamma,
    in_constants,
    lam,
    noise,
    nu,
    phi,
    psi,
    readable,
    s,
    stated,
    u,
    v,
    zeta,
    zeta_T,
)

eps, f, g = sp.symbols("epsilon f g", positive=True)
V = sp.Function("V")
_LONGEST = 30  # operations in a formula that still fits on a line
_FIELD = sp.field([*ORTHANT.symbols, eta_prime, eps], sp.ZZ)[0]
_Path = dict[sp.Symbol, Scalar]


def _leading_terms(path: _Path) -> dict[sp.Symbol, sp.Expr]:
    """The ratios and the costs along a path, each to its leading order in epsilon."""
    along = {symbol: _FIELD(value) for symbol, value in path.items()}
    terms, k = {}, _FIELD.symbols.index(eps)
    for name in (phi, psi, *COSTS):
        h = substitute(on_orthant()[name], along, _FIELD)
        i, j = (part.tail_degree(k) for part in (h.numer, h.denom))
        ratio = _FIELD.new(h.numer.coeff_wrt(k, i), h.denom.coeff_wrt(k, j)) if h else h
        terms[name] = sp.factor(ratio.as_expr()) * eps ** (i - j if h else 0)
    return terms


def _solve(relation: sp.Expr, unknown: sp.Symbol) -> sp.Expr:
    """The solution of a relation that is linear in the unknown, once its denominator is cleared."""
    slope, offset = sp.Poly(sp.numer(sp.cancel(relation)), unknown).all_coeffs()
    return sp.factor(-offset / slope)


def _in_v(expr: sp.Expr) -> sp.Expr:
    return expr.xreplace({q: _solve(ODDS[v] - v, q)})


@cache
def _linear_ridge() -> tuple[sp.Expr, sp.Expr, sp.Expr]:
    """Linear ridge regression: its ratio f given v, that as a quadratic, and the physical root."""
    ratio = _in_v(on_orthant()[phi].as_expr().subs({delta: 0, lam: g * zeta * s}))
    ratio = sp.factor(sp.factor(ratio.subs(p, 1 / eps)).subs(eps, 0))
    quadratic = sp.collect(sp.numer(sp.cancel(f - ratio)), v)
    a, b, c = sp.Poly(quadratic, v).all_coeffs()
    roots = [(sign * sp.sqrt(b**2 - 4 * a * c) - b) / (2 * a) for sign in (1, -1)]
    (root,) = (root for root in roots if 0 < root.subs({f: 1, g: 1}) < 1)
    return ratio, quadratic, root


def preliminaries() -> list[Step]:
    """What all the limits share."""
    _, quadratic, root = _linear_ridge()
    return [
        Step(
            "Each limit sends the parameters, and the odds p and q of u and v, along a path as "
            "epsilon -> 0:",
            (equation(u, ODDS[u]), equation(v, ODDS[v])),
        ),
        Step(
            "Where q stays finite, one ratio f then fixes v as in linear regression with an "
            "effective ridge g. Call the root that lies between 0 and 1 V:",
            (equation(quadratic, 0), equation(V(f, g), root)),
        ),
    ]


class _Face(NamedTuple):
    """A limit: the test error in terms of the costs, and those in terms of v = V(ratio, ridge)."""

    total: sp.Expr
    costs: dict[sp.Symbol, sp.Expr]
    ratio: sp.Symbol
    ridge: sp.Expr

    @property
    def error(self) -> sp.Expr:
        return self.total.xreplace(self.costs)

    def closed_form(self) -> sp.Expr:
        root = _linear_ridge()[2].xreplace({f: self.ratio, g: self.ridge})
        return self.error.xreplace({v: root})

    def step(self, text: str, path: _Path) -> Step:
        scalings = ", ".join(f"{symbol} -> {value}" for symbol, value in path.items())
        error = [equation(E_test, self.error)]
        if sp.count_ops(self.error) > _LONGEST:
            costs = (equation(*pair) for pair in self.costs.items() if self.total.has(pair[0]))
            error = [*costs, equation(E_test, self.total)]
        root = stated(v, V(self.ratio, self.ridge))
        return Step(f"{text} Take {scalings}:", (root, *error))


def _face(path: _Path, *, centered: bool = False) -> _Face:
    """Go to the end of a path on which q stays finite, and trade p and q for the ratios."""
    terms = {name: _in_v(term) for name, term in _leading_terms(path).items()}
    finite = [ratio for ratio in (phi, psi) if not terms[ratio].has(eps)]
    ratio = next(ratio for ratio in finite if not terms[ratio].has(p))
    costs = {name: terms[name].subs(eps, 0) for name in COSTS}
    for other in set(finite) - {ratio}:
        costs = {name: c.subs(p, _solve(terms[other] - other, p)) for name, c in costs.items()}

    ridge = _solve(_linear_ridge()[0] - terms[ratio], g)
    hidden = next(symbol for symbol in (lam, eta_prime, delta) if ridge.has(symbol))
    shown = _solve(terms[ratio] - ratio, hidden)
    inside = dict.fromkeys([*_FIELD.symbols, v], sp.S.Half) | {eta_prime: sp.S.One}
    point = {name: terms[name].xreplace(inside) for name in finite}
    costs = {name: readable(c.subs(hidden, shown), point, phi, psi) for name, c in costs.items()}
    total = TEST_ERROR.subs({nu: 0 if centered else nu, s: path.get(s, s)})
    return _Face(total, costs, ratio, ridge)


def _limit(
    title: str, text: str, path: _Path, *conditions: sp.Basic, centered: bool = False
) -> Derivation:
    face = _face(path, centered=centered)
    steps = [*preliminaries(), face.step(text, path)]
    return in_constants(title, face.closed_form(), steps, *conditions)


_WIDE: _Path = {p: eps * p}


@cache
def large_width() -> Derivation:
    """Derive the test error as psi -> 0."""
    return _limit("Large width", "The width outgrows the data: psi -> 0.", _WIDE)


@cache
def small_width() -> Derivation:
    """Derive the test error as psi -> infinity, for s > 0."""
    text = "The network is narrow, psi -> oo, and s > 0."
    return _limit("Small width", text, {p: p / eps}, s > 0)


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
        *preliminaries(),
        wide.step("With s = 0 and no ridge, K stays invertible if n1 > m (phi > psi).", paths[0]),
        narrow.step("If n1 < m it does not, and u vanishes with the ridge.", paths[1]),
    ]
    result = sp.Piecewise((wide.closed_form(), phi > psi), (narrow.closed_form(), True))
    return in_constants("Ridgeless second-layer kernel", result, steps)


@cache
def large_dataset() -> Derivation:
    """Derive the test error as phi -> 0 at fixed psi and s > 0, each source to leading order."""
    terms = {k: t.subs(eps, 1) for k, t in _leading_terms({p: p / eps, q: q / eps}).items()}
    to_psi, to_phi = _solve(terms[psi] - psi, p), _solve(terms[phi] - phi, q)
    costs = {name: sp.factor(terms[name].subs(p, to_psi).subs(q, to_phi)) for name in COSTS}
    error = TEST_ERROR.xreplace(costs)
    step = Step(
        "The data outgrow the network: phi -> 0 at fixed psi. For s > 0, p and q grow together as "
        "1/phi. Each source, to its own leading order, gives",
        equation(E_test, error),
    )
    return in_constants("Large dataset", error, [preliminaries()[0], step], s > 0)


@cache
def second_layer_floor() -> Derivation:
    """Derive the test error as phi -> 0 at fixed psi, for s = 0."""
    text = "With no first-layer kernel, the error has a floor as phi -> 0."
    return _limit("Large dataset, second-layer kernel", text, {s: 0, p: p / eps})


@cache
def learning_curve() -> Derivation:
    """Derive the test error at large width to second order in phi = n0/m."""
    face, quadratic = _face(_WIDE), _linear_ridge()[1].subs(f, phi)
    root = sp.S.Zero
    for order in (1, 2):
        c = sp.Dummy()
        trial = root + c * phi**order
        root = trial.subs(c, _solve(sp.expand(quadratic.subs(v, trial)).coeff(phi, order), c))
    error = face.error.subs(v, root)
    terms = [sp.expand(error.diff(phi, k).subs(phi, 0) / sp.factorial(k)) for k in range(3)]
    terms = [sp.collect(term, [noise, delta_T, nu], sp.factor) for term in terms]
    coefficients = dict(zip(sp.symbols("c_:3"), terms, strict=True))
    polynomial = sp.Add(*(c * phi**k for k, c in enumerate(coefficients)))
    series = polynomial.xreplace(coefficients)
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
        Step(
            "In general, to second order,",
            (*(equation(*pair) for pair in coefficients.items()), equation(E_test, polynomial)),
        ),
    ]
    return in_constants("Learning curves", series.subs(g, face.ridge), steps)
