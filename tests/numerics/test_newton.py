"""Newton's method on problems whose answers are known."""

import numpy as np
import pytest

from fcgp_sym._base.errors import ConvergenceError
from fcgp_sym._numerics.newton import BranchEndsError, Local, Minimum, NewtonProblem, newton


@pytest.mark.parametrize("size", [1e-3, 1, 1e4])
def test_stays_on_this_side_of_a_pole(size):
    """``x / (1 - x^2) + x = y`` has two more roots beyond the poles."""
    y = size * np.array([1.0, -3.0])

    def at(x):
        if np.abs(x).max() >= 1:
            return None
        terms = [-np.log1p(-x * x).sum() / 2, x @ x / 2, -y @ x]
        curvature = 1 + (1 + x * x) / (1 - x * x) ** 2
        return Local(x, terms, x / (1 - x * x) + x - y, lambda: np.diag(curvature))

    root = newton(Minimum(at, np.linalg.norm(y)), at(np.zeros(2)))
    expected = [np.sort(np.roots([-1, value, 2, -value]).real)[1] for value in y]
    np.testing.assert_allclose(root.point.x, expected, rtol=1e-9)
    assert root.steps < 40


def test_a_function_with_no_minimum_raises():
    def at(x):
        return Local(x, [np.hypot(1, x[0]), -2 * x[0]], x / np.hypot(1, x) - 2, lambda: np.eye(1))

    with pytest.raises(ConvergenceError, match="stopped at a relative residual"):
        newton(Minimum(at, 1), at(np.zeros(1)))


class Fold(NewtonProblem):
    """``x - x^3 = t y``, whose branch from zero ends at ``t y = 2 / sqrt(27)``."""

    convex, has_strength = False, True

    def __init__(self, y):
        self.y = y

    def residual(self, x, t):
        return t * self.y - x + x**3, abs(t * self.y - x + x**3) / (t * self.y)

    def step(self, x, t, residual, rtol):
        return residual / (1 - 3 * x * x)

    def moved(self, x, step, fraction):
        return x + fraction * step if 3 * (x + fraction * step) ** 2 < 1 else None

    def merit(self, x, t):
        return [x * x / 2, -(x**4) / 4, -t * self.y * x]

    def incline(self, x, t, step):
        return -self.residual(x, t)[0] * step


def test_follows_a_branch_to_its_end():
    assert newton(Fold(0.375), 0.0).point == pytest.approx(0.5, rel=1e-8)
    with pytest.raises(BranchEndsError) as end:
        newton(Fold(1.0), 0.0)
    assert end.value.strength == pytest.approx(2 / 27**0.5, rel=0.02)
