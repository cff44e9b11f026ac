"""Every public derivation, found from the public listing, for tests that must cover them all."""

import functools
import inspect
import itertools
import typing

import architectures as nets
import pytest
import sympy as sp

import fcgp_sym as fc

N, m = sp.symbols("N m", integer=True, positive=True)
z = sp.Symbol("z", positive=True)
TWO = fc.Teacher(z * sp.Symbol("z2"), noise=0.1)
NETS = {
    "linear": lambda: fc.LinearCNN(),
    "quadratic": lambda: fc.QuadraticFCN(),
    "biased": lambda: fc.CNN(activation="quadratic", var_b=1),
    "erf": lambda: fc.CNN(activation="erf"),
    "deep": lambda: fc.MLP(activation="relu", var_b=1),
}
FEW = {  # for the theories of a few filters
    "windows": lambda: fc.CNN(2, C=1, activation="relu", var_b=1),
    "linear": lambda: fc.LinearCNN(1, C=2),
    "quadratic": lambda: fc.QuadraticFCN(M=2),
}


def resolvent(with_covariance=True):
    A, B = fc.rmt.gaussian("A", N, m), fc.rmt.covariance("B", N, spectrum=[1, 2])
    return sp.Inverse((B * A * A.T * B if with_covariance else A * A.T) / m + z * sp.Identity(N))


def on_own_prior(net):
    return fc.derive.replica_equations(net, fc.Teacher(net, noise=0.1))


def traces():
    A = fc.rmt.gaussian("A", N, m)
    return sp.Trace(A * A.T), sp.Trace((A * A.T) ** 2)


def haar_and_wishart():
    A, U = fc.rmt.gaussian("A", N, m), fc.rmt.haar("U", N, field="complex")
    B = sp.MatrixSymbol("B", N, N)
    return fc.rmt.cumulant(
        abs((U * B)[0, 1]) ** 2, (U * A * A.T * B * U.H)[:2, :2], (A * A.T).inv()
    )


# A value for each required argument, by its name, and the calls that need more than those.
VALUES = {"order": lambda: 4, "activation": lambda: "tanh", "expr": resolvent}
VALUES["teacher"] = lambda: fc.Teacher(z + z**2, noise=0.1)
VALUES["degree"] = lambda: 4
VALUES["traces"] = lambda: {"g": resolvent(with_covariance=False)}
MORE = {
    "derive.replica_equations-classes": lambda: fc.derive.replica_equations(
        FEW["windows"](), z, estimate="minimum", loss="cross-entropy"
    ),
    "derive.replica_equations-linear": lambda: on_own_prior(fc.LinearCNN()),
    "derive.replica_equations-squares": lambda: on_own_prior(fc.QuadraticFCN(20, 10)),
    "derive.ntk-gradient_flow": lambda: fc.derive.ntk("gradient_flow"),
    "derive.learning_curve-training_error": lambda: fc.derive.learning_curve().training_error,
    "derive.learning_curve-on_subsets": lambda: fc.derive.learning_curve().on_subsets,
    "derive.sgd_equations-batches": lambda: fc.derive.sgd_equations(
        fc.FCN(C=2, activation="erf"), sp.erf(z), batch=m, weight_decay=0.1, symmetric=True
    ),
    "derive.dmft_equations-classes": lambda: fc.derive.dmft_equations(
        FEW["windows"](), z, loss="cross-entropy", momentum=0.9
    ),
    "derive.cgf-truncated": lambda: fc.derive.cgf(NETS["biased"](), order=4),
    "derive.edgeworth-joint": lambda: fc.derive.edgeworth(fc.LinearCNN(1, 2), [[1, 0], [1, 2]]),
    "derive.target_shift-truncated": lambda: fc.derive.target_shift(fc.DeepLinearCNN(), order=4),
    "derive.ek_equations-asymptotics": lambda: (
        fc.derive.ek_equations(fc.QuadraticFCN()).asymptotics
    ),
    "derive.ek_equations-closed": lambda: fc.derive.ek_equations(nets.gated(N, m), teacher=TWO),
    "derive.ek_equations-gates": lambda: fc.derive.ek_equations(nets.glu(N, m), teacher=TWO),
    "derive.ek_equations-skips": lambda: fc.derive.ek_equations(
        fc.MLP(N, (m, m), activation="linear", var_b=1, residual=True), teacher=z + 1
    ),
    "Cumulant.in_width": lambda: fc.derive.cumulant(fc.DeepLinearCNN(), 4).in_width("C1"),
    "rmt.cumulant-haar": haar_and_wishart,
    "Trace.diff": lambda: fc.rmt.trace(resolvent()).diff(z),
}


def _derives(function):
    returned = typing.get_type_hints(function).get("return")
    kinds = typing.get_args(returned) or [returned]
    return all(isinstance(kind, type) and issubclass(kind, fc.Derivation) for kind in kinds)


FUNCTIONS = {
    f"{module}.{name}": function
    for module in ("derive", "rmt")
    for name in getattr(fc, module).__all__
    if inspect.isfunction(function := getattr(getattr(fc, module), name)) and _derives(function)
}
NAMES = [*FUNCTIONS, *MORE]


@functools.cache
def derivations(name):
    """The function on each network that it accepts, with the derivations that these hold."""
    if name in MORE:
        return [MORE[name]()]
    parameters = inspect.signature(FUNCTIONS[name]).parameters.values()
    required = [p for p in parameters if p.default is p.empty and p.kind != p.VAR_KEYWORD]
    nets = FEW if "teacher" in [p.name for p in required] else NETS
    choices = [nets.values() if p.name == "net" else [VALUES.get(p.name)] for p in required]
    if any(p.kind == p.VAR_POSITIONAL for p in required) or name == "rmt.cumulant":
        return [FUNCTIONS[name](*traces())]
    found, refusals = [], []
    for makers in itertools.product(*choices):
        try:
            found.append(FUNCTIONS[name](*(make() for make in makers)))
        except ValueError as error:
            refusals.append(error)
    assert found, refusals
    held = (part for whole in found for part in vars(whole).values())
    return [*found, *(part for part in held if isinstance(part, fc.Derivation))]


each_name = pytest.mark.parametrize("name", NAMES)
