"""Exact moments of Haar matrices, beside Haarpy if it is installed, and beside a listing of pairs.

Every time is CPU time, with SymPy's cache and those of the Weingarten functions empty.
"""

import importlib.util
from collections import Counter
from itertools import permutations, product

import numpy as np
import sympy as sp
from _harness import report, timed

import fcgp_sym as fc
from fcgp_sym import rmt
from fcgp_sym._algebra import weingarten as engine

n, m = sp.symbols("n m", positive=True)
A, B = sp.MatrixSymbol("A", n, n), sp.MatrixSymbol("B", n, n)
O, U, X = rmt.haar("O", n), rmt.haar("U", n, field="complex"), rmt.gaussian("X", n, m)
weingarten = fc.derive.weingarten


def cold(work, repeat=3):
    """The least of some times, and the result."""
    times = []
    for _ in range(repeat):
        sp.core.cache.clear_cache()
        for function in vars(engine).values():
            if hasattr(function, "cache_clear"):
                function.cache_clear()
        result, spent = timed(work)
        times.append(spent)
    return min(times), result


def cycle_type(permutation):
    left, lengths = dict(enumerate(permutation)), []
    while left:
        at, length = left.popitem()[1], 1
        while at in left:
            at, length = left.pop(at), length + 1
        lengths.append(length)
    return tuple(sorted(lengths, reverse=True))


def pairs(degree):
    """For each two permutations, the cycles that give the weight and the traces of A and of B."""
    for rows, cols in product(permutations(range(degree)), repeat=2):
        between = [cols.index(k) for k in rows]
        yield cycle_type(between), cycle_type(rows[1:] + rows[:1]), cycle_type(cols)


def term(between, of_A, of_B):
    traces = [sp.Trace(A**k) for k in of_A] + [sp.Trace(B**k) for k in of_B]
    return sp.Mul(engine.weingarten(between, n, "complex"), *traces)


def collected(terms):
    """With one fraction in front of each product of traces."""
    by_traces = sp.sift(sp.Add(*terms).args, lambda x: x.as_independent(sp.Trace)[1])
    return sp.Add(
        *(traces * sp.cancel(sum(x / traces for x in own)) for traces, own in by_traces.items())
    )


sixth, functions = cold(lambda: weingarten(6, n).by_type)
report("All 11 Weingarten functions of O(n) at degree 6", 1e3 * sixth, "ms")
if importlib.util.find_spec("haarpy"):
    import haarpy

    peer, first = cold(lambda: haarpy.weingarten_orthogonal((6,), n), repeat=1)
    assert sp.cancel(first - functions[6,]) == 0
    report(f"  over Haarpy's first one, which takes {peer:.1f} s", sixth / peer, "times")
else:
    print("  Install haarpy to compare with it.")
report("All 22 at degree 8", cold(lambda: weingarten(8))[0], "s")
report("All 77 at degree 12", cold(lambda: weingarten(12), repeat=1)[0], "s")

fifth, mean = cold(lambda: rmt.cumulant(sp.Trace((A * U * B * U.adjoint()) ** 5)), repeat=5)
listing, listed = cold(lambda: collected(term(*types) for types in pairs(5)))
counting, _ = cold(lambda: collected(k * term(*types) for types, k in Counter(pairs(5)).items()))
rng = np.random.default_rng(0)
at = {x: int(rng.integers(1, 1000)) for x in listed.atoms(sp.Trace)} | {n: 7}
assert listed.xreplace(at) == mean.expr.xreplace(at)
report("The mean of tr (A U B U*)^5", 1e3 * fifth, "ms")
report("  its speed over a term for each of the 14,400 pairs", listing / fifth, "times")
report("  over counting the pairs by their cycles first", counting / fifth, "times")

for name, argument in {
    "tr (A U B U*)^7, with 25,401,600 pairs": (A * U * B * U.adjoint()) ** 7,
    "tr (A O B O')^5, with 893,025 pairs": (A * O * B * O.T) ** 5,
    "tr (X X')^-6": (X * X.T) ** -6,
}.items():
    report(f"The mean of {name}", cold(lambda x=argument: rmt.cumulant(x), repeat=1)[0], "s")
