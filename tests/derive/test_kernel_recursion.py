"""The printed recursion, read as SymPy and evaluated on its own."""

import pickle
from functools import cache

import numpy as np
import pytest
import sympy as sp

import fcgp_sym as fc
from fcgp_sym import derive
from fcgp_sym.derive._kernels.notation import Average


def evaluated(derivation, X):
    """The last equation between the points 0 and 1, with each average by Gauss-Hermite."""
    lines = {line.lhs.base.name: line for line in derivation.expr}
    x, p = np.polynomial.hermite_e.hermegauss(60)

    def average(body):
        a, b = sorted(body.atoms(sp.Indexed), key=str) * (3 - len(body.atoms(sp.Indexed)))
        v, c, w = (
            entry(
                f"K_{a.base.name[1:]}", (i.indices[0], j.indices[0], *i.indices[1:], *j.indices[1:])
            )
            for i, j in [(a, a), (a, b), (b, b)]
        )
        first = np.sqrt(v) * x[:, None]
        second = c / v * first + np.sqrt(max(w - c**2 / v, 0)) * x
        u1, u2 = sp.symbols("u1 u2")
        values = sp.lambdify([u1, u2], body.xreplace({b: u2} | {a: u1}))(first, second) + 0 * second
        return p @ values @ p / (2 * np.pi)

    @cache
    def entry(name, indices):
        if name == "x":
            return X[tuple(map(int, indices))]
        formula = lines[name].rhs.xreplace(dict(zip(lines[name].lhs.indices, indices, strict=True)))
        formula = formula.replace(lambda e: isinstance(e, sp.Sum), lambda e: e.doit(deep=False))
        formula = formula.xreplace({a: average(a.args[0]) for a in formula.atoms(Average)})
        return float(
            formula.xreplace({e: entry(e.base.name, e.indices) for e in formula.atoms(sp.Indexed)})
        )

    return entry(derivation.expr[-1].lhs.base.name, (sp.S.Zero, sp.S.One))


@pytest.mark.parametrize("kind", ["nngp", "ntk"])
@pytest.mark.parametrize(
    "net",
    [
        fc.MLP(2, (3, 3, 3), var_w=0.8, var_a=2, var_b=0.1, residual=True),
        fc.DeepCNN(4, (3, 5), window=2, pooling=True, var_w=0.6),
    ],
    ids=["residual", "pooling"],
)
def test_the_equations_give_the_kernel(net, kind):
    X = 0.7 * np.random.default_rng(0).normal(size=(2, *net.input_shape))
    derived = derive.kernel_recursion(net, kind=kind)
    assert evaluated(derived, X) == pytest.approx(fc.kernel(net, X, kind=kind)[0, 1], rel=1e-6)


def test_symbols_and_printing():
    var_w = sp.Symbol("var_w", positive=True)
    derived = derive.kernel_recursion(fc.MLP(activation="relu", var_w=var_w))
    assert "Assumed" in repr(derived)
    assert "asin" in repr(derived)
    assert "Assumed" not in repr(derive.kernel_recursion(fc.CNN(activation="tanh")))
    assert pickle.loads(pickle.dumps(derived)).latex() == derived.latex()
    K = derived.lambdify()(np.ones((1, 3)), d=3, C1=4, C2=5, var_w=4)
    assert pytest.approx(4) == K


def test_a_hundred_layers_take_a_line_each():
    assert len(derive.kernel_recursion(fc.MLP(3, [8] * 100, activation="erf")).expr) == 101
