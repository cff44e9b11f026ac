"""The target shift: what the cumulants beyond the kernel add to the mean."""

from functools import lru_cache, partial

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from ..._algebra.wick.calculus import TensorFunction
from ..._algebra.wick.notation import entry, to_sympy
from ..._algebra.wick.tensors import Letter, Polynomial
from ..._algebra.wick.terms import expand
from ..._base.checks import choice, flag, positive
from ..._codegen.features import Features
from ..._codegen.potential import Potential
from ..._codegen.tensors import FunctionEvaluator
from ..._networks.network import Network
from .._core.common import OnData, on_point
from .._core.derivation import Step, equation, recorded
from .._core.on_data import sources, table
from .._cumulants.cgf import MAX_WORK, GeneratingFunction, cgf
from . import loops
from .losses import LOSS_STEPS


def _on_one_point(name: str) -> str:
    return "X" + name[1:] if name.startswith("T") else f"X_{name}"


def _point_letters(F: GeneratingFunction) -> dict[Letter, Letter]:
    return {letter: letter.renamed(_on_one_point(letter.name)) for letter in F.letters}


@lru_cache(maxsize=256)
def _parts(F: GeneratingFunction) -> tuple[TensorFunction, Polynomial, TensorFunction]:
    """The mean ``dF/du_nu``, its linear part ``(K u)_nu``, and their difference."""
    mean = F.function.derivative(_point_letters(F))
    along = {letter: letter.renamed(f"d{letter.name}") for letter in F.letters}
    linear = mean.derivative(along).at_zero(F.letters)
    linear = linear.substitute({moved: Polynomial.of(letter) for letter, moved in along.items()})
    return mean, linear, TensorFunction(mean.polynomial - linear, mean.resolvents)


def _value(
    order: int | None,
    max_work: float,
    net: Network,
    backend: str,
    X: ArrayLike,
    u: ArrayLike,
    X_new: ArrayLike | None = None,
) -> np.ndarray:
    F = cgf(net, order=order, max_work=max_work)
    features = Features(net, F.matrices, backend)
    evaluate = FunctionEvaluator(_parts(F)[2], backend)
    arrays = features.unpack_one(sources(net, features, X, u, backend))
    values = [
        evaluate(arrays | {_on_one_point(name): a for name, a in features.unpack_one(row).items()})
        for row in table(net, features, X if X_new is None else X_new, backend, "X_new")
    ]
    return np.reshape([np.asarray(value)[()] for value in values], (-1, *net.output_shape))


def _one_loop_value(
    order: int | None,
    max_work: float,
    net: Network,
    backend: str,
    X: ArrayLike,
    u: ArrayLike,
    noise: float | None = None,
    X_new: ArrayLike | None = None,
) -> np.ndarray:
    """The printed sums, on dense derivatives of F."""
    if backend != "numpy":
        raise ValueError("backend must be 'numpy': the loop is taken in floats.")
    if noise is None:
        raise TypeError("This function needs the noise variance: call it on (X, u, noise).")
    F = cgf(net, order=order, max_work=max_work)
    features = Features(net, F.matrices)
    point = Potential(F.function, features).at(sources(net, features, X, u, backend))
    known = table(net, features, X, backend)
    new = known if X_new is None else table(net, features, X_new, backend, "X_new")
    response = point.hessian(known)
    H = float(positive("noise", noise)) * np.eye(len(known)) + response @ known.T
    values, vectors = np.linalg.eigh(H)
    if values[0] <= 0:
        raise ValueError("H is not positive definite at this u; pass the saddle point's.")
    closed = point.third((vectors / np.sqrt(values)).T @ known)  # F_3, with two indices on G
    sums = {loops.TADPOLE: closed, loops.RESPONSE: np.linalg.solve(H, known @ closed) @ response}
    slope = point.gradient + sum(float(c) * sums[d] for d, c in loops.mean_diagrams().items())
    return (new @ slope).reshape(-1, *net.output_shape)


def _steps(F: GeneratingFunction, loss: str) -> list[Step]:
    net = F.net
    mean, linear, shift = _parts(F)
    inverses = {letter: resolvent.inverse for letter, resolvent in mean.resolvents.items()}
    aliases, moved = expand(net).aliases, _point_letters(F)
    same = {moved[old]: Polynomial.of(moved[new]) for old, new in aliases.items()}

    def written(polynomial: Polynomial) -> sp.Expr:
        return to_sympy(polynomial.substitute(same) if same else polynomial, net, inverses)

    expr = written(shift.polynomial)
    definitions = []
    for feature in (f for f in expand(net).features if f.letter not in aliases):
        indices, formula = on_point(net, feature, loops.nu)
        definitions.append(equation(entry(moved[feature.letter], indices), formula))
    built = sorted(matrix.letter.name for matrix in F.matrices if not matrix.is_source)
    return [
        *F.steps,
        Step(
            "A change of the source on one point nu moves the source tensors along that point's "
            "own features" + "".join(f", and {name} along X_{name}" for name in built) + ":",
            tuple(definitions),
        ),
        *LOSS_STEPS[loss](net),
        Step(
            "The mean output is the derivative of F in the source on that point:",
            equation("f_nu", written(mean.polynomial)),
        ),
        Step(
            "The part that is linear in u is the Gaussian process's, with the kernel K:",
            equation("(Ku)_nu", written(linear)),
        ),
        Step(
            "The rest shifts the target: the network is a Gaussian process on y - Delta g (Naveh & "
            "Ringel, Eqs. 5, 7 and 8).",
            equation(sp.Function("Delta")(sp.Symbol("g_nu")), expr),
        ),
    ]


class TargetShift(OnData):
    """``source`` is the equation for u at the saddle point, in the mean output f."""

    def __init__(self, net: Network, order: int | None, max_work: float, loss: str) -> None:
        steps = _steps(cgf(net, order=order, max_work=max_work), loss)
        evaluate = partial(_value, order, max_work)
        super().__init__("Target shift", steps[-1].expr.rhs, steps, net, evaluate)
        self.source: sp.Eq = LOSS_STEPS[loss](net)[-1].expr


class OneLoopMean(OnData):
    """``expr`` is the mean output and ``log_evidence`` is log Z, in the derivatives of F."""

    def __init__(self, net: Network, order: int | None, max_work: float) -> None:
        saddle = TargetShift(net, order, max_work, "mse")
        steps = [*saddle.steps, *loops.loop_steps()]
        evaluate = partial(_one_loop_value, order, max_work)
        super().__init__("Target shift, with one loop", loops.mean(), steps, net, evaluate)
        self.source, self.log_evidence = saddle.source, loops.log_evidence()

    @property
    def arguments(self) -> tuple[sp.Symbol, ...]:
        """X, u and the noise variance, then the network's symbols, which are passed by name."""
        X, u, *symbols = super().arguments
        return (X, u, sp.Symbol("noise"), *symbols)


@recorded("derive.target_shift")
def target_shift(
    net: Network,
    *,
    order: int | None = None,
    one_loop: bool = False,
    loss: str = "mse",
    max_work: float = MAX_WORK,
) -> TargetShift | OneLoopMean:
    """Derive ``Delta g_nu = dF/du_nu - (K u)_nu`` (Naveh & Ringel, Eqs. 7 and 20).

    Lambdifies to ``function(X, u)``, the shift on each training point, or ``function(X, u, X_new)``
    for other points. ``.source`` is the equation for u at the saddle point.

    - ``loss``: "mse" or "cross-entropy", as in ``fc.solve``. It sets ``.source``.
    - ``one_loop``: go on to the fluctuations of u (A.34). The result is then the mean output, and
      lambdifies to ``function(X, u, noise)`` or ``function(X, u, noise, X_new)`` at the saddle
      point's u. ``.log_evidence`` has the evidence with its first correction.
    - ``order``, ``max_work``: as in ``cgf``.

    >>> shift = fc.derive.target_shift(fc.LinearCNN(N=1, S=1, C=2)).lambdify()
    >>> shift([[[1]]], [1]).round(4)
    array([1.])
    """
    choice("loss", loss, tuple(LOSS_STEPS))
    one_loop = flag("one_loop", one_loop)
    if not one_loop:
        return TargetShift(net, order, max_work, loss)
    if loss != "mse":
        raise ValueError("one_loop=True is derived for loss='mse' only; drop one of the two.")
    return OneLoopMean(net, order, max_work)
