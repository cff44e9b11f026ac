"""Draws from what a file holds."""

import numpy as np

from .._base.checks import choice, positive
from .._networks.network import Network, require_network
from .._posterior.task import Task
from .draws import Draws, draws_of
from .group import kept_shapes
from .latent import Latent
from .likelihood import Likelihood, likelihood
from .rounded.target import CODES, Rounded
from .run import SAMPLERS
from .target import Target


def restore(task: Task, found: dict, **options: object) -> Draws:
    """A result from what its ``_found`` gave."""
    method, net = (
        choice("the saved sampler", found.get("sampler"), SAMPLERS),
        found.get("copy", task.net),
    )
    target: Target
    if net is None:
        target = Latent(task)
    elif method == "kinetic":
        target = _rounded(task, require_network(net), found)
    else:
        target = (likelihood if method == "nuts" else Likelihood)(task, require_network(net))
    target.temperature = float(positive("the saved temperature", found.get("temperature", 1)))
    kinds = ("draws/", "means/", "hidden/")
    kept = {key: np.asarray(a, dtype=float) for key, a in found.items() if key.startswith(kinds)}
    if method == "kinetic":  # its arrays are in the precision that it works in
        kept = {key: np.asarray(found[key]) for key in kept} | {CODES: _codes(found)}
    shapes = kept_shapes(target, method)
    if not shapes.keys() <= kept.keys():
        raise _misshapen()
    first = kept[next(iter(shapes))].shape[:2]
    for key, array in kept.items():
        if key.startswith("hidden/"):
            fits = array.shape[:1] == first[:1]
        else:
            fits = array.shape == (*first, *shapes.get(key.replace("means/", "draws/", 1), [-1]))
        if not fits or 0 in first:
            raise _misshapen()
    return draws_of(target, method, kept)


def _rounded(task: Task, net: Network, found: dict) -> Rounded:
    views = {name: (int(a), int(b), int(c)) for name, (a, b, c) in found["rotated"].items()}
    return Rounded(task, net, np.asarray(found["basis"], np.float32), views, bool(found["single"]))


def _codes(found: dict) -> np.ndarray:
    lengths = np.asarray(found["code lengths"], dtype=int)
    if lengths.sum() != len(found["codes"]):
        raise _misshapen()
    parts = np.split(found["codes"], lengths.cumsum()[:-1])
    return np.fromiter((part.tobytes() for part in parts), object).reshape(lengths.shape)


def _misshapen() -> ValueError:
    return ValueError("The saved draws do not have the shapes of the network's weights.")
