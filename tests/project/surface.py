"""List the public surface of whichever fcgp_sym is on the path.

`released.json` is this script's output for release 22fc0bd:

    git archive 22fc0bd fcgp_sym | tar -x -C FOLDER
    PYTHONPATH=FOLDER python tests/project/surface.py > tests/project/released.json
"""

import contextlib
import inspect
import io
import json
import re
import runpy
import sys
import warnings
from unittest import mock

import numpy as np

import fcgp_sym as fc


def parameters(function):
    """Each parameter's name, kind and default."""
    found = inspect.signature(function).parameters.values()
    return [[p.name, p.kind.name, None if p.default is p.empty else repr(p.default)] for p in found]


def members(prefix, thing):
    for name in dir(thing):
        if not name.startswith("_") or (name == "__call__" and not inspect.isclass(thing)):
            member = inspect.getattr_static(thing, name)
            yield f"{prefix}.{name}", parameters(member) if inspect.isfunction(member) else None


def names(prefix, module):
    for name in module.__all__:
        thing, path = getattr(module, name), f"{prefix}.{name}"
        if inspect.ismodule(thing):
            yield from names(path, thing) if name != "estimators" else ()
        elif inspect.isclass(thing):
            # A Trace is made from private objects, so no program can call its constructor.
            made_by_users = issubclass(thing, fc.Network | fc.Derivation) and name != "Trace"
            yield path, parameters(thing) if made_by_users else None
            yield from members(path, thing)
            yield from ((f"{path} is a {base.__name__}", None) for base in thing.__mro__)
        else:
            yield path, parameters(thing)


def results():
    """The attributes of what the functions return."""
    net, smooth, free = fc.LinearCNN(2, 2, 8), fc.FCN(4, 8, activation="erf"), fc.LinearCNN()
    X = np.random.default_rng(0).normal(size=(6, 4))
    y, quick = X[:, 0], {"draws": 20, "warmup": 10}
    found = {
        "net": net,
        "gp": fc.solve(net, X, y, order=2),
        "smooth gp": fc.solve(smooth, X, y, order=2),
        "smooth": fc.solve(smooth, X, y, order=4),
        "saddle": fc.solve(net, X, y),
        "one loop": fc.solve(net, X, y, one_loop=True),
        "classifier": fc.solve(net, X, y > 0, loss="cross-entropy"),
        "self_consistent": fc.self_consistent(net, X, y),
        "sample": fc.sample(net, X, y, **quick),
        "nuts": fc.sample(smooth, X, y, method="nuts", **quick),
        "compare": fc.compare(net, X, y, **quick),
        "cumulant": fc.derive.cumulant(free, 2),
        "cgf": fc.derive.cgf(free),
        "target_shift": fc.derive.target_shift(free),
        "weight_covariance": fc.derive.weight_covariance(free),
        "fourth_cumulant": fc.derive.fourth_cumulant(smooth),
        "ek_equations": fc.derive.ek_equations(free),
        "edgeworth": fc.derive.edgeworth(),
        "spiked_spectrum": fc.derive.spiked_spectrum(),
        "ek": fc.ek.solve(net, n=50),
        "ek quadratic": fc.ek.solve(fc.QuadraticFCN(4, 8), n=50),
        "spectrum": fc.transition.spectrum(net, n=50),
        "constants": fc.ntk.constants("relu"),
        "finding": fc.audit.check("c", 1, 1),
    }
    for label, result in found.items():
        yield from members(f"<{label}>", result)
        yield from ((f"<{label}>.info[{key}]", None) for key in getattr(result, "info", ()))


def flags():
    for command in ("derive", "audit", "figures"):
        text = io.StringIO()
        with (
            mock.patch.object(sys, "argv", ["fcgp-sym", command, "--help"]),
            contextlib.redirect_stdout(text),
            contextlib.suppress(SystemExit),
        ):
            runpy.run_module("fcgp_sym", run_name="__main__")
        yield from ((f"{command} {flag}", None) for flag in re.findall(r"--\w+", text.getvalue()))


def surface():
    with warnings.catch_warnings(action="ignore"):
        return dict([*names("fc", fc), *results(), *flags()])


if __name__ == "__main__":
    rows = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in sorted(surface().items()))
    print("{\n" + ",\n".join(rows) + "\n}")
