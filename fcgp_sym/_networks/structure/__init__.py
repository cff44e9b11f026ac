"""The one reading of a formula: its layers, and what follows from them.

``reader`` turns any spelling into a short program of layers, and ``layers`` answers questions about
that program. No other code looks for structure in a formula.
"""

from .channels import Channels, Readout, Ridge
from .groups import Group
from .layer import Activity, Layer, Limits, Link, bound_in, entries, inlined, renamed, summed
from .layers import Hidden, Layers

__all__ = [
    "Activity",
    "Channels",
    "Group",
    "Hidden",
    "Layer",
    "Layers",
    "Limits",
    "Link",
    "Readout",
    "Ridge",
    "bound_in",
    "entries",
    "inlined",
    "renamed",
    "summed",
]
