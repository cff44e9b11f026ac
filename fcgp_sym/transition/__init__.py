"""The feature-learning transition in the spectrum of the hidden weights."""

from ._critical import critical_channels

__all__ = ["critical_channels"]
