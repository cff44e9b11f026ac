"""The printed results that hold for any network: the saddle point, its fluctuations, the loss."""

from collections.abc import Callable
from functools import cache, partial

import sympy as sp

from ..._base.claim import Claim
from ..._networks.builtin import LinearCNN, QuadraticFCN
from ...derive._cumulants.cumulant import cumulant
from ...derive._large_data import spectrum as _ek_spectrum
from ...derive._shift.shift import target_shift
from . import arbiters

noise, M, var_w, K, K_test = sp.symbols("noise M var_w K K_test", positive=True)
K_cross, g = sp.symbols("K_cross g", real=True)
DeltaK, Deltag, Deltag_test = sp.symbols("Delta_K Delta_g Delta_g_test", real=True)
u, J, J_test = sp.symbols("u J J_test", real=True)


def weight_decay(printed: sp.Expr) -> Claim:
    """The prior is the equilibrium of Eq. 1 without data: there its probability current is zero."""
    theta, gamma = sp.symbols("theta gamma", real=True)
    (w,) = QuadraticFCN(M=M, var_w=var_w).weights
    prior = sp.exp(-(theta**2) / (2 * w.variance))
    current = -gamma * theta * prior - (2 * sp.sqrt(noise)) ** 2 / 2 * prior.diff(theta)
    (derived,) = sp.solve(current, gamma)
    return Claim(about="the quadratic FCN's weight decay", printed=printed, derived=derived)


def weight_decay_in_appendix() -> Claim:
    note = "Section IV.5 has the factor 2. No other result uses this value."
    return weight_decay(M * noise / var_w) | Claim(arbiter=arbiters.weight_decay(), note=note)


@cache
def _log_partition() -> sp.Expr:
    """``log Z`` with sources on one training point and one test point, to second order in them."""
    kernel = K * u**2 / 2 + K_cross * u * J_test + K_test * J_test**2 / 2
    F = kernel + Deltag * u + Deltag_test * J_test
    f = sp.Dummy(real=True)
    # The prior enters as the inverse transform of exp F; both f and u are then at a saddle.
    action = F - u * f - (f - g) ** 2 / (2 * noise) + J * f
    return action.subs(sp.solve([action.diff(f), action.diff(u)], [f, u]))


def _posterior(*sources: sp.Symbol) -> sp.Expr:
    return sp.factor(_log_partition().diff(*sources).subs({J: 0, J_test: 0}))


def shift_series() -> Claim:
    net, orders = LinearCNN(), range(3, 9)
    shift = target_shift(net, order=orders[-1]).expr
    matrices = {matrix.name: matrix for matrix in shift.atoms(sp.MatrixSymbol)}
    return Claim(
        about="the target shift's series, summed against u, to order 8",
        printed=sum(cumulant(net, r).expr / sp.factorial(r - 1) for r in orders),
        derived=shift.xreplace({matrices["X"]: matrices["T"]}),
    )


def test_mean() -> Claim:
    return Claim(
        about="the mean on a test point, given one training point",
        printed=Deltag_test + K_cross / (K + noise) * (g - Deltag),
        derived=_posterior(J_test),
    )


def train_variance() -> Claim:
    return Claim(
        about="the variance on one training point",
        printed=-(noise**2) / (noise + K + DeltaK) + noise,
        derived=_posterior(J, J).subs(K, K + DeltaK),
    )


def test_variance() -> Claim:
    inverse_of_A = -(noise + K)  # Eq. 9
    return Claim(
        about="the variance on a test point, in the Gaussian limit",
        printed=K_test - K_cross * inverse_of_A * K_cross,
        derived=_posterior(J_test, J_test),
        arbiter=arbiters.test_variance(),
        note="With A as Eq. 9 defines it, the second term should read + K* A K*. A.25 to A.27 "
        "have that form, and the text describes it.",
    )


def test_variance_in_appendix() -> Claim:
    return Claim(
        about="the same variance in the appendix",
        printed=K_test - K_cross / (K + noise) * K_cross,
        derived=_posterior(J_test, J_test),
    )


def one_loop() -> Claim:
    """``u = -d log Z / dg``, where the Gaussian integral adds ``-log(H) / 2`` to ``log Z``."""
    H, third = sp.symbols("H F_uuu", real=True)
    action = H * u**2 / 2 + third * u**3 / 6 - g * u
    u_by_g = -action.diff(u, g) / action.diff(u, u)
    return Claim(
        about="the first correction to the saddle point, on one point",
        printed=third / 2 / H / H,
        derived=(sp.log(action.diff(u, u)).diff(u) / 2 * u_by_g).subs(u, 0),
    )


def equivalent_kernel() -> Claim:
    lam, s = _ek_spectrum.lam, _ek_spectrum.s
    return Claim(
        about="the fraction of a mode that the equivalent kernel learns",
        printed=lam / (lam + s),
        derived=_ek_spectrum.learning_curve(finite_n=False).fraction,
    )


_f = sp.symbols("f_0 f_1", real=True)
_CROSS_ENTROPY = -sp.log(sp.exp(_f[0]) / sum(map(sp.exp, _f)))
_C5 = [-int(i == 0) + sp.exp(_f[i]) / sum(map(sp.exp, _f)) for i in range(2)]


def cross_entropy_gradient() -> Claim:
    return Claim(
        about="the gradient of the cross-entropy, for two classes",
        printed=_C5,
        derived=[sp.factor(_CROSS_ENTROPY.diff(f)) for f in _f],
    )


def other_losses() -> Claim:
    """In C.1 each derivative acts on the data term ``exp(-L)``, and so becomes a factor."""
    data_term = sp.exp(-_CROSS_ENTROPY)
    return Claim(
        about="what stands for discrepancy / noise under the cross-entropy",
        names=("true class", "other class"),
        printed=_C5,
        derived=[sp.factor(data_term.diff(f) / data_term) for f in _f],
        arbiter=arbiters.cross_entropy_source(),
        note="The replacement is -dL/df, as it is for the squared error.",
    )


CLAIMS: dict[str, Callable[[], Claim]] = {
    "7": shift_series,
    "8": test_mean,
    "10": train_variance,
    "11": test_variance,
    "A.27": test_variance_in_appendix,
    "A.34": one_loop,
    "15": equivalent_kernel,
    "C.5": cross_entropy_gradient,
    "App. C": other_losses,
    "IV.5": partial(weight_decay, 2 * M * noise / var_w),
    "App. I decay": weight_decay_in_appendix,
}
