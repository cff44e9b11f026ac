"""Formulas in the source tensors, evaluated on a user's points and sources."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._algebra.wick.calculus import TensorFunction
from ..._algebra.wick.sectors import BlockMatrix
from ..._algebra.wick.tensors import Polynomial
from ..._algebra.wick.terms import expand
from ..._base.blocks import blocks
from ..._base.checks import choice, plain
from ..._base.frames import entries_of, in_order
from ..._base.precision import handed_back, to_mpf, working
from ..._base.progress import progress
from ..._codegen.features import Features
from ..._codegen.scalar import BACKENDS
from ..._codegen.tensors import Evaluator, FunctionEvaluator
from ..._networks.network import Network


def sources(
    net: Network, features: Features, X: ArrayLike, u: ArrayLike, backend: str
) -> np.ndarray:
    """The flat source tensors for a user's data."""
    points = net.points(X)
    values = net.targets(u, len(points), "u").ravel()
    if backend == "mpmath":  # keep the digits that a conversion to floats would drop
        values = np.frompyfunc(to_mpf, 1, 1)(np.asarray(plain(u), dtype=object).ravel())
    return values @ table(net, features, X, backend)


def table(
    net: Network, features: Features, X: ArrayLike, backend: str, name: str = "X"
) -> np.ndarray:
    """The table of features for a user's data."""
    points = net.points(X, name)
    if backend == "mpmath":
        points = np.asarray(plain(X), dtype=object).reshape(points.shape)
    return features(points, name)


def value(
    function: TensorFunction,
    matrices: Iterable[BlockMatrix],
    net: Network,
    backend: str,
    X: ArrayLike,
    u: ArrayLike,
) -> np.ndarray:
    """A function of the source tensors, and of ``matrices`` built from them."""
    features = Features(net, matrices, backend)
    arrays = features.unpack_one(sources(net, features, X, u, backend))
    return FunctionEvaluator(function, backend)(arrays)


def on_data(net: Network, evaluate: Callable[..., Any], backend: str) -> Callable[..., Any]:
    """``evaluate(net, backend, X, u, ...)`` as ``function(X, u, ..., **the net's symbols)``.

    Once the data have come by position, the names X and u are free for the network's symbols.
    """
    choice("backend", backend, BACKENDS)

    def function(*data: Any, **values: Any) -> Any:
        if missing := [name for name in "Xu"[len(data) :] if name not in values]:
            raise TypeError(f"This function needs the argument {missing[0]}: call it on (X, u).")
        data += tuple(values.pop(name) for name in "Xu"[len(data) :])
        sized = net.subs(values) if values else net
        sized.require_numbers()
        with working() if backend == "mpmath" else np.errstate(over="ignore", invalid="ignore"):
            result = np.asarray(evaluate(sized, backend, *data))
        if backend == "numpy" and not np.isfinite(result).all():
            raise ValueError("The result overflows; rescale X or u, or use the mpmath backend.")
        return handed_back(result[()])

    return function


def joint_arguments(
    net: Network, order: int, points: Sequence[ArrayLike], outputs: Sequence[int] | None
) -> tuple[np.ndarray, np.ndarray]:
    """The checked points of a joint cumulant, and the output that is meant at each."""
    if len(points) != order:
        raise ValueError(f"A cumulant of order {order} takes {order} points, not {len(points)}.")
    named = {f"x{number}": x for number, x in enumerate(points, start=1)}
    wanted = next(filter(None, map(entries_of, points)), None)
    X = np.vstack(
        [net.points([in_order(x, entries_of(x), wanted, k)], k) for k, x in named.items()]
    )
    heads = math.prod(net.output_shape)
    picked = np.zeros(order, dtype=int) if outputs is None and heads == 1 else np.asarray(outputs)
    if picked.shape != (order,) or picked.dtype.kind not in "iu" or {*picked} - {*range(heads)}:
        raise ValueError(
            f"outputs must list {order} integers from 0 to {heads - 1}, not {outputs!r}."
        )
    return X, picked


def polarised(net: Network, polynomial: Polynomial, X: np.ndarray, picked: np.ndarray) -> float:
    """The multilinear form of a homogeneous polynomial in the sources, with one point a slot."""
    features, r = Features(net), len(X)
    rows = features(X).reshape(r, math.prod(net.output_shape), -1)[np.arange(r), picked]
    # Rows of equal size keep the signed sum from cancelling.
    scales = np.abs(rows).max(axis=1, initial=0)
    if not scales.all():
        return 0.0
    evaluate = Evaluator(polynomial, {f.letter for f in expand(net).features})
    signs = np.array([(1, *rest) for rest in itertools.product((1, -1), repeat=r - 1)])
    total = 0.0
    for chunk in progress([signs[part] for part in blocks(len(signs), evaluate.peak)]):
        values = evaluate(features.split(chunk @ (rows / scales[:, None])), len(chunk))
        total += float(chunk.prod(axis=1) @ values)
    result = total / len(signs) / math.factorial(r) * math.prod(scales.tolist())
    if not math.isfinite(result):
        raise ValueError("The cumulant overflows on these points; rescale them.")
    return result
