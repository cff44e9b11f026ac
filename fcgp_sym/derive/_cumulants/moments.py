"""Moments from cumulants and back (Naveh & Ringel, F.23 and F.24).

A symmetric tensor of rank r is kept as a form: the polynomial that it gives when each of its
indices is summed against a source t. Sums over partitions of the indices are then plain products.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp
from sympy.polys.rings import PolyElement

from ..._base.checks import rationalise, symbolic
from .forms import Powers, arrangements, monomials, powers_of

_ASYMMETRY = 1e-9


@dataclass(frozen=True)
class Forms:
    """Tensors of rank 1, 2, ..., in exact arithmetic; ``inexact`` if floats went into them."""

    forms: tuple[PolyElement, ...]
    scalar: bool
    inexact: bool

    @classmethod
    def of(
        cls,
        entries: Sequence[Mapping[Powers, sp.Expr]],
        dimension: int,
        scalar: bool,
        inexact: bool = False,
    ) -> "Forms":
        """From each tensor's distinct entries."""
        values = [value for tensor in entries for value in tensor.values()]
        field, exact = sp.construct_domain([sp.S.Zero, *map(rationalise, values)], field=True)
        ring = sp.ring(sp.symbols(f"t:{dimension}", cls=sp.Dummy), field)[0]
        numbers = iter(exact[1:])
        forms = (ring({m: next(numbers) * arrangements(m) for m in tensor}) for tensor in entries)
        return cls(tuple(forms), scalar, inexact or any(value.has(sp.Float) for value in values))

    def __reduce__(self) -> tuple[Any, ...]:
        """SymPy's polynomial rings do not pickle."""
        ring = self.forms[0].ring
        entries = [
            {m: ring.domain.to_sympy(c) / arrangements(m) for m, c in form.items()}
            for form in self.forms
        ]
        return Forms.of, (entries, ring.ngens, self.scalar, self.inexact)

    def number(self, element: Any) -> sp.Expr:
        """An element of the forms' field, as SymPy."""
        value = self.forms[0].ring.domain.to_sympy(element)
        if not self.inexact:
            return value
        terms = (term.as_coeff_Mul() for term in sp.Add.make_args(sp.expand(value)))
        return sp.Add(*(factor.n() * symbols for factor, symbols in terms))

    def tensor(self, form: PolyElement, rank: int) -> Any:
        """Floats where floats went in and no symbols, else SymPy."""
        field, dimension = form.ring.domain, form.ring.ngens
        numeric = self.inexact and field.is_QQ
        values = {
            m: self.number(form.get(m, field.zero) / arrangements(m))
            for m in monomials(dimension, rank)
        }
        entries = [values[powers_of(at, dimension)] for at in np.ndindex(*[dimension] * rank)]
        if self.scalar:
            return float(entries[0]) if numeric else entries[0]
        shape = (dimension,) * rank
        return (
            np.array(entries, dtype=float).reshape(shape) if numeric else sp.Array(entries, shape)
        )


def _entry(name: str, value: Any) -> sp.Expr:
    try:
        entry = symbolic(name, value)
    except ValueError:
        entry = None
    infinite = (sp.nan, sp.oo, -sp.oo, sp.zoo)
    if not isinstance(entry, sp.Expr) or entry.has(*infinite) or entry.is_real is False:
        raise ValueError(
            f"{name} must hold finite real numbers or SymPy expressions, not {value!r}."
        )
    return entry


def read(name: str, given: Any) -> Forms:
    """Check a user's list of scalars, or of symmetric tensors in which 0 stands for a zero one."""
    given = given.tolist() if isinstance(given, np.ndarray) else given
    if not isinstance(given, list | tuple | sp.Tuple) or not len(given):
        raise ValueError(f"{name} must be a list for the orders 1, 2, ..., not {given!r}.")
    arrays = [np.array(t.tolist() if hasattr(t, "tolist") else t, dtype=object) for t in given]
    dimension = max((len(array) for array in arrays if array.ndim), default=1)
    scalar = not any(array.ndim for array in arrays)
    entries: list[dict[Powers, sp.Expr]] = []
    for rank, array in enumerate(arrays, start=1):
        shape, label = (dimension,) * rank, f"{name}[{rank - 1}]"
        if array.ndim == 0 and (scalar or _entry(label, array[()]).is_zero):
            entries.append({(rank,): _entry(label, array[()])} if scalar else {})
            continue
        if array.shape not in (shape, (dimension, 1) if rank == 1 else shape):
            raise ValueError(f"{label} must have shape {shape}, or be 0; it has {array.shape}.")
        tensor: dict[Powers, sp.Expr] = {}
        values = [_entry(label, value) for value in array.flat]
        scale = max((abs(value) for value in values if value.is_Float), default=0)
        for at, value in zip(np.ndindex(*shape), values, strict=True):
            gap = sp.expand(value - tensor.setdefault(powers_of(at, dimension), value))
            if not (gap.is_number and abs(gap) <= _ASYMMETRY * scale):
                raise ValueError(f"{label} must be symmetric in its indices, and is not at {at}.")
        entries.append(tensor)
    return Forms.of(entries, dimension, scalar)


def _lower_terms(
    cumulants: Sequence[PolyElement], moments: Sequence[PolyElement], order: int
) -> PolyElement:
    """A moment less its cumulant, from the lower ones: split off the block of the first index."""
    return sum(
        math.comb(order - 1, k - 1) * cumulants[k - 1] * moments[order - k - 1]
        for k in range(1, order)
    )


def moments_from_cumulants(cumulants: Sequence[Any]) -> list[Any]:
    """The moments of orders 1, 2, ... from the cumulants of those orders (Naveh & Ringel, F.23).

    A moment is the sum, over the partitions of its indices, of the products of cumulants. Pass
    numbers or SymPy expressions for one variable. For d variables, pass symmetric tensors of shapes
    ``(d,)``, ``(d, d)``, ...; 0 stands for a zero tensor. Floats give floats; the rest is exact.

    >>> fc.derive.moments_from_cumulants([0, 1, 0, 3])
    [0, 1, 0, 6]
    """
    given = read("cumulants", cumulants)
    moments: list[PolyElement] = []
    for order, form in enumerate(given.forms, start=1):
        moments.append(form + _lower_terms(given.forms, moments, order))
    return [given.tensor(form, rank) for rank, form in enumerate(moments, start=1)]


def cumulants_from_moments(moments: Sequence[Any]) -> list[Any]:
    """The inverse of ``moments_from_cumulants`` (Naveh & Ringel, F.24), on moments about zero."""
    given = read("moments", moments)
    cumulants: list[PolyElement] = []
    for order, form in enumerate(given.forms, start=1):
        cumulants.append(form - _lower_terms(cumulants, given.forms, order))
    return [given.tensor(form, rank) for rank, form in enumerate(cumulants, start=1)]
