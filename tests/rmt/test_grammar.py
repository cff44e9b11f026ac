"""Whatever the grammar of matrices admits either runs or gets one of the package's own errors."""

from pathlib import Path

import numpy as np
import pytest
import sympy as sp

from fcgp_sym import ConvergenceError, rmt

pytestmark = pytest.mark.filterwarnings("ignore:The sizes are small")

gamma = sp.Symbol("gamma", positive=True)
SCALARS = [gamma, -0.3, sp.exp(gamma), 1 / (gamma - 0.5), sp.I, sp.Max(gamma, 1), sp.oo]
EXPONENTS = [-1, -1, -2, 0, 2, 2.0, sp.S.Half, -sp.S.Half, gamma]


def random_expression(seed):
    """An expression with singular, empty and unsymmetric parts, and values for it."""
    rng, values = np.random.default_rng(seed), {gamma: 0.5}

    def pick(options):
        return options[rng.integers(len(options))]

    def leaf(rows, cols):
        tag, array = f"{rows}{cols}", np.random.default_rng(0).normal(size=(rows, cols))
        values.update({f"B{tag}": array, f"S{tag}": array @ array.T})
        options = [
            *[rmt.gaussian(f"X{tag}", rows, cols)] * 2,
            rmt.gaussian(f"Y{tag}", rows, cols, variance=gamma),
            rmt.gaussian(f"O{tag}", rows, cols, variance=0),
            sp.MatrixSymbol(f"B{tag}", rows, cols),
            sp.ZeroMatrix(rows, cols),
            sp.OneMatrix(rows, cols),
            sp.ImmutableMatrix(rng.integers(-2, 3, (rows, cols)).tolist()),
        ]
        if rows == cols:
            options += [sp.Identity(rows), sp.MatrixSymbol(f"S{tag}", rows, cols)]
            options += [rmt.covariance(f"C{k}{tag}", rows, [k, 3]) for k in (0, 1)]
        return pick(options)

    def build(rows, cols, depth):
        if depth == 0:
            return leaf(rows, cols)
        inner, below = pick([4, 2, 1]), depth - 1
        forms = [
            lambda: sp.MatAdd(build(rows, cols, below), leaf(rows, cols)),
            lambda: sp.MatMul(build(rows, inner, below), leaf(inner, cols)),
            lambda: sp.Transpose(build(cols, rows, below)),
            lambda: sp.MatMul(pick(SCALARS), build(rows, cols, below)),
        ]
        if rows == 4:
            forms.append(lambda: sp.BlockMatrix([[build(2, cols, below)], [leaf(2, cols)]]))
        if rows == cols:
            forms.append(lambda: sp.MatMul(X := build(rows, inner, below), sp.Transpose(X)))
            forms.append(lambda: sp.MatPow(build(rows, rows, below), pick(EXPONENTS)))
        return pick(forms)()

    return build(4, 4, 2), values


CALLS = [
    lambda expr, values: rmt.trace(expr).evaluate(values),
    lambda expr, values: rmt.trace(expr).diff(gamma).evaluate(values),
    lambda expr, values: len(rmt.trace(expr).latex()),
    lambda expr, values: rmt.cumulant(expr).evaluate(values),
    lambda expr, values: rmt.spectrum(expr, values, max_work=100).sample(),
]


@pytest.mark.parametrize(
    "seeds", [range(40), pytest.param(range(40, 600), marks=pytest.mark.slow)], ids=["few", "many"]
)
def test_random_expressions_run_or_are_refused(seeds):
    answered = 0
    for seed in seeds:
        for call in CALLS:
            try:
                assert np.isfinite(call(*random_expression(seed))).all(), seed
                answered += 1
            except (ValueError, ConvergenceError) as error:
                *_, last = pytest.ExceptionInfo.from_exception(error).traceback
                if Path(rmt.__file__).parents[1] not in Path(last.path).parents:
                    error.add_note(f"seed {seed}")
                    raise
    assert answered > len(seeds) * len(CALLS) / 3
