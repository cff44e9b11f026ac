"""From a SymPy formula to a graph.

SymPy's own conversion of indexed sums can drop a free index, so the formula's tree is read here.

Beside its plain value, whatever holds an exponential is also kept as ``mantissa * exp(exponent)``,
and a sum moves its largest exponent outside. Quotients, roots and logarithms work on that form, so
softmax, log-sum-exp and their relatives do not overflow, however they are spelled.
"""

import itertools
import math
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import sympy as sp
from sympy.logic.boolalg import to_nnf

from .._formulas.activations import z
from .._formulas.floors import off_the_steps
from .._formulas.structure import renamed
from .._formulas.symbols import Scalar, Weights
from .._formulas.tables import TableEntry
from . import functions as fn
from .graph import (
    DRAW,
    ONE,
    POINT,
    ZERO,
    View,
    add,
    apply,
    make,
    number,
    positions,
    product,
    sizes_of,
)
from .singular import may_be_singular, patches

Scope = dict[sp.Symbol, tuple[Hashable, range]]  # an index's label, and the values it takes
Exponent = tuple[tuple[Scalar, View], ...]  # a linear combination
_NEVER = -(sp.Integer(10) ** 300)  # the exponent of a masked term; infinity would give inf - inf


class Value(NamedTuple):
    """``plain = mantissa * exp(exponent)``. ``growth`` counts exponentials, less their divisors."""

    plain: View
    mantissa: View
    exponent: Exponent = ()
    growth: Scalar = 0


def _plain(view: View) -> Value:
    return Value(view, view)


def _exp(exponent: Exponent) -> View:
    total = add(exponent)
    return ONE if total == ZERO else apply(sp.exp, total)


def _summed(factors: Sequence[View], summed: Mapping[Hashable, int]) -> View:
    labels = sizes_of(factors)
    repeats = math.prod(size for label, size in summed.items() if label not in labels)
    return product([*factors, number(repeats)], [a for a in labels if a not in summed])


def _multiply(values: list[Value], masks: list[View], summed: Mapping[Hashable, int]) -> Value:
    plain = _summed([value.plain for value in values], summed)
    if summed:  # a quotient that is in balance already is best left as it is
        values = [value if value.growth else _plain(value.plain) for value in values]
    exponent = tuple(term for value in values for term in value.exponent)
    if not exponent:
        return _plain(plain)
    labels = sizes_of(view for _, view in exponent)
    for mask in masks:
        if set(mask.labels) <= set(labels):
            exponent += ((1, apply(fn.select, mask, ZERO, number(_NEVER))),)
    mantissas, growths = [value.mantissa for value in values], [value.growth for value in values]
    if min(growths) < 0 < max(growths):
        plain = _summed([*mantissas, _exp(exponent)], summed)
    if summed and sum(growths) == 0:
        return _plain(plain)
    if inner := tuple(term for term in exponent if set(term[1].labels) & set(summed)):
        total = add(inner)
        top = make("peak", None, [total], {a: n for a, n in total.sizes.items() if a not in summed})
        mantissas.append(_exp((*inner, (-1, top))))
        exponent = (*(term for term in exponent if term not in inner), (1, top))
    return Value(plain, _summed(mantissas, summed), exponent, sum(growths))


def _add(values: list[Value]) -> Value:
    plain = add(_signed(value.plain) for value in values)
    if (growth := max(value.growth for value in values)) <= 0:
        return _plain(plain)
    values = [value if value.growth > 0 else _plain(value.plain) for value in values]
    exponents = sorted({add(value.exponent): 0 for value in values}, key=lambda e: e.node.key)
    top = reduce(lambda a, b: apply(fn.shift, a, b), exponents)
    if len(exponents) == 1:
        return Value(plain, add((1, value.mantissa) for value in values), ((1, top),), growth)
    terms = (product([value.mantissa, _exp((*value.exponent, (-1, top)))]) for value in values)
    return Value(plain, add((1, term) for term in terms), ((1, top),), growth)


def _signed(view: View) -> tuple[int, View]:
    """Split off a factor of -1, so that a difference is one subtraction."""
    node = view.node
    if node.kind == "product" and node.args[-1] == number(-1):
        return -1, product(node.args[:-1], node.labels).renamed(node.labels, view.labels)
    return 1, view


def _power(base: Value, power: sp.Expr) -> Value:
    plain = apply(sp.Pow, base.plain, number(power))
    if not base.exponent:
        return _plain(plain)
    mantissa = ONE if base.mantissa == ONE else apply(sp.Pow, base.mantissa, number(power))
    exponent = tuple((power * coefficient, view) for coefficient, view in base.exponent)
    if base.growth and power < 1:
        plain = product([mantissa, _exp(exponent)])
    return Value(plain, mantissa, exponent, power * base.growth)


def _logistic(expr: sp.Expr) -> sp.Expr | None:
    """The ``u`` of ``1 + exp(u)``."""
    one, rest = expr.as_coeff_Add()
    return rest.args[0] if one == 1 and isinstance(rest, sp.exp) else None


def _mask(expr: sp.Expr) -> sp.Expr | None:
    """For a factor that switches a product off, a formula that is zero where it does."""
    if isinstance(expr, sp.Piecewise) and any(case.expr == 0 for case in expr.args):
        cases = ((int(case.expr != 0), case.cond) for case in expr.args)
        return sp.Piecewise(*cases, evaluate=False)
    steps = expr.atoms(sp.Heaviside, sp.KroneckerDelta)
    return expr if steps and expr.xreplace(dict.fromkeys(steps, sp.S.Half)).is_number else None


def _is_partial(expr: sp.Expr) -> bool:
    """Whether a factor has a logarithm, root or quotient, which a mask may be there to guard."""
    powers = (p for p in expr.atoms(sp.Pow) if not p.is_number)
    return expr.has(sp.log) or any(not (p.exp.is_Integer and p.exp > 0) for p in powers)


def _variables(expr: sp.Basic) -> set[sp.Basic]:
    """The entries, sums and symbols that a formula is a function of."""
    if isinstance(expr, sp.Indexed | sp.Sum | sp.Symbol):
        return {expr}
    return set().union(*map(_variables, expr.args))


def _removable(factors: Sequence[sp.Expr]) -> Iterator[tuple[sp.Expr, list[sp.Expr], sp.Expr]]:
    """Each variable whose factors have a removable point; those, and their product in z."""
    if not any(may_be_singular(node) for f in factors for node in sp.preorder_traversal(f)):
        return
    groups = sp.sift(factors, lambda factor: frozenset(_variables(factor)))
    for variables, group in groups.items():
        if len(variables) != 1 or (variable := next(iter(variables))).is_Symbol:
            continue
        if patches(f := renamed(sp.Mul(*group), {variable: z})):
            yield variable, group, f


def _patched(f: sp.Expr, argument: View) -> View:
    """A formula in z, with a polynomial in its place around each removable point."""
    translator = Translator()
    translator.given = {z: argument}
    view = translator.view(f, {})
    for place, radius, coefficients in patches(f):
        gap, series = add([(1, argument), (-1, number(place))]), ZERO
        for coefficient in reversed(coefficients):
            series = add([(1, product([series, gap])), (1, number(coefficient))])
        view = apply(fn.select, apply(fn.reaches, number(radius), apply(sp.Abs, gap)), series, view)
    return view


class Translator:
    """Reads formulas that may use the tensors given to ``define``. Those in ``zero`` vanish."""

    def __init__(self, *, stable: bool = True, zero: Collection[str] = ()) -> None:
        self._stable, self._zero, self._fresh = stable, zero, itertools.count()
        self._defined: dict[sp.Basic, tuple[Value, list[tuple[Hashable, range]]]] = {}
        self.given: dict[sp.Symbol, View] = {}

    def scope(self, limits: Sequence[sp.Tuple]) -> Scope:
        """A new label for each ``(index, first, last)``."""
        return {i: (next(self._fresh), range(int(a), int(b) + 1)) for i, a, b in limits}

    def define(self, entry: sp.Indexed, limits: Sequence[sp.Tuple], formula: sp.Expr) -> None:
        """Let later formulas read ``entry``, at any indices."""
        scope = self.scope(limits)
        indices = entry.indices if isinstance(entry, sp.Indexed) else ()
        axes = [scope.get(index, (None, range(1))) for index in indices]
        self._defined[getattr(entry, "base", entry)] = self._value(formula, scope), axes

    def view(self, expr: sp.Basic, scope: Scope) -> View:
        """The formula's value, with an axis for each label of ``scope`` that it depends on."""
        return self._value(expr, scope).plain

    def _value(self, expr: sp.Basic, scope: Scope) -> Value:
        if expr in scope:
            label, values = scope[expr]
            return _plain(add([(1, positions(label, len(values))), (1, number(values.start))]))
        if expr in self.given:
            return _plain(self.given[expr])
        if expr in self._defined:
            return self._defined[expr][0]
        if isinstance(expr, sp.Indexed):
            return self._entry(expr, scope)
        if expr.is_number and not any(fn.is_internal(f.func) for f in expr.atoms(sp.Function)):
            return _plain(number(expr))
        if isinstance(expr, sp.Sum):
            inner = self.scope(expr.limits[::-1])
            summed = {label: len(values) for label, values in inner.values()}
            terms = sp.Add.make_args(expr.function)
            return _add([self._product(term, scope | inner, summed) for term in terms])
        if self._stable and not expr.is_Mul and any(_removable([expr])):
            return self._product(expr, scope, {})
        if expr.is_Add:
            return _add([self._value(term, scope) for term in expr.args])
        if expr.is_Mul:
            return self._product(expr, scope, {})
        if isinstance(expr, sp.UnevaluatedExpr):
            return self._value(expr.args[0], scope)
        return (self._stable and self._exponential(expr, scope)) or _plain(self._map(expr, scope))

    def _product(self, expr: sp.Expr, scope: Scope, summed: Mapping[Hashable, int]) -> Value:
        factors, patched = sp.Mul.make_args(expr), []
        for variable, group, f in _removable(factors) if self._stable else ():
            factors = [factor for factor in factors if factor not in group]
            patched.append(_plain(_patched(f, self.view(variable, scope))))
        values = [self._value(factor, scope) for factor in factors] + patched
        masks = [self.view(mask, scope) for mask in map(_mask, factors) if mask is not None]
        for mask, (at, factor) in itertools.product(masks, enumerate(factors)):
            if not values[at].exponent and _is_partial(factor):
                values[at] = _plain(apply(fn.select, mask, values[at].plain, ZERO))
        return _multiply(values, masks, summed)

    def _exponential(self, expr: sp.Expr, scope: Scope) -> Value | None:
        """The functions that make or use the form with an exponent."""
        if isinstance(expr, sp.exp) or (expr.is_Pow and expr.base.is_number and expr.base > 0):
            power = expr.exp * sp.log(expr.base)
            exponent = ((1, self.view(power, scope)),)
            exact = _exp(exponent) if isinstance(expr, sp.exp) else self._map(expr, scope)
            return Value(exact, ONE, exponent, 1)
        if isinstance(expr, sp.cosh | sp.sinh):
            u, half = self.view(expr.args[0], scope), sp.S.Half
            other = half if isinstance(expr, sp.cosh) else -half
            terms = [Value(u, number(c), ((sign, u),), 1) for sign, c in [(1, half), (-1, other)]]
            return _add(terms)._replace(plain=apply(expr.func, u))
        if expr.is_Pow and expr.exp.is_number:
            value = _power(self._value(expr.base, scope), expr.exp)
            if expr.exp == -1 and (score := _logistic(expr.base)) is not None:
                return value._replace(plain=apply(fn.expit, self.view(-score, scope)))
            return value
        if isinstance(expr, sp.log):
            if (score := _logistic(expr.args[0])) is not None:
                return _plain(apply(fn.softplus, self.view(score, scope)))
            value = self._value(expr.args[0], scope)
            rest = ZERO if value.mantissa == ONE else apply(sp.log, value.mantissa)
            return _plain(add([(1, rest), *value.exponent]))
        return None

    def _map(self, expr: sp.Basic, scope: Scope) -> View:
        if isinstance(expr, sp.Piecewise):
            result = number(sp.nan)
            for case, condition in reversed(expr.args):
                view = self.view(case, scope)
                if condition is not sp.true:
                    view = apply(fn.select, self._truth(to_nnf(condition), scope), view, result)
                result = view
            return result
        if isinstance(expr, TableEntry):
            return apply(expr.table, *(self.view(index, scope) for index in expr.indices))
        if isinstance(expr, sp.KroneckerDelta):
            return apply(fn.equal, *(self.view(arg, scope) for arg in expr.args[:2]))
        if isinstance(expr, sp.floor | sp.ceiling):
            return apply(expr.func, self.view(off_the_steps(expr), scope))
        args = [self.view(arg, scope) for arg in expr.args]
        if isinstance(expr, sp.Heaviside) and expr.args[1] in (0, 1):
            return apply(fn.reaches if expr.args[1] else fn.above, args[0], ZERO)
        if isinstance(expr, sp.Max | sp.Min):
            return reduce(lambda a, b: apply(expr.func, b, a), args)
        return apply(expr.func, *args)

    def _truth(self, condition: sp.Basic, scope: Scope) -> View:
        """Nonzero where a condition holds."""
        if isinstance(condition, sp.And | sp.Or):
            parts = [self._truth(part, scope) for part in condition.args]
            return product(parts) if isinstance(condition, sp.And) else add((1, p) for p in parts)
        if isinstance(condition, sp.Eq | sp.Ne):
            same = apply(fn.equal, *(self.view(side, scope) for side in condition.args))
            return same if isinstance(condition, sp.Eq) else add([(1, ONE), (-1, same)])
        test = fn.reaches if isinstance(condition, sp.Ge | sp.Le) else fn.above
        return apply(test, self.view(condition.gts, scope), self.view(condition.lts, scope))

    def _entry(self, entry: sp.Indexed, scope: Scope) -> Value:
        if entry.base in self._defined:
            value, axes = self._defined[entry.base]
        elif entry.base.name in self._zero:
            return _plain(ZERO)
        else:
            axes = [(axis, range(int(size))) for axis, size in enumerate(entry.base.shape)]
            batch = DRAW if isinstance(entry.base, Weights) else POINT
            sizes = {batch: 1} | {axis: len(values) for axis, values in axes}
            value = _plain(make("leaf", entry.base.name, (), sizes))

        # An index that runs over its whole axis, and is in no other, only renames the axis.
        names: dict[Hashable, Hashable] = {}
        gathered: dict[Hashable, View] = {}
        for index, (axis, values) in zip(entry.indices, axes, strict=True):
            alone = sum(other.has(index) for other in entry.indices) == 1
            if index in scope and scope[index][1] == values and alone:
                names[axis] = scope[index][0]
            else:
                names[axis] = ("axis", axis)
                gathered[names[axis]] = self.view(index - values.start, scope)

        def read(view: View) -> View:
            view = view.renamed(names, names.values())
            where = tuple(at for at, label in enumerate(view.labels) if label in gathered)
            args = [view, *(gathered[view.labels[at]] for at in where)]
            output = {a: size for a, size in sizes_of(args).items() if a not in gathered}
            return make("gather", where, args, output) if where else view

        exponent = tuple((coefficient, read(view)) for coefficient, view in value.exponent)
        return Value(read(value.plain), read(value.mantissa), exponent, value.growth)
