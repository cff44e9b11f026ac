"""``fc.solve``: check the input, pick the model and the loss, and say what is in doubt."""

import math
import warnings
from typing import Any

import numpy as np

from .._algebra.wick.monomials import NotPolynomialError
from .._base.checks import choice, integer, positive
from .._base.errors import ApproximationWarning
from .._networks.network import Network, require_network
from . import cross_entropy, mse
from .activation import activation_model
from .activation_refine import refine
from .model import Model, polynomial_model
from .posterior import Classifier, OneLoopPosterior, Posterior, ratio

# Past this ratio, the tail of a geometric series is larger than the last term kept.
_SHRINKING = 0.5
_NEGLIGIBLE_TAIL = 1e-3


def solve(
    net: Network,
    X: Any,
    y: Any,
    *,
    noise: float = 1.0,
    order: int | None = None,
    one_loop: bool = False,
    loss: str = "mse",
    nodes: int | None = None,
) -> Posterior:
    """Solve the self-consistent equations of a network on data (Naveh & Ringel, Eqs. 5, 7, 8).

    - ``noise``: the variance of the observation noise. It divides the cross-entropy.
    - ``order``: keep cumulants through this order; 2 is the Gaussian process. None keeps them
      all, which needs a network of degree at most two in its weights.
    - ``one_loop``: correct the means for the fluctuations around the saddle point (A.34).
    - ``loss``: "mse", or "cross-entropy" with class labels in ``y`` (App. C).
    - ``nodes``: for an activation that is not polynomial, how many quadrature nodes integrate the
      fourth cumulant. None takes enough for 1%, within a bound on the work.
    """
    points = require_network(net).points(X)
    variance = float(positive("noise", noise))
    order = None if order is None else integer("order", order, minimum=2)
    if one_loop not in (True, False):
        raise ValueError(f"one_loop must be True or False, not {one_loop!r}.")
    classifying = choice("loss", loss, ("mse", "cross-entropy")) == "cross-entropy"
    if classifying and one_loop:
        raise ValueError("one_loop=True is derived for loss='mse' only; drop one of the two.")
    if classifying:
        classes, targets = cross_entropy.encode(y, len(points), math.prod(net.output_shape))
    else:
        targets = net.targets(y, len(points)).ravel()

    def fit(model: Model) -> Posterior:
        table = model.table(points)
        post: Posterior
        if classifying:
            discrepancy, solution = cross_entropy.saddle(model, table, targets, variance)
            design = _owned(mse.Design(table), points)
            post = Classifier(net, model, design, solution, discrepancy, variance)
            post.classes = classes
        else:
            design, solution = mse.saddle(model, table, targets, variance)
            discrepancy = variance * design.up(solution.z)
            if design.basis is not None and len(design.table) < len(table):
                unfitted = targets - table @ solution.slope
                discrepancy += unfitted - design.up(design.down(unfitted))
            kind = OneLoopPosterior if one_loop else Posterior
            post = kind(net, model, _owned(design, points), solution, discrepancy, variance)
        post.info |= {"loss": loss, "order": order, "one_loop": bool(one_loop)}
        terms = model.term_gradients(solution.T)
        _report_truncation(post.info, {r: table @ slope for r, slope in terms.items()})
        return post

    try:
        model = polynomial_model(net, order)
    except NotPolynomialError:
        model = None
    if model is None:
        post = refine(fit(activation_model(net, order, points)), fit, nodes)
    elif nodes is None:
        post = fit(model)
    else:
        raise ValueError("nodes is for activations that are not polynomial; leave it out.")
    for message in post.info["warnings"]:
        warnings.warn(message, ApproximationWarning, stacklevel=2)
    return post


def _owned(design: mse.Design, points: np.ndarray) -> mse.Design:
    """A design that stays right if the caller later writes to the data."""
    return mse.Design(design.table.copy()) if np.may_share_memory(design.table, points) else design


def _report_truncation(info: dict[str, Any], terms: dict[int, np.ndarray]) -> None:
    """Record each order's part of the training mean, relative to the kernel's part."""
    if 2 not in terms:
        return
    sizes = info["terms"] = {order: ratio(term, terms[2]) for order, term in terms.items()}
    last = max(sizes)
    info["last_term"] = sizes[last]
    before = max(sizes.get(last - 1, 0), sizes.get(last - 2, 0))
    tail = sizes[last] ** 2 / (before - sizes[last]) if before > sizes[last] else math.inf
    if last > 2 and sizes[last] > _SHRINKING * before and tail > _NEGLIGIBLE_TAIL:
        info["warnings"].append(
            f"The series is not shrinking: its term of order {last} is {sizes[last]:.2g} times the "
            f"kernel's, and the one before {before:.2g} times. Widen the network or use fc.sample."
        )
