"""Checks on the arguments of the two calls."""

import math

import numpy as np

from .._base.checks import choice, real_array
from .._networks.network import Network, require_network
from .._networks.teacher import Teacher, as_teacher, require_mean_square
from .._posterior.task import CROSS_ENTROPY, MSE, Task
from .question import DataSet

_LARGEST = 2.0**62


def _pair(name: str, given: object) -> tuple[object, object]:
    if not (isinstance(given, tuple | list) and len(given) == 2):
        raise ValueError(f"{name} must be a pair (X, y) of points and their targets.")
    return given[0], given[1]


def checked_data(
    net: Network, data: object, loss: str, test: object = None
) -> tuple[Teacher | DataSet, DataSet | None]:
    """A teacher or a data set, and any test set."""
    require_network(net).require_numbers()
    choice("loss", loss, (MSE, CROSS_ENTROPY))
    if isinstance(data, tuple | list) or hasattr(data, "__array__"):
        task = Task.checked(net, *_pair("data", data), noise=1, loss=loss)
        own = DataSet(task.points, task.targets)
        if test is None:
            return own, None
        X_test, y_test = _pair("test", test)
        points = task.test_points(X_test).copy()
        return own, DataSet(points, task.test_targets(y_test, len(points)).copy())
    if test is not None:
        raise ValueError("test is for data=(X, y); a teacher draws its own test points.")
    teacher = as_teacher(data)
    if not teacher.noise.is_number:
        raise ValueError(f"The teacher's noise must be a number here, not {teacher.noise}.")
    if teacher.net is None and (outputs := math.prod(net.output_shape)) > 1:
        raise ValueError(
            f"A link gives one label, and net has {outputs} outputs; pass a Network as the teacher."
        )
    teacher.target(net, np.random.default_rng(0))  # which checks that the shapes agree
    if loss == MSE and teacher.link is not None:
        require_mean_square(teacher.link, teacher.nu)
    return teacher, None


def checked_axis(name: str, given: object, least: int) -> np.ndarray:
    """One number or several, as a vector of floats."""
    values = np.atleast_1d(real_array(name, given)).copy()
    if values.ndim > 1 or not values.size:
        raise ValueError(f"{name} must be a number or a list of them, not of shape {values.shape}.")
    if values.min() < least or values.max() > _LARGEST:
        worst = values.min() if values.min() < least else values.max()
        raise ValueError(f"{name} must lie between {least} and {_LARGEST:.0e}, not at {worst:g}.")
    return values
