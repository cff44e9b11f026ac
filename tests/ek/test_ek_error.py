"""The estimated error of Eq. 16, and its warning, against sampling over many data sets."""

import warnings

import numpy as np
import pytest
from linear_teacher import problems, sampled

import fcgp_sym as fc
from fcgp_sym.ek._error import with_fluctuations

PAPER = [[30, 30, C, 200, noise, 3] for C in (8, 64) for noise in (1, 0.05)]


def solved(N, S, C, n, noise, norm, **options):
    """The solution, and whether it came with a warning."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        net = fc.LinearCNN(*map(int, (N, S, C)))
        return fc.ek.solve(net, n=n, noise=noise, teacher_norm=norm, **options), bool(caught)


def true_error(got, exact):
    """The largest relative error: of the mean, Q, and each alpha that is over a tenth."""
    sizes = np.c_[np.maximum(exact[:, :2], 0.1), exact[:, 2]]
    return np.c_[abs(got - exact) / sizes, abs(got - exact)[:, 1] / (1 - exact[:, 1])].max(axis=1)


def estimates(runs):
    return dict(zip(("values", "errors"), np.round(runs, 6).swapaxes(0, 1), strict=True))


def test_warnings_bound_the_error_of_eq_16(stored):
    rows = np.vstack([problems(300, 0), PAPER])
    exact = stored(lambda: estimates([sampled(*row) for row in rows]))["values"][:, :3]
    results, warned = zip(*(solved(*row) for row in rows), strict=True)
    got, warned = np.array([[r.alpha_train, r.alpha_test, r.Q] for r in results]), np.array(warned)
    errors = true_error(got, exact)
    assert errors[~warned].max() < 0.125
    assert not warned[errors < 0.03].any()
    mean = abs(got - exact)[:, 1] / (1 - exact[:, 1])
    assert warned[mean < 0.03].mean() < 0.275
    assert np.percentile(abs([r.info["error"]["mean"] for r in results] - mean), 90) < 0.04

    names = "N", "S", "C", "n", "noise"
    better = [
        with_fluctuations(dict(zip(names, row[:5], strict=True), var_a=1, var_w=1), row[5], Q)[:3]
        for row, Q in zip(rows, got[:, 2], strict=True)
    ]
    assert np.all(np.median(abs(better / exact - 1), axis=0) < [0.01, 0.025, 0.01])


def test_a_teacher_with_several_channels(stored):
    rows = [(6, 6, C, n, noise, 2) for C in (2, 6, 64) for n, noise in [(24, 0.1), (300, 3)]]
    exact = stored(lambda: estimates([sampled(*row, others=[1.5, 1]) for row in rows]))["values"]
    results, warned = zip(*(solved(*row[:5], [2, 1.5, 1]) for row in rows), strict=True)
    got = np.array([[r.alpha_train[0], r.alpha_test[0], r.Q[0]] for r in results])
    errors = true_error(got, exact[:, :3])
    assert np.array(warned)[errors > 0.15].all()
    assert not warned[-1]


def test_the_error_does_not_depend_on_units():
    one = solved(8, 8, 8, 40, 0.1, 2)[0].info["error"]
    with pytest.warns(fc.ApproximationWarning, match="At n=40 .* off by about"):
        other = fc.ek.solve(
            fc.LinearCNN(8, 8, 8, var_a=1e10, var_w=100), n=40, noise=1e11, teacher_norm=2e6
        )
    assert other.info["error"] == pytest.approx(one, rel=1e-3)


@pytest.mark.parametrize(("n", "noise"), [(200, 1), (200, 1e-12), (1e30, 1), (1e-9, 1), (5, 1e20)])
def test_the_gaussian_process_has_no_error(n, noise):
    result, warned = solved(30, 30, 10**15, n, noise, 1)
    assert not warned
    assert result.info["error"]["mean"] < 1e-3


def test_the_plain_kernel_warns_of_finite_n():
    assert solved(30, 30, 10**15, 200, 1, 1, q=1)[1]


def test_a_sum_of_squares_warns_when_the_posterior_variance_counts():
    quiet = fc.ek.solve(fc.QuadraticFCN(20, 80), n=1000)
    assert 0 < quiet.info["error"]["mean"] < 0.05
    with pytest.warns(fc.ApproximationWarning, match="the mean output"):
        fc.ek.solve(fc.QuadraticFCN(20, 80), n=10, noise=0.02, teacher_norm=0.1)
