"""Printed equations held against their derivations: those of Naveh & Ringel, or your own."""

from .._base.claim import Measurement
from .._base.progress import progress
from .._papers.claims import CLAIMS, MAIN_RESULTS
from ._check import check
from ._finding import Finding, Report, Ruling

__all__ = ["Finding", "Measurement", "Report", "Ruling", "check", "run"]

_PREFACE = (
    "Printed results of Naveh & Ringel (2021), each beside what this package derives. We read one "
    "arXiv version of the paper, and another may differ."
)
_REPEATS = "A difference is counted again in each later equation that inherits it."


def run(*equations: str) -> Report:
    """Hold the printed results of Naveh & Ringel (2021) against their derivations.

    ``equations`` picks some of them, as in ``run("17", "F.29")``; the default is all. Each verdict
    is computed by ``check``, and each disagreement comes with an independent, seeded measurement.

    Returns a ``Report``. No other paper is audited.

    >>> finding = fc.audit.run("G.11")["G.11"]
    >>> finding.holds, finding.arbiter.supports
    (False, 'derived')
    """
    chosen = list(dict.fromkeys(map(str, equations))) or list(CLAIMS)
    if unknown := [equation for equation in chosen if equation not in CLAIMS]:
        raise ValueError(
            f"equations has {', '.join(unknown)}, but the audit covers: {', '.join(CLAIMS)}. "
            "audit.check takes a claim of your own."
        )
    findings = {e: check(e, **CLAIMS[e]()) for e in progress(chosen, desc="audit", unit="claim")}
    preface = _PREFACE
    if all(findings.get(equation) for equation in MAIN_RESULTS):
        preface += f" Its main results hold (Eqs. {', '.join(MAIN_RESULTS)})."
    return Report(findings.values(), f"{preface} {_REPEATS} Of the results checked here,")
