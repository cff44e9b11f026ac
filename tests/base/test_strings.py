"""A string is never evaluated, whichever argument of whichever public function it is given as."""

import contextlib
import inspect
import sys
import warnings

import numpy as np
import pytest
import sympy as sp

import fcgp_sym as fc

TEXT = "__import__('sys').modules.setdefault('was_run', 2)"
FORMS = [TEXT, (TEXT, 0, 1), [[TEXT]], np.array(TEXT), {TEXT: TEXT}, {"N": TEXT, "z": TEXT}]
N, z = sp.symbols("N z", positive=True)
A, w, x = fc.rmt.gaussian("A", N, N, variance=1 / N), fc.weights("w", (2,)), fc.inputs("x", (2,))
NET, X = fc.LinearCNN(1, 2, 3), [[1.0, 0.5], [0.2, -1.0]]
RESOLVENT = sp.Inverse(A * A.T + z * sp.Identity(N))
# Good values, by the argument's name, so that a call gets as far as the argument on trial.
GOOD = {"net": NET, "X": X, "y": [1, 0], "order": 2, "name": "v", "shape": (2,), "count": 1}
GOOD |= {"equation": "mine", "printed": z, "derived": z, "activation": "tanh", "expr": RESOLVENT}
GOOD |= {"values": {N: 2, z: 1}, "traces": {"g": RESOLVENT}, "X_test": X, "what": NET}
MODULES = {"": fc} | {
    f"{name}.": getattr(fc, name) for name in ("audit", "derive", "ek", "ntk", "rmt", "transition")
}
PUBLIC = {
    prefix + name: member
    for prefix, module in MODULES.items()
    for name in module.__all__
    if inspect.isfunction(member := getattr(module, name))
    or (inspect.isclass(member) and issubclass(member, fc.Network))
}
METHODS = {
    "Network.subs": lambda values: fc.LinearCNN().subs(values),
    "weights[]": lambda index: w[index],
    "inputs[]": lambda index: x[index],
    "Cumulant.in_width": lambda width: fc.derive.cumulant(fc.LinearCNN(), 2).in_width(width),
    "Trace.evaluate": lambda values: fc.rmt.trace(RESOLVENT).evaluate(values),
    "Trace.diff": lambda name: fc.rmt.trace(RESOLVENT).diff(name),
    "lambdified": lambda value: fc.Derivation("", z, []).lambdify("mpmath")(value),
    "on data": lambda u: fc.derive.cgf(NET).lambdify("mpmath")(X, u),
    "a guess's value": lambda g: fc.derive.check_pattern(NET, count=lambda m: g),
    "arbiter": lambda at: fc.audit.check("", z, z, arbiter=fc.audit.Measurement("", 1, at=at)),
}


@pytest.fixture(autouse=True)
def _nothing_ran():
    yield
    assert sys.modules.pop("was_run", None) is None


@pytest.mark.parametrize("name", [*PUBLIC, *METHODS])
def test_each_argument(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    function = (PUBLIC | METHODS)[name]
    parameters = inspect.signature(function).parameters.values()
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    good = {p.name: GOOD.get(p.name, 2) for p in named if p.default is p.empty or p.name == "count"}
    if name == "compare":
        good["methods"] = ("gp",)
    if name == "Network":
        good["expr"] = w[0] * x[0]
    calls = [((form,), {}) for form in FORMS if len(named) < len(parameters)]
    # A flag takes any value, and an executor is only ever called: the work would then be done.
    tried = (p for p in named if not isinstance(p.default, bool) and p.name != "executor")
    calls += [((), good | {p.name: form}) for p in tried for form in FORMS]
    for first, options in calls:
        with contextlib.suppress(ValueError, TypeError, OSError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            function(*first, **options)
        assert "was_run" not in sys.modules, options


@pytest.mark.parametrize("backend", ["numpy", "mpmath"])
def test_the_name_of_a_symbol_or_function(backend):
    named = sp.Symbol(TEXT, positive=True)
    assert fc.Derivation("", 2 * named, []).lambdify(backend)(3) == 6
    assert fc.Derivation("", sp.Sum(named, (named, 1, z)), []).lambdify(backend)(3) == 6
    with pytest.raises(ValueError, match="cannot be evaluated"):
        fc.Derivation("", sp.Function(TEXT)(z), []).lambdify(backend)
