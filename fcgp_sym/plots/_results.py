"""The plots that results draw of themselves, under the names that ``fc.plots`` gives them."""

from .._fitting.plot import comparison

__all__ = ["comparison"]
