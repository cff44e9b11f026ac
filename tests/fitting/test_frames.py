"""Data frames and class labels, as users hold them."""

import datetime
import enum
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

import fcgp_sym as fc

POINTS = np.random.default_rng(1).normal(size=(6, 3))
FRAME = pd.DataFrame(POINTS, columns=list("abc"))
TURNED, NET = FRAME[list("cab")], fc.FCN(3, 16, activation="erf")


def classify(labels):
    return fc.solve(NET, POINTS[: len(labels)], labels, loss="cross-entropy", method="gp")


def test_a_kernel_matches_columns_by_name():
    expected = fc.kernel(NET, POINTS)
    np.testing.assert_allclose(fc.kernel(NET, FRAME, TURNED), expected)
    np.testing.assert_allclose(fc.derive.kernel_recursion(NET).lambdify()(FRAME, TURNED), expected)
    with pytest.raises(ValueError, match="X2 has the columns"):
        fc.kernel(NET, FRAME, FRAME.rename(columns={"a": "d"}))


def test_a_cumulant_matches_the_rows_of_frames_by_name():
    second = fc.derive.cumulant(fc.FCN(3, 2, activation="linear"), 2)
    assert second(FRAME.iloc[0], TURNED.iloc[1]) == pytest.approx(POINTS[0] @ POINTS[1] / 3)


@pytest.mark.filterwarnings("ignore::fcgp_sym.ApproximationWarning")
def test_frames_of_targets_are_matched_too():
    net, y = fc.LinearCNN(1, 3, 4, outputs=2), FRAME[["a", "b"]]
    found = fc.compare(net, FRAME, y, TURNED, y[["b", "a"]], methods=["gp"], draws=20)
    assert found.table["GP"]["alpha_test"].value == pytest.approx(
        found.table["GP"]["alpha_train"].value
    )
    draws = found.results["sampling"]
    errors = [draws.standard_error(FRAME, coefficients=c) for c in (y[["b", "a"]], y.to_numpy())]
    assert errors[0] == errors[1]


@pytest.mark.parametrize(
    "labels",
    [
        ["up", "up", np.nan, np.nan],
        np.array(["up", "up", np.nan]),
        ["up", None],
        ["up", ""],
        [1.0, np.nan],
        [True, pd.NA],
        pd.Series(["up", None], dtype="string"),
        pd.Series([1, None], dtype="Int64"),
        pd.Categorical(["up", None]),
        pd.to_datetime(["2020-01-01", None]),
        np.array(["2020-01-01", "NaT"], dtype="datetime64[D]"),
        np.ma.masked_equal([0, 1], 1),
        [Decimal(1), Decimal("NaN")],
    ],
)
def test_a_missing_label_is_refused(labels):
    with pytest.raises(ValueError, match="missing labels"):
        classify(labels)


@pytest.mark.parametrize(
    "labels",
    [
        pd.cut([0.0, 1.0], 2),
        pd.Series(pd.cut(pd.to_datetime(["2020", "2021"]), 2)),
        pd.Series(pd.to_datetime(["2020", "2021"]).tz_localize("Europe/Paris")),
        pd.Series(pd.to_datetime(["2020", "2021"])),
        pd.period_range("2020-01", periods=2, freq="Q"),
        pd.Series([(1, "a"), (2, "b")]),
        [datetime.date(2020, 1, 1), datetime.date(2020, 1, 2)],
        [datetime.timedelta(1), datetime.timedelta(0, 1)],
        [Decimal("0.10"), Decimal("0.2")],
        [Fraction(1, 3), Fraction(1, 2)],
        np.array([b"a", b"\xff"], dtype=object),
        np.array(["a", "None"], dtype=np.dtypes.StringDType()),
        [2**70, 1],
    ],
)
def test_any_label_comes_back_from_a_file(labels, tmp_path):
    fc.save(post := classify(labels), tmp_path / "fit")
    found, expected = (each.predict(POINTS).tolist() for each in (fc.load(tmp_path / "fit"), post))
    assert found == expected
    assert type(found[0]) is type(expected[0])


def test_a_label_of_the_users_own_type_comes_back_as_its_text(tmp_path):
    class Side(enum.Enum):
        LEFT, RIGHT = 1, 2

        def __lt__(self, other):
            return self.value < other.value

    fc.save(classify(list(Side)), tmp_path / "fit")
    assert fc.load(tmp_path / "fit").classes.tolist() == ["Side.LEFT", "Side.RIGHT"]
