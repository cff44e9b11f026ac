"""The array programs and contractions against SymPy's written-out sums and numpy.einsum."""

import numpy as np
import pytest
from oracles import POLYNOMIAL, SMOOTH, forward

from fcgp_sym._codegen.einsum import contract
from fcgp_sym._codegen.indexed import Program

NETWORKS = POLYNOMIAL | SMOOTH


@pytest.mark.parametrize("name", NETWORKS)
def test_value_and_gradient(name):
    net, rng = NETWORKS[name], np.random.default_rng(0)
    X = rng.normal(size=(4, *net.input_shape))
    drawn = {w.name: rng.normal(size=(3, *map(int, w.shape))) for w in net.weights}
    theta = np.hstack([value.reshape(3, -1) for value in drawn.values()])
    free = {} if net.output is None else {net.output[0]: net.output_shape[0]}
    value, gradient = Program(net.expr, free).with_gradient(drawn | {net.input.name: X})
    np.testing.assert_allclose(value, forward(net, theta, X), rtol=1e-12, atol=1e-13)

    v, direction = rng.normal(size=value.shape), rng.normal(size=theta.shape)
    found = np.hstack([g.reshape(3, -1) for g in gradient(v, list(drawn)).values()])
    change = forward(net, theta + 1e-6 * direction, X) - forward(net, theta - 1e-6 * direction, X)
    assert np.sum(found * direction) == pytest.approx(np.sum(v * change) / 2e-6, rel=1e-6)


@pytest.mark.parametrize("seed", range(40))
def test_random_contraction(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 4, size=6)
    labels = [rng.integers(6, size=rng.integers(4)).tolist() for _ in range(rng.integers(1, 9))]
    arrays = [rng.normal(size=sizes[axes]) for axes in labels]
    output = [a for a in rng.permutation(6).tolist() if a in sum(labels, [])][: rng.integers(3)]  # noqa: RUF017
    expected = np.einsum(*(v for pair in zip(arrays, labels, strict=True) for v in pair), output)
    found = contract(list(zip(arrays, map(tuple, labels), strict=True)), tuple(output))
    np.testing.assert_allclose(found, expected, atol=1e-12)


def test_output_labels_make_diagonals_and_broadcast():
    found = contract([(np.array([1.0, 2.0]), ("a",))], ("a", "a", "b"), (2, 2, 3))
    np.testing.assert_array_equal(found, np.diag([1.0, 2.0])[:, :, None] * np.ones(3))
