"""What each loss makes of the source u at the saddle point: ``noise u = -dL/df``."""

from collections.abc import Callable
from functools import cache

import numpy as np
import sympy as sp

from ..._codegen.scalar import lambdify
from ..._networks.network import Network
from .._core.common import mu, u
from .._core.derivation import Step, equation

noise = sp.Symbol("sigma", positive=True) ** 2
f, y = sp.IndexedBase("f"), sp.IndexedBase("y")
_p, _label, _code = sp.symbols("p y e")
_SADDLE = "the saddle-point approximation, Naveh and Ringel, Eq. 5 and App. C"


@cache
def _pull() -> sp.Expr:
    """One class's term in minus the derivative of ``log sum exp(s)``, in one output."""
    output, total = sp.Dummy(), sp.Dummy()
    term = sp.exp((_code - _label) * output)
    return sp.factor((-term.diff(output) / total).subs(term, _p * total))


@cache
def class_pull() -> Callable[..., np.ndarray]:
    """That term, from the class's probability, the label's code and the class's own code."""
    return lambdify((_p, _label, _code), _pull())


def squared_loss_steps(net: Network) -> list[Step]:
    at = (mu, *(net.output or ())[:1])
    loss = (y[at] - f[at]) ** 2 / 2
    return [
        Step("The likelihood of the target y is exp(-L / sigma^2), with", equation("L", loss)),
        Step(
            "At the saddle point, the source is minus the slope of L / sigma^2 at the mean f:",
            equation(noise * u[at], sp.expand(-loss.diff(f[at]))),
            assumed=_SADDLE,
        ),
    ]


def cross_entropy_steps(net: Network) -> list[Step]:
    """A single output is the logit of class 1 against class 0."""
    j, other = sp.Symbol("j", integer=True), sp.Symbol("j'", integer=True)
    s, at = sp.IndexedBase("s"), (mu, *(net.output or ())[:1])
    if net.output is None or net.output[2] == 0:
        code, last = j, 1
    else:
        code, last = sp.KroneckerDelta(j, net.output[0]), net.output[2]
    logit = (code - y[at]) * f[at]
    total = sp.Sum(sp.exp(s[mu, other]), (other, 0, last))
    pull = _pull().xreplace({_p: sp.exp(s[mu, j]) / total, _label: y[at], _code: code})
    return [
        Step(
            "The label y is one-hot, or 0 or 1 for a single output. Its likelihood is "
            "exp(-L / sigma^2), where s is the logit of class j less that of the label's class:",
            (
                equation(s[mu, j], logit if net.output is None else sp.Sum(logit, net.output)),
                equation("L", sp.log(total)),
            ),
        ),
        Step(
            "At the saddle point, the source is minus the slope of L / sigma^2 at the mean f. That "
            "is the label less the softmax:",
            equation(noise * u[at], sp.Sum(pull, (j, 0, last))),
            assumed=_SADDLE,
        ),
    ]


LOSS_STEPS = {"mse": squared_loss_steps, "cross-entropy": cross_entropy_steps}
