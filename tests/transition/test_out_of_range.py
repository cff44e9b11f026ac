"""A transition says when its equations are outside their range, as ``ek.solve`` does."""

import warnings

import numpy as np
import pytest
import sympy as sp

import fcgp_sym as fc
from fcgp_sym.transition import critical_channels, critical_points, phase_diagram

z = sp.Symbol("z")
CUBIC = z + (z**3 - 3 * z) / (2 * sp.sqrt(6))


def heard(call, *first, **options):
    """The result, and whether it came with a warning, which must point at the caller."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = call(*first, **options)
    assert [(w.category, w.filename) for w in caught] in ([], [(fc.ApproximationWarning, __file__)])
    return found, bool(caught)


def test_a_root_under_one_channel():
    with pytest.warns(fc.ApproximationWarning, match="under one channel"):
        assert critical_channels(N=30, S=30, n=50) < 1


@pytest.mark.parametrize("criterion", ["spike", "edge", "printed"])
@pytest.mark.parametrize(
    ("S", "n", "noise", "norm", "rough"), [(10, 3000, 1, 3, False), (30, 200, 1, 2, True)]
)
def test_a_root_warns_where_its_point_is_out_of_range(S, n, noise, norm, rough, criterion):
    sizes = {"N": S, "S": S, "n": n, "noise": noise, "teacher_norm": norm}
    C, warned = heard(critical_channels, **sizes, criterion=criterion)
    point, also = heard(phase_diagram, **sizes, C=C)
    assert warned == also == (not point.in_range)
    assert warned == rough or criterion != "edge"


def test_a_grid_is_out_of_range_wherever_the_solver_warns():
    C, n = np.array([8, 64, 4000]), np.array([40, 3000])
    grid, warned = heard(phase_diagram, N=1, S=60, C=C, n=n[:, None], noise=0.1, teacher_norm=3)
    solver = [
        [
            heard(fc.ek.solve, fc.LinearCNN(1, 60, int(k)), n=at, noise=0.1, teacher_norm=3)[1]
            for k in C
        ]
        for at in n
    ]
    assert warned
    assert grid.in_range[1, 2]
    assert np.any(solver)
    assert not (grid.in_range & solver).any()
    assert not heard(phase_diagram, N=1, S=60, C=[4000, 8000], n=3000)[1]


@pytest.mark.parametrize(("noise", "n", "rough"), [(0.2, 100, True), (20, 1e6, False)])
def test_specialisation_warns_as_the_solver_does_at_the_root(noise, n, rough):
    net, options = fc.FCN(10, activation="erf"), {"teacher": CUBIC, "noise": noise}
    C, warned = heard(critical_channels, net, n=n, **options)
    net = net.subs(C=round(C))
    assert warned == rough == heard(fc.ek.solve, net, n=n, **options)[1]
    assert heard(critical_points, net, **options)[1] == rough
    assert heard(phase_diagram, net, n=n, **options)[1] == rough
