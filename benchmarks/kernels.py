"""``fc.kernel`` beside a closed form in plain NumPy, and beside neural-tangents if it is there.

``--peer PYTHON`` names an interpreter that has neural-tangents, whose pins on JAX and NumPy are
older than this package's. It runs ``_neural_tangents.py``.
"""

import argparse
import subprocess
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
from _harness import report, seconds
from sklearn.datasets import load_breast_cancer

import fcgp_sym as fc

DEPTH, VAR_W, VAR_B = 6, 1.5, 0.1


def peak(work):
    tracemalloc.start()
    result = work()
    used = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return result, used


def plain(activation, X, kind):
    K = T = VAR_W * X @ X.T / X.shape[1] + VAR_B
    for _ in range(DEPTH):
        if activation == "erf":
            norms = np.outer(*2 * [np.sqrt(0.5 + K.diagonal())])
            G = 2 / np.pi * np.arcsin(K / norms)
            D = 2 / np.pi / np.sqrt(norms**2 - K**2) if kind == "ntk" else None
        else:
            norms = np.outer(*2 * [np.sqrt(K.diagonal())])
            rho = np.clip(K / norms, -1, 1)
            D = 0.5 - np.arccos(rho) / (2 * np.pi)
            G = norms * (np.sqrt(1 - rho**2) / (2 * np.pi) + D * rho)
        K = VAR_W * G + VAR_B
        T = K + VAR_W * D * T if kind == "ntk" else K
    return T


def mlp(activation, depth=DEPTH):
    return fc.MLP(30, [64] * depth, activation=activation, var_w=VAR_W, var_a=VAR_W, var_b=VAR_B)


parser = argparse.ArgumentParser()
parser.add_argument("--peer")
peer, rng = parser.parse_args().peer, np.random.default_rng(0)
X = rng.normal(size=(1500, 30))

for kind in "nngp", "ntk":
    baseline = {name: seconds(partial(plain, name, X, kind)) for name in ("erf", "relu")}
    for activation in "erf", "relu", "tanh":
        spent = seconds(partial(fc.kernel, mlp(activation), X, kind=kind))
        name = f"{kind}, {activation}, depth 6, n=1,500: {spent:.2f} s, over NumPy's"
        other = "erf" if activation == "erf" else "relu"
        report(f"{name} {other}", spent / baseline[other], "times")

K, used = peak(lambda: fc.kernel(mlp("relu"), rng.normal(size=(10_000, 30)), kind="ntk"))
report("ntk, n=10,000: peak memory over the result's", used / K.nbytes, "times")
del K
report(
    "build 100 tanh layers, kernel of 100 points",
    seconds(lambda: fc.kernel(mlp("tanh", 100), X[:100]), 1),
    "s",
)

wide = rng.normal(size=(100, 3000))
used = peak(lambda: fc.solve(fc.QuadraticFCN(3000, 900), wide, wide[:, 0], order=2))[1]
report("order 2, QuadraticFCN(3000, 900), n=100: peak memory", used / 1e9, "GB")

raw, label = load_breast_cancer(return_X_y=True)
net = fc.FCN(30, 99, activation="erf")
times = [
    seconds(partial(fc.solve, net, data, label, method="gp"))
    for data in (raw, (raw - raw.mean(0)) / raw.std(0))
]
report("erf GP on breast cancer: unscaled over scaled", times[0] / times[1], "times")

if peer:
    images = rng.normal(size=(40, 8, 8, 3))
    options = {"var_w": VAR_W, "var_a": VAR_W, "var_b": VAR_B, "padding": "circular"}
    cnn = fc.DeepCNN((8, 8), [4] * 3, activation="relu", in_channels=3, pooling=True, **options)
    with tempfile.TemporaryDirectory() as folder:
        np.savez(file := Path(folder, "data.npz"), X=X, images=images)
        subprocess.run([peer, Path(__file__).with_name("_neural_tangents.py"), file], check=True)
        theirs = dict(np.load(file))
    for name, net, data in [("erf", mlp("erf"), X), ("relu", mlp("relu"), X), ("cnn", cnn, images)]:
        spent = seconds(work := partial(fc.kernel, net, data, kind="ntk"))
        ratio = spent / theirs[f"{name} seconds"]
        report(f"ntk, {name}: {spent:.2f} s, over neural-tangents' once compiled", ratio, "times")
        report("  largest relative difference", np.max(abs(work() / theirs[name] - 1)), "")
