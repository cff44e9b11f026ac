"""The two calls: their checks, "auto" on theories of known error, and the result."""

import pickle
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pytest
import sympy as sp
from architectures import biased, glu, unit

import fcgp_sym as fc
from fcgp_sym._base.errors import TooLargeError
from fcgp_sym._curves import table
from fcgp_sym._curves.checks import checked_data
from fcgp_sym._curves.confirm import to_check
from fcgp_sym._curves.question import Learning, Theory, Training
from fcgp_sym._curves.real.data import filters_of
from fcgp_sym._curves.real.simulation import Simulation
from fcgp_sym._curves.smaller import smaller_copies

z = sp.Symbol("z")
D = 40
LINE, TEACHER = unit(D, lambda h: h), fc.Teacher(z, noise=0.5)
X, Y = np.eye(D)[:6], np.arange(6.0)


@pytest.fixture
def theory(monkeypatch):
    """Makes the only row of the table least squares' exact curve, times some factors."""

    def install(factors=1, **about):
        def curve(question):
            n, d = question.n, question.net.input_shape[0]
            info = {"method": "wishart", "error": {"test": 0 * n, "train": 0 * n}, "warnings": []}
            return fc.Curve(factors * 0.5 * d / (n - d - 1), 0.5 * (1 - d / n), info=info)

        about = {"why_not": lambda question: None} | about
        monkeypatch.setattr(table, "LEARNING", (Theory("wishart", curve=curve, **about),))

    return install


def least_squares(n, net=LINE, **options):
    return fc.learning_curve(net, TEACHER, n, noise=0, **options)


def test_a_right_theory_is_confirmed_with_few_runs_at_each_point(theory):
    theory()
    n = np.arange(200, 100, -5)
    curve = least_squares(n)
    assert curve.info["method"] == "wishart"
    assert curve.test == pytest.approx(0.5 * D / (n - D - 1))
    assert 0 < curve.info["error"]["test"].min() <= curve.info["error"]["test"].max() <= 0.05
    assert len(curve.info["simulation"].n) <= 12


@pytest.mark.parametrize("factors", [[0.9] * 8, [1, 1, 1, 1.2, 0.8, 1, 1, 1]])
def test_a_wrong_theory_gives_way_to_the_runs(theory, factors):
    theory(np.array(factors))
    curve = least_squares(np.arange(100, 140, 5))
    assert "does not confirm 'wishart'" in curve.info["why"]
    assert curve.test == pytest.approx(0.5 * D / (curve.n - D - 1), rel=0.06)


def test_a_long_curve_is_checked_where_it_bends(theory):
    theory(np.where(np.arange(50) == 10, 1.5, 1))
    question = Learning(LINE, TEACHER, np.arange(100.0, 150), 0)
    checked = to_check(question, table.LEARNING[0].curve(question)).n
    assert {100, 110, 149} <= set(checked)


def test_an_exact_theory_needs_no_run(theory):
    theory(exact=lambda question: True)
    assert "exact" in least_squares([10**12]).info["why"]


def test_a_theory_is_confirmed_in_fewer_dimensions(theory):
    theory(in_high_dimensions=True)
    curve = least_squares([4 * 10**5], unit(102_400, lambda h: h))
    assert "filters of 100 entries" in curve.info["why"]


@pytest.mark.parametrize(("n", "seconds"), [(100, 1e-9), (10**12, 100)])
def test_a_theory_that_cannot_be_confirmed_warns(theory, n, seconds):
    theory()
    with pytest.warns(fc.ApproximationWarning, match="confirms 'wishart' not at all"):
        curve = least_squares(n, seconds=seconds)
    assert curve.info["error"]["test"] == np.inf


@pytest.mark.parametrize("method", ["ek", "replica"])
def test_a_theory_begins_no_point_after_its_time(method):
    net = fc.LinearCNN(4, 6, 2)
    teacher = fc.Teacher(net if method == "replica" else z, noise=1)
    with pytest.raises(TooLargeError, match="ran out of time"):
        fc.learning_curve(net, teacher, [50, 100], method=method, seconds=1e-9)


def test_a_theory_that_is_too_slow_is_passed_over(monkeypatch):
    def curve(question, seconds):
        raise TooLargeError("It ran out of time.")

    monkeypatch.setattr(table, "LEARNING", (Theory("slow", lambda _: None, curve, ("seconds",)),))
    assert least_squares(200).info["why"] == "Chose 'simulation'. No theory fits in the time."


@pytest.mark.slow
def test_the_plain_call_on_the_real_tables():
    options = {"rate": 0.001, "steps": [0, 600], "start": {"w": np.zeros(400)}}
    online = fc.training_curve(unit(400, lambda h: h), TEACHER, **options)
    assert online.info["method"] == "online"
    factor = 0.999**2 + 1e-6 * 401
    floor = 1e-6 * 400 * 0.5 / (1 - factor)
    assert online.test == pytest.approx([1, floor + (1 - floor) * factor**600], rel=0.01)
    # In four dimensions the replica equations give 0.5 d / (n - d), which is 17% low.
    small = least_squares(10, unit(4, lambda h: h))
    assert small.info["method"] == "simulation"
    assert small.test == pytest.approx(0.5 * 4 / 5, rel=0.07)


def test_a_named_theory_is_measured_when_its_error_is_read(theory, tmp_path):
    theory(1.3)
    curve = least_squares([100], method="wishart")
    assert "first read" in repr(curve.info)
    fc.save(curve, tmp_path / "before")
    copies = [pickle.loads(pickle.dumps(curve)), fc.load(tmp_path / "before")]
    assert "simulation" not in curve.info
    assert curve.info["error"]["test"] == pytest.approx(0.3, abs=0.07)
    fc.save(curve, tmp_path / "after")
    for copy in [*copies, fc.load(tmp_path / "after")]:
        assert copy.info["error"]["test"] == curve.info["error"]["test"]
        assert repr(copy.info["simulation"]) == repr(curve.info["simulation"])


@pytest.mark.parametrize(("factor", "method"), [(1, "wishart"), (5, "simulation")])
def test_unsettled_runs_tell_only_against_a_theory(theory, monkeypatch, factor, method):
    theory(factor)
    monkeypatch.setattr(Simulation, "doubts", ["The chains did not mix."])
    monkeypatch.setattr(Simulation, "refine", lambda self, aims: self.extend(8))
    with pytest.warns(fc.ApproximationWarning):
        assert least_squares(100).info["method"] == method


def test_a_refusal_names_the_piece_and_the_other_methods(theory):
    theory(why_not=lambda question: "its windows overlap")
    with pytest.raises(
        ValueError, match=r"its windows overlap\. Use method='simulation' or 'auto'"
    ):
        least_squares(5, method="wishart")
    assert least_squares(5).info["method"] == "simulation"


@pytest.mark.parametrize(
    "net",
    [
        lambda: biased(400, 2),
        lambda: glu(400, 2),
        lambda: unit(400),
        lambda: fc.CNN(2, 400, 2, activation="erf", var_b=1),
    ],
)
def test_a_smaller_copy_has_the_same_function_of_the_same_overlaps(net):
    net, rng = net(), np.random.default_rng(0)
    start = fc.train(net, np.ones((1, *net.input_shape)), [0], rate=1, steps=0).weights
    rate = dict.fromkeys(start, 0.01)
    ((size, copy),) = smaller_copies(Training(net, TEACHER, rate, np.array([0, 80]), start=start))
    assert (size, copy.steps.tolist(), set(copy.rate.values())) == (100, [0, 20], {0.04})
    W, short = (
        filters_of(each).of({name: w[None] for name, w in weights.items()})[0]
        for each, weights in [(net, start), (copy.net, copy.start)]
    )
    assert short @ short.T == pytest.approx(W @ W.T)
    assert short[:, 0] == pytest.approx(W[:, 0])
    mix = rng.normal(size=(5, *net.input_shape[:-1], len(W)))
    assert copy.net(mix @ short, copy.start) == pytest.approx(net(mix @ W, start))


@pytest.mark.parametrize("labels", [Y, np.array(["a", "b"] * 3, object)])
def test_a_training_run_is_saved(labels, tmp_path):
    loss = "mse" if labels is Y else "cross-entropy"
    run = fc.train(LINE, X, labels, rate=0.1, steps=3, loss=loss)
    fc.save(run, tmp_path / "run")
    again = fc.load(tmp_path / "run")
    assert np.all(again.predict(X) == run.predict(X))
    assert repr(again) == repr(run)


def test_points_with_bars_lie_over_the_line(theory):
    theory()
    line = least_squares([2000, 60, 100], method="wishart")
    points = least_squares([70, 90], method="simulation", runs=5)
    ax = line.plot("test", simulation=points)
    assert ax.lines[0].get_xydata() == pytest.approx(np.c_[line.n, line.test][[1, 2, 0]])
    dots, _, (bars,) = ax.containers[0]
    assert dots.get_color() == ax.lines[0].get_color()
    assert np.ptp(bars.get_segments(), axis=1)[:, 1] == pytest.approx(
        4 * points.info["standard_error"]["test"]
    )
    assert (ax.get_xscale(), ax.get_yscale(), ax.get_xlabel()) == ("log", "log", "n")
    assert points.plot("m").get_ylabel() == "m"
    plt.close("all")


def test_it_prints_as_a_table():
    curve = fc.Curve(np.array([0.5, 0.25]), np.zeros(2), steps=np.array([0, 1000]))
    rows = [line.split() for line in repr(curve).splitlines()[1:]]
    assert rows == [
        ["steps", "test", "train"],
        ["0", "0.5000", "0.000"],
        ["1,000", "0.2500", "0.000"],
    ]
    assert "<td>0.2500</td>" in curve._repr_html_()
    long = fc.Curve(*np.ones((3, 1000)))
    assert len(repr(long).splitlines()) < 30


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"net": "tanh"}, "must be a Network"),
        ({"net": fc.FCN(activation="erf")}, "symbolic C, d"),
        ({"net": fc.MLP(D, (2,), activation="erf", outputs=2)}, "2 outputs"),
        ({"data": X}, "pair"),
        ({"data": (X, Y), "n": 6}, "leave some"),
        ({"data": unit(3)}, "must agree"),
        ({"data": fc.Teacher(z, noise=sp.Symbol("s", positive=True))}, "must be a number"),
        ({"data": sp.log(z), "method": "simulation"}, "real and finite"),
        ({"data": 1 / z, "method": "replica"}, "pole at z = 0"),
        ({"n": 0}, "n must lie"),
        ({"n": []}, "n must be a number or a list"),
        ({"n": [np.nan]}, "NaN"),
        ({"noise": -1}, "noise must"),
        ({"noise": 0, "loss": "cross-entropy"}, "noise must be positive"),
        ({"estimate": "map"}, "estimate must"),
        ({"method": "dmft"}, "method must"),
        ({"runs": 3}, "has no option runs"),
        ({"runs": 3, "seconds": 1, "method": "simulation"}, "pass them or runs"),
        ({"executor": 2}, "executor must"),
    ],
)
def test_bad_learning_curve(options, message):
    with pytest.raises(ValueError, match=message):
        fc.learning_curve(**{"net": LINE, "data": z, "n": 5} | options)


@pytest.mark.parametrize("link", ["exp(z**2)", "exp(z**2 / 4)", "z2 * exp(z**2)", "exp(z * z2)"])
def test_a_link_with_no_mean_square_is_refused_for_its_growth(link):
    for call in (
        partial(fc.learning_curve, n=5, method="simulation"),
        partial(fc.training_curve, rate=0.01, steps=5),
        fc.derive.sgd_equations,
    ):
        with pytest.raises(ValueError, match="grows too fast to have a finite mean square"):
            call(LINE, sp.sympify(link))


@pytest.mark.parametrize(
    ("link", "loss"),
    [
        (sp.exp(z**2 / 5), "mse"),
        (sp.exp(10 * z), "mse"),
        (sp.log(1 + sp.exp(100 * z)), "mse"),
        (sp.exp(z**2) - 2, "cross-entropy"),
    ],
)
def test_a_steep_link_passes_if_its_labels_have_a_mean_square(link, loss):
    assert checked_data(LINE, link, loss)[0] == fc.Teacher(link)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": [-1]}, "steps must lie"),
        ({"test": (X, Y)}, "draws its own"),
        ({"data": (X, Y), "n": 3}, "n is for a teacher"),
        ({"data": (X, Y), "test": X}, "test must be a pair"),
        ({"data": (X, Y), "test": (X, Y[:2])}, "y_test must"),
        ({"n": 2.5}, "n must be an integer"),
        ({"start": {}}, "start lacks 'w'"),
    ],
)
def test_bad_training_curve(options, message):
    with pytest.raises(ValueError, match=message):
        fc.training_curve(**{"net": LINE, "data": z, "rate": 0.1, "steps": 5} | options)
