"""Transitions: feature learning, weak recovery, the largest stable rate, and the edge of chaos."""

from ._chaos import FixedPoint, critical_variance, fixed_point
from ._critical import critical_channels, critical_points
from ._phase import PhaseDiagram, phase_diagram
from ._rate import critical_rate
from ._recovery import critical_ratio
from ._specialisation import SpecialisationDiagram
from ._spectrum import SpikedSpectrum, spectrum

__all__ = [
    "FixedPoint",
    "PhaseDiagram",
    "SpecialisationDiagram",
    "SpikedSpectrum",
    "critical_channels",
    "critical_points",
    "critical_rate",
    "critical_ratio",
    "critical_variance",
    "fixed_point",
    "phase_diagram",
    "spectrum",
]
