"""The NTK's plots draw the numbers that the theory and the simulation give."""

import numpy as np
import pytest
from matplotlib.figure import Figure

from fcgp_sym import ntk
from fcgp_sym.plots import ntk_error_map, ntk_errors

MODEL = {"ridge": 0.1, "noise": 0.2, "activation": "erf"}


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.mark.parametrize("quantity", ["test", "train"])
def test_points_are_simulated_and_lines_are_theory(ax, quantity):
    drawn = {"quantity": quantity, "simulation": {"draws": 3}, "label": "erf"}
    assert ntk_errors(m=20, n0=9, n1=np.array([4, 80]), ax=ax, **drawn, **MODEL) is ax
    run = ntk.simulate(m=20, n0=9, n1=80, draws=3, **MODEL)
    points, _, (bars,) = ax.containers[0]
    assert points.get_ydata()[1] == getattr(run, quantity)
    assert np.ptp(bars.get_segments()[1][:, 1]) == pytest.approx(2 * getattr(run, f"{quantity}_se"))

    solid, dotted = ax.lines[-2:]
    theory = getattr(ntk.errors(9 / 20, [9 / 4, 9 / 80], **MODEL), quantity)
    assert [dotted.get_ydata()[0], solid.get_ydata()[-1]] == pytest.approx(theory)
    assert solid.get_xdata()[~solid.get_ydata().mask][0] == pytest.approx(20, rel=0.01)
    assert [text.get_text() for text in ax.get_legend().texts] == ["erf"]


def test_the_map_has_phi_across_and_psi_up(ax):
    ntk_error_map([0.5, 1, 2], [0.1, 3], ax=ax, **MODEL)
    assert ax.collections[0].get_array()[0, 2] == pytest.approx(ntk.errors(2, 0.1, **MODEL).test)


def test_an_infinite_peak_can_be_drawn(ax):
    ntk_error_map(
        [0.5, 1, 2], [0.5, 1, 2], var_w2=0, noise=0.1, ax=ax
    ).figure.draw_without_rendering()
    assert (ax.collections[0].get_array().mask == np.eye(3)).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ntk_errors(m=10, n0=5, n1=5), "one a list"),
        (lambda: ntk_errors(m=[10], n0=[5], n1=5), "one a list"),
        (lambda: ntk_errors(m=[0, 10], n0=5, n1=5), "positive"),
        (lambda: ntk_errors(m=[10], n0=5, n1=5, quantity="loss"), "quantity"),
        (lambda: ntk_errors(m=[10], n0=5, n1=5, theory=False), "nothing to draw"),
        (lambda: ntk_error_map([2, 1], [1, 2]), "rising"),
        (lambda: ntk_error_map([1, 2], [1, 2], quantity="train"), "add a ridge"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
