"""What `sample` accepts and refuses, what it keeps in memory, and where it runs."""

import multiprocessing
import pickle
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pytest
import sympy as sp
from distributed import Client, LocalCluster
from oracles import POLYNOMIAL, SMOOTH, teacher_data
from threadpoolctl import threadpool_info, threadpool_limits

import fcgp_sym as fc
from fcgp_sym._base.threads import one_blas_thread

# These runs are far too short to mix; they are compared with each other and with exact results.
pytestmark = pytest.mark.filterwarnings("ignore::fcgp_sym.ApproximationWarning")

NET = fc.LinearCNN(N=3, S=3, C=4)
X, y, _, _ = teacher_data(S=3, n=6)
SHORT = {"draws": 10, "warmup": 10}
METHODS = ["gibbs", "nuts", "langevin"]


def assert_same(first, second):
    assert first.info == second.info
    np.testing.assert_array_equal(first.outputs(X), second.outputs(X))
    np.testing.assert_array_equal(first.predict(X), second.predict(X))
    np.testing.assert_array_equal(first.weight_covariance, second.weight_covariance)


def test_forms_of_input_agree_and_are_left_alone():
    whole, labels = np.rint(3 * X), np.rint(3 * y)
    whole.flags.writeable = labels.flags.writeable = False
    expected = fc.sample(NET, whole, labels, **SHORT)
    for points, targets in [
        (whole.tolist(), labels.tolist()),
        (whole.astype(int).reshape(6, 9), labels.astype(int)[:, None]),
        (np.asfortranarray(whole, dtype=np.float32), labels.astype(np.float32)),
        (pd.DataFrame(whole.reshape(6, 9)), pd.Series(labels)),
    ]:
        found = fc.sample(NET, points, targets, **SHORT)
        assert_same(found, expected)
        np.testing.assert_array_equal(found.predict(points), expected.predict(whole))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("scale", [2.0**-60, 2.0**60])
def test_units_do_not_matter(method, scale):
    unit = fc.sample(NET, X, y, method=method, thin=2, **SHORT)
    scaled = fc.sample(NET, scale * X, scale * y, noise=scale**2, method=method, thin=2, **SHORT)
    np.testing.assert_allclose(scaled.predict(X), unit.predict(X), rtol=1e-6)
    assert scaled.info["ess"] == pytest.approx(unit.info["ess"])


@pytest.mark.parametrize("noise", [1e-8, 1e-30])
def test_tiny_noise_averages_the_targets_of_a_repeated_point(noise):
    found = fc.sample(NET, np.r_[X, X], np.r_[y - 1, y + 1], noise=noise, **SHORT)
    mean, std = found.predict(X, return_std=True)
    np.testing.assert_allclose(mean, y, atol=1e-6)
    assert np.all(std < 1e-3)
    assert np.all(found.predict(X.mT, return_std=True)[1] < 10)


@pytest.mark.parametrize("method", METHODS)
def test_one_point_zero_target_one_chain(method):
    found = fc.sample(NET, X[:1], [0], method=method, chains=1, draws=40, warmup=20)
    assert np.all(np.abs(found.predict(X)) <= 5 * found.standard_error(X))
    assert 0.9 < found.info["rhat"] < 2


@pytest.mark.parametrize("method", METHODS)
def test_a_tensor_of_zero_variance_stays_zero(method):
    found = fc.sample(fc.LinearCNN(3, 3, 2, var_b=0), X, y, method=method, thin=2, **SHORT)
    assert not found.outputs(np.zeros((1, 9))).any()
    assert found.outputs(X).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"net": "cnn"}, "net must be a Network"),
        ({"net": fc.LinearCNN(N=3, S=3)}, r"symbolic C; give values with net.subs"),
        ({"net": fc.LinearCNN(3, 3, 1, var_a=0, var_w=0)}, "net has nothing to sample"),
        ({"X": X * np.nan}, "X contains NaN"),
        ({"X": X[:, 0]}, "X must have shape"),
        ({"y": y * np.inf}, "y contains NaN or infinity"),
        ({"y": y[1:]}, "y must have shape"),
        ({"noise": 0}, "noise must be positive"),
        ({"noise": np.nan}, "noise must be a finite"),
        ({"method": "hmc"}, "method must be one of"),
        ({"net": fc.CNN(3, 3, 2, activation="relu"), "method": "gibbs"}, "not linear in w; pass"),
        ({"y": y > 0, "loss": "cross-entropy", "method": "gibbs"}, 'needs loss="mse"'),
        ({"draws": 3}, "draws must be an integer of at least 4"),
        ({"draws": 10**13}, "GB of memory.*lower draws"),
        ({"draws": 10, "seconds": 1}, "pass it or draws"),
        ({"chains": 0}, "chains must be"),
        ({"seed": -1}, "seed must be"),
        ({"thin": 1.5}, "thin must be"),
        ({"warmup": -1}, "warmup must be"),
        ({"step_size": 0.1}, 'step_size .*method="langevin"'),
        ({"step_size": -1, "method": "langevin"}, "step_size must be positive"),
        ({"executor": 2}, r"executor must be .*get_executor\(\)"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(ValueError, match=message):
        fc.sample(**{"net": NET, "X": X, "y": y} | change)


def test_bad_input_to_results_and_prior():
    net = fc.Network(fc.weights("w", ()) * sp.log(fc.inputs("x", ())))
    found = fc.sample(net, [1, 2], [0, 1], **SHORT)
    with pytest.raises(ValueError, match=r"X_test holds a point .*domain"):
        found.predict([-1])
    with pytest.raises(ValueError, match="coefficients must have shape"):
        found.standard_error([1, 2], coefficients=[1])
    with pytest.raises(ValueError, match="no hidden layer"):
        found.weight_covariance  # noqa: B018
    for call in (partial(fc.sample, y=[1]), fc.sample_prior):
        with pytest.raises(ValueError, match=r"X holds a point .*domain"):
            call(net, [-1])


def test_a_result_keeps_the_linear_map_and_only_some_weights():
    net = fc.LinearCNN(N=3, S=3, C=500)
    small, large = (len(pickle.dumps(fc.sample(net, X, y, draws=d, chains=1))) for d in (260, 520))
    assert (large - small) / 260 < 8 * 40  # of 3,000 weights


def test_prior_draws_hold_one_batch_of_weights():
    tracemalloc.start()
    fc.sample_prior(fc.LinearCNN(N=3, S=3, C=500), X, draws=10_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 3000 * 10_000 / 4


def test_seed_fixes_the_result():
    assert_same(fc.sample(NET, X, y, seed=3, **SHORT), fc.sample(NET, X, y, seed=3, **SHORT))
    f, other = (fc.sample(NET, X, y, seed=seed, **SHORT).outputs(X) for seed in (3, 4))
    assert len(np.unique([f, other])) == 2 * f.size


@pytest.mark.parametrize("name", POLYNOMIAL | SMOOTH)
def test_networks_pickle(name):
    net = (POLYNOMIAL | SMOOTH)[name]
    copy = pickle.loads(pickle.dumps(net))
    assert copy == net
    assert [w.variance for w in copy.weights] == [w.variance for w in net.weights]


def test_a_copy_of_an_unmixed_result_warns_again():
    found = fc.sample(NET, X, y, **SHORT)
    copy = pickle.loads(pickle.dumps(found))
    with pytest.warns(fc.ApproximationWarning, match="not mixed"):
        copy.predict(X)
    assert_same(copy, found)


def check_executor(executor):
    for method in METHODS:
        run = partial(fc.sample, NET, X, y, method=method, thin=2, **SHORT)
        assert_same(run(executor=executor), run())
    nets = [fc.LinearCNN(N=3, S=3, C=C) for C in (1, 2, 8)]
    sweep = partial(fc.sample, X=X, y=y, **SHORT)
    for remote, serial in zip(executor.map(sweep, nets), map(sweep, nets), strict=True):
        assert_same(remote, serial)
    with pytest.raises(fc.ConvergenceError, match="step size"):
        fc.sample(NET, X, y, method="langevin", step_size=10, executor=executor)


def test_thread_pool():
    with ThreadPoolExecutor(2) as pool:
        check_executor(pool)


def test_blas_threads_come_back_after_the_last_of_overlapping_chains():
    def threads():
        return {library["num_threads"] for library in threadpool_info()}

    with ThreadPoolExecutor(1) as setter:
        limit = setter.submit(threadpool_limits, 2).result()
    before, first, second = threads(), one_blas_thread(), one_blas_thread()
    with ThreadPoolExecutor(1) as early, ThreadPoolExecutor(1) as late:
        early.submit(first.__enter__).result()
        late.submit(second.__enter__).result()
        early.submit(first.__exit__, None, None, None).result()
        between = threadpool_info()
        late.submit(second.__exit__, None, None, None).result()
        after = threads()
        late.submit(limit.restore_original_limits).result()
    assert {lib["num_threads"] for lib in between if lib["user_api"] == "blas"} == {1}
    assert after == before


def test_process_pool():
    with ProcessPoolExecutor(2, mp_context=multiprocessing.get_context("spawn")) as pool:
        check_executor(pool)


def test_dask_cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        check_executor(client.get_executor())


@pytest.mark.parametrize(
    "net",
    [
        fc.LinearCNN(3, 3, 10**12),
        fc.CNN(3, 3, 10**12, activation="tanh"),
        fc.MLP(9, (10**6, 10**6), activation="relu"),
    ],
)
def test_work_past_the_memory_is_refused_before_any_allocation(net):
    flat = X.reshape(6, 9)
    tracemalloc.start()
    for call in (fc.sample_prior, partial(fc.sample, y=y), partial(fc.sample, y=y, method="nuts")):
        with pytest.raises(ValueError, match="GB of memory"):
            call(net, flat)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e7


def test_columns_are_matched_by_name():
    frame = pd.DataFrame(X.reshape(6, 9), columns=list("abcdefghi"))
    found, other = fc.sample(NET, frame, y, **SHORT), frame[list("ihgfedcba")]
    for call in (found.predict, found.outputs, found.standard_error):
        np.testing.assert_array_equal(call(other), call(X))
