"""Orthogonal weights: their law, and that each call takes them or refuses them by name."""

import inspect
import math
import pickle

import numpy as np
import pytest
import scipy.stats
import sympy as sp
from orthogonal import outputs, tensors
from sympy import Sum

import fcgp_sym as fc
from fcgp_sym._codegen.network import compiled

c, s = sp.symbols("c s", integer=True)
z = sp.Symbol("z")
X = np.random.default_rng(0).normal(size=(4, 3))
y = X[:, 0]


def one_tensor(shape):
    at = sp.symbols(f"i:{len(shape)}", integer=True)
    w, x = fc.weights("w", shape, variance=0.3, orthogonal=True), fc.inputs("x", shape)
    return fc.Network(Sum(w[at] * x[at], *((i, 0, n - 1) for i, n in zip(at, shape, strict=True))))


@pytest.mark.parametrize("shape", [(3, 3), (5, 2), (2, 5), (4,), (1,), (3, 2, 2), (7, 2, 2)])
def test_a_tensor_is_a_corner_of_a_haar_matrix(shape):
    net, size = one_tensor(shape), math.prod(shape)
    drawn = fc.sample_prior(net, np.eye(size), draws=4000).reshape(4000, shape[0], -1)
    short = drawn if drawn.shape[1] < drawn.shape[2] else drawn.mT
    gram = 0.3 * short.shape[2] * np.eye(short.shape[1])
    np.testing.assert_allclose(short @ short.mT - gram, 0, atol=1e-12)
    theirs = tensors(net, 4000)["w"].reshape(drawn.shape)
    for statistic in (lambda W: W[:, 0, 0], lambda W: W.trace(axis1=1, axis2=2)):
        both = (statistic(W).round(9) for W in (drawn, theirs))
        assert scipy.stats.ks_2samp(*both).pvalue > 1e-3


@pytest.mark.parametrize(
    "net",
    [
        fc.MLP(3, (4, 2), var_b=1, outputs=2, orthogonal=True),
        fc.DeepCNN(4, (2, 5), window=2, orthogonal=True),
        fc.DeepLinearFCN(3, (4, 2), orthogonal=True),
        fc.DeepLinearCNN(2, 3, (4, 2), orthogonal=True),
    ],
    ids=lambda net: type(net).__name__,
)
def test_a_built_in_has_orthogonal_hidden_layers(net):
    assert [w.name for w in net.layers.orthogonal] == ["w1", "w2"]
    points = np.random.default_rng(1).normal(size=(1, *net.input_shape))
    ours, theirs = fc.sample_prior(net, points, draws=4000), outputs(net, points, 4000)
    assert scipy.stats.ks_2samp(*(f.reshape(4000, -1)[:, 0] for f in (ours, theirs))).pvalue > 1e-3


def test_it_prints_saves_and_substitutes(tmp_path):
    net = fc.MLP(3, (None,), orthogonal=True)
    assert net != fc.MLP(3, (None,))
    assert "w1 ~ Orthogonal(variance=1/3)" in repr(net)
    assert "Orthogonal" in net._repr_latex_()
    assert "w1 is orthogonal" in repr(net.layers)
    assert net.subs(C1=4) == fc.MLP(3, (4,), orthogonal=True)
    fc.save(net, tmp_path / "net")
    assert fc.load(tmp_path / "net") == net == pickle.loads(pickle.dumps(net))
    with pytest.raises(ValueError, match="orthogonal must be"):
        fc.weights("w", (2, 2), orthogonal="yes")


@pytest.mark.parametrize(
    "net",
    [
        fc.MLP(3, (64, 48), activation="relu", var_b=0.1, orthogonal=True),
        fc.DeepCNN(3, (32, 32), window=2, padding="same", residual=True, orthogonal=True),
    ],
    ids=["dense", "convolutions"],
)
def test_both_kernels_against_scipys_draws(net, stored):
    def run():
        model, drawn, rng = compiled(net), tensors(net, 8000), np.random.default_rng(1)
        step = model.unpack(1e-6 * rng.standard_normal((8000, model.size)))
        f = model.outputs(drawn, X)
        slopes = (model.outputs({name: w + step[name] for name, w in drawn.items()}, X) - f) / 1e-6
        products = np.array([g[:, None] * g[..., None] for g in (f, slopes)])
        return {"value": products.mean(axis=1), "error": scipy.stats.sem(products, axis=1)}

    for kind, value, error in zip(("nngp", "ntk"), *stored(run).values(), strict=True):
        gap = fc.kernel(net, X, kind=kind) - value
        np.testing.assert_array_less(abs(gap), 4 * error + 0.01 * value.max())


def test_channels_without_a_readout_do_not_count_as_independent():
    w, x = fc.weights("w", (6, 3), orthogonal=True), fc.inputs("x", (3,))
    net = fc.Network(Sum(Sum(w[c, s] * x[s], (s, 0, 2)) ** 2, (c, 0, 5)))  # 6 |x|^2, for any w
    np.testing.assert_allclose(fc.kernel(net, X, draws=64, return_error=True), 0, atol=1e-20)
    tangent, error = fc.kernel(net, X, kind="ntk", draws=4096, return_error=True)
    np.testing.assert_array_less(abs(tangent - 24 * (X @ X.T) ** 2), 5 * error)
    with pytest.raises(ValueError, match="orthogonal w makes them depend"):
        fc.derive.kernel_recursion(net)


def test_training_and_a_teacher_start_orthogonal():
    net = fc.MLP(3, (5,), activation="linear", orthogonal=True)
    W = fc.train(net, X, y, rate=0.1, steps=0).weights["w1"]
    np.testing.assert_allclose(W.T @ W, 5 / 3 * np.eye(3), atol=1e-12)
    sphere = one_tensor((3,))
    points, labels, *_ = fc.Teacher(sphere).draw(net, 3)
    assert np.sum(np.linalg.solve(points, labels) ** 2) == pytest.approx(0.9)
    # On the unit vectors, the error of a start against zeros is its squared norm.
    for method in ("auto", "simulation", "tangent"):
        data = np.eye(3), np.zeros(3)
        curve = fc.training_curve(sphere, data, rate=0.3, steps=[0, 2], method=method)
        np.testing.assert_allclose(curve.train, [0.3, 0.3 * 0.9**4])


def test_the_wide_limit_is_given_with_no_bound_on_its_error(tmp_path):
    net, gaussian = (fc.MLP(3, (8,), activation="erf", orthogonal=o) for o in (True, False))
    post = fc.solve(net, X, y, method="gp")
    np.testing.assert_allclose(post.predict(X), fc.solve(gaussian, X, y, method="gp").predict(X))
    fc.save(post, tmp_path / "post")
    assert fc.load(tmp_path / "post").info["error"] == {"mean": math.inf, "std": math.inf}
    with pytest.raises(ValueError, match="weight"):
        post.weight_covariance  # noqa: B018
    curve = fc.learning_curve(net, (X, y), [2], method="kernel")
    assert curve.test == fc.learning_curve(gaussian, (X, y), [2], method="kernel").test
    assert curve.info["error"]["test"] == math.inf


ARGUMENTS = {"X": X, "y": y, "teacher": z, "data": z, "n": 20, "order": 4, "rate": 0.1, "steps": 1}
TAKE_THEM = {
    *("kernel", "sample_prior", "train", "training_curve"),
    *("kernel_recursion", "cumulant", "fourth_cumulant", "check_pattern"),
}


def calls():
    """Each public function whose first argument is a network."""
    for module in (fc, fc.derive, fc.ek, fc.transition, fc.plots, fc.ntk, fc.audit):
        for name in module.__all__:
            if inspect.isfunction(function := getattr(module, name)) and name not in TAKE_THEM:
                first, *rest = *inspect.signature(function).parameters.values(), None
                if first is not None and first.name == "net":
                    needed = [p.name for p in rest[:-1] if p.default is p.empty]
                    yield pytest.param(function, needed, id=f"{module.__name__}.{name}")


# With Gaussian weights, these have a theory that is exact or in closed form.
REFUSED = [
    fc.DeepLinearFCN(3, (2,), orthogonal=True),
    fc.MLP(3, (2,), activation="erf", orthogonal=True),
    one_tensor((3,)),
]
BY_NAME = r"needs Gaussian weights, and w1? is orthogonal\. .*fc\.train"


@pytest.mark.parametrize(("function", "needed"), list(calls()))
def test_all_other_functions_refuse_by_name(function, needed):
    for net in REFUSED:
        with pytest.raises(ValueError, match=BY_NAME):
            function(net, **{name: ARGUMENTS[name] for name in needed if name != "options"})


@pytest.mark.parametrize("net", REFUSED, ids=["linear", "erf", "degree one"])
def test_each_method_refuses_by_name(net):
    attempts = [
        *(lambda m=m: fc.sample(net, X, y, method=m) for m in ("nuts", "langevin")),
        *(
            lambda m=m: fc.solve(net, X, y, method=m)
            for m in ("saddle", "one-loop", "self-consistent", "renormalised", "cavity")
        ),
        *(
            lambda m=m: fc.learning_curve(net, z, [5], method=m, estimate="minimum")
            for m in ("replica", "ek", "simulation")
        ),
        lambda: fc.solve(net, X, y, order=4),
        lambda: fc.solve(net, X, y > 0, loss="cross-entropy"),
        lambda: fc.transition.critical_channels(net, n=20),
        lambda: fc.transition.critical_points(net, teacher=z, criterion="replica"),
        lambda: fc.derive.critical_channels(net, teacher=z),
        lambda: fc.estimators.NetworkRegressor(net).fit(X, y),
        lambda: fc.estimators.NetworkClassifier(net).fit(X, y > 0),
    ]
    for attempt in attempts:
        with pytest.raises(ValueError, match=BY_NAME):
            attempt()
    student = fc.FCN(3, 2, activation="erf")
    for pair in (net, z), (student, net):
        for method, n in ("online", None), ("dmft", 10):
            with pytest.raises(ValueError, match=r"w1? is orthogonal.*'simulation'"):
                fc.training_curve(*pair, rate=0.1, steps=[1], n=n, method=method)
