"""Finite neural networks, from a SymPy formula to equations, predictions and samples.

The public names are listed in ``__init__.pyi`` and load on first use, so that the command line
starts without importing SymPy.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
