"""The cavity's equations for any network. ``_methods/cavity`` runs on them, by name.

A *site* is a group of channels that is treated exactly: the k leaders together, or one of the C
channels of the bulk. Each sees all the others as Gaussian.
"""

from functools import cache
from typing import NamedTuple

import sympy as sp

from .._core.derivation import Step, equation
from .algebra import Symmetric, change, expanded, gaussian, gradient, linear, solved

n, U = sp.symbols("n U", integer=True, positive=True)
C, k, sigma, s, d, size, theta = sp.symbols("C k sigma s d q theta", positive=True)
g, y, b, u, m, mu, lead, b_L, m_0 = (
    sp.MatrixSymbol(name, n, 1) for name in ("g", "y", "b", "u", "m", "mu", "l", "b_L", "m_0")
)
D, N, S, Sigma, A, K, D_L, S_L, Sigma_L = (
    Symmetric(name, n, n) for name in ("D", "N", "S", "Sigma", "A", "K", "D_L", "S_L", "Sigma_L")
)
H, J = sp.MatrixSymbol("H", U, n), sp.MatrixSymbol("J", U, n)
a = sp.MatrixSymbol("a", U, 1)
tau, Q = Symmetric("tau", U, U), Symmetric("Q", U, U)

EXPONENT = b.T * g - g.T * D * g / 2
CAVITY = "expectation propagation; Opper and Winther 2001, Minka 2001"
LEADERS = "an ansatz, checked against sampling"


class Part(NamedTuple):
    """Some steps, and the formulas that they give."""

    steps: list[Step]
    formulas: dict[str, sp.Basic]


def _stated(**formulas: sp.Basic) -> tuple[sp.Eq, ...]:
    return tuple(
        equation(sp.MatrixSymbol(name, *f.shape) if f.is_Matrix else name, f)
        for name, f in formulas.items()
    )


def _root(expr: sp.Expr, x: sp.Symbol) -> sp.Expr:
    """The zero of a fraction whose numerator is linear in x."""
    slope, rest = sp.Poly(sp.numer(sp.together(expr)), x).all_coeffs()
    return -rest / slope


def _log_det(matrix: sp.MatrixExpr) -> sp.Expr:
    return sp.log(sp.Determinant(matrix))


@cache
def cavities() -> Part:
    """The fields b and D of each site, from the moments of all the sites."""
    # A Gaussian N(mu, S) in the fields: its mode is the mean m, and its curvature 1 / Sigma.
    stationary = S * gradient(EXPONENT - (g - mu).T * S.I * (g - mu) / 2, g)
    centre = solved(expanded(stationary, {g: m, b: u + D * m}), mu)
    x = sp.Symbol("x", real=True)
    site = _root(1 / sigma + sp.diff(-(x**2) / (2 * s) - d * x**2 / 2, x, 2), s)
    spread = sp.Symbol("t", positive=True)  # 1 / d: the variance of what one channel sees
    condition = sp.numer(sp.together(spread - 1 - (C - 1) * site.subs(d, 1 / spread)))
    (root,) = (r for r in sp.roots(condition, spread) if r.subs(sigma, 0) == 1)
    root = root.replace(lambda e: e.is_Pow and e.exp == sp.S.Half, _under_the_root)

    missing = y - C * mu - g
    T = Symmetric("T", n, n)
    precision, field = gaussian(-missing.T * T.I * missing / 2, g)
    precision, field = precision.xreplace({T: N + K}), expanded(field, {T.I: D_L})

    # One channel of the bulk sees the leaders, the noise and C - 1 others.
    own = (N + S_L + (C - 1) * S) * u + m - (y - (lead - S_L * u) - (C - 1) * centre)
    source = expanded(own)
    R = sp.MatrixSymbol("R", n, n)
    slope, rest = linear(expanded(source, {u: b - D * m}), m)
    of_mean, bulk_field = expanded(-slope), solved(expanded(rest + R * m, {m: m_0 + A * b}), b)
    B = Symmetric("B", n, n)
    steering = linear(expanded(-source, {u: b, m: A * b + B * b}), b)[0]
    steps = [
        Step(
            "Let g be a site's output on the training points. Take the sum of all other channels "
            "to be Gaussian. The site's weights then follow their prior times exp(E), where",
            equation(sp.MatrixSymbol("E", 1, 1), EXPONENT),
            assumed=CAVITY,
        ),
        Step(
            "Call the mean of g there m, and its covariance Sigma. The others see the site as the "
            "Gaussian N(mu, S) that has those moments in the same fields. With u = b - D m, and in "
            "a basis where D, Sigma and S have the diagonals d, sigma and s:",
            _stated(mu=centre, s=site),
        ),
        Step(
            "A channel of the bulk sees the noise N, the leaders' S_L and C - 1 like itself. Where "
            "N + S_L is the identity, that says 1/d = 1 + (C - 1) s. Of the two roots, this one "
            "leaves the noise alone when sigma vanishes:",
            (
                equation(sp.collect(sp.expand(-(d**2) * condition.subs(spread, 1 / d)), d), 0),
                equation("d", 1 / root),
            ),
        ),
        Step(
            "Its field b is D times what the others' means leave of y. In terms of the leaders' "
            "mean output l, all covariances but the noise cancel:",
            equation(source, sp.ZeroMatrix(n, 1)),
        ),
        Step(
            "While the nonlinear weights stand still, m = m_0 + A b, so the field is",
            _stated(R=of_mean, b=bulk_field),
        ),
        Step(
            "On the way there, the particles see the recent average of b, plus M^-1 times the "
            "misfit r that it leaves. B is a multiple of the average of A, and keeps b from "
            "following the noise of one step. That steers the particles to the solution, and does "
            "not move it:",
            _stated(r=expanded(-source), M=steering),
        ),
        Step(
            "The leaders see the noise and the whole bulk, whose covariance is K = C S:",
            _stated(D_L=precision, b_L=field),
        ),
    ]
    formulas = {"centre": centre, "site": site, "cavity": 1 / root, "of_mean": of_mean}
    formulas |= {"bulk_field": bulk_field, "lead_precision": precision, "lead_field": field}
    formulas |= {"misfit": expanded(-source), "steering": steering}
    return Part(steps, formulas | {"source": solved(u + D * m - b, u)})


def _under_the_root(root: sp.Expr) -> sp.Expr:
    return sp.sqrt(sp.collect(sp.expand(root.base), sigma))


@cache
def readout() -> Part:
    """A linear readout, integrated out, and the force on the other weights."""
    exponent = EXPONENT.xreplace({g: H.T * a}) - a.T * a / 2
    precision, field = gaussian(exponent, a)
    covariance = sp.Inverse(expanded(precision, {H * D: J}))
    second = tau + a * a.T
    log_weight = (_log_det(tau) + sp.Trace(a.T * field)) / 2
    force = expanded(gradient(exponent, H), {a * a.T: Q, H * D: J})
    steps = [
        Step(
            "Write g = H' a, with the readout a scaled to variance one, and J = H D. Given H, the "
            "readout is Gaussian. Its covariance, mean and second moment are",
            _stated(tau=covariance, a=tau * field, Q=second),
        ),
        Step(
            "So A is the mean of H' tau H, and m_0 is zero. With the readout integrated out, the "
            "other weights follow their prior times exp(L). The gradient F of L in H is the mean "
            "of the exponent's:",
            _stated(L=log_weight, F=force),
        ),
    ]
    formulas = {"tau": covariance, "a": tau * field, "Q": second, "L": log_weight, "force": force}
    return Part(steps, formulas)


@cache
def no_readout() -> Part:
    """The same for channels whose weights all stay particles."""
    exponent = expanded(EXPONENT.xreplace({g: H.T * a}), {H * D: J})
    force = readout().formulas["force"]
    steps = [
        Step(
            "Let the rows of H be the outputs of a site's channels, so that g = H' a for a column "
            "a of ones, with Q = a a' and tau = 0. With J = H D, the weights follow their prior "
            "times exp(L), and the gradient of L in H is F:",
            _stated(L=sp.Trace(exponent), F=force),
        ),
        Step(
            "Here m does not depend on b while the weights stand still, so A is zero. In B, "
            "Sigma / 2 stands in for its average."
        ),
    ]
    return Part(steps, {"bare_L": sp.Trace(exponent)})


def _moved() -> dict[str, sp.Basic]:
    """The mean of a' Lambda a moves with H as the force moves when the exponent gains that term."""
    Lambda, of = Symmetric("Lambda", U, U), readout().formulas
    d_tau, d_a = Symmetric("dtau", U, U), sp.MatrixSymbol("da", U, 1)
    moved = {"dtau": expanded(-tau * gaussian(a.T * Lambda * a, a)[0] * tau)}
    moved["da"] = expanded(change(of["a"], {tau: moved["dtau"]}), {of["a"]: a})
    return moved | {"dQ": change(of["Q"], {tau: d_tau, a: d_a})}


@cache
def labels() -> Part:
    """Which channels lead. The force that keeps the large ones among the leaders."""
    odds = (
        sp.Symbol("nu", real=True) + sp.log(size / theta + sp.Rational(1, 4)) + size / (2 * theta)
    )
    scale = sp.Symbol("q_0", positive=True) * sp.sqrt((C + k) / (2 * k))
    logit, leads, p = sp.symbols("lambda e p", real=True)
    chance = 1 / (1 + sp.exp(-logit))
    log_chance = leads * sp.log(chance) + (1 - leads) * sp.log(1 - chance)
    slope = sp.cancel(log_chance.diff(logit).subs(logit, sp.log(p / (1 - p)))) * odds.diff(size)

    moved, direct = _moved(), gradient(Symmetric("W", U, U) * H * H.T, H)
    steps = [
        Step(
            "A channel that carries much of the target is far from Gaussian. Label each channel a "
            "leader with a probability p that grows with q, its mean of g' g. That changes "
            "nothing. Then keep only the case of exactly k leaders, and set nu so that k is their "
            "mean number. With q_0 the mean of q over the channels, the log odds are",
            (equation("lambda", odds), equation(theta, scale)),
            assumed=LEADERS,
        ),
        Step(
            "The log probability of a channel's label, with e = 1 for a leader and 0 for the bulk, "
            "has the slope",
            equation(sp.Symbol("v"), slope),
        ),
        Step(
            "For each channel, take its diagonal block of H H' into Lambda and that of Q into W, "
            "both times v. The labels then add da to a and dQ to Q in the force, and F_W to it:",
            _stated(**moved, F_W=direct),
        ),
    ]
    return Part(steps, moved | {"odds": odds, "theta": scale, "label_slope": slope, "F_W": direct})


@cache
def tilt() -> Part:
    """Without leaders, the few large channels would make most of the Monte Carlo noise."""
    omega = sp.sqrt(size / (size + 30))  # it levels off, so that it draws no channel to infinity
    slope = sp.factor(sp.log(omega).diff(size))
    steps = [
        Step(
            "Rare channels with a large readout carry much of the target. So the particles follow "
            "their law times omega, and each weighs 1/omega in a mean, which changes nothing. With "
            "q the trace of Q, omega and the slope of its log are",
            (equation("omega", omega), equation(sp.Symbol("v"), slope)),
        ),
        Step("With Lambda = v I, that adds da to a and dQ to Q in the force:", _stated(**_moved())),
        Step(
            "Weighted by exp(-L), the particles are draws of the prior. Where its kernel is known, "
            "m_0 takes a multiple of their error in the mean of H' H b. That vanishes on average, "
            "and cancels Monte Carlo noise.",
        ),
    ]
    return Part(steps, {"omega": omega, "tilt_slope": slope})


@cache
def predictions() -> Part:
    """The mean and the covariance on new points."""
    t = sp.Symbol("t", integer=True, positive=True)
    Sigma_x, S_x, K_x, L_x, beta = (
        sp.MatrixSymbol(name, t, n) for name in ("Sigma_x", "S_x", "K_x", "L_x", "beta")
    )
    Sigma_xx, K_xx, L_xx = (Symmetric(name, t, t) for name in ("Sigma_xx", "K_xx", "L_xx"))
    g_x, m_x = sp.MatrixSymbol("g_x", t, 1), sp.MatrixSymbol("m_x", t, 1)
    # The fields add D to the precision: on all points together, S = Sigma + S D Sigma.
    _, middle, _ = expanded(S - Sigma - S * (Sigma.I - (S.I + D)) * Sigma).args
    columns = sp.MatrixSymbol("X", n, t)
    slope, rest = linear(Sigma_x.T + Sigma * middle * columns - columns, columns)
    side = sp.MatMul(rest.T, sp.Inverse(expanded(slope.T)))
    corner = Sigma_xx + S_x * middle * Sigma_x.T
    gain = sp.MatMul(K_x, cavities().formulas["lead_precision"])
    # Given the leaders, the rest is a Gaussian process; its mean is linear in their outputs.
    moves = g_x - beta * g
    moments = {g_x * g_x.T: L_xx, g_x * g.T: L_x, g * g_x.T: L_x.T, g * g.T: Sigma_L}
    of_leaders = expanded(moves * moves.T, moments)
    covariance = K_xx - beta * K_x.T + of_leaders
    mean = m_x + beta * (y - lead - C * m - N * u)
    steps = [
        Step(
            "The fields act on the training points alone. So between new points x and the training "
            "points, and among new points, a channel of the bulk has the covariances",
            _stated(S_x=side, S_xx=corner),
        ),
        Step(
            "Given the leaders, the bulk and any Gaussian terms beside the channels are a Gaussian "
            "process, with the kernel K. Average over the leaders, whose output has the "
            "covariances Sigma_L, L_x and L_xx. The mean is the sum m_x of all the means; the term "
            "in beta vanishes at the solution, and cancels Monte Carlo noise.",
            _stated(beta=gain, f=mean, V=covariance),
        ),
    ]
    formulas = {"S_x": side, "S_xx": corner, "beta": gain, "mean": mean}
    return Part(steps, formulas | {"covariance": covariance})


@cache
def evidence() -> Part:
    """The density of the targets."""
    Z_L, Z, V_0, V_1, V_p = sp.symbols("Z_L Z V_0 V_1 V_p", positive=True)
    centre = cavities().formulas["centre"]
    at_mode = expanded(EXPONENT.xreplace({g: m}) - (m - centre).T * S.I * (m - centre) / 2)
    stand_in = sp.Trace(at_mode) - _log_det(sp.Identity(n) + S * D) / 2
    missing = y - C * mu
    normal = _log_det(D_L) - sp.Trace(missing.T * D_L * missing) - n * sp.log(2 * sp.pi)
    # The count is the sum of the p, of variance V_p, plus noise of variance V_0.
    free = _root(1 / V_1 - 1 / V_p - 1 / V_0, V_p)
    ways = sp.loggamma(C + k + 1) - sp.loggamma(C + 1) - sp.loggamma(k + 1)
    count = ways + sp.log(2 * sp.pi * sp.factor(V_0 + free)) / 2
    G, G_0, G_k = sp.symbols("G G_0 G_k", real=True)
    total = G_0 + sp.log(Z_L) + C * (sp.log(Z) - G) + G_k
    steps = [
        Step(
            "Let Z and Z_L be the prior means of a site's whole weight, found by annealing. For "
            "the bulk's Gaussian stand-in, that mean is exp(G); the leaders' exponent lacks the "
            "constant G_0:",
            _stated(G=stand_in, G_0=normal / 2),
        ),
        Step(
            "The labels can be placed in many ways, and give exactly k leaders only now and then. "
            "Take their number to be Gaussian. V_0 is the sum of p (1 - p), and V_1 the variance "
            "of the sum of p, given k leaders:",
            _stated(G_k=count),
            assumed="the central limit theorem",
        ),
        Step("The log evidence is", equation(sp.log(sp.Symbol("P")), total), assumed=CAVITY),
    ]
    return Part(steps, {"G": stand_in, "G_0": normal / 2, "G_k": count})


PARTS = cavities, readout, no_readout, labels, tilt, predictions, evidence
