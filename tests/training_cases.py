"""Students and teachers that the theories of training are held to the real network on."""

import architectures as nets
import numpy as np
import sympy as sp
from _harness import report_gap

import fcgp_sym as fc

z1, z2 = sp.symbols("z1 z2")


def soft(z):
    return sp.erf(z / sp.sqrt(2))


def relu(z):
    return sp.Max(z, 0)


# For a fan-in d: the network, the teacher, and further options.
CASES = {
    "relu with biases": lambda d: (
        nets.biased(d, 2, activation=relu),
        fc.Teacher(abs(z1) + z2 / 2, noise=0.05),
        {},
    ),
    "tanh with decay": lambda d: (
        nets.biased(d, 2),
        fc.Teacher(sp.tanh(z1 + z2) + z1 * z2 / 3),
        {"weight_decay": 0.05},
    ),
    "erf on windows": lambda d: (
        fc.CNN(3, d, 2, activation="erf"),
        fc.Teacher(sp.erf(z1), noise=0.1),
        {},
    ),
    "classes": lambda d: (
        nets.biased(d, 2),
        fc.Teacher(z1 + z1 * z2, noise=0.1),
        {"loss": "cross-entropy"},
    ),
    "two layers": lambda d: (
        fc.MLP(d, (2, 2), activation="tanh", var_b=1),
        fc.Teacher(sp.tanh(z1) + z2 / 2),
        {},
    ),
}


def start_of(net):
    """One whose filters have clear overlaps with the first two inputs."""
    few, rng = net.layers.few_filters(64), np.random.default_rng(1)
    a = rng.normal(size=len(few.a)) * np.sqrt(np.array(few.scalar_variances, float))
    W = 0.7 * rng.normal(size=(few.K, int(few.fields.S))) / np.sqrt(int(few.fields.S))
    W[:, :2] = 0.4 * np.eye(few.K, 2) + 0.1
    return few.joined(W, a)


def simulated(net, teacher, runs, **options):
    """For the ``stored`` fixture."""
    real = fc.training_curve(net, teacher, method="simulation", runs=runs, **options)
    errors = {f"{name}_error": error for name, error in real.info["standard_error"].items()}
    return {"test": real.test, "train": real.train} | {
        k: errors[k] for k in ("test_error", "train_error")
    }


def assert_agrees(curve, real, share):
    """Within three standard errors, and a ``share`` for the finite size."""
    report_gap("the last test error", curve.test[-1], real["test"][-1], real["test_error"][-1])
    for name in "test", "train":
        gap = abs(getattr(curve, name) - real[name])
        assert np.all(gap <= 3 * real[f"{name}_error"] + share * real[name]), (name, gap)
