"""The cavity method's errors against sampling, and its time and memory.

    python benchmarks/cavity_method.py errors [NAME ...]    the table of errors
    python benchmarks/cavity_method.py cost [N ...]         time and memory, beside HMC and deepbays
    python benchmarks/cavity_method.py digits [WIDTH ...]   MNIST, beside sampling 1,000 units
    python benchmarks/cavity_method.py remake [NAME ...]    sample the references again

A name is data-activation-width, with "-mf" for mean-field scaling. The references are Hamiltonian
Monte Carlo with the readout integrated out, on up to 200 test points, with their standard errors.
"""

import importlib.util
import sys
import tempfile
import time
import tracemalloc
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import sampling_cost
from _harness import percent, report
from sklearn import datasets
from threadpoolctl import threadpool_limits

import fcgp_sym as fc

FILE = Path(__file__).with_suffix(".npz")
# The width, var_a and the noise on MNIST.
DIGITS = [
    (1000, 0.1, 0.01),
    (1000, 1, 0.1),
    (10**6, 0.1, 0.01),
    (10**5, 1e-5, 1e-6),
    (16, 0.1, 0.01),
]


def data(name, n=96):
    """Training points, their targets, and test points."""
    rng = np.random.default_rng(0)
    if name == "cubic":
        X = rng.normal(size=(n + 200, 16))
        y = X[:, 0] + (X[:, 0] ** 3 - 3 * X[:, 0]) / (2 * 6**0.5)
    else:
        load = getattr(datasets, "load_" + name.replace("cancer", "breast_cancer"))
        X, y = load(return_X_y=True)
        X, y = X - X.mean(0), y % 2 if name == "digits" else y
        X, y = X / (X.std() if name == "digits" else X.std(0)), (y - y.mean()) / y.std()
        n = {"wine": 60, "diabetes": 80}.get(name, 100)
        rows = rng.permutation(len(y))[: n + 200]
        X, y = X[rows], y[rows]
    return X[:n], y[:n], X[n:]


def problem(name):
    """The network, the noise and the data. Mean-field scaling divides variances by the width."""
    source, activation, width, *mean_field = name.split("-")
    X, y, X_test = data(source)
    scale = 1 / int(width) if mean_field else 1
    net = fc.FCN(X.shape[1], int(width), activation=activation, var_a=scale)
    return net, 0.1 * scale, X, y, X_test


def errors(*names):
    references = dict(np.load(FILE))
    print("| problem | GP: mean | std | cavity: mean | std | sampled to | CPU s |")
    for name in names or references:
        (net, noise, X, y, X_test), cells = problem(name), []
        mean, std, mean_error, std_error = references[name]
        for method in "gp", "cavity":
            start = time.process_time()
            post = fc.solve(net, X, y, noise=noise, method=method)
            spent, found = time.process_time() - start, post.predict(X_test, return_std=True)
            cells += [f"{percent(found[0], mean, mean_error):.1f}"]
            cells += [f"{percent(found[1], std, std_error):.1f}"]
        own = percent(mean + mean_error, mean, 0 * mean), percent(std + std_error, std, 0 * std)
        print(f"| {name} | {' | '.join(cells)} | {own[0]:.1f}, {own[1]:.1f} | {spent:.0f} |")


def remake(*names):
    references = dict(np.load(FILE))
    for name in names or references:
        net, noise, X, y, X_test = problem(name)
        post = fc.sample(net, X, y, noise=noise, draws=5000)
        own = [post.standard_error(X_test, of=of) for of in ("mean", "std")]
        references[name] = np.float32([*post.predict(X_test, return_std=True), *own])
    np.savez(FILE, **references)


def hamiltonian_seconds(width, X, y, X_test):
    """2,000 draws of 30 steps, from the time of 100. It inverts a matrix of the width's size."""
    with mock.patch.multiple(sampling_cost, WARMUP=0, DRAWS=100):
        start = time.process_time()
        sampling_cost.plain(sampling_cost.dense, [(X.shape[1], width)], X, y, X_test)
    return 20 * (time.process_time() - start)


def deepbays_mean(name, X, y, X_test):
    """Its renormalised kernel. The package imports GPU and image libraries that this never uses."""
    unused = """cupy cupy.cuda torchvision torchvision.transforms torch torch.nn torch.optim
    torch.autograd torch.backends torch.backends.cudnn torch.nn.functional torch.nn.init"""
    with mock.patch.dict(sys.modules, {module: mock.MagicMock() for module in unused.split()}):
        from deepbays.rkgp import FC_1HL
    net, noise, *_ = problem(name)
    width = int(net.layers.channels.count)
    start = time.process_time()
    model = FC_1HL(width, noise, l1=0.1 / noise, act=name.split("-")[1])
    model.preprocess(X, y)
    model.optimize()
    return model.predict(X_test).real, time.process_time() - start


def cost(*sizes):
    fc.solve(fc.FCN(1, 12, activation="tanh"), [1], [1], method="cavity")  # imports and derives
    for n in map(int, sizes or (100, 300, 1000)):
        X, y, X_test = data("cubic", n)
        for width, scale in [(16, 1), (64, 1 / 64)][: 2 if n <= 100 else 1]:
            net = fc.FCN(16, width, activation="tanh", var_a=scale)
            if n > 100:  # Tracing would slow the small fits, which are traced in a second run.
                tracemalloc.start()
            start = time.process_time()
            fc.solve(net, X, y, noise=0.1 * scale, method="cavity")
            spent, what = time.process_time() - start, f"cavity, tanh {width}, n = {n}:"
            if n <= 100:
                tracemalloc.start()
                fc.solve(net, X, y, noise=0.1 * scale, method="cavity")
            report(f"{what} CPU time", spent, "s")
            report(f"{what} peak memory", tracemalloc.get_traced_memory()[1] / 1e6, "MB")
            tracemalloc.stop()
            ratio = spent / hamiltonian_seconds(width, X, y, X_test)
            report(f"{what} over 2,000 HMC draws", ratio, "x")
        if importlib.util.find_spec("deepbays"):
            report(
                f"deepbays, erf 16, n = {n}", deepbays_mean("cubic-erf-16", X, y, X_test)[1], "s"
            )
    for name, (mean, _, own, _) in np.load(FILE).items():
        if importlib.util.find_spec("deepbays") and "tanh" not in name:
            found = deepbays_mean(name, *problem(name)[2:])[0]
            report(f"deepbays, {name}: error of the mean", percent(found, mean, own), "%")


def digits(*widths):
    """Errors are against the stored runs at 1,000 units. It needs the ``mnist`` extra."""
    import mnist

    X, y, X_test = mnist.X, mnist.y, mnist.X_TEST
    start = time.process_time()
    list(mnist.plain_langevin(X, y, X_test, (1000,), noise=0.01, var_a=0.1, steps=50))
    plain = 20 * (time.process_time() - start)
    report("1,000 steps of the plain sampler on 1,000 units: CPU time", plain, "s")
    for width, var_a, noise in DIGITS:
        if widths and str(width) not in widths:
            continue
        start, name = time.process_time(), f"var_a = {var_a:g}"
        post = fc.solve(mnist.network((width,), var_a), X, y, noise=noise, method="cavity")
        found = post.predict(X_test, return_std=True)
        ratio = (time.process_time() - start) / plain
        report(f"{width:,} units, {name}: fit and predict, over that", ratio, "x")
        for at, (quantity, own) in enumerate(post.info["monte_carlo"].items()):
            report(f"  Monte Carlo error of the {quantity}", 100 * own, "%")
            if width == 1000:
                reference = np.load(mnist.STORED)[name][at]
                report("  gap to sampling", mnist.against(found[at], reference), "%")
        gp = fc.solve(post.net, X, y, noise=noise, method="gp").predict(X_test)
        report("  gap to the GP's mean", mnist.gap(found[0], gp), "%")
        with tempfile.TemporaryDirectory() as folder:
            fc.save(post, path := Path(folder) / "fit.fcgp")
            report("  saved file", path.stat().st_size / 1e6, "MB")


if __name__ == "__main__":
    warnings.simplefilter("ignore", fc.ApproximationWarning)
    with threadpool_limits(1):
        for command in sys.argv[1:2] or ["errors", "cost"]:
            commands = {"errors": errors, "cost": cost, "digits": digits, "remake": remake}
            commands[command](*sys.argv[2:])
