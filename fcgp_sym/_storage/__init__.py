"""``fc.save`` and ``fc.load``. The format is described in FORMAT.md, beside this file."""

from .files import load, save

__all__ = ["load", "save"]
