"""Legends cover no curve, and no two labels overlap."""

import itertools

import matplotlib.pyplot as plt
import numpy as np
import pytest
import sympy as sp

import fcgp_sym as fc


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def assert_apart_and_on_the_page(ax, artists):
    ax.figure.draw_without_rendering()
    boxes = [artist.get_window_extent() for artist in artists]
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
    assert all(ax.figure.bbox.contains(*corner) for box in boxes for corner in box.get_points())


@pytest.mark.filterwarnings("ignore::fcgp_sym.ApproximationWarning")
def test_the_legend_of_many_densities():
    net, z = fc.FCN(20, 1000, activation="erf"), sp.Symbol("z")
    ax = fc.plots.overlap_density(fc.ek.solve(net, n=np.geomspace(100, 999, 12), teacher=z, q=1))
    assert_apart_and_on_the_page(ax, [ax.patch, ax.get_legend()])
    labels = [text.get_text() for text in ax.get_legend().texts]
    assert (len(ax.lines), len(labels), labels[1]) == (12, 10, "$n$ = 123")


@pytest.mark.parametrize(
    "sizes", [(2, 20), (3000, 11_000), (200, 20_000), (700, 900), (0.06, 0.3), (10, 1e6)]
)
def test_the_ticks_of_a_logarithmic_axis(sizes):
    ax = fc.plots.ntk_errors(m=sizes, n0=300, n1=600, ridge=0.1, label="theory")
    ax.figure.draw_without_rendering()
    low, high = ax.get_xlim()
    ticks = ax.get_xticklabels(which="both")
    shown = [tick for tick in ticks if tick.get_text() and low <= tick.get_position()[0] <= high]
    assert len(shown) >= 2
    assert_apart_and_on_the_page(ax, shown)


@pytest.mark.parametrize(
    "net", [fc.CNN(activation="quadratic"), fc.DeepLinearFCN(3, sp.symbols("A B C"))]
)
def test_the_captions_of_diagrams(net):
    ax = fc.plots.diagrams(fc.derive.cumulant(net, 6))
    captions = [text for text in ax.texts if "pairings" in text.get_text()]
    assert_apart_and_on_the_page(ax, [*captions, ax.get_legend(), ax.title])
