"""The target shift: what the cumulants beyond the kernel add to the mean."""

from functools import lru_cache, partial
from typing import Any

import sympy as sp

from ..._algebra.wick.calculus import TensorFunction
from ..._algebra.wick.notation import entry, to_sympy
from ..._algebra.wick.tensors import Letter, Polynomial
from ..._algebra.wick.terms import expand
from ..._networks.network import Network
from .._core.common import OnData, on_point
from .._core.derivation import Step, equation, recorded
from .._core.on_data import on_each_point
from .._cumulants.cgf import MAX_WORK, GeneratingFunction, cgf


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
    X: Any,
    u: Any,
    X_new: Any = None,
) -> Any:
    F = cgf(net, order=order, max_work=max_work)
    return on_each_point(_parts(F)[2], F.matrices, _on_one_point, net, backend, (X, u, X_new))


@recorded("derive.target_shift")
def target_shift(net: Network, *, order: int | None = None, max_work: float = MAX_WORK) -> OnData:
    """Derive ``Delta g_nu = dF/du_nu - (K u)_nu`` (Naveh & Ringel, Eqs. 7 and 20).

    At the saddle point u is the discrepancy over the noise. Lambdifies to ``function(X, u)``, the
    shift on each training point, or ``function(X, u, X_new)`` for other points. ``order`` and
    ``max_work`` are as in ``cgf``.
    """
    F = cgf(net, order=order, max_work=max_work)
    mean, linear, shift = _parts(F)
    inverses = {letter: resolvent.inverse for letter, resolvent in mean.resolvents.items()}
    aliases, moved = expand(net).aliases, _point_letters(F)
    same = {moved[old]: Polynomial.of(moved[new]) for old, new in aliases.items()}

    def written(polynomial: Polynomial) -> sp.Expr:
        return to_sympy(polynomial.substitute(same) if same else polynomial, net, inverses)

    expr = written(shift.polynomial)
    nu = sp.Symbol("nu", integer=True)
    definitions = []
    for feature in (f for f in expand(net).features if f.letter not in aliases):
        indices, formula = on_point(net, feature, nu)
        definitions.append(equation(entry(moved[feature.letter], indices), formula))
    built = sorted(matrix.letter.name for matrix in F.matrices if not matrix.is_source)
    steps = [
        *F.steps,
        Step(
            "A change of the source on one point nu moves the source tensors along that point's "
            "own features" + "".join(f", and {name} along X_{name}" for name in built) + ":",
            tuple(definitions),
        ),
        Step(
            "At the saddle point, u is the discrepancy g - f over the noise variance, and the mean "
            "output is the derivative of F in that source:",
            equation("f_nu", written(mean.polynomial)),
            assumed="the saddle-point approximation, Naveh and Ringel, Eq. 5",
        ),
        Step(
            "The part that is linear in u is the Gaussian process's, with the kernel K:",
            equation("(Ku)_nu", written(linear)),
        ),
        Step(
            "The rest shifts the target: the network is a Gaussian process on g - Delta g (Naveh & "
            "Ringel, Eqs. 5, 7 and 8).",
            equation(sp.Function("Delta")(sp.Symbol("g_nu")), expr),
        ),
    ]
    return OnData("Target shift", expr, steps, net, partial(_value, order, max_work))
