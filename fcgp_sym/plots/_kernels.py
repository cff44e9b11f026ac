"""What the layers learned: each one's kernel beside its prior's."""

import numpy as np
from numpy.typing import ArrayLike

from .._base.extras import require
from .._fitting.copies import copy_of
from .._kernels.hidden import hidden_layer, prior_kernel
from .._networks.network import Network
from .._posterior.posterior import Posterior
from .._sampling.draws import Draws

_WIDTH = 1024  # of the copy that gives the prior of a wider network, where none was run


def _drawn(post: Posterior) -> Network:
    """The network to draw the prior from: the one that gave the posterior's kernels, or a copy."""
    run = vars(post).get("_quickest_run", post)
    if isinstance(run, Draws):
        return run._sampled_net or post.net
    copy = copy_of(post.net, _WIDTH)
    return copy.net if copy else post.net


def _centred(kernel: np.ndarray) -> np.ndarray:
    return kernel - kernel.mean(axis=0) - kernel.mean(axis=1)[:, None] + kernel.mean()


def _alignment(kernel: np.ndarray, targets: np.ndarray) -> str:
    """The cosine of the two centred kernels (Cortes, Mohri and Rostamizadeh, 2012)."""
    ours, theirs = _centred(kernel), _centred(targets @ targets.T)
    sizes = np.linalg.norm(ours) * np.linalg.norm(theirs)
    return f"{np.vdot(ours, theirs) / sizes:.3f}" if sizes else "undefined"


def layer_kernels(
    post: Posterior, X: ArrayLike | None = None, y: ArrayLike | None = None
) -> np.ndarray:
    """Draw each hidden layer's kernel under the prior and the posterior, and the change.

    The points are X with the targets y, or else the training set. They are sorted by target. A
    title gives the kernel's alignment with the targets: its cosine with ``y y'``, once both are
    centred. Returns the axes, with a row for each layer.
    """
    if not isinstance(post, Posterior):
        raise ValueError(f"post must be a result of fc.solve or fc.sample, not {post!r}.")
    if (X is None) != (y is None):
        raise ValueError("Pass both X and y, or neither for the training set.")
    task, net = post._task, post.net
    points = task.points if X is None else post._points(X)
    targets = task.targets if y is None else task.test_targets(y, len(points))
    if task.classes is not None:
        targets = np.eye(len(task.classes))[targets]
    targets = targets.reshape(len(points), -1)
    order = np.lexsort((targets.sum(axis=1), targets.argmax(axis=1)))
    points, targets = points[order], targets[order]

    layers = range(hidden_layer(net, 1), len(list(net.layers)))
    posteriors = [post._kernel(points, number) for number in layers]
    priors = [prior_kernel(_drawn(post), number, points) for number in layers]
    figure, axes = require("matplotlib.pyplot", "plot").subplots(
        len(layers), 3, figsize=(11, 3.2 * len(layers)), squeeze=False, layout="constrained"
    )
    for number, row, prior, learned in zip(layers, axes, priors, posteriors, strict=True):
        # The diagonal would take up the whole scale.
        low, high = np.quantile([prior, learned], [0.01, 0.99])
        for ax, kernel, name in zip(row, (prior, learned), ("prior", "posterior"), strict=False):
            image = ax.imshow(kernel, vmin=low, vmax=high)
            ax.set_title(f"{name}: alignment {_alignment(kernel, targets)}", fontsize="medium")
        figure.colorbar(image, ax=row[:2])
        most = np.quantile(abs(learned - prior), 0.99)
        figure.colorbar(row[2].imshow(learned - prior, "RdBu_r", vmin=-most, vmax=most), ax=row[2])
        row[2].set_title("the change", fontsize="medium")
        row[0].set_ylabel(f"layer {number}")
        for ax in row:
            ax.set(xticks=[], yticks=[], xlabel="points, sorted by target")
    return axes
