"""Printed traces use the symmetry of covariances and of what stands under a root."""

import numpy as np
import pytest
import scipy.linalg
import sympy as sp
from sympy import Trace, sqrt

from fcgp_sym import rmt

n, m = sp.symbols("n m", positive=True)
S, T, A = (sp.MatrixSymbol(name, n, n) for name in "STA")
D, I, C = sp.MatrixSymbol("D", n, m), sp.Identity(n), rmt.covariance("C", n, [1, 2, 4])
g = rmt.gaussian("g", n, 1)

rng, inv = np.random.default_rng(0), np.linalg.inv
a, b, d = rng.normal(size=(3, 3)), rng.normal(size=(3, 3)), rng.normal(size=(3, 5))
s, c, one = b @ b.T + np.eye(3), np.diag([1.0, 2, 4]), np.eye(3)
ARRAYS = {S: s, T: a @ a.T, A: a, D: d}


def second_moment(root, middle):
    x = root * g
    return rmt.cumulant(x.T * middle * x * x.T * middle * x)


@pytest.mark.parametrize(
    ("root", "middle", "mean", "rest"),
    [
        (sqrt(S), S.inv(), n, 2 * n),
        (sqrt(2 * S), S.T.inv(), 2 * n, 8 * n),
        (sqrt(S), S.T, Trace(S**2), 2 * Trace(S**4)),
        (S ** sp.Rational(-1, 2), S.T**2, Trace(S), 2 * Trace(S**2)),
        (sqrt(S + I), (S.T + I).inv(), n, 2 * n),
        (sqrt(S + T), I, Trace(S + T), 2 * Trace((S + T) ** 2)),
        (sqrt(D * D.T), (D * D.T).inv(), n, 2 * n),
        (I, D * (D.T * D).inv() * D.T, m, 2 * m),
        (A, (A * A.T).inv(), n, 2 * n),
        (I, (A + A.T).inv(), Trace(sp.Inverse(A + A.T)), 2 * Trace(sp.MatPow(A + A.T, -2))),
    ],
    ids=range(10),
)
def test_a_symmetric_form_has_two_terms(root, middle, mean, rest):
    assert sp.expand(second_moment(root, middle).expr - mean**2 - rest) == 0


@pytest.mark.parametrize("matrix", [S, C])
def test_roots_merge_around_the_trace(matrix):
    found = second_moment(sqrt(matrix), A * matrix.inv()).expr
    assert found == Trace(A) ** 2 + Trace(A**2) + Trace(A * matrix.inv() * A.T * matrix)


def test_the_equations_of_a_trace_use_it_too():
    X = rmt.gaussian("X", n, m)
    equations = sp.Tuple(*rmt.trace((sqrt(S) * X * X.T * sqrt(S) + I).inv() * S.T).equations)
    assert not equations.has(sp.Transpose, sqrt(S))
    assert len(equations.atoms(Trace)) == 1


def root_of(matrix):
    return scipy.linalg.sqrtm(matrix).real


FACTORS = [
    (sqrt(S), root_of(s)),
    (S.T, s),
    (S.inv(), inv(s)),
    (sqrt(S + 2 * I), root_of(s + 2 * one)),
    ((S + C).inv(), inv(s + c)),
    (sqrt(C), root_of(c)),
    (C.inv(), inv(c)),
    (A, a),
    (A.T, a.T),
    (A.inv(), inv(a)),
    ((A + 3 * I).inv(), inv(a + 3 * one)),
    (D * D.T, d @ d.T),
    ((D * D.T).inv(), inv(d @ d.T)),
    (sqrt(D * D.T), root_of(d @ d.T)),
    (sqrt(A * S * A.T), root_of(a @ s @ a.T)),
    (sp.OneMatrix(n, n), np.ones((3, 3))),
]


def random_product(seed):
    rng = np.random.default_rng(seed)
    chosen = rng.choice(rng.choice(len(FACTORS), 3, replace=False), 5)
    matrices, arrays = zip(*(FACTORS[k] for k in chosen), strict=True)
    return sp.MatMul(*matrices), np.linalg.multi_dot(arrays)


@pytest.mark.parametrize("seed", range(30))
def test_random_products_keep_their_value(seed):
    product, array = random_product(seed)
    found = second_moment(I, product).evaluate(ARRAYS | {n: 3, m: 5})
    assert found == pytest.approx(np.trace(array) ** 2 + np.trace(array @ (array + array.T)))


def test_against_sampled_vectors():
    x = np.random.default_rng(1).multivariate_normal(np.zeros(3), s, 200_000)
    squares = np.sum(x @ a @ inv(s) * x, axis=1) ** 2
    found = second_moment(sqrt(S), A * S.inv()).evaluate(ARRAYS)
    assert found == pytest.approx(squares.mean(), abs=4 * squares.std() / len(x) ** 0.5)


def test_a_root_that_has_cancelled_still_checks_its_matrix():
    moment = second_moment(sqrt(S), S.inv())
    assert moment.evaluate({S: s}) == 15
    for array, message in ((a, "symmetric"), (np.ones((3, 3)), "singular")):
        with pytest.raises(ValueError, match=message):
            moment.evaluate({S: array})
