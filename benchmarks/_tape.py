"""Reverse-mode gradients of the few NumPy operations that the hand-written networks use.

Each reference is a new network that runs for seconds, so a compiler would not earn its time back.
"""

import numpy as np
from scipy.special import erf

PULLBACKS = {  # for each argument: its gradient, from that of the result, the result and the inputs
    np.add: (lambda g, f, a, b: g, lambda g, f, a, b: g),
    np.subtract: (lambda g, f, a, b: g, lambda g, f, a, b: -g),
    np.multiply: (lambda g, f, a, b: g * b, lambda g, f, a, b: g * a),
    np.divide: (lambda g, f, a, b: g / b, lambda g, f, a, b: -g * f / b),
    np.matmul: (lambda g, f, a, b: g @ b.mT, lambda g, f, a, b: a.mT @ g),
    np.maximum: (lambda g, f, a, b: g * (a > b), lambda g, f, a, b: g * (a <= b)),
    np.sqrt: (lambda g, f, a: g / (2 * f),),
    np.exp: (lambda g, f, a: g * f,),
    np.tanh: (lambda g, f, a: g * (1 - f * f),),
    erf: (lambda g, f, a: g * np.exp(-a * a) * (2 / np.pi**0.5),),
}


def value_of(array):
    return array.value if isinstance(array, Traced) else array


def summed_to(shape: tuple[int, ...], g: np.ndarray) -> np.ndarray:
    """Undo broadcasting."""
    padded = (1,) * (g.ndim - len(shape)) + shape
    axes = tuple(k for k, size in enumerate(padded) if size < g.shape[k])
    return (g.sum(axis=axes) if axes else g).reshape(shape)


class Traced(np.lib.mixins.NDArrayOperatorsMixin):
    """An array that notes on a ``tape`` how it was made."""

    def __init__(self, value: np.ndarray, tape: list, parents=()) -> None:
        self.value, self.shape = value, value.shape
        self.tape, self.parents = tape, parents
        self.gradient = None
        tape.append(self)

    def __array_ufunc__(self, ufunc, method, *arguments):
        values = [value_of(argument) for argument in arguments]
        result = ufunc(*values)
        parents = [
            (argument, lambda g, rule=rule: rule(g, result, *values))
            for argument, rule in zip(arguments, PULLBACKS[ufunc], strict=True)
            if isinstance(argument, Traced)
        ]
        return Traced(result, self.tape, parents)

    def _made(self, value: np.ndarray, pullback) -> "Traced":
        return Traced(value, self.tape, [(self, pullback)])

    @property
    def mT(self) -> "Traced":
        return self._made(self.value.mT, lambda g: g.mT)

    def reshape(self, *shape: int) -> "Traced":
        return self._made(self.value.reshape(*shape), lambda g: g.reshape(self.shape))

    def add_gradient(self, g: np.ndarray) -> None:
        g = summed_to(self.shape, g)
        self.gradient = g if self.gradient is None else self.gradient + g


def run_backwards(tape: list[Traced]) -> None:
    """Carry the gradients that were added to the results back to the inputs, and empty the tape."""
    while tape:
        array = tape.pop()
        if array.gradient is not None:
            for parent, pullback in array.parents:
                parent.add_gradient(pullback(array.gradient))
