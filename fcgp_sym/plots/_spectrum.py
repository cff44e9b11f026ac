"""The limiting spectrum of a matrix expression, over sampled eigenvalues."""

from typing import Any

import numpy as np

from .._base.axes import axes
from .._base.checks import integer
from ..rmt import Spectrum


def spectrum(
    law: Spectrum, *, draws: int = 5, bins: int = 60, seed: int = 0, ax: Any = None
) -> Any:
    """Draw a result of ``rmt.spectrum`` over a histogram of eigenvalues at the sizes it was given.

    The line is the density. A dashed line marks each atom, whose eigenvalues the histogram leaves
    out, and a triangle each outlier. ``draws=0`` samples nothing. Returns the axes.
    """
    if not isinstance(law, Spectrum):
        raise ValueError(f"law must be a result of rmt.spectrum, not {type(law).__name__}.")
    bins, draws = integer("bins", bins), integer("draws", draws, minimum=0)
    sampled = law.sample(draws, seed=seed).ravel() if draws else np.empty(0)
    ax, heights = axes(ax), np.empty(0)
    atoms = np.array([float(atom.position) for atom in law.atoms])
    off = (
        abs(sampled[:, None] - atoms) > 1e-9 * np.ptp(sampled) if draws else np.ones((0, 0))
    ).all(axis=1)
    if off.any():
        counts, cuts = np.histogram(sampled[off], bins)
        heights = counts / np.diff(cuts) / len(sampled)
        ax.stairs(heights, cuts, fill=True, color="0.8", label="sampled")
    # The points crowd towards the edges, as the density's changes do.
    shares = (1 - np.cos(np.pi * np.linspace(0, 1, 300))) / 2
    for k, (low, high) in enumerate(law.bands):
        x = float(low) + float(high - low) * shares
        density = law.density(x)
        heights = np.append(heights, density[(shares > 0.01) & (shares < 0.99)])
        ax.plot(x, np.ma.masked_invalid(density), color="C0", label=None if k else "limit")
    for x, mass in law.atoms:
        ax.axvline(
            float(x), color="C1", linestyle="dashed", label=f"atom of mass {float(mass):.3g}"
        )
    if law.outliers:
        x = np.array([outlier.position for outlier in law.outliers])
        ax.plot(x, 0 * x, "^", color="C3", clip_on=False, zorder=3, label="outliers")
    ax.set(xlabel="eigenvalue", ylabel="density", ylim=(0, 1.15 * heights.max(initial=0) or 1))
    ax.legend()
    return ax
