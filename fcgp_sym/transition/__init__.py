"""The feature-learning transition in the spectrum of the hidden weights."""

from ._critical import critical_channels
from ._phase import PhaseDiagram, phase_diagram
from ._spectrum import SpikedSpectrum, spectrum

__all__ = ["PhaseDiagram", "SpikedSpectrum", "critical_channels", "phase_diagram", "spectrum"]
