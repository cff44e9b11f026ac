"""The error of a named theory: its gap to the real network."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from .._base.errors import ApproximationWarning
from .._posterior.posterior import SECONDS
from .confirm import Verdict, along, gaps, to_check
from .curve import ERRORS, Curve
from .question import Learning, Training
from .real.simulation import FINE, Simulation


class Gap(Mapping[str, np.ndarray]):
    """``info["error"]``. The simulation runs when it is first read, and sets its resolution."""

    def __init__(self, curve: Curve, question: Learning | Training) -> None:
        self._curve, self.question = curve, question

    def __getitem__(self, name: str) -> np.ndarray:
        curve, info = self._curve, self._curve.info
        if name in ERRORS and info["error"] is self:
            if curve.test is None:  # the question tests on its training set
                curve = replace(curve, test=curve.train)
            real = Simulation(to_check(self.question, curve), None, SECONDS)
            real.refine(FINE)
            info["simulation"] = real.curve()
            info["error"] = {
                key: along(curve, real, np.maximum(abs(gap), real.error(key)) / real.value(key))
                for key, gap in gaps(curve, real).items()
            }
            for doubt in real.doubts:
                warnings.warn(doubt, ApproximationWarning, stacklevel=2)
        if info["error"] is self:
            raise KeyError(name)
        return info["error"][name]

    def __iter__(self) -> Iterator[str]:
        return iter(ERRORS)

    def __len__(self) -> int:
        return len(ERRORS)

    def __repr__(self) -> str:
        error = self._curve.info["error"]
        return "<simulated when it is first read>" if error is self else repr(error)


def with_gap(curve: Curve, question: Learning | Training) -> Curve:
    """The theory's own error is that of its numerics. With no simulation, its gap has no bound."""
    info: dict[str, Any] = curve.info
    info["numerical_error"], info["error"] = info.get("error", {}), Gap(curve, question)
    if isinstance(question, Learning) and question.net.layers.orthogonal:
        info["error"] = Verdict.unknown(curve).errors
    return curve
