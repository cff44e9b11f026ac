"""The number of channels at the transition."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import sympy as sp

from .._base.checks import choice, integer, positive
from .._base.errors import NoRootError
from .._codegen.scalar import lambdify
from .._networks.builtin import LinearCNN
from .._numerics.roots import real_roots, to_digits
from ..derive._large_data import printed as _printed
from ..derive._large_data import transition as _transition
from ..derive._large_data.average import in_data, lam, x
from ..derive._large_data.equations import ek_equations
from ..derive._large_data.linear import LinearEK
from ..ek._factors import factors, require_underfit
from ..ek._solve import teacher_norms

_VARIANCES = sp.symbols("var_a var_w", positive=True)
_NET = LinearCNN(var_a=_VARIANCES[0], var_w=_VARIANCES[1])


def critical_channels(
    N: Any,
    S: Any,
    n: Any,
    *,
    noise: Any = 1,
    teacher_norm: Any = 1,
    criterion: str = "spike",
    q: Any = "exact",
    var_a: Any = 1,
    var_w: Any = 1,
    dps: int | None = None,
) -> Any:
    """The largest C, as a real number, at which a linear CNN's weights show the teacher's filter.

    - ``criterion``: "spike" is where an outlier leaves the bulk of the spectrum, and "edge" where
      Q meets the bulk's edge; that may never happen, which raises ``NoRootError``. "printed" is
      Naveh & Ringel's Eq. 18, which needs N = S and has no dependence on the teacher's norm.
    - ``teacher_norm``: a sequence gives an array, with one transition for each singular value.
    - ``q`` and ``dps``: as in ``fc.ek.solve``.
    """
    values = {"N": integer("N", N), "S": integer("S", S)}
    named = {"n": n, "noise": noise, "var_a": var_a, "var_w": var_w}
    values |= {name: positive(name, value) for name, value in named.items()}
    norms, several = teacher_norms(teacher_norm)
    if len(norms) > min(N, S):
        raise ValueError(f"teacher_norm has more than min(N, S) = {min(N, S)} values; shorten it.")
    if choice("criterion", criterion, [*_transition.CRITERIA, "printed"]) == "printed":
        if N != S or values["var_a"] != 1 or values["var_w"] != 1:
            raise ValueError("criterion='printed' needs N = S and unit variances; use 'spike'.")
        printed = _by_name(sp.Tuple(_printed.CRITICAL_CHANNELS))
        found = [to_digits(lambda: printed(values), dps)[0]] * len(norms)
    else:
        q_train = _by_name(sp.Tuple(factors(_linear_ek(), q)[0]))

        def critical(norm: sp.Expr) -> Any:
            given = values | {"teacher_norm": norm}
            return to_digits(lambda: [_root(criterion, given | {"q": q_train(values)[0]})], dps)[0]

        found = [critical(norm) for norm in norms]
    return np.array(found) if several else found[0]


def _linear_ek() -> LinearEK:
    ek = ek_equations(_NET)
    assert isinstance(ek, LinearEK)
    return ek


@cache
def _by_name(formulas: sp.Tuple) -> Callable[[dict[str, Any]], Sequence[Any]]:
    arguments = list(formulas.free_symbols)
    function = lambdify(arguments, formulas, "mpmath")
    return lambda values: function(*(values[symbol.name] for symbol in arguments))


@cache
def _formulas(criterion: str) -> sp.Tuple:
    ek, condition = _linear_ek(), _transition.critical_channels(_NET, criterion=criterion)
    gp = in_data(ek.rhs.subs({x: 0, lam: ek.eigenvalue}))
    return sp.Tuple(gp, condition.fan_in, *condition.coefficients)


def _root(criterion: str, values: dict[str, Any]) -> Any:
    gp, fan_in, *coefficients = _by_name(_formulas(criterion))(values)
    require_underfit(gp)
    roots = [r for r in real_roots(coefficients) if r > 0]
    if not roots:
        raise NoRootError(
            f"No number of channels meets criterion={criterion!r} for teacher_norm="
            f"{values['teacher_norm']}; raise n or teacher_norm, or lower noise."
        )
    return fan_in / min(roots) ** 2
