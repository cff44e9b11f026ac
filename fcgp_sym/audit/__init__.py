"""Printed equations held against their derivations: those of Naveh & Ringel, or your own."""

from .._base.claim import Measurement
from ._check import check
from ._finding import Finding, Report, Ruling
from ._run import run

__all__ = ["Finding", "Measurement", "Report", "Ruling", "check", "run"]
