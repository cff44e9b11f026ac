"""Exact cumulants of traces, against closed forms and against expansion entry by entry."""

import itertools
import math
import pickle

import numpy as np
import pytest
import sympy as sp
from sympy import Identity, Trace

from fcgp_sym import rmt

k, m = sp.symbols("k m", positive=True)
G = rmt.gaussian("G", k, m)
W = G * G.T


def test_the_third_moment_and_its_genera():
    mean = rmt.cumulant(Trace(W**3))
    assert mean.expr == k * m * (k**2 + m**2 + 3 * k * m + 3 * k + 3 * m + 4)
    assert mean.by_genus == {
        0: k * m * (k**2 + 3 * k * m + m**2),
        sp.S.Half: 3 * k * m * (k + m),
        1: 4 * k * m,
    }
    assert mean.evaluate({k: 3, m: 4}) == 3 * 344
    assert mean.evaluate({k: [1, 3], "m": 4}).tolist() == [4 * 6 * 8, 3 * 344]
    assert mean.lambdify()(k=3, m=4) == 3 * 344
    assert "15 pairings" in repr(pickle.loads(pickle.dumps(mean)))


def test_the_tenth_moment():
    mean = rmt.cumulant(W**10)
    chi_squared = math.prod(m + 2 * j for j in range(10))
    narayana = (math.comb(10, j) * math.comb(10, j + 1) // 10 for j in range(10))
    planar = sum(count * k ** (j + 1) * m ** (10 - j) for j, count in enumerate(narayana))
    assert sp.expand(mean.expr.subs(k, 1) - chi_squared) == 0
    assert sp.expand(mean.by_genus[0] - planar) == 0
    assert sp.expand(mean.expr - sum(mean.by_genus.values())) == 0


def test_the_moments_of_the_orthogonal_ensemble():
    A = rmt.gaussian("A", k, k, variance=sp.S.Half)
    mean = rmt.cumulant(Trace((A + A.T) ** 6))
    assert sp.expand(mean.expr) == 5 * k**4 + 22 * k**3 + 52 * k**2 + 41 * k
    assert rmt.cumulant(Trace(A**3)).expr == 0


@pytest.mark.parametrize("order", [2, 3, 5])
def test_the_cumulants_of_a_chi_squared(order):
    cumulant = rmt.cumulant(*[Trace(W)] * order)
    assert cumulant.by_genus == {0: 2 ** (order - 1) * math.factorial(order - 1) * k * m}


def test_a_covariance_enters_by_its_moments():
    root = sp.sqrt(rmt.covariance("Sigma", k, [1, 3]))
    mean = rmt.cumulant(Trace((root * W * root) ** 2)).expr
    assert sp.expand(mean - m * ((2 * k) ** 2 + (m + 1) * 5 * k)) == 0


X, Y = rmt.gaussian("X", 2, 2, variance=2), rmt.gaussian("Y", 2, 1, variance=3)
B, C, v = sp.MatrixSymbol("B", 2, 2), sp.MatrixSymbol("C", 2, 2), sp.MatrixSymbol("v", 2, 1)
FIXED = {B: [[1, 2], [-1, 3]], C: [[0, 1], [2, -1]], v: [[1], [-2]]}
BLOCKS = sp.BlockMatrix([[X + B, Y], [v.T, sp.ZeroMatrix(1, 1)]])


def by_entries(*arguments):
    """The joint cumulant, from the moments of polynomials in the entries."""
    entries = sp.symbols("x:6")
    explicit = {X: sp.Matrix(2, 2, entries[:4]), Y: sp.Matrix(entries[4:])}
    explicit |= {symbol: sp.Matrix(rows) for symbol, rows in FIXED.items()}

    def written_out(trace):
        blocks = {x: x.as_explicit() for x in trace.atoms(sp.BlockMatrix)}
        return sp.Matrix(trace.arg.xreplace(blocks).xreplace(explicit).doit()).trace()

    polynomials = [
        sp.Poly(x.xreplace({t: written_out(t) for t in x.atoms(Trace)}), *entries)
        for x in arguments
    ]

    def moment(group):
        return sum(
            c
            * math.prod(
                sp.factorial2(p - 1) * s ** (p // 2)
                for p, s in zip(ps, [2] * 4 + [3] * 2, strict=True)
            )
            for ps, c in math.prod(polynomials[j] for j in group).terms()
            if not any(p % 2 for p in ps)
        )

    return sum(
        (-1) ** (len(parts) - 1) * math.factorial(len(parts) - 1) * math.prod(map(moment, parts))
        for parts in sp.utilities.iterables.multiset_partitions(len(arguments))
    )


@pytest.mark.parametrize(
    "arguments",
    [
        [Trace(X * B * X * C)],
        [Trace(X * B * X.T * C * X * X * B.T)],
        [Trace((B * X + C + Y * v.T) ** 4)],
        [Trace(B.inv() * X * B.inv().T * X)],
        [Trace(X * B), Trace(X**3 * C)],
        [Trace((X * X.T + Y * Y.T) ** 2), Trace(B * X * C * X)],
        [Trace(X * X * B), Trace(Y.T * X * Y), Trace(X * C) + Trace(Y * Y.T)],
        [Trace(X * B) ** 2 - 3 * Trace(X * X.T) + 1, Trace(X * X) * Trace(C)],
        [Trace((BLOCKS + Identity(3)) ** 2 * BLOCKS.T), Trace(BLOCKS * BLOCKS.T)],
        [Trace(B * C), Trace(X * X)],
    ],
    ids=itertools.count(),
)
def test_against_expansion_in_the_entries(arguments):
    expected = float(by_entries(*arguments))
    assert rmt.cumulant(*arguments).evaluate(FIXED) == pytest.approx(expected, rel=1e-12)


def test_a_gaussian_matrix_is_cut_where_it_meets_blocks():
    whole = rmt.gaussian("Z", k + m, k + m)
    signs = sp.BlockDiagMatrix(Identity(k), -Identity(m))
    mean = rmt.cumulant(Trace(signs * whole * signs * whole.T)).expr
    assert sp.expand(mean - (k - m) ** 2) == 0


def test_against_sampled_matrices():
    rng = np.random.default_rng(0)
    b, g = rng.normal(size=(3, 3)), rng.normal(size=(100_000, 3, 5))
    product = b @ g @ g.mT
    first, second = np.einsum("dii->d", product), np.einsum("dij,dji->d", product, product)
    terms = (first - first.mean()) * (second - second.mean())
    S = sp.MatrixSymbol("S", k, k)
    covariance = rmt.cumulant(Trace(S * W), Trace((S * W) ** 2))
    assert covariance.lambdify()(S=b, m=5) == pytest.approx(terms.mean(), abs=4 * terms.std() / 316)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rmt.cumulant(), "one or more"),
        (lambda: rmt.cumulant("Trace(W)"), "not str"),
        (lambda: rmt.cumulant(rmt.trace(W)), "sympy.Trace"),
        (lambda: rmt.cumulant(G), "square"),
        (lambda: rmt.cumulant(Trace((W + Identity(k)).inv())), "polynomial"),
        (lambda: rmt.cumulant(sp.exp(Trace(W))), "sums and products"),
        (lambda: rmt.cumulant(1 / Trace(W)), "sums and products"),
        (lambda: rmt.cumulant(sp.Determinant(W)), "numeric size"),
        (lambda: rmt.cumulant(Trace(W**40)), "max_work"),
        (lambda: rmt.cumulant(Trace((X + X.T) ** 8), max_work=1000), "max_work"),
        (lambda: rmt.cumulant(Trace(W)).evaluate({k: 2.5, m: 1}), "whole number"),
        (lambda: rmt.cumulant(Trace(B * X * X)).evaluate({B: np.eye(3)}), "shape"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_two_traces_are_told_apart():
    square = (G := rmt.gaussian("G", 3, 4)) * G.T
    for call in (lambda: rmt.Trace(square), lambda: rmt.cumulant(rmt.trace(square))):
        with pytest.raises(ValueError, match=r"sympy.Trace\(matrix\)"):
            call()
    with pytest.raises(ValueError, match="the matrix itself"):
        rmt.trace(sp.Trace(square))
