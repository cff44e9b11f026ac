"""Tensors give what arrays give, whether or not they record gradients."""

import numpy as np
import pytest
import sympy as sp
import torch

import fcgp_sym as fc

z = sp.Symbol("z")
NET, LINEAR = fc.FCN(2, 500, activation="erf"), fc.LinearCNN(1, 2, 500)
# Every number is exact in bfloat16.
X = np.array([[1, 0.5], [-1, 2], [0.25, -0.5], [1.5, 1], [0, -1], [2, 0.5]])
Y, LABELS = X[:, 0] / 2, np.array([0, 1, 0, 1, 1, 0])
GP = {"noise": 0.5, "method": "gp"}
pytestmark = pytest.mark.filterwarnings("ignore::fcgp_sym.ApproximationWarning")


def spectrum(t):
    n = sp.Symbol("n", integer=True, positive=True)
    W = fc.rmt.gaussian("W", n, n, variance=1 / n)
    C = fc.rmt.covariance("C", n, t([1, 2]))
    return fc.rmt.spectrum(W * C * W.T, {n: t(8)}).density(t([0.5, 1]))


CALLS = {
    "call": lambda t: LINEAR(t(X), {"a": t(np.ones((1, 500))), "w": t(np.ones((500, 2)))}),
    "rows": lambda t: fc.kernel(NET, list(t(X)), t(X[:2])),
    "solve": lambda t: fc.solve(NET, t(X), t(Y), noise=t(0.5), method="gp").predict(t(X)),
    "noises": lambda t: fc.solve(NET, X, Y, noise=t(np.full(6, 0.5)), method="gp").predict(X),
    "classes": lambda t: fc.solve(
        NET, t(X), t(LABELS), loss="cross-entropy", method="gp"
    ).predict_proba(t(X)),
    "prior": lambda t: fc.sample_prior(LINEAR, t(X), draws=2),
    "train": lambda t: fc.train(NET, t(X), t(Y), rate=t(0.125), steps=2).losses,
    "learning": lambda t: (
        fc.learning_curve(NET, (t(X), t(Y)), n=t([2, 3]), noise=t(0.5), method="kernel").test
    ),
    "training": lambda t: (
        fc.training_curve(
            NET,
            (t(X), t(Y)),
            rate=2**-9,
            steps=t([0, 2]),
            test=(t(X), t(Y)),
            method="tangent",
            draws=2,
        ).test
    ),
    "cumulant": lambda t: fc.derive.cumulant(LINEAR, 2)(t(X[0]), t(X[1])),
    "fourth": lambda t: fc.derive.fourth_cumulant(LINEAR)(*t(X[:4])),
    "shift": lambda t: fc.derive.target_shift(LINEAR).lambdify()(t(X), t(Y / 8)),
    "ek": lambda t: fc.ek.solve(LINEAR, n=t([64, 128]), noise=t(1)).mse,
    "ntk": lambda t: fc.ntk.errors(t([0.5, 2]), t(0.5)).test,
    "flow": lambda t: fc.ntk.errors(0.5, 0.5, time=t([1, 2])).test,
    "digits": lambda t: float(fc.derive.cumulant(LINEAR, 2).lambdify("mpmath")(t(X), t(Y))),
    "critical": lambda t: fc.transition.fixed_point("tanh", var_w=t(2), var_b=t(0.5)).K,
    "classifier": lambda t: (
        fc.estimators.NetworkClassifier(method="gp").fit(t(X), t(LABELS)).predict_proba(t(X))
    ),
    "spectrum": spectrum,
    "lambdified": lambda t: fc.Derivation("square", z**2, ()).lambdify()(t(Y)),
    "regressor": lambda t: fc.estimators.NetworkRegressor(NET, **GP).fit(t(X), t(Y)).predict(t(X)),
}


@pytest.mark.parametrize("kind", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", CALLS)
def test_a_call(name, kind):
    found = CALLS[name](lambda value: torch.tensor(value, dtype=kind, requires_grad=True))
    wanted = CALLS[name](lambda value: np.array(value, float)[()])
    np.testing.assert_allclose(found, wanted, 1e-12, strict=True)


def test_integers_and_sparse_tensors():
    run = fc.train(NET, torch.tensor(X).to_sparse(), Y, rate=0.1, steps=torch.tensor(2))
    assert np.array_equal(run.losses, fc.train(NET, X, Y, rate=0.1, steps=2).losses)
