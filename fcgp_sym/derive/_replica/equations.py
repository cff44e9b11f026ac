"""The replica equations of one student on one teacher, as they print."""

import sympy as sp

from ..._base.checks import choice
from ..._formulas.activations import ActivationLike
from ..._formulas.functions import derivative
from ..._networks.network import Network, require_network
from ..._networks.teacher import Teacher, as_teacher
from .._core.common import n, network_step
from .._core.derivation import Derivation, Step, equation
from .._few.pair import Pair, read_pair
from .._matrices.denoising import denoising, matrix_model
from . import closed
from .theory import (
    CROSS_ENTROPY,
    MEAN,
    MINIMUM,
    MSE,
    Psi,
    alpha,
    f,
    loss_of,
    matrices,
    noise,
    stationary,
)

MOST_FIELDS = 24
_SYMMETRY = "replica symmetry; Aubin et al., arXiv 1806.05451"
_LONGEST = 500  # operations, in a formula that is printed
_STEPS = sp.sign, sp.Heaviside, sp.floor, sp.ceiling
_mean = sp.Function("E")
_Z = sp.Symbol("Z", positive=True)


def why_not(net: Network, teacher: Teacher, estimate: str = MEAN) -> str | None:
    """A clause that names the piece in the way, or None."""
    if isinstance(pair := read_pair(net, teacher, MOST_FIELDS), str):
        return pair
    if len(pair.student.outputs) > 1:
        return f"it has {len(pair.student.outputs)} outputs"
    if len(pair.teacher.flat) > MOST_FIELDS:
        return f"the teacher has over {MOST_FIELDS} directions, on all windows together"
    for step in sp.ordered(pair.student.output.atoms(*_STEPS)):
        if estimate == MINIMUM or step.has(*pair.student.scalars):
            return f"its step {step} has no slope to follow"
    return None


def pair_of(net: Network, teacher: Teacher) -> Pair:
    """Where ``why_not`` has nothing against them."""
    pair = read_pair(net, teacher, MOST_FIELDS)
    assert isinstance(pair, Pair)
    return pair


def _diagonal(values: tuple[sp.Expr, ...]) -> sp.Expr:
    return values[0] if len(values) == 1 else sp.Function("diag")(*values)


def _opening(pair: Pair, estimate: str, loss: str) -> list[Step]:
    student, teacher = pair.student, pair.teacher
    windows = " Each window has its own, independent fields." * (pair.windows > 1)
    drawn = " Its starred weights are drawn from their prior." * bool(teacher.scalars)
    label = "G plus noise of variance Delta"
    label = label if loss == MSE else f"the sign of {label}"
    kept = "the posterior mean of f" if estimate == MEAN else "f at the energy's minimum"
    return [
        Step(
            "It reads the input through the fields lambda, the dot products with its filters. "
            "Their mean squared norms under the prior are v. There are alpha points for each entry "
            f"of a filter.{windows}",
            (
                equation(f, student.output),
                equation("v", _diagonal(student.variances)),
                equation(alpha, n / pair.fan_in),
            ),
        ),
        Step(
            f"The teacher's fields nu have the covariance rho. A label y is {label}.{drawn}",
            (
                equation("G", teacher.output),
                equation("rho", _diagonal(teacher.variances)),
                equation("Delta", pair.label_noise),
            ),
        ),
        Step(
            f"Each point adds L / sigma^2 to the prior's energy. The estimate is {kept}.",
            equation("L", loss_of(loss)),
        ),
    ]


def _one_point(pair: Pair, estimate: str, loss: str) -> Step:
    energy = loss_of(loss).xreplace({f: pair.student.output}) / noise
    if estimate == MEAN:
        text, weight = "averages over lambda", _mean(sp.exp(-energy))
    else:
        text = "takes the best lambda, at the cost U = (lambda - omega)' V^-1 (lambda - omega) / 2"
        weight = sp.Function("max")(sp.exp(-sp.Symbol("U") - energy))
    return Step(
        "As the fan-in grows, the fields on a new point are N(omega, V). The mean omega is "
        "Gaussian too, with the covariance q, and with m against nu. The point's weight Z "
        f"{text}, and Psi averages over omega, nu and y:",
        (equation(_Z, weight), equation(Psi, _mean(sp.log(_Z)))),
        assumed=_SYMMETRY,
    )


def _averages(pair: Pair, estimate: str, loss: str) -> list[Step]:
    of = matrices(pair.student.count, pair.teacher.count)
    g, omega, nu = sp.symbols("g omega nu")
    pull = sp.Matrix([derivative(pair.student.output, x) for x in pair.student.flat])
    pull *= -sp.factor(loss_of(loss).diff(f)) / noise
    where = "its mean under the point's weight" if estimate == MEAN else "its value at the best one"
    total = " Products are outer ones" + ", and are summed over the windows" * (pair.windows > 1)
    return [
        Step(
            "Let g be the gradient of log Z in omega. It is minus the slope of L / sigma^2 in "
            f"lambda, as {where}:",
            tuple(
                equation(f"g{x.name[6:]}", e) for x, e in zip(pair.student.flat, pull, strict=True)
            ),
        ),
        Step(
            f"Gaussian integration by parts turns the hats into averages over one point.{total}.",
            (
                equation(of.mhat.name, alpha * _mean(sp.Derivative(g, nu))),
                equation(of.qhat.name, alpha * _mean(g**2)),
                equation(of.Vhat.name, -alpha * _mean(sp.Derivative(g, omega))),
            ),
            assumed="Price's theorem",
        ),
    ]


def _linear_averages(pair: Pair, estimate: str) -> list[Step]:
    form = closed.linear(pair, estimate)

    def hat(name: str, value: sp.Matrix) -> sp.Eq:
        value = (alpha * value).xreplace(form.known)
        symbol = sp.MatrixSymbol(name, *value.shape)
        return (
            equation(name, value[0]) if len(value) == 1 else equation(symbol, value.as_immutable())
        )

    unknown = [equation(x, _mean(e)) for x, e in form.moments.items() if x not in form.known]
    return [
        Step(
            "f is linear in lambda, so the integrals are Gaussian. With the test error epsilon, "
            "and the variance s of a label under the student,",
            (
                *unknown,
                equation(closed.epsilon, form.test.xreplace(form.known)),
                equation(closed.s, form.spread),
                equation(Psi, form.Psi),
            ),
        ),
        Step(
            "The derivatives of Psi give the hats:",
            (hat("mhat", form.mhat), hat("qhat", form.qhat), hat("Vhat", form.Vhat)),
        ),
    ]


def _test_step(pair: Pair, estimate: str, loss: str) -> Step:
    output = "the mean of f over lambda" if estimate == MEAN else "f at lambda = omega"
    guess, G = sp.symbols("fbar G")
    if loss == CROSS_ENTROPY:
        error = sp.Function("P")(guess * G < 0)
    elif (error := closed.test_error(pair, estimate)) is None:
        error = _mean((guess - G) ** 2)
    elif sp.count_ops(error) > _LONGEST:
        output += (
            f". Its error has a closed form of {len(sp.Add.make_args(error))} terms, not shown"
        )
        error = _mean((guess - G) ** 2)
    text = f"On a test point the estimate is {output}. The test error is"
    return Step(text, equation(closed.epsilon, error))


def is_gaussian(pair: Pair, loss: str) -> bool:
    """Whether all averages over one point have a closed form."""
    return loss == MSE and pair.student.linear


def replica_equations(
    net: Network,
    teacher: Teacher | ActivationLike | Network,
    *,
    estimate: str = MEAN,
    loss: str = MSE,
) -> Derivation:
    """Derive the fixed point that ``fc.learning_curve(method="replica")`` solves.

    - ``net``: a formula that reads its input through a few filters. The fan-in may be symbolic.
    - ``teacher``: a ``Teacher``, or a bare link or network.
    - ``estimate``: "mean" for the posterior mean, or "minimum" for the regularised minimiser.
    - ``loss``: "mse" or "cross-entropy".

    ``expr`` holds the equations for the overlaps V, m and q, in their conjugates, the hats. The
    steps before it give the hats and the test error, in closed form where there is one.

    A linear CNN or a quadratic FCN with many filters, on its own prior, gets the equations of
    matrix denoising instead: for the look's noise e, its spectrum, and the test error.

    >>> z = sp.Symbol("z")
    >>> found = fc.derive.replica_equations(fc.QuadraticFCN(M=1), z**2)
    >>> found.expr[1]
    Eq(m, V*mhat*rho)
    """
    teacher = as_teacher(teacher)
    choice("estimate", estimate, (MEAN, MINIMUM))
    choice("loss", loss, (MSE, CROSS_ENTROPY))
    require_network(net).layers.require_gaussian("The replica theory")
    model = matrix_model(net, teacher)
    if not isinstance(model, str) and (estimate, loss) == (MEAN, MSE):
        return denoising(model, teacher.noise)
    if reason := why_not(net, teacher, estimate):
        raise ValueError(
            f"net has no replica equations: {reason}. For a wide network, use derive.ek_equations."
        )
    pair = pair_of(net, teacher)
    student, sizes = pair.student, (pair.student.count, pair.teacher.count)
    of, point = matrices(*sizes), stationary(*sizes, estimate)
    in_V = "(qhat - Vhat) / 2" if estimate == MEAN else "qhat / 2"
    steps = [
        network_step(net),
        *_opening(pair, estimate, loss),
        _one_point(pair, estimate, loss),
        Step(
            "Up to a constant, minus the free energy for each entry of a filter is",
            equation("Phi", point.Phi),
            assumed=_SYMMETRY,
        ),
        Step(
            f"Call the derivatives of alpha Psi in q, m and V by -Vhat / 2, mhat and {in_V}. Then "
            "those of Phi vanish where",
            tuple(equation(slope, sp.ZeroMatrix(*slope.shape)) for slope in point.slopes),
        ),
    ]
    if is_gaussian(pair, loss):
        steps += _linear_averages(pair, estimate)
    else:
        steps += [*_averages(pair, estimate, loss), _test_step(pair, estimate, loss)]
    if student.scalars:
        pulls = zip(student.scalars, student.scalar_variances, strict=True)
        steps.append(
            Step(
                "The other weights rest at the maximum of n Psi plus their log prior:",
                tuple(equation(a / var, n * sp.Derivative(Psi, a)) for a, var in pulls),
                assumed="Laplace's method",
            )
        )
    expr = sp.Tuple(equation(of.V, point.V), equation(of.m, point.m), equation(of.q, point.q))
    last = "Of several solutions, that with the largest Phi is the equilibrium. Each solves"
    return Derivation("Replica equations", expr, [*steps, Step(last, expr)])
