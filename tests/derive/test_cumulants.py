"""The Wick engine against brute force, quadrature and exact laws."""

import itertools
import math
import pickle
import re

import mpmath
import numpy as np
import pytest
import sympy as sp
from oracles import POLYNOMIAL, c, forward, gauss_hermite, i, s, t, weight_symbols
from sympy import Sum

import fcgp_sym as fc
from fcgp_sym import derive
from fcgp_sym._algebra.wick.canonical import Symmetry, canonical

N, S, C = sp.symbols("N S C", integer=True, positive=True)


def cumulants_by_quadrature(net, X, u, orders, degree):
    theta, p = gauss_hermite(net, degree * orders // 2 + 1)
    values = (forward(net, theta, X) * u).reshape(len(theta), -1).sum(axis=1)
    moments, kappa = [p @ values**r for r in range(orders + 1)], {}
    for r in range(1, orders + 1):
        lower = sum(math.comb(r - 1, k - 1) * kappa[k] * moments[r - k] for k in range(1, r))
        kappa[r] = moments[r] - lower
    return kappa, p @ np.abs(values) ** orders


def check_against_quadrature(net, rng, orders, degree):
    X = rng.normal(size=(3, *net.input_shape))
    u = rng.normal(size=(3, *net.output_shape))
    expected, scale = cumulants_by_quadrature(net, X, u, orders, degree)
    for r, value in expected.items():
        found = derive.cumulant(net, r).contract(X, u)
        assert found == pytest.approx(value, rel=1e-9, abs=1e-11 * scale ** (r / orders))


@pytest.mark.parametrize("name", POLYNOMIAL)
def test_cumulants_match_quadrature(name):
    net = POLYNOMIAL[name]
    degree = 3 if name == "cubic" else 2
    orders = 5 if len(weight_symbols(net)) <= 5 else 4
    check_against_quadrature(net, np.random.default_rng(1), orders, degree)


def random_network(rng):
    """A sum of random monomials of degree at most three, with random index structure."""
    tensors = [
        fc.weights("a", (2,), variance=rng.uniform(0.5, 2)),
        fc.weights("w", (2, 1), variance=rng.uniform(0.5, 2)),
        fc.weights("b", (1,), variance=rng.uniform(0.5, 2)),
    ]
    x, by_size = fc.inputs("x", (2, 2)), {2: [i, s, t], 1: [c]}

    def entry(tensor):
        return tensor[tuple(by_size[n][rng.integers(len(by_size[n]))] for n in tensor.shape)]

    expr = 0
    for degree in (rng.integers(1, 4), *rng.integers(0, 3, size=rng.integers(3))):
        factors = [entry(tensors[rng.integers(3)]) for _ in range(degree)]
        factors += [entry(x) for _ in range(rng.integers(1, 3))]
        limits = [(i, 0, 1), (s, 0, 1), (t, 0, 1), (c, 0, 0)]
        expr += int(rng.integers(1, 4)) * Sum(sp.Mul(*factors), *limits)
    return fc.Network(expr)


@pytest.mark.parametrize("seed", range(25))
def test_random_networks_match_quadrature(seed):
    rng = np.random.default_rng(seed)
    check_against_quadrature(random_network(rng), rng, orders=4, degree=3)


def test_pattern_of_eq_14_holds_through_order_20():
    var_a, var_w = sp.symbols("var_a var_w", positive=True)
    net, lam = fc.LinearCNN(var_a=var_a, var_w=var_w), var_a * var_w / (N * S)
    T = sp.MatrixSymbol("T", N, S)
    for m in range(1, 11):
        assert derive.cumulant(net, 2 * m - 1).expr == 0
        kappa = derive.cumulant(net, 2 * m)
        (diagram,) = kappa.diagrams
        assert kappa.n_terms == math.factorial(2 * m - 1)
        assert diagram.coefficient == kappa.n_terms * lam**m / C ** (m - 1)
        assert diagram.contraction.arg.doit() == ((T.T * T) ** m).doit()


def matchings(items):
    if not items:
        yield frozenset()
    for k in range(1, len(items)):
        for rest in matchings(items[1:k] + items[k + 1 :]):
            yield rest | {frozenset((items[0], items[k]))}


def is_connected(pairs, order):
    reached = {1}
    for _ in range(order):
        reached = reached.union(*(pair for pair in pairs if pair & reached))
    return len(reached) == order


def read_term(term):
    """A printed term as (the pairs that share a window, the pairs in a dot product)."""
    brackets = re.findall(r"\((\d+)_(\w+) (\d+)_(\w+)\)", str(term))
    windows = {}
    for first, a, second, b in brackets:
        windows.setdefault(a, set()).add(int(first))
        windows.setdefault(b, set()).add(int(second))
    dots = frozenset(frozenset((int(first), int(second))) for first, _, second, _ in brackets)
    return frozenset(map(frozenset, windows.values())), dots


@pytest.mark.parametrize(("order", "count", "printed"), [(4, 6, 6), (6, 120, 120), (8, 5040, 6300)])
def test_pairings_match_brute_force(order, count, printed):
    both = list(itertools.product(matchings(list(range(1, order + 1))), repeat=2))
    expected = {(a, w) for a, w in both if is_connected(a | w, order)}
    found = [read_term(term) for term in derive.pairings(fc.LinearCNN(), order)]
    assert len(found) == count == derive.cumulant(fc.LinearCNN(), order).n_terms
    assert set(found) == expected
    # F.29's rules only forbid a window that is paired with itself.
    assert sum(not a & w for a, w in both) == printed


def test_order_four_is_f22():
    assert sorted(map(str, derive.pairings(fc.LinearCNN(), 4))) == [
        "(1_i 2_j)(3_i 4_j)",
        "(1_i 2_j)(3_j 4_i)",
        "(1_i 3_j)(2_i 4_j)",
        "(1_i 3_j)(2_j 4_i)",
        "(1_i 4_j)(2_i 3_j)",
        "(1_i 4_j)(2_j 3_i)",
    ]


def test_pairings_are_lazy():
    terms = derive.pairings(fc.LinearCNN(), 60)
    assert str(next(terms)).count("(") == 30
    assert list(derive.pairings(fc.LinearCNN(), 61)) == []
    with pytest.raises(ValueError, match="max_terms"):
        _ = derive.pairings(fc.LinearCNN(), 8).expr


@pytest.mark.parametrize("name", ["linear CNN", "quadratic FCN", "biases", "overlapping", "cubic"])
def test_labelled_terms_add_up_to_the_joint_cumulant(name):
    net, order = POLYNOMIAL[name], 2 if name == "cubic" else 4
    points = np.random.default_rng(2).normal(size=(order, *net.input_shape))
    entries = {
        sp.IndexedBase(f"x{copy + 1}", net.input.shape)[index]: x[index]
        for copy, x in enumerate(points)
        for index in np.ndindex(x.shape)
    }
    written = derive.pairings(net, order).expr.doit().xreplace(entries)
    kappa = derive.cumulant(net, order)
    assert kappa(*points) == pytest.approx(float(written), rel=1e-10)
    assert kappa.n_terms == len(list(derive.pairings(net, order)))


def test_joint_cumulant_with_points_of_very_different_sizes():
    net = POLYNOMIAL["linear CNN"]
    points = np.random.default_rng(3).normal(size=(4, 2, 2))
    scales, kappa = np.array([1e-30, 1, 1e12, 1e20]), derive.cumulant(net, 4)
    assert kappa(*(points * scales[:, None, None])) == pytest.approx(100 * kappa(*points))


def test_joint_cumulant_of_several_outputs():
    net = POLYNOMIAL["two outputs"]
    points = np.random.default_rng(4).normal(size=(4, 1, 2))
    theta, p = gauss_hermite(net, 3)
    f = forward(net, theta, points)[:, range(4), [0, 0, 1, 1]].T
    expected = p @ f.prod(axis=0) - (p @ (f[0] * f[1])) * (p @ (f[2] * f[3]))
    assert derive.cumulant(net, 4)(*points, outputs=[0, 0, 1, 1]) == pytest.approx(expected)


@pytest.mark.parametrize("name", ["linear CNN", "quadratic CNN", "deep CNN", "biases"])
def test_printed_expression_is_what_is_evaluated(name):
    net, rng = POLYNOMIAL[name], np.random.default_rng(5)
    X, u = rng.normal(size=(3, *net.input_shape)), rng.normal(size=3)
    kappa = derive.cumulant(net, 4)
    T = np.einsum("m,mis,mit->ist", u, X, X) if "quadratic" in name else np.tensordot(u, X, 1)
    expr = kappa.expr.subs(sp.Symbol("T2"), u.sum())
    for matrix in expr.atoms(sp.MatrixSymbol):
        expr = expr.subs(matrix, sp.Matrix(T))
    expr = expr.doit().replace(
        lambda e: isinstance(e, sp.Indexed), lambda e: sp.Float(T[e.indices])
    )
    assert float(expr) == pytest.approx(kappa.contract(X, u))


@pytest.mark.parametrize(
    ("net", "order", "terms", "diagrams"),
    [
        (fc.DeepLinearCNN(), 8, 1_048_320, 5),
        (fc.CNN(activation="quadratic"), 4, 288, 5),
        (fc.CNN(activation="quadratic"), 6, 142_560, 19),
    ],
)
def test_counts(net, order, terms, diagrams):
    kappa = derive.cumulant(net, order)
    assert (kappa.n_terms, len(kappa.diagrams)) == (terms, diagrams)


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_deep_linear_fcn_on_one_input_is_a_product_of_chi_squares(depth):
    net = fc.DeepLinearFCN(d=1, widths=(None,) * depth)
    widths = sorted(net.free_symbols, key=str)
    moments, kappa = {0: 1}, {}
    for m in range(1, 5):
        chi = sp.Mul(*(1 + 2 * k / width for width in widths for k in range(m)))
        moments[2 * m] = sp.factorial2(2 * m - 1) * chi
        lower = (math.comb(2 * m - 1, k - 1) * kappa[k] * moments[2 * m - k] for k in kappa)
        kappa[2 * m] = moments[2 * m] - sum(lower)
        found = sum(diagram.coefficient for diagram in derive.cumulant(net, 2 * m).diagrams)
        assert sp.expand(found - kappa[2 * m]) == 0


def test_expansion_in_width():
    net = fc.DeepLinearFCN(d=1)
    C1, C2 = sorted(net.free_symbols, key=str)
    kappa = derive.cumulant(net, 4)
    contraction = kappa.diagrams[0].contraction
    assert sp.expand(kappa.in_width(C1, C2).expr - kappa.expr) == 0
    assert sp.expand(kappa.in_width("C1", "C2", terms=1).expr / contraction) == 6 / C1 + 6 / C2
    with pytest.raises(ValueError, match="widths"):
        kappa.in_width("C")


def test_mpmath_backend_keeps_its_digits():
    third = sp.Rational(1, 3)
    function = derive.cumulant(fc.LinearCNN(N=1, S=1), 4).lambdify("mpmath")
    with mpmath.workdps(50):
        assert abs(function([[third]], [2], C=7) - mpmath.mpf(96) / 567) < 1e-48


def test_factorial_work_is_refused_and_the_limit_can_be_raised():
    net = fc.CNN(activation="quadratic")
    for order in (20, 10**6):
        with pytest.raises(ValueError, match="max_work"):
            derive.cumulant(net, order)
    with pytest.raises(ValueError, match="max_work"):
        derive.cumulant(net, 4, max_work=50)
    assert derive.cumulant(net, 4, max_work=1000).n_terms == 288
    with pytest.raises(ValueError, match="max_order"):
        derive.cumulant(fc.LinearCNN(1, 1, 1), 18)(*np.ones((18, 1)))


def test_derivations_pickle_and_render():
    kappa = pickle.loads(pickle.dumps(derive.cumulant(POLYNOMIAL["linear CNN"], 4)))
    assert kappa.contract(np.ones((1, 4)), [1]) == pytest.approx(6 * 0.3**2 * 16)
    assert "6 connected pairings" in str(kappa)
    assert r"\operatorname{tr}" in kappa.latex()
    assert "(1_i 2_j)" in str(derive.pairings(fc.LinearCNN(), 4))


@pytest.mark.parametrize("seed", range(30))
def test_canonical_form_decides_isomorphism(seed):
    rng, symmetries = np.random.default_rng(seed), {0: Symmetry(((0, 1),))}

    def draw():  # every index has two legs, which leaves colour refinement many ties
        legs = rng.permutation([*range(5), *range(5)]).reshape(5, 2).tolist()
        return [(int(rng.random() < 0.2), tuple(pair)) for pair in legs]

    def brute_force(graph):
        return min(
            sorted((a, (sorted if a == 0 else list)(p[k] for k in legs)) for a, legs in graph)
            for p in itertools.permutations(range(5))
        )

    graphs = [draw() for _ in range(8)]
    order = rng.permutation(5).tolist()
    graphs.append([(a, tuple(order[k] for k in legs)) for a, legs in reversed(graphs[0])])
    forms = [(canonical(graph, symmetries)[0], brute_force(graph)) for graph in graphs]
    for first, second in itertools.combinations(forms, 2):
        assert (first[0] == second[0]) == (first[1] == second[1])
