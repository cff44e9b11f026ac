"""``fc.save`` and ``fc.load``. The format is described in docs/saving.md."""

from .files import load, save

__all__ = ["load", "save"]
