"""The plots show the numbers that they are given, and both papers' figures render."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from oracles import teacher_data

import fcgp_sym as fc
from fcgp_sym._cli.main import main
from fcgp_sym._papers.figures import manual, naveh_ringel
from fcgp_sym.plots import (
    alpha_agreement,
    alpha_curve,
    feature_strength,
    gp_distance,
    learning_curve,
)
from fcgp_sym.transition import phase_diagram

SAMPLED = {8: (0.6, 0.02), 32: (0.8, 0.01)}

pytestmark = pytest.mark.filterwarnings("ignore:At n=.* the large-data equations")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def theory():
    return phase_diagram(N=30, S=30, n=200, C=[2, 8, 32])


def points(ax):
    """The x, y and error of the last set of points."""
    dots, _, (bars,) = ax.containers[-1]
    return *dots.get_data(), [np.ptp(bar[:, 1]) / 2 for bar in bars.get_segments()]


# The values at C = 8 come from a separate program.
@pytest.mark.parametrize(("split", "alpha"), [("train", 0.364495188756), ("test", 0.690733980582)])
def test_alpha_plots(theory, split, alpha):
    ax = alpha_curve(theory, SAMPLED, split=split, label="S = 30")
    assert ax.lines[0].get_xydata()[1] == pytest.approx((8, alpha))
    np.testing.assert_allclose(points(ax), [[8, 32], [0.6, 0.8], [0.02, 0.01]])
    assert [text.get_text() for text in ax.get_legend().texts] == ["S = 30"]
    assert alpha_agreement(theory, SAMPLED, split=split, ax=ax) is ax
    np.testing.assert_allclose(np.array(points(ax))[:, 0], [alpha, 0.6, 0.02])


def test_feature_strength(theory):
    lines = {line.get_label(): line for line in feature_strength(theory, critical={"a": 9}).lines}
    Q, edge, mark = lines.values()
    assert Q.get_ydata()[1] == pytest.approx(3.81814940309)
    np.testing.assert_allclose(edge.get_ydata(), (1 + np.sqrt(30 / theory.C)) ** 2)
    assert mark.get_xdata()[0] == 9


@pytest.mark.slow
def test_distance_from_the_gp_falls_as_the_squared_width():
    X, y, _, _ = teacher_data(S=3, n=8, norm=3)
    found = {
        C: fc.compare(fc.LinearCNN(3, 3, C), X, y, draws=300, methods=("gp", "saddle", "one-loop"))
        for C in (256, 128)
    }
    ax = gp_distance(found, X)
    (widths, sampled, errors), one_loop = points(ax), ax.lines[-1].get_ydata()
    assert list(widths) == [128, 256]
    assert np.all(np.abs(sampled - one_loop) < 4 * np.array(errors))
    assert sampled[0] == pytest.approx(found[128].table["GP"]["gap_train"].value ** 2)
    assert np.log2(one_loop[0] / one_loop[1]) == pytest.approx(2, abs=0.25)


def test_learning_curve_is_the_median_in_its_quartiles():
    ax = learning_curve([10, 20], [[5, 1, 2, 4, 100], [1, 1, 1, 1, 1]])
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), [[10, 4], [20, 1]])
    assert set(ax.collections[0].get_paths()[0].vertices[:, 1]) == {1, 2, 5}


@pytest.mark.parametrize(
    ("plot", "message"),
    [
        (lambda t: alpha_curve(SAMPLED), "theory must be"),
        (lambda t: alpha_curve(phase_diagram(N=3, S=3, n=9, C=[8, 2])), "rising list of C"),
        (lambda t: alpha_curve(t, split="both"), "split must be"),
        (lambda t: alpha_curve(t, {8: 0.5}), "sampled must map"),
        (lambda t: alpha_curve(t, {8: (np.nan, 1)}), "sampled contains NaN"),
        (lambda t: alpha_agreement(t, {64: (0.5, 0.1)}), "outside 2 to 32"),
        (lambda t: feature_strength(t, critical={"a": -1}), "critical must be positive"),
        (lambda t: gp_distance({8: t}, []), "comparisons must map"),
        (lambda t: learning_curve([1, 2], [[1, 2]]), "one row for each of sizes"),
    ],
)
def test_bad_input(theory, plot, message):
    with pytest.raises(ValueError, match=message):
        plot(theory)


@pytest.mark.parametrize("name", naveh_ringel.FIGURES)
def test_quick_figure_has_data_in_every_panel(name):
    figure = naveh_ringel.FIGURES[name](True)
    figure.draw_without_rendering()
    assert figure.axes
    assert all(ax.lines and np.isfinite(ax.dataLim.get_points()).all() for ax in figure.axes)


@pytest.mark.slow
def test_the_readmes_picture_has_a_theory_and_the_real_network_in_each_panel():
    figure = manual.FIGURES["three-questions"](True)
    assert len(figure.axes) == 3
    for ax in figure.axes:
        theory, *_, real = (text.get_text() for text in ax.get_legend().texts)
        assert (theory.split()[-1], real) == ("equations", "the real network")
        assert np.isfinite(ax.dataLim.get_points()).all()


def test_quick_figures_leave_the_full_ones_alone(tmp_path, capsys):
    names = ["fcn-phase-retrieval", "ntk-test-error"]
    full, quick = tmp_path / f"{names[0]}.png", [tmp_path / f"{name}-quick.png" for name in names]
    full.write_text("an hour's work")
    quick[0].touch(0o600)
    main(["figures", str(tmp_path), "--quick", "--only", *names])
    assert capsys.readouterr().out.split() == list(map(str, quick))
    assert set(tmp_path.iterdir()) == {full, *quick}
    assert (full.read_text(), quick[0].stat().st_mode & 0o777) == ("an hour's work", 0o600)
    assert all(plt.imread(path).std() > 0.05 for path in quick)


@pytest.mark.parametrize(
    ("name", "message"),
    [("fig1", "only must be one of 'cnn-alpha-test'"), ("cnn-transition", "read-only")],
)
def test_refusals_come_before_the_drawing(name, message, tmp_path, capsys):
    (tmp_path / "cnn-transition.png").touch(0o444)
    with pytest.raises(SystemExit):
        main(["figures", str(tmp_path), "--only", name])
    assert message in capsys.readouterr().err


def test_diagrams_have_a_dot_for_each_copy_and_a_line_for_each_index():
    ax = fc.plots.diagrams(fc.derive.cumulant(fc.DeepLinearCNN(), 6), most=2)
    ax.figure.draw_without_rendering()
    assert [len(dots.get_offsets()) for dots in ax.collections] == [6, 6]
    assert sorted(line.get_color() for line in ax.lines) == 6 * ["C0"] + 6 * ["C1"]
    assert "2 of 3" in ax.get_title()
    with pytest.raises(ValueError, match="no diagrams"):
        fc.plots.diagrams(fc.derive.cumulant(fc.LinearCNN(), 3))
