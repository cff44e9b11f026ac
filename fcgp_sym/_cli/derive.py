"""``fcgp-sym derive``: the models that have names, and what can be derived for a network."""

import contextlib
import runpy
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import fcgp_sym as fc


def _cumulants(net: Any, order: int) -> list[Any]:
    """Those that do not vanish. The highest goes first, so that a refusal comes at once."""
    found = [fc.derive.cumulant(net, r) for r in range(order, 0, -1)]
    return [cumulant for cumulant in found[::-1] if cumulant.n_terms]


def _series(function: Any, net: Any, order: int) -> list[Any]:
    """Summed where it can be, and else cut at the order."""
    return [function(net, order=None if net.layers.degree <= 2 else max(order, 2))]


def _large_data(net: Any, order: int) -> list[Any]:
    equations: Any = fc.derive.ek_equations(net)
    return [equations, *([equations.asymptotics] if hasattr(equations, "asymptotics") else [])]


TOPICS: dict[str, Callable[[Any, int], list[Any]]] = {
    "kernel": lambda net, order: [fc.derive.kernel_recursion(net)],
    "tangent-kernel": lambda net, order: [fc.derive.kernel_recursion(net, kind="ntk")],
    "pairings": lambda net, order: [fc.derive.pairings(net, order)],
    "cumulants": _cumulants,
    "fourth-cumulant": lambda net, order: [fc.derive.fourth_cumulant(net)],
    "cgf": lambda net, order: _series(fc.derive.cgf, net, order),
    "shift": lambda net, order: _series(fc.derive.target_shift, net, order),
    "large-data": _large_data,
    "weights": lambda net, order: [fc.derive.weight_covariance(net)],
    "transition": lambda net, order: [fc.derive.critical_channels(net)],
    "self-consistent": lambda net, order: [fc.derive.self_consistent_equations(net)],
    "scale-mixture": lambda net, order: [fc.derive.scale_mixture(net)],
    "cavity": lambda net, order: [fc.derive.cavity_equations(net)],
}
_ORDER = 4


class Model(NamedTuple):
    """``topics`` are printed unless others are asked for; "cumulants:6" has an order of its own."""

    net: Callable[[], Any]
    topics: str


_TRUNCATED, _KERNELS = "cumulants shift", "kernel tangent-kernel"
MODELS = {
    "linear-cnn": Model(
        lambda: fc.LinearCNN(), "pairings cumulants:6 cgf shift large-data weights transition"
    ),
    "quadratic-fcn": Model(lambda: fc.QuadraticFCN(), "pairings:3 cumulants cgf shift large-data"),
    "deep-linear-fcn": Model(lambda: fc.DeepLinearFCN(), _TRUNCATED),
    "deep-linear-cnn": Model(lambda: fc.DeepLinearCNN(), _TRUNCATED),
    "quadratic-cnn": Model(lambda: fc.CNN(activation="quadratic"), _TRUNCATED),
    "linear-cnn-2d": Model(lambda: fc.LinearCNN2D(), "cumulants cgf shift large-data"),
    "erf-fcn": Model(lambda: fc.FCN(activation="erf"), f"{_KERNELS} fourth-cumulant cavity"),
    "mlp": Model(lambda: fc.MLP(), _KERNELS),
    "residual-mlp": Model(lambda: fc.MLP(widths=(64, 64), residual=True), _KERNELS),
    "deep-cnn": Model(lambda: fc.DeepCNN(8), _KERNELS),
    "attention": Model(lambda: fc.Attention(), "fourth-cumulant"),
}
# Theory that belongs to no one network.
THEORIES: dict[str, Callable[[], list[Any]]] = {
    "ntk": lambda: [fc.derive.ntk()],
    "depth": lambda: [fc.derive.depth_recursion(), fc.derive.edge_of_chaos()],
}


def _users_network(model: str) -> Any:
    file, _, name = model.rpartition(":")
    if not file.endswith(".py"):
        raise ValueError(
            f"MODEL must be FILE.py:NAME or one of {', '.join([*MODELS, *THEORIES])}, "
            f"not {model!r}."
        )
    if not Path(file).is_file():
        raise ValueError(f"There is no file {file}.")
    # As Python runs a script: beside its own modules. What it prints must not spoil the output.
    sys.path.insert(0, folder := str(Path(file).resolve().parent))
    try:
        with contextlib.redirect_stdout(sys.stderr):
            names = runpy.run_path(file)
            net = names.get(name)
            if callable(net) and not isinstance(net, fc.Network):
                net = net()
    finally:
        sys.path.remove(folder)
    if not isinstance(net, fc.Network):
        networks = [key for key, value in names.items() if isinstance(value, fc.Network)]
        raise ValueError(
            f"{name!r} in {file} must be a Network, or a function that returns one; its networks "
            f"are: {', '.join(networks) or 'none'}."
        )
    return net


def derivations(model: str, only: Sequence[str] | None, order: int | None) -> Iterator[Any]:
    """The topics asked for, or the model's own; or else all that apply, with a note on the rest."""
    if model in THEORIES:
        if only or order is not None:
            raise ValueError(f"--only and --order are for networks, and {model} is not one.")
        yield from THEORIES[model]()
        return
    if order is not None and order < 1:
        raise ValueError(f"--order must be at least 1, not {order}.")
    if model in MODELS:
        net, usual = MODELS[model].net(), MODELS[model].topics
    else:
        net, usual = _users_network(model), ""
    orders = {topic: own for topic, _, own in (entry.partition(":") for entry in usual.split())}
    any_found = False
    for topic in only or orders or TOPICS:
        try:
            found = TOPICS[topic](net, order or int(orders.get(topic) or _ORDER))
        except ValueError as error:
            if only or orders:
                raise ValueError(f"{topic}: {error}") from None
            print(f"Left out {topic}: {error}", file=sys.stderr)
        else:
            any_found = True
            yield from found
    if not any_found:
        from ..derive._core.common import network_step

        yield fc.Derivation("The network", None, [network_step(net)])
