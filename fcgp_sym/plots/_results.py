"""The plots that results draw of themselves, under the names that ``fc.plots`` gives them."""

from .._fitting.plot import comparison
from ..rmt._spectrum import draw as spectrum

__all__ = ["comparison", "spectrum"]
