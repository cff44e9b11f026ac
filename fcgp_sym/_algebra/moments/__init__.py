"""Exact joint cumulants of traces, entries and determinants of random matrices.

Each argument is read as a polynomial in rings, which are traces of words in the matrices. The
random letters are paired off, and the rings of fixed letters that remain become SymPy again.
"""

from .pairings import check_exists
from .total import Expansion

__all__ = ["Expansion", "check_exists"]
