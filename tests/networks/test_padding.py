"""``padding="same"`` against a direct convolution."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import fcgp_sym as fc

CASES = [
    ((5,), 3, 1, True),
    ((4,), 2, 1, True),
    ((7,), 4, 2, False),
    ((6,), 3, 2, False),
    ((8,), 2, 3, False),
    ((2,), 5, 1, False),
    ((3, 4), 3, 1, True),
    ((5, 4), 3, 2, False),
]


def windows(h, axes, window, stride):
    """The last ``axes`` axes become those of the positions, and then those of a window."""
    sizes = h.shape[-axes:]
    zeros = [max(window - (n % stride or stride), 0) for n in sizes]
    h = np.pad(h, [(0, 0)] * (h.ndim - axes) + [(k // 2, k - k // 2) for k in zeros])
    view = sliding_window_view(h, (window,) * axes, axis=tuple(range(-axes, 0)))
    return view[..., *[slice(None, None, stride)] * axes, *[slice(None)] * axes]


def network(size, window, stride, residual, activation):
    options = {"window": window, "stride": stride, "residual": residual, "activation": activation}
    return fc.DeepCNN(size, (2, 2), padding="same", in_channels=2, **options)


@pytest.mark.parametrize(("size", "window", "stride", "residual"), CASES)
def test_outputs(size, window, stride, residual):
    """The sigmoid is not zero at zero, so this tells that the zeros come after the activation."""
    net, rng = network(size, window, stride, residual, "sigmoid"), np.random.default_rng(0)
    W = {w.name: rng.normal(size=tuple(map(int, w.shape))) for w in net.weights}
    x, rule = rng.normal(size=(*size, 2)), "cjs,jis->ci" if len(size) == 1 else "cjst,jilst->cil"
    first = np.einsum(rule, W["w1"], windows(np.moveaxis(x, -1, 0), len(size), window, stride))
    second = np.einsum(rule, W["w2"], windows(1 / (1 + np.exp(-first)), len(size), window, stride))
    second += first if residual else 0
    assert second.shape == W["a"].shape
    assert net(x[None], W) == pytest.approx([np.sum(W["a"] / (1 + np.exp(-second)))])


@pytest.mark.parametrize(("size", "window", "stride", "residual"), CASES)
def test_kernels(size, window, stride, residual):
    net, X = (
        network(size, window, stride, residual, "erf"),
        np.random.default_rng(0).normal(size=(3, *size, 2)),
    )

    def convolved(K):
        return windows(K, len(size), window, stride).mean(axis=tuple(range(-len(size), 0)))

    def activated(K):
        own = 1 + 2 * np.einsum("aa...->a...", K)
        both = own[:, None] * own
        return 2 / np.pi * np.arcsin(2 * K / np.sqrt(both)), 4 / np.pi / np.sqrt(both - 4 * K**2)

    first = convolved(np.mean(X[:, None] * X, axis=-1))
    G, D = activated(first)
    K, tangent = (convolved(M) + (first if residual else 0) for M in (G, G + D * first))
    G, D = activated(K)
    for kind, M in [("nngp", G), ("ntk", G + D * tangent)]:
        np.testing.assert_allclose(
            fc.kernel(net, X, kind=kind), M.reshape(3, 3, -1).mean(-1), 1e-10
        )
