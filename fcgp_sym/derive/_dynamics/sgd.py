"""The equations of online SGD for the overlaps and the scalars (Saad and Solla 1995)."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from ..._base.checks import flag, integer
from ..._formulas.activations import ActivationLike, z
from ..._formulas.symbols import Scalar, as_variance
from ..._networks.network import Network
from ..._networks.teacher import Teacher, as_teacher
from ..._numerics.gaussian_kinds import Kind
from ..._numerics.gaussian_means import Means
from .._core.derivation import Derivation, Step, equation, recorded
from .exponent import HIGHEST, information_exponent
from .model import MSE, Model, mean_of, require
from .orders import entries, orders

_SAAD_SOLLA = "Saad and Solla, Phys. Rev. E 52, 4225"
_MOST_INTEGRALS, _MOST_POLYNOMIALS = 20, 100  # past these, the equations print in matrices
_MOST_MIXING = 20  # and past so many operations by which scalars combine the fields
_LONGEST = 60  # operations in a closed form that prints in one piece
_MOST_KINDS, _MOST_NAMES = 16, 8


class Change(NamedTuple):
    """The mean change in one step. ``Q`` lacks the ``square`` of the mean step."""

    M: sp.MatrixExpr
    Q: sp.MatrixExpr
    a: sp.MatrixExpr
    square: sp.MatrixExpr


class Symbols(NamedTuple):
    """What one step is written in: matrix symbols, or matrices of symbols."""

    M: sp.MatrixExpr
    Q: sp.MatrixExpr
    a: sp.MatrixExpr
    H: sp.MatrixExpr
    H_a: sp.MatrixExpr
    A: sp.MatrixExpr
    B: sp.MatrixExpr
    D: sp.MatrixExpr
    P: sp.MatrixExpr
    g: sp.MatrixExpr

    @staticmethod
    def of(K: Scalar, k: Scalar, scalars: Scalar) -> "Symbols":
        shapes = {"M": (K, k), "A": (K, k), "a": (scalars, 1), "g": (scalars, 1)}
        shapes["H_a"] = scalars, scalars
        return Symbols(*(sp.MatrixSymbol(x, *shapes.get(x, (K, K))) for x in Symbols._fields))

    def change(self, d: Scalar, batch: Scalar, decay: Scalar) -> Change:
        """Multiply ``W -> W - H (G + decay W)`` out, in the mean products of the rows."""
        step = {"G": -self.H, "W": -decay * self.H} if decay != 0 else {"G": -self.H}
        dot = {"GV": self.A, "WV": self.M, "GW": self.B, "WG": self.B.T, "WW": self.Q}
        dot["GG"] = (1 - sp.S.One / batch) * self.P
        M = [step[x] * dot[x + "V"] for x in step]
        Q = [step[x] * dot[x + "W"] + dot["W" + x] * step[x] for x in step]
        Q.append(step["G"] * self.D * step["G"] * d / batch)
        square = [step[x] * dot[x + y] * step[y] for x in step for y in step]
        a = -self.H_a * self.g
        if decay != 0:
            a -= decay * self.H_a * self.a
        return Change(sum(M[1:], M[0]), sum(Q[1:], Q[0]), a, sum(square[1:], square[0]))


def _integral(kind: Kind) -> sp.Expr:
    u = sp.symbols(f"u_1:{len(kind.functions) + 1}", real=True)
    return mean_of(sp.Mul(*(f.xreplace({z: v}) for f, v in zip(kind.functions, u, strict=True))))


def _shown(kind: Kind) -> list[sp.Basic]:
    """A closed form with names for its repeated parts; nothing if it is too long even so."""
    parts, (short,) = sp.cse(kind.closed, sp.numbered_symbols("c_", start=1))
    size = sp.count_ops([short, *(part for _, part in parts)])
    if size < _LONGEST and sp.count_ops(kind.closed) < _LONGEST:
        return [equation(_integral(kind), kind.closed)]
    if size > 2 * _LONGEST or len(parts) > _MOST_NAMES:
        return []
    return [equation(_integral(kind), short), *itertools.starmap(equation, parts)]


def _integral_steps(groups: dict[str, Means]) -> Iterator[Step]:
    counts: Counter[Kind] = Counter()
    for means in groups.values():
        counts.update({kind: len(terms.variables) for kind, terms in (means.terms or {}).items()})
    kinds = [kind for kind in counts if kind.functions != (1,)]
    if kinds:
        law = "means of zero" if all(kind.centred for kind in kinds) else "the means m"
        yield Step(
            f"Multiplied out, the means hold {sum(map(counts.__getitem__, kinds))} integrals of "
            f"{len(kinds)} kinds. In each, the u are affine forms in lambda and nu, with {law} and "
            "the covariance C."
        )
    shown = {kind: _shown(kind) for kind in kinds[:_MOST_KINDS] if kind.closed is not None}
    if formulas := tuple(itertools.chain(*shown.values())):
        yield Step("Wick's theorem and the table of Gaussian integrals give", formulas)
    if long := tuple(_integral(kind) for kind, formulas in shown.items() if not formulas):
        yield Step("These close too, at a length that is left to .integrals:", long)
    if rest := tuple(_integral(kind) for kind in kinds[:_MOST_KINDS] if kind.closed is None):
        yield Step("These take a quadrature in one or two dimensions:", rest)
    if len(kinds) > _MOST_KINDS:
        yield Step(f"The other {len(kinds) - _MOST_KINDS} kinds are in .integrals.")
    if whole := [name for name, means in groups.items() if means.terms is None]:
        yield Step(f"Quasi-Monte Carlo over all the fields gives {' and '.join(whole)}.")


class SGDEquations(Derivation):
    """The equations of online SGD; see ``derive.sgd_equations``.

    - ``equations`` has one for each order parameter, and last the test error's. A mean with no
      closed form stays a symbol. They are ``expr`` too, unless they are long.
    - ``integrals`` maps each kind of Gaussian integral to its closed form, or to None.
    - ``information_exponent`` is the lowest degree, past zero, in the link's Hermite expansion.
    """

    def __init__(
        self,
        net: Network,
        teacher: Teacher,
        loss: str,
        batch: Scalar,
        decay: Scalar,
        symmetric: bool,
    ) -> None:
        self.net, self.teacher, self._loss = net, teacher, loss
        self._batch, self._decay, self._symmetric = batch, decay, symmetric
        self.information_exponent = information_exponent(teacher)
        model = self._model
        symbols = Symbols.of(model.student.K, len(model.nu), len(model.student.a))
        change = symbols.change(model.student.fields.S, batch, decay)
        changes = {"M": change.M, "Q": change.Q, **({"a": change.a} if model.student.a else {})}
        expr = sp.Tuple(
            *(equation(sp.MatrixSymbol(f"d{x}", *to.shape), to) for x, to in changes.items())
        )
        steps = [*model.steps(), *self._escape(), *self._step(model, change)]
        steps += _integral_steps(self._groups)
        steps.append(Step("So the mean changes in one step are", expr))
        if symmetric or self._is_short:
            expr = self.equations
            steps += [*self._orbits(), Step("Entry by entry, and with the test error:", expr)]
        super().__init__("Online SGD", expr, steps)

    @property
    def _model(self) -> Model:
        return require("equations of online SGD", self.net, self.teacher, self._loss)

    @property
    def _groups(self) -> dict[str, Means]:
        model = self._model
        drift = "A, B, g" if model.student.a else "A, B"
        return {"the test error": model.errors, drift: model.drift, "D": model.diffusion}

    @property
    def _is_short(self) -> bool:
        terms = [item for means in self._groups.values() for item in (means.terms or {}).items()]
        most = _MOST_INTEGRALS if any(kind.dimensions for kind, _ in terms) else _MOST_POLYNOMIALS
        count = sum(len(own.variables) for _, own in terms)
        drift = self._model.drift
        return count <= most and drift.is_closed and sp.count_ops(drift.matrix) <= _MOST_MIXING

    def _escape(self) -> list[Step]:
        if self.teacher.link is None:
            return []
        exponent = self.information_exponent
        text = f"The link's information exponent is {exponent or f'above {HIGHEST}'}."
        if exponent is None:
            return [Step(text)]
        order = {1: "d", 2: "d log d"}.get(exponent, f"d^{exponent - 1}")
        escape = f"From a random start, one unit on the square loss needs of order {order} steps."
        return [Step(text), Step(escape, assumed="Ben Arous, Gheissari and Jagannath, 2003.10409")]

    def _step(self, model: Model, change: Change) -> Iterator[Step]:
        K, d = model.student.K, model.student.fields.S
        W, G = (sp.MatrixSymbol(name, K, d) for name in "WG")
        H = sp.MatrixSymbol("H", K, K)
        points = "one fresh point" if self._batch == 1 else f"{self._batch} fresh points"
        summed = ", summed over the windows" * (model.student.N > 1)
        rates = ", ".join(dict.fromkeys(f"eta_{name}" for name in itertools.chain(*model.rates)))
        yield Step(
            f"A step takes {points}. With delta = r df/dlambda, its gradient G is "
            f"delta x'{summed}{', averaged over them' * (self._batch != 1)}. The diagonal "
            f"matri{'ces H and H_a hold' if model.student.a else 'x H holds'} the rates, {rates}:",
            equation(sp.MatrixSymbol("dW", K, d), -H * G - self._decay * H * W),
        )
        delta, lam = (sp.MatrixSymbol(name, K, model.student.N) for name in ("delta", "lambda"))
        nu = sp.MatrixSymbol("nu", len(model.nu), model.student.N)
        products = {"A": delta * nu.T, "B": delta * lam.T, "D": delta * delta.T}
        yield Step(
            "The fields are Gaussian, with the covariances Q = W W', M = W V' and T = V V'. As the "
            f"fan-in, {d}, grows, those follow their mean changes, with relative errors of the "
            "order of its inverse. These need"
            + (" the mean g of r df/da for the scalars a, and" if model.student.a else ""),
            tuple(equation(name, mean_of(product)) for name, product in products.items()),
            assumed=_SAAD_SOLLA,
        )
        if self._batch != 1:
            yield Step(
                "Large batches allow long steps. Those add the square of the mean step to dQ. By "
                "Stein's lemma, P = (A, B) C^-1 (A, B)' for the covariance C of (nu, lambda):",
                change.square,
            )

    def _orbits(self) -> list[Step]:
        if not self._symmetric:
            return []
        same = orders(self._model, True).same
        if not same:
            return [Step("Neither the student nor the teacher has units that can be exchanged.")]
        counts = Counter(same.values())
        each = ", ".join(f"{symbol} for {count + 1}" for symbol, count in counts.items())
        text = "A start that stays the same when units are exchanged keeps that symmetry. Then one"
        return [Step(f"{text} symbol stands for several entries: {each}.")]

    @property
    def integrals(self) -> dict[sp.Expr, sp.Expr | None]:
        kinds = (kind for means in self._groups.values() for kind in means.terms or ())
        return {_integral(kind): kind.closed for kind in kinds if kind.functions != (1,)}

    @property
    def equations(self) -> sp.Tuple:
        model = self._model
        K, k, a = (
            model.student.K,
            len(model.nu),
            sp.Matrix(len(model.student.a), 1, model.student.a),
        )
        own = orders(model, self._symmetric)
        A, B, D = entries("A", K, k), entries("B", K, K), entries("D", K, K, True)
        g = a.applyfunc(lambda symbol: sp.Symbol(f"g_{symbol}", real=True))
        H, H_a = (
            sp.diag(*(sp.Symbol(f"eta_{name}", nonnegative=True) for name in names))
            for names in model.rates
        )
        symbols = Symbols(own.M, own.Q, a, H, H_a, A, B, D, sp.zeros(K), g)
        change = symbols.change(model.student.fields.S, self._batch, self._decay)
        pairs = zip([*own.M, *own.Q, *a], [*change.M, *change.Q, *change.a], strict=True)
        sides = {f"d{x}": to for x, to in pairs if x not in own.same}
        test = sp.Symbol("epsilon", nonnegative=True)
        places = [
            (model.drift, [*A.row_join(B), *g]),
            (model.diffusion, list(np.array(D)[np.triu_indices(K)])),
            (model.errors, [test]),
        ]
        needed, covariance = (
            sp.Tuple(test, *sides.values()).free_symbols,
            own.covariance(model.student.N),
        )
        rule = dict(own.same)
        for means, names in places:
            for which, name in enumerate(names) if means.is_closed else ():
                if name in needed:
                    closed = means.written(which, covariance, own.same)
                    rule[name] = name if closed.has(sp.nan, sp.zoo) else _collected(closed)
        found = [equation(name, to.xreplace(rule)) for name, to in sides.items()]
        return sp.Tuple(
            *found, *[equation(test, rule[test])] if rule.get(test, test) != test else []
        )

    @property
    def arguments(self) -> tuple[sp.Symbol, ...]:
        return tuple(sorted(self.equations.free_symbols, key=str))

    def lambdify(self, backend: str = "numpy") -> Callable[..., Any]:
        """Compile ``equations`` to their residuals, left - right."""
        return Derivation(self.title, self.equations, ()).lambdify(backend)


def _collected(mean: sp.Expr) -> sp.Expr:
    return sp.expand(mean) if mean.is_polynomial() else mean


@recorded("derive.sgd_equations")
def sgd_equations(
    net: Network,
    teacher: Teacher | ActivationLike | Network,
    *,
    loss: str = MSE,
    batch: int | sp.Symbol = 1,
    weight_decay: Scalar = 0,
    symmetric: bool = False,
) -> SGDEquations:
    """Derive how SGD on fresh points moves the overlaps M and Q, and the scalars.

    - ``net``: a formula that reads its input through a few filters. The fan-in may be a symbol.
    - ``teacher``: a ``Teacher``, a link or a network.
    - ``loss``: "mse" or "cross-entropy".
    - ``batch``, ``weight_decay``: numbers or symbols. Each tensor's rate is a symbol, as ``eta_w``.
    - ``symmetric``: keep one order parameter for each set that exchanging units maps onto itself.
      A student's unit is paired with a teacher's where both have as many.

    ``training_curve(method="online")`` solves them.

    >>> z = sp.Symbol("z")
    >>> fc.derive.sgd_equations(fc.FCN(100, 1, activation="quadratic"), z**2).information_exponent
    2
    """
    teacher = as_teacher(teacher)
    require("equations of online SGD", net, teacher, loss)
    size = batch if isinstance(batch, sp.Symbol) else sp.Integer(integer("batch", batch))
    decay = as_variance("weight_decay", weight_decay)
    return SGDEquations(net, teacher, loss, size, decay, flag("symmetric", symmetric))
