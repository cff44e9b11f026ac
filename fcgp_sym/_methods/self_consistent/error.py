"""The error of the self-consistent solution, by a rule that was fitted to sampling.

Each term stands for one way in which the channels fail to be independent and Gaussian.
"""

import numpy as np

from .channels import Solution


def error_terms(symmetric: Solution, C: int, mean_moved: float, std_moved: float) -> np.ndarray:
    """The mean's error, its further error for each unit of std over mean, and the std's error.

    ``mean_moved`` and ``std_moved`` are the relative changes that the integral over the strongest
    feature made. What is left undone for the other features is in proportion to them.
    """
    gains, modes = np.linalg.eigh(symmetric.moments.G[0])
    root = modes * np.sqrt(np.maximum(gains, 0))
    # In each direction's own units, the loop squeezes it and the targets pull it wide.
    loop = root.T @ symmetric.Sigma[0] @ root
    squeezes, pulls = (
        1 - 1 / (1 + np.maximum(np.linalg.eigvalsh(matrix), 0))
        for matrix in (loop, loop + np.diag(gains - 1))
    )
    typical, most = np.sqrt(np.mean(squeezes**2)), squeezes[-1]
    featureless, second = 1 - pulls[-1], pulls[:-1].max(initial=0) ** 2 / C
    excess = (typical * pulls[:-C].max(initial=0)) ** 4  # C channels can hold only C features
    mean = 4 * mean_moved * second + 6 * excess + 0.03 * typical**2 / C
    std = 1.7 * std_moved * second + 2.4 * excess + 0.013 * typical / C
    std += featureless * most * (0.6 * typical + 0.2 * most / C)
    # With no wide direction to hold it up, a narrow one lets the kernel's scale collapse.
    weak = 1 / max(gains[-1], 1)
    collapse = (max(1 - gains[0], 0) ** 2 * weak / C) ** 2
    per_spread = featureless * (0.85 * typical**2 + 0.05 * most**2 / C) + 3 * collapse
    return np.array([mean + 2 * std_moved * weak**3, per_spread, std + collapse])
