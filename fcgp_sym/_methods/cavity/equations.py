"""The formulas of ``derive.cavity_equations``, compiled."""

from functools import cache
from types import SimpleNamespace

from ..._codegen.scalar import matrix_function
from ...derive._cavity import theory


@cache
def equations() -> SimpleNamespace:
    """Each formula as a function of its symbols, by name. Vectors are columns."""
    formulas = {name: f for part in theory.PARTS for name, f in part().formulas.items()}
    return SimpleNamespace(**{name: matrix_function(f) for name, f in formulas.items()})
